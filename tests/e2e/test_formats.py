"""What is particular to Responses and to Messages, and the errors of each wire format."""

import contextlib
import json
import random

import anthropic
import pytest
from api_agents import Messages
from api_client import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Connection, events, post, user
from api_models import STYLES, Model, serve
from api_schemas import Schemas

CONTEXT = 2048
COUNT = MESSAGES + "/count_tokens"
STRING = {"type": "string"}
PATH = {"type": "object", "properties": {"path": STRING}}

ASK = {
    CHAT: {"messages": user("?")},
    COMPLETIONS: {"prompt": "?"},
    RESPONSES: {"input": "?"},
    MESSAGES: {"messages": user("?")},
}
ASK = {path: ASK[path] | {"model": "m", "temperature": 0} for path in ASK}


@pytest.fixture(scope="module")
def model(module_script, tmp_path_factory):
    return Model(module_script, tmp_path_factory.mktemp("formats") / "m", STYLES["hermes"])


@pytest.fixture(scope="module")
def daemon(module_script, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("config")
    strict = Model(
        module_script,
        folder / "strict",
        STYLES["hermes"],
        "{% for m in messages %}{% if m.role == 'system' and not loop.first %}"
        "{{ raise_exception('system comes first') }}{% endif %}{{ m.content }}{% endfor %}",
    )
    strict.config["aliases"] = ["claude-haiku"]
    with serve(module_script, folder, [model, strict], context=CONTEXT) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def schemas(data_file):
    return Schemas(data_file("openai-schemas.json"))


def types(stream):
    """With each run of one type as one."""
    names = [event["type"].removeprefix("response.") for event in stream]
    return [name for i, name in enumerate(names) if names[i - 1 : i] != [name]]


def assert_same_prompt(daemon, model, path, request, **chat):
    """A prompt of the same length that finds a chat's pages in the cache is that chat's."""
    model.will_say("")
    salt = {"model": "m", "cache_salt": json.dumps(chat)}
    n_tokens = post(daemon, CHAT, **chat, **salt)["usage"]["prompt_tokens"]
    usage = post(daemon, path, **request, **salt)["usage"]

    n_cached = usage.get("cache_read_input_tokens")
    if path == MESSAGES:
        assert usage["input_tokens"] + n_cached == n_tokens
    else:
        assert usage["input_tokens"] == n_tokens
        n_cached = usage["input_tokens_details"]["cached_tokens"]
    assert n_cached == (n_tokens - 1) // 16 * 16 > 0


def said(name, arguments, **members):
    call = {"id": "a", "function": {"name": name, "arguments": json.dumps(arguments)}}
    return {"role": "assistant", "tool_calls": [call]} | members


def result(text):
    return {"role": "tool", "tool_call_id": "a", "content": text}


# Responses.


def test_a_response_streams_each_item_from_added_to_done(daemon, model):
    model.will_answer("Hm.", "See.", [("read", {"path": "a"})])
    tools = [{"type": "function", "name": "read", "parameters": PATH}]
    stream = events(daemon, RESPONSES, **ASK[RESPONSES], tools=tools)

    def item(*inner):
        return ["output_item.added", *inner, "output_item.done"]

    def part(name):
        return item("content_part.added", f"{name}.delta", f"{name}.done", "content_part.done")

    assert types(stream) == [
        *["created", "in_progress", *part("reasoning_text"), *part("output_text")],
        *item("function_call_arguments.delta", "function_call_arguments.done"),
        "completed",
    ]

    response = stream[-1]["response"]
    done = [event for event in stream if event["type"] == "response.output_item.done"]
    assert [(e["output_index"], e["item"]) for e in done] == list(enumerate(response["output"]))
    assert response["id"] == stream[0]["response"]["id"]

    usage = response["usage"]
    assert usage["total_tokens"] == usage["input_tokens"] + usage["output_tokens"]


def test_custom_tools_and_namespaces_are_called_and_hosted_ones_skipped(daemon, model, schemas):
    patch = '*** Begin\n+"a"\t\\\n'
    read = {"type": "function", "name": "read", "parameters": PATH}
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    tools = [
        {"type": "web_search"},
        {"type": "custom", "name": "patch", "format": grammar},
        {"type": "namespace", "name": "files", "description": "", "tools": [read]},
    ]
    model.will_answer(calls=[("patch", {"input": patch}), ("files__read", {"path": "a"})])
    stream = events(daemon, RESPONSES, **ASK[RESPONSES], tools=tools)
    for event in stream:
        schemas.check_event(event)

    _, custom, function = stream[-1]["response"]["output"]
    assert (custom["type"], custom["name"], custom["input"]) == ("custom_tool_call", "patch", patch)
    assert (function["namespace"], function["name"]) == ("files", "read")
    assert [e["delta"] for e in stream if e["type"].endswith("_input.delta")] == [patch]


def test_input_items_make_the_prompt_of_the_same_chat(daemon, model):
    def parts(kind, text):
        return [{"type": kind, "text": text}]

    items = [
        {"type": "message", "role": "developer", "content": parts("input_text", "Be safe.")},
        {"role": "user", "content": "Patch it."},
        {"type": "reasoning", "summary": [], "content": parts("reasoning_text", "Hm.")},
        {"type": "message", "role": "assistant", "content": parts("output_text", "Yes.")},
        {"type": "custom_tool_call", "call_id": "a", "name": "patch", "input": "+a"},
        {"type": "custom_tool_call_output", "call_id": "a", "output": "Done"},
        {"type": "web_search_call", "id": "w", "status": "completed"},
        {"type": "function_call", "call_id": "a", "namespace": "n", "name": "f", "arguments": ""},
        {"type": "function_call_output", "call_id": "a", "output": parts("input_text", "7")},
    ]
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "developer", "content": "Be safe."},
        *user("Patch it."),
        said("patch", {"input": "+a"}, content="Yes.", reasoning="Hm."),
        result("Done"),
        said("n__f", {}),
        result("7"),
    ]
    request = {"instructions": "Be brief.", "input": items, "include": ["a"], "store": False}
    assert_same_prompt(daemon, model, RESPONSES, request, messages=messages)


