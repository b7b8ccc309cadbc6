"""Models with sliding windows or recurrent state: however their pages travel, a solo run's bits."""

import itertools
import json
import os
import random
import re
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from lifecycle import SLOW, Reader, varied_requests

from support.cluster import prefill, write_secret
from support.daemon import Daemon
from support.observe import Metrics
from support.random_models import CONTEXT, write_folder

PAGE = 16
MIB = 1 << 20

# Every layer of Mistral has a window, so its full group's pages have no bytes.
POOLS = {
    "qwen3.5-moe": "tenon_state_slots",
    "gemma3": "tenon_window_pages",
    "mistral": "tenon_window_pages",
}
seeds = itertools.count()


def new_body(n_prompt=12 * PAGE + 8, **changes):
    prompt = random.Random(next(seeds)).choices(range(256), k=n_prompt)
    fields = {"max_tokens": 24, "seed": 5, "logprobs": 3, "ignore_eos": True}
    return {"prompt": prompt} | fields | changes


def n_cached(daemon, alone, body):
    """Of a reply that has been checked."""
    reply = daemon.complete(**body)
    assert reply["choices"] == alone.complete(**body | {"kv_transfer_params": None})["choices"]
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture(scope="module", params=POOLS)
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def model(recipe, tmp_path_factory):
    return write_folder(recipe, tmp_path_factory.mktemp("model") / "m")


@pytest.fixture(scope="module")
def start(tenon, model, tmp_path_factory):
    secret = write_secret(tmp_path_factory.mktemp("cluster") / "secret")
    return lambda **settings: Daemon(
        tenon, model, threads=1, cluster_secret_file=secret, **settings
    )


@pytest.fixture(scope="module")
def alone(start):
    with start(prefix_cache="no", drafters="[]") as daemon:
        yield daemon


def test_a_hit_goes_on_from_a_snapshot_and_the_pool_is_reported(start, alone, recipe, cli):
    body = new_body()
    with start() as daemon:
        assert n_cached(daemon, alone, body) == 0
        assert n_cached(daemon, alone, body) == 12 * PAGE
        assert n_cached(daemon, alone, body | {"prompt": body["prompt"] + [7] * 50}) == 12 * PAGE

        daemon.wait_until(lambda: Metrics(daemon.url).value(POOLS[recipe], state="used") == 0)
        metrics = Metrics(daemon.url)
        kv = daemon.request("/admin/status")[1]["models"][0]["kv"]
        printed = cli("status", daemon.url).stdout.decode()

    [other] = set(POOLS.values()) - {POOLS[recipe]}
    pool = kv[POOLS[recipe].removeprefix("tenon_")]
    assert not metrics.select(other) and kv[other.removeprefix("tenon_")] is None
    assert pool["size"] == metrics.value(POOLS[recipe])
    assert pool["cached"] == metrics.value(POOLS[recipe], state="cached") > 0
    assert re.search(rf"(windows|state) +{pool['size']} (pages|slots), 0% in use", printed)


def test_the_disk_tier_outlasts_an_eviction_and_a_restart_and_damage_is_a_miss(
    start, alone, tmp_path
):
    body = new_body()
    settings = {"state_dir": tmp_path, "kv_tokens": 256, "context": 256, "max_running": 1}

    with start(**settings) as daemon:
        assert n_cached(daemon, alone, body) == 0
        for _ in range(12):
            daemon.complete(**new_body(max_tokens=1))
        assert n_cached(daemon, alone, body) == 12 * PAGE

    with start(**settings) as daemon:
        assert n_cached(daemon, alone, body) == 12 * PAGE

    files = list(tmp_path.glob("kv/*/*.kv"))
    _, snapshot_bytes = sorted({file.stat().st_size for file in files})
    for file in files:
        if file.stat().st_size == snapshot_bytes:
            contents = file.read_bytes()
            file.write_bytes(contents[:-1] + bytes([contents[-1] ^ 1]))

    with start(**settings) as daemon:
        assert n_cached(daemon, alone, body) == 0


def test_files_of_every_group_stay_under_one_cap_and_the_newest_prompt_is_kept(
    start, alone, tmp_path
):
    bodies = [new_body(max_tokens=1) for _ in range(24)]
    settings = {"state_dir": tmp_path, "disk_cache_mib": 1}

    with start(**settings) as daemon:
        for body in bodies:
            daemon.complete(**body)
    assert MIB / 2 < sum(file.stat().st_size for file in tmp_path.glob("kv/*/*.kv")) <= MIB

    with start(**settings) as daemon:
        assert n_cached(daemon, alone, bodies[-1]) == 12 * PAGE
        assert n_cached(daemon, alone, bodies[0]) == 0


