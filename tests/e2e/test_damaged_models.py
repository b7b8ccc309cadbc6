"""A model that is damaged or not supported gets an error that names the cause."""

import json
import os
import struct

import numpy as np
import pytest

from support.checkpoints import convert_to_gguf, merge_matrices, read_safetensors, write_safetensors
from support.daemon import Daemon
from support.random_models import LLAMA3, YARN, write_folder, write_gguf

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
QUERY = "model.layers.1.self_attn.q_proj.weight"
INDEX = "model.safetensors.index.json"


@pytest.fixture
def refused(cli):
    def check(path, *words):
        result = cli("check", path)
        assert result.returncode == 1, result.stderr
        assert b"Sanitizer" not in result.stderr
        for word in words:
            assert word in result.stderr.decode()

    return check


@pytest.fixture
def folder(tmp_path):
    return write_folder("llama", tmp_path / "model")


@pytest.fixture
def file(tmp_path):
    return write_gguf("llama", tmp_path / "model.gguf", "Q8_0")


def overwrite(path, after, skip, new):
    """Writes `new` at `skip` bytes past the end of the first `after`."""
    data = bytearray(path.read_bytes())
    start = data.index(after) + len(after) + skip
    data[start : start + len(new)] = new
    path.write_bytes(data)


def edit_json(path, edit):
    value = json.loads(path.read_text())
    edit(value)
    path.write_text(json.dumps(value))


def edit_tensors(folder, edit):
    tensors = {name: values.copy() for name, values in read_safetensors(folder).items()}
    edit(tensors)
    write_safetensors(folder / "model.safetensors", tensors)


def edit_header(folder, edit):
    path = folder / "model.safetensors"
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    edit(header)
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data[end:])


def u32(value):
    return struct.pack("<I", value)


def u64(value):
    return struct.pack("<Q", value)


def test_the_models_that_these_tests_damage_are_sound(cli, folder, file):
    assert cli("check", folder).returncode == 0
    assert cli("check", file).returncode == 0


# After a matrix's name come its number of dimensions, two sizes, its type and its offset.
@pytest.mark.parametrize(
    ("skip", "new", "words"),
    [
        (0, u32(9), "9 dimensions"),
        (4, u64(0), "zero dimension"),
        (4, u64(2**62) + u64(2**62), "overflows"),
        (4, u64(100), "multiple of 32"),
        (4, u64(64), "[128, 64], but the model's settings call for [128, 128]"),
        (20, u32(31), "retired type Q4_0_4_4"),
        (20, u32(4), "retired type Q4_2"),
        (20, u32(24), "type I8, which is not supported"),
        (20, u32(40), "type NVFP4, which is not supported"),
        (20, u32(999), "unknown type 999"),
        (24, u64(2**64 - 32), "overflows"),
        (24, u64(2**40), "cut short"),
        (24, u64(7), "not aligned"),
        (24, u64(0), "overlap"),
    ],
)
def test_a_bad_gguf_tensor_is_named(refused, file, skip, new, words):
    overwrite(file, b"blk.1.attn_q.weight", skip, new)
    refused(file, str(file), "blk.1.attn_q.weight", words)


