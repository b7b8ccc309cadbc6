"""Reading and writing safetensors, and converting a Hugging Face folder to GGUF."""

import json
import math
import re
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
    "qwen3_moe": gguf.MODEL_ARCH.QWEN3MOE,
    "qwen3_5_text": gguf.MODEL_ARCH.QWEN35,
    "qwen3_5_moe_text": gguf.MODEL_ARCH.QWEN35MOE,
    "gemma3_text": gguf.MODEL_ARCH.GEMMA3,
    "gpt2": gguf.MODEL_ARCH.GPT2,
}

# GGUF files a draft head as layers after the model's own, with these modules in the first.
DRAFT_MODULES = {
    "fc": "eh_proj",
    "pre_fc_norm_embedding": "enorm",
    "pre_fc_norm_hidden": "hnorm",
    "norm": "shared_head_norm",
}
UNQUANTIZED = ("position_embd.weight", "ffn_gate_inp.weight", "ssm_conv1d.weight")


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


def read_config(folder: Path) -> Config:
    config: Config = json.loads((folder / "config.json").read_text())
    return dict(config.get("text_config", config))


def adds_one_to_norms(config: Config) -> bool:
    return bool(config["model_type"].startswith(("qwen3_5", "gemma3")))


def recurrent_layers(config: Config) -> list[bool]:
    if "layer_types" in config:
        return [kind == "linear_attention" for kind in config["layer_types"]]
    period = config.get("full_attention_interval", 4) if "linear_num_key_heads" in config else 1
    return [(i + 1) % period != 0 for i in range(config["num_hidden_layers"])]


def n_blocks(config: Config) -> int:
    n_layers = config.get("n_layer") or config["num_hidden_layers"]
    return int(n_layers + config.get("mtp_num_hidden_layers", 0))


def rope_parameters(config: Config) -> Config:
    found = config.get("rope_scaling") or config.get("rope_parameters") or {}
    defaults = {"rope_theta": config.get("rope_theta", 1e4), "rope_type": found.get("type")}
    return defaults | found


