"""A handoff between two daemons, beside a plain loopback socket and beside recomputing.

    python tests/bench/handoff.py build/tenon MODEL

A transfer's time is that of a one-token request to the decode worker, less that of the same request
once the prompt is cached there. The plain socket moves as many bytes, from one process's memory to
another's. The pools are used once beforehand, since memory is slow when it is first touched.
"""

import argparse
import multiprocessing
import random
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.cluster import post, prefill, write_secret
from support.daemon import Daemon
from support.observe import Metrics

TOKEN_IDS = range(1000, 30000)


def send_when_asked(port: int, n_bytes: int) -> None:
    data = random.randbytes(n_bytes)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        while connection.recv(1):
            connection.sendall(data)


def time_plain_socket(n_bytes: int) -> float:
    """The second of two passes, so that the connection and the memory are warm."""
    space = memoryview(bytearray(n_bytes))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        sender = multiprocessing.Process(target=send_when_asked, args=(port, n_bytes))
        sender.start()

        with listener.accept()[0] as connection:
            for _ in range(2):
                start = time.perf_counter()
                connection.sendall(b"!")
                connection.recv_into(space, n_bytes, socket.MSG_WAITALL)
                seconds = time.perf_counter() - start
        sender.join()
    return seconds


def time_request(worker: Daemon, body: object) -> float:
    start = time.perf_counter()
    post(worker.url, body)
    return time.perf_counter() - start


def run_round(source: Daemon, destination: Daemon, prompt: list[int]) -> dict[str, float]:
    body = {"prompt": prompt, "max_tokens": 1, "temperature": 0}
    before = Metrics(destination.url).value("tenon_received_tokens_total")

    start = time.perf_counter()
    handed = prefill(source.url, body)
    computing = time.perf_counter() - start
    handoff = time_request(destination, handed)
    transfer = handoff - time_request(destination, body)

    metrics = Metrics(destination.url)
    n_tokens = metrics.value("tenon_received_tokens_total") - before
    if n_tokens < len(prompt) - 16:
        raise RuntimeError(f"the pages were not handed off:\n{destination.log}")

    page_bytes = metrics.value("tenon_memory_bytes", use="kv") / metrics.value("tenon_kv_pages")
    n_bytes = int(n_tokens / 16 * page_bytes)
    plain = time_plain_socket(n_bytes)
    return {
        "moved, MB": n_bytes / 1e6,
        "transfer, GB/s": n_bytes / transfer / 1e9,
        "plain socket, GB/s": n_bytes / plain / 1e9,
        "transfer / plain socket": plain / transfer,
        "first token by handoff, ms": handoff * 1e3,
        "first token by computing, ms": computing * 1e3,
        "computing / handoff": computing / handoff,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tenon", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("--tokens", type=int, default=2049)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        settings = {
            "cluster_secret_file": write_secret(Path(folder, "secret")),
            "context": arguments.tokens + 16,
            "kv_tokens": arguments.tokens + 16,
        }
        with (
            Daemon(arguments.tenon, arguments.model, **settings) as source,
            Daemon(arguments.tenon, arguments.model, peers=source.url, **settings) as destination,
        ):
            rounds = [
                run_round(
                    source, destination, random.Random(seed).choices(TOKEN_IDS, k=arguments.tokens)
                )
                for seed in range(arguments.rounds + 1)
            ][1:]

    for name in rounds[0]:
        values = [figures[name] for figures in rounds]
        print(
            f"{name:30}{statistics.median(values):9.2f}  ({min(values):.2f} to {max(values):.2f})"
        )


if __name__ == "__main__":
    main()
