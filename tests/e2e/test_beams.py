"""Beam search, and the logit dump."""

import json
import math

import pytest
from api_client import CHAT, COMPLETIONS, post, stream, user

from support.daemon import Daemon

SEARCH = {"use_beam_search": True, "n": 4, "max_tokens": 12, "return_token_ids": True}


@pytest.fixture(scope="module")
def daemon(tenon, small_model):
    with Daemon(tenon, small_model) as daemon:
        yield daemon


def lines(reply):
    return [choice["token_ids"] for choice in reply["choices"]]


def test_beams_are_distinct_and_ranked_by_their_true_logprobs(daemon):
    prompt = list(range(40, 90))
    reply = daemon.complete(prompt=prompt, logprobs=2, ignore_eos=True, **SEARCH)
    assert len(set(map(tuple, lines(reply)))) == 4
    assert reply["usage"]["completion_tokens"] == 48

    scores = [choice["logprobs"]["token_logprobs"] for choice in reply["choices"]]
    assert list(map(sum, scores)) == sorted(map(sum, scores), reverse=True)
    for line, expected in zip(lines(reply), scores, strict=True):
        scored = daemon.complete(prompt=prompt + line, max_tokens=0, echo=True, logprobs=0)
        assert scored["choices"][0]["logprobs"]["token_logprobs"][-12:] == expected


def test_one_beam_is_greedy(daemon):
    request = SEARCH | {"prompt": "once", "n": 1}
    greedy = daemon.complete(**request | {"use_beam_search": False, "temperature": 0})
    assert lines(daemon.complete(**request)) == lines(greedy)


def test_a_search_is_the_same_streamed_batched_and_with_one_slot(tenon, small_model, daemon):
    whole = post(daemon, CHAT, messages=user("hi"), **SEARCH)
    texts = [""] * 4
    for chunk in stream(daemon, CHAT, messages=user("hi"), **SEARCH):
        texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["delta"].get("content") or ""
    assert texts == [choice["message"]["content"] for choice in whole["choices"]]

    prompts = ["a" * 40, "b"]
    alone = [line for prompt in prompts for line in lines(daemon.complete(prompt=prompt, **SEARCH))]
    assert lines(daemon.complete(prompt=prompts, **SEARCH)) == alone
    with Daemon(
        tenon, small_model, max_running=1, queue=0, kv_tokens=64, prefix_cache="no"
    ) as tight:
        assert lines(tight.complete(prompt=prompts, **SEARCH)) == alone


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 17}, "n"),
        ({"max_tokens": 0}, "use_beam_search"),
        ({"echo": True, "logprobs": 0}, "use_beam_search"),
        ({"length_penalty": 1000}, "length_penalty"),
        ({"length_penalty": 2, "use_beam_search": False}, "length_penalty"),
    ],
)
def test_what_a_search_cannot_do_is_refused_by_name(daemon, fields, param):
    status, reply = daemon.request(COMPLETIONS, SEARCH | {"prompt": "a"} | fields)
    assert (status, reply["error"]["param"]) == (400, param)


@pytest.mark.interop
def test_beams_are_those_of_transformers(tenon, smollm2):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model = AutoModelForCausalLM.from_pretrained(smollm2, dtype=torch.float32)
    tokenizer = AutoTokenizer.from_pretrained(smollm2)
    chat = user("What is the capital of France?")
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)

    with Daemon(tenon, smollm2, quantize="none") as daemon:
        for penalty in (0.0, 1.0, 2.0):
            options = {"num_beams": 4, "num_return_sequences": 4, "max_new_tokens": 12}
            found = model.generate(torch.tensor([prompt]), length_penalty=penalty, **options)
            rows = [row[len(prompt) :] for row in found.tolist()]
            end = tokenizer.eos_token_id
            expected = [row[: row.index(end) + 1] if end in row else row for row in rows]
            assert (
                lines(daemon.complete(prompt=prompt, length_penalty=penalty, **SEARCH)) == expected
            )


def test_the_logit_dump_shows_each_pick_before_and_after(tenon, small_model, tmp_path):
    path = tmp_path / "dump.jsonl"
    request = {"top_k": 3, "temperature": 0.5, "logprobs": 10, "max_tokens": 5, "ignore_eos": True}
    with Daemon(tenon, small_model, logit_dump=path, name='a "name"') as daemon:
        choice = daemon.complete(prompt="a", return_token_ids=True, **request)["choices"][0]

    picks = [json.loads(line) for line in path.read_text().splitlines()]
    assert [pick["picked"] for pick in picks] == choice["token_ids"]
    for position, pick in enumerate(picks):
        assert (pick["model"], pick["session"], pick["position"]) == ('a "name"', 1, position)
        before = [candidate["logprob"] for candidate in pick["before"]]
        assert before == pytest.approx(list(choice["logprobs"]["top_logprobs"][position].values()))

        log_total = math.log(sum(math.exp(2 * logprob) for logprob in before[:3]))
        after = [candidate["logprob"] for candidate in pick["after"]]
        assert after == pytest.approx([2 * logprob - log_total for logprob in before[:3]], abs=1e-4)


def test_a_logit_dump_that_cannot_be_opened_is_a_bad_setting(cli, small_model, tmp_path):
    done = cli("run", small_model, "hi", "--set", f"logit_dump={tmp_path}/missing/dump")
    assert done.returncode == 2
    assert b"logit_dump: cannot open" in done.stderr
