"""Small seeded models of every architecture, each with a tokenizer and a ChatML template.

    folder = write_folder("llama", tmp_path / "model")
    file = write_gguf("qwen3", tmp_path / "model.gguf", "Q8_0")

Keyword arguments replace fields of config.json, such as max_position_embeddings=4096. The ids 0 to
255 are the bytes, some merges follow, and the last three are SPECIAL_TOKENS. With
mtp_num_hidden_layers=1, a Qwen3.5 model has a draft head, and its own weights stay the same.
"""

import json
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.checkpoints import (
    Config,
    Tensors,
    adds_one_to_norms,
    convert_to_gguf,
    head_width,
    recurrent_layers,
    write_safetensors,
)

MERGES = [
    *("Ġ t", "h e", "Ġt he", "i n", "e r", "Ġ a", "o n", "r e", "a t", "e n", "o r", "Ġ s"),
    *("Ġ w", "e s", "i s", "i t", "a n", "in g", "Ġ o", "Ġo f", "n d", "Ġa nd", "l l", "o u"),
    *("a r", "e d", "Ġ b", "Ġ c", "Ġ Ġ"),
]
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
N_VOCAB = 256 + len(MERGES) + len(SPECIAL_TOKENS)
BOS, EOS = N_VOCAB - 3, N_VOCAB - 1
CONTEXT = 1024

CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)


@dataclass(frozen=True)
class Recipe:
    config: Config
    dtype: str = "F32"
    n_shards: int = 1
    prefixed: bool = True  # names begin with "model." or "transformer."
    stores_tied_head: bool = False
    fits_gguf: bool = True  # GGUF has keys for all of its settings
    fuses_experts: bool = False  # a layer's experts are two tensors, not three each
    outer: Config | None = None  # of a model that also takes images, around its text_config
    omitted: tuple[str, ...] = ()  # settings that config.json leaves to their defaults


def llama_like(class_name: str, **changes: object) -> Config:
    return {
        "model_type": class_name.lower(),
        "architectures": [class_name + "ForCausalLM"],
        "hidden_size": 128,
        "intermediate_size": 192,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "tie_word_embeddings": False,
    } | changes


def gpt2_like(**changes: object) -> Config:
    return {
        "model_type": "gpt2",
        "architectures": ["GPT2LMHeadModel"],
        "n_embd": 128,
        "n_head": 4,
        "n_layer": 3,
        "n_positions": CONTEXT,
        "n_ctx": CONTEXT,
        "layer_norm_epsilon": 1e-5,
    } | changes


def qwen3_5_like(class_name: str = "Qwen3_5", **changes: object) -> Config:
    """With three value heads to a key head, GGUF's order of them is not its own inverse."""
    rope = {"rope_type": "default", "rope_theta": 500.0, "partial_rotary_factor": 0.25}
    return (
        llama_like(
            class_name,
            model_type="qwen3_5_text",
            num_hidden_layers=4,
            head_dim=64,
            rope_parameters=rope | {"mrope_section": [3, 3, 2], "mrope_interleaved": True},
            linear_num_key_heads=2,
            linear_num_value_heads=6,
            linear_key_head_dim=32,
            linear_value_head_dim=32,
            linear_conv_kernel_dim=4,
        )
        | changes
    )


def gemma3_like(**changes: object) -> Config:
    return (
        llama_like(
            "Gemma3",
            model_type="gemma3_text",
            head_dim=64,
            query_pre_attn_scalar=64,
            sliding_window=20,
            tie_word_embeddings=True,
        )
        | changes
    )


def with_vision(class_name: str, **vision: object) -> Config:
    return {
        "model_type": class_name.lower(),
        "architectures": [class_name + "ForConditionalGeneration"],
        "vision_config": {"hidden_size": 32, "intermediate_size": 32} | vision,
    }


EXPERTS = {"num_experts": 8, "num_experts_per_tok": 3, "moe_intermediate_size": 64}
LINEAR, SLIDING, FULL = "linear_attention", "sliding_attention", "full_attention"
YARN = {"rope_type": "yarn", "factor": 8.0, "original_max_position_embeddings": 128}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}

