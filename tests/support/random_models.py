"""Small seeded models of every architecture, each with a tokenizer and a ChatML template.

    folder = write_folder("llama", tmp_path / "model")
    file = write_gguf("qwen3", tmp_path / "model.gguf", "Q8_0")

Keyword arguments replace fields of config.json, such as max_position_embeddings=4096. The ids 0 to
255 are the bytes, some merges follow, and the last three are SPECIAL_TOKENS.
"""

import json
import tempfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from support.checkpoints import Config, Tensors, convert_to_gguf, head_width, write_safetensors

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

    def norm(self, name: str, width: int, bias: bool = False) -> None:
        self.add(name + ".weight", (width,), 0.25, mean=1)
        if bias:
            self.add(name + ".bias", (width,), 0.2)

    def linear(self, name: str, n_out: int, n_in: int, bias: bool, gain: float = 1) -> None:
        self.add(name + ".weight", (n_out, n_in), gain / n_in**0.5)
        if bias:
            self.add(name + ".bias", (n_out,), 0.3)

    def conv1d(self, name: str, n_out: int, n_in: int, gain: float = 1) -> None:
        self.linear(name, n_out, n_in, True, gain)
        self.tensors[name + ".weight"] = self.tensors[name + ".weight"].T.copy()


def add_llama_weights(weights: Weights, config: Config, trunk: str) -> None:
    width, ffn_width = config["hidden_size"], config["intermediate_size"]
    q_width = config["num_attention_heads"] * head_width(config)
    kv_width = config["num_key_value_heads"] * head_width(config)
    bias = config.get("attention_bias", False)
    qkv_bias = bias or config["model_type"] == "qwen2"
    ffn_bias = config.get("mlp_bias", False)

    weights.linear(trunk + "embed_tokens", config["vocab_size"], width, False, gain=2)
    for i in range(config["num_hidden_layers"]):
        layer = f"{trunk}layers.{i}."
        weights.norm(layer + "input_layernorm", width)
        weights.linear(layer + "self_attn.q_proj", q_width, width, qkv_bias, gain=1.3)
        weights.linear(layer + "self_attn.k_proj", kv_width, width, qkv_bias, gain=1.3)
        weights.linear(layer + "self_attn.v_proj", kv_width, width, qkv_bias)
        weights.linear(layer + "self_attn.o_proj", width, q_width, bias)
        if config["model_type"] == "qwen3":
            weights.norm(layer + "self_attn.q_norm", head_width(config))
            weights.norm(layer + "self_attn.k_norm", head_width(config))
        weights.norm(layer + "post_attention_layernorm", width)
        weights.linear(layer + "mlp.gate_proj", ffn_width, width, ffn_bias)
        weights.linear(layer + "mlp.up_proj", ffn_width, width, ffn_bias)
        weights.linear(layer + "mlp.down_proj", width, ffn_width, ffn_bias)
    weights.norm(trunk + "norm", width)
    if not config["tie_word_embeddings"]:
        weights.linear("lm_head", config["vocab_size"], width, False, gain=2)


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


def make_tensors(name: str, config: Config) -> Tensors:
    recipe = MODELS[name]
    weights = Weights(name)
    if config["model_type"] == "gpt2":
        add_gpt2_weights(weights, config, "transformer." if recipe.prefixed else "")
    else:
        add_llama_weights(weights, config, "model." if recipe.prefixed else "")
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
