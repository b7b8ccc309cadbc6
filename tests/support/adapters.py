"""Seeded LoRA adapters for the models of random_models.py, and asking a daemon under them.

    folder = write_peft("llama", tmp_path / "adapter", seed="a", r=4, use_rslora=True)
    file = peft_to_gguf("llama", folder, tmp_path / "adapter.gguf")

Keyword arguments replace fields of adapter_config.json.
"""

import json
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from threading import Event
from typing import Any

import gguf

from support.checkpoints import (
    GGUF_ARCHITECTURES,
    Config,
    Tensors,
    encode,
    finish_gguf,
    head_width,
    interleave_halves,
    read_safetensors,
    tile_value_heads,
    write_safetensors,
)
from support.daemon import Daemon
from support.random_models import MODELS, N_VOCAB, Weights, make_tensors, write_json

PREFIX = "base_model.model."
LLAMA_TARGETS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
GPT2_TARGETS = ["c_attn", "c_proj", "c_fc"]
DELTA_NET_TARGETS = ["in_proj_qkv", "in_proj_z", "in_proj_a", "in_proj_b", "out_proj"]
PROMPT = list(range(40, 110))

# Each is a model, and changes to the adapter's configuration.
CASES: dict[str, tuple[str, Config]] = {
    "llama": ("llama", {}),
    "llama-rslora": ("llama", {"use_rslora": True, "r": 32, "lora_alpha": 8}),
    "llama-patterns": (
        "llama",
        {
            "rank_pattern": {"layers.1.self_attn.q_proj": 20, "q_proj": 3, "proj": 50},
            "alpha_pattern": {r"^model\.layers\.[02]\..*(up|gate)_proj": 5, "v_proj": 24.5},
        },
    ),
    "llama-head": ("llama", {"target_modules": ["k_proj", "lm_head"]}),
    "llama-odd-widths": ("llama-odd-widths", {"r": 5}),
    "mistral": ("mistral", {"target_modules": ["q_proj", "v_proj"]}),
    "qwen2": ("qwen2", {}),
    "qwen3": ("qwen3", {}),
    "qwen3.5": ("qwen3.5", {"target_modules": LLAMA_TARGETS + DELTA_NET_TARGETS}),
    "qwen3.5-moe": (
        "qwen3.5-moe",
        {
            "target_modules": [
                "q_proj",
                "in_proj_qkv",
                "shared_expert.up_proj",
                "shared_expert.down_proj",
                "shared_expert_gate",
            ]
        },
    ),
    "gemma3": ("gemma3", {}),
    "gpt2": ("gpt2", {}),
}


def linear_shapes(model: str, **changes: object) -> dict[str, tuple[int, ...]]:
    """The outputs and inputs of each matrix, by the name that transformers has for its module."""
    config = MODELS[model].config | {"vocab_size": N_VOCAB} | changes
    shapes = {}
    for name, values in make_tensors(model, config).items():
        module = name.removesuffix(".weight")
        if values.ndim == 2 and module.startswith("h."):
            shapes["transformer." + module] = values.T.shape
        elif values.ndim == 2:
            shapes[module] = values.shape
    return shapes


def rank_of(module: str, config: Config) -> int:
    for key, rank in config.get("rank_pattern", {}).items():
        if re.fullmatch(rf"(.*\.)?({key})", module):
            return int(rank)
    return int(config["r"])


