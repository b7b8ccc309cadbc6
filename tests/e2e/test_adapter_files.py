"""Adapters' logits against those of peft, and the files that are refused. -s shows differences."""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest

from support import llama_cpp
from support.adapters import CASES, PREFIX, peft_to_gguf, write_peft
from support.checkpoints import finish_gguf, read_safetensors
from support.daemon import Daemon
from support.random_models import N_VOCAB, write_folder, write_gguf

TESTS = Path(__file__).resolve().parents[1]
REFERENCE = json.loads((TESTS / "reference" / "adapters.json").read_text())
TOLERANCE = 0.05
QUERY = PREFIX + "model.layers.0.self_attn.q_proj"


def serve(tenon, base, folder, **settings):
    settings = {"quantize": "none", "context": 256, "kv_tokens": 1024, "threads": 1} | settings
    return Daemon(tenon, base, adapter_dir=folder, **settings)


def promote(daemon, name):
    return daemon.request("/admin/adapters/promote", {"name": name})


def scores(daemon, name, ids=REFERENCE["ids"]):
    if name:
        status, reply = promote(daemon, name)
        assert status == 200, reply

    after = daemon.complete(prompt=ids, max_tokens=1, logprobs=5, temperature=0, adapter=name)
    echoed = daemon.complete(prompt=ids, max_tokens=0, logprobs=0, echo=True, adapter=name)
    best = sorted(after["choices"][0]["logprobs"]["top_logprobs"][0].values(), reverse=True)
    return echoed["choices"][0]["logprobs"]["token_logprobs"][1:] + best[:3]


def difference(daemon, name, expected, **options):
    worst = np.abs(np.subtract(scores(daemon, name, **options), expected)).max()
    print(f"\n{name or 'no adapter'}: {worst:.4f}")
    return worst


@pytest.mark.parametrize("write_base", [write_folder, write_gguf])
@pytest.mark.parametrize("model", dict.fromkeys(model for model, _ in CASES.values()))
def test_every_mix_of_formats_agrees_with_peft(tenon, tmp_path, model, write_base):
    with serve(tenon, write_base(model, tmp_path / "base"), tmp_path) as daemon:
        for case, changes in ((k, changes) for k, (m, changes) in CASES.items() if m == model):
            folder = write_peft(model, tmp_path / case, **changes)
            assert difference(daemon, case, REFERENCE[case]) < TOLERANCE
            assert difference(daemon, "", REFERENCE[case]) > 10 * TOLERANCE

            if not changes.keys() & {"use_rslora", "rank_pattern"}:
                peft_to_gguf(model, folder, tmp_path / f"{case}.gguf")
                assert difference(daemon, f"{case}.gguf", REFERENCE[case]) < TOLERANCE


def test_an_adapter_may_have_been_trained_with_the_vision_tower(tenon, tmp_path):
    def nest(tensors):
        for name in list(tensors):
            tensors[name.replace(".layers.", ".language_model.layers.")] = tensors.pop(name)
        tensors[PREFIX + "model.vision_tower.q_proj.lora_A.weight"] = np.ones((8, 32), np.float32)

    write_peft("gemma3", tmp_path / "nested", edit=nest)
    with serve(tenon, write_folder("gemma3", tmp_path / "base"), tmp_path) as daemon:
        assert difference(daemon, "nested", REFERENCE["gemma3"]) < TOLERANCE


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="module")
def daemon(tenon, small_model, folder):
    with serve(tenon, small_model, folder) as daemon:
        yield daemon


def test_the_wrong_row_order_fails_the_comparison(daemon, folder):
    peft = write_peft("llama", folder / "plain")
    peft_to_gguf("llama", peft, folder / "swapped.gguf", swap_pairing=True)
    assert difference(daemon, "swapped.gguf", REFERENCE["llama"]) > 10 * TOLERANCE


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_narrow_floats_give_the_bits_of_the_same_values_in_f32(daemon, folder, dtype):
    """One value in each wide matrix is nudged where it has no effect, so that it stays wide."""

    def silence_rank_0(tensors, nudge=0.0):
        for name, values in tensors.items():
            if "lora_A" in name:
                values[0] = 0
            else:
                values[:, 0] = nudge

    narrow = write_peft("llama", folder / dtype, dtype=dtype, edit=silence_rank_0)

    def widen(tensors):
        tensors.update({name: np.array(v) for name, v in read_safetensors(narrow).items()})
        silence_rank_0(tensors, 1.0000001)

    write_peft("llama", folder / "wide", edit=widen)
    assert scores(daemon, dtype) == scores(daemon, "wide")