def test_a_handoff_carries_the_window_or_the_state(start, alone, recipe):
    with start(shutdown_grace_ms=0) as source, start(peers=source.url) as destination:
        body = new_body()
        assert n_cached(destination, alone, prefill(source.url, body)) == 12 * PAGE
        assert Metrics(destination.url).value("tenon_received_tokens_total") == 12 * PAGE

        longer = body | {"prompt": body["prompt"] + [7] * PAGE, "n": 2}
        assert n_cached(destination, alone, prefill(source.url, longer)) == 13 * PAGE
        source.wait_until(lambda: Metrics(source.url).value(POOLS[recipe], state="used") == 0)

        # The source has all of this one's pages, but its snapshot is of a later point.
        held = prefill(source.url, new_body())
        assert n_cached(destination, alone, held | {"prompt": held["prompt"][:100]}) == 0
        assert "no window or recurrent state at the end of this prompt" in destination.log


def test_two_stages_give_one_daemons_bits_under_pressure_and_after_a_restart(
    start, alone, model, tmp_path
):
    """The first has one layer, so for some group it has no bytes."""
    last = json.loads((model / "config.json").read_text())["num_hidden_layers"] - 1
    kinds = [{}, {"echo": True}, {"n": 2}, {"n": 3, "use_beam_search": True}]
    bodies = [new_body(n, echo=True, max_tokens=0) for n in (1, 200)]
    bodies += [new_body(70 + 60 * i, **kind) for i, kind in enumerate(kinds)]
    bodies += [new_body(40, max_tokens=150, temperature=0) for _ in range(4)]
    kept = new_body()

    with start(layers=f"1-{last}", kv_tokens=512) as later:
        settings = {"layers": 0, "stages": later.url, "peers": later.url, "state_dir": tmp_path}

        with start(watermark_tokens=0, **settings) as first, ThreadPoolExecutor(10) as pool:
            list(pool.map(lambda body: n_cached(first, alone, body), bodies))
            assert Metrics(first.url).value("tenon_preemptions_total") > 0
            assert n_cached(first, alone, kept) == 0

        with start(**settings) as first:
            assert n_cached(first, alone, kept) == 12 * PAGE


def test_a_stage_that_is_killed_has_its_windows_or_state_computed_again(site, start, model, alone):
    last = json.loads((model / "config.json").read_text())["num_hidden_layers"] - 1
    site.model = model
    site.trouble(SLOW)

    with start(layers=f"1-{last}") as later:
        top = {"peers": [later.url], "cluster_secret_file": write_secret(site.folder / "secret")}

        with site.serve({"layers": "0", "stages": [later.url]}, **top):
            readers = site.stream(varied_requests(4, max_tokens=150, logprobs=1))
            site.daemon.wait_until(lambda: all(len(reader.tokens) > 20 for reader in readers))
            os.kill(later.engines[0], signal.SIGKILL)
            site.wait_for("stage_connection_recovered")
            site.see_progress(readers)
            results = site.finish(readers)

    assert results == [Reader(alone.url, reader.body).result() for reader in readers]


def test_streams_outlast_a_killed_engine_and_another_backend(site, model, alone):
    site.model = model
    site.trouble(SLOW)

    with site.serve():
        readers = site.stream(varied_requests(4, max_tokens=300, logprobs=1))
        site.signal_engine()
        site.see_progress(readers)
        site.reload({"backend": "cpu"})
        results = site.finish(readers)
        assert len(site.find("session_closed", reason="moved")) == 4

    assert results == [Reader(alone.url, reader.body).result() for reader in readers]


def test_after_a_rollback_each_logprob_is_that_of_the_text_that_was_kept(start, alone):
    """Drawn from so few tokens, the text soon loops."""
    looping = {"allowed_token_ids": list(b"ab.\n"), "temperature": 50}
    looping["repetition_detection"] = {"min_pattern_size": 2, "min_count": 2}
    body = new_body(40, max_tokens=200, return_token_ids=True, **looping)

    with start() as daemon:
        choices = daemon.complete(**body, n=8)["choices"]
        assert Metrics(daemon.url).value("tenon_rollbacks_total") >= 4

    for choice in choices:
        whole = body["prompt"] + choice["token_ids"]
        [scored] = alone.complete(prompt=whole, max_tokens=0, echo=True, logprobs=0)["choices"]
        assert choice["logprobs"]["token_logprobs"] == scored["logprobs"]["token_logprobs"][40:]


def test_a_simulated_worker_has_the_same_hits(start):
    body = new_body(260, max_tokens=1)
    with start(backend="sim") as daemon:
        usages = [daemon.complete(**body)["usage"] for _ in range(2)]
    assert [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages] == [0, 256]


def test_a_small_windowed_pool_serves_a_long_context_as_full_pages_do(site):
    site.model = write_folder("gemma3", site.folder / "gemma3")
    body = new_body(CONTEXT - 100, max_tokens=100)
    small = {"max_running": 1, "step_tokens": 32, "snapshot_mib": 0}

    with site.serve(small) as daemon:
        assert site.status()["kv"]["window_pages"]["size"] * PAGE <= CONTEXT / 8
        windowed = daemon.complete(**body)["choices"]

    site.trouble("one_group")
    with site.serve() as daemon:
        assert site.status()["kv"]["window_pages"] is None
        assert daemon.complete(**body)["choices"] == windowed

    with site.serve({"context": 20}):
        assert site.status()["kv"]["window_pages"] is None
