"""Awkward output on the wire. A scripted backend speaks through a tokenizer of single bytes."""

import json

import openai
import pytest
from api_client import CHAT, COMPLETIONS, Connection, post, sdk, stream, token_counts, user

from support.random_models import EOS, MERGES, N_VOCAB, write_folder

IM_START = N_VOCAB - 2
PROMPTS = {CHAT: {"messages": user("?")}, COMPLETIONS: {"prompt": "?"}}

both_routes = pytest.mark.parametrize("path", [CHAT, COMPLETIONS])


@pytest.fixture(scope="module", params=[[], [{"plugin": "lookup"}]], ids=["plain", "drafting"])
def daemon(request, module_script, tmp_path_factory):
    """With no cache, a request's counts of tokens are the same each time."""
    folder = tmp_path_factory.mktemp("model")
    model = {"source": str(write_folder("llama", folder)), "drafters": request.param}
    (folder / "tenon.yaml").write_text(json.dumps({"models": [model]}))
    with module_script.serve("-c", folder / "tenon.yaml", prefix_cache="no") as daemon:
        yield daemon


@pytest.fixture
def say(module_script):
    return module_script.say


def text_of(choice):
    return (
        choice["text"]
        if "text" in choice
        else choice.get("message", choice.get("delta"))["content"]
    )


def generate(daemon, path, **fields):
    """The text, the finish reason and the count of tokens, which a stream must agree with."""
    request = PROMPTS[path] | {"temperature": 0, "max_tokens": 50} | fields
    whole = post(daemon, path, **request)
    *chunks, last = stream(daemon, path, **request, stream_options={"include_usage": True})

    [choice] = whole["choices"]
    parts = [chunk["choices"][0] for chunk in chunks]
    assert "".join(map(text_of, parts)) == text_of(choice)
    assert [part["finish_reason"] for part in parts if part["finish_reason"]] == [
        choice["finish_reason"]
    ]
    assert token_counts(last["usage"]) == token_counts(whole["usage"])
    return text_of(choice), choice["finish_reason"], whole["usage"]["completion_tokens"]


@both_routes
def test_a_character_split_over_tokens_arrives_whole(daemon, say, path):
    say(*"𠜎🦩龘".encode(), EOS)
    assert generate(daemon, path) == ("𠜎🦩龘", "stop", 12)
    assert generate(daemon, path, max_tokens=6) == ("𠜎\ufffd", "length", 6)


def test_a_stray_byte_is_replaced_in_text_and_true_in_logprobs(daemon, say):
    say(65, 0x85, 66, EOS)
    assert generate(daemon, CHAT, logprobs=True) == ("A\ufffdB", "stop", 4)

    [choice] = post(daemon, CHAT, **PROMPTS[CHAT], logprobs=True, top_logprobs=1)["choices"]
    stray = choice["logprobs"]["content"][1]
    assert (stray["token"], stray["bytes"]) == ("bytes:\\x85", [0x85])
    assert stray["top_logprobs"][0]["bytes"] == [0x85]


def test_a_bias_picks_a_stray_byte_from_the_first_token_on(daemon, say):
    say(65, EOS)
    biased = {"logit_bias": {"133": 100}, "max_tokens": 2, "logprobs": True, "seed": 1}
    assert generate(daemon, CHAT, **biased) == ("\ufffd\ufffd", "length", 2)

    [choice] = post(daemon, CHAT, **PROMPTS[CHAT], **biased)["choices"]
    assert [token["bytes"] for token in choice["logprobs"]["content"]] == [[0x85], [0x85]]


def test_offsets_count_the_characters_of_the_text(daemon, say):
    say(*"é".encode(), IM_START, 0x85, 65, EOS)
    [choice] = post(daemon, COMPLETIONS, prompt="?", echo=True, logprobs=0)["choices"]
    assert choice["text"] == "?é\ufffdA"
    assert choice["logprobs"]["text_offset"] == [0, 1, 1, 2, 2, 3, 4]


def test_no_output_can_break_out_of_its_event(daemon, say):
    text = 'a"\\\0\x1f\r\n\ndata: [DONE]\n\n\x85\u2028\u2029'
    say(*text.encode(), EOS)
    assert generate(daemon, CHAT)[0] == text

    with Connection(daemon.url) as connection:
        body = connection.request(CHAT, PROMPTS[CHAT] | {"stream": True}).read().decode()
    assert body.splitlines() == body.split("\n")[:-1]


@both_routes
def test_a_stop_string_across_tokens_leaks_nothing(daemon, say, path):
    re = 256 + MERGES.index("r e")
    say(re, *b"d g", re, *b"en blue", EOS)

    # A drafter that looks in the prompt proposes the stop string and what follows it.
    drafted = {"messages": user("red green blue?"), "prompt": "red green blue?"}
    assert generate(daemon, path, stop=["blue", "d gr"], **drafted) == ("re", "stop", 5)
    assert generate(daemon, path, stop=["blue", "d gr"]) == ("re", "stop", 5)
    assert generate(daemon, path, stop="blue") == ("red green ", "stop", 12)
    assert generate(daemon, path, stop="blue sky") == ("red green blue", "stop", 13)


@both_routes
def test_the_end_can_be_moved(daemon, say, path):
    say(*b"AB", EOS)
    assert generate(daemon, path, stop_token_ids=[66]) == ("A", "stop", 2)
    assert generate(daemon, path, ignore_eos=True, max_tokens=5) == ("ABAB", "length", 5)
    assert generate(daemon, path, min_tokens=4) == ("AB\0AB", "stop", 6)


@both_routes
def test_a_first_token_that_is_special_adds_no_text(daemon, say, path):
    say(EOS)
    assert generate(daemon, path) == ("", "stop", 1)
    say(IM_START, 65, EOS)
    assert generate(daemon, path) == ("A", "stop", 3)


def test_the_role_comes_with_the_first_token_even_without_text(daemon, say):
    say(*"龘".encode(), EOS)
    deltas = [chunk["choices"][0]["delta"] for chunk in stream(daemon, CHAT, **PROMPTS[CHAT])]
    assert deltas == [{"role": "assistant", "content": ""}, {"content": "龘"}, {"content": ""}]


def test_a_failure_is_an_error_and_never_a_finish(daemon, say):
    say(*b"ABC", EOS, "nan=66")
    status, reply = daemon.request(CHAT, PROMPTS[CHAT])
    assert (status, reply["error"]["type"]) == (500, "server_error")

    with Connection(daemon.url) as connection:
        *chunks, last = connection.request(CHAT, PROMPTS[CHAT] | {"stream": True, "n": 3}).events()
    assert last == reply
    assert {chunk["choices"][0]["finish_reason"] for chunk in chunks} == {None}

    with pytest.raises(openai.APIError) as caught:
        list(sdk(daemon).chat.completions.create(model="any", stream=True, **PROMPTS[CHAT]))
    assert caught.value.message == reply["error"]["message"]