def test_a_quantized_gguf_adapter_is_close(daemon, folder):
    peft_to_gguf("llama", write_peft("llama", folder / "plain"), folder / "q8.gguf", "Q8_0")
    assert difference(daemon, "q8.gguf", REFERENCE["llama"]) < 5 * TOLERANCE


@pytest.mark.parametrize("quantize", ["q8_0", "q4_0"])
def test_an_adapter_works_on_a_quantized_model_with_either_kernels(
    tenon, small_model, folder, quantize
):
    write_peft("llama", folder / "plain")
    found = []
    for kernels, threads in ("portable", 1), ("", 3):
        env = os.environ | {"TENON_CPU_KERNELS": kernels}
        with serve(tenon, small_model, folder, quantize=quantize, threads=threads, env=env) as it:
            found.append(scores(it, "plain"))
            bare = scores(it, "")

    assert found[0] == found[1]
    errors = [np.abs(np.subtract(row, REFERENCE["llama"])).mean() for row in (found[0], bare)]
    assert errors[0] < errors[1] * (0.05 if quantize == "q8_0" else 0.5)


def put(name, *shape, value=0.0):
    return {"edit": lambda tensors: tensors.update({name: np.full(shape, value, np.float32)})}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"use_dora": True}, "DoRA"),
        ({"modules_to_save": ["lm_head"]}, "modules_to_save"),
        ({"bias": "all"}, "biases"),
        ({"lora_bias": True}, "lora_bias"),
        ({"peft_type": "IA3"}, "IA3"),
        ({"init_lora_weights": "pissa"}, "pissa"),
        ({"layer_replication": [[0, 2], [1, 3]]}, "layer_replication"),
        ({"alora_invocation_tokens": [5]}, "aLoRA"),
        ({"trainable_token_indices": [5]}, "trainable_token_indices"),
        ({"use_what_comes_next": True}, "use_what_comes_next"),
        ({"lora_alpha": "16"}, "lora_alpha must be a number"),
        ({"lora_alpha": 1e300}, "out of range"),
        ({"alpha_pattern": {"q_proj[": 1}}, "not a regular expression"),
        ({"alpha_pattern": {"(.*)*(.*)*(.*)*[#!]": 1}}, "steps to match"),
        ({"r": 513, "target_modules": ["k_proj"]}, "rank 513"),
        ({"target_modules": []}, "no tensors"),
        (put(PREFIX + "model.embed_tokens.lora_embedding_A", 8, N_VOCAB), "embeddings"),
        (put(QUERY.replace("self_attn", "mlp.experts.0") + ".lora_A.weight", 8, 128), "routed"),
        (put(QUERY + ".lora_magnitude_vector", 128), "DoRA"),
        (put(PREFIX + "model.norm.weight", 128), "model.norm.weight is not a LoRA matrix"),
        (put(PREFIX + "lm_head.base_layer.weight", N_VOCAB + 2, 128), "another model"),
        (put(QUERY.replace(".0.", ".9.") + ".lora_A.weight", 8, 128), "layers.9"),
        (put(QUERY + ".lora_A.weight", 8, 64), "another model"),
        (put(QUERY + ".lora_A.weight", 8), "not a matrix"),
        (put(QUERY + ".lora_B.weight", 128, 8, value=np.nan), "nan"),
        ({"edit": lambda tensors: tensors.pop(QUERY + ".lora_B.weight")}, "only one of its two"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(daemon, folder, changes, cause):
    write_peft("llama", folder / "bad", **changes)
    status, reply = promote(daemon, "bad")
    assert status == 400
    assert cause in reply["error"]["message"]


@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("adapter_config.json", lambda data: data.replace(b'"r": 8', b'"r": 4'), "gives it 4"),
        ("adapter_config.json", lambda data: data[:20], "adapter_config.json"),
        ("adapter_model.safetensors", lambda data: data[:-9], "cut short"),
        ("adapter_model.safetensors", lambda _: b"version https://git-lfs.github.com", "Git LFS"),
    ],
)
def test_a_damaged_file_is_refused(daemon, folder, file, damage, cause):
    path = write_peft("llama", folder / "bad") / file
    path.write_bytes(damage(path.read_bytes()))
    status, reply = promote(daemon, "bad")
    assert status == 400
    assert cause in reply["error"]["message"]


