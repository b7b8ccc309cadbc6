"""The summary, and the promises that only a whole run can break."""

from soak.ledger import Ledger
from soak.watch import Samples, Series

LONG_RUN_S = 300  # in a shorter one, the pools and caches are still filling
MAX_GROWTH, SLACK_MIB, SLACK_DESCRIPTORS = 1.05, 1, 2
MAX_FAULTS_SHOWN = 20

# A long run in which one of these never happened has not tested it.
WANTED = {
    "sessions": [
        "restored_from_prefix_cache",
        "restored_from_checkpoint swap",
        "restored_from_checkpoint disk",
        "idle slow_reader",
        "trimmed rolled_back",
        "failed engine_lost",
        "closed moved",
        "abandoned",
    ],
    "clients": ["never read, and were dropped", "read late", "idle, and were closed"],
    "engines": ["drafts accepted", "adapters evicted"],
}


def thirds(series: Series) -> tuple[list[float], list[float]]:
    """The values of the first third of the time, and of the last."""
    start, end = series[0][0], series[-1][0]
    third = (end - start) / 3
    return (
        [value for at, value in series if at <= start + third],
        [value for at, value in series if at >= end - third],
    )


def percentile(values: list[float], share: float) -> float:
    return sorted(values)[int(share * (len(values) - 1))]


def judge_long_run(ledger: Ledger, samples: Samples) -> None:
    for unit, slack, all_series in (
        ("MiB", SLACK_MIB, samples.rss_mib),
        ("descriptors", SLACK_DESCRIPTORS, samples.descriptors),
    ):
        for name, series in all_series.items():
            first, last = (percentile(part, 0.5) for part in thirds(series))
            if last > first * MAX_GROWTH + slack:
                ledger.fault(f"{name} grew from {first:.1f} to {last:.1f} {unit}")

    for heading, names in WANTED.items():
        for name in names:
            if ledger.counts[heading][name] == 0:
                ledger.fault(f"nothing was counted under {heading}: {name}")


def judge_health(ledger: Ledger, samples: Samples, limit_ms: float | None) -> None:
    if failures := samples.health_failures:
        ledger.fault(f"/health failed {len(failures)} times, first with {failures[0]}")

    slow_ms = percentile([ms for _, ms in samples.health_ms], 0.99)
    if limit_ms is not None and slow_ms > limit_ms:
        ledger.fault(f"the 99th percentile of /health is {slow_ms:.1f} ms")


def print_row(label: str, series: Series, share: float) -> None:
    parts = [*thirds(series), [value for _, value in series]]
    print(f"  {label:<40}" + "".join(f"{percentile(part, share):>12.1f}" for part in parts))


def print_summary(ledger: Ledger, samples: Samples) -> None:
    for heading, counts in sorted(ledger.counts.items()):
        is_sum = heading in ("the same as alone", "errors that were due", "upheavals")
        print(f"\n{heading}{f': {counts.total()}' if is_sum else ''}")
        for name, count in sorted(counts.items()):
            print(f"  {name:<40}{count:>12}")

    print(f"\n{'':<42}{'first third':>12}{'last third':>12}{'whole run':>12}")
    for unit, all_series in (("MiB", samples.rss_mib), ("descriptors", samples.descriptors)):
        for name, series in all_series.items():
            print_row(f"{unit}, {name}", series, 0.5)
    for label, series in (("/health", samples.health_ms), ("front's CPU", samples.front_cpu_ms)):
        for name, share in (("median", 0.5), ("99th percentile", 0.99), ("most", 1)):
            print_row(f"{label} ms, {name}", series, share)

    print(f"\nbroken promises: {len(ledger.faults)}")
    for fault in ledger.faults[:MAX_FAULTS_SHOWN]:
        print(f"  {fault}")
