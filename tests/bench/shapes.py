"""Writes GGUF files of random weights in the shapes of published models, for compare.py.

python tests/bench/shapes.py PATH/TO/llama-quantize FOLDER [--shape NAME]... [--type TYPE]...
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support.checkpoints import Tensors, convert_to_gguf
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
SHAPES = {
    "smollm2-135m": ("llama", [30, 49152, 576, 1536, 9, 3, 64]),
    "qwen3-0.6b": ("qwen3", [28, 151936, 1024, 3072, 16, 8, 128]),
    "qwen2.5-1.5b": ("qwen2", [28, 151936, 1536, 8960, 12, 2, 128]),
}
TYPES = ["Q8_0", "Q4_0", "Q4_K_M"]


def write_unquantized(name: str, folder: Path) -> Path:
    """Every layer has the same weights, which is quicker to make and no quicker to run."""
    recipe, sizes = SHAPES[name]
    shape = dict(zip(KEYS, sizes, strict=True))
    one_layer = shape | {"num_hidden_layers": 1}
    write_folder(
        recipe, folder, **one_layer, max_position_embeddings=8192, tie_word_embeddings=True
    )

    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", config | shape)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {f"Ġw{i}": i for i in range(N_VOCAB, shape["vocab_size"])}
    write_json(folder / "tokenizer.json", tokenizer)

    def repeat_layer(_: object, tensors: Tensors) -> None:
        tensors.pop("output.weight", None)
        layer = {key[6:]: values for key, values in tensors.items() if key.startswith("blk.0.")}
        for i in range(1, shape["num_hidden_layers"]):
            tensors |= {f"blk.{i}.{key}": values for key, values in layer.items()}

    return convert_to_gguf(folder, folder / "f16.gguf", "F16", edit=repeat_layer)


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
                subprocess.run([arguments.quantizer.resolve(), source, path, kind], check=True)
                print(path)


if __name__ == "__main__":
    main()
