"""What drafting gains and costs: two daemons, one with the default settings and one with no drafts.

    python tests/bench/drafting.py build/tenon MODEL [--tasks code json prose streams schema]
    python tests/bench/drafting.py build/tenon MODEL --drafters '[{plugin: mtp}]'

Each round runs a task on both, in alternating order, and the ratio is the median of the rounds',
with its 95% confidence interval. Every request has a cache_salt of its own, so no round can draft
from the output of another.
"""

import argparse
import json
import math
import statistics
import sys
import time
import urllib.request
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.daemon import OPENER, Daemon

Request = dict[str, object]

CODE = """def read_orders(path):
    orders = []
    with open(path) as handle:
        for line in handle:
            name, price, count = line.strip().split(",")
            orders.append({"name": name, "price": float(price), "count": int(count)})
    return orders


def total_cost(orders, tax_rate):
    total = 0
    for order in orders:
        total += order["price"] * order["count"]
    return total * (1 + tax_rate)


def print_report(orders, tax_rate):
    for order in sorted(orders, key=lambda order: order["name"]):
        print(order["name"], order["price"], order["count"])
    print("Total:", total_cost(orders, tax_rate))
"""
RECORDS = [
    {"id": 101, "name": "Marta Quill", "city": "Lisbon", "role": "engineer", "active": True},
    {"id": 102, "name": "Oren Vale", "city": "Haifa", "role": "designer", "active": False},
    {"id": 103, "name": "Ines Brook", "city": "Lyon", "role": "analyst", "active": True},
    {"id": 104, "name": "Tomas Reed", "city": "Brno", "role": "manager", "active": True},
]
TOPICS = [
    *("a lighthouse keeper", "the water cycle", "why bread rises", "a walk in autumn"),
    *("the Roman roads", "how bees find flowers", "a lost umbrella", "learning the violin"),
    *("desert nights", "the first telescope", "a crowded market", "why we sleep"),
    *("an old fishing boat", "volcanoes", "a letter never sent", "the invention of paper"),
]
KEYS = [
    "customer_has_confirmed_the_delivery_address",
    "payment_was_received_before_the_due_date",
    "package_contains_fragile_or_perishable_goods",
    "signature_is_required_on_delivery_of_the_order",
    "invoice_has_been_sent_to_the_billing_department",
    "order_qualifies_for_free_international_shipping",
]
SCHEMA = {
    "type": "object",
    "properties": {key: {"type": "boolean"} for key in KEYS},
    "required": KEYS,
    "additionalProperties": False,
}


def chat(text: str, max_tokens: int, **fields: object) -> Request:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": max_tokens} | fields


def edit(instruction: str, language: str, text: str, start: str) -> Request:
    """The answer is begun for the model, or a small one would talk about the task instead."""
    messages = [
        {"role": "user", "content": f"{instruction}\n\n```{language}\n{text}```"},
        {"role": "assistant", "content": f"```{language}\n{start}"},
    ]
    return {"messages": messages, "continue_final_message": True, "max_tokens": 400, "stop": "```"}


def prose(topic: str, max_tokens: int) -> Request:
    text = f"Write a long essay about {topic}."
    return chat(text, max_tokens, temperature=0.8, seed=1, ignore_eos=True)


def requests_for(task: str, round_number: int) -> list[Request]:
    if task == "code":
        instruction = "Rename `orders` to `items` everywhere, and write the whole file again."
        return [edit(instruction, "python", CODE, "def read_items(path):\n    items = []")]
    if task == "json":
        instruction = 'Rename the key "city" to "town", and write all of the JSON again.'
        start = json.dumps(RECORDS, indent=2).partition('"city"')[0] + '"town":'
        return [edit(instruction, "json", json.dumps(RECORDS, indent=2) + "\n", start)]
    if task == "prose":
        return [prose(TOPICS[round_number % len(TOPICS)], 160)]
    if task == "streams":
        return [prose(topic, 64) for topic in TOPICS]
    return [chat("Describe an order as JSON.", 400, json_schema=SCHEMA)]


@dataclass
class Run:
    """From the first token of a task's requests to the last."""

    first: float = float("inf")
    last: float = 0
    texts: list[str] = field(default_factory=list)
    n_tokens: int = 0
    n_accepted: int = 0
    n_rejected: int = 0

    @property
    def rate(self) -> float:
        return (self.n_tokens - len(self.texts)) / (self.last - self.first)


