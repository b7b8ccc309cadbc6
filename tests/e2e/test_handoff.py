"""A prompt that one daemon computes and another goes on from, with this test as the router."""

import itertools
import json
import random
import socket
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_client import Connection, encode_request
from lifecycle import LONG, SLOW

from support.cluster import n_used_pages, post, prefill, write_secret
from support.daemon import OPENER, Daemon
from support.observe import Metrics
from support.random_models import write_folder
from support.relay import Relay

PAGE_TOKENS = 16
PAGE_BYTES = PAGE_TOKENS * 3 * 2 * 2 * 32 * 2  # layers, K and V, heads, width, F16
N_PROMPT, N_MOVED = 200, 192
FIRST_PAGE_AT = 32 + (4 + 4 + 16)  # after the hello and the verdict's frame
FRAME_BYTES = 4 + PAGE_BYTES + 16
seeds = itertools.count()


def new_body(**changes):
    prompt = random.Random(next(seeds)).choices(range(256), k=N_PROMPT)
    fields = {"max_tokens": 12, "seed": 5, "logprobs": 3, "ignore_eos": True}
    return {"prompt": prompt} | fields | changes


def n_cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module")
def worker(tenon, small_model, tmp_path_factory):
    secret = write_secret(tmp_path_factory.mktemp("cluster") / "secret")

    def start(model=small_model, **settings):
        usual = {"cluster_secret_file": secret, "threads": 1, "name": "small"}
        return Daemon(tenon, model, **usual | {"shutdown_grace_ms": 0} | settings)

    return start


@pytest.fixture(scope="module")
def alone(tenon, small_model):
    with Daemon(tenon, small_model, threads=1) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def shared_pair(worker):
    with (
        worker(handoff_ms=3000) as source,
        Relay(source.url) as relay,
        worker(peers=relay.url) as destination,
    ):
        yield source, relay, destination


@pytest.fixture
def pair(shared_pair):
    shared_pair[1].reset()
    return shared_pair


def decode(destination, alone, body):
    reply = post(destination.url, body)
    assert reply["choices"] == post(alone.url, body | {"kv_transfer_params": None})["choices"]
    return reply


def test_the_destination_computes_only_the_last_page_and_gives_the_same_bits(pair, alone):
    source, relay, destination = pair
    body = prefill(relay.url, new_body(max_tokens=1))
    assert n_used_pages(source) == N_MOVED / PAGE_TOKENS

    before = Metrics(destination.url)
    assert n_cached(decode(destination, alone, body)) == N_MOVED
    after = Metrics(destination.url)

    def growth(name):
        return after.value(name) - before.value(name)

    assert growth("tenon_step_rows_total") == N_PROMPT - N_MOVED
    assert growth("tenon_received_tokens_total") == N_MOVED
    source.wait_until(lambda: n_used_pages(source) == 0)
    assert Metrics(source.url).value("tenon_expired_handoffs_total") == 0


@pytest.mark.parametrize("n_known", [80, N_PROMPT])
def test_only_the_pages_that_it_lacks_are_sent(pair, alone, n_known):
    source, relay, destination = pair
    body = new_body()
    post(destination.url, body | {"prompt": body["prompt"][:n_known]})

    assert n_cached(decode(destination, alone, prefill(relay.url, body))) == N_MOVED
    source.wait_until(lambda: n_used_pages(source) == 0)
    n_missing = N_MOVED // PAGE_TOKENS - n_known // PAGE_TOKENS
    assert relay.n_bytes_from_source == FIRST_PAGE_AT + n_missing * FRAME_BYTES


@pytest.mark.parametrize(
    "changes",
    [{"n": 3}, {"n": 2, "use_beam_search": True}, {"echo": True}, {"prompt": [1, 2, 3]}],
    ids=str,
)
def test_any_kind_of_request_can_be_handed_off(pair, alone, changes):
    source, relay, destination = pair
    decode(destination, alone, prefill(relay.url, new_body(**changes)))
    source.wait_until(lambda: n_used_pages(source) == 0)