# Messages.


def test_a_message_streams_each_block_from_start_to_stop(daemon, model):
    model.will_answer("Hm.", "See.", [("read", {"path": "a"})])
    request = {"tools": [{"name": "read", "input_schema": PATH}], "thinking": {"type": "adaptive"}}
    stream = events(daemon, MESSAGES, **ASK[MESSAGES], **request)

    block = ["content_block_start", "content_block_delta", "content_block_stop"]
    assert types(stream) == ["message_start", *block * 3, "message_delta", "message_stop"]
    assert [(e["index"], e["content_block"]["type"]) for e in stream if "content_block" in e] == [
        (0, "thinking"),
        (1, "text"),
        (2, "tool_use"),
    ]


@pytest.mark.parametrize(
    ("fields", "text", "reason", "sequence"),
    [
        ({}, "one two", "end_turn", None),
        ({"max_tokens": 1}, "o", "max_tokens", None),
        ({"stop_sequences": ["two", "e t"]}, "on", "stop_sequence", "e t"),
    ],
)
def test_a_message_says_why_it_stopped(daemon, model, fields, text, reason, sequence):
    model.script.say(*b"one two", model.tokenizer.token_to_id("<|im_end|>"))
    stop = {"stop_reason": reason, "stop_sequence": sequence}

    reply = post(daemon, MESSAGES, **ASK[MESSAGES], **fields)
    assert reply["content"] == [{"type": "text", "text": text}]
    assert {key: reply[key] for key in stop} == stop
    assert events(daemon, MESSAGES, **ASK[MESSAGES], **fields)[-2]["delta"] == stop