@pytest.mark.parametrize(
    ("after", "skip", "new", "words"),
    [
        (b"GGUF", -4, b"lmgg", "not a GGUF file"),
        (b"GGUF", 0, u32(1), "version 1"),
        (b"GGUF", 0, struct.pack(">I", 3), "big-endian"),
        (b"GGUF", 4, u64(2**60), "tensors, past the limit"),
        (b"GGUF", 12, u64(2**60), "keys, past the limit"),
        (b"general.architecture", 0, u32(77), "value type 77"),
        (b"general.architecture", 12, b"mamba", 'architecture "mamba" is not supported'),
        (b"tokenizer.ggml.tokens", 8, u64(2**61), "key tokenizer.ggml.tokens: the header is cut"),
        (b"llama.block_count", 4, u32(2**20), "block_count is 1048576, past the limit"),
        (b"llama.block_count", 4, u32(4), "tensor blk.3.attn_norm.weight is missing"),
        (b"llama.block_count", 4, u32(2), "has no place"),
        (b"llama.attention.head_count", 4, u32(0), "head_count is 0"),
        (b"llama.attention.head_count_kv", 4, u32(3), "cannot share 3"),
        (b"llama.rope.freq_base", 4, struct.pack("<f", np.nan), "freq_base must be a number"),
        (b"blk.1.attn_q", -1, b"k", "blk.1.attn_k.weight is there twice"),
    ],
)
def test_a_bad_gguf_header_is_explained(refused, file, after, skip, new, words):
    overwrite(file, after, skip, new)
    refused(file, str(file), words)


@pytest.mark.parametrize(
    ("kind", "key", "value", "words"),
    [
        ("uint32", "general.alignment", 0, "general.alignment is 0"),
        ("uint32", "general.alignment", 48, "power of two"),
        ("uint16", "split.count", 3, "must end in -00001-of-00003.gguf"),
        ("string", "general.type", "adapter", "an adapter"),
        ("uint32", "llama.expert_count", 8, "experts"),
        ("bool", "llama.attention.causal", False, "attention.causal is false"),
        ("uint32", "llama.rope.dimension_count", 16, "rope.dimension_count is 16"),
        ("string", "llama.rope.scaling.type", "longrope", '"longrope" is not supported'),
        ("float32", "llama.logit_scale", 0.5, "llama.logit_scale is not supported"),
        ("array", "llama.attention.key_length", [32, 32, 64], "key_length must be one number"),
    ],
)
def test_a_gguf_key_that_is_not_handled_is_refused(refused, folder, kind, key, value, words):
    def edit(writer, _):
        getattr(writer, f"add_{kind}")(key, value)

    refused(convert_to_gguf(folder, folder / "model.gguf", edit=edit), words)


def test_gguf_keys_that_change_nothing_are_taken(cli, folder):
    def edit(writer, _):
        writer.add_expert_count(0)
        writer.add_expert_used_count(0)
        writer.add_sliding_window(0)
        writer.add_string("llama.rope.scaling.type", "none")
        writer.add_tensor_data_layout("Meta AI original pth")
        writer.add_custom_alignment(256)

    assert cli("check", convert_to_gguf(folder, folder / "model.gguf", edit=edit)).returncode == 0


