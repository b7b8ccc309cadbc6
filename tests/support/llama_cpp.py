"""A built checkout of llama.cpp, named by LLAMA_CPP, for the interop tests to check against."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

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


def convert(folder: Path, path: Path, matrix_type: str, known_vocabulary: bool = True) -> Path:
    script = find("convert_hf_to_gguf.py")
    start = [str(script)] if known_vocabulary else ["-c", CONVERT_UNKNOWN_VOCABULARY]
    arguments = [str(folder), "--outfile", str(path), "--outtype", matrix_type]
    run(sys.executable, "-B", *start, *arguments, cwd=script.parent)
    return path
