"""Who may use the admin routes, and where a daemon without keys may listen."""

import json
import os
import subprocess
import sys
import textwrap

import pytest
from api_client import Connection

from support.observe import Subscription

ADMIN_ROUTES = [
    ("GET", "/admin/status"),
    ("GET", "/admin/events"),
    ("POST", "/admin/reload"),
    ("POST", "/admin/models/small/unload"),
    ("POST", "/admin/adapters/load"),
]
KEYS = [
    {"name": "app", "key": "app-secret"},
    {"name": "root", "key": "root-secret", "admin": True},
]
ROOT = {"Authorization": "Bearer root-secret"}


@pytest.fixture(scope="module")
def socket_path(tmp_path_factory):
    return tmp_path_factory.mktemp("s") / "s"


@pytest.fixture(scope="module")
def keyless(module_script, small_model, socket_path):
    arguments = [small_model, "--listen", f"unix:{socket_path}"]
    with module_script.serve(*arguments, cors_origins="*") as daemon:
        yield daemon


@pytest.fixture(scope="module")
def keyed(module_script, small_model):
    with module_script.serve(small_model, api_keys=json.dumps(KEYS)) as daemon:
        yield daemon


def ask(url, path="/admin/status", method="GET", **headers):
    headers = {"Host": "localhost:1"} | headers
    lines = [f"{method} {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with Connection(url) as connection:
        return connection.send("\r\n".join([*lines, "Content-Length: 0", "", ""]).encode()).reply()


@pytest.mark.parametrize(("method", "path"), ADMIN_ROUTES)
def test_admin_routes_need_an_admin_and_no_other_page(keyed, keyless, method, path):
    assert ask(keyed.url, path, method).status == 401
    assert ask(keyed.url, path, method, Authorization="Bearer app-secret").status == 403
    assert ask(keyed.url, path, method, Origin="https://a.example", **ROOT).status == 403

    reply = ask(keyless.url, path, method, Origin="https://a.example")
    assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (403, None)
    preflight = ask(keyless.url, path, "OPTIONS", Origin="https://a.example")
    assert preflight.headers["Access-Control-Allow-Origin"] is None


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "127.0.0.1:8420"}, 200),
        ({"Host": "[::1]:8420"}, 200),
        ({"Host": "LOCALHOST"}, 200),
        ({"Origin": "http://localhost:1"}, 200),
        ({"Sec-Fetch-Site": "same-origin"}, 200),
        ({"Sec-Fetch-Site": "none"}, 200),
        ({"Origin": "http://localhost:2"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"X-Forwarded-For": "192.0.2.1"}, 403),
        # A name that has been pointed at 127.0.0.1.
        ({"Host": "a.example:1", "Origin": "http://a.example:1"}, 403),
        ({"Host": "a.example:1", "Sec-Fetch-Site": "same-origin"}, 403),
        ({"Host": "127.0.0.1.a.example"}, 403),
        ({"Host": "localhost.a.example"}, 403),
    ],
)
def test_without_keys_an_admin_is_local_and_not_another_page(keyless, headers, status):
    assert ask(keyless.url, **headers).status == status


def test_any_host_will_do_with_a_key_or_on_a_unix_socket(keyed, keyless, socket_path):
    assert ask(keyed.url, Host="llm.example", Origin="https://llm.example", **ROOT).status == 200
    assert ask(f"unix:{socket_path}", Host="tenon").status == 200


def test_the_page_and_the_metrics_need_no_key_and_hold_none(keyed):
    for path in ("/", "/page/main.js", "/metrics"):
        assert ask(keyed.url, path).status == 200
    assert "secret" not in keyed.log


def test_the_command_takes_a_key_from_three_places(cli, keyed, tmp_path):
    address = keyed.url.removeprefix("http://")
    (tmp_path / "key").write_bytes(b"\xef\xbb\xbfroot-secret\r\n")
    (tmp_path / "tenon.yaml").write_text(json.dumps({"listen": address, "api_keys": KEYS}))

    def status(*arguments, key=""):
        return cli("status", *arguments, env=os.environ | {"TENON_API_KEY": key})

    assert status(address, key="root-secret").returncode == 0
    assert status(address, "--key-file", tmp_path / "key").returncode == 0
    assert status("-c", tmp_path / "tenon.yaml").returncode == 0

    assert (status(address).returncode, b"TENON_API_KEY" in status(address).stderr) == (1, True)
    assert b"admin: true" in status(address, key="app-secret").stderr


def test_the_command_reaches_a_unix_socket(cli, keyless, socket_path):
    assert b"small: ready" in cli("status", f"unix:{socket_path}").stdout

    done = cli("status", f"unix:{socket_path}.gone")
    assert (done.returncode, b"no daemon answers at" in done.stderr) == (1, True)