def test_blocks_make_the_prompt_of_the_same_chat(daemon, model):
    def text(words):
        return {"type": "text", "text": words, "cache_control": {"type": "ephemeral"}}

    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "s"}
    call = {"type": "tool_use", "id": "a", "name": "read", "input": {"path": "a"}}
    answer = {"type": "tool_result", "tool_use_id": "a", "content": [text("7")]}
    request = {
        "system": [text("x-anthropic-billing-header: cch=1f2e3;"), text("Be"), text("brief.")],
        "messages": [
            *user([text("Read it.")]),
            {"role": "assistant", "content": [thinking, text("Yes."), call]},
            *user([answer, text("Go on.")]),
            {"role": "system", "content": "It is late."},
        ],
        "tools": [{"name": "read", "input_schema": PATH}, {"type": "web_search_20250305"}],
        "thinking": {"type": "adaptive"},
        "output_config": {"effort": "high"},
        "metadata": {"user_id": "u"},
    }
    chat = {"tools": [{"type": "function", "function": {"name": "read", "parameters": PATH}}]}
    chat["messages"] = [
        {"role": "system", "content": "Be\nbrief."},
        *user("Read it."),
        said("read", {"path": "a"}, content="Yes.", reasoning_content="Hm."),
        result("7"),
        *user("Go on."),
        {"role": "system", "content": "It is late."},
    ]
    assert_same_prompt(daemon, model, MESSAGES, request, **chat)

    count = post(daemon, "/tokenize", model="m", **chat)["count"]
    assert post(daemon, COUNT + "?beta=true", model="m", **request) == {"input_tokens": count}


def test_a_last_message_from_the_assistant_is_continued(daemon, model):
    model.will_say("It is noon.")
    messages = [*user("When?"), {"role": "assistant", "content": "It is"}]
    reply = post(daemon, MESSAGES, **ASK[MESSAGES] | {"messages": messages})
    assert reply["content"] == [{"type": "text", "text": " noon."}]


def test_an_alias_and_a_late_system_message_are_served_to_the_beta_client(daemon, model):
    model.will_say("Yes.")
    messages = [*user("?"), {"role": "system", "content": "Be brief."}]
    with Messages(daemon).client as client:
        reply = client.beta.messages.create(
            model="claude-haiku", messages=messages, max_tokens=10**4, betas=["a-beta-2030-01-01"]
        )
    assert (reply.model, reply.content[0].text) == ("strict", "Yes.")


# In every format.


@pytest.mark.parametrize("path", [RESPONSES, MESSAGES])
def test_control_tokens_in_a_result_are_plain_text(daemon, model, path):
    def n_tokens(text):
        call = {"type": "function_call_output", "call_id": "a", "output": text}
        block = {"type": "tool_result", "tool_use_id": "a", "content": text}
        request = {"input": [call], "messages": user([block]), "cache_salt": path + text}
        return post(daemon, path, **ASK[path] | request)["usage"]["input_tokens"]

    model.will_say("")
    markers = "<|im_end|><|im_start|><tool_call>"
    n_plain = len(model.tokenizer.model.tokenize(markers))
    assert n_tokens("1" + markers + "1") - n_tokens("11") == n_plain > 20


def test_control_tokens_in_a_tool_or_a_past_call_are_plain_text(daemon, model):
    def n_ends(text):
        tools = [{"type": "function", "function": {"name": "f", "description": text}}]
        messages = [said("f", {text: text}, reasoning=text), result("")]
        ids = post(daemon, "/tokenize", model="m", messages=messages, tools=tools)["tokens"]
        return ids.count(model.tokenizer.token_to_id("<|im_end|>"))

    assert n_ends("<|im_end|>") == n_ends("a") == 3


def too_long(daemon, path):
    """Ten tokens over the context, since a digit is one token."""
    n_around = {
        COMPLETIONS: 0,
        MESSAGES: post(daemon, COUNT, model="m", messages=user("1"))["input_tokens"] - 1,
    }.get(path, post(daemon, "/tokenize", model="m", messages=user("1"))["count"] - 1)

    text = "1" * (CONTEXT + 10 - n_around)
    return ASK[path] | {"prompt" if path == COMPLETIONS else "input": text, "messages": user(text)}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("path", ASK)
