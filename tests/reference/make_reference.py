"""Writes the log-probabilities that transformers gives in float32, as JSON on stdout.

PYTHONPATH=tests python tests/reference/make_reference.py > tests/reference/logprobs.json
"""

import importlib
import json
import re
import tempfile
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np

from support import random_models

REAL_MODELS = {
    "real-smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "real-gpt2": "openai-community/gpt2",
}

# Longer than the windows, a block of attention, and the context that the scalings stretch.
N_RANDOM_TOKENS = 150

# Where two experts all but tie, rounding the cache to F16 may pick the other and change the logits.
LEAST_LEAD = 0.002

VISION = re.compile("vision_tower|multi_modal_projector")

TEXT = """\
A mortise and tenon joins two pieces of wood at a right angle. The tenon is cut on the end of one \
piece, and the mortise is the hole that receives it. Carpenters have used the joint for about \
7,000 years, because it needs neither nails nor glue.

def fits(tenon, mortise, gap=0.1):
    return 0 <= mortise.width - tenon.width <= gap

Q: What is the hole called?
A: The hole is called the mortise. En français, on dit « mortaise » ; auf Deutsch heißt es \
Zapfenloch. Cut the mortise first, then trim the tenon until it slides in by hand.
"""


def random_ids(seed: int) -> list[int]:
    return list(
        map(int, np.random.RandomState(seed).randint(random_models.BOS, size=N_RANDOM_TOKENS))
    )


def routes_clearly(torch: Any, model: Any, ids: list[int]) -> bool:
    scores = model(torch.tensor([ids]), output_router_logits=True).router_logits
    best = torch.stack(scores).topk(model.config.num_experts_per_tok + 1).values
    return bool((best[..., -2] - best[..., -1]).min() > LEAST_LEAD)


def score(folder: Path, ids: list[int] | None) -> dict[str, Any]:
    # Loaded by name, so that the type checker does not need these two installed.
    torch = importlib.import_module("torch")
    transformers = importlib.import_module("transformers")

    model, loading = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True
    )
    if missing := [key for key in loading["missing_keys"] if not VISION.search(key)]:
        raise RuntimeError(f"{folder} lacks {missing}")

    ids = ids or transformers.AutoTokenizer.from_pretrained(folder).encode(TEXT)
    with torch.no_grad():
        if hasattr(model.config, "num_experts_per_tok"):
            ids = next(it for it in map(random_ids, count(1)) if routes_clearly(torch, model, it))
        rows = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    return {
        "ids": ids,
        "logprobs": [round(float(rows[i, token]), 4) for i, token in enumerate(ids[1:])],
        "next": [round(float(value), 4) for value in rows[-1].topk(3).values],
    }


def main() -> None:
    hub = importlib.import_module("huggingface_hub")
    results: dict[str, Any] = {"random_ids": random_ids(1)}

    for name in random_models.MODELS:
        with tempfile.TemporaryDirectory() as scratch:
            results[name] = score(random_models.write_folder(name, Path(scratch)), random_ids(1))
        if results[name]["ids"] == random_ids(1):
            del results[name]["ids"]

    for name, repository in REAL_MODELS.items():
        wanted = ["*.json", "merges.txt", "model.safetensors"]
        folder = hub.snapshot_download(repository, allow_patterns=wanted, ignore_patterns=["*/*"])
        results[name] = score(Path(folder), None)

    lines = [f'"{name}":' + json.dumps(row, separators=(",", ":")) for name, row in results.items()]
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
