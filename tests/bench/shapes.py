"""Writes GGUF files of random weights in the shapes of published models, for compare.py.

python tests/bench/shapes.py PATH/TO/llama-quantize FOLDER [--shape NAME]... [--type TYPE]...
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import gguf
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.checkpoints import Config, Tensors, convert_to_gguf, finish_gguf, recurrent_layers
from support.random_models import N_VOCAB, write_folder, write_json

KEYS = [
    "num_hidden_layers",
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
]
DELTA_NET = {
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 16,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "rope_parameters": {
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
    },
}
EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
WINDOWS = {"sliding_window": 512, "rope_scaling": None}

# The mixture has a sixteenth of Qwen3-30B-A3B's layers and vocabulary, so the head keeps its share.
SHAPES: dict[str, tuple[str, list[int], Config]] = {
    "smollm2-135m": ("llama", [30, 49152, 576, 1536, 9, 3, 64], {}),
    "qwen3-0.6b": ("qwen3", [28, 151936, 1024, 3072, 16, 8, 128], {}),
    "qwen2.5-1.5b": ("qwen2", [28, 151936, 1536, 8960, 12, 2, 128], {}),
    "qwen3.5-0.8b": ("qwen3.5", [24, 248320, 1024, 3584, 8, 2, 256], DELTA_NET),
    "qwen3-moe-3-layers": ("qwen3-moe", [3, 9504, 2048, 6144, 32, 4, 128], EXPERTS),
    "gemma3-270m": ("gemma3", [18, 262144, 640, 2048, 4, 1, 256], WINDOWS),
}
TYPES = ["Q8_0", "Q4_0", "Q4_K_M"]

# So many experts are quantized, and then copied. With eight, llama-quantize would pick other types.
FEW_EXPERTS = {"num_experts": 4, "num_experts_per_tok": 2}


def write_unquantized(name: str, folder: Path) -> Path:
    """Layers of a kind have the same weights, which is quicker to make and no quicker to run."""
    recipe, sizes, more = SHAPES[name]
    shape = dict(zip(KEYS, sizes, strict=True)) | more | (FEW_EXPERTS if more is EXPERTS else {})
    is_recurrent = recurrent_layers(shape)
    kinds = list(dict.fromkeys(is_recurrent))
    samples = shape | {"num_hidden_layers": len(kinds), "full_attention_interval": len(kinds)}
    write_folder(recipe, folder, **samples, max_position_embeddings=8192, tie_word_embeddings=True)

    config = json.loads((folder / "config.json").read_text())
    del config["full_attention_interval"]
    write_json(folder / "config.json", config | shape)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {f"Ġw{i}": i for i in range(N_VOCAB, shape["vocab_size"])}
    write_json(folder / "tokenizer.json", tokenizer)

    def repeat_layers(_: object, tensors: Tensors) -> None:
        tensors.pop("output.weight", None)
        layers = {
            kind: {key[6:]: tensors.pop(key) for key in list(tensors) if key[:6] == f"blk.{i}."}
            for i, kind in enumerate(kinds)
        }
        for i, kind in enumerate(is_recurrent):
            tensors |= {f"blk.{i}.{key}": values for key, values in layers[kind].items()}

    return convert_to_gguf(folder, folder / "f16.gguf", "F16", edit=repeat_layers)


def copy_experts(few: Path, path: Path) -> None:
    """A copy has its own memory and its own row in the router, so it costs what another would."""
    reader = gguf.GGUFReader(few)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(path, architecture)
    n_experts = EXPERTS["num_experts"]

    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types)
    writer.kv_data[0][f"{architecture}.expert_count"].value = n_experts
    writer.kv_data[0][f"{architecture}.expert_used_count"].value = EXPERTS["num_experts_per_tok"]

    random = np.random.RandomState(0)
    for tensor in reader.tensors:
        data = tensor.data
        if tensor.name.endswith("_exps.weight"):
            data = np.tile(data, (n_experts // len(data), 1, 1))
        elif tensor.name.endswith("ffn_gate_inp.weight"):
            data = random.normal(0, data.std(), (n_experts, data.shape[1])).astype(np.float32)
        writer.add_tensor(tensor.name, data, raw_dtype=tensor.tensor_type)
    finish_gguf(writer, path)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("quantizer", type=Path, help="llama.cpp's llama-quantize")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shape", action="append", choices=SHAPES, help="by default the first two")
    parser.add_argument("--type", action="append", help=f"by default {', '.join(TYPES)}")
    arguments = parser.parse_args()

    if not arguments.quantizer.is_file():
        parser.error(f"{arguments.quantizer} is not a file")
    arguments.folder.mkdir(parents=True, exist_ok=True)

    for name in arguments.shape or list(SHAPES)[:2]:
        with tempfile.TemporaryDirectory(dir=arguments.folder) as scratch:
            source = write_unquantized(name, Path(scratch))

            for kind in arguments.type or TYPES:
                path = arguments.folder / f"{name}-{kind.lower()}.gguf"
                made = Path(scratch, "few.gguf") if SHAPES[name][2] is EXPERTS else path
                subprocess.run([arguments.quantizer.resolve(), source, made, kind], check=True)
                if made != path:
                    copy_experts(made, path)
                print(path)


if __name__ == "__main__":
    main()