def write_peft(
    model: str,
    folder: Path,
    seed: str = "",
    dtype: str = "F32",
    edit: Callable[[Tensors], object] | None = None,
    **changes: object,
) -> Path:
    """It is strong enough to change most of a model's picks. `edit` may change the tensors."""
    is_gpt2 = MODELS[model].config["model_type"] == "gpt2"
    config: Config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "r": 8,
        "lora_alpha": 16,
        "fan_in_fan_out": is_gpt2,
        "target_modules": GPT2_TARGETS if is_gpt2 else LLAMA_TARGETS,
    } | changes

    weights = Weights(f"adapter {model} {seed}")
    for module, (n_out, n_in) in linear_shapes(model).items():
        if any(f".{module}".endswith(f".{target}") for target in config["target_modules"]):
            rank = rank_of(module, config)
            weights.linear(f"{PREFIX}{module}.lora_A", rank, n_in, False)
            weights.linear(f"{PREFIX}{module}.lora_B", n_out, rank, False, gain=0.2)
    if edit:
        edit(weights.tensors)

    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "adapter_config.json", config)
    write_safetensors(folder / "adapter_model.safetensors", weights.tensors, dtype)
    return folder


def write_gguf_adapter(
    path: Path, architecture: str, alpha: float, tensors: Tensors, matrix_type: str = "F32"
) -> Path:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_float32(gguf.Keys.Adapter.LORA_ALPHA, alpha)

    for name, values in tensors.items():
        kind = gguf.GGMLQuantizationType[matrix_type]
        if values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] != 0:
            kind = gguf.GGMLQuantizationType.F16
        writer.add_tensor(name, encode(values, kind.name), raw_dtype=kind)
    return finish_gguf(writer, path)


def peft_to_gguf(
    model: str, folder: Path, path: Path, matrix_type: str = "F32", swap_pairing: bool = False
) -> Path:
    """GGUF has one alpha, and no rsLoRA. `swap_pairing` plants a fault, as in convert_to_gguf."""
    config = MODELS[model].config
    architecture = GGUF_ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(
        architecture, config.get("n_layer") or config["num_hidden_layers"]
    )
    interleaved = (architecture == gguf.MODEL_ARCH.LLAMA) != swap_pairing
    alpha = json.loads((folder / "adapter_config.json").read_text())["lora_alpha"]

    tensors = {}
    for old_name, values in read_safetensors(folder).items():
        module, factor, _ = old_name.removeprefix(PREFIX).rsplit(".", 2)
        name = f"{names.get_name(module)}.weight.{factor.lower()}"
        if interleaved and name.endswith(("attn_q.weight.lora_b", "attn_k.weight.lora_b")):
            values = interleave_halves(values, head_width(config))
        tensors[name] = tile_value_heads(name, values, config)
    return write_gguf_adapter(
        path, gguf.MODEL_ARCH_NAMES[architecture], alpha, tensors, matrix_type
    )


def answer(daemon: Daemon, max_tokens: int = 12, **fields: object) -> Any:
    """Tokens and their log-probabilities, which differ if any bit of the logits does."""
    body = {"prompt": PROMPT, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
    scores = daemon.complete(**body | {"logprobs": 1} | fields)["choices"][0]["logprobs"]
    return scores["tokens"], scores["token_logprobs"]


def command(daemon: Daemon, verb: str, **body: object) -> Any:
    status, reply = daemon.request(f"/admin/adapters/{verb}", body)
    if status != 200:
        raise RuntimeError(f"status {status}: {reply}")
    return reply


def slot_table(daemon: Daemon) -> Any:
    return daemon.request("/admin/status")[1]["models"][0]["adapters"]


@contextmanager
def steady_traffic(
    daemon: Daemon, names: list[str | None]
) -> Iterator[list[tuple[str | None, Any]]]:
    """A client for each name asks without a pause. Yields the answers, which grow meanwhile."""
    answers: list[tuple[str | None, Any]] = []
    stop = Event()

    def ask(name: str | None) -> None:
        while not stop.is_set():
            answers.append((name, answer(daemon, adapter=name)))

    with ThreadPoolExecutor(len(names)) as pool:
        clients = [pool.submit(ask, name) for name in names]
        try:
            daemon.wait_until(lambda: len(answers) >= len(names) or any(c.done() for c in clients))
            yield answers
        finally:
            stop.set()
        for client in clients:
            client.result()