MODELS = {
    "llama": Recipe(llama_like("Llama", rope_theta=500.0)),
    "llama-biases": Recipe(
        llama_like("Llama", attention_bias=True, mlp_bias=True, tie_word_embeddings=True), "F16"
    ),
    "llama-odd-widths": Recipe(
        llama_like("Llama", hidden_size=72, intermediate_size=100, head_dim=24, rms_norm_eps=0.01)
    ),
    "llama-linear": Recipe(llama_like("Llama", rope_scaling={"type": "linear", "factor": 4.0})),
    "llama-llama3": Recipe(
        llama_like("Llama", rope_theta=5000.0, rope_scaling=LLAMA3), "BF16", n_shards=3
    ),
    "llama-yarn": Recipe(
        llama_like(
            "Llama",
            rope_parameters=YARN
            | {"rope_theta": 300.0, "beta_fast": 8.0, "beta_slow": 2.0, "attention_factor": 0.9},
        )
    ),
    "llama-yarn-mscale": Recipe(
        llama_like(
            "Llama",
            hidden_act="relu",
            rope_parameters=YARN | {"mscale": 0.5, "mscale_all_dim": 1.5, "truncate": False},
        ),
        fits_gguf=False,
    ),
    "mistral": Recipe(llama_like("Mistral", sliding_window=20, head_dim=64), "BF16"),
    "qwen2": Recipe(
        llama_like("Qwen2", sliding_window=8, use_sliding_window=False, tie_word_embeddings=True),
        "BF16",
    ),
    "qwen2-yarn": Recipe(llama_like("Qwen2", rope_theta=1000.0, rope_scaling=YARN), "F16"),
    "qwen2-window": Recipe(
        llama_like("Qwen2", sliding_window=12, use_sliding_window=True, max_window_layers=1),
        fits_gguf=False,
    ),
    "qwen3": Recipe(
        llama_like(
            "Qwen3",
            head_dim=64,
            tie_word_embeddings=True,
            rope_parameters={"rope_type": "default", "rope_theta": 1e6},
        ),
        "BF16",
        stores_tied_head=True,
    ),
    "qwen3-layer-types": Recipe(
        llama_like(
            "Qwen3",
            head_dim=32,
            attention_bias=True,
            use_sliding_window=True,
            sliding_window=12,
            layer_types=["sliding_attention", "full_attention", "sliding_attention"],
        ),
        fits_gguf=False,
    ),
    "qwen3-moe": Recipe(
        llama_like("Qwen3Moe", model_type="qwen3_moe", head_dim=64, norm_topk_prob=True, **EXPERTS)
    ),
    "qwen3-moe-window": Recipe(
        llama_like(
            "Qwen3Moe",
            model_type="qwen3_moe",
            use_sliding_window=True,
            sliding_window=12,
            **EXPERTS,
        ),
        fits_gguf=False,
        fuses_experts=True,
    ),
    "qwen3.5": Recipe(qwen3_5_like()),
    "qwen3.5-vision": Recipe(
        qwen3_5_like(
            num_hidden_layers=3,
            layer_types=[LINEAR, FULL, LINEAR],
            linear_value_head_dim=16,
            linear_conv_kernel_dim=3,
            tie_word_embeddings=True,
            mtp_num_hidden_layers=1,
        ),
        "BF16",
        n_shards=2,
        outer=with_vision("Qwen3_5", depth=1, num_heads=2) | {"tie_word_embeddings": True},
    ),
    "qwen3.5-moe": Recipe(
        qwen3_5_like(
            "Qwen3_5Moe",
            model_type="qwen3_5_moe_text",
            full_attention_interval=2,
            shared_expert_intermediate_size=96,
            **EXPERTS,
        ),
        fuses_experts=True,
        omitted=("intermediate_size",),
    ),
    "gemma3": Recipe(
        gemma3_like(
            num_hidden_layers=6,
            rope_theta=5000.0,
            rope_local_base_freq=200.0,
            rope_scaling={"rope_type": "linear", "factor": 8.0},
        ),
        "BF16",
    ),
    "gemma3-layer-types": Recipe(
        gemma3_like(
            layer_types=[SLIDING, FULL, SLIDING],
            query_pre_attn_scalar=40,
            attention_bias=True,
            rope_parameters={
                FULL: {"rope_type": "linear", "factor": 4.0, "rope_theta": 3000.0},
                SLIDING: {"rope_type": "default", "rope_theta": 100.0},
            },
        ),
        fits_gguf=False,
    ),
    "gemma3-vision": Recipe(
        gemma3_like(
            num_hidden_layers=2,
            sliding_window_pattern=2,
            num_attention_heads=8,
            num_key_value_heads=4,
            head_dim=256,
        ),
        "BF16",
        fits_gguf=False,
        outer=with_vision("Gemma3", num_hidden_layers=1, num_attention_heads=2),
        omitted=(
            *("num_attention_heads", "num_key_value_heads", "head_dim", "query_pre_attn_scalar"),
            *("max_position_embeddings", "rms_norm_eps", "tie_word_embeddings"),
        ),
    ),
    "gpt2": Recipe(gpt2_like(), prefixed=False),
    "gpt2-prefixed": Recipe(
        gpt2_like(n_inner=160, scale_attn_by_inverse_layer_idx=True, tie_word_embeddings=False),
        "F16",
        fits_gguf=False,
    ),
}


