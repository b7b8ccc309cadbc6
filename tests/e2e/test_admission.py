"""Who gets a turn: the queue, priorities, clients that leave, and models that cannot serve."""

import contextlib
import json
import select
import socket

import pytest
from api_client import COMPLETIONS, Connection, encode_request

from support.random_models import write_folder

CONTEXT = 100000

# With each step slowed, these would outlast any test.
ENDLESS = {"prompt": "?", "max_tokens": CONTEXT, "stream": True}
LONG_PROMPT = {"prompt": [1] * (CONTEXT - 1)}
SHORT = {"prompt": "?", "max_tokens": 1}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    return write_folder("llama", folder, max_position_embeddings=CONTEXT)


@pytest.fixture
def serve(script, model):
    script.say(65, "delay=10")

    def start(*arguments, **settings):
        return script.serve(model, *arguments, context=CONTEXT, step_tokens=2, **settings)

    return start


def start_stream(daemon, headers=None, **fields):
    """Returns once it is queued, which is when its headers are sent."""
    connection = Connection(daemon.url)
    reply = connection.request(COMPLETIONS, ENDLESS | fields, headers=headers)
    assert reply.status == 200
    return connection, reply.events()


def test_a_full_queue_refuses_before_any_headers(serve):
    with serve(max_running=1, queue=1) as daemon:
        running, _ = start_stream(daemon)
        queued, _ = start_stream(daemon)

        with running, queued, Connection(daemon.url) as connection:
            for request in (ENDLESS, SHORT):
                reply = connection.request(COMPLETIONS, request)
                assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
                assert reply.error()["code"] == "queue_full"

            def is_admitted():
                reply = connection.request(COMPLETIONS, ENDLESS)
                return reply.status == 200 or not reply.error()

            queued.close()
            daemon.wait_until(is_admitted)


def test_more_choices_than_the_queue_holds_take_turns(serve, script):
    script.say(65)
    with serve(max_running=2, queue=1) as daemon:
        reply = daemon.complete(prompt=list("abcdefg"), n=3, max_tokens=2, echo=True)
    assert [choice["text"] for choice in reply["choices"]] == [
        letter + "AA" for letter in "abcdefg" for _ in range(3)
    ]


@pytest.mark.parametrize("phase", [ENDLESS, LONG_PROMPT], ids=["decode", "prefill"])
def test_a_client_that_leaves_gives_up_its_turn(serve, script, phase):
    with serve(max_running=1, queue=0) as daemon:
        for streamed in (False, True):
            for leave in (Connection.close, Connection.reset):
                n_steps = len(script.batches())
                request = encode_request(COMPLETIONS, phase | {"stream": streamed, "n": 2})
                connection = Connection(daemon.url).send(request)
                daemon.wait_until(lambda n=n_steps: len(script.batches()) > n + 1)

                leave(connection.send(encode_request("/health")))
                daemon.wait_until(lambda: daemon.request(COMPLETIONS, SHORT)[0] == 200)


def test_a_key_caps_the_priority(serve, tmp_path):
    keys = [
        {"name": level, "key": f"a-key-up-to-{level}", "max_priority": level}
        for level in ("normal", "high")
    ]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"api_keys": keys}))
    normal, high = ({"x-api-key": key["key"]} for key in keys)

    with serve("-c", tmp_path / "tenon.yaml", max_running=1) as daemon:
        first, first_events = start_stream(daemon, high, priority="high")
        next(first_events)
        capped, _ = start_stream(daemon, normal, priority="critical")
        later, later_events = start_stream(daemon, high, priority="high")
        first.close()

        with capped, later:
            assert select.select([capped.socket, later.socket], [], [], 120)[0] == [later.socket]
            assert next(later_events)["choices"][0]["text"] == "A"


def test_streams_that_fill_a_step_do_not_starve_a_higher_class(serve):
    with serve(max_running=4, queue=0) as daemon, contextlib.ExitStack() as stack:
        for _ in range(2):
            connection, events = start_stream(daemon, priority="background")
            stack.enter_context(connection)
            next(events)
        stack.enter_context(start_stream(daemon, priority="background")[0])

        reply = daemon.complete(priority="critical", timeout_ms=30000, **SHORT)
        assert reply["choices"][0]["text"] == "A"


