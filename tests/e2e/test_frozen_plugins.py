"""The plugins of release 1.0, built from tests/abi/1.0 alone, at work in today's Tenon."""

import json
import os
import re
import shutil
import subprocess

import pytest
from generating import GREEDY, generate, refusal

from support.adapters import answer, write_peft
from support.daemon import Daemon
from support.random_models import write_folder
from support.system import ROOT

RELEASE = ROOT / "tests/abi/1.0"

# The fewest checks that each must pass, so that none passes by being skipped.
N_CHECKS = {"plain": 30, "relay": 100, "wary": 10, "digits": 10, "mirror": 7, "steady": 5}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("frozen")
    command = ["cc", "-fPIC", "-fvisibility=hidden", f"-I{RELEASE}"]
    subprocess.run([*command, "-c", RELEASE / "plugins/aged.c"], cwd=folder, check=True)

    for name in N_CHECKS:
        files = [RELEASE / f"plugins/{name}.c", "aged.o", "-o", f"{name}.so", "-lm", "-ldl"]
        subprocess.run([*command, "-shared", *files], cwd=folder, check=True)
    return folder


def relaying(tenon, backend):
    return os.environ | {"TENON_REAL_BACKEND": str(tenon.parent / f"tenon-plugins/{backend}.so")}


@pytest.fixture(scope="module")
def daemon(tenon, folder, small_model):
    """A backend, a processor, a grammar and a drafter at once."""
    with Daemon(
        tenon,
        small_model,
        plugin_path=folder,
        backend="plain",
        processors="[wary, digits]",
        drafters="[{plugin: mirror, tap: 1}]",
        draft_control="false",
    ) as daemon:
        yield daemon


def write_trace(path):
    """Three requests a second."""
    request = {"input_length": 100, "output_length": 10}
    lines = [json.dumps(request | {"timestamp": i * 333, "hash_ids": [i]}) for i in range(120)]
    path.write_text("\n".join(lines))
    return path


def count_drafts(daemon):
    reply = daemon.complete(**GREEDY | {"prompt": "Hello", "max_tokens": 21, "ignore_eos": True})
    details = reply["usage"]["completion_tokens_details"]
    return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]


@pytest.mark.parametrize("name", N_CHECKS)
def test_each_passes_verification(cli, tenon, folder, small_model, name):
    options = ["--model", small_model] if name in ("mirror", "wary") else []
    done = cli("plugins", "verify", folder / f"{name}.so", *options, env=relaying(tenon, "cpu"))

    assert done.returncode == 0, done.stdout.decode()
    assert int(re.search(rb"(\d+) passed", done.stdout)[1]) >= N_CHECKS[name]


def test_the_backend_computes_what_the_cpu_backend_does(tenon, daemon, small_model):
    request = {"prompt": list(range(60, 100)), "echo": True, "logprobs": 1, "max_tokens": 0}

    with Daemon(tenon, small_model, backend="cpu", quantize="none", threads=1) as cpu:
        ours, theirs = (it.complete(**request)["choices"][0]["logprobs"] for it in (daemon, cpu))
    assert ours["token_logprobs"][1:] == pytest.approx(theirs["token_logprobs"][1:], abs=0.02)


def test_the_processor_masks_biases_edits_forces_rolls_back_and_stops(daemon):
    fields = {"logit_bias": {ord("z"): 100, ord("a"): 70, ord("b"): 40}, "max_tokens": 8}
    choice = generate(daemon, **fields, wary=True)

    assert generate(daemon, **fields)["text"] == "z" * 8
    assert (choice["text"], choice["stop_reason"]) == ("bcfbb", "enough")
    assert "`wary`" in refusal(daemon, wary=3)


def test_the_grammar_constrains_the_output(daemon):
    choice = generate(daemon, digits=6, temperature=1, seed=1)

    assert re.fullmatch("[0-9]{6}", choice["text"]) and choice["finish_reason"] == "stop"
    assert "`digits`" in refusal(daemon, digits=0)


def test_the_drafter_runs_its_program_on_the_backend(daemon):
    accepted, rejected = count_drafts(daemon)

    assert accepted >= 9 and rejected == 0
    assert "mirror: it is as slow as its target" in daemon.log


@pytest.mark.parametrize("name", ["gpt2", "gemma3", "qwen3.5-moe"])
def test_todays_backend_runs_the_drafters_program_of_every_op(tenon, folder, tmp_path, name):
    settings = {"plugin_path": folder, "drafters": "[mirror]", "draft_control": "false"}

    with Daemon(tenon, write_folder(name, tmp_path), backend="cpu", threads=1, **settings) as it:
        accepted, rejected = count_drafts(it)
    assert accepted >= 9 and rejected == 0


def test_a_hybrid_model_and_its_adapter_need_nothing_newer_of_a_backend(tenon, folder, tmp_path):
    model = write_folder("qwen3.5-moe", tmp_path / "model")
    adapter = write_peft("qwen3.5-moe", tmp_path / "adapter", target_modules=["q_proj"])
    settings = {"plugin_path": folder, "adapters": f"[{{name: a, source: {adapter}}}]"}
    env, answers = relaying(tenon, "cpu"), {}

    for backend in ("relay", "cpu"):
        with Daemon(tenon, model, backend=backend, threads=1, env=env, **settings) as daemon:
            answers[backend] = answer(daemon), answer(daemon, adapter="a")

    assert answers["relay"] == answers["cpu"]
    assert answers["cpu"][0] != answers["cpu"][1]


def test_the_backends_peaks_are_reported(cli, tenon, folder, small_model):
    options = ["--set", f"plugin_path={folder}", "--set", "backend=relay", "--set", "threads=1"]
    options += ["--only=decode", "--ms=0", "--json"]
    peaks = json.loads(cli("bench", small_model, *options, env=relaying(tenon, "cpu")).stdout)[
        "peaks"
    ]

    assert (peaks["read_bytes"], peaks["float_operations"]) == (111e9, 333e9)


def test_the_backend_picks_and_keeps_time_in_a_replay(cli, tenon, folder, tmp_path):
    def replay(*options, real="sim"):
        return cli("replay", trace, "--json", *options, env=relaying(tenon, real))

    trace = write_trace(tmp_path / "trace.jsonl")
    shutil.copy(folder / "relay.so", tmp_path / "sim.so")
    relayed = ["--set", f"plugin_path={tmp_path}"]
    ours, theirs = (json.loads(replay(*o).stdout) | {"wall_time_ms": 0} for o in (relayed, []))

    assert ours == theirs and ours["completed_requests"] == 120
    assert b"lacks tenon.timing/1" in replay(*relayed, real="cpu").stderr


def test_the_planner_sizes_a_fleet(cli, folder, tmp_path):
    """The eight workers become three at the first tick."""
    options = ["--set", f"plugin_path={folder}", "--set", "planner=steady", "--set", "workers=8"]
    report = json.loads(cli("replay", write_trace(tmp_path / "t.jsonl"), "--json", *options).stdout)
    expected = 8 * 10 + 3 * (report["duration_ms"] / 1000 - 10)

    assert report["decode_worker_seconds"] == pytest.approx(expected, abs=0.5)
