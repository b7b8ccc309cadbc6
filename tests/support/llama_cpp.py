"""A built checkout of llama.cpp, named by LLAMA_CPP, for the interop tests to check against."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from support.checkpoints import Floats, read_config

# The converter knows pre-tokenizers by a hash of real vocabularies, so it is told the random ones'.
CONVERT_UNKNOWN_VOCABULARY = """
import convert_hf_to_gguf as script
from conversion.base import TextModel
TextModel.get_vocab_base_pre = lambda *_: "gpt-2"
script.main()
"""


def find(name: str) -> Path:
    if "LLAMA_CPP" not in os.environ:
        pytest.skip("LLAMA_CPP does not name a built checkout of llama.cpp")
    return Path(os.environ["LLAMA_CPP"], name).resolve()


def run(*command: str | Path, cwd: Path | None = None) -> str:
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{result.stderr[-4000:]}")
    return result.stdout + result.stderr


def tool(name: str, *arguments: str | Path) -> str:
    return run(find(f"build/bin/{name}"), *arguments)


def convert(
    folder: Path, path: Path, matrix_type: str, *options: str, known_vocabulary: bool = True
) -> Path:
    script = find("convert_hf_to_gguf.py")
    start = [str(script)] if known_vocabulary else ["-c", CONVERT_UNKNOWN_VOCABULARY]
    arguments = [str(folder), "--outfile", str(path), "--outtype", matrix_type, *options]

    # It takes for granted that Qwen3.5 has a draft head.
    config = read_config(folder)
    if config["model_type"].startswith("qwen3_5") and not config.get("mtp_num_hidden_layers"):
        arguments.append("--no-mtp")
    run(sys.executable, "-B", *start, *arguments, cwd=script.parent)
    return path


def log_probabilities(model: Path, text: Path, n_tokens: int) -> tuple[list[int], Floats]:
    """The text's first tokens, and a whole row for each from the middle to the last but one. Values
    more than 16 below a row's best are raised to that. The text must be twice as long."""
    saved = model.with_suffix(".logits")
    sizes = ["-c", str(n_tokens), "-b", str(n_tokens), "--chunks", "1", "--no-escape", "-t", "1"]
    tool("llama-perplexity", "-m", model, "-f", text, *sizes, "--save-all-logits", saved)

    # After a magic word: the context, the vocabulary's size, the number of windows, and the ids.
    data = saved.read_bytes()
    header = np.frombuffer(data, np.int32, 3 + n_tokens, offset=8)
    n_vocab = header[1]
    row = np.dtype([("scale", "f4"), ("floor", "f4"), ("codes", "u2", n_vocab + n_vocab % 2)])
    rows = np.frombuffer(data, row, offset=8 + header.nbytes)
    values = rows["codes"][:, :n_vocab] * rows["scale"][:, None] + rows["floor"][:, None]
    return header[3:].tolist(), values