def test_later_choices_wait_for_the_pages_of_the_first(pair):
    _, relay, destination = pair
    body = prefill(relay.url, new_body(n=4, max_tokens=1))
    before = Metrics(destination.url).value("tenon_step_rows_total")

    post(destination.url, body)
    n_rows = Metrics(destination.url).value("tenon_step_rows_total") - before
    assert n_rows == 4 * (N_PROMPT - N_MOVED)


@pytest.mark.parametrize(
    ("handoff_ms", "counter"),
    [(1, "tenon_expired_handoffs_total"), (20000, "tenon_received_tokens_total")],
)
def test_many_at_once_and_repeats_on_tight_pools(worker, alone, handoff_ms, counter):
    tight = {"kv_tokens": 512, "context": 512, "max_running": 2, "handoff_ms": handoff_ms}
    bodies = [new_body() for _ in range(8)] * 2

    with worker(**tight) as source, worker(peers=source.url, **tight) as destination:

        def route(body):
            body = prefill(source.url, body)
            with ThreadPoolExecutor(2) as twice:
                list(twice.map(lambda _: decode(destination, alone, body), range(2)))

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(route, bodies))
        source.wait_until(lambda: n_used_pages(source) + n_used_pages(destination) == 0)
        assert sum(Metrics(daemon.url).value(counter) for daemon in (source, destination)) > 0


def test_a_stalled_transfer_holds_up_no_other_request(pair, alone):
    source, relay, destination = pair
    stalled, go_on = threading.Event(), threading.Event()

    def stall(piece, offset):
        if offset > FIRST_PAGE_AT + FRAME_BYTES:
            stalled.set()
            go_on.wait()
        return piece

    relay.from_source = stall
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(decode, destination, alone, prefill(relay.url, new_body()))
        assert stalled.wait(60)
        for daemon in (source, destination):
            decode(daemon, alone, new_body())
        assert not waiting.done()
        go_on.set()
        assert n_cached(waiting.result()) == N_MOVED


def overwrite(at, new):
    def meddle(piece, offset):
        changed = bytearray(piece)
        for index, byte in enumerate(new, at - offset):
            if 0 <= index < len(piece):
                changed[index] = byte
        return bytes(changed)

    return meddle


def cut(at):
    return lambda piece, offset: piece[: at - offset] if offset < at else None


THIRD_PAGE_AT = FIRST_PAGE_AT + 2 * FRAME_BYTES
HUGE = struct.pack("<I", 2**32 - 1)


@pytest.mark.parametrize(
    ("direction", "meddle", "n_kept", "cause"),
    [
        ("from_source", cut(THIRD_PAGE_AT + 100), 2, "the connection was lost"),
        ("from_source", overwrite(THIRD_PAGE_AT + 100, b"damage"), 2, "not signed"),
        ("from_source", overwrite(THIRD_PAGE_AT, HUGE), 2, "wrong length"),
        ("from_source", overwrite(0, b"tenon-kv 1"), 0, "another version"),
        ("to_source", overwrite(32, HUGE), 0, "wrong length"),
        ("to_source", overwrite(40, b"damage"), 0, "not signed"),
        ("to_source", lambda piece, offset: piece if offset < 32 else None, 0, "was lost"),
    ],
)
def test_a_damaged_frame_is_refused_and_the_rest_is_computed(
    pair, alone, direction, meddle, n_kept, cause
):
    source, relay, destination = pair
    reader = destination if direction == "from_source" else source
    n_logged = len(reader.log)
    setattr(relay, direction, meddle)

    reply = decode(destination, alone, prefill(relay.url, new_body()))
    assert n_cached(reply) == n_kept * PAGE_TOKENS
    reader.wait_until(lambda: cause in reader.log[n_logged:])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda body: body | {"cache_salt": "other"}, "another adapter, API key or cache_salt"),
        (lambda body: body | {"prompt": [255 - t for t in body["prompt"]]}, "another prompt"),
        (lambda body: body | {"prompt": body["prompt"] * 2}, "another prompt"),
        (lambda body: body["kv_transfer_params"].update(remote_request_id="0" * 32), "no such"),
    ],
)
def test_pages_that_were_computed_for_something_else_are_not_given(pair, alone, change, cause):
    _, relay, destination = pair
    body = prefill(relay.url, new_body())
    n_logged = len(destination.log)

    assert n_cached(decode(destination, alone, change(body) or body)) == 0
    destination.wait_until(lambda: cause in destination.log[n_logged:])


