"""Runs Tenon and llama.cpp's llama-bench in turn, and reports how their speeds compare.

    python tests/bench/compare.py build/tenon PATH/TO/llama-bench MODEL.gguf...

Both use the same file, the same number of threads and an F16 KV cache. Tenon is timed from outside,
as whole HTTP requests to its daemon. The peer is timed by itself, with flash attention off and on,
and is credited with the better of the two.
"""

import argparse
import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.daemon import Daemon

TOKENS = {"prefill": 512, "decode": 128}
REPEATS = 3  # in each round
TOKEN_IDS = range(1000, 30000)  # ordinary tokens in any real vocabulary

Rates = dict[str, float]  # tokens a second, by test


def time_request(daemon: Daemon, prompt: list[int], n_generated: int) -> float:
    start = time.perf_counter()
    reply = daemon.complete(prompt=prompt, max_tokens=n_generated, temperature=0, ignore_eos=True)
    seconds = time.perf_counter() - start

    usage = reply["usage"]
    n_cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
    counts = (usage["prompt_tokens"] - n_cached, usage["completion_tokens"])
    if counts != (len(prompt), n_generated):
        raise RuntimeError(f"Tenon did not compute what was asked: {usage}")
    return seconds


def measure_tenon(daemon: Daemon, prompts: random.Random) -> Rates:
    """Every prompt is new, so none is served from a cache. A step is a token, as for the peer."""
    shapes = {"prefill": (TOKENS["prefill"], 1), "decode": (1, TOKENS["decode"])}
    rates = {}

    for test, (n_prompt, n_generated) in shapes.items():
        seconds = [
            time_request(daemon, prompts.sample(TOKEN_IDS, n_prompt), n_generated)
            for _ in range(REPEATS)
        ]
        rates[test] = TOKENS[test] / statistics.median(seconds)
    return rates


def measure_peer(peer: Path, model: Path, threads: int, flash_attention: int) -> Rates:
    options = {
        "-m": model,
        "-t": threads,
        "-p": TOKENS["prefill"],
        "-n": TOKENS["decode"],
        "-r": REPEATS,
        "-fa": flash_attention,
        "-ctk": "f16",
        "-ctv": "f16",
        "-ngl": 0,
        "-o": "json",
    }
    command = [str(peer), *(str(word) for option in options.items() for word in option)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{peer} failed:\n{done.stderr}")

    return {
        "prefill" if result["n_prompt"] else "decode": statistics.median(result["samples_ts"])
        for result in json.loads(done.stdout)
    }


def compare(arguments: argparse.Namespace, model: Path) -> list[float]:
    """Prints a row for each test, and returns the ratios."""
    prompts = random.Random(0)
    ours: list[Rates] = []
    theirs: dict[int, list[Rates]] = {0: [], 1: []}
    ratios = []

    with Daemon(arguments.tenon, model, threads=arguments.threads, backend="cpu") as daemon:
        time_request(daemon, prompts.sample(TOKEN_IDS, TOKENS["prefill"]), 8)

        for _ in range(arguments.rounds):
            ours.append(measure_tenon(daemon, prompts))
            for flash, rounds in theirs.items():
                rounds.append(measure_peer(arguments.peer, model, arguments.threads, flash))

    for test, n_tokens in TOKENS.items():
        tenon = [rates[test] for rates in ours]
        candidates = [[rates[test] for rates in rounds] for rounds in theirs.values()]
        peer = max(candidates, key=statistics.median)
        by_round = [a / b for a, b in zip(tenon, peer, strict=True)]

        ratios.append(statistics.median(tenon) / statistics.median(peer))
        print(
            f"| {model.name} | {test} {n_tokens} | {statistics.median(tenon):.0f}"
            f" | {statistics.median(peer):.0f} | {ratios[-1]:.2f}"
            f" | {min(by_round):.2f} to {max(by_round):.2f} |",
            flush=True,
        )
    return ratios


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path, help="the tenon program")
    parser.add_argument("peer", type=Path, help="llama-bench, from a build for this CPU")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--require", type=float, default=0, help="fail if a ratio is below this")
    arguments = parser.parse_args()

    for path in [arguments.tenon, arguments.peer, *arguments.models]:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    arguments.tenon = arguments.tenon.resolve()
    arguments.peer = arguments.peer.resolve()

    print("| model | test | Tenon, tokens/s | peer, tokens/s | ratio | ratio by round |")
    print("|---|---|--:|--:|--:|---|")
    ratios = [ratio for model in arguments.models for ratio in compare(arguments, model)]
    return 0 if min(ratios) >= arguments.require else 1


if __name__ == "__main__":
    sys.exit(main())
