"""FP8 and NVFP4 safetensors give the bits of a twin that holds their values as F32."""

import json
import re
import shutil

import numpy as np
import pytest
from gguf.quants import NVFP4

from support.checkpoints import convert_to_gguf, read_safetensors, write_safetensors
from support.daemon import Daemon
from support.random_models import N_VOCAB, write_folder

QUERY = "model.layers.1.self_attn.q_proj.weight"
QUANTIZED = r"proj(?!_[ab])|\.c_"  # not the gates of a delta-net, which are never quantized
BYTES = np.arange(256, dtype=np.uint8)

# The value of each code. E5M2 is the high byte of a half.
VALUES = {
    "F8_E4M3": NVFP4.ue4m3_to_fp32(BYTES % 128).astype(np.float32) * np.where(BYTES < 128, 2, -2),
    "F8_E5M2": (BYTES.astype(np.uint16) << 8).view(np.float16),
    "E2M1": np.array(NVFP4.kvalues) / 2,
}
VALUES = {name: values.astype(np.float32) for name, values in VALUES.items()}
N_FINITE = {"F8_E4M3": 0x7F, "F8_E5M2": 0x7C}


def write_raw(folder, tensors):
    """A tensor is an array of float32, or a pair of a type's name and its bytes."""
    header, data = {}, b""
    for name, tensor in tensors.items():
        dtype, array = tensor if isinstance(tensor, tuple) else ("F32", np.float32(tensor))
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + data)


