"""Who gets a turn: the queue, priorities, clients that leave, and models that cannot serve."""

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


def test_stopping_tells_every_open_request(serve, script):
    with serve(max_running=1) as daemon:
        whole = Connection(daemon.url).send(encode_request(COMPLETIONS, LONG_PROMPT))
        daemon.wait_until(script.batches)
        queued, events = start_stream(daemon)

        with whole, queued, Connection(daemon.url):
            daemon.process.terminate()
            reply = whole.reply()
            assert (reply.status, reply.error()["message"]) == (503, "the server is stopping")
            assert [event["error"]["message"] for event in events] == ["the server is stopping"]
            assert daemon.process.wait(120) == 0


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
