"""Runs Tenon and its peers in turn, and prints a table of how they compare.

    python tests/bench/compare.py build/tenon MODEL.gguf... \\
        --peer "llama.cpp=llama.cpp/build/bin -fa 1" \\
        --peer "ik_llama.cpp=ik_llama.cpp/build/bin -fa 1 -rtr 1" \\
        --deep-peer "llama.cpp=llama.cpp/build/bin -fa 0"

A peer is a name, the folder of its llama-bench, llama-batched-bench and llama-server, and flags as
llama-bench takes them. A deep peer takes part only in the rows at depth, and only the first peer
serves the 16 clients. All use the same file, threads and KV type, with no drafting. Figures are
medians over the rounds. The ratio is against the best peer of each row; above 1, Tenon is ahead.
"""

import argparse
import platform
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.contenders import (
    ANSWER,
    CLIENTS,
    PROMPT,
    SHORT_ANSWER,
    SHORT_PROMPT,
    Contender,
    Peer,
    Server,
    Setting,
    Tenon,
)

SPARE_TOKENS = 64


@contextmanager
def shallow(contender: Contender) -> Iterator[Server]:
    with contender.serve_bare() as server:
        if server.url:
            contender.seconds(server, [], contender.fresh(PROMPT), 2)
        yield server


@contextmanager
def deep(contender: Contender) -> Iterator[Server]:
    with contender.serve(1, contender.setting.depth + SHORT_PROMPT + SPARE_TOKENS) as server:
        contender.cache_prefix(server)
        yield server


@contextmanager
def crowded(contender: Contender) -> Iterator[Server]:
    with contender.serve(CLIENTS, SHORT_PROMPT + ANSWER + SPARE_TOKENS) as server:
        contender.seconds(server, [], contender.fresh(16), 2)
        yield server


def stopped(_: Contender) -> AbstractContextManager[Server]:
    return nullcontext(Server("", []))


@dataclass(frozen=True)
class Test:
    label: str
    prepare: Callable[[Contender], AbstractContextManager[Server]]
    measure: Callable[[Contender, Server], float]
    less_is_better: bool = False


TESTS = {
    "decode": Test("decode, tokens/s", shallow, lambda c, s: c.bare_rate(s, 1, 1, ANSWER)),
    "prefill": Test("prefill of 512", shallow, lambda c, s: c.bare_rate(s, 1, PROMPT, 0)),
    "streams": Test(
        "decode, 16 streams", shallow, lambda c, s: c.bare_rate(s, CLIENTS, 1, SHORT_ANSWER)
    ),
    "deep-decode": Test("decode at depth {depth:,}", deep, Contender.deep_decode),
    "deep-prefill": Test("prefill at depth {depth:,}", deep, Contender.deep_prefill),
    "http": Test("HTTP, 16 clients, 256 in and 64 out", crowded, Contender.clients),
    "start": Test("start to first token, ms", stopped, lambda c, _: c.start()[0], True),
    "memory": Test("peak memory by then, MiB", stopped, lambda c, _: c.start()[1], True),
}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def report(setting: Setting, test: Test, samples: list[list[float]]) -> float:
    """`samples` has each contender's rounds, Tenon's first. Returns the ratio."""
    ours, *peers = filter(None, samples)
    best = (min if test.less_is_better else max)(peers, key=statistics.median)
    power = -1 if test.less_is_better else 1
    ratio = (statistics.median(ours) / statistics.median(best)) ** power
    by_round = [(a / b) ** power for a, b in zip(ours, best, strict=True)]

    print_row(
        setting.model.stem,
        test.label.format(depth=setting.depth),
        *(f"{statistics.median(rounds):,.1f}" if rounds else "" for rounds in samples),
        f"{ratio:.2f}",
        f"{min(by_round):.2f} to {max(by_round):.2f}",
    )
    return ratio


def compare(
    always: list[Contender], at_depth: list[Contender], tests: list[Test], n_rounds: int
) -> Iterator[float]:
    """Servers stay up, idle, while the others are measured. The order turns each round."""
    for prepare in dict.fromkeys(test.prepare for test in tests):
        contenders = always[:2] if prepare is crowded else always
        if prepare is deep:
            contenders = always + at_depth

        with ExitStack() as stack:
            servers = [stack.enter_context(prepare(contender)) for contender in contenders]

            for test in (test for test in tests if test.prepare is prepare):
                samples: list[list[float]] = [[] for _ in always + at_depth]
                for turn in range(n_rounds * len(contenders)):
                    i = (turn + turn // len(contenders)) % len(contenders)
                    samples[i].append(test.measure(contenders[i], servers[i]))
                yield report(contenders[0].setting, test, samples)


def print_heading(contenders: list[Contender], n_rounds: int) -> None:
    setting = contenders[0].setting
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())

    print(f"- {found[1] if found else platform.machine()}, {setting.threads} threads")
    print(f"- {setting.kv_type} KV, {n_rounds} rounds")
    for contender in contenders:
        print(f"- {contender.name}: {contender.version()}")
    print()
    print_row("model", "work", *(contender.name for contender in contenders), "ratio", "by round")
    print_row("---", "---", *["--:"] * (len(contenders) + 1), "---")


def positive(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path, help="the tenon program")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--peer", action="append", required=True, metavar="'NAME=FOLDER FLAG...'")
    parser.add_argument("--deep-peer", action="append", default=[], help="likewise")
    parser.add_argument("--only", action="append", choices=TESTS)
    parser.add_argument("--threads", type=positive, default=2)
    parser.add_argument("--rounds", type=positive, default=5)
    parser.add_argument("--depth", type=positive, default=4096, help="a multiple of 16")
    parser.add_argument("--kv-type", choices=["f16", "q8_0"], default="f16")
    parser.add_argument("--require", type=float, default=0, help="fail if a ratio is below this")
    arguments = parser.parse_args()

    for path in [arguments.tenon, *arguments.models]:
        if not path.is_file():
            parser.error(f"{path} is not a file")
    if arguments.depth % 16:
        parser.error("--depth must be a multiple of 16, since Tenon caches whole pages")
    try:
        for description in arguments.peer + arguments.deep_peer:
            Peer.parse(description)
    except ValueError as error:
        parser.error(str(error))
    return arguments


def run(arguments: argparse.Namespace, scratch: Path) -> list[float]:
    tests = [test for name, test in TESTS.items() if name in (arguments.only or TESTS)]
    ratios: list[float] = []

    for model in arguments.models:
        setting = Setting(model, arguments.threads, arguments.kv_type, arguments.depth, scratch)
        always: list[Contender] = [Tenon(setting, arguments.tenon.resolve())]
        always += [Peer(setting, description) for description in arguments.peer]
        at_depth: list[Contender] = [Peer(setting, text) for text in arguments.deep_peer]

        if not ratios:
            print_heading(always + at_depth, arguments.rounds)
        ratios += compare(always, at_depth, tests, arguments.rounds)
    return ratios


def main() -> int:
    arguments = parse_arguments()

    with tempfile.TemporaryDirectory() as scratch:
        ratios = run(arguments, Path(scratch))
    return 0 if min(ratios) >= arguments.require else 1


if __name__ == "__main__":
    sys.exit(main())
