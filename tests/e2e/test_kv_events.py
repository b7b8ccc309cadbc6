"""KV events, as an independent subscriber reads them."""

import os
import random
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import zmq
from lifecycle import SLOW, change_weights

from support.adapters import write_peft
from support.cluster import write_secret
from support.daemon import Daemon
from support.kv_events import Index, connect, replay
from support.observe import Metrics
from support.random_models import write_folder

PAGE = 16
EVENTS = {"kv_events": "127.0.0.1:0", "kv_events_replay": "127.0.0.1:0"}
CLEARED = [{"type": "AllBlocksCleared"}]

pytestmark = pytest.mark.usefixtures("need_zeromq")


def endpoint(daemon, key):
    return re.search(rf"{key} is at (tcp://[\d.:]+)", daemon.log)[1]


def ask(daemon, prompt, **fields):
    """Returns how many tokens were cached."""
    reply = daemon.complete(prompt=list(prompt), **{"max_tokens": 1, "ignore_eos": True} | fields)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@contextmanager
def follow(daemon):
    """Yields an index, and a function that brings it up to date and returns the new events."""
    index = Index()

    def catch_up():
        return [e for frames in replay(dealer, len(index.batches)) for e in index.take(frames)]

    with connect(zmq.DEALER, endpoint(daemon, "kv_events_replay")) as dealer:
        assert catch_up() == CLEARED
        yield index, catch_up


@pytest.mark.parametrize("recipe", ["qwen3.5", "gemma3"])
def test_with_snapshots_the_index_has_the_full_pages_and_bounds_every_hit(tenon, tmp_path, recipe):
    model = write_folder(recipe, tmp_path / "model")
    rng = random.Random(1)
    prompts = [()]
    hits = []

    with (
        Daemon(tenon, model, threads=1, kv_tokens=256, context=128, **EVENTS) as daemon,
        follow(daemon) as (index, catch_up),
    ):
        for _ in range(30):
            prompt = rng.choice(prompts[-4:])[:90] + tuple(rng.choices(range(256), k=25))
            ends = range(PAGE, len(prompt), PAGE)
            n_known = sum(PAGE for end in ends if prompt[:end] in index.prefixes)

            hits.append(ask(daemon, prompt))
            catch_up()
            assert hits[-1] <= n_known
            assert all(prompt[:end] in index.prefixes for end in ends)
            prompts.append(prompt)
    assert sum(hits) > 30 * PAGE


def test_the_index_foretells_every_cache_hit_through_evictions(tenon, small_model):
    rng = random.Random(1)
    prompts = [()]
    kinds = set()

    with (
        Daemon(tenon, small_model, threads=1, kv_tokens=256, context=128, **EVENTS) as daemon,
        follow(daemon) as (index, catch_up),
    ):
        for _ in range(60):
            stem = rng.choice(prompts[-6:])[: rng.randrange(90)]
            prompt = stem + tuple(rng.choices(range(256), k=rng.randrange(1, 30)))
            ends = range(PAGE, len(prompt), PAGE)
            n_known = sum(PAGE for end in ends if prompt[:end] in index.prefixes)

            assert ask(daemon, prompt, max_tokens=rng.randrange(1, 9)) == n_known
            kinds |= {event["type"] for event in catch_up()} | {n_known > 0}
            prompts.append(prompt)

        assert kinds == {"BlockStored", "BlockRemoved", True, False}
        assert len(index.blocks) == Metrics(daemon.url).value("tenon_kv_pages", state="cached")


def test_a_model_in_stages_tells_of_the_chains_pages(tenon, small_model, tmp_path):
    common = {"name": "m", "threads": 1, "cluster_secret_file": write_secret(tmp_path / "secret")}
    prompt = tuple(range(70))

    with Daemon(tenon, small_model, layers="1-2", **common) as later:
        settings = common | EVENTS | {"layers": "0-0", "peers": later.url, "stages": later.url}
        with Daemon(tenon, small_model, **settings) as first, follow(first) as (index, catch_up):
            ask(first, prompt)
            catch_up()
            assert index.prefixes == {prompt[:32], prompt[:64]}


def test_the_stream_is_what_a_replay_gives_and_ends_with_the_daemon(tenon, small_model):
    with (
        Daemon(tenon, small_model, threads=1, **EVENTS) as daemon,
        follow(daemon) as (index, catch_up),
        connect(zmq.SUB, endpoint(daemon, "kv_events")) as stream,
    ):
        # Nothing tells a subscriber when its subscription has taken effect.
        stream.subscribe(b"")
        next(i for i in range(256) if ask(daemon, [i] * 20) == 0 and stream.poll(100))
        ask(daemon, range(40), max_tokens=30)
        catch_up()

        first = stream.recv_multipart()
        rest = index.batches[index.batches.index(first) + 1 :]
        assert len(rest) >= 3 and [stream.recv_multipart() for _ in rest] == rest

        daemon.process.terminate()
        assert index.take(stream.recv_multipart()) == CLEARED
        assert daemon.process.wait(60) == 0


def test_every_worker_gives_a_prefix_one_hash_for_each_salt_and_adapter(
    tenon, small_model, tmp_path
):
    adapters = f"[{{name: sql, source: {write_peft('llama', tmp_path / 'sql', seed='a')}}}]"

    def stored():
        with (
            Daemon(tenon, small_model, threads=1, adapters=adapters, **EVENTS) as daemon,
            follow(daemon) as (index, catch_up),
        ):
            for fields in ({}, {"cache_salt": "x"}, {"adapter": "sql"}):
                ask(daemon, range(40), **fields)
            events = catch_up()
            assert len(index.blocks) == 6 and len(index.prefixes) == 2
            return events

    events = stored()
    assert events == stored()
    assert [(e["lora_id"], e["lora_name"]) for e in events] == [(None, None)] * 2 + [(1, "sql")]
    assert {event["medium"] for event in events} == {"GPU"}


