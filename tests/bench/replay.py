"""Measures `tenon replay`: its speed, how well it predicts a real daemon, and the sla planner.

python tests/bench/replay.py speed conversation-trace.jsonl
python tests/bench/replay.py accuracy smollm2-q8_0.gguf
python tests/bench/replay.py planning
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.daemon import Daemon
from support.streams import Stream
from support.traces import (
    Request,
    bursts,
    random_arrivals,
    replay,
    request,
    set_options,
    write_trace,
)

BLOCK_TOKENS = 512

WORKER: dict[str, object] = {"threads": 1, "context": 4096, "kv_tokens": 16384, "drafters": []}

# Each has its requests and its concurrency, where 0 follows the timestamps.
WORKLOADS = {
    "one at a time": ([request(0, 120 + 40 * i, 40) for i in range(5)], 1),
    "eight at a time": ([request(0, 40 + 5 * i, 30 + 7 * (i % 5)) for i in range(16)], 8),
    "shared prefix": ([request(150 * i, 560 + 24 * i, 64, [0]) for i in range(7)], 0),
}
FIGURES = ["output_throughput_tok_s", "median_ttft_ms", "median_itl_ms"]


def speed(tenon: Path, trace: Path, folder: Path) -> None:
    requests = [json.loads(line) for line in trace.read_text().splitlines()]
    span_ms = max(each["timestamp"] for each in requests) + 3000
    n_ids = max(max(each["hash_ids"]) for each in requests) + 1
    tenfold = (
        request(
            each["timestamp"] + i * span_ms,
            each["input_length"],
            each["output_length"],
            (block + i * n_ids for block in each["hash_ids"]),
        )
        for i in range(10)
        for each in requests
    )

    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    for path in [trace] * 3 + [write_trace(folder / "tenfold", tenfold)]:
        command = [str(tenon), "replay", str(path), "--json"]
        peak = ""

        # A child's own rusage would count this process's memory, from before the exec.
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            while child.poll() is None:
                lines = Path(f"/proc/{child.pid}/status").read_text().splitlines()
                peak = next((line.split()[1] for line in lines if line[:5] == "VmHWM"), peak)
                time.sleep(0.05)
            report = json.loads(child.communicate()[0])

        print(
            f"{report['completed_requests']} of {report['num_requests']} requests in "
            f"{report['wall_time_ms'] / 1000:.2f} s, "
            f"{report['duration_ms'] / report['wall_time_ms']:.0f} times real time, "
            f"{int(peak) / 1024:.1f} MiB"
        )


def make_prompt(each: Request, index: int, seed: int) -> list[int]:
    prompt: list[int] = []
    for block in [*each["hash_ids"], f"own {index}"]:
        n_tokens = BLOCK_TOKENS if isinstance(block, int) else each["input_length"]
        prompt += random.Random(f"{seed} {block}").choices(range(100, 30000), k=n_tokens)
    return prompt[: each["input_length"]]


def run_for_real(url: str, requests: list[Request], concurrency: int, seed: int) -> list[float]:
    prompts = [make_prompt(each, index, seed) for index, each in enumerate(requests)]

    def send(each: Request, prompt: list[int]) -> Stream:
        time.sleep(max(start + each["timestamp"] / 1000 - time.perf_counter(), 0))
        return Stream().run(url, prompt, each["output_length"])

    with ThreadPoolExecutor(concurrency or len(requests)) as pool:
        start = time.perf_counter()
        streams = list(pool.map(send, requests, prompts))

    seconds = max(stream.arrivals[-1] for stream in streams) - start
    waits = sorted(stream.arrivals[0] - stream.started for stream in streams)
    return [
        sum(stream.n_generated for stream in streams) / seconds,
        1000 * waits[(len(waits) - 1) // 2],
        1000 * median(gap for stream in streams for gap in stream.gaps()),
    ]


def accuracy(tenon: Path, model: Path, folder: Path, n_pairs: int) -> None:
    profile = folder / "profile.json"
    calibrate = [str(tenon), "bench", str(model), "--profile", str(profile), *set_options(**WORKER)]

    with Daemon(tenon, model, wait=True, env=None, **WORKER) as daemon:
        # The engine gets a core of its own, since replay does not charge for the front or a client.
        *others, own = sorted(os.sched_getaffinity(0))
        for pid, cores in ((daemon.engines[0], [own]), (daemon.process.pid, others), (0, others)):
            os.sched_setaffinity(pid, cores)

        run_for_real(daemon.url, [request(0, 64, 4)], 1, seed=-1)

        for number, (name, (requests, concurrency)) in enumerate(WORKLOADS.items()):
            trace = write_trace(folder / "trace", requests)
            pairs = []

            for i in range(n_pairs):
                subprocess.run(["taskset", "-c", str(own), *calibrate], check=True)
                real = run_for_real(daemon.url, requests, concurrency, number * n_pairs + i)
                report = replay(
                    tenon, trace, profile=profile, workers=1, concurrency=concurrency, **WORKER
                )
                pairs.append((real, [report[figure] for figure in FIGURES]))

            print(name)
            for i, figure in enumerate(FIGURES):
                errors = [100 * (told[i] / real[i] - 1) for real, told in pairs]
                print(
                    f"  {figure:24} real {median(real[i] for real, _ in pairs):7.1f}, error "
                    f"{median(errors):+5.1f}% ({min(errors):+.1f}% to {max(errors):+.1f}%)",
                    flush=True,
                )


def planning(tenon: Path, folder: Path) -> None:
    for rise_s in (60, 0.001):
        arrivals = random_arrivals(2400, partial(bursts, rise_s=rise_s), 20, seed=1)
        trace = write_trace(folder / "trace", arrivals)

        print(f"bursts that rise in {rise_s:.0f} s")
        for workers, planner in ((5, "noop"), (6, "noop"), (2, "sla"), (2, "load")):
            report = replay(
                tenon,
                trace,
                workers=workers,
                planner=planner,
                ttft_target_ms=1000,
                itl_target_ms=30,
            )
            print(
                f"  {planner:4} from {workers}: {100 * report['goodput_ratio']:.1f}% within the "
                f"targets, {report['decode_worker_seconds']:.0f} worker-seconds"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["speed", "accuracy", "planning"])
    parser.add_argument("file", type=Path, nargs="?", help="the trace, or the model")
    parser.add_argument("--tenon", type=Path, default=Path("build/tenon"))
    parser.add_argument("--pairs", type=int, default=5)
    options = parser.parse_args()

    if options.what != "planning" and not options.file:
        parser.error(f"{options.what} needs a file")

    with tempfile.TemporaryDirectory() as folder:
        if options.what == "speed":
            speed(options.tenon, options.file, Path(folder))
        elif options.what == "accuracy":
            accuracy(options.tenon, options.file, Path(folder), options.pairs)
        else:
            planning(options.tenon, Path(folder))


if __name__ == "__main__":
    main()
