"""Tokens and logprobs are the same with any drafter as with none."""

import json
import random

import jsonschema
import pytest
from api_client import user
from drafting import (
    CROWDED,
    NO_DRAFTS,
    THINK,
    ask,
    ask_at_once,
    ask_in_turn,
    assert_same,
    schema_format,
    serve,
    thinking_copy,
    until_preempted,
)

from support.daemon import Daemon
from support.random_models import write_gguf

LOOKUP = {"plugin": "lookup"}
GARBAGE = {"plugin": "garbage"}
BROKEN = {"plugin": "garbage", "length": 64, "out_of_range": 6, "fail_every": 5}

PERSON = {
    "type": "object",
    "properties": {"full_name": {"type": "string", "maxLength": 12}, "is_adult": {"enum": [True]}},
    "required": ["full_name", "is_adult"],
    "additionalProperties": False,
}
SEEDED = {"temperature": 0.8, "top_p": 0.95, "seed": 7}
PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "presence_penalty": 0.1}

COLOURS = {"prompt": "red green blue pink, red green blue pink, red green", "max_tokens": 16}
ADA = {"messages": user("Who was Ada Lovelace?"), "max_tokens": 48}
REAL_REQUESTS = {
    "greedy": COLOURS,
    "seeded": COLOURS | SEEDED,
    "penalties": COLOURS | PENALTIES | {"dry_multiplier": 0.3},
    "stop": COLOURS | {"stop": ["een bl"]},
    "grammar": ADA | SEEDED | {"response_format": schema_format(PERSON)},
    "thinking": ADA | THINK | {"thinking_budget": 6, "min_tokens": 14, "max_tokens": 14},
    "all": ADA | THINK | PENALTIES | {"thinking_budget": 6, "json_schema": PERSON},
}


@pytest.fixture(scope="module")
def real_model(any_real_model, tmp_path_factory):
    return thinking_copy(
        any_real_model, tmp_path_factory.mktemp("real"), "<gh_stars>", "<reponame>"
    )


@pytest.fixture(scope="module")
def real_answers(tenon, real_model):
    with serve(tenon, real_model, threads=2, **NO_DRAFTS) as daemon:
        answers = ask_in_turn(daemon, REAL_REQUESTS)

    assert assert_same(answers, answers) == (0, 0)
    return answers


def test_the_real_requests_reach_what_they_are_named_for(real_answers):
    choices = {name: answer.choices[0] for name, answer in real_answers.items()}
    assert choices["greedy"]["text"].startswith(choices["stop"]["text"] + "een bl")
    assert choices["penalties"]["text"] != choices["greedy"]["text"] != choices["seeded"]["text"]

    for name in ("thinking", "all"):
        assert choices[name]["message"]["reasoning_content"]
        assert choices[name]["message"]["content"]
    for name in ("grammar", "all"):
        jsonschema.validate(json.loads(choices[name]["message"]["content"]), PERSON)


def test_lookup_changes_nothing_on_a_real_model(tenon, real_model, real_answers):
    with serve(tenon, real_model, LOOKUP, threads=2, draft_tokens=8) as daemon:
        assert min(assert_same(ask_at_once(daemon, REAL_REQUESTS), real_answers)) > 0

        # Now each output is in the store, so drafts run through every part of it.
        again = ask_in_turn(daemon, REAL_REQUESTS)
        assert_same(again, real_answers)
        for name, answer in again.items():
            assert answer.n_accepted >= answer.n_tokens // 3, name


@pytest.mark.usefixtures("smollm2")
def test_skipped_layers_change_nothing_on_a_real_model(tenon, real_model, real_answers):
    drafter = {"plugin": "model", "skip_layers": "14-17", "tokens": 2}

    with serve(tenon, real_model, drafter, threads=2) as daemon:
        assert min(assert_same(ask_at_once(daemon, REAL_REQUESTS), real_answers)) > 0


def test_garbage_changes_nothing_on_a_real_model(tenon, real_model, real_answers):
    with serve(tenon, real_model, GARBAGE | {"length": 2}, threads=2) as daemon:
        _, n_rejected = assert_same(ask_at_once(daemon, REAL_REQUESTS), real_answers)
    assert n_rejected > 50