def test_the_cache_is_cleared_whenever_its_engine_goes(site):
    def crash():
        site.signal_engine()
        site.wait_for("model_recovery_completed")

    def unload_and_load():
        site.admin("models/m/unload")
        site.daemon.wait_until(lambda: site.states()["m"] == "unloaded")
        assert catch_up() == CLEARED
        site.admin("models/m/load")
        ask(daemon, [1] * 20)
        catch_up()
        site.reload(EVENTS | {"max_running": 5})

    with site.serve(EVENTS) as daemon, follow(daemon) as (index, catch_up):
        for upset in (crash, unload_and_load):
            assert ask(daemon, range(40)) == 0
            assert catch_up() and len(index.blocks) == 2
            upset()
            assert catch_up() == CLEARED

        ask(daemon, range(40))
        assert site.reload(EVENTS | {"max_running": 5}) == {"m": "kept"}
        assert [event["type"] for event in catch_up()] == ["BlockStored"]

        site.configure({"max_running": 5})
        assert "kv_events_replay needs a restart" in site.refused_reload()


def test_an_engine_that_drains_for_other_weights_is_not_heard(site, tmp_path):
    other = change_weights(write_folder("llama", tmp_path / "new", max_position_embeddings=2048))

    with site.serve(EVENTS) as daemon, follow(daemon) as (index, catch_up):
        site.trouble(SLOW)
        readers = site.stream([{"prompt": [7] * 40, "seed": 1}])
        site.reload(EVENTS | {"source": other})
        assert catch_up()[-1:] == CLEARED

        ask(daemon, range(20))
        site.finish(readers)
        site.wait_for("unload_completed")
        catch_up()
        assert index.prefixes == {tuple(range(PAGE))}


def test_a_replay_ignores_what_is_not_a_request(tenon, small_model):
    number = bytes(8)
    malformed = [[b""], [number], [b"", b"short"], [b"x", number], [b"", number, number]]

    with (
        Daemon(tenon, small_model, threads=1, **EVENTS) as daemon,
        connect(zmq.DEALER, endpoint(daemon, "kv_events_replay")) as dealer,
    ):
        for frames in [*malformed, [b"", bytes(1000)]]:
            dealer.send_multipart(frames)
        assert replay(dealer, 2**64 - 1) == []
        assert len(replay(dealer, 0)) == 1


def test_a_replay_reaches_back_ten_thousand_batches(script, small_model):
    with (
        script.serve(small_model, drafters="[]", max_running=1, **EVENTS) as daemon,
        connect(zmq.DEALER, endpoint(daemon, "kv_events_replay")) as dealer,
    ):
        for i in range(101):
            daemon.complete(prompt=[[i, j] * 8 for j in range(100)], max_tokens=1)
        numbers = [int.from_bytes(frames[1], "big") for frames in replay(dealer, 0)]

    assert numbers[0] > 0 and numbers == list(range(numbers[0], numbers[0] + 10000))


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("kv_events=0.0.0.0:5557", "would show prompts to anyone"),
        ("kv_events=localhost:5557", "must be an IP address and a port"),
        ("kv_events=unix:/run/events", "must be an IP address and a port"),
        ("kv_events_replay=127.0.0.1:5558", "kv_events_replay needs kv_events"),
    ],
)
def test_a_bad_address_is_refused(cli, small_model, setting, complaint):
    done = cli("check", small_model, "--set", setting)
    assert done.returncode == 2 and complaint in done.stderr.decode()


def test_a_port_that_is_taken_stops_a_daemon_but_not_tenon_run(cli, small_model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        setting = f"kv_events=127.0.0.1:{taken.getsockname()[1]}"
        done = cli("serve", small_model, "--listen", "127.0.0.1:0", "--set", setting)

        assert done.returncode != 0 and b"kv_events: cannot listen on" in done.stderr
        assert cli("run", small_model, "a", "--max-tokens=1", "--set", setting).returncode == 0


def test_the_gauge_for_routers_names_the_adapters_in_use_and_awaited(site, tmp_path):
    def names():
        labels = Metrics(daemon.url).select("vllm:lora_requests_info", model_name="m")[0].labels
        return [labels[k] for k in ("max_lora", "running_lora_adapters", "waiting_lora_adapters")]

    adapters = [{"name": n, "source": write_peft("llama", tmp_path / n, seed=n)} for n in "abc"]
    model = {"backend": "cpu", "adapters": adapters, "adapter_slots": 2}

    with site.serve(model) as daemon, ThreadPoolExecutor(3) as pool:
        for name in "ab":
            ask(daemon, [1], adapter=name)
        daemon.wait_until(lambda: names() == ["2", "", ""])

        os.kill(engine := site.status()["pid"], signal.SIGSTOP)
        try:
            for name, expected in (("a", ["a", ""]), ("b", ["a,b", ""]), ("c", ["a,b", "c"])):
                pool.submit(ask, daemon, [1], adapter=name)
                daemon.wait_until(lambda expected=expected: names()[1:] == expected)
        finally:
            os.kill(engine, signal.SIGCONT)
        daemon.wait_until(lambda: names() == ["2", "", ""])
