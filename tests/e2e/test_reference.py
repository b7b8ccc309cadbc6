"""Log-probabilities against those of transformers. Run with -s to see the differences."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import llama_cpp
from support.checkpoints import convert_to_gguf, merge_matrices, read_safetensors, write_safetensors
from support.daemon import Daemon
from support.random_models import MODELS, write_folder, write_gguf

TESTS = Path(__file__).resolve().parents[1]
REFERENCE = json.loads((TESTS / "reference" / "logprobs.json").read_text())
TOLERANCE = 0.05

GGUF_MODELS = [name for name, recipe in MODELS.items() if recipe.fits_gguf]


def worst_difference(tenon, path, name):
    """Over every token of the prompt, and over the best three after it. Those are asked for
    without `echo`, which takes the path on which only the last row is wanted."""
    expected = REFERENCE[name]
    ids = expected.get("ids", REFERENCE["random_ids"])

    with Daemon(tenon, path, quantize="none", context=256, kv_tokens=1024) as daemon:
        after = daemon.complete(prompt=ids, max_tokens=1, logprobs=5, temperature=0)
        echoed = daemon.complete(prompt=ids, max_tokens=0, logprobs=0, echo=True)

    best = sorted(after["choices"][0]["logprobs"]["top_logprobs"][0].values(), reverse=True)
    found = echoed["choices"][0]["logprobs"]["token_logprobs"][1:] + best[:3]
    worst = np.abs(np.subtract(found, expected["logprobs"] + expected["next"])).max()
    print(f"\n{name} from {'safetensors' if path.is_dir() else 'GGUF'}: {worst:.4f}")
    return worst


@pytest.fixture
def scratch_gguf(tmp_path):
    """pytest keeps its folders, and a real model is too large to leave there."""
    path = tmp_path / "model.gguf"
    yield path
    path.unlink(missing_ok=True)


@pytest.mark.parametrize("name", MODELS)
def test_random_safetensors_agree_with_transformers(tenon, tmp_path, name):
    assert worst_difference(tenon, write_folder(name, tmp_path), name) < TOLERANCE


@pytest.mark.parametrize("name", GGUF_MODELS)
def test_random_gguf_agrees_with_transformers(tenon, scratch_gguf, name):
    assert worst_difference(tenon, write_gguf(name, scratch_gguf), name) < TOLERANCE


@pytest.mark.parametrize("name", ["smollm2", "gpt2"])
def test_real_safetensors_agree_with_transformers(tenon, request, name):
    assert worst_difference(tenon, request.getfixturevalue(name), f"real-{name}") < TOLERANCE


@pytest.mark.parametrize(("name", "stored_type"), [("smollm2", "BF16"), ("gpt2", "F32")])
def test_real_gguf_agrees_with_transformers(tenon, request, scratch_gguf, name, stored_type):
    convert_to_gguf(request.getfixturevalue(name), scratch_gguf, stored_type)
    assert worst_difference(tenon, scratch_gguf, f"real-{name}") < TOLERANCE


@pytest.mark.parametrize("name", ["llama", "qwen2"])
def test_the_wrong_rope_pairing_fails_the_comparison(tenon, tmp_path, scratch_gguf, name):
    folder = write_folder(name, tmp_path / "folder")
    convert_to_gguf(folder, scratch_gguf, MODELS[name].dtype, swap_pairing=True)
    assert worst_difference(tenon, scratch_gguf, name) > 10 * TOLERANCE


def test_the_wrong_rope_pairing_fails_on_a_real_model(tenon, smollm2, scratch_gguf):
    convert_to_gguf(smollm2, scratch_gguf, "BF16", swap_pairing=True)
    assert worst_difference(tenon, scratch_gguf, "real-smollm2") > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["qwen3.5", "qwen3.5-moe"])
def test_the_wrong_order_of_value_heads_fails_the_comparison(tenon, tmp_path, scratch_gguf, name):
    convert_to_gguf(write_folder(name, tmp_path / "folder"), scratch_gguf, tile_heads=False)
    assert worst_difference(tenon, scratch_gguf, name) > 10 * TOLERANCE


def test_a_gguf_with_merged_matrices_agrees_with_transformers(tenon, tmp_path, scratch_gguf):
    folder = write_folder("qwen3.5-moe", tmp_path / "folder", mtp_num_hidden_layers=1)
    convert_to_gguf(folder, scratch_gguf, edit=lambda _, tensors: merge_matrices(tensors))
    assert worst_difference(tenon, scratch_gguf, "qwen3.5-moe") < TOLERANCE


def test_a_gguf_may_give_its_shared_expert_no_width(tenon, scratch_gguf):
    """As those of Qwen3-Coder do."""
    write_gguf("qwen3-moe", scratch_gguf, shared_expert_intermediate_size=0)
    assert worst_difference(tenon, scratch_gguf, "qwen3-moe") < TOLERANCE


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("mistral", {"sliding_window": 21}),
        ("qwen2-window", {"max_window_layers": 2}),
        ("llama-llama3", {"rope_scaling": None}),
        ("llama", {"rope_theta": 550.0}),
        ("gemma3", {"sliding_window": 21}),
        ("gemma3", {"sliding_window_pattern": 5}),
        ("gemma3", {"rope_local_base_freq": 220.0}),
        ("gemma3", {"rope_scaling": None}),
        ("qwen3-moe", {"norm_topk_prob": False}),
        ("qwen3-moe", {"num_experts_per_tok": 4}),
    ],
)
def test_a_slightly_wrong_setting_fails_the_comparison(tenon, tmp_path, name, change):
    assert worst_difference(tenon, write_folder(name, tmp_path, **change), name) > 2 * TOLERANCE


@pytest.mark.interop
def test_the_stored_values_are_those_of_transformers():
    script = TESTS / "reference" / "make_reference.py"
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    fresh = json.loads(subprocess.check_output([sys.executable, script], env=environment))

    assert fresh.pop("random_ids") == REFERENCE["random_ids"]
    assert fresh.keys() == REFERENCE.keys() - {"random_ids"}
    for name, rows in fresh.items():
        for key, values in rows.items():
            assert values == pytest.approx(REFERENCE[name][key], abs=0.002), name


# That converter leaves out Mistral's sliding window.
@pytest.mark.interop
@pytest.mark.parametrize("name", [name for name in GGUF_MODELS if name != "mistral"])
def test_random_gguf_from_llama_cpp_agrees_with_transformers(tenon, tmp_path, scratch_gguf, name):
    folder = write_folder(name, tmp_path / "folder")
    llama_cpp.convert(folder, scratch_gguf, "f32", known_vocabulary=False)
    assert worst_difference(tenon, scratch_gguf, name) < TOLERANCE


@pytest.mark.interop
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("qwen3.5", []),
        ("qwen3.5-moe", ["--fuse-gate-up-exps", "--fuse-qkv"]),
        ("qwen3-moe", []),
        ("gemma3", []),
    ],
)
def test_llama_cpp_gives_the_same_logits_for_its_own_file(tenon, tmp_path, name, options):
    """Over the last 79 tokens of 160, which are far past the window."""
    drafts = {"mtp_num_hidden_layers": 1} if name.startswith("qwen3.5") else {}
    folder = write_folder(name, tmp_path / "folder", **drafts)
    file = llama_cpp.convert(folder, tmp_path / "m.gguf", "f32", *options, known_vocabulary=False)
    (tmp_path / "text").write_text("".join(chr(33 + i % 94) for i in 3 * REFERENCE["random_ids"]))
    ids, rows = llama_cpp.log_probabilities(file, tmp_path / "text", 160)

    request = {"prompt": ids, "max_tokens": 0, "logprobs": 0, "echo": True}
    with Daemon(tenon, file, context=256, kv_tokens=1024) as daemon:
        found = daemon.complete(**request)["choices"][0]["logprobs"]["token_logprobs"]

    floors = rows.max(axis=1) - 16
    expected = rows[np.arange(len(rows)), ids[-len(rows) :]]
    assert (expected > floors + 1).sum() > len(rows) / 2
    worst = np.abs(np.maximum(found[-len(rows) :], floors) - expected).max()
    print(f"\n{name} against llama.cpp: {worst:.4f}")
    assert worst < TOLERANCE


@pytest.mark.interop
def test_smollm2_from_llama_cpp_agrees_with_transformers(tenon, smollm2, scratch_gguf):
    llama_cpp.convert(smollm2, scratch_gguf, "bf16")
    assert worst_difference(tenon, scratch_gguf, "real-smollm2") < TOLERANCE


@pytest.mark.interop
def test_gpt2_from_llama_cpp_agrees_with_transformers(tenon, gpt2, scratch_gguf):
    """That converter stops at the checkpoint's attention masks, so it gets a copy without them."""
    llama_cpp.find("convert_hf_to_gguf.py")
    tensors = read_safetensors(gpt2)
    weights = {name: tensors[name] for name in tensors if not name.endswith(".attn.bias")}

    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(scratch, "gpt2")
        shutil.copytree(gpt2, copy, ignore=shutil.ignore_patterns("*.safetensors"))
        write_safetensors(copy / "model.safetensors", weights)
        llama_cpp.convert(copy, scratch_gguf, "f32")
    assert worst_difference(tenon, scratch_gguf, "real-gpt2") < TOLERANCE