def test_a_vocabulary_alone_is_not_a_model(refused, folder):
    path = convert_to_gguf(folder, folder / "model.gguf", edit=lambda _, tensors: tensors.clear())
    refused(path, "holds no weights")


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda data: data[:-100], "cut short"),
        (lambda data: data[:100], "cut short"),
        (lambda _: b"", "is empty"),
        (lambda _: LFS_POINTER, "git lfs pull"),
        (lambda _: b"<!DOCTYPE html>\n<html>Sign in</html>", "a web page"),
    ],
    ids=["tail", "header", "empty", "lfs", "html"],
)
def test_a_failed_download_is_recognised(refused, file, folder, damage, words):
    for model, path in ((file, file), (folder, folder / "model.safetensors")):
        path.write_bytes(damage(path.read_bytes()))
        refused(model, str(path), words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"model_type": "mamba"}, '"mamba" is not supported; these are: gemma3, gpt2, llama'),
        ({"model_type": None}, "model_type is missing"),
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"auto_map": {"AutoModelForCausalLM": "own.Model"}}, "own Python code"),
        ({"quantization_config": {"quant_method": "gptq"}}, "quantized with gptq"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantized with awq"),
        ({"quantization": {"bits": 4}}, "use a GGUF file, FP8, NVFP4"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, '"dynamic" is not supported'),
        ({"rope_parameters": {"rope_type": "longrope"}}, '"longrope" is not supported'),
        ({"rope_parameters": {"full_attention": YARN}}, "full_attention is not supported"),
        ({"rope_scaling": {"type": "linear"}}, "needs a factor"),
        ({"rope_scaling": LLAMA3 | {"low_freq_factor": 9}}, "below low_freq_factor"),
        ({"rope_scaling": "yarn"}, "must be objects"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor is 0.5"),
        ({"rope_interleaved": True}, "rope_interleaved is true"),
        ({"is_causal": False}, "is_causal is false"),
        ({"hidden_act": "gelu"}, 'hidden_act "gelu" is not supported'),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "128"}, "hidden_size must be a number"),
        ({"hidden_size": 2**70}, "hidden_size is 1.18"),
        ({"num_attention_heads": -4}, "num_attention_heads is -4"),
        ({"head_dim": 33}, "even width"),
        ({"attention_bias": True}, "model.layers.0.self_attn.q_proj.bias is missing"),
        ({"vocab_size": 300}, "model.embed_tokens.weight has shape [288, 128]"),
        ({"eos_token_id": "</s>"}, "eos_token_id must be"),
        ({"model_type": "mistral", "layer_types": ["linear_attention"] * 3}, "linear_attention"),
    ],
)
def test_a_config_that_is_not_handled_is_refused(refused, folder, change, words):
    edit_json(folder / "config.json", lambda config: config.update(change))
    refused(folder, str(folder), words)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"dtype": "F8_E8M0"}, "type F8_E8M0, which is not supported"),
        ({"dtype": "I32"}, "type I32, which is not supported"),
        ({"dtype": "F16"}, "its shape and type need"),
        ({"shape": [0, 128]}, "zero dimension"),
        ({"shape": [2**62, 2**62]}, "overflows"),
        ({"shape": [64, 256]}, "has shape [64, 256]"),
        ({"shape": [-128, 128]}, "lacks a valid"),
        ({"data_offsets": [0, 65536]}, "overlap"),
        ({"data_offsets": [2**62, 2**62 + 65536]}, "cut short"),
    ],
)
def test_a_bad_safetensors_entry_is_named(refused, folder, change, words):
    edit_header(folder, lambda header: header[QUERY].update(change))
    refused(folder, QUERY, words)


@pytest.mark.parametrize("name", [QUERY, "lm_head.weight", "model.norm.weight"])
def test_a_missing_tensor_is_named(refused, folder, name):
    edit_header(folder, lambda header: header.pop(name))
    refused(folder, f"tensor {name} is missing")


@pytest.mark.parametrize("name", ["model.layers.0.mlp.up_proj.bias", "score.weight"])
def test_a_tensor_that_would_go_unused_is_refused(refused, folder, name):
    edit_tensors(folder, lambda tensors: tensors.update({name: np.ones(192, np.float32)}))
    refused(folder, f"tensor {name} has no place")


def test_buffers_in_old_checkpoints_are_passed_over(cli, folder):
    buffer = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(16, np.float32)}
    edit_tensors(folder, lambda tensors: tensors.update(buffer))
    assert cli("check", folder).returncode == 0


def test_a_tied_table_may_be_stored_as_the_head(cli, folder):
    edit_json(folder / "config.json", lambda config: config.update(tie_word_embeddings=True))
    edit_header(folder, lambda header: header.pop("model.embed_tokens.weight"))
    assert cli("check", folder).returncode == 0


def test_nan_weights_are_not_quantized(cli, folder):
    edit_tensors(folder, lambda tensors: tensors[QUERY].put(70, np.nan))
    result = cli("run", folder, "Hello")
    assert result.returncode == 1
    assert f"tensor {QUERY} holds NaN" in result.stderr.decode()


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
@pytest.mark.parametrize("matrix", ["q_proj", "k_proj", "v_proj", "o_proj"])
def test_a_nan_in_attention_gives_an_error_and_no_text(tenon, folder, matrix, kv_type):
    name = QUERY.replace("q_proj", matrix)
    edit_tensors(folder, lambda tensors: tensors[name].put(70, np.nan))

    with Daemon(tenon, folder, quantize="none", kv_type=kv_type) as daemon:
        status, reply = daemon.request("/v1/completions", {"prompt": "Hello", "max_tokens": 2})
    assert status == 500
    assert "not finite" in reply["error"]["message"]


