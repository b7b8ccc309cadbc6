"""`tenon bench` counts the work that a model takes. Nothing here depends on how fast it is."""

import json

import pytest

from support.random_models import CONTEXT, N_VOCAB, write_gguf

# The random Llama: 3 layers of width 128, with 4 heads and 2 KV heads of 32, and 192 in the MLP.
ATTENTION_WEIGHTS = 128 * (128 + 64 + 64 + 128)
LAYER_WEIGHTS = ATTENTION_WEIGHTS + 3 * 128 * 192
WEIGHTS = 3 * LAYER_WEIGHTS + N_VOCAB * 128
KV_PER_TOKEN = 3 * 2 * 2 * 32


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf("llama", tmp_path_factory.mktemp("bench") / "model.gguf", "Q8_0")


@pytest.mark.parametrize(("kv_type", "kv_bytes"), [("f16", 2), ("q8_0", 34 / 32)])
def test_each_result_is_a_share_of_the_measured_limits(cli, model, kv_type, kv_bytes):
    settings = ["--set", "backend=cpu", "--set", f"kv_type={kv_type}"]
    report = json.loads(cli("bench", model, *settings, "--ms", "0", "--json").stdout)
    peaks, tests = report["peaks"], {test["name"]: test for test in report["tests"]}

    assert (tests["prefill"]["tokens"], tests["streams-16"]["tokens"]) == (512, 16)
    assert tests["deep-prefill"]["depth"] == CONTEXT - 512
    assert tests["verify-4"]["int8_operations"] == 4 * 2 * WEIGHTS

    deep = tests["deep-decode"]
    assert deep["read_bytes"] == WEIGHTS * 34 / 32 + CONTEXT * KV_PER_TOKEN * kv_bytes
    assert deep["int8_operations"] == 2 * WEIGHTS
    assert deep["float_operations"] == 2 * 3 * 4 * (32 + 32) * CONTEXT

    for test in tests.values():
        rate = test["read_bytes"] / test["seconds"]
        assert test["memory_share"] == pytest.approx(rate / peaks["read_bytes"])
        assert test["tokens_per_second"] == pytest.approx(test["tokens"] / test["seconds"])
    if peaks["int8_operations"]:
        least = sum(deep[kind] / peaks[kind] for kind in ["int8_operations", "float_operations"])
        assert deep["arithmetic_share"] == pytest.approx(least / deep["seconds"])


def test_a_backend_that_cannot_measure_its_limits_gets_no_shares(cli, tenon, model):
    settings = [
        "--set",
        "backend=emulated",
        "--set",
        f"plugin_path={tenon.parent}/test-plugins/gpu",
    ]
    options = ["--only", "deep-decode", "--depth", "20", "--ms", "0"]
    lines = cli("bench", model, *settings, *options).stdout.decode().splitlines()

    assert lines[1] == "memory  not measured by this backend"
    row = lines[-1].split()
    assert row[:3] + row[-2:] == ["deep-decode", "1", "20", "-", "-"]


@pytest.mark.parametrize(
    ("option", "words"),
    [
        (["--only", "fast"], "no test named fast"),
        (["--depth", "-1"], "--depth is -1"),
        (["--ms", "1s"], "--ms is 1s"),
        (["--set", "kv_type=q4_0"], "must be f16 or q8_0"),
    ],
)
def test_bad_options_are_refused_by_name(cli, model, option, words):
    result = cli("bench", model, *option)
    assert result.returncode == 2
    assert words in result.stderr.decode()
