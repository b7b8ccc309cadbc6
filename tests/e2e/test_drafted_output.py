"""Drafts across the edges of stop strings, schemas and thinking, on the scripted backend."""

import json

import jsonschema
import pytest
from api_client import CHAT, COMPLETIONS, Connection, stream, user
from drafting import NO_DRAFTS, THINK, ask, drafter_settings, schema_format, thinking_copy

from support.random_models import EOS, N_VOCAB, write_folder

THINK_END = N_VOCAB - 3
VERDICT = {
    "type": "object",
    "properties": {"verdict": {"enum": ["yes", "no"]}},
    "required": ["verdict"],
    "additionalProperties": False,
}
QUESTION = {"messages": user("?"), "max_tokens": 200}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_folder("llama", tmp_path_factory.mktemp("model"))
    return thinking_copy(folder, tmp_path_factory.mktemp("thinks"), "<|im_start|>", "<|endoftext|>")


@pytest.fixture(scope="module", params=["plain", "drafted"])
def daemon(request, module_script, model):
    """Its drafter reads the same script, so it proposes just what an unconstrained model would."""
    twin = {"plugin": "model", "source": model, "tokens": 16}
    drafts = request.param == "drafted"
    settings = drafter_settings(twin) if drafts else drafter_settings() | NO_DRAFTS

    with module_script.serve(model, **settings) as daemon:
        daemon.drafts = drafts
        yield daemon


def test_a_stop_string_inside_a_draft_ends_the_text_and_the_usage(daemon, module_script):
    module_script.say(*b"red green blue", EOS)
    request = {"prompt": "?", "max_tokens": 50, "stop": ["blue", "d gr"], "temperature": 0}

    answer = ask(daemon, request)
    assert (answer.choices[0]["text"], answer.n_tokens) == ("re", len("red gr"))
    assert daemon.drafts <= (0 < answer.n_accepted < answer.n_tokens)

    chunks = stream(daemon, COMPLETIONS, **request)
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "re"


def test_drafts_across_the_end_of_thinking_do_not_escape_the_schema(daemon, module_script):
    module_script.say(*b"Hm, so", THINK_END, *b'{"verdict":"never mind"} And more.', EOS)
    n_before = len(module_script.batches())
    answer = ask(daemon, QUESTION | THINK | {"response_format": schema_format(VERDICT)})

    message = answer.choices[0]["message"]
    assert message["reasoning_content"] == "Hm, so"
    assert json.loads(message["content"]) == {"verdict": "no"}

    # One pass takes in the first token and 16 drafts, and the sixth of those is the think-end.
    assert daemon.drafts == ((1, 17) in module_script.batches()[n_before:])
    assert daemon.drafts <= (answer.n_accepted >= 16)


@pytest.mark.parametrize("thinks", [True, False])
def test_thinking_is_free_and_the_content_is_constrained(daemon, module_script, thinks):
    module_script.say(*b"Well, {maybe}", THINK_END, *b"Perhaps!", EOS)
    request = QUESTION | {"response_format": schema_format({"enum": ["yes", "no"]})}
    choice = ask(daemon, request | (THINK if thinks else {})).choices[0]

    assert choice["message"].get("reasoning_content") == ("Well, {maybe}" if thinks else None)
    assert json.loads(choice["message"]["content"]) in ("yes", "no")
    assert choice["finish_reason"] == "stop"


def many_tools():
    def tool(i, text):
        parameters = {
            "type": "object",
            "properties": {f"text_{i}": text},
            "required": [f"text_{i}"],
        }
        return {"type": "function", "function": {"name": f"tool_{i}", "parameters": parameters}}

    huge = {"type": "string", "maxLength": 524288}
    return [tool(i, huge if i == 7 else {"type": "string"}) for i in range(200)]


def beside_a_stream(daemon, script, action):
    """The stream lasts for as long as the action does, and has to come out whole and in order."""
    alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
    script.say(*alphabet.encode(), "delay=5")
    request = {"prompt": "?", "max_tokens": 1000, "temperature": 0, "stream": True}

    with Connection(daemon.url) as connection:
        events = connection.request(COMPLETIONS, request).events()
        first = next(events)
        action()
        script.say(*alphabet.encode())
        *rest, done = events

    text = "".join(chunk["choices"][0]["text"] for chunk in [first, *rest])
    assert (text, done) == ((alphabet * 40)[:1000], "[DONE]")


def test_a_big_schema_is_served_beside_a_stream(daemon, module_script):
    calls = [
        {
            "type": "object",
            "properties": {
                "name": {"const": tool["function"]["name"]},
                "arguments": tool["function"]["parameters"],
            },
            "required": ["name", "arguments"],
        }
        for tool in many_tools()
    ]

    def call():
        request = QUESTION | {"response_format": schema_format({"anyOf": calls}), "max_tokens": 40}
        request["logit_bias"] = {str(byte): -100 for byte in b" \t\r\n"}
        content = ask(daemon, request).choices[0]["message"]["content"]
        assert content.startswith('{"name":"tool_0","arguments":{"text_0":')

    beside_a_stream(daemon, module_script, call)


def test_bad_requests_fail_alone_beside_a_stream(daemon, module_script):
    def refusal(**fields):
        with Connection(daemon.url) as connection:
            reply = connection.request(CHAT, QUESTION | fields)
            return reply.status, reply.error()["message"]

    def misbehave():
        status, message = refusal(response_format=schema_format({"$ref": "#"}), stream=True)
        assert status == 400, message

        large = {"type": "integer", "minimum": 2**40 - 5, "maximum": 2**40}
        answer = ask(daemon, QUESTION | {"response_format": schema_format(large)})
        jsonschema.validate(json.loads(answer.choices[0]["message"]["content"]), large)

        status, message = refusal(logit_bias={str(N_VOCAB): 1})
        assert (status, "logit_bias" in message) == (400, True)

    beside_a_stream(daemon, module_script, misbehave)
