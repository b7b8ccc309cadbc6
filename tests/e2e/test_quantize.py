"""Quantizing at load, against files that the gguf package quantized."""

import numpy as np
import pytest

from support.checkpoints import convert_to_gguf, read_safetensors, write_safetensors
from support.daemon import Daemon
from support.random_models import MODELS, N_VOCAB, write_folder, write_gguf


def logprobs(tenon, path, quantize):
    """Every token is in the prompt, so every weight has a part in the result."""
    with Daemon(tenon, path, quantize=quantize, backend="cpu") as daemon:
        reply = daemon.complete(prompt=[*range(N_VOCAB), 0], max_tokens=0, logprobs=0, echo=True)
    return reply["choices"][0]["logprobs"]["token_logprobs"]


def plant_hard_blocks(folder, dtype):
    tensors = {name: values.copy() for name, values in read_safetensors(folder).items()}
    for values in tensors.values():
        if values.ndim == 2:
            values[0, :32] = 0
            values[1, :32] *= 1e-4  # a subnormal scale
            values[2, :32] = np.resize([0.25, -0.25, 0.125], 32)  # the extreme, with both signs
            values[3, :32] = np.append(np.arange(-15, 16) + 0.5, 127) / 256  # ties in Q8_0
            values[4, :32] = np.append(np.arange(-15, 16) / 2, -8) / 32  # ties in Q4_0
    (folder / "model.safetensors").unlink()
    write_safetensors(folder / "model.safetensors", tensors, dtype)


# F32 and transposed; F16; BF16. GGUF reorders Llama's rows, and with them the terms of a sum.
@pytest.mark.parametrize("name", ["gpt2", "qwen2-yarn", "qwen3"])
@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0"])
def test_quantizing_at_load_gives_the_bits_of_the_gguf_package(tenon, tmp_path, name, kind):
    folder = write_folder(name, tmp_path / "folder")
    plant_hard_blocks(folder, MODELS[name].dtype)
    file = convert_to_gguf(folder, tmp_path / "model.gguf", kind, vocabulary_type="Q8_0")

    assert logprobs(tenon, folder, kind.lower()) == logprobs(tenon, file, "none")


def test_auto_means_q8_0_for_safetensors(tenon, tmp_path):
    folder = write_folder("llama", tmp_path)
    automatic = logprobs(tenon, folder, "auto")

    assert automatic == logprobs(tenon, folder, "q8_0")
    assert automatic != logprobs(tenon, folder, "none")


def test_auto_leaves_gguf_as_it_is_stored(tenon, tmp_path):
    file = write_gguf("llama", tmp_path / "model.gguf", "F16")
    automatic = logprobs(tenon, file, "auto")

    assert automatic == logprobs(tenon, file, "none")
    assert automatic != logprobs(tenon, file, "q8_0")


def test_quantized_weights_are_not_quantized_again(tenon, tmp_path):
    file = write_gguf("llama", tmp_path / "model.gguf", "Q8_0")
    assert logprobs(tenon, file, "q4_0") == logprobs(tenon, file, "none")


def test_widths_that_fit_no_block_stay_as_stored(tenon, tmp_path):
    folder = write_folder("llama-odd-widths", tmp_path, head_dim=20)
    assert logprobs(tenon, folder, "q4_0") == logprobs(tenon, folder, "none")