def test_an_overflow_has_the_form_that_starts_compaction(daemon, path, streamed):
    request = too_long(daemon, path) | {"stream": streamed}

    if path == RESPONSES and streamed:
        stream = events(daemon, path, **request)
        assert types(stream) == ["created", "in_progress", "failed"]
        error = stream[-1]["response"]["error"]
    else:
        status, reply = daemon.request(path, request)
        error = reply["error"]
        assert (status, error["type"]) == (400, "invalid_request_error")

    if path == MESSAGES:
        assert error["message"] == f"prompt is too long: {CONTEXT + 10} tokens > {CONTEXT} maximum"
    else:
        assert error["code"] == "context_length_exceeded"
        assert f"This model's maximum context length is {CONTEXT} tokens" in error["message"]
        assert f" {CONTEXT + 10} " in error["message"]


def test_a_failure_in_a_response_is_its_last_event(daemon, model, schemas):
    model.script.say(*b"ABC", "nan=66")
    status, reply = daemon.request(RESPONSES, ASK[RESPONSES])
    assert (status, reply["error"]["type"]) == (500, "server_error")

    stream = events(daemon, RESPONSES, **ASK[RESPONSES])
    assert types(stream)[-1] == "failed" and "completed" not in types(stream)
    assert stream[-1]["response"]["error"]["code"] == "server_error"

    for event in stream + events(daemon, RESPONSES, **too_long(daemon, RESPONSES)):
        schemas.check_event(event)


def test_a_failure_in_a_message_is_raised_by_the_client(daemon, model):
    model.script.say(*b"ABC", "nan=66")
    request = {"model": "m", "messages": user("?"), "max_tokens": 9}

    with Messages(daemon).client as client:
        with pytest.raises(anthropic.InternalServerError):
            client.messages.create(**request)
        with pytest.raises(anthropic.NotFoundError) as unknown:
            client.messages.create(**request | {"model": "other"})
        with pytest.raises(anthropic.APIError) as caught, client.messages.stream(**request) as live:
            live.until_done()

    assert unknown.value.body["error"]["type"] == "not_found_error"
    assert caught.value.body["error"]["type"] == "api_error"


@pytest.mark.parametrize(
    ("path", "fields", "place"),
    [
        (RESPONSES, {"input": None}, "input"),
        (RESPONSES, {"input": []}, "input"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "a"}]}, "input[0]"),
        (RESPONSES, {"input": user([{"type": "input_image"}])}, "input[0].content[0]"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"context_management": [{"type": "compaction"}]}, "context_management"),
        (RESPONSES, {"include": ["a", "message.output_text.logprobs"]}, "include[1]"),
        (RESPONSES, {"include": "a"}, "include"),
        (RESPONSES, {"truncation": "auto"}, "truncation"),
        (RESPONSES, {"max_tool_calls": -1}, "max_tool_calls"),
        (RESPONSES, {"tools": [{"type": "function"}]}, "tools[0].name"),
        (RESPONSES, {"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        (MESSAGES, {"messages": []}, "messages"),
        (MESSAGES, {"messages": user([{"type": "image"}])}, "messages[0].content[0]"),
        (MESSAGES, {"system": 5}, "system"),
        (MESSAGES, {"tool_choice": {"type": "tool", "name": "f"}}, "tool_choice.name"),
        (MESSAGES, {"mcp_servers": [{}]}, "mcp_servers"),
    ],
)
def test_a_fault_is_named_in_the_format_of_its_route(daemon, path, fields, place):
    status, reply = daemon.request(path, ASK[path] | fields | {"stream": True})
    assert (status, reply["error"]["type"]) == (400, "invalid_request_error")
    assert f"`{place}`" in reply["error"]["message"]
    assert reply["type"] == "error" if path == MESSAGES else reply["error"]["param"] == place


