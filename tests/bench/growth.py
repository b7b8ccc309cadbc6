"""How the daemon's processor time and memory grow with a request, apart from the forward pass.

    python tests/bench/growth.py build/tenon TOKENIZER_FOLDER TEMPLATE.jinja [--only NAME]

It needs the scripted backend, which `make check` builds, and a template that takes tools. Each
figure is the median of some runs, each in a new daemon, of one request for 16 tokens.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.daemon import Daemon
from support.random_models import write_folder
from support.usage import Usage, measure

CONTEXT = 1 << 22
WORDS = ["the", "of", "model", "a", "request", "Größe", "and", "12,", "(to)", "東京", "server.\n"]

Body = dict[str, Any]


def text(n_words: int) -> str:
    return " ".join(random.Random(n_words).choices(WORDS, k=n_words))


def ask(content: str) -> Body:
    return {"messages": [{"role": "user", "content": content}]}


def word(n_letters: int) -> Body:
    return ask("".join(random.Random(0).choices("etaoinshr", k=n_letters)))


def conversation(n_messages: int) -> Body:
    call = {"id": "call00001", "function": {"name": "f", "arguments": '{"key": "value"}'}}
    turn = [
        {"role": "user", "content": text(50)},
        {"role": "assistant", "content": text(20), "tool_calls": [call]},
        {"role": "tool", "content": text(80), "tool_call_id": "call00001"},
        {"role": "assistant", "content": text(50)},
    ]
    return {"messages": [*turn * (n_messages // 4), turn[0]]}


def schema(name: str, n_properties: int) -> Body:
    kinds: list[Body] = [
        {"type": "string"},
        {"type": "integer", "maximum": 99},
        {"enum": [name, "other"]},
    ]
    properties = {f"{name}_{i}": kinds[i % 3] | {"title": text(8)} for i in range(n_properties)}
    return {"type": "object", "properties": properties, "required": list(properties)[::2]}


def tools(n_tools: int) -> Body:
    functions = [
        {"name": f"tool_{i}", "description": text(40), "parameters": schema(f"p{i}", 6)}
        for i in range(n_tools)
    ]
    listed = [{"type": "function", "function": each} for each in functions]
    return ask("Hi") | {"tools": listed, "tool_choice": "required"}


def formatted(n_properties: int) -> Body:
    described = {"name": "answer", "schema": schema("p", n_properties)}
    return ask("Hi") | {"response_format": {"type": "json_schema", "json_schema": described}}


# What is counted, the first of three sizes, and the request.
SHAPES: dict[str, tuple[int, Callable[[int], Body]]] = {
    "words": (10_000, lambda n: ask(text(n))),
    "letters": (40_000, word),
    "messages": (100, conversation),
    "tools": (20, tools),
    "properties": (50, formatted),
}


def run(tenon: Path, folder: Path, template: Path, body: Body) -> Usage:
    env = os.environ | {"TENON_SCRIPT": str(folder / "script")}
    settings: dict[str, Any] = {
        "backend": "scripted",
        "plugin_path": tenon.parent / "test-plugins",
        "chat_template": template,
        "context": CONTEXT,
        "kv_tokens": CONTEXT,
    }

    with Daemon(tenon, folder, env=env, **settings) as daemon:

        def send(body: Body) -> None:
            status, reply = daemon.request("/v1/chat/completions", body | {"max_tokens": 16})
            if status != 200:
                raise RuntimeError(reply)

        send(ask("Hello"))
        return measure(daemon, lambda: send(body))


def write_model(folder: Path, source: Path) -> None:
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    ids = [*tokenizer["model"]["vocab"].values(), *(t["id"] for t in tokenizer["added_tokens"])]

    write_folder("llama", folder, vocab_size=max(ids) + 1, max_position_embeddings=CONTEXT)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(source / name, folder / name)
    (folder / "script").write_text("1000")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("tenon", "tokenizer", "template"):
        parser.add_argument(name, type=lambda path: Path(path).absolute())
    parser.add_argument("--only", choices=SHAPES, action="append")
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_model(folder, arguments.tokenizer)

        for name in arguments.only or SHAPES:
            first, make = SHAPES[name]
            for size in (first, 10 * first, 100 * first):
                body = make(size)
                runs = [
                    run(arguments.tenon, folder, arguments.template, body)
                    for _ in range(arguments.runs)
                ]
                cpu_ms = statistics.median(each.cpu_ms for each in runs)
                peak_mib = statistics.median(each.peak_mib for each in runs)
                print(f"{size:>10,} {name:<11}{cpu_ms:8.1f} ms{peak_mib:8.1f} MiB", flush=True)


if __name__ == "__main__":
    main()