class Weights:
    """Scaled so that attention is sharp: a wrong position or window then shows in the logits."""

    def __init__(self, seed: str) -> None:
        # Unlike Generator, RandomState gives the same numbers in every version of numpy.
        self.random = np.random.RandomState(zlib.crc32(seed.encode()))
        self.tensors: Tensors = {}

    def add(self, name: str, shape: tuple[int, ...], deviation: float, mean: float = 0) -> None:
        self.tensors[name] = self.random.normal(mean, deviation, shape).astype(np.float32)

    def norm(self, name: str, width: int, bias: bool = False, mean: float = 1) -> None:
        self.add(name + ".weight", (width,), 0.25, mean)
        if bias:
            self.add(name + ".bias", (width,), 0.2)

    def linear(self, name: str, n_out: int, n_in: int, bias: bool, gain: float = 1) -> None:
        self.add(name + ".weight", (n_out, n_in), gain / n_in**0.5)
        if bias:
            self.add(name + ".bias", (n_out,), 0.3)

    def conv1d(self, name: str, n_out: int, n_in: int, gain: float = 1) -> None:
        self.linear(name, n_out, n_in, True, gain)
        self.tensors[name + ".weight"] = self.tensors[name + ".weight"].T.copy()


def add_norm(weights: Weights, config: Config, name: str, width: int = 0) -> None:
    weights.norm(name, width or config["hidden_size"], mean=0 if adds_one_to_norms(config) else 1)


def add_attention(weights: Weights, config: Config, name: str) -> None:
    width, kind = config["hidden_size"], config["model_type"]
    q_width = config["num_attention_heads"] * head_width(config)
    kv_width = config["num_key_value_heads"] * head_width(config)
    gate_width = q_width if kind.startswith("qwen3_5") else 0
    bias = config.get("attention_bias", False)
    qkv_bias = bias or kind == "qwen2"

    weights.linear(name + "q_proj", q_width + gate_width, width, qkv_bias, gain=1.3)
    weights.linear(name + "k_proj", kv_width, width, qkv_bias, gain=1.3)
    weights.linear(name + "v_proj", kv_width, width, qkv_bias)
    weights.linear(name + "o_proj", width, q_width, bias, gain=4 if gate_width else 1)
    if kind.startswith(("qwen3", "gemma3")):
        add_norm(weights, config, name + "q_norm", head_width(config))
        add_norm(weights, config, name + "k_norm", head_width(config))


def add_delta_net(weights: Weights, config: Config, name: str) -> None:
    """Its heads forget over anything from one token to hundreds."""
    width, n_heads = config["hidden_size"], config["linear_num_value_heads"]
    values = n_heads * config["linear_value_head_dim"]
    mixed = 2 * config["linear_num_key_heads"] * config["linear_key_head_dim"] + values

    weights.linear(name + "in_proj_qkv", mixed, width, False)
    weights.linear(name + "in_proj_z", values, width, False)
    weights.linear(name + "in_proj_b", n_heads, width, False)
    weights.linear(name + "in_proj_a", n_heads, width, False)
    weights.add(name + "conv1d.weight", (mixed, 1, config["linear_conv_kernel_dim"]), 0.5)
    weights.add(name + "A_log", (n_heads,), 1.5, mean=-2.5)
    weights.add(name + "dt_bias", (n_heads,), 0.5)
    weights.norm(name + "norm", config["linear_value_head_dim"])
    weights.linear(name + "out_proj", width, values, False)


