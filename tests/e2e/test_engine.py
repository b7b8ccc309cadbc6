"""The front and its engines: failures, signals and memory."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.daemon import Daemon

SAY_ABC = [ord("a"), ord("b"), ord("c")]


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split(") ")[1].startswith("Z")
    except OSError:
        return True


def cpu_ticks(pid):
    fields = Path(f"/proc/{pid}/stat").read_text().split(") ")[1].split()
    return int(fields[11]) + int(fields[12])


def test_an_engine_does_not_outlive_its_front(script, small_model):
    script.say("delay=600000")
    with script.serve(small_model) as daemon, ThreadPoolExecutor() as pool:
        (engine,) = daemon.engines
        pool.submit(daemon.complete, prompt="a")
        daemon.wait_until(script.batches)
        daemon.process.kill()
        daemon.process.wait()

        for _ in range(1000):
            if has_ended(engine):
                break
            time.sleep(0.01)
        assert has_ended(engine)


def test_the_front_loads_no_plugin(tenon, small_model):
    with Daemon(tenon, small_model) as daemon:
        assert "cpu.so" not in Path(f"/proc/{daemon.process.pid}/maps").read_text()
        assert "cpu.so" in Path(f"/proc/{daemon.engines[0]}/maps").read_text()


def test_an_idle_daemon_sleeps(tenon, small_model):
    with Daemon(tenon, small_model, threads=2) as daemon:
        daemon.complete(prompt="a")
        time.sleep(0.3)
        processes = [daemon.process.pid, *daemon.engines]
        before = sum(map(cpu_ticks, processes))
        time.sleep(0.5)
        assert sum(map(cpu_ticks, processes)) - before <= 1


@pytest.mark.parametrize(("word", "words"), [("crash", "SIGABRT"), ("lose", "the script says so")])
def test_an_engine_that_never_works_fails_its_requests(script, small_model, word, words):
    with script.serve(small_model) as daemon:
        script.say(word)
        status, reply = daemon.request("/v1/completions", {"prompt": "a"})
        assert status == 503
        assert words in reply["error"]["message"]
        assert daemon.request("/health")[0] == 503


def test_a_failed_step_or_a_nan_leaves_the_engine_serving(script, small_model):
    with script.serve(small_model) as daemon:
        for word, words in [("fail", "the script says so"), (f"nan={ord('!')}", "not finite")]:
            script.say(*SAY_ABC, word)
            status, reply = daemon.request("/v1/completions", {"prompt": "!"})
            assert status == 500
            assert words in reply["error"]["message"]
        assert daemon.complete(prompt="?", max_tokens=4)["choices"][0]["text"] == "abca"


def test_one_models_failure_leaves_the_others_serving(tenon, small_model, tmp_path):
    (tmp_path / "bad.gguf").write_bytes(b"GGUF")
    config = tmp_path / "tenon.yaml"
    config.write_text(
        f"models:\n- {{name: a, source: {small_model}}}\n- {{name: b, source: {small_model}}}\n"
        "- {name: bad, source: bad.gguf}\n"
    )

    def statuses():
        bodies = [{"model": name, "prompt": "a"} for name in ("a", "b", "bad")]
        return [daemon.request("/v1/completions", body)[0] for body in bodies]

    with Daemon(tenon, "-c", config, log_format="json") as daemon:
        assert statuses() == [200, 200, 503]
        os.kill(daemon.engines[0], signal.SIGKILL)
        (crash,) = daemon.wait_until(
            lambda: [event for event in daemon.events if event["kind"] == "runtime_crashed"]
        )
        assert crash["reason"] == "SIGKILL" and "library" not in crash
        assert statuses() == [200, 200, 503]


def test_a_small_pool_shortens_the_context_and_says_so(tenon, small_model):
    with Daemon(tenon, small_model, kv_tokens=64) as daemon:
        assert "kv_tokens gives 64 KV tokens, and the context is 64" in daemon.log
        reply = daemon.complete(prompt=[97] * 60, max_tokens=100, ignore_eos=True)
        assert reply["usage"]["completion_tokens"] == 4


def test_a_pool_past_free_memory_is_shrunk(script, small_model):
    with script.serve(small_model, kv_tokens=100_000_000) as daemon:
        assert "free memory has room for only 16777216 KV tokens" in daemon.log