@pytest.mark.parametrize(("shared", "n_cached"), [("false", 0), ("true", 64)])
def test_keys_share_the_cache_only_if_told_to(script, small_model, shared, n_cached):
    body = {"prompt": list(range(1, 71)), "max_tokens": 1}
    settings = {"api_keys": json.dumps(KEYS), "share_cache_across_keys": shared}

    with script.serve(small_model, **settings) as daemon, Connection(daemon.url) as connection:
        for key in KEYS:
            reply = connection.request("/v1/completions", body, headers={"x-api-key": key["key"]})
            usage = reply.json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == n_cached


def post(daemon, path, body, key):
    with Connection(daemon.url) as connection:
        reply = connection.request(path, body, headers={"x-api-key": key})
        assert reply.status == 200
        return reply.json()


def test_a_key_keeps_its_own_cache_when_it_gets_the_default_name_of_another(site):
    def n_cached(key, token):
        reply = post(daemon, "/v1/completions", {"prompt": [token] * 70, "max_tokens": 1}, key)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    keys = [{"key": "first-secret"}, {"key": "second-secret", "admin": True}]
    with site.serve(api_keys=keys) as daemon:
        assert (n_cached("first-secret", 1), n_cached("second-secret", 2)) == (0, 0)
        site.configure(api_keys=keys[1:])
        post(daemon, "/admin/reload", {}, "second-secret")
        assert (n_cached("second-secret", 1), n_cached("second-secret", 2)) == (0, 64)


def test_a_reload_cuts_off_the_readers_of_events_who_are_no_longer_admins(site):
    def admins(*names):
        return [{"key": name, "admin": True} for name in names]

    def reader(key):
        return Subscription(daemon.url, "?family=session", {"x-api-key": key})

    with site.serve() as daemon, reader("none") as keyless:
        site.reload(api_keys=admins("kept", "revoked", "demoted"))
        with reader("kept") as kept, reader("revoked") as revoked, reader("demoted") as demoted:
            site.configure(api_keys=[*admins("kept"), {"key": "demoted"}])
            post(daemon, "/admin/reload", {}, "kept")
            post(daemon, "/v1/completions", {"prompt": "a", "max_tokens": 1}, "kept")

            kept.until(kind="session_closed")
            for stream in keyless, revoked, demoted:
                assert next(iter(stream), None) is None


# In a network of its own, where the loopback device has a second address that is not loopback.
ISOLATED = """
    import fcntl, json, socket, struct, subprocess, sys, urllib.error, urllib.request

    SET_FLAGS, SET_ADDRESS, UP = 0x8914, 0x8916, 1
    address = struct.pack("HH4s", socket.AF_INET, 0, socket.inet_aton("192.0.2.1"))
    fcntl.ioctl(control := socket.socket(), SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
    fcntl.ioctl(control, SET_ADDRESS, struct.pack("16s24s", b"lo:1", address))

    def get(url):
        try:
            return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url).status
        except urllib.error.HTTPError as reply:
            return reply.code

    with subprocess.Popen(sys.argv[1:], stderr=subprocess.PIPE, text=True) as daemon:
        if "listening" not in (line := daemon.stderr.readline()):
            print(json.dumps([daemon.wait(), line]))
        else:
            hosts, paths = ("127.0.0.1", "192.0.2.1"), ("v1/models", "admin/status")
            print([get(f"http://{host}:8420/{path}") for host in hosts for path in paths])
            daemon.kill()
"""


@pytest.fixture
def serve_isolated(script, small_model):
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*unshare, "true"]).returncode != 0:
        pytest.skip("this user cannot make a network namespace")

    def serve(*arguments):
        command = [*unshare, sys.executable, "-c", textwrap.dedent(ISOLATED), script.tenon, "serve"]
        return json.loads(subprocess.check_output([*command, small_model, *arguments], timeout=120))

    return serve


@pytest.mark.parametrize("address", ["0.0.0.0:8420", "192.0.2.1:8420"])
def test_without_keys_it_refuses_to_listen_beyond_loopback(serve_isolated, address):
    status, line = serve_isolated("--listen=127.0.0.1:1234", f"--listen={address}")
    assert status == 2
    assert address in line and "api_keys" in line and "allow_unauthenticated" in line


def test_when_it_is_allowed_others_get_the_models_but_not_the_admin_routes(serve_isolated):
    anywhere = "--listen=0.0.0.0:8420"
    assert serve_isolated(anywhere, "--set=allow_unauthenticated=true") == [200, 200, 200, 403]
    assert serve_isolated(anywhere, f"--set=api_keys={json.dumps(KEYS)}") == [401] * 4
