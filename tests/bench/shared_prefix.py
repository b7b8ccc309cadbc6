"""Sixteen clients with one long prompt in common, on Tenon and on llama-server in turn.

    python tests/bench/shared_prefix.py build/tenon PATH/TO/llama-server MODEL.gguf

They share 1,024 tokens, add 32 each, ask for 64, and arrive together. Every round has a new prompt
and new servers. The peer has 16 slots, and is credited with the better of flash attention on
and off.
"""

import argparse
import contextlib
import random
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.daemon import OPENER, Daemon
from support.streams import Stream

N_CLIENTS, N_SHARED, N_OWN, N_GENERATED = 16, 1024, 32, 64
TOKEN_IDS = range(1000, 30000)
PEER_SETTINGS = ["-fa on", "-fa off"]


class Result(NamedTuple):
    seconds: float
    n_computed: int
    longest_gap: float


def run_clients(url: str, seed: int) -> Result:
    ids = random.Random(seed)
    Stream().run(url, ids.sample(TOKEN_IDS, 64), 4)

    shared = ids.sample(TOKEN_IDS, N_SHARED)
    prompts = [shared + ids.sample(TOKEN_IDS, N_OWN) for _ in range(N_CLIENTS)]
    start = time.perf_counter()
    with ThreadPoolExecutor(N_CLIENTS) as pool:
        streams = list(pool.map(lambda prompt: Stream().run(url, prompt, N_GENERATED), prompts))
    seconds = time.perf_counter() - start

    if any(stream.n_generated != N_GENERATED for stream in streams):
        raise RuntimeError(f"{url} did not generate what was asked")
    gaps = [gap for stream in streams for gap in stream.gaps()]
    return Result(seconds, sum(stream.n_computed for stream in streams), max(gaps))


@contextlib.contextmanager
def peer_server(arguments: argparse.Namespace, settings: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    options = f"--host 127.0.0.1 --port {port} -t {arguments.threads} -ngl 0 {settings}"
    options += f" -np {N_CLIENTS} -c {N_CLIENTS * 1280}"
    command = [arguments.peer.resolve(), "-m", arguments.model, *options.split()]
    url = f"http://127.0.0.1:{port}"

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(1200):
                with contextlib.suppress(OSError), OPENER.open(url + "/health", timeout=5):
                    break
                if server.poll() is not None:
                    raise RuntimeError(f"this failed: {command}")
                time.sleep(0.1)
            yield url
        finally:
            server.kill()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path, help="the tenon program")
    parser.add_argument("peer", type=Path, help="llama-server, from a build for this CPU")
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    results: dict[str, list[Result]] = {name: [] for name in ["Tenon", *PEER_SETTINGS]}
    for seed in range(arguments.rounds):
        with Daemon(
            arguments.tenon.resolve(), arguments.model, threads=arguments.threads
        ) as daemon:
            results["Tenon"].append(run_clients(daemon.url, seed))
        for settings in PEER_SETTINGS:
            with peer_server(arguments, settings) as url:
                results[settings].append(run_clients(url, seed))

    print("| server | seconds | by round | prompt tokens computed | longest gap, ms |")
    print("|---|--:|---|--:|--:|")
    medians = {
        name: statistics.median(r.seconds for r in rounds) for name, rounds in results.items()
    }
    for name, rounds in results.items():
        print(
            f"| {name} | {medians[name]:.2f} | {', '.join(f'{r.seconds:.2f}' for r in rounds)}"
            f" | {max(r.n_computed for r in rounds)}"
            f" | {1000 * max(r.longest_gap for r in rounds):.0f} |"
        )
    print(f"\nratio: {min(medians[name] for name in PEER_SETTINGS) / medians['Tenon']:.1f}")


if __name__ == "__main__":
    main()