def last_error(events):
    return list(events)[-1]["error"]


def test_stopping_lets_running_requests_finish(serve):
    with serve(max_running=1, log_level="debug", log_format="json") as daemon:
        running, events = start_stream(daemon, max_tokens=100)
        next(events)
        queued, queued_events = start_stream(daemon)

        with running, queued, Connection(daemon.url) as idle:
            idle.request("/health").read()
            daemon.process.terminate()
            assert last_error(queued_events)["message"].endswith("while the request was queued")
            assert idle.request(COMPLETIONS, SHORT).error()["message"] == "the server is stopping"

            *chunks, done = events
            assert (len(chunks), done) == (99, "[DONE]")
            assert daemon.process.wait(120) == 0
            assert daemon.sessions()[1][-3:-1] == ["session_draining", "session_closed"]


@pytest.mark.parametrize("grace_ms", [50, 1000000], ids=["grace", "second signal"])
def test_the_end_of_the_grace_tells_each_request_its_state(serve, script, grace_ms):
    with serve(max_running=2, kv_tokens=2 * CONTEXT, shutdown_grace_ms=grace_ms) as daemon:
        streaming, events = start_stream(daemon)
        next(events)
        whole = Connection(daemon.url).send(encode_request(COMPLETIONS, LONG_PROMPT))
        daemon.wait_until(lambda: (2, 2) in script.batches())

        with whole, streaming:
            daemon.process.terminate()
            if grace_ms > 50:
                daemon.wait_until(lambda: "stopping" in daemon.log)
                daemon.process.terminate()

            reply = whole.reply()
            assert reply.status == 503
            assert reply.error()["message"] == "the server stopped while the request was in prefill"
            assert last_error(events)["message"].endswith("in decode")
            assert daemon.process.wait(120) == 0


def test_a_timeout_ends_a_request_in_any_state(serve):
    def timed_out(request, timeout_ms):
        status, reply = daemon.request(COMPLETIONS, request | {"timeout_ms": timeout_ms})
        assert (status, reply["error"]["code"]) == (504, "timeout")
        return reply["error"]["message"].removeprefix("the timeout passed while the request was ")

    with serve(max_running=1, log_level="debug", log_format="json") as daemon:
        assert timed_out(LONG_PROMPT, 1000) == "in prefill"
        assert timed_out(ENDLESS | {"stream": False}, 1000) == "in decode"
        running, events = start_stream(daemon)
        with running:
            next(events)
            assert timed_out(SHORT, 50) == "queued"

        daemon.wait_until(lambda: "session_failed" in daemon.sessions().get(4, []))
        assert daemon.sessions()[2][3:5] == ["session_reclaimed", "session_failed"]
        assert daemon.sessions()[4] == ["session_requested", "session_failed"]

    with serve(request_timeout_ms=1000) as daemon:
        assert timed_out(LONG_PROMPT, 10**9) == "in prefill"


def stall(daemon, **fields):
    """Starts a stream that is not read, and returns once the scheduler has paused it."""
    connection, events = start_stream(daemon, **fields)
    daemon.wait_until(lambda: any(e.get("reason") == "slow_reader" for e in daemon.events))
    return connection, events


def test_a_client_that_stops_reading_pauses_only_itself(serve, script):
    script.say(65, 66, 67)
    with serve(max_running=1, log_level="debug", log_format="json") as daemon:
        slow, events = stall(daemon, max_tokens=30000)
        with slow:
            assert daemon.complete(prompt="?", max_tokens=3)["choices"][0]["text"] == "ABC"
            assert len(script.batches()) < 30000

            *chunks, done = events
            assert done == "[DONE]"
            assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "ABC" * 10000


