"""The HTTP server, through raw sockets. Its timeouts are in tests/unit/test_http.c."""

import contextlib
import json
import os
import re
import resource
import socket
import subprocess

import openai
import pytest
from api_client import COMPLETIONS, Connection, encode_request, sdk

from support.daemon import Daemon
from support.random_models import write_folder

ORIGIN = "https://app.example"
KEY = "a-key-for-the-tests"
TOKENIZE = b"POST /tokenize HTTP/1.1\r\nHost: test\r\n"
STREAM = {"prompt": "Hi", "stream": True, "max_tokens": 20, "ignore_eos": True}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_folder("llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def daemon(tenon, model):
    with Daemon(tenon, model, cors_origins=ORIGIN, threads=1) as daemon:
        yield daemon


@pytest.fixture
def connection(daemon):
    with Connection(daemon.url) as connection:
        yield connection


def test_one_connection_carries_replies_errors_and_streams(connection):
    for _ in range(2):
        assert connection.request("/health?verbose=1").json()["status"] == "ready"
        assert connection.request("/nowhere").error()["code"] == "unknown_url"
        assert list(connection.request(COMPLETIONS, STREAM).events())[-1] == "[DONE]"
        assert connection.request("/tokenize", b"{").error()["type"] == "invalid_request_error"


def test_pipelined_requests_are_answered_in_order(connection):
    requests = [encode_request("/tokenize", {"prompt": "Z" * n}) for n in range(50)]

    connection.send(encode_request(COMPLETIONS, STREAM) + b"".join(requests[:25]))
    events = connection.reply().events()
    next(events)
    connection.send(b"".join(requests[25:]))

    assert list(events)[-1] == "[DONE]"
    assert [connection.reply().json()["count"] for _ in requests] == list(range(50))


def test_a_request_may_arrive_byte_by_byte(connection):
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in encode_request("/tokenize", {"prompt": "AB"}):
        connection.send(bytes([byte]))
    assert connection.reply().json()["tokens"] == [65, 66]


def test_a_body_may_come_in_chunks(connection):
    connection.send(TOKENIZE + b'Transfer-Encoding: chunked\r\n\r\na\r\n{"prompt":\r\n')
    connection.send(b'5\r\n"AB"}\r\n0\r\n\r\n')
    assert connection.reply().json()["tokens"] == [65, 66]


def test_a_client_that_expects_100_continue_gets_it(connection):
    connection.send(TOKENIZE + b"Expect: 100-continue\r\nContent-Length: 15\r\n\r\n")
    assert (
        connection.file.readline() + connection.file.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
    )
    assert connection.send(b'{"prompt":"AB"}').reply().json()["tokens"] == [65, 66]


def test_an_offer_of_http2_is_ignored(connection):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AA"}
    assert connection.request("/tokenize", {"prompt": "A"}, headers=headers).json()["count"] == 1


@pytest.mark.parametrize("headers", [{}, {"Connection": "keep-alive"}])
def test_a_stream_to_http_1_0_ends_with_the_connection(connection, headers):
    reply = connection.request(COMPLETIONS, STREAM, headers=headers, version="1.0")
    assert list(reply.events())[-1] == "[DONE]"


@pytest.mark.parametrize("path", ["/v1/models", "/nowhere"])
def test_head_gives_the_length_and_no_body(connection, path):
    head = connection.request(path, method="HEAD")
    get = connection.request(path)
    assert (head.status, int(head.headers["Content-Length"])) == (get.status, len(get.read()))


@pytest.mark.parametrize(
    ("method", "path", "allowed"),
    [("GET", COMPLETIONS, "POST, OPTIONS"), ("DELETE", "/v1/models/x", "GET, HEAD, OPTIONS")],
)
def test_a_wrong_method_is_told_the_right_one(connection, method, path, allowed):
    reply = connection.request(path, method=method)
    assert (reply.status, reply.headers["Allow"]) == (405, allowed)
    assert method in reply.error()["message"]


@pytest.mark.parametrize(
    ("data", "status"),
    [
        pytest.param(b"hello\r\n\r\n", 400, id="no request line"),
        pytest.param(TOKENIZE + b"no colon\r\n\r\n", 400, id="bad header"),
        pytest.param(TOKENIZE + b"A: " + b"a" * 70000 + b"\r\n\r\n", 400, id="long header"),
        pytest.param(TOKENIZE + b"Content-Length: -1\r\n\r\n", 400, id="bad length"),
        pytest.param(TOKENIZE + b"Content-Length: 0\r\nContent-Length: 2\r\n\r\n{}", 400, id="two"),
        pytest.param(TOKENIZE + b"Content-Length : 2\r\n\r\n{}", 400, id="space in a name"),
        pytest.param(TOKENIZE + b"Transfer-Encoding: gzip\r\n\r\n", 400, id="unknown coding"),
        pytest.param(encode_request("/health", b"{}", "HEAD"), 400, id="HEAD with a body"),
        pytest.param(TOKENIZE + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 413, id="bad chunk"),
        pytest.param(
            TOKENIZE + b"Expect: 100-continue\r\nContent-Length: 99999999999\r\n\r\n",
            413,
            id="large body announced",
        ),
        pytest.param(TOKENIZE + b"Expect: more\r\nContent-Length: 2\r\n\r\n", 417, id="expect"),
        pytest.param(encode_request("/health", method="BREW"), 501, id="unknown method"),
    ],
)
def test_malformed_http_gets_one_json_error_and_a_close(connection, data, status):
    reply = connection.send(data).reply()
    assert (reply.status, reply.error()["type"]) == (status, "invalid_request_error")
    assert connection.file.read() == b""


def test_a_client_that_sends_all_of_too_large_a_body_reads_why(connection):
    reply = connection.request("/tokenize", b" " * ((32 << 20) + 1))
    assert (reply.status, "too large" in reply.error()["message"]) == (413, True)


def test_a_request_id_is_echoed_if_it_is_plain_text(connection):
    def reply_id(sent=None):
        reply = connection.request("/health", headers={"X-Request-Id": sent} if sent else {})
        reply.read()
        return reply.headers["X-Request-Id"]

    assert reply_id('%s%n "<b>" {{x}}') == '%s%n "<b>" {{x}}'
    made = [reply_id(), reply_id(), reply_id("a\x1b[2J"), reply_id("\xff"), reply_id("a" * 201)]
    assert all(re.fullmatch("req_[0-9a-f]{32}", id) for id in made)
    assert len(set(made)) == len(made)


def test_only_a_configured_origin_is_allowed(connection):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "x-api-key"}

    reply = connection.request(COMPLETIONS, method="OPTIONS", headers=asks | {"Origin": ORIGIN})
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (204, ORIGIN)
    assert reply.headers["Access-Control-Allow-Headers"] == "x-api-key"
    assert "POST" in reply.headers["Access-Control-Allow-Methods"]

    for body in (STREAM, {}):
        reply = connection.request(COMPLETIONS, body, headers={"Origin": ORIGIN})
        reply.read()
        assert reply.headers["Access-Control-Allow-Origin"] == ORIGIN

    other = asks | {"Origin": ORIGIN + ".test"}
    reply = connection.request(COMPLETIONS, method="OPTIONS", headers=other)
    assert not any(name.startswith("Access-Control") for name in reply.headers)


