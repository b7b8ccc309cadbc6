"""Many models: loading on first use, and unloading when idle, for room or when told to."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_client import COMPLETIONS, Connection, encode_request
from lifecycle import SHORT, SLOW, varied_requests

from support.daemon import OPENER

LAZY = {"load": "demand"}


def answer(site, name="m"):
    return site.daemon.complete(model=name, **SHORT)["choices"]


def test_a_model_loads_on_first_use_and_once_for_all_that_wait(site):
    site.trouble("hold_load")
    with site.serve(LAZY | {"max_running": 2, "queue": 1}) as daemon, ThreadPoolExecutor(3) as pool:
        assert (daemon.engines, site.states()) == ([], {"m": "unloaded"})

        answers = [pool.submit(answer, site) for _ in range(3)]
        daemon.wait_until(lambda: site.status()["requests"]["waiting"] == 3)
        assert daemon.request(COMPLETIONS, SHORT)[0] == 429
        assert daemon.request("/health")[0] == 200

        site.trouble()
        assert answers[0].result() == answers[1].result() == answers[2].result()
        assert len(site.find("model_load_started")) == 1


def test_a_client_that_leaves_while_its_model_loads_is_forgotten(site):
    site.trouble("hold_load")
    with site.serve(LAZY) as daemon:
        with Connection(daemon.url).send(encode_request(COMPLETIONS, SHORT)):
            daemon.wait_until(lambda: site.status()["requests"]["waiting"] == 1)
        daemon.wait_until(lambda: site.status()["requests"]["waiting"] == 0)


def test_a_request_that_waits_for_a_load_keeps_the_models_timeout(site):
    site.trouble("hold_load")
    with site.serve(LAZY | {"request_timeout_ms": 50}) as daemon:
        status, reply = daemon.request(COMPLETIONS, SHORT)
        assert (status, reply["error"]["code"]) == (504, "timeout")

        site.reload(LAZY)
        assert daemon.request(COMPLETIONS, SHORT | {"timeout_ms": 50})[0] == 504


def scrape(site):
    """Asks all that a monitor would, and returns the model's state."""
    for path in "/metrics", "/health", "/v1/models":
        OPENER.open(site.daemon.url + path).close()
    return site.status()["state"]


def test_scraping_does_not_keep_a_model_awake(site):
    """A slow machine cannot fail it: a daemon that answers has run the timers that were due."""
    idle_s, timer_s = 0.5, 0.05

    with site.serve(LAZY | {"idle_unload_ms": 500}) as daemon:
        earliest = time.monotonic() + idle_s
        answer(site)
        scrape(site)
        latest = time.monotonic() + idle_s + timer_s

        while True:
            is_overdue = time.monotonic() > latest
            if scrape(site) != "ready":
                break
            assert not is_overdue
        assert time.monotonic() >= earliest

        daemon.wait_until(lambda: scrape(site) == "unloaded")
        assert (scrape(site), daemon.engines) == ("unloaded", [])
        assert [event["reason"] for event in site.find("unload_started")] == ["idle"]


def test_a_request_in_the_middle_of_an_idle_unload_succeeds(site):
    """The engine is stopped, so that its unload lasts until the request is waiting."""
    with site.serve() as daemon, ThreadPoolExecutor(1) as pool:
        expected = answer(site)
        [engine] = daemon.engines
        os.kill(engine, signal.SIGSTOP)
        try:
            assert site.reload({"idle_unload_ms": 50}) == {"m": "kept"}
            daemon.wait_until(lambda: scrape(site) == "unloading")
            asked = pool.submit(answer, site)
            daemon.wait_until(lambda: asked.done() or site.status()["requests"]["waiting"] == 1)
            assert not site.find("unload_completed")
        finally:
            os.kill(engine, signal.SIGCONT)

        assert asked.result() == expected
        assert site.find("unload_started", reason="idle") and not site.find("unload_failed")


def test_a_request_just_as_the_model_unloads_succeeds(site):
    with site.serve({"idle_unload_ms": 3}):
        expected = answer(site)
        for gap_ms in list(range(8)) * 5:
            time.sleep(gap_ms / 1000)
            assert answer(site) == expected
        assert len(site.find("unload_started")) >= 5


def test_a_running_request_keeps_its_model_loaded(site):
    site.trouble(SLOW)
    with site.serve(LAZY | {"idle_unload_ms": 1}) as daemon:
        daemon.complete(**SHORT | {"max_tokens": 10})
        kinds = [event["kind"] for event in daemon.events]
        assert "unload_requested" not in kinds[: kinds.index("session_closed")]


@pytest.mark.parametrize("limit", ["max_loaded_models", "memory"])
def test_the_model_that_was_used_least_recently_makes_room(site, limit):
    top = {} if limit == "memory" else {limit: 2}
    if limit == "memory":
        site.trouble("room=2")

    with site.serve(*(LAZY | {"name": name} for name in "abc"), **top):
        for name in "abac":
            answer(site, name)
        assert site.states() == {"a": "ready", "b": "unloaded", "c": "ready"}
        assert [event["model"] for event in site.find("unload_started", reason="make_room")] == [
            "b"
        ]


