"""The grammar plugin beside llguidance: compile and mask times on the same schemas and tokens.

    python tests/bench/grammar.py build/tenon TOKENIZER_FOLDER SCHEMAS.jsonl [--every N]

Each line of the file has a `schema`, and `tests` with `valid` and `data`. Only schemas for which
both engines take every valid instance count. Both are called from Python, schema by schema and
in alternating order. Each instance gets a fresh compilation, so no mask comes from another's cache.
A step is one mask and the consuming of one token. Compiling goes from JSON text to a first state.
"""

import argparse
import gc
import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter_ns

import llguidance
import numpy as np
from tokenizers import Tokenizer

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.grammar import Plugin, Refusal, byte_level_tokens


@dataclass
class Times:
    compiles: list[int] = field(default_factory=list)
    masks: list[int] = field(default_factory=list)
    steps: list[int] = field(default_factory=list)

    def add(self, more: "Times") -> None:
        self.compiles += more.compiles
        self.masks += more.masks
        self.steps += more.steps

    def figures(self) -> dict[str, float]:
        return {
            "mask, mean": float(np.mean(self.masks)),
            "mask, p50": float(np.median(self.masks)),
            "mask, p99": float(np.percentile(self.masks, 99)),
            "mask, p99.9": float(np.percentile(self.masks, 99.9)),
            "step, mean": float(np.mean(self.steps)),
            "step, p99": float(np.percentile(self.steps, 99)),
            "compile, p50": float(np.median(self.compiles)),
            "compile, p99": float(np.percentile(self.compiles, 99)),
        }


class Ours:
    def __init__(self, tenon: Path, folder: Path) -> None:
        self.plugin = Plugin(tenon, byte_level_tokens(folder))

    def run(self, schema: str, tokens: list[int], times: Times) -> bool:
        plugin = self.plugin
        start = perf_counter_ns()
        try:
            state = plugin.compile_texts({"json_schema": schema}).begin()
        except Refusal:
            return False
        times.compiles.append(perf_counter_ns() - start)

        fill, consume = plugin.table.fill_mask, plugin.table.consume
        handle, mask_at, error_at = state.handle, plugin.mask_at, plugin.error_at
        for token in tokens:
            start = perf_counter_ns()
            fill(handle, mask_at, error_at)
            filled = perf_counter_ns()
            status = consume(handle, token, error_at)
            times.steps.append(perf_counter_ns() - start)
            times.masks.append(filled - start)
            if status != 0 or not plugin.mask[token // 32] >> token % 32 & 1:
                return False
        return state.can_stop()


class Theirs:
    def __init__(self, folder: Path, end_token: int) -> None:
        described = (folder / "tokenizer.json").read_text()
        self.tokenizer = llguidance.LLTokenizer(described, eos_token=end_token)
        self.mask = np.zeros((self.tokenizer.vocab_size + 31) // 32, np.uint32)

    def run(self, schema: str, tokens: list[int], times: Times) -> bool:
        grammar = '{"grammars": [{"json_schema": ' + schema + "}]}"
        start = perf_counter_ns()
        matcher = llguidance.LLMatcher(self.tokenizer, grammar, log_level=0)
        times.compiles.append(perf_counter_ns() - start)
        if matcher.is_error():
            return False

        fill, consume = matcher.unsafe_compute_mask_ptr, matcher.consume_token
        mask_at, n_bytes = self.mask.ctypes.data, self.mask.nbytes
        for token in tokens:
            start = perf_counter_ns()
            fill(mask_at, n_bytes)
            filled = perf_counter_ns()
            is_taken = consume(token)
            times.steps.append(perf_counter_ns() - start)
            times.masks.append(filled - start)
            if not is_taken or not self.mask[token // 32] >> token % 32 & 1:
                return False
        return matcher.is_accepting()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("tenon", type=Path)
    parser.add_argument("tokenizer", type=Path, help="a folder with a byte-level tokenizer.json")
    parser.add_argument("schemas", type=Path)
    parser.add_argument("--every", type=int, default=1, help="take only each Nth schema")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(str(options.tokenizer / "tokenizer.json"))
    ours = Ours(options.tenon.resolve(), options.tokenizer)
    engines = (ours, Theirs(options.tokenizer, ours.plugin.tokens.index(b"")))
    totals = (Times(), Times())
    n_schemas = 0
    gc.disable()

    for index, line in enumerate(options.schemas.read_bytes().splitlines()[:: options.every]):
        case = json.loads(line)
        schema = json.dumps(case["schema"])
        texts = [json.dumps(t["data"], ensure_ascii=False) for t in case["tests"] if t["valid"]]
        times = (Times(), Times())

        if texts and all(
            engines[which].run(schema, tokens, times[which])
            for tokens in (tokenizer.encode(text, add_special_tokens=False).ids for text in texts)
            for which in (index % 2, 1 - index % 2)
        ):
            n_schemas += 1
            totals[0].add(times[0])
            totals[1].add(times[1])

    print(f"{n_schemas} schemas, {len(totals[0].masks)} masks, {len(ours.plugin.tokens)} tokens")
    print(f"{'microseconds':<14}{'Tenon':>10}{'llguidance':>12}{'ratio':>8}")
    theirs = totals[1].figures()
    for name, ns in totals[0].figures().items():
        print(f"{name:<14}{ns / 1000:>10.1f}{theirs[name] / 1000:>12.1f}{theirs[name] / ns:>7.2f}x")


if __name__ == "__main__":
    main()