@pytest.mark.parametrize(
    ("shard", "words"),
    [
        ("../model/model.safetensors", "leaves the folder"),
        ("{folder}/model.safetensors", "leaves the folder"),
        ("model-00004-of-00003.safetensors", "model-00004-of-00003.safetensors is missing"),
    ],
)
def test_a_bad_shard_name_is_refused(refused, tmp_path, folder, shard, words):
    sharded = write_folder("llama-llama3", tmp_path / "sharded")
    entry = {QUERY: shard.format(folder=folder)}
    edit_json(sharded / INDEX, lambda index: index["weight_map"].update(entry))
    refused(sharded, words)


@pytest.mark.parametrize(
    ("new_name", "words"),
    [
        ("pytorch_model.bin", "save the model as safetensors"),
        ("model-00001-of-00002.safetensors", INDEX),
        ("consolidated.safetensors", "named model.safetensors"),
        ("notes.txt", "has no model.safetensors"),
    ],
)
def test_a_folder_without_usable_weights_says_what_it_has(refused, folder, new_name, words):
    (folder / "model.safetensors").rename(folder / new_name)
    refused(folder, words)


def test_a_folder_of_gguf_files_points_to_one(refused, file):
    refused(file.parent, "model.gguf", "name the GGUF file itself")


def test_a_safetensors_file_points_to_its_folder(refused, folder):
    refused(folder / "model.safetensors", "name the folder")


def test_a_pipe_is_refused_without_waiting(refused, tmp_path):
    os.mkfifo(tmp_path / "model.gguf")
    refused(tmp_path / "model.gguf", "not a regular file")


@pytest.mark.parametrize("name", ["config.json", "generation_config.json"])
def test_broken_json_is_located(refused, folder, name):
    (folder / name).write_text('{\n"top_p": ,}')
    refused(folder, name, "line 2")