def add_gated_network(weights: Weights, config: Config, name: str, inner_width: int) -> None:
    width, bias = config["hidden_size"], config.get("mlp_bias", False)

    weights.linear(name + "gate_proj", inner_width, width, bias)
    weights.linear(name + "up_proj", inner_width, width, bias)
    weights.linear(name + "down_proj", width, inner_width, bias)


def add_feed_forward(weights: Weights, config: Config, name: str) -> None:
    if "num_experts" not in config:
        add_gated_network(weights, config, name, config["intermediate_size"])
        return

    weights.linear(name + "gate", config["num_experts"], config["hidden_size"], False)
    for i in range(config["num_experts"]):
        add_gated_network(weights, config, f"{name}experts.{i}.", config["moe_intermediate_size"])
    if shared_width := config.get("shared_expert_intermediate_size"):
        add_gated_network(weights, config, name + "shared_expert.", shared_width)
        weights.linear(name + "shared_expert_gate", 1, config["hidden_size"], False)


def fuse_experts(tensors: Tensors, name: str, n_experts: int) -> None:
    gate, up, down = (
        np.stack([tensors.pop(f"{name}{i}.{part}_proj.weight") for i in range(n_experts)])
        for part in ("gate", "up", "down")
    )
    tensors[name + "gate_up_proj"] = np.concatenate([gate, up], axis=1)
    tensors[name + "down_proj"] = down


def add_layer(weights: Weights, config: Config, name: str, is_recurrent: bool = False) -> None:
    add_norm(weights, config, name + "input_layernorm")
    if is_recurrent:
        add_delta_net(weights, config, name + "linear_attn.")
    else:
        add_attention(weights, config, name + "self_attn.")
    add_norm(weights, config, name + "post_attention_layernorm")
    add_feed_forward(weights, config, name + "mlp.")
    if config["model_type"] == "gemma3_text":
        add_norm(weights, config, name + "pre_feedforward_layernorm")
        add_norm(weights, config, name + "post_feedforward_layernorm")


def add_draft_head(weights: Weights, config: Config) -> None:
    weights.linear("mtp.fc", config["hidden_size"], 2 * config["hidden_size"], False)
    for name in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
        add_norm(weights, config, "mtp." + name)
    for i in range(config["mtp_num_hidden_layers"]):
        add_layer(weights, config, f"mtp.layers.{i}.")


def add_llama_weights(weights: Weights, config: Config, trunk: str) -> None:
    width = config["hidden_size"]

    weights.linear(trunk + "embed_tokens", config["vocab_size"], width, False, gain=2)
    for i, is_recurrent in enumerate(recurrent_layers(config)):
        add_layer(weights, config, f"{trunk}layers.{i}.", is_recurrent)
    add_norm(weights, config, trunk + "norm")
    if not config["tie_word_embeddings"]:
        weights.linear("lm_head", config["vocab_size"], width, False, gain=2)
    if config.get("mtp_num_hidden_layers"):
        add_draft_head(weights, config)


def add_gpt2_weights(weights: Weights, config: Config, trunk: str) -> None:
    width = config["n_embd"]
    ffn_width = config.get("n_inner") or 4 * width

    weights.linear(trunk + "wte", config["vocab_size"], width, False, gain=2)
    weights.linear(trunk + "wpe", config["n_positions"], width, False, gain=2)
    for i in range(config["n_layer"]):
        layer = f"{trunk}h.{i}."
        weights.norm(layer + "ln_1", width, bias=True)
        weights.conv1d(layer + "attn.c_attn", 3 * width, width, gain=1.3)
        weights.conv1d(layer + "attn.c_proj", width, width)
        weights.norm(layer + "ln_2", width, bias=True)
        weights.conv1d(layer + "mlp.c_fc", ffn_width, width)
        weights.conv1d(layer + "mlp.c_proj", width, ffn_width)
    weights.norm(trunk + "ln_f", width, bias=True)
    if not config.get("tie_word_embeddings", True):
        weights.linear("lm_head", config["vocab_size"], width, False, gain=2)


