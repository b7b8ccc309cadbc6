"""Writes the log-probabilities that peft gives in float32, as JSON on stdout.

PYTHONPATH=tests python tests/reference/make_adapter_reference.py > tests/reference/adapters.json
"""

import importlib
import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from support import adapters, random_models

N_TOKENS = 48


def score(base: Path, adapter: Path, ids: list[int]) -> list[float]:
    """Each token of the prompt from the second on, and then the best three after it."""
    # Loaded by name, so that the type checker does not need these installed.
    torch = importlib.import_module("torch")
    transformers = importlib.import_module("transformers")
    peft = importlib.import_module("peft")

    model = transformers.AutoModelForCausalLM.from_pretrained(
        base, dtype=torch.float32, attn_implementation="eager"
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")
        model = peft.PeftModel.from_pretrained(model, adapter)

    with torch.no_grad():
        rows = model(torch.tensor([ids])).logits[0].log_softmax(-1)
    values = [rows[i, token] for i, token in enumerate(ids[1:])] + list(rows[-1].topk(3).values)
    return [round(float(value), 4) for value in values]


def main() -> None:
    ids = np.random.RandomState(2).randint(random_models.BOS, size=N_TOKENS).tolist()
    results: dict[str, Any] = {"ids": ids}

    for case, (model, changes) in adapters.CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            base = random_models.write_folder(model, Path(scratch, "base"))
            adapter = adapters.write_peft(model, Path(scratch, "adapter"), **changes)
            results[case] = score(base, adapter, ids)

    lines = [f'"{name}":' + json.dumps(row, separators=(",", ":")) for name, row in results.items()]
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
