"""What the mtp and dflash drafters propose, against plain PyTorch; and what they refuse."""

import json
import math
import sys
from pathlib import Path

import numpy as np
import pytest
from drafting import check, read_drafts, serve, spy_on

from support import llama_cpp
from support.draft_heads import (
    CASES,
    MASK,
    N_OUTPUT,
    case_tokens,
    edit_weights,
    write_case,
    write_dflash,
)
from support.random_models import N_VOCAB, write_folder, write_gguf, write_json

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/heads.json").read_text())

# Keys and values are stored in 16 bits.
TOLERANCE = 0.01

# A GPU also rounds the inputs of every product to 16 bits. The bound is that of test_gpu_serving.
GPU_TOLERANCE = 0.03


def spied_drafts(tenon, target, drafter, path, **settings):
    """By the length of the sequence. The requests' limit is far off, so no draft is cut short."""
    spy = spy_on(tenon, drafter | {"min_confidence": 0}, path)
    drafts = {}

    with serve(tenon, target, spy, quantize="none", step_tokens=37, **settings) as daemon:
        for tokens, n_cached in case_tokens():
            request = {"prompt": tokens[:-N_OUTPUT], "max_tokens": 30, "temperature": 0}
            stop = chr(tokens[-1]) * (N_OUTPUT + 1)
            reply = daemon.complete(**request, logit_bias={tokens[-1]: 100}, stop=stop)
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == n_cached

    for line in read_drafts(path):
        logprobs = map(math.log, line["scores"])
        drafts[str(line["n_tokens"])] = list(zip(line["tokens"], logprobs, strict=True))
    return drafts


def compare(drafts, expected):
    """The worst error in a log-probability, and the share of the expected tokens that came."""
    errors, n_same = [], 0
    for length, draft in drafts.items():
        for (token, logprob), (wanted, reference) in zip(draft, expected[length], strict=False):
            errors.append(abs(logprob - reference))
            if token != wanted:
                break  # a near tie; the rest of a chain then follows from another token
            n_same += 1
    return max(errors), n_same / sum(map(len, expected.values()))


def assert_close(drafts, expected, tolerance=TOLERANCE):
    error, share = compare(drafts, expected)
    print(f"worst error {error:.4f}, {share:.0%} of tokens")
    assert error < tolerance and share > 0.8


@pytest.mark.parametrize("name", CASES)
def test_drafts_are_those_of_pytorch(tenon, tmp_path, name):
    drafts = spied_drafts(tenon, *write_case(name, tmp_path), tmp_path / "drafts")
    assert_close(drafts, REFERENCE[name])


@pytest.mark.parametrize("name", ["mtp", "dflash-windows-ahead"])
def test_the_gpu_kernels_give_the_same_with_picks_on_the_device(tenon, tmp_path, name):
    plugins = tenon.parent / "test-plugins"
    emulated = {"backend": "emulated", "plugin_path": f"[{plugins}, {plugins}/gpu]", "context": 256}
    drafts = spied_drafts(tenon, *write_case(name, tmp_path), tmp_path / "drafts", **emulated)
    assert_close(drafts, REFERENCE[name], GPU_TOLERANCE)


@pytest.mark.interop
@pytest.mark.parametrize("name", CASES)
def test_the_stored_drafts_are_what_pytorch_gives_now(tmp_path, name):
    from reference.make_head_reference import case_drafts

    error, share = compare(case_drafts(name, tmp_path), REFERENCE[name])
    assert error < 3e-4 and share == 1


def swap_halves(tensors):
    tensors["mtp.fc.weight"] = np.roll(tensors["mtp.fc.weight"], len(tensors["mtp.fc.weight"]), 1)


def drop_final_norm(tensors):
    """Leaves the logits as they were, and shows the head the state before the norm's weights."""
    (name,) = (name for name in tensors if name.endswith("model.norm.weight"))
    tensors["lm_head.weight"] *= 1 + tensors[name]
    tensors["mtp.norm.weight"] = (1 + tensors["mtp.norm.weight"]) / (1 + tensors[name]) - 1
    tensors[name][:] = 0


@pytest.mark.parametrize("slip", [swap_halves, drop_final_norm])
def test_a_slip_in_the_multi_token_head_is_caught(tenon, tmp_path, slip):
    target, drafter = write_case("mtp", tmp_path)
    drafts = spied_drafts(tenon, edit_weights(target, slip), drafter, tmp_path / "drafts")
    assert compare(drafts, REFERENCE["mtp"])[0] > 10 * TOLERANCE


@pytest.mark.parametrize(
    "slip",
    [
        {"dflash_config": {"mask_token_id": MASK, "target_layer_ids": [0, 2]}},
        {"dflash_config": {"mask_token_id": MASK, "target_layer_ids": [1, 0]}},
        {"is_causal": True},
    ],
    ids=["tap", "order", "causal"],
)
def test_a_slip_in_the_block_model_is_caught(tenon, tmp_path, slip):
    target, drafter = write_case("dflash", tmp_path)
    write_dflash("dflash", target, drafter["source"], **slip)
    drafts = spied_drafts(tenon, target, drafter, tmp_path / "drafts")
    assert compare(drafts, REFERENCE["dflash"])[0] > 10 * TOLERANCE


@pytest.mark.parametrize("name", ["mtp", "mtp-moe"])
def test_the_head_of_a_gguf_file_gives_the_same(tenon, tmp_path, name):
    file = write_gguf(CASES[name][0], tmp_path / "model.gguf", "F32", mtp_num_hidden_layers=1)
    assert_close(spied_drafts(tenon, file, {"plugin": "mtp"}, tmp_path / "drafts"), REFERENCE[name])


