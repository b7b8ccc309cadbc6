"""Traces and cost profiles for `tenon replay`, and running it."""

import json
import random
import subprocess
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

Request = dict[str, Any]

# Any pass takes 10 ms, so that a run can be worked out by hand.
FLAT_PROFILE = {
    "tenon_profile": 1,
    "description": "a flat machine",
    "context": 8192,
    "kv_tokens": 65536,
    "kv_bytes_per_token": 1000,
    "doubling_position": 1e12,
    "page_tokens": 16,
    "best_rows": 512,
    "rows_us": [[1, 10000], [2, 10000]],
    "wanted_rows_us": [[1, 0]],
    "read_ns": 0,
    "pair_ns": 0,
}


def request(timestamp: float, n_input: int, n_output: int, ids: Iterable[int] = ()) -> Request:
    return {
        "timestamp": timestamp,
        "input_length": n_input,
        "output_length": n_output,
        "hash_ids": list(ids),
    }


def write_trace(path: Path, requests: Iterable[Request]) -> Path:
    path.write_text("".join(json.dumps(each) + "\n" for each in requests))
    return path


def write_profile(path: Path, **changes: object) -> Path:
    path.write_text(json.dumps({**FLAT_PROFILE, **changes}))
    return path


def random_arrivals(
    seconds: float, rate: Callable[[float], float], most_rate: float, seed: int = 0
) -> list[Request]:
    """A Poisson process with that many requests a second, of 6,000 tokens in and 60 out."""
    dice = random.Random(seed)
    requests = []
    now = 0.0

    while (now := now + dice.expovariate(most_rate)) < seconds:
        if dice.random() * most_rate < rate(now):
            requests.append(
                request(round(1000 * now), dice.randint(2000, 10000), dice.randint(20, 100))
            )
    return requests


def bursts(second: float, rise_s: float = 60) -> float:
    """2 requests a second, and 20 for 6 minutes in each 20, rising and falling within those."""
    into = second % 1200 - 420
    return 2 + 18 * max(0, min(into / rise_s, 1, (360 - into) / rise_s))


def set_options(**settings: object) -> list[str]:
    """A dictionary or a list goes as JSON, which is YAML too."""
    options = []
    for key, value in settings.items():
        text = json.dumps(value) if isinstance(value, dict | list) else value
        options += ["--set", f"{key}={text}"]
    return options


def replay(tenon: Path, trace: Path, **settings: object) -> Any:
    """The report."""
    command = [str(tenon), "replay", str(trace), "--json", *set_options(**settings)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise RuntimeError(f"status {done.returncode}: {done.stderr}")
    return json.loads(done.stdout)
