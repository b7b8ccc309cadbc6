"""An adapter's way from one daemon to another."""

import contextlib
import hashlib
import hmac
import json
import os
import shutil
import signal
import struct
import time
import urllib.error
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pytest

from support.adapters import answer, command, peft_to_gguf, slot_table, steady_traffic, write_peft
from support.daemon import OPENER, Daemon

SECRET = "a-secret-of-the-whole-cluster"
SIGNATURE = "X-Tenon-Signature"
HEAD_BYTES = 24


def sign(body, request_signature="", secret=SECRET):
    signed = struct.pack("32s65s", b"tenon adapter transfer 1", request_signature.encode())
    return hmac.new(secret.encode(), signed + hashlib.sha256(body).digest(), "sha256").hexdigest()


def ask_for_piece(url, body, signature):
    headers = {SIGNATURE: signature, "Content-Type": "application/json"}
    try:
        with OPENER.open(urllib.request.Request(url + "/peer/adapter", body, headers)) as reply:
            return reply.status, reply.read()
    except urllib.error.HTTPError as reply:
        return reply.code, reply.read()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("peers")
    (folder / "secret").write_text(SECRET + "\n")
    (folder / "secret").chmod(0o600)
    return folder


@pytest.fixture(scope="module")
def giver(tenon, small_model, folder):
    """`large` takes several pieces."""
    sources = {
        "large": write_peft("llama", folder / "large", r=128),
        "short": peft_to_gguf("llama", write_peft("llama", folder / "peft"), folder / "short.gguf"),
    }
    adapters = json.dumps([{"name": name, "source": str(path)} for name, path in sources.items()])
    secret = folder / "secret"
    with Daemon(tenon, small_model, threads=1, adapters=adapters, cluster_secret_file=secret) as it:
        yield it


class Relay(BaseHTTPRequestHandler):
    """A faulty peer: it passes on the giver's replies, through the server's `spoil`."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        asked = self.headers[SIGNATURE]
        self.server.seen += str(self.headers).encode() + body
        status, reply, signature = self.server.spoil(
            ask_for_piece(self.server.giver, body, asked)[1], asked
        )

        self.send_response(status)
        self.send_header(SIGNATURE, signature)
        self.send_header("Location", self.server.giver + self.path)
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(reply)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def relay(giver):
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.giver, server.seen = giver.url, b""
        server.url = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def serve_taker(tenon, model, folder, state_dir, *peers, secret="secret", **settings):
    settings |= {"peers": json.dumps(peers), "cluster_secret_file": folder / secret}
    return Daemon(tenon, model, threads=1, state_dir=state_dir, **settings)


def test_a_peer_promotes_under_traffic_and_the_weights_are_kept(
    tenon, small_model, folder, giver, tmp_path
):
    own = json.dumps([{"name": "own", "source": str(write_peft("llama", tmp_path / "own", "own"))}])
    state = tmp_path / "state"

    with serve_taker(
        tenon, small_model, folder, state, giver.url, adapter_slots=1, adapters=own
    ) as taker:
        expected = answer(taker, adapter="own")
        with steady_traffic(taker, ["own"] * 3) as answers, steady_traffic(giver, ["short"] * 2):
            reply = command(taker, "promote", name="large", peer=giver.url)
            assert (reply["slot"], reply["evicted"]) == (0, "own")
            assert [slot["name"] for slot in slot_table(giver)["slots"]] == ["short"]
            assert answer(taker) == answer(giver, adapter="large")
            assert reply["digest"] == slot_table(giver)["slots"][1]["digest"]

            command(taker, "promote", name="renamed", source="short", peer=giver.url)
            assert answer(taker) == answer(giver, adapter="short")
        assert all(reply == expected for _, reply in answers)

        os.kill(taker.engines[0], signal.SIGKILL)
        assert answer(taker, adapter="large") == answer(giver, adapter="large")
        assert len(list((state / "adapters").iterdir())) == 2

    with Daemon(tenon, small_model, threads=1, state_dir=state) as restarted:
        command(restarted, "promote", name="large")
        assert answer(restarted) == answer(giver, adapter="large")


@pytest.fixture(scope="module")
def taker(tenon, small_model, folder, relay):
    with serve_taker(tenon, small_model, folder, folder / "state", relay.url) as taker:
        yield taker


def signed(change):
    return lambda piece, asked: (200, change(piece), sign(change(piece), asked))


def flip_bit(piece):
    return piece[:-4000] + bytes([piece[-4000] ^ 1]) + piece[-3999:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda piece, asked: (200, flip_bit(piece), sign(piece, asked)), "not signed"),
        (lambda piece, _: (200, piece, sign(piece, "0" * 64)), "not signed"),
        (lambda piece, asked: (200, piece, sign(piece, asked, "another secret")), "not signed"),
        (lambda piece, _: (307, b"", ""), "answered 307"),
        (signed(flip_bit), "digest"),
        (signed(lambda piece: piece[:-1]), "wrong length"),
        (signed(lambda piece: piece[:HEAD_BYTES]), "cut short"),
        (signed(lambda piece: piece + bytes(1 << 20)), "longer than a piece"),
        (signed(lambda piece: struct.pack("<Q", 1 << 40) + piece[8:]), "past the limit"),
    ],
)
def test_a_spoiled_reply_changes_nothing(taker, relay, folder, spoil, cause):
    relay.spoil = spoil
    status, reply = taker.request("/admin/adapters/promote", {"name": "short", "peer": relay.url})

    assert status >= 400
    assert cause in reply["error"]["message"]
    assert slot_table(taker)["known"] == []
    assert not list((folder / "state").glob("adapters/*"))
    assert relay.seen
    assert SECRET.encode() not in relay.seen


def test_only_configured_peers_are_contacted(taker, relay, giver):
    for peer in giver.url, relay.url + "/other", relay.url[:-1], "":
        status, reply = taker.request("/admin/adapters/promote", {"name": "short", "peer": peer})
        assert (status, "configured peers" in reply["error"]["message"]) == (400, True)


def test_a_peer_gives_only_its_adapters_and_only_for_a_fresh_signature(giver):
    def status_for(signature=None, **changes):
        fields = {"model": "any", "name": "short", "offset": 0, "time": int(time.time())}
        body = json.dumps(fields | changes).encode()
        return ask_for_piece(giver.url, body, sign(body) if signature is None else signature)[0]

    assert status_for() == 200
    assert [status_for(signature) for signature in ("", "0" * 64, SECRET)] == [403] * 3
    assert status_for(time=int(time.time()) - 3600) == 403
    assert status_for(name="peft") == status_for(name="../peft") == 404
    assert status_for(offset=1 << 40) == 400


def test_another_secret_gets_nothing(tenon, small_model, folder, giver, tmp_path):
    shutil.copy(folder / "secret", folder / "other")
    (folder / "other").write_text(SECRET.upper())

    with serve_taker(tenon, small_model, folder, tmp_path, giver.url, secret="other") as taker:
        status, reply = taker.request(
            "/admin/adapters/promote", {"name": "short", "peer": giver.url}
        )
        assert (status, "cluster secret" in reply["error"]["message"]) == (503, True)
