"""How the scheduler treats a stream beside a long prompt, and what planning a step costs.

    python tests/bench/scheduler.py build/tenon MODEL

It needs build/tests/bench/planning, which `make check` builds.
"""

import argparse
import random
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.daemon import Daemon
from support.streams import Stream

TOKEN_IDS = range(1000, 30000)
N_LONG, N_SHORT, N_QUEUED = 4000, 32, 1000


def beside_a_long_prompt(daemon: Daemon, ids: random.Random, with_stream: bool) -> str:
    """The critical request arrives two seconds into the long prompt."""
    stream, long_prompt, critical = Stream(), Stream(), Stream()

    with ThreadPoolExecutor() as pool:
        jobs = []
        if with_stream:
            jobs.append(pool.submit(stream.run, daemon.url, ids.sample(TOKEN_IDS, N_SHORT), 4000))
            stream.begun.wait(60)
        jobs.append(pool.submit(long_prompt.run, daemon.url, ids.sample(TOKEN_IDS, N_LONG), 1))

        time.sleep(2)
        critical.run(daemon.url, ids.sample(TOKEN_IDS, N_SHORT), 1, priority="critical")
        jobs[-1].result()
        stream.stop.set()
        jobs[0].result()

    if with_stream and stream.arrivals[-1] < long_prompt.arrivals[0]:
        raise RuntimeError("the stream ended before the long prompt did")

    longest_gap = f"{1000 * max(stream.gaps()):.0f}" if with_stream else "no stream"
    return (
        f"| {longest_gap} | {1000 * (critical.arrivals[0] - critical.started):.0f}"
        f" | {1000 * (long_prompt.arrivals[0] - long_prompt.started):.0f} |"
    )


def decode_step_seconds(daemon: Daemon, ids: random.Random, batch: int) -> float:
    """With short contexts and no prefill, which is the cheapest that a step of this batch gets."""
    prompts = [ids.sample(TOKEN_IDS, 1) for _ in range(batch)]
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        daemon.complete(prompt=prompts, max_tokens=16, temperature=0, ignore_eos=True)
        seconds.append((time.perf_counter() - start) / 16)
    return statistics.median(seconds)


def planning_row(program: Path, batch: int, short_of: str, step_seconds: float) -> str:
    output = subprocess.check_output([program, str(batch), str(N_QUEUED), short_of], text=True)
    mean_batch, mean_ns, p99_ns = map(float, output.split())
    return (
        f"| {mean_batch:.0f} | {short_of} | {mean_ns / 1000:.1f} | {p99_ns / 1000:.1f}"
        f" | {mean_ns / mean_batch:.0f} | {1000 * step_seconds:.1f}"
        f" | {mean_ns / 1e9 / step_seconds:.3%} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path, help="the tenon program, in its build folder")
    parser.add_argument("model", help="with a context of 8,192 or more")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    tenon = arguments.tenon.resolve()
    ids = random.Random(0)

    with Daemon(tenon, arguments.model, threads=arguments.threads, max_running=128) as daemon:
        print("| stream's longest gap, ms | critical's first token, ms | long prompt's, ms |")
        print("|--:|--:|--:|")
        for with_stream in (True, False):
            for _ in range(arguments.rounds):
                print(beside_a_long_prompt(daemon, ids, with_stream), flush=True)

        print("\n| batch | short of | mean, µs | p99, µs | ns a sequence | step, ms | share |")
        print("|--:|---|--:|--:|--:|--:|--:|")
        for batch in (1, 8, 32, 128):
            seconds = decode_step_seconds(daemon, ids, batch)
            for short_of in ("slots", "pages"):
                print(planning_row(tenon.parent / "tests/bench/planning", batch, short_of, seconds))


if __name__ == "__main__":
    main()
