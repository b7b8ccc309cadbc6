"""Small seeded DFlash draft models, and weights with which a draft head is often right."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from support.checkpoints import Config, Tensors, read_safetensors, write_safetensors
from support.random_models import (
    BOS,
    Weights,
    add_llama_weights,
    llama_like,
    write_folder,
    write_json,
)

MASK = BOS

# The first has the settings of z-lab's models for Qwen3, and the second of those for Qwen3.5.
DFLASH_MODELS: dict[str, Config] = {
    "dflash": {
        "block_size": 6,
        "dflash_config": {"mask_token_id": MASK, "target_layer_ids": [0, 1]},
        "rope_theta": 1000.0,
    },
    "dflash-windows": {
        "dflash_config": {"block_size": 5, "mask_token_id": MASK, "target_layer_ids": [1, 0]},
        "layer_types": ["sliding_attention", "sliding_attention", "full_attention"],
        "sliding_window": 12,
        "use_sliding_window": True,
        "rope_parameters": {"rope_type": "default", "rope_theta": 5000.0},
    },
}


def text_config(folder: Path) -> Config:
    config: Config = json.loads((folder / "config.json").read_text())
    text: Config = config.get("text_config", {})
    return config | text


def write_dflash(name: str, target: Path, folder: Path, **changes: object) -> Path:
    """Like the published ones, it has no tokenizer, embedding or head."""
    served = text_config(target)
    config = llama_like(
        "Qwen3",
        architectures=["DFlashDraftModel"],
        auto_map={"AutoModel": "dflash.DFlashDraftModel"},
        head_dim=32,
        hidden_size=served["hidden_size"],
        num_target_layers=served["num_hidden_layers"],
        tie_word_embeddings=True,
        vocab_size=served["vocab_size"],
    )
    config |= DFLASH_MODELS[name] | changes
    width, n_taps = config["hidden_size"], len(config["dflash_config"]["target_layer_ids"])

    weights = Weights(name)
    add_llama_weights(weights, config, "")
    weights.linear("fc", width, n_taps * width, False)
    weights.norm("hidden_norm", width)
    del weights.tensors["embed_tokens.weight"]

    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_safetensors(folder / "model.safetensors", weights.tensors, "BF16")
    return folder


def edit_weights(folder: Path, edit: Callable[[Tensors], object]) -> Path:
    tensors = {name: values.copy() for name, values in read_safetensors(folder).items()}
    edit(tensors)
    for path in folder.glob("model*.safetensors*"):
        path.unlink()
    write_safetensors(folder / "model.safetensors", tensors)
    return folder


def follow_last_token(tensors: Tensors, loudness: float) -> None:
    """Makes the embedding outweigh what the layers add, so that a token mostly decides the next.
    An MTP head then only has to pass its token on."""

    def named(ending: str) -> np.ndarray:
        (values,) = (values for name, values in tensors.items() if name.endswith(ending))
        return values

    table = named("embed_tokens.weight")
    table *= loudness / table.std()
    table[MASK] = 0

    if "mtp.fc.weight" in tensors:
        width = table.shape[1]
        tensors["mtp.fc.weight"][:, :width] = loudness * np.eye(width)
        tensors["mtp.pre_fc_norm_embedding.weight"][:] = 0
        tensors["mtp.norm.weight"][:] = named("model.norm.weight")


def copy_anchor(tensors: Tensors) -> None:
    """For a DFlash model with as many KV heads as heads, where masks embed as zeros: each gets the
    embedding of the block's first token, and so guesses what follows that."""
    width = len(tensors["norm.weight"])
    tensors["hidden_norm.weight"] *= 0.01
    tensors["norm.weight"][:] = 1
    for name, values in tensors.items():
        if name.endswith(("v_proj.weight", "o_proj.weight")):
            values[:] = np.eye(width)
        elif name.endswith(("q_proj.weight", "down_proj.weight")):
            values[:] = 0
        elif name.endswith("input_layernorm.weight"):
            values[:] = 1


# What tests/reference/heads.json has the drafts of: a target, and its DFlash model or its own head.
CASES: dict[str, tuple[str, str | None, Config]] = {
    "mtp": ("qwen3.5", None, {}),
    "mtp-vision": ("qwen3.5-vision", None, {}),
    "mtp-moe": ("qwen3.5-moe", None, {}),
    "dflash": ("qwen3-layer-types", "dflash", {}),
    "dflash-windows": ("gemma3", "dflash-windows", {}),
    "dflash-windows-ahead": ("qwen3.5", "dflash-windows", {"is_causal": False}),
}
N_OUTPUT = 5


def write_case(name: str, folder: Path) -> tuple[Path, Config]:
    """Returns the target, and the drafter's settings."""
    target_name, draft_name, changes = CASES[name]
    if not draft_name:
        return write_folder(target_name, folder, mtp_num_hidden_layers=1), {"plugin": "mtp"}

    # With a tied head, random weights would turn a mask into a mask.
    target = write_folder(target_name, folder / "target", tie_word_embeddings=False)
    source = write_dflash(draft_name, target, folder / "draft", **changes)
    return target, {"plugin": "dflash", "source": source}


def case_tokens() -> list[tuple[list[int], int]]:
    """Prompts with their outputs, and how many tokens of each are in the cache if they go in turn.
    The last is the one before it and a few more tokens."""
    random = np.random.RandomState(2)
    short, long, cached = (random.randint(BOS, size=size).tolist() for size in (2, 150, 43))
    prompts = [(short, 0), (long, 0), (cached[:33], 0), (cached, 32)]
    return [(ids + [97 + i] * N_OUTPUT, n_cached) for i, (ids, n_cached) in enumerate(prompts)]