def test_making_room_waits_for_running_requests_however_long(site):
    site.trouble(SLOW)
    models = [{"unload_grace_ms": 0}, {"name": "other"}]

    with site.serve(*models, max_loaded_models=1) as daemon, ThreadPoolExecutor() as pool:
        assert site.states() == {"m": "ready", "other": "unloaded"}
        readers = site.stream(varied_requests(2, model="m", max_tokens=300))

        other = pool.submit(answer, site, "other")
        daemon.wait_until(lambda: site.states() == {"m": "unloading", "other": "queued"})
        again = pool.submit(answer, site, "m")
        site.see_progress(readers)

        assert site.finish(readers) == site.undisturbed(readers)
        assert other.result() == again.result()


@pytest.mark.parametrize("limit", ["max_loaded_models", "memory"])
def test_models_that_take_turns_lose_no_request(site, limit):
    top = {} if limit == "memory" else {limit: 1}
    if limit == "memory":
        site.trouble("room=1")

    with site.serve(*(LAZY | {"name": name} for name in "abc"), **top):
        expected = answer(site, "a")
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(lambda name: answer(site, name), "abc" * 12)) == [expected] * 36


def test_loads_that_compete_for_room_each_succeed(site):
    lazy = {"load": "demand"}
    site.trouble("hold_load")

    with site.serve(lazy, lazy | {"name": "n"}, max_loaded_models=1), ThreadPoolExecutor() as pool:
        first = pool.submit(site.admin, "models/m/load")
        site.wait_for("model_load_started")
        second = pool.submit(site.admin, "models/n/load")
        site.wait_for("model_queued", model="n")
        site.trouble()
        assert [load.result()["state"] for load in (first, second)] == ["ready", "ready"]


def test_a_load_that_lacked_memory_is_tried_again_if_the_holder_has_just_left(site):
    site.trouble("room=1")
    with site.serve(LAZY, {"name": "holder"}), ThreadPoolExecutor() as pool:
        site.trouble("room=0", "hold_load")
        waiting = pool.submit(site.daemon.request, "/admin/models/m/load", {})
        site.wait_for("model_load_phase_changed", model="m")
        site.admin("models/holder/unload")

        site.trouble("room=0")
        assert waiting.result()[0] == 503
        assert len(site.find("model_load_started", model="m")) == 2


def test_a_lower_limit_takes_effect_on_a_reload(site):
    with site.serve({}, {"name": "other"}) as daemon:
        answer(site, "other")
        site.reload({}, {"name": "other"}, max_loaded_models=1)
        daemon.wait_until(lambda: site.states() == {"m": "unloaded", "other": "ready"})


def test_a_model_that_fits_nowhere_fails_and_the_others_come_back(site):
    site.trouble("room=0")
    with site.serve(LAZY, {"name": "other", "backend": "cpu"}) as daemon:
        status, reply = daemon.request(COMPLETIONS, SHORT | {"model": "m"})
        assert (status, "the device is full" in reply["error"]["message"]) == (503, True)
        answer(site, "other")


@pytest.mark.parametrize("query", ["", "?force=false"])
def test_an_unload_lets_requests_finish(site, query):
    site.trouble(SLOW)
    with site.serve({"name": "owner/name"}) as daemon, ThreadPoolExecutor() as pool:
        readers = site.stream(varied_requests(2, max_tokens=300))
        unloading = pool.submit(site.admin, f"models/owner/name/unload{query}")
        site.wait_for("session_draining_started")
        site.see_progress(readers)

        assert site.finish(readers) == site.undisturbed(readers)
        assert unloading.result() == {"name": "owner/name", "state": "unloaded"}
        assert (daemon.engines, site.find("forced_unload")) == ([], [])
        answer(site)


@pytest.mark.parametrize(("grace_ms", "query"), [(50, ""), (10**6, "?force=True")])
def test_an_unload_is_forced_after_its_grace(site, grace_ms, query):
    site.trouble(SLOW)
    with site.serve({"unload_grace_ms": grace_ms}):
        (reader,) = site.stream(varied_requests(1))
        assert site.admin(f"models/m/unload{query}")["state"] == "unloaded"
        assert "unloaded" in reader.failure()
        assert site.find("forced_unload") and site.find("session_reclaimed")


def test_an_unload_cancels_a_load_and_answers_those_that_wait(site):
    site.trouble("hold_load")
    with site.serve(LAZY) as daemon, ThreadPoolExecutor() as pool:
        waiting = pool.submit(daemon.request, COMPLETIONS, SHORT)
        site.wait_for("runtime_initialized")
        assert site.admin("models/m/unload")["state"] == "unloaded"

        status, reply = waiting.result()
        assert (status, "cancelled" in reply["error"]["message"]) == (503, True)
        assert daemon.engines == []


def test_the_admin_routes_name_what_is_wrong(site):
    site.trouble("fail_load")
    with site.serve(LAZY) as daemon:
        for path, status, words in [
            ("m/load", 503, "the device refuses the weights"),
            ("absent/load", 404, "`absent` does not exist"),
            ("m/restart", 404, "NAME/load"),
            ("load", 404, "NAME/load"),
            ("m%00x/load", 404, "does not exist"),
            ("m/unload?force=perhaps", 400, "`force`"),
        ]:
            got, reply = daemon.request(f"/admin/models/{path}", {})
            assert (got, words in reply["error"]["message"]) == (status, True), reply