def test_clients_that_leave_at_any_point_leave_nothing_behind(daemon):
    def n_descriptors():
        return len(os.listdir(f"/proc/{daemon.process.pid}/fd"))

    before = n_descriptors()
    small = encode_request(COMPLETIONS, STREAM)
    large = encode_request("/tokenize", {"prompt": "many words " * 50000})

    for data in [b"", small[:10], small[:-5], small, small * 3, large, b"hello\r\n"] * 3:
        Connection(daemon.url).send(data).close()
        Connection(daemon.url).send(data).reset()

    assert daemon.request("/tokenize", {"prompt": "A" * 70000})[1]["count"] == 70000
    daemon.wait_until(lambda: n_descriptors() <= before)


def test_running_out_of_descriptors_makes_clients_wait(tenon, model):
    with Daemon(tenon, model, threads=1) as daemon, contextlib.ExitStack() as stack:
        first = stack.enter_context(Connection(daemon.url))
        first.request("/health").read()

        pid = daemon.process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        few = max(map(int, os.listdir(f"/proc/{pid}/fd"))) + 4
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (few, limits[1]))

        *crowd, last = (stack.enter_context(Connection(daemon.url)) for _ in range(40))
        last.send(encode_request("/health"))
        daemon.wait_until(lambda: "Too many open files" in daemon.log)
        assert first.request(COMPLETIONS, {"prompt": "Hi"}).json()["choices"]

        for connection in crowd:
            connection.close()
        assert last.reply().status == 200
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def test_keys_guard_every_route_but_health(tenon, model, tmp_path):
    keys = [{"name": "first", "key": "another-key-for-the-tests"}, {"name": "second", "key": KEY}]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"api_keys": keys}))

    with (
        Daemon(tenon, model, "-c", tmp_path / "tenon.yaml", log_level="debug") as daemon,
        Connection(daemon.url) as connection,
    ):

        def status(path, headers=None, method=None):
            reply = connection.request(path, method=method, headers=headers)
            reply.read()
            return reply.status

        assert status("/health") == status("/health/live") == 200
        assert status(COMPLETIONS, method="OPTIONS") == 204
        for path in (
            "/v1/models",
            "/v1/models/x",
            "/tokenize",
            COMPLETIONS,
            "/health/../v1/models",
        ):
            assert status(path) == 401

        for wrong in ("Bearer", f"Bearer {KEY[:-1]}", f"Bearer {KEY}s", f"Basic {KEY}", KEY):
            assert status("/v1/models", {"Authorization": wrong}) == 401
        assert status("/v1/models", {"authorization": f"bearer {KEY}"}) == 200
        assert status("/v1/models", {"Authorization": "Bearer none", "x-api-key": KEY}) == 200

        assert sdk(daemon, keys[0]["key"]).models.list().data
        with pytest.raises(openai.AuthenticationError) as caught:
            sdk(daemon, "wrong").models.list()
        assert caught.value.code == "invalid_api_key"
        assert KEY not in daemon.log