@pytest.mark.parametrize("difference", ["secret", "weights", "backend"])
def test_a_peer_that_differs_is_refused(worker, alone, tenon, tmp_path, difference):
    settings, cause = {
        "secret": lambda: ({"cluster_secret_file": write_secret(tmp_path / "s", "t")}, "secret"),
        "weights": lambda: ({"model": write_folder("mistral", tmp_path / "m")}, "other weights"),
        "backend": lambda: (
            {"backend": "emulated", "plugin_path": tenon.parent / "test-plugins" / "gpu"},
            "another version of Tenon, backend or KV type",
        ),
    }[difference]()

    with worker(handoff_ms=1000, **settings) as source, worker(peers=source.url) as destination:
        body = new_body()
        body["prompt"] = body["prompt"][:40]
        assert n_cached(decode(destination, alone, prefill(source.url, body))) == 0
        destination.wait_until(lambda: cause in destination.log)
        source.wait_until(lambda: n_used_pages(source) == 0)


def test_an_address_that_is_only_in_the_request_is_never_called(pair, alone):
    _, relay, destination = pair
    body = prefill(relay.url, new_body())

    with socket.create_server(("127.0.0.1", 0)) as bystander:
        body["kv_transfer_params"]["remote_port"] = bystander.getsockname()[1]
        assert n_cached(decode(destination, alone, body)) == 0

        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()
    assert relay.n_calls == 0
    destination.wait_until(lambda: "`peers` does not list" in destination.log)


def test_a_silent_source_costs_only_the_reservations_time(worker, alone):
    with (
        worker() as source,
        Relay(source.url) as relay,
        worker(peers=relay.url, handoff_ms=200) as destination,
    ):
        relay.from_source = lambda piece, offset: b""
        assert n_cached(decode(destination, alone, prefill(relay.url, new_body()))) == 0
        assert n_used_pages(destination) == 0


def test_a_worker_that_waits_for_many_pages_still_gives_its_own(worker, alone):
    n_waiting = 64
    with (
        worker() as source,
        Relay(source.url) as relay,
        worker(peers=relay.url, queue=n_waiting) as busy,
        worker(peers=busy.url, handoff_ms=10000) as destination,
        ThreadPoolExecutor(n_waiting) as pool,
    ):
        relay.from_source = lambda piece, offset: b""
        body = prefill(relay.url, new_body(prompt=list(range(20)), max_tokens=1))
        stalled = [
            body["kv_transfer_params"] | {"remote_request_id": f"{i + 1:032x}"}
            for i in range(n_waiting)
        ]
        replies = [pool.submit(post, busy.url, body | {"kv_transfer_params": p}) for p in stalled]
        busy.wait_until(lambda: relay.n_calls == n_waiting)

        n_given = n_cached(decode(destination, alone, prefill(busy.url, new_body())))
        source.process.terminate()
        assert source.process.wait(30) == 0
        assert n_given == N_MOVED
        assert all(reply.result()["choices"] == replies[0].result()["choices"] for reply in replies)


PATIENT = {"shutdown_grace_ms": 10**6, "unload_grace_ms": 10**6, "handoff_ms": 10**6}


def test_a_worker_that_stops_gives_its_holds_first(worker, alone):
    with worker(**PATIENT) as source, worker(peers=source.url) as destination:
        bodies = [prefill(source.url, new_body()) for _ in range(2)]
        source.process.terminate()
        source.wait_until(lambda: source.request("/health")[0] == 503)

        for body in bodies:
            status, reply = source.request("/v1/completions", new_body())
            assert (status, reply["error"]["message"]) == (503, "the server is stopping")
            assert n_cached(decode(destination, alone, body)) == N_MOVED
        assert source.process.wait(60) == 0