def fp8(dtype, ending, block, squeeze=False):
    """A block's side of 0 is the matrix's own. Every finite code is used."""

    def make(random, shape):
        sides = [side or whole for side, whole in zip(block, shape[-2:], strict=True)]
        grid = [-(-whole // side) for side, whole in zip(sides, shape[-2:], strict=True)]
        codes = random.randint(N_FINITE[dtype], size=shape) + 128 * random.randint(2, size=shape)
        values = VALUES[dtype][codes]
        scales = random.uniform(0.5, 2, (*shape[:-2], *grid)) / values.std() / shape[-1] ** 0.5
        scales = scales.astype(np.float32)
        spread = scales.repeat(sides[0], -2).repeat(sides[1], -1)[..., : shape[-2], : shape[-1]]
        parts = {"": (dtype, np.uint8(codes)), ending: scales.squeeze() if squeeze else scales}
        return parts, values * spread

    return make


def cast(random, shape):
    codes = random.randint(0x28, size=shape) + 128 * random.randint(2, size=shape)
    return {"": ("F8_E4M3", np.uint8(codes))}, VALUES["F8_E4M3"][codes]


def nvfp4(is_packed):
    def make(random, shape):
        codes = np.uint8(random.randint(16, size=shape))
        scales = np.uint8(random.randint(0x60, 0x7F, (*shape[:-1], shape[-1] // 16)))
        packed = ("U8", codes[..., 0::2] | codes[..., 1::2] << 4)
        whole = np.float32(random.uniform(4000, 8000))
        parts = {"_scale": ("F8_E4M3", scales)}

        if is_packed:
            parts |= {"_packed": packed, "_global_scale": [whole]}
            scales = VALUES["F8_E4M3"][scales] / whole
        else:
            parts |= {"": packed, "_scale_2": 1 / whole}
            scales = VALUES["F8_E4M3"][scales] * (1 / whole)
        return parts, VALUES["E2M1"][codes] * scales.repeat(16, -1)

    return make


def compressed(**weights):
    group = {"weights": {"type": "float", "num_bits": 8} | weights}
    return {"quant_method": "compressed-tensors", "format": "F", "config_groups": {"g": group}}


FP8 = {"quant_method": "fp8"}
SCHEMES = {
    "blocks": (fp8("F8_E4M3", "_scale_inv", (128, 128)), FP8),
    "small blocks": (fp8("F8_E5M2", "_scale_inv", (48, 56)), FP8 | {"weight_block_size": [48, 56]}),
    "tensor": (fp8("F8_E4M3", "_scale", (0, 0), True), {"quant_method": "modelopt"}),
    "channel": (fp8("F8_E4M3", "_scale", (1, 0)), compressed()),
    "flat channel": (fp8("F8_E5M2", "_scale", (1, 0), True), {"quant_method": "fbgemm_fp8"}),
    "groups": (fp8("F8_E4M3", "_scale", (1, 32)), compressed(group_size=32)),
    "compressed blocks": (fp8("F8_E4M3", "_scale", (80, 80)), compressed(block_structure=[80, 80])),
    "cast": (cast, None),
    "modelopt nvfp4": (nvfp4(False), None),
    "compressed nvfp4": (nvfp4(True), compressed(num_bits=4, group_size=16)),
}


def write_pair(tmp_path, scheme, model="llama", edit=lambda tensors: None):
    """The quantized folder and its twin."""
    make, settings = SCHEMES[scheme] if isinstance(scheme, str) else scheme
    twin = write_folder(model, tmp_path / "twin")
    folder = write_folder(model, tmp_path / "quantized", quantization_config=settings)
    plain = {name: values.copy() for name, values in read_safetensors(twin).items()}
    random = np.random.RandomState(1)
    stored = {}

    for name, values in plain.items():
        if values.ndim > 1 and re.search(QUANTIZED, name):
            parts, plain[name] = make(random, values.shape)
            stored |= {name + ending: part for ending, part in parts.items()}
            stored |= {name.replace(".weight", "") + e: 0.5 for e in (".input_scale", ".k_scale")}
        else:
            stored[name] = values

    edit(stored)
    write_raw(folder, stored)
    write_safetensors(twin / "model.safetensors", plain)
    return folder, twin


def logprobs(tenon, path, quantize):
    with Daemon(tenon, path, quantize=quantize, backend="cpu", drafters=[]) as daemon:
        reply = daemon.complete(prompt=[*range(0, N_VOCAB, 9)], max_tokens=0, logprobs=0, echo=True)
    scores = reply["choices"][0]["logprobs"]["token_logprobs"][1:]
    assert len(set(scores)) == len(scores)
    return scores


@pytest.mark.parametrize("scheme", SCHEMES)
def test_each_layout_is_decoded(tenon, tmp_path, scheme):
    folder, twin = write_pair(tmp_path, scheme)
    assert logprobs(tenon, folder, "auto") == logprobs(tenon, twin, "q8_0")


@pytest.mark.parametrize(
    ("scheme", "model", "quantize"),
    [
        ("modelopt nvfp4", "llama", "q4_0"),
        ("small blocks", "gpt2", "q8_0"),  # transposed, and in thirds
        ("small blocks", "llama-odd-widths", "q8_0"),  # F32, since no block fits
    ],
)
def test_any_matrix_may_be_scaled(tenon, tmp_path, scheme, model, quantize):
    folder, twin = write_pair(tmp_path, scheme, model)
    assert logprobs(tenon, folder, quantize) == logprobs(tenon, twin, quantize)


@pytest.mark.parametrize("scheme", ["small blocks", "channel", "tensor", "compressed nvfp4"])
@pytest.mark.parametrize("model", ["qwen3-moe", "qwen3.5-moe"])
def test_experts_may_be_scaled_one_by_one_or_fused(tenon, tmp_path, scheme, model):
    folder, twin = write_pair(tmp_path, scheme, model)
    assert logprobs(tenon, folder, "q8_0") == logprobs(tenon, twin, "q8_0")


def test_scaled_weights_become_q8_0_where_nothing_else_is_quantized(tenon, tmp_path):
    folder, twin = write_pair(tmp_path, "blocks", "qwen2-yarn")
    file = convert_to_gguf(twin, tmp_path / "twin.gguf", "Q8_0", vocabulary_type="F32")
    assert logprobs(tenon, folder, "none") == logprobs(tenon, file, "none")


def put(ending, part):
    return lambda tensors: tensors.update({QUERY + ending: part})


@pytest.mark.parametrize(
    ("scheme", "edit", "words"),
    [
        ("blocks", lambda tensors: tensors.pop(QUERY + "_scale_inv"), f"{QUERY} has no scales"),
        ("blocks", put("_scale_inv", np.ones((3, 3))), f"{QUERY}_scale_inv do not fit"),
        ("blocks", put("_scale_inv", ("U8", BYTES[:1])), f"{QUERY}_scale_inv has type U8"),
        ("blocks", put("_scale_inv", ("F8_E5M2", BYTES[:1])), "_scale_inv has type F8_E5M2"),
        ("blocks", put("_scale_inv", ("F8_E8M0", BYTES[:1])), "_scale_inv has type F8_E8M0"),
        ("blocks", put("", ("F8_E4M3", np.full((128, 128), 0x7F, np.uint8))), f"{QUERY} holds NaN"),
        ("channel", put("_zero_point", np.ones((128, 1))), f"{QUERY}_zero_point has no place"),
        ("modelopt nvfp4", put("_scale_2", [1, 2]), f"{QUERY}_scale_2 must be one number"),
        ("modelopt nvfp4", put("_scale", np.ones((128, 4))), f"{QUERY}_scale do not fit"),
        ("modelopt nvfp4", lambda tensors: tensors.pop(QUERY + "_scale_2"), f"{QUERY} has type U8"),
        ("compressed nvfp4", put("", np.ones((128, 128))), f"{QUERY} is there twice"),
    ],
)
def test_a_weight_whose_parts_are_wrong_is_named(cli, tmp_path, scheme, edit, words):
    folder, _ = write_pair(tmp_path, scheme, edit=edit)
    result = cli("run", folder, "hi", "--max-tokens", 1)
    assert result.returncode == 1 and words in result.stderr.decode()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "bitsandbytes"}, "quantized with bitsandbytes, which"),
        ({"quant_method": "mxfp4"}, "quantized with mxfp4, which"),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4_AWQ"}, "with modelopt NVFP4_AWQ, which"),
        (compressed(type="int"), "with compressed-tensors F, which"),
        (compressed(num_bits=4, group_size=32), "with compressed-tensors F, which"),
        (compressed() | {"transform_config": {"a": 1}}, "with compressed-tensors and transforms"),
        (compressed() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (FP8 | {"weight_block_size": [128, 0]}, "weight_block_size must be two positive numbers"),
    ],
)
def test_other_methods_are_refused_by_name(cli, tmp_path, settings, words):
    result = cli("check", write_folder("llama", tmp_path, quantization_config=settings))
    assert result.returncode == 1 and words in result.stderr.decode()


@pytest.mark.interop
def test_the_values_of_the_codes_are_those_of_torch():
    import torch

    for name, dtype in (("F8_E4M3", torch.float8_e4m3fn), ("F8_E5M2", torch.float8_e5m2)):
        values = torch.tensor(BYTES).view(dtype).float().numpy()
        finite = np.less(BYTES % 128, N_FINITE[name])
        assert (np.isfinite(values) == finite).all()
        assert (values[finite] == VALUES[name][finite]).all()


@pytest.mark.interop
@pytest.mark.parametrize("preset", ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "NVFP4"])
def test_a_model_that_compressed_tensors_wrote(tenon, tmp_path, preset):
    import torch
    from compressed_tensors import ModelCompressor, quantization
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM

    twin = write_folder("llama", tmp_path / "twin")
    folder = shutil.copytree(twin, tmp_path / "quantized")
    model = AutoModelForCausalLM.from_pretrained(twin, dtype=torch.float32).requires_grad_(False)
    plain = {name: values.clone().numpy() for name, values in model.state_dict().items()}
    config = quantization.QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)

    for name, module in model.named_modules():
        if hasattr(module, "weight_scale"):
            whole = getattr(module, "weight_global_scale", None)
            scales = torch.rand(module.weight_scale.shape, generator=torch.manual_seed(1)) + 1
            if whole is None:
                module.weight_scale.data = scales / 900
            else:
                module.weight_scale.data = (scales * 100).to(torch.float8_e4m3fn).float()
                whole.data = torch.tensor([3000.0])
            arguments = module.quantization_scheme.weights
            plain[name + ".weight"] = fake_quantize(
                module.weight, module.weight_scale, None, arguments, global_scale=whole
            ).numpy()

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    compressor.update_config(folder)
    stored = {name: values.contiguous() for name, values in model.state_dict().items()}
    save_file(stored, folder / "model.safetensors")
    write_safetensors(twin / "model.safetensors", plain)

    assert torch.float8_e4m3fn in {values.dtype for values in stored.values()}
    assert logprobs(tenon, folder, "auto") == logprobs(tenon, twin, "q8_0")


@pytest.mark.interop
def test_blocks_are_scaled_as_transformers_scales_them(tenon, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    make = fp8("F8_E4M3", "_scale_inv", (32, 64))
    settings = FP8 | {"weight_block_size": [32, 64], "dequantize": True}
    folder, twin = write_pair(tmp_path, (make, settings))
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    plain = {name: values.numpy() for name, values in model.state_dict().items()}
    write_safetensors(twin / "model.safetensors", plain)

    assert logprobs(tenon, folder, "auto") == logprobs(tenon, twin, "q8_0")