# As published: the language model's trunk, and one of the tensors that only images need.
VISION_LAYOUTS = {
    "qwen3_5": ("model.language_model.", "model.visual.blocks.0.norm1"),
    "gemma3": ("language_model.model.", "vision_tower.vision_model.post_layernorm"),
}


def make_tensors(name: str, config: Config) -> Tensors:
    recipe = MODELS[name]
    weights = Weights(name)
    if config["model_type"] == "gpt2":
        add_gpt2_weights(weights, config, "transformer." if recipe.prefixed else "")
    elif recipe.outer:
        trunk, vision = VISION_LAYOUTS[recipe.outer["model_type"]]
        add_llama_weights(weights, config, trunk)
        weights.norm(vision, recipe.outer["vision_config"]["hidden_size"])
    else:
        add_llama_weights(weights, config, "model." if recipe.prefixed else "")

    for i in range(config["num_hidden_layers"] if recipe.fuses_experts else 0):
        fuse_experts(weights.tensors, f"model.layers.{i}.mlp.experts.", config["num_experts"])
    if recipe.stores_tied_head:
        weights.tensors["lm_head.weight"] = weights.tensors["model.embed_tokens.weight"]
    return weights.tensors


def write_json(path: Path, value: object) -> None:
    path.write_text(json.dumps(value, indent=1))


def write_tokenizer(folder: Path) -> None:
    """Byte-level BPE spells each byte as a visible character."""
    hidden = [*range(33), *range(127, 161), 173]
    tokens = [chr(256 + hidden.index(byte) if byte in hidden else byte) for byte in range(256)]
    tokens += [merge.replace(" ", "") for merge in MERGES]

    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    added = [
        {"id": len(tokens) + i, "content": text, "special": True} | flags
        for i, text in enumerate(SPECIAL_TOKENS)
    ]
    model = {"type": "BPE", "vocab": {text: i for i, text in enumerate(tokens)}, "merges": MERGES}
    write_json(
        folder / "tokenizer.json",
        {
            "version": "1.0",
            "added_tokens": added,
            "normalizer": None,
            "pre_tokenizer": level | {"use_regex": True},
            "post_processor": None,
            "decoder": level,
            "model": model,
        },
    )
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "bos_token": SPECIAL_TOKENS[0],
            "eos_token": SPECIAL_TOKENS[2],
            "add_bos_token": False,
            "chat_template": CHAT_TEMPLATE,
        },
    )


def write_shards(folder: Path, tensors: Tensors, recipe: Recipe) -> None:
    weight_map: dict[str, str] = {}
    for i in range(recipe.n_shards):
        file = f"model-{i + 1:05}-of-{recipe.n_shards:05}.safetensors"
        shard = dict(list(tensors.items())[i :: recipe.n_shards])
        write_safetensors(folder / file, shard, recipe.dtype)
        weight_map |= dict.fromkeys(shard, file)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": weight_map})


def write_folder(name: str, folder: Path, **changes: object) -> Path:
    recipe = MODELS[name]
    config = recipe.config | {"vocab_size": N_VOCAB, "bos_token_id": BOS, "eos_token_id": EOS}
    config |= changes
    tensors = make_tensors(name, config)

    config = {key: config[key] for key in config if key in changes or key not in recipe.omitted}
    if recipe.outer:
        del config["architectures"]
        config = recipe.outer | {"text_config": config}

    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "config.json", config)
    write_tokenizer(folder)
    if recipe.n_shards > 1:
        write_shards(folder, tensors, recipe)
    else:
        write_safetensors(folder / "model.safetensors", tensors, recipe.dtype)
    return folder


def write_gguf(name: str, path: Path, matrix_type: str | None = None, **changes: object) -> Path:
    """Matrices keep the recipe's type, unless `matrix_type` names one such as "Q4_0"."""
    if not MODELS[name].fits_gguf:
        raise ValueError(f"GGUF cannot describe {name}")
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_folder(name, Path(scratch), **changes)
        return convert_to_gguf(folder, path, matrix_type or MODELS[name].dtype)