def stream(daemon: Daemon, request: Request) -> list[tuple[float, Any]]:
    body = {"temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    data = json.dumps(body | {"cache_salt": uuid.uuid4().hex} | request).encode()
    url = daemon.url + "/v1/chat/completions"

    with OPENER.open(urllib.request.Request(url, data, {"Content-Type": "application/json"})) as r:
        lines = [(time.perf_counter(), line) for line in r if line.startswith(b"data: {")]
    return [(when, json.loads(line.removeprefix(b"data: "))) for when, line in lines]


def run(daemon: Daemon, requests: list[Request]) -> Run:
    result = Run()
    with ThreadPoolExecutor(len(requests)) as pool:
        streams = list(pool.map(lambda request: stream(daemon, request), requests))

    for *chunks, (ended, last) in streams:
        deltas = [(when, chunk["choices"][0]["delta"]) for when, chunk in chunks]
        parts = [(when, d.get("content") or d.get("reasoning_content")) for when, d in deltas]
        details = last["usage"]["completion_tokens_details"]
        result.first = min(result.first, *(when for when, text in parts if text))
        result.last = max(result.last, ended)
        result.texts.append("".join(text or "" for _, text in parts))
        result.n_tokens += last["usage"]["completion_tokens"]
        result.n_accepted += details["accepted_prediction_tokens"]
        result.n_rejected += details["rejected_prediction_tokens"]
    return result


def run_round(
    plain: Daemon, drafting: Daemon, task: str, round_number: int, at_once: bool
) -> tuple[Run, Run]:
    """The schema's peer is free text of as many tokens, on the same daemon."""
    requests = requests_for(task, round_number)

    if task == "schema":
        tried = run(drafting, requests)
        return run(drafting, [prose(TOPICS[round_number % len(TOPICS)], tried.n_tokens)]), tried

    order = [plain, drafting] if round_number % 2 else [drafting, plain]
    with ThreadPoolExecutor(2 if at_once else 1) as pool:
        runs = dict(zip(order, pool.map(lambda daemon: run(daemon, requests), order), strict=True))
    if runs[plain].texts != runs[drafting].texts:
        raise RuntimeError(f"drafting changed the text of {task}")
    return runs[plain], runs[drafting]


def median_interval(values: list[float]) -> tuple[float, float]:
    """Holds the true median 95 times in 100, by the sign test. Of under 6, it is the range."""
    ranked, n = sorted(values), len(values)
    k = 0
    while sum(math.comb(n, i) for i in range(k + 2)) / 2**n <= 0.025:
        k += 1
    return ranked[k], ranked[-1 - k]


def report(task: str, pairs: list[tuple[Run, Run]]) -> str:
    ratios = [tried.rate / peer.rate for peer, tried in pairs]
    low, high = median_interval(ratios)
    cells = [
        f"{statistics.median(tried.n_tokens for _, tried in pairs):.0f}",
        f"{statistics.median(peer.rate for peer, _ in pairs):.0f}",
        f"{statistics.median(tried.rate for _, tried in pairs):.0f}",
        f"{statistics.median(ratios):.3f} ({low:.3f} to {high:.3f})",
        f"{statistics.mean(tried.n_accepted for _, tried in pairs):.0f}",
        f"{statistics.mean(tried.n_rejected for _, tried in pairs):.0f}",
    ]
    return f"| {task} | {' | '.join(cells)} |"


def main() -> None:
    tasks = ["code", "json", "prose", "streams", "schema"]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path, help="the tenon program")
    parser.add_argument("model", help="a chat model")
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--drafters", default="[{plugin: lookup}]", help="the setting to try")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--at-once",
        action="store_true",
        help="run the two side by side, under the same noise; each needs cores of its own",
    )
    parser.add_argument("--show", action="store_true", help="also print each task's first text")
    arguments = parser.parse_args()

    tenon, model = arguments.tenon.resolve(), arguments.model
    shared = {"threads": arguments.threads, "context": 1024, "kv_tokens": 4096}

    with (
        Daemon(tenon, model, drafters="[]", draft_tokens=0, **shared) as plain,
        Daemon(tenon, model, drafters=arguments.drafters, **shared) as drafting,
    ):
        print("| task | tokens | peer, tokens/s | drafting | ratio (95%) | accepted | rejected |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        for task in arguments.tasks:
            pairs = [
                run_round(plain, drafting, task, i, arguments.at_once)
                for i in range(arguments.rounds)
            ]
            print(report(task, pairs), flush=True)
            if arguments.show:
                print(pairs[0][1].texts[0], file=sys.stderr)


if __name__ == "__main__":
    main()