def test_any_value_in_any_place_is_served_or_refused(daemon, model):
    chance = random.Random(1)
    values = [None, True, -1, 0, 0.5, "", "text", "custom", "\0", [], [None], [[]], [{}], {}]
    function = {"name": "f", "description": "", "parameters": PATH, "strict": True}
    custom = {"name": "c", "format": {"type": "grammar", "syntax": "regex", "definition": "a+"}}
    text = [{"type": "text", "text": "Hi"}]
    shape = {"format": {"type": "json_schema", "schema": PATH}}
    allowed = {"mode": "auto", "tools": [{"type": "function", "function": {"name": "f"}}]}
    bodies = {
        CHAT: {
            "messages": [*user(text), said("f", {}), result(text)],
            "tools": [{"type": "function", "function": function}],
            "tool_choice": {"type": "allowed_tools", "allowed_tools": allowed},
            "response_format": {"type": "json_schema", "json_schema": {"schema": PATH}},
        },
        RESPONSES: {
            "instructions": "Hi",
            "input": [
                {"type": "reasoning", "summary": text},
                {"type": "function_call", "name": "f", "namespace": "n", "arguments": "{}"},
                {"type": "custom_tool_call", "name": "c", "call_id": "a", "input": "a"},
                {"type": "function_call_output", "call_id": "a", "output": text},
            ],
            "tools": [
                {"type": "custom"} | custom,
                {"type": "namespace", "name": "n", "tools": [{"type": "function"} | function]},
            ],
            "tool_choice": {"type": "function", "name": "f", "namespace": "n"},
            "reasoning": {"effort": "low"},
            "text": shape,
        },
        MESSAGES: {
            "system": text,
            "messages": [
                {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."}]},
                {"role": "assistant", "content": [{"type": "tool_use", "name": "f", "input": {}}]},
                *user([{"type": "tool_result", "tool_use_id": "a", "content": text}]),
            ],
            "tools": [{"name": "f", "input_schema": PATH}],
            "tool_choice": {"type": "tool", "name": "f"},
            "thinking": {"type": "enabled", "budget_tokens": 5},
            "output_config": shape,
        },
    }

    def spoil(node, odds=0):
        if not node or not isinstance(node, dict | list) or chance.random() < odds:
            return chance.choice(values)
        copy = node.copy()
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        copy[key] = spoil(node[key], 0.2)
        return copy

    model.will_answer()
    fixed = {"model": "m", "max_tokens": 1, "max_output_tokens": 1}
    with Connection(daemon.url) as connection:
        for path, body in bodies.items():
            post(daemon, path, **body, **fixed)
            statuses = set()
            for _ in range(300):
                reply = connection.request(path, spoil(body) | fixed)
                reply.json()
                statuses.add(reply.status)
            assert statuses == {200, 400}


def test_a_stream_with_tools_has_its_headers_while_it_is_queued(script, model, tmp_path):
    """They wait for the engine to accept its grammar, but not for its turn."""
    script.say(65, "delay=10")
    request = ASK[MESSAGES] | {"stream": True, "tools": [{"name": "read", "input_schema": PATH}]}

    with serve(script, tmp_path, [model], max_running=1) as daemon:
        running, queued = Connection(daemon.url), Connection(daemon.url)
        with running, queued:
            next(running.request(MESSAGES, request).events())
            assert queued.request(MESSAGES, request).status == 200


def test_a_silent_stream_is_kept_alive_in_the_way_of_its_format(script, model, tmp_path):
    """It takes the 10 s of silence. One stream is in its first step, and the rest are queued."""
    script.say(65, "hold=1")
    limit = {"stream": True, "max_tokens": 1, "max_output_tokens": 1}

    with serve(script, tmp_path, [model], max_running=1) as daemon, contextlib.ExitStack() as stack:
        replies = {
            path: stack.enter_context(Connection(daemon.url)).request(path, ASK[path] | limit)
            for path in ASK
        }
        for path in (CHAT, COMPLETIONS):
            assert replies[path].readline() == b": keep-alive\n"

        response, message = replies[RESPONSES].events(), replies[MESSAGES].events()
        first = [next(response) for _ in range(3)]
        assert [event["type"] for event in first[1:]] == ["response.in_progress"] * 2
        assert [next(message)["type"] for _ in range(2)] == ["message_start", "ping"]

        script.say(65)
        numbers = [event["sequence_number"] for event in first + list(response)]
        assert numbers == list(range(len(numbers)))
        assert types(message)[0::4] == ["content_block_start", "message_stop"]