def serve_fails(tenon, model, address):
    command = [tenon, "serve", model, "--listen", address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 1
    assert f"cannot listen on {address}" in result.stderr
    return result.stderr


def test_a_unix_socket_replaces_a_stale_one_but_not_a_live_one(tenon, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "socket"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))

    with Daemon(tenon, model, "--listen", f"unix:{path}") as daemon:
        assert f"listening on unix:{path}" in daemon.log
        assert "another process" in serve_fails(tenon, model, f"unix:{path}")
        with Connection(f"unix:{path}") as connection:
            assert list(connection.request(COMPLETIONS, STREAM).events())[-1] == "[DONE]"
    assert not path.exists()


def test_a_file_in_the_place_of_the_socket_is_left_alone(tenon, model, tmp_path_factory):
    path = tmp_path_factory.mktemp("unix") / "socket"
    with Daemon(tenon, model, "--listen", f"unix:{path}", wait=False):
        path.unlink()
        path.write_text("mine")

    assert "not a socket" in serve_fails(tenon, model, f"unix:{path}")
    assert path.read_text() == "mine"


def test_a_port_in_use_is_named(tenon, model, daemon):
    assert "in use" in serve_fails(tenon, model, daemon.url.removeprefix("http://"))


def test_it_listens_on_ipv6(tenon, model):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")

    with Daemon(tenon, model, "--listen", "[::1]:0") as daemon:
        url = re.search(r"listening on (http://\[::1\]:\d+)", daemon.log)[1]
        with Connection(url) as connection:
            assert connection.request("/health").status == 200
