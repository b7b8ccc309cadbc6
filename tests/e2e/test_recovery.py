"""Engines that crash or hang, and the streams that outlast them."""

import os
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_client import COMPLETIONS
from drafting import schema_format
from lifecycle import SHORT, SLOW, Reader, change_weights, varied_requests

from support.adapters import answer, command, slot_table, write_peft

N_ROUNDS = 50
AUTO = {"backend": "auto", "quantize": "q8_0"}  # which is the default only on a CPU
DIGITS = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 100}
POISON = 7
NO_POISON = {"logit_bias": {str(POISON): -100}}


def with_crashing_drafter(**settings):
    drafter = {"plugin": "garbage", "length": 1, "crash_at": 2}
    return {"drafters": [drafter], "draft_control": False} | settings


def test_eight_streams_outlast_50_rounds_of_kills_segfaults_and_reloads(site):
    drafter = site.add_plugin("garbage.so")
    site.trouble(SLOW)

    with site.serve(with_crashing_drafter()) as daemon:
        readers = site.stream(varied_requests(8))

        for n in range(N_ROUNDS):
            daemon.wait_until(lambda: "garbage" in (site.status()["degraded"] or ""))
            site.see_progress(readers)
            site.signal_engine()
            site.see_progress(readers)
            assert site.reload(with_crashing_drafter(step_tokens=4096 + n)) == {"m": "replaced"}

        site.see_progress(readers)
        results = site.finish(readers)
        assert len(site.find("runtime_crashed", reason="SIGKILL")) == N_ROUNDS
        assert len(site.find("runtime_crashed", reason="SIGSEGV", library=str(drafter))) >= N_ROUNDS
        assert len(site.find("session_closed", reason="moved")) >= 7 * N_ROUNDS

    assert results == site.undisturbed(readers)


def test_every_kind_of_request_gives_the_same_reply_after_a_kill(site):
    requests = [
        {"prompt": "beams", "use_beam_search": True, "n": 3},
        {"prompt": ["one", "two"], "n": 2},
        {"prompt": "scored " * 20, "echo": True, "logprobs": 2},
        {"prompt": "a list", "response_format": schema_format(DIGITS)},
    ]

    def answer(request):
        return daemon.complete(**SHORT | {"max_tokens": 300} | request)["choices"]

    with site.serve() as daemon, ThreadPoolExecutor(len(requests)) as pool:
        expected = list(map(answer, requests))
        before = site.status()["tokens"]["output"]

        site.trouble(SLOW)
        replies = pool.map(answer, requests)
        daemon.wait_until(lambda: site.status()["tokens"]["output"] > before + 30)
        site.signal_engine()
        site.trouble()

        assert list(replies) == expected
        assert site.status()["tokens"]["output"] >= 2 * before  # totals outlast an engine


def test_an_engine_that_hangs_is_replaced(site):
    site.trouble(SLOW)
    with site.serve({"hang_timeout_ms": 1500}):
        readers = site.stream(varied_requests(2, max_tokens=300))
        site.signal_engine(signal.SIGSTOP)
        assert site.finish(readers) == site.undisturbed(readers)
        assert site.find("runtime_crashed", reason="hang")


def test_a_request_that_keeps_crashing_the_engine_fails_alone(site):
    site.trouble(SLOW, "gpu", f"poison={POISON}")
    with site.serve(AUTO) as daemon:
        readers = site.stream(varied_requests(4, max_tokens=400, **NO_POISON))
        status, reply = daemon.request(COMPLETIONS, SHORT | {"prompt": [1, POISON, 2]})

        assert status == 500
        assert "crashed the engine twice when run alone" in reply["error"]["message"]
        assert "SIGSEGV" in reply["error"]["message"]
        site.see_progress(readers)
        assert site.finish(readers) == site.undisturbed(readers)
        assert site.status()["backend"]["name"] == "troubled"


def test_crashes_with_progress_between_them_count_against_no_one(site):
    site.trouble(SLOW, "gpu")
    with site.serve(AUTO):
        readers = site.stream(varied_requests(1, max_tokens=400))
        for _ in range(10):
            site.signal_engine(signal.SIGABRT)
            site.see_progress(readers)
        assert site.status()["backend"]["name"] == "troubled"
        assert site.finish(readers) == site.undisturbed(readers)


def test_a_drafter_that_keeps_crashing_is_left_out_until_a_reload(site):
    site.add_plugin("garbage.so")
    with site.serve(with_crashing_drafter()) as daemon:
        reader = Reader(daemon.url, {"prompt": "a", "seed": 1, "max_tokens": 200})
        assert [reader.result()] == site.undisturbed([reader])
        assert site.status()["crashes"] == 3
        assert "keeps crashing" in site.status()["degraded"]

        site.reload(with_crashing_drafter())
        assert site.status()["degraded"] is None


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_an_adapter_that_crashes_every_new_engine_loses_its_slot_alone(site, is_busy):
    ranks = {"before": 4, "bad": 5, "after": 6}
    adapters = [
        {"name": name, "source": write_peft("llama", site.folder / name, seed=name, r=rank)}
        for name, rank in ranks.items()
    ]

    def resident():
        return [slot["name"] for slot in slot_table(daemon)["slots"]]

    with site.serve({"adapters": adapters}) as daemon:
        expected = {name: answer(daemon, adapter=name) for name in ranks}
        site.trouble(SLOW, "crash_rank=5")
        bystanders = site.stream(varied_requests(2 * is_busy, max_tokens=300))
        victims = site.stream(varied_requests(1 * is_busy, adapter="bad"))

        site.signal_engine()
        daemon.wait_until(lambda: resident() == ["before", "after"])
        assert all("3 engines ended" in victim.failure() for victim in victims)
        site.see_progress(bystanders)

        status, reply = daemon.request(COMPLETIONS, SHORT | {"adapter": "bad"})
        assert (status, "3 engines ended" in reply["error"]["message"]) == (503, True)
        assert site.finish(bystanders) == site.undisturbed(bystanders)
        assert all(answer(daemon, adapter=name) == expected[name] for name in resident())
        assert site.status()["crashes"] == 1 + 3

        if is_busy:
            site.reload({"adapters": adapters})
        else:
            command(daemon, "promote", name="bad")
        assert answer(daemon, adapter="bad") == expected["bad"]