def interleave_halves(values: Floats, width: int) -> Floats:
    """Reorders each head's rows so that those which RoPE turns together are neighbours."""
    order = np.arange(len(values)).reshape(-1, 2, width // 2).transpose(0, 2, 1).ravel()
    return values[order]


def tile_value_heads(name: str, values: Floats, config: Config) -> Floats:
    """GGUF lists each key head's first value head, then each one's second, and so on. `name` is
    GGUF's, of a weight or of a LoRA matrix. The values are the last rows, or else the columns."""
    module = name.split(".")[2] if name.startswith("blk.") else ""
    if "linear_num_key_heads" not in config:
        return values

    if module in ("attn_qkv", "attn_gate", "ssm_conv1d", "ssm_out"):
        width = config["linear_value_head_dim"]
    elif module in ("ssm_alpha", "ssm_beta", "ssm_a", "ssm_dt"):
        width = 1
    else:
        return values

    axis = 1 if module == "ssm_out" else 0
    if name.endswith("lora_b" if axis == 1 else "lora_a"):
        return values
    order = np.arange(values.shape[axis])
    heads = order[-config["linear_num_value_heads"] * width :]
    heads[:] = heads.reshape(config["linear_num_key_heads"], -1, width).swapaxes(0, 1).flatten()
    return values.take(order, axis)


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


def add_expert_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_expert_count(config["num_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
    if "shared_expert_intermediate_size" in config:
        writer.add_expert_shared_feed_forward_length(config["shared_expert_intermediate_size"])


def add_qwen3_5_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    rope = rope_parameters(config)
    n_drafts = config.get("mtp_num_hidden_layers", 0)

    writer.add_rope_dimension_count(int(head_width(config) * rope["partial_rotary_factor"]))
    writer.add_rope_dimension_sections([*rope["mrope_section"], 0])
    writer.add_ssm_conv_kernel(config["linear_conv_kernel_dim"])
    writer.add_ssm_state_size(config["linear_key_head_dim"])
    writer.add_ssm_group_count(config["linear_num_key_heads"])
    writer.add_ssm_time_step_rank(config["linear_num_value_heads"])
    writer.add_ssm_inner_size(config["linear_num_value_heads"] * config["linear_value_head_dim"])
    writer.add_full_attention_interval(config.get("full_attention_interval", 4))
    if "layer_types" in config:
        flags = recurrent_layers(config) + [False] * n_drafts
        writer.add_array(f"{writer.arch}.attention.recurrent_layers", flags)
    if n_drafts:
        writer.add_nextn_predict_layers(n_drafts)


def add_llama_keys(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(n_blocks(config))
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    if "intermediate_size" in config:
        writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    if "head_dim" in config:
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    if config["model_type"] in ("mistral", "gemma3_text") and config.get("sliding_window"):
        writer.add_sliding_window(config["sliding_window"])
    if "rope_local_base_freq" in config:
        writer.add_rope_freq_base_swa(config["rope_local_base_freq"])
    if "sliding_window_pattern" in config:
        writer.add_sliding_window_pattern(config["sliding_window_pattern"])
    if "num_experts" in config:
        add_expert_keys(writer, config)
    if "linear_num_key_heads" in config:
        add_qwen3_5_keys(writer, config)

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


def stack_experts(tensors: Tensors) -> Tensors:
    """One tensor for each of a layer's three kinds of matrix, however they were stored."""
    stacked: Tensors = {}
    for name, values in tensors.items():
        start, _, end = name.partition(".experts.")
        if end == "gate_up_proj":
            for part, half in zip(("gate", "up"), np.split(values, 2, axis=1), strict=True):
                stacked[f"{start}.experts.{part}_proj.weight"] = np.ascontiguousarray(half)
        elif end == "down_proj":
            stacked[name + ".weight"] = values
        elif end.startswith("0."):
            count = len(tensors[start + ".gate.weight"])
            each = [tensors[f"{start}.experts.{i}.{end[2:]}"] for i in range(count)]
            stacked[f"{start}.experts.{end[2:]}"] = np.stack(each)
        elif not end:
            stacked[name] = values
    return stacked


def gguf_name(names: gguf.TensorNameMap, name: str, config: Config) -> str:
    if found := re.fullmatch(r"mtp\.(\w+)\.weight", name):
        return f"blk.{config['num_hidden_layers']}.nextn.{DRAFT_MODULES[found[1]]}.weight"
    if found := re.fullmatch(r"mtp\.layers\.(\d+)\.(.*)", name):
        name = f"model.layers.{config['num_hidden_layers'] + int(found[1])}.{found[2]}"

    plain = name.replace("language_model.", "").replace(".dt_bias", ".dt_proj.bias")
    new_name = names.get_name(plain, try_suffixes=(".weight", ".bias"))
    if new_name is None:
        raise KeyError(name)
    return new_name


def gguf_values(name: str, values: Floats, config: Config) -> Floats:
    if name.endswith(".ssm_a"):
        return -np.exp(values)
    if name.endswith(("ssm_conv1d.weight", "ffn_gate_inp_shexp.weight")):
        return values.squeeze()
    if adds_one_to_norms(config) and name.endswith("norm.weight") and ".ssm_norm." not in name:
        return values + 1
    return values


def gguf_tensors(folder: Path, config: Config, swap_pairing: bool, tile_heads: bool) -> Tensors:
    architecture = GGUF_ARCHITECTURES[config["model_type"]]
    names = gguf.get_tensor_name_map(architecture, n_blocks(config))
    interleaved = (architecture == gguf.MODEL_ARCH.LLAMA) != swap_pairing

    tensors = {}
    for old_name, values in stack_experts(read_safetensors(folder)).items():
        if old_name.endswith((".attn.bias", "inv_freq")) or ".visual." in old_name:
            continue
        name = gguf_name(names, old_name, config)
        if architecture == gguf.MODEL_ARCH.GPT2 and name.startswith("blk."):
            values = np.ascontiguousarray(values.T)
        if interleaved and (".attn_q." in name or ".attn_k." in name):
            values = interleave_halves(values, head_width(config))
        values = gguf_values(name, values, config)
        tensors[name] = tile_value_heads(name, values, config) if tile_heads else values

    rope = rope_parameters(config)
    if rope["rope_type"] == "llama3":
        tensors["rope_freqs.weight"] = llama3_divisors(rope, head_width(config))
    return tensors


def merge_matrices(tensors: Tensors) -> None:
    """As llama.cpp's converter does, for some models or when asked. It takes GGUF's tensors."""
    merges = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate"),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
        "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
        "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    }
    for merged, parts in merges.items():
        for first in [name for name in tensors if name.endswith(f".{parts[0]}.weight")]:
            each = [tensors.pop(first.replace(parts[0], part)) for part in parts]
            tensors[first.replace(parts[0], merged)] = np.concatenate(each, axis=-2)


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
    tile_heads: bool = True,
    edit: Callable[[gguf.GGUFWriter, Tensors], object] | None = None,
) -> Path:
    """`vocabulary_type` is for the token table and the head. `swap_pairing` plants a fault: Q and K
    in the order of the other RoPE pairing. So does tile_heads=False, which leaves value heads in
    the order of safetensors. `edit` may change the keys and the tensors."""
    config = read_config(folder)
    writer = gguf.GGUFWriter(path, gguf.MODEL_ARCH_NAMES[GGUF_ARCHITECTURES[config["model_type"]]])
    (add_gpt2_keys if config["model_type"] == "gpt2" else add_llama_keys)(writer, config)
    add_tokenizer_keys(writer, folder)

    tensors = gguf_tensors(folder, config, swap_pairing, tile_heads)
    if edit:
        edit(writer, tensors)

    for name, values in tensors.items():
        is_vocabulary = name in ("token_embd.weight", "output.weight")
        kind = gguf.GGMLQuantizationType[is_vocabulary and vocabulary_type or matrix_type]
        fits = values.shape[-1] % gguf.GGML_QUANT_SIZES[kind][0] == 0
        if values.ndim == 1 or name.endswith(UNQUANTIZED) or not fits:
            kind = gguf.GGMLQuantizationType.F32
        writer.add_tensor(name, encode(values, kind.name), raw_dtype=kind)
    return finish_gguf(writer, path)
