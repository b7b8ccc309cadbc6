"""Soaks a daemon of its own on loopback, and exits with 1 if that breaks a promise.

    python tests/soak/run.py build/tenon

A seed fixes the requests and the order of upheavals, but not how they interleave. The first broken
promise ends the run.
"""

import argparse
import asyncio
import random
import resource
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from soak.bystanders import follow_events, monitor, stay_idle
from soak.cases import Case, make_catalog
from soak.clients import Client, Crowd
from soak.ledger import Ledger
from soak.models import ADAPTER_SLOTS, STEADY, Models
from soak.outcomes import Error, Outcome, outcome_of
from soak.report import LONG_RUN_S, judge_health, judge_long_run, print_summary
from soak.upheavals import N_WITNESSES, POLL_S, Upheavals, n_live, read_statuses
from soak.watch import Samples, Watch, n_descriptors
from soak.wire import Broken, fetch
from support.daemon import Daemon
from support.observe import Metrics

MAX_CHOICES = 4  # of any case

# For each model with adapters, the front comes to hold one for each slot and one for a thread.
ADAPTER_DESCRIPTORS = 2 * (ADAPTER_SLOTS + 1)


async def ask_alone(url: str, cases: list[Case]) -> dict[Case, Outcome]:
    expected = {}
    for case in cases:
        reply = await fetch(url, case.path, case.body_for(case.family))
        expected[case] = outcome = outcome_of(reply)
        if (outcome.status if isinstance(outcome, Error) else 200) != case.status:
            raise Broken(f"{case} gave {outcome}")
    return expected


async def stir(
    daemon: Daemon, models: Models, crowd: Crowd, options: argparse.Namespace, watch: Watch
) -> Samples:
    chance = random.Random(options.seed)
    async with asyncio.TaskGroup() as group:
        upheavals = Upheavals(daemon, models, crowd, chance.getrandbits(64))
        for _ in range(options.clients):
            group.create_task(Client(crowd, chance.getrandbits(64)).run())

        others = [stay_idle(crowd, asks_first=i % 2 == 0) for i in range(options.idle)]
        others += [follow_events(crowd), monitor(crowd, chance)]
        bystanders = [group.create_task(other) for other in others]

        await upheavals.run(options.seconds)
        samples = watch.stop()
        crowd.is_over = True
        for task in bystanders:
            task.cancel()
    return samples


async def find_leftovers(daemon: Daemon, max_descriptors: int) -> dict[str, int]:
    statuses = (await read_statuses(daemon.url)).values()
    await asyncio.sleep(POLL_S)
    counts = {
        "requests": sum(map(n_live, statuses)),
        "pages": sum(status["kv"]["used_pages"] for status in statuses),
        "state slots": sum((s["kv"]["state_slots"] or {}).get("used", 0) for s in statuses),
        "engines": len(daemon.engines) - len(statuses),
        "descriptors": max(n_descriptors(daemon.process.pid) - max_descriptors, 0),
    }
    return {name: count for name, count in counts.items() if count}


def check_engines(daemon: Daemon, ledger: Ledger, before: Any, after: Any) -> None:
    for name in STEADY:
        if after[name]["pid"] != before[name]["pid"]:
            ledger.fault(f"the engine of {name} did not last")

    crashes = [event for event in daemon.events if event["kind"] == "runtime_crashed"]
    counts = ledger.counts["engines"]
    if [event["reason"] for event in crashes] != ["SIGKILL"] * counts["killed"]:
        others = [event for event in crashes if event["reason"] != "SIGKILL"]
        ledger.fault(f"{counts['killed']} were killed, but {len(crashes)} crashed: {others[:3]}")

    metrics = Metrics(daemon.url)
    counts["drafts accepted"] = int(metrics.value("tenon_drafts_accepted_total"))
    counts["adapters evicted"] = int(metrics.value("tenon_adapter_evictions_total"))
    counts["tokens generated"] = int(metrics.value("tenon_output_tokens_total"))


@contextmanager
def keeping_log(daemon: Daemon, path: Path | None) -> Iterator[None]:
    try:
        yield
    finally:
        if path:
            path.write_text(daemon.log)
        if (status := daemon.process.poll()) is not None:
            print(f"the daemon ended with status {status}:\n{daemon.log[-4000:]}")


async def soak(options: argparse.Namespace, folder: Path) -> tuple[Ledger, Samples]:
    catalog = make_catalog(random.Random(options.seed), options.rounds)

    # Only a flood can fill the queue.
    models = Models(folder, queue=MAX_CHOICES * (options.clients + N_WITNESSES))
    with Daemon(options.tenon, "-c", models.configure(models.reference_config())) as daemon:
        expected = await ask_alone(daemon.url, catalog.usual + catalog.lasting + catalog.bulky)

    file = models.configure(models.soaked_config())
    with Daemon(options.tenon, "-c", file) as daemon, keeping_log(daemon, options.log):
        before = await read_statuses(daemon.url)
        await asyncio.sleep(POLL_S)
        max_descriptors = n_descriptors(daemon.process.pid) + ADAPTER_DESCRIPTORS

        watch = Watch(daemon.url, daemon.process.pid, {n: before[n]["pid"] for n in STEADY})
        ledger = Ledger()
        crowd = Crowd(daemon.url, ledger, catalog, expected, options.wave)
        samples = await stir(daemon, models, crowd, options, watch)
        print(
            f"{ledger.now():.0f} s, {options.clients} clients, {len(expected)} different requests"
        )

        leftovers: dict[str, int] = {}
        async with ledger.checking("coming to rest"):
            while leftovers := await find_leftovers(daemon, max_descriptors):
                pass
        if leftovers:
            ledger.fault(f"with no client, these are left: {leftovers}")
        check_engines(daemon, ledger, before, await read_statuses(daemon.url))
    return ledger, samples


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path)
    parser.add_argument("--seconds", type=float, default=900)
    parser.add_argument("--clients", type=int, default=200)
    parser.add_argument("--idle", type=int, default=1000, help="connections")
    parser.add_argument("--wave", type=float, default=2, help="seconds between waves of requests")
    parser.add_argument("--rounds", type=int, default=12, help="variants of each kind of request")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--health-ms", type=float, help="a limit for /health's 99th percentile")
    parser.add_argument("--log", type=Path, help="a file to keep the daemon's log in")
    options = parser.parse_args()

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with tempfile.TemporaryDirectory() as folder:
        ledger, samples = asyncio.run(soak(options, Path(folder)))

    judge_health(ledger, samples, options.health_ms)
    if options.seconds >= LONG_RUN_S and not ledger.faults:
        judge_long_run(ledger, samples)
    print_summary(ledger, samples)
    return 1 if ledger.faults else 0


if __name__ == "__main__":
    sys.exit(main())
