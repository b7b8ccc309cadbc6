"""The models that are served, and their configuration.

A plain and a hybrid model are each served twice. One engine of each is killed, replaced and
unloaded. The other lives through the whole run, since only such an engine can show a leak.
"""

import json
import shutil
from pathlib import Path
from typing import Any

from support.adapters import write_peft
from support.checkpoints import convert_to_gguf
from support.random_models import N_VOCAB, write_folder, write_json

FAMILIES = ("plain", "hybrid")
TROUBLED = FAMILIES
STEADY = tuple(f"{family}-steady" for family in FAMILIES)
ADAPTERS = ("one", "two", "three")
ADAPTER_SLOTS = 2
CONTEXT = 512
STALL_S = 5

MARKERS = ("<think>", "</think>")
TEMPLATE = (
    "{% if tools %}<|im_start|>tools{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}"
    "{% for c in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}'
    "\n</tool_call>{% endfor %}<|im_end|>{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{{ '<think>' if enable_thinking else '<think></think>' }}{% endif %}"
)

# The pools are so small that a wave of requests is swapped out, and cached pages go to disk.
CROWDED = {
    "kv_tokens": 768,
    "watermark_tokens": 1,
    "resume_safe_ms": 0,
    "max_running": 16,
    "swap_mib": 1,
    "disk_cache_mib": 16,
    "adapter_slots": ADAPTER_SLOTS,
    "unload_grace_ms": 600_000,
    "draft_control": False,
    "draft_tokens": 3,
}
LOOKUP = {"plugin": "lookup", "store_tokens": 1024}
DRAFTERS = {
    "plain": [LOOKUP, {"plugin": "model", "skip_layers": [1, 2], "tokens": 1}],
    "hybrid": [LOOKUP, {"plugin": "mtp", "tokens": 1}],
}

Config = dict[str, Any]


def write_thinker(recipe: str, folder: Path, **changes: object) -> Path:
    write_folder(recipe, folder, vocab_size=N_VOCAB + len(MARKERS), **changes)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = tokenizer["added_tokens"]
    added += [
        added[0] | {"id": N_VOCAB + i, "content": marker, "special": False}
        for i, marker in enumerate(MARKERS)
    ]
    write_json(folder / "tokenizer.json", tokenizer)
    return folder


class Models:
    def __init__(self, folder: Path, queue: int) -> None:
        self.folder = folder
        self.queue = queue
        self.file = folder / "tenon.yaml"
        self.sources = {name: folder / name for name in TROUBLED + STEADY}

        (folder / "template").write_text(TEMPLATE)
        scratch = write_thinker("llama", folder / "scratch")
        convert_to_gguf(scratch, self.sources["plain"], "Q8_0")
        shutil.copy(self.sources["plain"], self.sources["plain-steady"])
        write_thinker(
            "qwen3.5",
            self.sources["hybrid"],
            num_hidden_layers=2,
            full_attention_interval=2,
            mtp_num_hidden_layers=1,
        )
        shutil.copytree(self.sources["hybrid"], self.sources["hybrid-steady"])
        for name in ADAPTERS:
            write_peft("llama", folder / name, seed=name)

    def files(self, name: str) -> list[Path]:
        source = self.sources[name]
        return sorted(source.iterdir()) if source.is_dir() else [source]

    def entry(self, name: str) -> Config:
        adapters = ADAPTERS if name.startswith("plain") else ()
        return {
            "name": name,
            "source": self.sources[name],
            "chat_template": self.folder / "template",
            "backend": "cpu",
            "threads": 1,
            "context": CONTEXT,
            "adapters": [{"name": f"{name}/{a}", "source": self.folder / a} for a in adapters],
        }

    def reference_config(self) -> Config:
        """With no cache, drafts or shortage."""
        bare = {"prefix_cache": False, "draft_tokens": 0, "drafters": []}
        return {"models": [self.entry(name) | bare for name in FAMILIES]}

    def soaked_config(self) -> Config:
        return {
            "state_dir": self.folder / "state",
            "stall_timeout_ms": STALL_S * 1000,
            "log_format": "json",
            "models": [
                self.entry(name)
                | CROWDED
                | {"queue": self.queue, "drafters": DRAFTERS[name.removesuffix("-steady")]}
                for name in TROUBLED + STEADY
            ],
        }

    def configure(self, config: Config) -> Path:
        self.file.write_text(json.dumps(config, default=str))
        return self.file