def test_a_client_that_never_reads_is_dropped(serve, script):
    script.say(65)
    with serve(stall_timeout_ms=500, log_level="debug", log_format="json") as daemon:
        slow, _ = stall(daemon)
        with slow:
            daemon.wait_until(lambda: "session_abandoned" in daemon.sessions()[1])


@pytest.mark.parametrize("way", ["whole", "streamed", "with data unread"])
@pytest.mark.parametrize("state", ["queued", "prefill", "decode"])
def test_leaving_ends_the_work_within_a_step_and_keeps_the_prefix(script, model, state, way):
    """The device is held in a step while the client leaves."""
    prompt = [1] * 200
    request = ENDLESS | {"prompt": prompt, "stream": way == "streamed", "priority": "background"}
    n_steps = {"queued": 1, "prefill": 2, "decode": 6}[state]
    settings = {"step_tokens": 64, "max_running": 1, "log_level": "debug", "log_format": "json"}

    script.say(65, f"hold={n_steps}")
    with script.serve(model, **settings) as daemon, contextlib.ExitStack() as stack:
        if state == "queued":
            stack.enter_context(start_stream(daemon, max_tokens=1)[0])
            daemon.wait_until(script.batches)

        connection = Connection(daemon.url).send(encode_request(COMPLETIONS, request))
        daemon.wait_until(lambda: len(script.batches()) == n_steps)
        if way == "with data unread":
            connection.send(encode_request(COMPLETIONS, request))
        daemon.request("/tokenize", {"prompt": "after it, on the same worker"})
        connection.close()
        daemon.request("/tokenize", {"prompt": "the front has seen it leave"})

        script.say(65)
        daemon.wait_until(lambda: "session_abandoned" in str(daemon.sessions()))
        assert len(script.batches()) == n_steps

        usage = daemon.complete(prompt=prompt, max_tokens=1)["usage"]
        expected = {"queued": 0, "prefill": 128, "decode": 192}[state]
        assert usage["prompt_tokens_details"]["cached_tokens"] == expected


def test_a_model_that_is_loading_or_has_failed_says_so(script, model, tmp_path):
    models = [{"name": "good", "source": str(model)}, {"name": "bad", "source": "some/model"}]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"models": models}))

    def states():
        status, reply = daemon.request("/health")
        return status, [model["state"] for model in reply["models"]]

    def refusal():
        status, reply = daemon.request(COMPLETIONS, SHORT | {"model": "bad"})
        assert (status, reply["error"]["code"]) == (503, "unavailable")
        return reply["error"]["message"]

    with socket.create_server(("127.0.0.1", 0)) as hub:
        script.env |= {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "0", "no_proxy": "*"}
        script.env["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.getsockname()[1]}"

        with script.serve("-c", tmp_path / "tenon.yaml", context=64, wait=False) as daemon:
            daemon.wait_until(lambda: states() == (503, ["ready", "loading"]))
            assert daemon.request("/health/live")[0] == 200
            assert "still loading" in refusal()
            assert daemon.complete(model="good", **SHORT)["model"] == "good"

            hub.settimeout(120)
            with hub.accept()[0] as download:
                download.recv(65536)
                download.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                daemon.wait_until(lambda: states() == (200, ["ready", "failed"]))

            cause = daemon.request("/health")[1]["models"][1]["error"]
            assert "some/model" in cause
            assert cause in refusal()


def test_health_tells_the_cause_of_a_failure_only_to_a_key(script, model, tmp_path):
    (tmp_path / "private.gguf").write_bytes(b"not a model")
    models = [{"name": "good", "source": str(model)}, {"name": "bad", "source": "./private.gguf"}]
    keys = [{"name": "tests", "key": "a-key-for-the-tests"}]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"models": models, "api_keys": keys}))

    with (
        script.serve("-c", tmp_path / "tenon.yaml", context=64) as daemon,
        Connection(daemon.url) as connection,
    ):
        assert daemon.request("/health")[1]["models"][1] == {"name": "bad", "state": "failed"}
        reply = connection.request("/health", headers={"x-api-key": keys[0]["key"]})
        assert "private.gguf" in reply.json()["models"][1]["error"]
