"""`tenon bench` counts the work that a model takes. Nothing here depends on how fast it is."""

import json

import pytest

from support.cluster import write_secret
from support.random_models import CONTEXT, N_VOCAB, write_folder, write_gguf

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


@pytest.fixture
def bench(cli, site):
    """On a backend that spends no time on measuring its limits."""

    def run(model, *options):
        site.configure({"source": model, "quantize": "none", "step_tokens": 16})
        result = cli("bench", "-c", site.file, *options, env=site.env)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def work(bench, model, *names):
    options = [f"--only={name}" for name in names]
    report = json.loads(bench(model, *options, "--depth=100", "--ms=0", "--json"))
    return {test["name"]: test for test in report["tests"]}


def test_a_stages_configuration_times_the_whole_model(bench, model, tmp_path):
    def run(*options):
        [test] = json.loads(bench(model, *options, "--only=decode", "--ms=0", "--json"))["tests"]
        return test["read_bytes"]

    secret = write_secret(tmp_path / "secret")
    assert run("--set=layers=2-2", f"--set=cluster_secret_file={secret}") == run()


def test_an_expert_counts_only_when_it_is_read(bench, tmp_path):
    names = ["decode", "verify-2", "verify-4"]
    few, many = (
        work(bench, write_folder("qwen3-moe", tmp_path / f"{n}", num_experts_per_tok=n), *names)
        for n in (1, 3)
    )
    expert = 3 * 3 * 128 * 64  # of all layers

    def more(test, figure):
        return many[test][figure] - few[test][figure]

    assert more("decode", "read_bytes") == pytest.approx(2 * expert * 4)
    assert more("verify-4", "float_operations") == pytest.approx(4 * 2 * expert * 2)

    # Two rows read on average 2 - 1/8 of the 8 experts if each chooses one, and else 6 - 9/8.
    assert more("verify-2", "read_bytes") == pytest.approx(3 * expert * 4)


@pytest.mark.parametrize(
    ("recipe", "n_full_layers"), [("qwen3.5", 1), ("gemma3", 1), ("mistral", 0)]
)
def test_only_full_attention_costs_more_at_depth(bench, tmp_path, recipe, n_full_layers):
    model = write_folder(recipe, tmp_path / "m", max_position_embeddings=128)
    tests = work(bench, model, "prefill", "decode", "verify-8", "streams-16", "deep-decode")
    token_bytes = n_full_layers * 2 * 2 * 64 * 2
    assert tests["deep-decode"]["read_bytes"] - tests["decode"]["read_bytes"] == 36 * token_bytes

    profile = tmp_path / "profile.json"
    bench(model, "--profile", profile)
    assert json.loads(profile.read_text())["kv_bytes_per_token"] == max(token_bytes, 1)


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