def test_a_model_without_a_head_can_take_one_from_another_copy(tenon, tmp_path):
    source, drafter = write_case("mtp", tmp_path / "whole")

    def drop_head(tensors):
        for name in [name for name in tensors if name.startswith("mtp.")]:
            del tensors[name]

    target = edit_weights(write_case("mtp", tmp_path / "tuned")[0], drop_head)
    drafts = spied_drafts(tenon, target, drafter | {"source": source}, tmp_path / "drafts")
    assert_close(drafts, REFERENCE["mtp"])


@pytest.mark.interop
@pytest.mark.parametrize("name", ["mtp", "mtp-moe", "dflash", "dflash-windows"])
def test_files_from_the_converter_of_llama_cpp_give_the_same(tenon, tmp_path, name):
    target, drafter = write_case(name, tmp_path)
    file = tmp_path / "converted.gguf"

    if "source" in drafter:
        options = ["--outfile", file, "--outtype", "f32", "--target-model-dir", target]
        script = [sys.executable, "-B", "-c", llama_cpp.CONVERT_UNKNOWN_VOCABULARY]
        llama_cpp.run(*script, drafter["source"], *options, cwd=llama_cpp.find("."))
        drafter["source"] = file
    else:
        target = llama_cpp.convert(target, file, "f32", known_vocabulary=False)
    assert_close(spied_drafts(tenon, target, drafter, tmp_path / "drafts"), REFERENCE[name])


def assert_refused(done, words):
    assert done.returncode != 0
    assert words in done.stderr.decode()


def test_a_model_without_a_multi_token_head_is_refused(cli, small_model, tmp_path):
    mtp = {"plugin": "mtp"}
    folder = write_folder("qwen3.5", tmp_path / "plain", mtp_num_hidden_layers=0)
    file = write_gguf("qwen3.5", tmp_path / "plain.gguf", mtp_num_hidden_layers=0)
    wider = write_folder("qwen3.5", tmp_path / "wider", mtp_num_hidden_layers=1, hidden_size=160)

    assert_refused(check(cli, small_model, mtp), "no multi-token head: only Qwen3.5's is known")
    assert_refused(check(cli, folder, mtp), "no multi-token head (no tensor mtp.fc.weight)")
    assert_refused(check(cli, file, mtp), "nextn.eh_proj.weight): set source to")
    assert_refused(check(cli, folder, mtp | {"source": wider}), "for a target of width 160")


def shape(**changes):
    return {"dflash_config": {"mask_token_id": MASK, "target_layer_ids": [0, 1]} | changes}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"hidden_size": 96}, "for a target of width 96, and this one's is 128"),
        ({"num_target_layers": 36}, "for a target of 36 layers, and this one has 3"),
        ({"vocab_size": 1000}, f"vocabulary of 1000 tokens, and the target's has {N_VOCAB}"),
        (shape(target_layer_ids=[1, 3]), "reads layer 3, but the target's are 0 to 2"),
        (shape(target_layer_ids=[1, -1]), "target_layer_ids must list"),
        (shape(target_layer_ids=[1] * 33), "target_layer_ids must list at most 32"),
        (shape(mask_token_id=N_VOCAB), f"its mask token is {N_VOCAB}"),
        (shape(mask_token_id=None), "mask_token_id is missing"),
        (shape(block_size=1), "block_size must be at least 2"),
    ],
)
def test_a_draft_model_that_does_not_fit_is_refused(cli, small_model, tmp_path, changes, words):
    source = write_dflash("dflash", small_model, tmp_path, **changes)
    assert_refused(check(cli, small_model, {"plugin": "dflash", "source": source}), words)


def test_what_is_no_dflash_model_is_refused(cli, small_model, tmp_path):
    def refused(source, words):
        assert_refused(check(cli, small_model, {"plugin": "dflash"} | source), words)

    refused({}, "set source to a DFlash draft model")
    refused({"source": small_model}, "not a DFlash draft model: dflash_config is missing")
    refused({"source": write_gguf("llama", tmp_path / "llama.gguf")}, "not a DFlash draft model")

    folder = write_dflash("dflash", small_model, tmp_path / "draft")
    config = json.loads((folder / "config.json").read_text())
    write_json(folder / "config.json", config | shape(target_layer_ids=[0, 1, 2]))
    refused({"source": folder}, "tensor fc.weight has shape [128, 256]")


def test_a_variant_with_more_tensors_is_left_out(cli, small_model, tmp_path):
    def add_tensor(tensors):
        tensors["confidence_head.weight"] = tensors["fc.weight"]

    source = edit_weights(write_dflash("dflash", small_model, tmp_path), add_tensor)
    done = check(cli, small_model, {"plugin": "dflash", "source": source})
    assert done.returncode == 0
    assert f"without the dflash plugin: {source}: tensor confidence_head" in done.stdout.decode()


@pytest.mark.parametrize("name", ["mtp", "dflash", "model"])
def test_the_conformance_suite_passes(cli, tenon, tmp_path, name):
    target, drafter = write_case("dflash" if name == "dflash" else "mtp", tmp_path)
    source = f"source={drafter.get('source', target)}"
    library = tenon.parent / f"tenon-plugins/{name}.so"

    done = cli("plugins", "verify", library, "--model", target, "--setting", source)
    assert done.stdout.endswith(b"8 passed, 0 failed, 0 skipped\n"), done.stdout
