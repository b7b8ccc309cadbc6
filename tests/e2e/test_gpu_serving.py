"""The daemon on the GPU backends' kernels and host code, in the emulator. -s shows differences."""

import os
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from drafting import drafter_settings

from support.adapters import command, write_peft
from support.daemon import Daemon
from support.observe import Metrics
from support.random_models import EOS, write_folder, write_gguf

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 0.03
SMALL = {"context": 512, "kv_tokens": 2048, "drafters": "[]", "quantize": "none"}


def serve(tenon, model, *, program=None, emulate="", backend="emulated", **settings):
    return Daemon(
        program or tenon,
        model,
        env=os.environ | {"TENON_EMULATE": emulate},
        backend=backend,
        plugin_path=tenon.parent / "test-plugins" / "gpu",
        **SMALL | settings,
    )


def random_prompt(seed, length):
    return random.Random(seed).choices(range(32, 127), k=length)


def scores(daemon, prompt, **fields):
    """For each position, the logprobs of the next token and of the best."""
    reply = daemon.complete(prompt=prompt, max_tokens=0, echo=True, logprobs=1, **fields)
    logprobs = reply["choices"][0]["logprobs"]
    tops = [max(top.values()) for top in logprobs["top_logprobs"][1:]]
    return np.column_stack([logprobs["token_logprobs"][1:], tops])


def largest_difference(tenon, model, prompt, **settings):
    with (
        serve(tenon, model, **settings) as gpu,
        serve(tenon, model, backend="cpu", **settings) as cpu,
    ):
        difference = np.abs(scores(gpu, prompt) - scores(cpu, prompt)).max()
    print(f"\n{model.name}: {difference:.4f}")
    return difference


@pytest.mark.parametrize("name", ["llama", "llama-odd-widths", "mistral", "qwen2", "qwen3", "gpt2"])
def test_logprobs_match_those_of_the_cpu(tenon, tmp_path, name):
    model = write_folder(name, tmp_path / name)
    assert largest_difference(tenon, model, random_prompt(0, 70)) < TOLERANCE


@pytest.mark.parametrize("name", ["qwen3.5-moe", "qwen3-moe", "gemma3", "gemma3-vision"])
def test_so_do_those_of_models_with_states_experts_and_windows(tenon, tmp_path, name):
    """The prompt is longer than the windows, and the last model's heads are 256 wide."""
    model = write_folder(name, tmp_path / name)
    assert largest_difference(tenon, model, random_prompt(0, 45)) < TOLERANCE


@pytest.mark.interop
def test_a_real_model_matches_the_cpu_too(tenon, smollm2):
    prompt = "The capital of France is Paris, and the capital of Italy is Rome."
    assert largest_difference(tenon, smollm2, prompt) < TOLERANCE


def answers(daemon, prompts, **fields):
    fields = {"max_tokens": 20, "logprobs": 2, "seed": 3, "ignore_eos": True} | fields
    choices = daemon.complete(prompt=prompts, return_token_ids=True, **fields)["choices"]
    return [(one["token_ids"], one["finish_reason"], one["logprobs"]) for one in choices]


def test_batches_chunks_the_cache_and_drafts_change_no_bit(tenon, tmp_path):
    model = write_gguf("qwen3", tmp_path / "model.gguf", "Q4_0")
    prompts = [random_prompt(i, n) for i, n in enumerate([1, 31, 33])] + [[65, 66, 67] * 25]

    with serve(tenon, model, max_running=1, prefix_cache="false", run_ahead="false") as daemon:
        alone = answers(daemon, prompts, max_tokens=8)

    way = {"emulate": "warp64 reverse", "step_tokens": 37, "drafters": "[{plugin: lookup}]"}
    with serve(tenon, model, **way) as daemon:
        assert answers(daemon, prompts, max_tokens=8) == alone
        assert answers(daemon, prompts, max_tokens=8) == alone


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("qwen3.5-moe", {"num_hidden_layers": 2}),
        ("gemma3", {"num_hidden_layers": 2, "sliding_window_pattern": 2}),
    ],
)
def test_states_experts_and_windows_are_as_exact(tenon, tmp_path, name, changes):
    """Kept to two tokens, the output is often drafted, and the drafts are often wrong."""
    model = write_folder(name, tmp_path / name, **changes)
    prompts = [[65, 66, 66, 65] * n for n in (1, 16)]
    fields = {"max_tokens": 10, "logit_bias": {"65": 100, "66": 100}, "temperature": 2}

    with serve(tenon, model, max_running=1, prefix_cache="false", run_ahead="false") as daemon:
        alone = answers(daemon, prompts, **fields)
        unbiased = answers(daemon, prompts[:1], max_tokens=6)

    # A step that needs a plugin, as biases do, does not run ahead.
    with serve(tenon, model, emulate="eager") as daemon:
        assert answers(daemon, prompts[:1], max_tokens=6) == unbiased
        assert Metrics(daemon.url).value("tenon_steps_ahead_total") > 0

    way = {"emulate": "warp64 reverse", "step_tokens": 37} | drafter_settings({"plugin": "lookup"})
    with serve(tenon, model, **way) as daemon:
        assert answers(daemon, prompts, **fields) == alone
        assert answers(daemon, prompts, **fields) == alone
        count = Metrics(daemon.url).value

    assert count("tenon_drafts_verified_total") > count("tenon_drafts_accepted_total") > 0
    assert count("tenon_cached_tokens_total") > 0


