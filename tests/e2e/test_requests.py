"""How a request's fields are read: what is refused, what is let pass, what a template sees."""

import json
import random

import pytest
from api_client import CHAT, COMPLETIONS, Connection, post, user
from tokenizers import Tokenizer, decoders, pre_tokenizers
from tokenizers.models import BPE

from support.daemon import Daemon
from support.random_models import BOS, N_VOCAB, write_folder

CONTEXT = 256
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {}}}]
VALID = {
    CHAT: {"model": "plain", "messages": user("Hi"), "max_tokens": 1},
    COMPLETIONS: {"model": "plain", "prompt": "Hi", "max_tokens": 1},
    "/tokenize": {"model": "plain", "prompt": "Hi"},
    "/detokenize": {"model": "plain", "tokens": [1]},
}

TURN = "{{ m.role }}: {{ m.content }};"
TEMPLATES = {
    "mirror": "{{ [messages, tools, reasoning_effort, mood] "
    "| map('default', none) | list | tojson }}",
    "strict": "{% for m in messages %}{% if m.role == 'system' and not loop.first %}"
    "{{ raise_exception('system comes first') }}{% elif m.role == 'tool' %}"
    "{{ raise_exception('no tools here') }}{% endif %}" + TURN + "{% endfor %}",
    "skipping": "{% for m in messages %}{% if m.role != 'system' or loop.first %}"
    + TURN
    + "{% endif %}{% endfor %}",
    "systemless": "{% for m in messages %}{% if m.role == 'system' %}"
    "{{ raise_exception('no system') }}{% endif %}" + TURN + "{% endfor %}",
}