def test_files_of_the_wrong_kind_are_refused(daemon, folder):
    pickled = write_peft("llama", folder / "pickled")
    (pickled / "adapter_model.safetensors").rename(pickled / "adapter_model.bin")
    write_gguf("llama", folder / "model.gguf")
    peft_to_gguf("qwen2", write_peft("qwen2", folder / "qwen2"), folder / "qwen2.gguf")

    causes = {
        "pickled": "pickle",
        "model.gguf": "not an adapter",
        "qwen2.gguf": "architecture qwen2",
    }
    for name, cause in causes.items():
        assert cause in promote(daemon, name)[1]["error"]["message"]


def test_a_gguf_adapter_in_parts_is_refused(daemon, folder):
    writer = gguf.GGUFWriter(folder / "parts.gguf", "llama", split_max_tensors=1)
    writer.add_type(gguf.GGUFType.ADAPTER)
    writer.add_string(gguf.Keys.Adapter.TYPE, "lora")
    writer.add_tensor("blk.0.attn_q.weight.lora_a", np.ones((8, 128), np.float32))
    writer.add_tensor("blk.0.attn_q.weight.lora_b", np.ones((128, 8), np.float32))
    finish_gguf(writer, folder)

    status, reply = promote(daemon, "parts-00001-of-00002.gguf")
    assert status == 400
    assert "must be one file" in reply["error"]["message"]


@pytest.mark.interop
def test_the_stored_values_are_those_of_peft():
    script = TESTS / "reference" / "make_adapter_reference.py"
    environment = os.environ | {"PYTHONPATH": str(TESTS)}
    fresh = json.loads(subprocess.check_output([sys.executable, script], env=environment))

    assert fresh.keys() == REFERENCE.keys()
    for case, values in fresh.items():
        assert values == pytest.approx(REFERENCE[case], abs=0.002), case


@pytest.mark.interop
@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("smollm2", {"target_modules": "all-linear", "r": 16, "lora_alpha": 4}),
        ("gpt2", {"target_modules": ["c_attn", "c_proj", "lm_head"], "use_rslora": True}),
    ],
)
def test_what_peft_saves_for_a_real_model_agrees(tenon, request, tmp_path, model, settings):
    torch, transformers, peft = map(importlib.import_module, ["torch", "transformers", "peft"])
    reference = importlib.import_module("reference.make_adapter_reference")
    base = request.getfixturevalue(model)
    ids = json.loads((TESTS / "reference" / "logprobs.json").read_text())[f"real-{model}"]["ids"]

    torch.manual_seed(0)
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False, **settings)
    network = transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)
    adapted = peft.get_peft_model(network, config)
    for name, values in adapted.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(
                values, std=0.1 / adapted.peft_config["default"].lora_alpha ** 0.5
            )
    adapted.save_pretrained(tmp_path / model)
    expected = reference.score(base, tmp_path / model, ids)

    with serve(tenon, base, tmp_path) as daemon:
        assert difference(daemon, model, expected, ids=ids) < TOLERANCE
        assert difference(daemon, "", expected, ids=ids) > 10 * TOLERANCE
    (tmp_path / model / "adapter_model.safetensors").unlink()


@pytest.mark.interop
@pytest.mark.parametrize("model", ["llama", "qwen2", "qwen3.5"])
def test_an_adapter_from_llama_cpp_agrees_with_peft(tenon, tmp_path, model):
    script = llama_cpp.find("convert_lora_to_gguf.py")

    # The converter takes for granted that Qwen3.5 has a draft head.
    head = {"mtp_num_hidden_layers": 1} if model == "qwen3.5" else {}
    base = write_folder(model, tmp_path / "base", **head)
    peft = write_peft(model, tmp_path / "peft", **CASES[model][1])
    arguments = [peft, "--base", base, "--outtype", "f32"]
    llama_cpp.run(sys.executable, "-B", script, *arguments, "--outfile", tmp_path / "made.gguf")

    for path in base, write_gguf(model, tmp_path / "base.gguf"):
        with serve(tenon, path, tmp_path) as daemon:
            assert difference(daemon, "made.gguf", REFERENCE[model]) < TOLERANCE