def test_a_worker_that_stops_in_a_prefill_waits_for_the_hold_that_follows(site):
    secret = write_secret(site.folder / "secret")
    settings = {"cluster_secret_file": secret, "shutdown_grace_ms": 10**6}
    site.trouble("delay=100")

    with (
        site.serve({"step_tokens": 16, "max_running": 1}, **settings) as source,
        Daemon(site.tenon, site.model, cluster_secret_file=secret, peers=source.url) as destination,
        ThreadPoolExecutor(1) as pool,
    ):
        body = pool.submit(prefill, source.url, new_body())
        site.wait_for("session_active")
        source.process.terminate()

        assert n_cached(post(destination.url, body.result())) == N_MOVED
        assert source.process.wait(60) == 0


def test_a_hold_ends_when_its_caller_leaves_without_the_reply(site):
    settings = {"cluster_secret_file": write_secret(site.folder / "secret")}
    body = new_body(max_tokens=LONG, kv_transfer_params={"do_remote_decode": True})
    site.trouble(SLOW)

    with site.serve({"handoff_ms": 10**6}, **settings) as source:
        with Connection(source.url) as connection:
            connection.send(encode_request("/v1/completions", body))
            site.wait_for("session_idle", reason="held_for_handoff")
        source.wait_until(lambda: n_used_pages(source) == 0)


@pytest.mark.parametrize("limit", ["shutdown_grace_ms", "handoff_ms", "second signal"])
def test_a_hold_that_nobody_takes_delays_a_stop_only_so_long(worker, limit):
    with worker(**PATIENT | ({limit: 500} if limit in PATIENT else {})) as source:
        prefill(source.url, new_body())
        source.process.terminate()
        if limit not in PATIENT:
            source.wait_until(lambda: "stopping" in source.log)
            source.process.terminate()
        assert source.process.wait(60) == 0


@pytest.mark.parametrize("cause", ["admin", "idle"])
def test_an_unload_waits_for_the_holds(worker, alone, cause):
    idle = {"idle_unload_ms": 100, "load": "demand"} if cause == "idle" else {}

    def state():
        return source.request("/health")[1]["models"][0]["state"]

    with (
        worker(**PATIENT, **idle) as source,
        worker(peers=source.url) as destination,
        ThreadPoolExecutor(1) as pool,
    ):
        body = prefill(source.url, new_body())
        if cause == "admin":
            pool.submit(source.request, "/admin/models/small/unload", {})
            source.wait_until(lambda: state() != "ready")
        time.sleep(0.5)

        assert state() == ("ready" if idle else "unloading")
        assert n_cached(decode(destination, alone, body)) == N_MOVED
        source.wait_until(lambda: state() == "unloaded")


def test_a_forced_unload_waits_for_no_hold(worker):
    with worker(**PATIENT) as source:
        prefill(source.url, new_body())
        assert source.request("/admin/models/small/unload?force=true", {})[1]["state"] == "unloaded"


def test_a_stream_takes_no_hold_since_it_could_not_name_one(worker):
    body = new_body(stream=True, kv_transfer_params={"do_remote_decode": True})

    with worker(**PATIENT) as source:
        with OPENER.open(f"{source.url}/v1/completions", json.dumps(body).encode()) as reply:
            assert reply.read().endswith(b"data: [DONE]\n\n")
        source.wait_until(lambda: n_used_pages(source) == 0)
        assert "a stream cannot name them" in source.log


def test_with_no_secret_nothing_is_held_or_given(alone):
    reply = post(alone.url, new_body(kv_transfer_params={"do_remote_decode": True}))
    assert "kv_transfer_params" not in reply
    assert n_used_pages(alone) == 0
    assert alone.request("/peer/engine", {"model": "small"})[0] == 403


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("remote_host", 1),
        ("remote_port", 0),
        ("remote_request_id", "x"),
        ("remote_engine_id", None),
    ],
)
def test_a_bad_field_is_named(pair, key, value):
    _, relay, destination = pair
    body = prefill(relay.url, new_body())
    body["kv_transfer_params"][key] = value

    status, reply = destination.request("/v1/completions", body)
    assert (status, reply["error"]["param"]) == (400, f"kv_transfer_params.{key}")