def test_an_adapter_that_crashes_its_first_load_costs_three_engines_in_all(site):
    ranks = {"bad": 5, "worse": 5, "good": 6}
    adapters = [
        {"name": name, "source": write_peft("llama", site.folder / name, seed=name, r=rank)}
        for name, rank in ranks.items()
    ]

    def ask(name):
        status, reply = daemon.request(COMPLETIONS, SHORT | {"adapter": name})
        return status, "3 engines ended" in str(reply)

    site.trouble(SLOW, "crash_rank=5")
    with site.serve({"adapters": adapters}) as daemon, ThreadPoolExecutor(len(ranks)) as pool:
        bystanders = site.stream(varied_requests(2, max_tokens=300))

        for _ in range(2):
            assert list(pool.map(ask, ranks)) == [(503, True), (503, True), (200, False)]
            assert site.status()["crashes"] == 3 + 3
        assert site.finish(bystanders) == site.undisturbed(bystanders)

        site.reload({"adapters": adapters})
        assert ask("bad") == (200, False)


def test_under_auto_a_backend_that_keeps_failing_gives_way_to_the_next(site):
    site.trouble("gpu", SLOW)
    with site.serve(AUTO):
        assert site.status()["backend"]["name"] == "troubled"
        readers = site.stream(varied_requests(2, max_tokens=300))

        site.trouble("gpu", "crash")
        results = [reader.result() for reader in readers]
        assert site.status()["backend"]["name"] == "cpu"
        assert site.find("model_degraded", reason="backend_left_out")
    assert results == site.undisturbed(readers)


def test_a_named_backend_is_retried_with_back_off_and_then_fails_its_model(site):
    with site.serve({}, {"name": "other", "backend": "cpu"}) as daemon:
        site.trouble("crash")
        began = time.monotonic()
        status, reply = daemon.request(COMPLETIONS, SHORT | {"model": "m"})

        assert (status, "SIGSEGV" in reply["error"]["message"]) == (503, True)
        assert site.status()["crashes"] == 5
        assert time.monotonic() - began >= 0.05 + 0.1 + 0.2 + 0.4
        assert site.states() == {"m": "failed", "other": "ready"}

        site.trouble()
        assert site.admin("models/m/load")["state"] == "ready"
        daemon.complete(model="m", **SHORT)


def test_while_there_is_no_engine_the_queue_keeps_its_bound_and_its_deadlines(site):
    with site.serve({"max_running": 1, "queue": 1}) as daemon:
        site.trouble("hold_load")
        site.signal_engine()
        daemon.wait_until(lambda: site.states() == {"m": "recovering"})
        assert daemon.request(COMPLETIONS, SHORT | {"timeout_ms": 20})[0] == 504

        readers = [Reader(daemon.url, SHORT) for _ in range(2)]
        assert daemon.request(COMPLETIONS, SHORT)[0] == 429
        assert site.finish(readers) == site.undisturbed(readers)


def test_a_recovery_never_continues_a_stream_on_other_weights(site):
    site.trouble(SLOW)
    with site.serve() as daemon:
        (reader,) = site.stream(varied_requests(1))
        change_weights(site.model)
        site.signal_engine()
        assert "other weights" in reader.failure()
        daemon.complete(**SHORT)


def test_a_recovery_goes_on_from_a_fresh_copy_of_the_same_weights(site):
    site.trouble(SLOW)
    with site.serve():
        readers = site.stream(varied_requests(1, max_tokens=300))
        weights = site.model / "model.safetensors"
        os.replace(shutil.copy(weights, site.folder / "copy"), weights)
        site.signal_engine()
        assert site.finish(readers) == site.undisturbed(readers)


def test_a_crash_while_the_daemon_drains_loses_no_stream(site):
    site.trouble(SLOW)
    with site.serve() as daemon:
        readers = site.stream(varied_requests(2, max_tokens=300))
        (engine,) = daemon.engines
        daemon.process.terminate()
        site.wait_for("session_draining")
        os.kill(engine, signal.SIGKILL)
        assert site.finish(readers) == site.undisturbed(readers)
        assert daemon.process.wait(60) == 0


def test_stopping_does_not_wait_for_an_engine_that_hangs(site):
    site.trouble(SLOW)
    with site.serve({"hang_timeout_ms": 0}, shutdown_grace_ms=100) as daemon:
        (reader,) = site.stream(varied_requests(1))
        (engine,) = daemon.engines
        os.kill(engine, signal.SIGSTOP)
        daemon.process.terminate()

        assert reader.failure() == "the server is stopping"
        assert daemon.process.wait(60) == 0
        assert not os.path.exists(f"/proc/{engine}")
