"""The backends, and the conformance suite, read every stored type as the gguf package does."""

import os
import subprocess

import numpy as np
import pytest
from gguf import GGML_QUANT_SIZES, GGMLQuantizationType
from gguf.quants import dequantize

ROWS = 37
COLUMNS = 768

FLOAT_TYPES = ["F32", "F16", "BF16"]
K_TYPES = ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
TYPES = [
    *FLOAT_TYPES,
    *K_TYPES,
    "Q8_0",
    "Q4_0",
    "Q4_1",
    "Q5_0",
    "Q5_1",
    "IQ4_NL",
    "IQ4_XS",
    "MXFP4",
]


def random_matrix(kind, limit=1e12):
    """Random bytes, but no block that decodes to something huge or not finite."""
    block_columns, block_bytes = GGML_QUANT_SIZES[kind]
    n_blocks = ROWS * COLUMNS // block_columns
    blocks = np.random.default_rng(kind).integers(0, 256, (10 * n_blocks, block_bytes), np.uint8)

    with np.errstate(all="ignore"):
        is_tame = (np.abs(dequantize(blocks, kind)) < limit).all(axis=1)
    return blocks[is_tame][:n_blocks].reshape(ROWS, -1)


def rounded(x):
    """As the CPU rounds the input of a product with quantized weights."""
    units = x.reshape(-1, 32)
    largest = np.abs(units).max(axis=1, keepdims=True)
    limit = np.float32(127)
    return (np.rint(units * (limit / largest)) * (largest / limit)).reshape(x.shape)


def probe(tenon, backend, kind, stored, **env):
    """The weights by EMBED, x, LINEAR of x, and the suite's weights. `make check` builds it."""
    command = ["tests/unit/backend_probe", backend, str(kind.value), str(ROWS), str(COLUMNS)]
    output = subprocess.check_output(
        command, input=stored.tobytes(), env=os.environ | env, cwd=tenon.parent
    )
    ends = np.cumsum([ROWS * COLUMNS, ROWS * COLUMNS, ROWS * ROWS])
    return [part.reshape(ROWS, -1) for part in np.split(np.frombuffer(output, np.float32), ends)]


@pytest.mark.parametrize("kernels", ["", "portable"])
@pytest.mark.parametrize("name", TYPES)
def test_the_cpu_agrees_with_the_gguf_package(tenon, name, kernels):
    kind = GGMLQuantizationType[name]
    stored = random_matrix(kind)
    weights = dequantize(stored, kind)

    embedded, x, product, decoded = probe(
        tenon, "tenon-plugins/cpu.so", kind, stored, TENON_CPU_KERNELS=kernels
    )
    assert np.array_equal(embedded, weights)
    assert np.array_equal(decoded, weights)

    # What is left is the rounding of float32 sums.
    x = (x if name in FLOAT_TYPES else rounded(x)).astype(np.float64)
    assert (np.abs(product - x @ weights.T) <= 1e-6 * np.abs(x) @ np.abs(weights.T)).all()


@pytest.mark.parametrize("name", TYPES)
def test_the_gpu_kernels_agree_with_the_gguf_package(tenon, name):
    kind = GGMLQuantizationType[name]
    stored = random_matrix(kind, limit=6e4)
    weights = dequantize(stored, kind)

    embedded, x, product, _ = probe(tenon, "test-plugins/gpu/emulated.so", kind, stored)

    # These are kept as F16s, with a scale for each channel.
    steps = {"F32": 2.0**-22, "BF16": 2.0**-39, "MXFP4": 2.0**-126}.get(name, 0)
    assert (np.abs(embedded - weights) <= steps * np.abs(weights).max(axis=1, keepdims=True)).all()

    # Both sides of a product are rounded to F16.
    x = x.astype(np.float64)
    assert (np.abs(product - x @ weights.T) <= 2.0**-11 * np.abs(x) @ np.abs(weights.T)).all()
