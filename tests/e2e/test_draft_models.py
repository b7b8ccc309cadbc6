"""Second models and hidden states, as the model drafter and tests/abi/tapper.c use them."""

import json
import os
import random
import re
import shutil

import numpy as np
import pytest
from drafting import CROWDED, ask, ask_at_once, check, drafter_settings, serve, until_preempted

from support.random_models import N_VOCAB, write_folder

PROMPT = random.Random(0).choices(range(32, 127), k=70)
GREEDY = {"prompt": PROMPT, "max_tokens": 60, "ignore_eos": True}


def twin(model, **settings):
    """The target as its own drafter is never wrong, unless its pages hold something else."""
    return {"plugin": "model", "source": model, "min_confidence": 0} | settings


@pytest.mark.parametrize("name", ["llama", "mistral", "gpt2"])
def test_a_twin_is_always_right_also_after_a_cache_hit(tenon, tmp_path, name):
    model = write_folder(name, tmp_path)

    with serve(tenon, model, twin(model, chunk_tokens=16)) as daemon:
        for answer in (ask(daemon, GREEDY), ask(daemon, GREEDY)):
            assert answer.n_accepted >= 40
            assert answer.n_rejected == 0


def test_a_twin_is_right_again_after_each_draft_that_was_rejected(tenon, small_model):
    """Sampling makes the target stray now and then, and only that may cost a draft."""
    with serve(tenon, small_model, twin(small_model, tokens=1, chunk_tokens=100)) as daemon:
        answer = ask(daemon, GREEDY | {"temperature": 0.3, "seed": 1, "max_tokens": 200})

    scores = answer.choices[0]["logprobs"]
    pairs = zip(scores["token_logprobs"], scores["top_logprobs"], strict=True)
    n_strays = sum(logprob < max(top.values()) for logprob, top in pairs)
    assert 5 < answer.n_rejected <= n_strays < 150


@pytest.mark.parametrize("swap_mib", [0, 16])
def test_a_twin_is_always_right_under_preemption(tenon, small_model, swap_mib):
    drafter = twin(small_model, kv_tokens=1024)
    request = GREEDY | {"prompt": [PROMPT[i:] for i in range(4)], "max_tokens": 100}

    with serve(tenon, small_model, drafter, swap_mib=swap_mib, **CROWDED) as daemon:
        for _ in until_preempted(daemon):
            answer = ask(daemon, request)
            assert answer.n_accepted >= answer.n_tokens // 2
            assert answer.n_rejected == 0


def test_sequences_go_on_when_the_drafter_runs_out_of_pages(tenon, small_model):
    requests = {i: GREEDY | {"prompt": PROMPT[i:], "max_tokens": 100} for i in range(4)}

    with serve(tenon, small_model, twin(small_model, kv_tokens=128)) as daemon:
        answers = ask_at_once(daemon, requests).values()
        too_long = ask(daemon, GREEDY | {"prompt": PROMPT * 2})
        later = ask(daemon, GREEDY)
        assert "failed" not in daemon.log

    assert [(answer.n_tokens, answer.n_rejected) for answer in answers] == [(100, 0)] * 4
    assert (too_long.n_tokens, too_long.n_accepted) == (60, 0)
    assert later.n_accepted >= 40


def test_the_gap_after_a_cache_hit_is_closed_in_chunks(script, small_model):
    request = GREEDY | {"prompt": PROMPT * 10}
    script.say(*range(200, 250))

    with script.serve(small_model, **drafter_settings(twin(small_model))) as daemon:
        ask(daemon, request | {"max_tokens": 1})
        n_before = len(script.batches())
        assert ask(daemon, request).n_accepted >= 30

    rows = [n_rows for _, n_rows in script.batches()[n_before:]]
    assert sum(rows) > 700
    assert max(rows) == 64 + 2


def test_a_draft_model_may_pad_its_vocabulary_and_have_a_shorter_context(tenon, tmp_path):
    padded = write_folder("qwen3", tmp_path / "padded", vocab_size=N_VOCAB + 200)
    short = write_folder("gpt2", tmp_path / "short", n_positions=100, n_ctx=100)
    request = GREEDY | {"temperature": 5, "seed": 1}

    for target, draft in ((padded, short), (short, padded)):
        with serve(tenon, target, twin(draft)) as daemon:
            assert ask(daemon, request | {"max_tokens": 60 if target == padded else 30}).n_rejected
            assert "failed" not in daemon.log