def test_other_models_serve_beside_a_damaged_one(tenon, tmp_path, folder, file):
    file.write_bytes(file.read_bytes()[:-100])
    models = [{"name": "bad", "source": str(file)}, {"name": "good", "source": str(folder)}]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"models": models}))

    with Daemon(tenon, "-c", tmp_path / "tenon.yaml", wait=False) as daemon:
        body = {"prompt": "Hello", "max_tokens": 2}
        daemon.wait_until(lambda: "cut short" in daemon.log)
        daemon.wait_until(
            lambda: daemon.request("/v1/completions", body | {"model": "good"})[0] == 200
        )
        status, reply = daemon.request("/v1/completions", body | {"model": "bad"})

    assert status == 503
    assert "cut short" in reply["error"]["message"]


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("gemma3", {"final_logit_softcapping": 30.0}, "final_logit_softcapping is 30"),
        ("gemma3", {"attn_logit_softcapping": 50.0}, "attn_logit_softcapping is 50"),
        ("gemma3", {"use_bidirectional_attention": True}, "use_bidirectional_attention is true"),
        ("gemma3", {"rope_parameters": YARN}, "rope_parameters has no full_attention"),
        ("gemma3", {"rope_local_base_freq": 1}, "rope_local_base_freq must be above 1"),
        ("gemma3", {"sliding_window_pattern": 0}, "sliding_window_pattern is 0"),
        ("gemma3", {"sliding_window": None}, "sliding_window is null"),
        ("gemma3", {"layer_types": ["linear_attention"] * 6}, '"linear_attention", which is not'),
        ("gemma3-vision", {"hidden_activation": "gelu"}, 'hidden_activation "gelu"'),
        ("qwen3-moe", {"mlp_only_layers": [0]}, "mlp_only_layers is not supported"),
        ("qwen3-moe", {"decoder_sparse_step": 2}, "decoder_sparse_step is 2"),
        ("qwen3-moe", {"num_experts_per_tok": 9}, "there are only 8 experts"),
        ("qwen3-moe", {"num_experts": None}, "num_experts is missing"),
        ("qwen3-moe", {"num_experts": 2**24}, "mlp.gate.weight has shape [8, 128]"),
        ("qwen3-moe", {"moe_intermediate_size": 32}, "experts.0.gate_proj.weight has shape"),
        ("qwen3.5", {"attn_output_gate": False}, "attn_output_gate is false"),
        ("qwen3.5", {"attention_bias": True}, "attention_bias is true"),
        ("qwen3.5", {"output_gate_type": "relu"}, "output_gate_type"),
        ("qwen3.5", {"linear_num_key_heads": 4}, "6 value heads cannot share 4"),
        ("qwen3.5", {"linear_key_head_dim": 2**24}, "past the limit"),
        ("qwen3.5", {"linear_conv_kernel_dim": 3}, "conv1d.weight has shape [320, 1, 4]"),
        ("qwen3.5", {"rope_parameters": {"partial_rotary_factor": 2}}, "turn 128 of a head's 64"),
        ("qwen3.5", {"full_attention_interval": 2}, "layers.1.self_attn.q_proj.weight is missing"),
        ("qwen3.5", {"layer_types": ["sliding_attention"] * 4}, '"sliding_attention", which is'),
        ("qwen3.5-vision", {"layer_types": ["full_attention"]}, "must list all 3 layers"),
        ("qwen3.5-moe", {"norm_topk_prob": False}, "norm_topk_prob is false"),
        ("qwen3.5-moe", {"moe_intermediate_size": 32}, "gate_up_proj has shape [8, 128, 128]"),
    ],
)
def test_a_setting_of_one_architecture_is_refused(refused, tmp_path, name, change, words):
    folder = write_folder(name, tmp_path)
    edit_json(folder / "config.json", lambda it: it.get("text_config", it).update(change))
    refused(folder, words)


@pytest.mark.parametrize(
    ("kind", "key", "value", "words"),
    [
        ("uint32", "nextn_predict_layers", 4, "leaves no layers"),
        ("uint32", "expert_gating_func", 2, "expert_gating_func is not supported"),
        ("array", "attention.recurrent_layers", [True], "must list all 4 layers"),
        ("array", "attention.recurrent_layers", [1.5] * 4, "attention.recurrent_layers"),
    ],
)
def test_a_hybrid_gguf_key_is_refused(refused, tmp_path, kind, key, value, words):
    def edit(writer, _):
        getattr(writer, f"add_{kind}")(f"qwen35moe.{key}", value)

    folder = write_folder("qwen3.5-moe", tmp_path)
    refused(convert_to_gguf(folder, folder / "model.gguf", edit=edit), words)


@pytest.mark.parametrize(("n_rows", "words"), [(11, "has shape [11, 128]"), (13, "has no place")])
def test_a_merged_matrix_must_be_just_its_parts(refused, tmp_path, n_rows, words):
    def edit(_, tensors):
        merge_matrices(tensors)
        tensors["blk.1.ssm_beta_alpha.weight"] = np.ones((n_rows, 128), np.float32)

    path = convert_to_gguf(write_folder("qwen3.5", tmp_path), tmp_path / "model.gguf", edit=edit)
    refused(path, "blk.1.ssm_beta_alpha.weight", words)


def test_a_missing_expert_is_named(refused, tmp_path):
    name = "model.layers.2.mlp.experts.7.up_proj.weight"
    edit_tensors(write_folder("qwen3-moe", tmp_path), lambda tensors: tensors.pop(name))
    refused(tmp_path, f"{name} is missing")