def prompt(seed, length=40):
    return random.Random(seed).choices(range(97, 110), k=length)


def long_request(number, **fields):
    return {"prompt": prompt(number), "max_tokens": 120, "ignore_eos": True} | fields


FEW_TOKENS = {"logit_bias": {str(token): 20 for token in b"abc "}}
REQUESTS = {
    "greedy": long_request(0),
    "seeded": long_request(1, **SEEDED, **FEW_TOKENS),
    "choices": long_request(2, **SEEDED, **FEW_TOKENS, n=3),
    "penalties": long_request(3, **PENALTIES, dry_multiplier=0.5),
    "stop": long_request(4, temperature=3, seed=1, **FEW_TOKENS, stop=["abc", "cba"]),
    "regex": long_request(5, **SEEDED, regex="(key[0-3]=(on|off);){12}", ignore_eos=False),
    "rollback": long_request(6, logit_bias={"97": 20, "98": 20}, repetition_detection={}),
    "echo": long_request(7, echo=True),
    "short": long_request(8, max_tokens=2),
}


@pytest.fixture(scope="module")
def answers(tenon, small_model):
    with serve(tenon, small_model, **NO_DRAFTS) as daemon:
        answers = ask_in_turn(daemon, REQUESTS)

    assert answers["stop"].choices[0]["finish_reason"] == "stop"
    assert answers["rollback"].n_tokens < 120
    return answers


@pytest.fixture(scope="module")
def drafters(tmp_path_factory):
    rounded = write_gguf("llama", tmp_path_factory.mktemp("draft") / "draft.gguf", "Q4_0")
    eager = {"plugin": "model", "tokens": 8, "min_confidence": 0}
    return {
        "lookup": [LOOKUP],
        "model": [eager | {"source": rounded}],
        "skipping": [eager | {"skip_layers": [1]}],
        "garbage": [GARBAGE | {"length": 8}],
        "broken": [BROKEN],
        "together": [BROKEN, LOOKUP, eager | {"source": rounded}],
    }


each_drafter = pytest.mark.parametrize(
    "name", ["lookup", "model", "skipping", "garbage", "broken", "together"]
)


@pytest.mark.parametrize("length", [0, 2, 4, 8])
@pytest.mark.parametrize("name", ["lookup", "model", "garbage"])
def test_no_draft_length_changes_anything(tenon, small_model, answers, drafters, name, length):
    requests = {key: REQUESTS[key] for key in ("greedy", "seeded")}

    with serve(tenon, small_model, *drafters[name], draft_tokens=length) as daemon:
        counts = assert_same(ask_in_turn(daemon, requests), answers)
    assert min(counts) > 0 if length > 0 else counts == (0, 0)


@each_drafter
@pytest.mark.parametrize("control", ["false", "true"])
def test_nothing_changes_in_a_batch(tenon, small_model, answers, drafters, name, control):
    with serve(tenon, small_model, *drafters[name], draft_control=control) as daemon:
        counts = assert_same(ask_at_once(daemon, REQUESTS), answers)
    assert control == "true" or min(counts) > 0


@each_drafter
@pytest.mark.parametrize("swap_mib", [0, 16])
def test_nothing_changes_under_preemption(tenon, small_model, answers, drafters, name, swap_mib):
    with serve(tenon, small_model, *drafters[name], swap_mib=swap_mib, **CROWDED) as daemon:
        for _ in until_preempted(daemon):
            assert min(assert_same(ask_at_once(daemon, REQUESTS), answers)) > 0


def test_lookup_drafts_unless_it_is_turned_off(tenon, small_model):
    request = long_request(0, logit_bias={"97": 100})

    with Daemon(tenon, small_model, threads=1, draft_control="false") as daemon:
        assert ask(daemon, request).n_accepted > 60
    with serve(tenon, small_model) as daemon:
        assert ask(daemon, request).n_accepted == 0


def test_lookup_recalls_no_output_from_under_another_salt(tenon, small_model):
    request = long_request(0, temperature=2, seed=1)

    with serve(tenon, small_model, LOOKUP) as daemon:
        first, other, same = (ask(daemon, request | {"cache_salt": salt}) for salt in "aba")
    assert first.n_accepted == other.n_accepted < 10
    assert same.n_accepted > 60