def test_a_hub_name_is_found_in_the_cache(cli, smollm2):
    drafter = {"plugin": "model", "source": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    assert check(cli, smollm2, drafter, env=os.environ | {"HF_HUB_OFFLINE": "1"}).returncode == 0


def test_the_memory_plan_counts_a_second_model(cli, smollm2):
    def planned_mib(*drafters):
        done = check(cli, smollm2, *drafters)
        assert done.returncode == 0, done.stderr
        (line,) = re.findall(rb"memory .*", done.stdout)
        return sum(map(int, re.findall(rb"(\d+) MiB", line)))

    alone = planned_mib()
    half = planned_mib({"plugin": "model", "skip_layers": "0-14"})
    assert 1.4 * alone < half < 1.8 * alone < planned_mib(twin(smollm2)) <= 2 * alone + 3


def test_another_vocabulary_is_refused(cli, small_model, tmp_path):
    other = shutil.copytree(small_model, tmp_path / "other")
    tokenizer = json.loads((other / "tokenizer.json").read_text())
    tokenizer["model"]["vocab"] |= {"a": 98, "b": 97}
    (other / "tokenizer.json").write_text(json.dumps(tokenizer))

    done = check(cli, small_model, twin(other))
    assert done.returncode != 0
    assert (
        b"other does not have the vocabulary of the model that is served: token 97" in done.stderr
    )


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({}, "set source to a smaller model, or set skip_layers"),
        ({"source": "/no/such/model"}, "/no/such/model"),
        ({"skip_layers": 3}, "layer 3"),
        ({"skip_layers": "recurrent"}, "the model has no such layers"),
        ({"skip_layers": "recurrent", "source": "."}, "is for the target"),
        ({"skip_layers": "2-1"}, "skip_layers must be"),
        ({"skip_layers": [1.5]}, "skip_layers must be"),
        ({"skip_layers": [-1]}, "skip_layers must be"),
        ({"skip_layers": 1, "tokens": 0}, "tokens is '0', but it must be a whole number"),
        ({"skip_layers": 1, "min_confidence": "nan"}, "min_confidence is 'nan'"),
        ({"skip_layers": 1, "token": 3}, "token"),
    ],
)
def test_bad_settings_are_named(cli, small_model, settings, words):
    done = check(cli, small_model, {"plugin": "model"} | settings)
    assert done.returncode != 0
    assert words in done.stderr.decode()


def tap(tenon, model, layers, path, request, *others, **settings):
    """The tokens, and what the tapper saw of those before the last step."""
    tapper = {"plugin": "tapper", "layers": layers, "file": path, "norm": "model.norm.weight"}

    with serve(tenon, model, *others, tapper, **settings) as daemon:
        answer = ask(daemon, request)

    tokens = request["prompt"] + answer.choices[0]["token_ids"]
    rows = [json.loads(line) for line in path.read_text().splitlines()]
    assert len(rows) >= len(tokens) - 6
    assert [(row["position"], row["token"]) for row in rows] == list(enumerate(tokens[: len(rows)]))
    return answer, tokens[: len(rows) + 1], rows


def test_a_head_of_the_plugins_own_gets_the_targets_tokens_from_its_taps(
    tenon, small_model, tmp_path
):
    _, tokens, rows = tap(tenon, small_model, [0, 2], tmp_path / "plain", GREEDY)
    assert [row["best"] for row in rows[len(PROMPT) - 1 :]] == tokens[len(PROMPT) :]

    skipping = {"plugin": "model", "skip_layers": 1, "min_confidence": 0}
    answer, _, drafted_rows = tap(
        tenon, small_model, [0, 2], tmp_path / "drafted", GREEDY, skipping, step_tokens=13
    )
    assert min(answer.n_accepted, answer.n_rejected) > 0
    assert drafted_rows == rows[: len(drafted_rows)]


@pytest.mark.interop
def test_taps_are_the_hidden_states_of_transformers(tenon, smollm2, tmp_path):
    import torch
    from transformers import AutoModelForCausalLM

    layers = [0, 14, 29]
    request = {"prompt": [504, 3575, 282, 4649, 314] * 3, "max_tokens": 8, "ignore_eos": True}
    lookup = {"plugin": "lookup"}
    _, tokens, rows = tap(
        tenon, smollm2, layers, tmp_path / "taps", request, lookup, quantize="none", draft_tokens=3
    )

    # Its list of hidden states has the last one after the final norm, so ask the layers.
    model = AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    outputs = []
    for layer in layers:
        model.model.layers[layer].register_forward_hook(lambda _, __, out: outputs.append(out[0]))
    with torch.no_grad():
        model(torch.tensor([tokens[:-1]]))

    for i, output in enumerate(outputs):
        expected = output.numpy().reshape(len(rows), -1)
        found = np.array([row["taps"][i] for row in rows])
        errors = np.linalg.norm(found - expected, axis=1) / np.linalg.norm(expected, axis=1)
        print(f"layer {layers[i]}: worst relative error {errors.max():.5f}")
        assert errors.max() < 0.01
