"""The limits in docs/limits.md: what is served at each, and what is said and spent past it.

Those of time are in tests/unit/test_http.c, and those of the configuration in test_config.c there.
"""

import contextlib
import os
import resource
import signal

import pytest
from api_client import CHAT, COMPLETIONS, MESSAGES, RESPONSES, Connection, encode_request, user
from api_models import STYLES, Model, serve

from support.usage import is_sanitized, measure

MIB = 1 << 20
CONTEXT = 1 << 18
HI = {"messages": user("Hi")}
RUNAWAY = "{% for i in range(100000) %}{% for j in range(100000) %}{% endfor %}{% endfor %}"


@pytest.fixture(scope="module")
def daemon(module_script, tmp_path_factory):
    folder = tmp_path_factory.mktemp("limits")
    style = STYLES["xml"]
    source = "{% if runs_away %}" + RUNAWAY + "{% endif %}" + style.template
    model = Model(module_script, folder / "xml", style, source, CONTEXT)

    with serve(module_script, folder, [model], kv_tokens=CONTEXT, stall_timeout_ms=10**6) as daemon:
        yield daemon


def send(daemon, path, body, **options):
    if isinstance(body, dict):
        body = {"max_tokens": 1} | body
    with Connection(daemon.url) as connection:
        reply = connection.request(path, body, **options)
        return reply.status, reply.json()


def refusal(daemon, path, body, cap_mib, status=400, **options):
    """The error's message. The front and the engine together may grow by no more than the cap."""
    answers = []
    usage = measure(daemon, lambda: answers.append(send(daemon, path, body, **options)))

    assert answers[0][0] == status, answers[0]
    assert usage.peak_mib < cap_mib or is_sanitized(daemon)
    assert send(daemon, CHAT, HI)[0] == 200
    return answers[0][1]["error"]["message"]


def padded(padding):
    return b'{"prompt": "Hi", "max_tokens": 1, "x": ' + padding + b"}"


def tools(n, **parameters):
    functions = ({"name": f"f{i}", "parameters": parameters} for i in range(n))
    return HI | {"tools": [{"type": "function", "function": each} for each in functions]}


def calls(n, n_items):
    call = {"id": "a", "function": {"name": "f", "arguments": f'{{"a": [{"0," * n_items}0]}}'}}
    return {"messages": [*user("Hi"), {"role": "assistant", "tool_calls": [call] * n}]}


def titled(n_bytes):
    return {"type": "integer", "title": "x" * n_bytes}


