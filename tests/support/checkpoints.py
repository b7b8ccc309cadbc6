"""Reading and writing safetensors, and converting a Hugging Face folder to GGUF."""

import json
import math
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Tensors = dict[str, Floats]
Config = dict[str, Any]

GGUF_ARCHITECTURES = {
    "llama": gguf.MODEL_ARCH.LLAMA,
    "mistral": gguf.MODEL_ARCH.LLAMA,
    "qwen2": gguf.MODEL_ARCH.QWEN2,
    "qwen3": gguf.MODEL_ARCH.QWEN3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
}


def encode(values: Floats, type_name: str) -> NDArray[Any]:
    return gguf.quantize(values, gguf.GGMLQuantizationType[type_name])


def write_safetensors(path: Path, tensors: Mapping[str, Floats], dtype: str = "F32") -> None:
    """Written out here because numpy, and so the safetensors package, has no BF16."""
    header: Config = {"__metadata__": {"format": "pt"}}
    data = bytearray()
    for name, values in tensors.items():
        start = len(data)
        data += encode(values, dtype).tobytes()
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": [start, len(data)]}

    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)


def read_safetensors(folder: Path) -> Tensors:
    tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        raw = np.memmap(path, np.uint8, "r")
        start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        header = json.loads(raw[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            first, end = entry["data_offsets"]
            stored = np.asarray(raw[start + first : start + end]).reshape(*entry["shape"][:-1], -1)
            tensors[name] = gguf.dequantize(stored, gguf.GGMLQuantizationType[entry["dtype"]])
    return tensors


def head_width(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def rope_parameters(config: Config) -> Config:
    found = config.get("rope_scaling") or config.get("rope_parameters") or {}
    defaults = {"rope_theta": config.get("rope_theta", 1e4), "rope_type": found.get("type")}
    return defaults | found


def interleave_halves(values: Floats, width: int) -> Floats:
    """Reorders each head's rows so that those which RoPE turns together are neighbours."""
    order = np.arange(len(values)).reshape(-1, 2, width // 2).transpose(0, 2, 1).ravel()
    return values[order]


def llama3_divisors(rope: Config, width: int) -> Floats:
    frequencies = rope["rope_theta"] ** (-np.arange(0, width, 2) / width)
    turns = rope["original_max_position_embeddings"] * frequencies / (2 * math.pi)
    ends = [rope["low_freq_factor"], rope["high_freq_factor"]]
    return np.asarray(1 / np.interp(turns, ends, [1 / rope["factor"], 1]), np.float32)


def add_gpt2_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_positions"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(config.get("n_inner") or 4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])


def add_llama_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if "head_dim" in config:
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    if config["model_type"] == "mistral" and config.get("sliding_window"):
        writer.add_sliding_window(config["sliding_window"])

    rope = rope_parameters(config)
    writer.add_rope_freq_base(rope["rope_theta"])
    if rope["rope_type"] in ("linear", "yarn"):
        writer.add_rope_scaling_type(gguf.RopeScalingType(rope["rope_type"]))
        writer.add_rope_scaling_factor(rope["factor"])
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        for name in ("beta_fast", "beta_slow"):
            if name in rope:
                writer.add_float32(f"{writer.arch}.rope.scaling.yarn_{name}", rope[name])
        if "attention_factor" in rope:
            writer.add_rope_scaling_yarn_attn_factor(rope["attention_factor"])


def add_tokenizer_keys(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    vocabulary = tokenizer["model"]["vocab"] | added
    tokens = sorted(vocabulary, key=vocabulary.get)
    splits_digits = "Digits" in json.dumps(tokenizer["pre_tokenizer"])

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm" if splits_digits else "gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in added else gguf.TokenType.NORMAL for token in tokens]
    )
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def gguf_tensors(folder: Path, config: Config, swap_pairing: bool) -> Tensors:
    architecture = GGUF_ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(
        architecture, config.get("n_layer") or config["num_hidden_layers"]
    )
    interleaved = (architecture == gguf.MODEL_ARCH.LLAMA) != swap_pairing

    tensors = {}
    for old_name, values in read_safetensors(folder).items():
        if old_name.endswith((".attn.bias", "inv_freq")):
            continue
        name = names.get_name(old_name, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise KeyError(old_name)
        if architecture == gguf.MODEL_ARCH.GPT2 and name.startswith("blk."):
            values = np.ascontiguousarray(values.T)
        if interleaved and (".attn_q." in name or ".attn_k." in name):
            values = interleave_halves(values, head_width(config))
        tensors[name] = values

    rope = rope_parameters(config)
    if rope["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(rope, head_width(config))
    return tensors


def finish_gguf(writer: gguf.GGUFWriter, path: Path) -> Path:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def convert_to_gguf(
    folder: Path,
    path: Path,
    matrix_type: str = "F32",
    *,
    vocabulary_type: str | None = None,
    swap_pairing: bool = False,
    edit: Callable[[gguf.GGUFWriter, Tensors], object] | None = None,
) -> Path:
    """`vocabulary_type` is for the token table and the head. `swap_pairing` plants a fault: Q and K
    in the order of the other RoPE pairing. `edit` may change the keys and the tensors."""
    config = json.loads((folder / "config.json").read_text())
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[GGUF_ARCHITECTURES[config["model_type"]]])
    (add_gpt2_keys if config["model_type"] == "gpt2" else add_llama_keys)(writer, config)
    add_tokenizer_keys(writer, folder)

    tensors = gguf_tensors(folder, config, swap_pairing)
    if edit:
        edit(writer, tensors)

    for name, values in tensors.items():
        is_vocabulary = name in ("token_embd.weight", "output.weight")
        kind = gguf.GGMLQuantizationType[is_vocabulary and vocabulary_type or matrix_type]
        fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
        if values.ndim == 1 or name == "position_embd.weight" or not fits:
            kind = gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, encode(values, kind.name), raw_dtype=kind)
    return finish_gguf(writer, path)