def test_a_batch_mixes_adapters_as_the_cpu_does(tenon, small_model, tmp_path):
    prompt = random_prompt(0, 20)
    names = ["", "first", "second"]
    for name in names[1:]:
        write_peft("llama", tmp_path / name, seed=name)

    def alone_and_together(**settings):
        with serve(tenon, small_model, adapter_dir=tmp_path, **settings) as daemon:
            for name in names[1:]:
                command(daemon, "promote", name=name)

            def run(name):
                return scores(daemon, prompt, adapter=name)

            with ThreadPoolExecutor(len(names)) as pool:
                return np.array([run(name) for name in names]), list(pool.map(run, names))

    alone, together = alone_and_together()
    expected, _ = alone_and_together(backend="cpu")

    assert np.array_equal(alone, together)
    assert np.abs(alone - expected).max() < TOLERANCE
    assert (np.abs(alone - np.roll(alone, 1, axis=0)).max(axis=(1, 2)) > 10 * TOLERANCE).all()


def test_masks_and_biases_reach_the_devices_pick(tenon, small_model):
    with serve(tenon, small_model) as daemon:
        ((ids, _, _),) = answers(daemon, [[65]], max_tokens=4, logit_bias={"90": 100})
        assert ids == [90] * 4

        # The end of the text is all but certain, once min_tokens no longer masks it.
        fields = {"logit_bias": {str(EOS): 100}, "min_tokens": 3, "ignore_eos": False}
        ((ids, reason, _),) = answers(daemon, [[65]], **fields)
        assert (ids.index(EOS), reason) == (3, "stop")


def decode_with_early_ends(tenon, model, **settings):
    """The first two of a batch draw a stop token, when the step after is already on the device."""
    prompts = [random_prompt(i, 28) for i in range(3)]

    with serve(tenon, model, **settings) as daemon:
        whole = answers(daemon, prompts)
        cut = answers(daemon, prompts, stop_token_ids=[whole[0][0][5], whole[1][0][11]])
        n_ahead = Metrics(daemon.url).value("tenon_steps_ahead_total")

    return (whole, cut), n_ahead


@pytest.fixture(scope="module")
def plain(tenon, small_model):
    output, n_ahead = decode_with_early_ends(tenon, small_model, run_ahead="false")
    assert n_ahead == 0
    assert [reason for _, reason, _ in output[1]] == ["stop", "stop", "length"]
    return output


@pytest.mark.parametrize("emulate", ["", "eager"])
def test_pipelined_and_plain_decode_give_the_same_output(tenon, small_model, plain, emulate):
    """Only an eager device has run the next step by the time that the host reads this one."""
    output, n_ahead = decode_with_early_ends(tenon, small_model, emulate=emulate)
    assert output == plain
    assert n_ahead >= 30


def test_that_comparison_sees_a_fault_in_dropping_run_ahead_tokens(
    tenon, small_model, plain, tmp_path
):
    """The fault: a dropped row's pick is not stepped over, and so goes to the next sequence."""
    source = (ROOT / "core/sched/step.c").read_text()
    right = "if (entry->sequence)\n"
    assert source.count(right) == 1
    (tmp_path / "step.c").write_text(source.replace(right, "if (!entry->sequence) continue;\n"))

    recipe = "faulty: ; $(COMPILE) $(FAULT) $(tenon_OBJECTS) $(tenon_LDADD) $(LIBS) -o $(OUT)"
    variables = [f"FAULT={tmp_path}/step.c", f"OUT={tmp_path}/tenon"]
    subprocess.run(
        ["make", "-sC", tenon.parent, "--eval", recipe, "faulty", *variables], check=True
    )
    (tmp_path / "tenon-plugins").symlink_to(tenon.parent / "tenon-plugins")

    output, _ = decode_with_early_ends(tenon, small_model, program=tmp_path / "tenon")
    assert output[0] == plain[0]
    assert output[1] != plain[1]


def test_a_lost_device_is_a_pause_in_the_answer(tenon, small_model):
    prompts = [random_prompt(0, 5)]
    with serve(tenon, small_model) as daemon:
        expected = answers(daemon, prompts)

    with serve(tenon, small_model, emulate="lose=15") as daemon:
        assert answers(daemon, prompts) == expected
        assert "the emulated device was lost" in daemon.log


def test_the_pool_is_sized_from_the_free_memory_of_the_chosen_card(cli, tenon, tmp_path):
    model = write_folder("llama", tmp_path / "model", max_position_embeddings=1 << 20)
    config = tmp_path / "tenon.yaml"
    config.write_text(
        f"plugin_path: [{tenon.parent}/test-plugins/gpu]\n"
        f"models: [{{source: {model}, backend: emulated, device: 1, context: 65536}}]\n"
    )

    done = cli("check", "-c", config)
    assert done.returncode == 0, done.stderr
    assert b"device   GPU 1" in done.stdout

    # The card has 1,024 MiB, of which an eighth is left to the driver.
    weights, scratch, pool = map(int, re.findall(rb"(\d+) MiB", done.stdout))
    assert pool == pytest.approx(0.9 * (896 - weights - scratch), abs=2)