def formatted(schema):
    return HI | {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


# The route, the limit, a body of a given size, and what is said of one more.
COUNTED = {
    "nesting": (COMPLETIONS, 1000, lambda n: padded(b"[" * (n - 1) + b"]" * (n - 1)), "1000 deep"),
    "n": (CHAT, 128, lambda n: HI | {"n": n}, "to 128"),
    "beams": (CHAT, 16, lambda n: HI | {"n": n, "use_beam_search": True}, "at most 16"),
    "choices": (COMPLETIONS, 4096, lambda n: {"prompt": ["a"] * n}, "at most 4096 choices"),
    "logprobs": (COMPLETIONS, 20, lambda n: {"prompt": "a", "logprobs": n}, "to 20"),
    "stop strings": (CHAT, 256, lambda n: HI | {"stop": ["ab"] * n}, "at most 256 strings"),
    "stop bytes": (CHAT, 65536, lambda n: HI | {"stop": ["a", "b" * (n - 1)]}, "65536 bytes"),
    "stop ids": (CHAT, 1024, lambda n: HI | {"stop_token_ids": [1] * n}, "at most 1024 ids"),
    "tools": (CHAT, 2048, tools, "more than 2048 tools"),
    "tool name": (
        CHAT,
        256,
        lambda n: HI | {"tools": [{"function": {"name": "f" * n}}]},
        "1 to 256 bytes",
    ),
    "context": (
        COMPLETIONS,
        CONTEXT - 1,
        lambda n: {"prompt": "Z" * n},
        f"maximum context length is {CONTEXT} tokens",
    ),
}


@pytest.mark.parametrize("name", COUNTED)
def test_a_request_is_served_at_a_limit_and_refused_just_past_it(daemon, name):
    path, limit, make, words = COUNTED[name]
    status, reply = send(daemon, path, make(limit))

    assert status == 200, reply
    assert words in refusal(daemon, path, make(limit + 1), cap_mib=32)


def test_headers_have_a_limit(daemon):
    assert send(daemon, CHAT, HI, headers={"Cookie": "a" * 65000})[0] == 200
    message = refusal(daemon, CHAT, HI, cap_mib=8, headers={"Cookie": "a" * 20 * MIB})
    assert "headers are too large: the limit is 65536 bytes" in message


def test_a_body_has_a_limit_and_is_not_kept_past_it(daemon):
    body = padded(b"0").ljust(32 * MIB)

    assert send(daemon, COMPLETIONS, body)[0] == 200
    message = refusal(daemon, COMPLETIONS, body + b" ", cap_mib=8, status=413)
    assert "too large: the limit is 33554432 bytes" in message


# The route, the body, what is said, and the MiB that it may take.
LARGE = {
    "items": (COMPLETIONS, lambda: padded(b"[" + b"{}," * 3 * MIB + b"0]"), "4000000 JSON", 48),
    "brackets": (COMPLETIONS, lambda: padded(b"[" * 3 * MIB), "nested more than 1000 deep", 16),
    "arguments": (CHAT, lambda: calls(50, 100_000), "more than 1000000 JSON items", 128),
    "word": (COMPLETIONS, lambda: {"prompt": "a" * (8 * MIB + 1)}, "more than 8 MiB", 96),
    "schema": (
        COMPLETIONS,
        lambda: {"prompt": "a", "json_schema": titled(16 * MIB)},
        "`json_schema` may come to at most 16 MiB",
        160,
    ),
    "format": (
        CHAT,
        lambda: formatted(titled(16 * MIB)),
        "`response_format` may come to at most 16 MiB",
        160,
    ),
    "copies for choices": (
        CHAT,
        lambda: formatted(titled(2 * MIB)) | {"n": 128},
        "for 128 choices is more than 256 MiB",
        32,
    ),
    "copies for references": (
        CHAT,
        lambda: tools(1, properties={f"p{i}": {"$ref": "#"} for i in range(5000)}),
        "at the tool `f0` those pass 16 MiB",
        32,
    ),
    "copies for required names": (
        CHAT,
        lambda: tools(
            1, required=[f"p{i}" for i in range(9000)], additionalProperties=titled(90000)
        ),
        "`tools` may come to at most 16 MiB",
        80,
    ),
    "work on a schema": (
        CHAT,
        lambda: formatted({"allOf": [{"pattern": f"a.{{{n}}}$"} for n in range(20, 40)]}),
        "too complex",
        256,
    ),
    "steps of a template": (
        CHAT,
        lambda: HI | {"chat_template_kwargs": {"runs_away": True}},
        "steps",
        32,
    ),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_request_that_would_take_far_more_is_refused_under_a_cap(daemon, name):
    path, make, words, cap_mib = LARGE[name]

    assert words in refusal(daemon, path, make(), cap_mib)


@pytest.mark.parametrize(
    ("path", "fields", "key"),
    [
        (RESPONSES, lambda form: {"input": "Hi", "text": {"format": form}}, "text.format"),
        (MESSAGES, lambda form: HI | {"output_config": {"format": form}}, "output_config.format"),
    ],
)
def test_a_schema_that_is_too_large_is_named_as_its_route_names_it(daemon, path, fields, key):
    body = fields({"type": "json_schema", "schema": titled(16 * MIB)})

    assert f"`{key}` may come to at most 16 MiB" in refusal(daemon, path, body, cap_mib=160)


def test_a_schema_of_a_megabyte_serves_the_most_choices(daemon):
    status, reply = send(daemon, CHAT, formatted(titled(MIB)) | {"n": 128})

    assert (status, len(reply["choices"])) == (200, 128)


def test_a_reply_that_is_not_streamed_has_a_limit(daemon):
    """Each choice repeats the prompt, whose characters take 6 bytes in JSON."""
    body = {"prompt": ["\1" * 11500] * 32, "n": 128, "echo": True, "max_tokens": 1}

    assert "may take at most 256 MiB" in refusal(daemon, COMPLETIONS, body, cap_mib=384)


def test_replies_count_together_until_they_are_read(daemon):
    """Each takes 9.5 MiB, which is more than the kernel takes off the daemon's hands."""
    body = {"prompt": "Z" * 78000, "n": 128, "echo": True, "max_tokens": 1}

    with contextlib.ExitStack() as stack:
        for _ in range(107):
            unread = stack.enter_context(Connection(daemon.url))
            assert unread.request(COMPLETIONS, body).status == 200

        assert "too large together" in refusal(daemon, COMPLETIONS, body, cap_mib=64, status=503)
        unread.reset()
        daemon.wait_until(lambda: send(daemon, COMPLETIONS, body)[0] == 200)


def serve_with_descriptors(script, model, folder, soft, hard):
    launcher = folder / "tenon"
    launcher.write_text(f'#!/bin/sh\nulimit -Sn {soft}; ulimit -Hn {hard}\nexec "$TENON" "$@"\n')
    launcher.chmod(0o755)
    script.env["TENON"], script.tenon = str(script.tenon), launcher
    return script.serve(model)


def test_connections_go_by_the_hard_limit_and_leave_room_for_an_engine(
    script, small_model, tmp_path
):
    with (
        serve_with_descriptors(script, small_model, tmp_path, 100, 600) as daemon,
        contextlib.ExitStack() as stack,
    ):
        assert resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE) == (600, 600)
        crowd = [stack.enter_context(Connection(daemon.url)) for _ in range(600 - 256)]
        assert all(each.request("/health").json()["status"] == "ready" for each in crowd)

        late = [stack.enter_context(Connection(daemon.url)) for _ in range(300)]
        reply = late[0].send(encode_request("/health")).reply()
        assert reply.status == 503
        assert "too many connections: the limit is 344" in reply.error()["message"]

        os.kill(daemon.engines[0], signal.SIGKILL)
        assert crowd[0].request(COMPLETIONS, {"prompt": "Hi"}).json()["choices"]
        assert "Too many open files" not in daemon.log

        stack.close()
        daemon.wait_until(lambda: daemon.request("/health")[0] == 200)