def write_sentencepiece_model(folder):
    """Its tokenizer adds a space, spells "a" with two ids, and lacks half of the model's rows."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a", "▁a"]
    vocabulary = {piece: id for id, piece in enumerate(pieces)}

    tokenizer = Tokenizer(BPE(vocabulary, [("▁", "a")], unk_token="<unk>", byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    tokenizer.add_special_tokens(pieces[:3])

    write_folder("llama", folder, vocab_size=2 * len(pieces), bos_token_id=1, eos_token_id=2)
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"bos_token": "<s>", "eos_token": "</s>", "add_bos_token": True}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def daemon(tenon, tmp_path_factory):
    folder = tmp_path_factory.mktemp("requests")
    plain = write_folder("llama", folder / "plain")
    models = [{"name": "plain", "source": str(plain)}]

    for name, template in TEMPLATES.items():
        (folder / name).write_text(template)
        models.append({"name": name, "source": str(plain), "chat_template": str(folder / name)})

    base = write_folder("llama", folder / "base")
    settings = json.loads((base / "tokenizer_config.json").read_text())
    del settings["chat_template"]
    (base / "tokenizer_config.json").write_text(json.dumps(settings | {"add_bos_token": True}))
    (base / "generation_config.json").write_text('{"do_sample": true, "top_k": 1}')
    models.append({"name": "base", "source": str(base)})
    models.append({"name": "pieces", "source": str(write_sentencepiece_model(folder / "pieces"))})

    (folder / "tenon.yaml").write_text(json.dumps({"models": models}))
    with Daemon(tenon, "-c", folder / "tenon.yaml", context=CONTEXT, threads=1) as daemon:
        yield daemon


def refusal(daemon, path, fields):
    status, reply = daemon.request(path, VALID[path] | fields)
    assert (status, reply.get("error", {}).get("type")) == (400, "invalid_request_error"), reply
    return reply["error"]


def rendered(daemon, model, messages, **fields):
    tokens = post(daemon, "/tokenize", model=model, messages=messages, **fields)["tokens"]
    return post(daemon, "/detokenize", model=model, tokens=tokens)["prompt"]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("model", [7, None]),
        ("max_tokens", [-1, 1.5, "3", True]),
        ("max_completion_tokens", [-1]),
        ("min_tokens", [-1, 2]),
        ("temperature", [-0.1, 1e9, "hot"]),
        ("top_p", [-1, 1.01]),
        ("min_p", [2]),
        ("top_k", [-2, 0.5]),
        ("seed", ["1", 0.5]),
        ("n", [0, 129, 10**30]),
        ("stop", [5, {"a": 1}, ["x"] * 257, "x" * 65537]),
        ("stop_token_ids", [5, [0] * 1025]),
        ("stream", ["true", 1]),
        ("stream_options", [True]),
        ("ignore_eos", [1]),
        ("logprobs", [21, -1, "1"]),
        ("priority", ["urgent", "high\0", 3]),
    ],
)
def test_a_wrong_type_or_range_names_the_field(daemon, path, name, values):
    for value in values:
        error = refusal(daemon, path, {name: value})
        assert error["param"] == name
        assert f"`{name}`" in error["message"]


def with_call(call):
    return {"messages": [{"role": "assistant", "tool_calls": [call]}]}


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (CHAT, {"messages": None}, "messages"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": "Hi"}, "messages"),
        (CHAT, {"messages": [*user("Hi"), "Hi"]}, "messages[1]"),
        (CHAT, {"messages": [{"content": "Hi"}]}, "messages[0].role"),
        (CHAT, {"messages": [{"role": "robot", "content": "Hi"}]}, "messages[0].role"),
        (CHAT, {"messages": user(None)}, "messages[0].content"),
        (CHAT, {"messages": user(5)}, "messages[0].content"),
        (CHAT, {"messages": user([{"type": "text"}])}, "messages[0].content[0].text"),
        (CHAT, with_call({}), "messages[0].tool_calls[0].function"),
        (CHAT, with_call({"function": {}}), "messages[0].tool_calls[0].function.name"),
        (CHAT, {"tools": [{"type": "function"}]}, "tools[0].function"),
        (CHAT, {"tools": [{"function": {"name": 'a"b'}}]}, "tools[0].function.name"),
        (CHAT, {"tools": TOOLS * 2}, "tools[1].function.name"),
        (CHAT, {"tool_choice": "required"}, "tool_choice"),
        (CHAT, {"tools": TOOLS, "tool_choice": "always"}, "tool_choice"),
        (
            CHAT,
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "g"}}},
            "tool_choice.function.name",
        ),
        (CHAT, {"max_tokens": 0}, "max_tokens"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"logprobs": True, "top_logprobs": 21}, "top_logprobs"),
        (CHAT, {"chat_template_kwargs": [1]}, "chat_template_kwargs"),
        (CHAT, {"stream_options": {"include_usage": 1}}, "stream_options.include_usage"),
        (CHAT, {"stop": ["a", 1]}, "stop[1]"),
        (CHAT, {"stop_token_ids": [N_VOCAB]}, "stop_token_ids[0]"),
        (
            CHAT,
            {"continue_final_message": True, "add_generation_prompt": True},
            "continue_final_message",
        ),
        (COMPLETIONS, {"prompt": None}, "prompt"),
        (COMPLETIONS, {"prompt": ""}, "prompt"),
        (COMPLETIONS, {"prompt": []}, "prompt"),
        (COMPLETIONS, {"prompt": 5}, "prompt"),
        (COMPLETIONS, {"prompt": [1, "a"]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": ["a", None]}, "prompt[1]"),
        (COMPLETIONS, {"prompt": [[1], [2, N_VOCAB]], "stream": True}, "prompt[1][1]"),
        (COMPLETIONS, {"prompt": ["a"] * 33, "n": 128}, "prompt"),
        ("/tokenize", {"prompt": None}, "prompt"),
        ("/tokenize", {"messages": user("Hi")}, "prompt"),
        ("/detokenize", {"tokens": None}, "tokens"),
        ("/detokenize", {"tokens": [-1]}, "tokens[0]"),
    ],
)
def test_a_fault_is_named_by_its_place(daemon, path, fields, param):
    assert refusal(daemon, path, fields)["param"] == param


@pytest.mark.parametrize(
    ("path", "name", "asks", "neutral"),
    [
        (CHAT, "mirostat", 2, 0.0),
        (CHAT, "tools", TOOLS, []),
        (CHAT, "structural_tag", "{}", None),
        (CHAT, "modalities", ["text", "audio"], ["text"]),
        (COMPLETIONS, "suffix", "end", ""),
        (COMPLETIONS, "best_of", 2, 1),
        (COMPLETIONS, "lora", [{"id": 0}], []),
        (COMPLETIONS, "truncate_prompt_tokens", 5, None),
    ],
)
def test_what_cannot_be_honoured_is_refused_unless_neutral(daemon, path, name, asks, neutral):
    error = refusal(daemon, path, {name: asks})
    assert (error["param"], error["code"]) == (name, "unsupported_parameter")
    post(daemon, path, **VALID[path], **{name: neutral})


@pytest.mark.parametrize("kind", ["image_url", "input_audio", "file"])
def test_a_part_that_is_not_text_is_refused(daemon, kind):
    error = refusal(daemon, CHAT, {"messages": user([{"type": kind, kind: {}}])})
    assert (error["param"], error["code"]) == ("messages[0].content[0]", "unsupported_parameter")
    assert kind in error["message"]


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS])
@pytest.mark.parametrize(
    "fields",
    [
        {"user": "u", "store": False, "a_field_of_the_future": {"x": [1]}},
        dict.fromkeys(["temperature", "stop", "n", "logprobs", "stream", "seed", "tools"]),
        {"seed": 2**64 - 1, "top_k": -1, "n": 1.0, "stop": "", "logprobs": False},
        {"seed": -(2**63), "top_k": 10**20, "priority": "background"},
        {"tools": TOOLS, "tool_choice": "none"},
    ],
)
def test_what_real_clients_send_is_served(daemon, path, fields):
    assert post(daemon, path, **VALID[path], **fields)["usage"]["completion_tokens"] == 1


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b'{"prompt": "\xff"}', b"[" * 100000])
def test_a_body_that_is_not_a_json_object_is_refused(daemon, body):
    with Connection(daemon.url) as connection:
        reply = connection.request(COMPLETIONS, body)
        assert reply.status == 400
        assert "JSON" in reply.error()["message"]


def test_a_body_may_hold_only_so_many_items_but_any_text(daemon):
    items = b"{}," * 2000001
    with Connection(daemon.url) as connection:
        reply = connection.request("/detokenize", b'{"x": [' + items + b"0]}")
        assert "more than 4000000 JSON items" in reply.error()["message"]

        body = b'{"model": "plain", "tokens": [65], "x": "\\"' + items + b'"}'
        assert connection.request("/detokenize", body).json() == {"prompt": "A"}


def test_any_value_in_any_place_is_served_or_refused(daemon):
    chance = random.Random(1)
    values = [None, True, -1, 0, 2, 0.5, 1e300, "", "text", "\0", [], [None], [[]], [1], {}, TOOLS]
    call = {"id": "a", "function": {"name": "f", "arguments": "{}"}}
    rich = {
        "model": "mirror",
        "prompt": [[1, 2], "Hi"],
        "tokens": [1, 2],
        "messages": [
            {"role": "user", "content": [{"type": "text", "text": "Hi"}], "name": "n"},
            {"role": "assistant", "content": None, "tool_calls": [call], "reasoning": "r"},
        ],
        "stream_options": {"include_usage": True},
        "chat_template_kwargs": {"mood": "calm"},
        "stop": ["a"],
        "stop_token_ids": [3],
    } | dict.fromkeys(["n", "top_k", "top_p", "seed", "logprobs", "echo", "min_tokens", "tools"])

    def spoil(node):
        if not isinstance(node, dict | list) or (node is not rich and chance.random() < 0.2):
            return chance.choice(values)
        copy = node.copy()
        key = chance.choice(list(node) if isinstance(node, dict) else range(len(node)))
        copy[key] = spoil(node[key])
        return copy

    statuses = set()
    with Connection(daemon.url) as connection:
        for _ in range(600):
            reply = connection.request(chance.choice(list(VALID)), spoil(rich) | {"max_tokens": 1})
            reply.json()
            statuses.add(reply.status)
    assert {200, 400} <= statuses <= {200, 400, 404}


def test_an_unknown_model_is_not_found_among_several(daemon):
    for name in ("other", "plain\0"):
        status, reply = daemon.request(CHAT, VALID[CHAT] | {"model": name})
        assert (status, reply["error"]["code"]) == (404, "model_not_found")


@pytest.mark.parametrize("max_tokens", [None, CONTEXT, 2**32, 10**30])
def test_chat_runs_to_the_end_of_the_context_and_no_further(daemon, max_tokens):
    request = {"model": "plain", "messages": user("x" * 230), "ignore_eos": True}
    reply = post(daemon, CHAT, **request, max_tokens=max_tokens)
    assert reply["usage"]["total_tokens"] == CONTEXT
    assert reply["choices"][0]["finish_reason"] == "length"


def test_a_prompt_that_fills_the_context_can_be_scored(daemon):
    request = {"prompt": [7] * CONTEXT, "max_tokens": 0, "echo": True, "logprobs": 0}
    [choice] = daemon.complete(model="plain", **request)["choices"]
    assert len(choice["logprobs"]["token_logprobs"]) == CONTEXT


def test_text_gets_one_bos_and_ids_get_none(daemon):
    def prompt_ids(prompt, model="base", **fields):
        reply = daemon.complete(model=model, prompt=prompt, return_token_ids=True, **fields)
        return reply["choices"][0]["prompt_token_ids"]

    assert prompt_ids("A") == prompt_ids("<|endoftext|>A") == [BOS, 65]
    assert prompt_ids([65]) == prompt_ids("A", add_special_tokens=False) == [65]
    assert prompt_ids("A", model="plain") == [65]
    assert post(daemon, "/tokenize", model="base", prompt="A")["tokens"] == [BOS, 65]


def test_an_added_bos_is_scored_from_but_not_echoed(daemon):
    request = {"model": "base", "prompt": "AB", "echo": True, "logprobs": 0, "max_tokens": 0}
    [choice] = daemon.complete(**request)["choices"]
    assert choice["text"] == "AB"
    assert choice["logprobs"]["tokens"] == ["<|endoftext|>", "A", "B"]
    assert choice["logprobs"]["text_offset"] == [0, 0, 1]


def test_a_space_that_the_tokenizer_adds_is_not_echoed(daemon):
    request = {"model": "pieces", "prompt": "a é a", "echo": True, "logprobs": 0, "max_tokens": 0}
    [choice] = daemon.complete(**request)["choices"]
    assert choice["text"] == "a é a"
    assert choice["logprobs"]["tokens"] == ["<s>", " a", " ", "bytes:\\xc3", "bytes:\\xa9", " a"]
    assert choice["logprobs"]["text_offset"] == [0, 0, 1, 2, 2, 3]


def test_tokens_that_are_spelled_alike_keep_keys_of_their_own(daemon):
    request = {"prompt": list(range(100, 300)), "echo": True, "logprobs": 20, "max_tokens": 0}
    scores = post(daemon, COMPLETIONS, model="pieces", **request)["choices"][0]["logprobs"]

    rows = list(
        zip(scores["tokens"], scores["token_logprobs"], scores["top_logprobs"], strict=True)
    )
    for token, logprob, top in rows[1:]:
        assert len(top) in (20, 21)
        assert top[token] == logprob
    assert any(key.startswith("token_id:") for _, _, top in rows[1:] for key in top)


def test_sampling_defaults_come_from_the_model(daemon):
    def n_distinct(**fields):
        reply = daemon.complete(model="base", prompt="A", n=8, seed=1, **fields)
        return len({choice["text"] for choice in reply["choices"]})

    assert n_distinct() == 1
    assert n_distinct(top_k=0) > 1


def test_a_model_without_a_template_says_so(daemon):
    assert "template" in refusal(daemon, CHAT, {"model": "base"})["message"]


def test_history_reaches_the_template_in_the_form_of_transformers(daemon):
    def call(arguments):
        return {"id": "c", "type": "function", "function": {"name": "f", "arguments": arguments}}

    parts = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
    calls = [call('{"city": "Oslo"}'), call(""), call('{"city": "Os')]
    sent = [
        {"role": "developer", "content": parts},
        {"role": "user", "content": "Hi", "name": "u", "unknown": 1},
        {"role": "assistant", "content": None, "reasoning": "r", "tool_calls": calls},
        {"role": "tool", "content": parts[:1], "tool_call_id": "c"},
        {"role": "assistant", "content": "Ok", "reasoning_content": "s", "tool_calls": []},
    ]
    calls = [call({"city": "Oslo"}), call({}), call({"arguments": '{"city": "Os'})]
    seen = [
        {"role": "system", "content": "a\nb"},
        {"role": "user", "content": "Hi", "name": "u"},
        {"role": "assistant", "content": "", "reasoning_content": "r", "tool_calls": calls},
        {"role": "tool", "content": "a", "tool_call_id": "c"},
        {"role": "assistant", "content": "Ok", "reasoning_content": "s"},
    ]

    seen[2]["thinking"], seen[4]["thinking"] = "r", "s"

    fields = {"tools": TOOLS, "reasoning_effort": "low", "chat_template_kwargs": {"mood": "calm"}}
    assert json.loads(rendered(daemon, "mirror", sent, **fields)) == [seen, TOOLS, "low", "calm"]


@pytest.mark.parametrize(
    ("model", "roles", "expected"),
    [
        ("strict", "user system", "user: 0\n\n1;"),
        ("strict", "system system user", "system: 0\n\n1;user: 2;"),
        (
            "strict",
            "system user assistant system user",
            "system: 0;user: 1;assistant: 2;user: 3\n\n4;",
        ),
        ("skipping", "system user system", "system: 0;user: 1\n\n2;"),
        ("systemless", "system user assistant", "user: 0\n\n1;assistant: 2;"),
    ],
)
def test_a_system_message_with_no_place_joins_its_neighbour(daemon, model, roles, expected):
    messages = [{"role": role, "content": str(i)} for i, role in enumerate(roles.split())]
    assert rendered(daemon, model, messages) == expected
    post(daemon, CHAT, model=model, messages=messages, max_tokens=1)


def test_a_conversation_that_the_template_refuses_gets_its_message(daemon):
    messages = [{"role": "system", "content": "a"}, {"role": "tool", "content": "b"}]
    error = refusal(daemon, CHAT, {"model": "strict", "messages": messages})
    assert "no tools here" in error["message"]
