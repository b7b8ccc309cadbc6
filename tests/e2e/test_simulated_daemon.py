"""Daemons on the sim backend: as stand-ins, recording their traffic, and under `tenon plan`."""

import json
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.error import HTTPError

import pytest

from support.daemon import OPENER, Daemon
from support.traces import replay, set_options, write_profile

# Keeps the ticks, and asks for as many workers as there have been requests.
COUNTING = """
import json, sys
n = 0
for line in sys.stdin:
    with open(sys.argv[1], "a") as log:
        log.write(line)
    tick = json.loads(line)
    n += round(tick["traffic"]["requests"])
    print(json.dumps({"decode": n, "next_tick_ms": tick["now_ms"] + 100}), flush=True)
"""


@pytest.fixture
def serve(tenon, small_model, tmp_path):
    profile = write_profile(tmp_path / "profile.json", rows_us=[[1, 2000], [2, 2000]])

    def serve(**settings):
        return Daemon(tenon, small_model, backend="sim", device=profile, drafters=[], **settings)

    return serve


def complete(daemon, prompt, n_tokens, **fields):
    return daemon.complete(prompt=prompt, max_tokens=n_tokens, ignore_eos=True, **fields)


def test_a_stand_in_takes_its_time_and_answers_alike_in_any_batch(serve):
    prompts = [[1, 2, 3 + i] for i in range(6)]

    def text(prompt):
        return complete(daemon, prompt, 25)["choices"][0]["text"]

    with serve() as daemon, ThreadPoolExecutor(6) as pool:
        start = time.monotonic()
        alone = list(map(text, prompts))

        assert time.monotonic() - start >= 6 * 25 * 0.002
        assert list(pool.map(text, prompts)) == alone
        assert len(set(alone)) == 6
        assert "a simulation of a flat machine (illustrative, not measured)" in daemon.log


def test_a_stand_in_keeps_to_a_grammar_and_gives_logprobs(serve):
    with serve() as daemon:
        reply = daemon.complete(prompt="a", structured_outputs={"choice": ["yes", "no"]})
        assert reply["choices"][0]["text"] in ("yes", "no")

        scores = complete(daemon, "a", 3, logprobs=2)["choices"][0]["logprobs"]
        assert scores["token_logprobs"] == [0, 0, 0]


def test_bench_writes_a_profile_that_replay_takes_as_measured(tenon, cli, small_model, tmp_path):
    profile, trace = tmp_path / "profile.json", tmp_path / "trace"
    trace.write_text('{"timestamp": 0, "input_length": 30, "output_length": 4}')
    assert cli("bench", small_model, "--profile", profile, "--set", "threads=1").returncode == 0

    report = replay(tenon, trace, profile=profile)
    assert not report["profile_is_illustrative"]
    assert report["profile"].startswith("a simulation of small on ")
    assert report["completed_requests"] == 1
    assert report["mean_ttft_ms"] > 0


def test_a_recorded_trace_has_no_text_and_replays_with_the_same_cache_hits(tenon, serve, tmp_path):
    trace = tmp_path / "trace"
    shared = [7] * 512
    sent = [(shared + [1] * 20, 3, {}), (shared + [2] * 20, 4, {})]
    sent.append((shared + [1] * 20, 5, {"cache_salt": "another"}))

    for _ in range(2):
        with serve(trace_file=trace, context=1024) as daemon:
            usages = [complete(daemon, prompt, n, **more)["usage"] for prompt, n, more in sent]

    lines = [json.loads(line) for line in trace.read_text().splitlines()]
    assert [list(line) for line in lines] == [
        ["timestamp", "input_length", "output_length", "hash_ids"]
    ] * 6
    assert [(line["input_length"], line["output_length"]) for line in lines[:3]] == [
        (532, n) for n in (3, 4, 5)
    ]
    assert abs(lines[0]["timestamp"] / 1000 - time.time()) < 600
    assert trace.stat().st_mode & 0o077 == 0

    # Of the twelve ids, only the first two requests of each daemon have one in common.
    assert lines[0]["hash_ids"][0] == lines[1]["hash_ids"][0]
    assert len({each for line in lines for each in line["hash_ids"]}) == 10

    n_cached = sum(usage["prompt_tokens_details"]["cached_tokens"] for usage in usages)
    report = replay(tenon, trace, workers=1, concurrency=1)
    assert report["prefix_cache_reused_ratio"] == pytest.approx(n_cached / (3 * 532), abs=1e-6)


def test_workers_with_one_cluster_secret_record_the_same_ids(serve, tmp_path):
    trace, secret = tmp_path / "trace", tmp_path / "secret"

    for text in ("a" * 16, "a" * 16, "b" * 16):
        secret.write_text(text)
        with serve(trace_file=trace, cluster_secret_file=secret) as daemon:
            complete(daemon, "hello", 1)

    first, second, third = (json.loads(line)["hash_ids"] for line in trace.read_text().splitlines())
    assert first == second != third


def test_a_trace_that_cannot_be_written_warns_once_and_costs_no_answer(serve, tmp_path):
    trace = tmp_path / "later" / "trace"

    with serve(trace_file=trace) as daemon:
        for _ in range(3):
            complete(daemon, "a", 1)
        daemon.wait_until(lambda: "missing from the trace" in daemon.log)

        trace.parent.mkdir()
        complete(daemon, "a", 1)
        daemon.wait_until(trace.read_text)
        assert daemon.log.count("missing from the trace") == 1


@contextmanager
def planning(tenon, **settings):
    """Yields a function that reads the gauges."""
    command = [tenon, "plan", "--listen", "127.0.0.1:0", *set_options(**settings)]

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = re.search(r"listening on (\S+)", process.stderr.readline())[1]

            def gauges(body=None):
                lines = OPENER.open(url + "/metrics", body, 30).read().decode().splitlines()
                return {name: int(n) for name, n in (x.split() for x in lines if x[0] != "#")}

            yield gauges
        finally:
            process.terminate()
    assert process.returncode == 0


def test_plan_shows_a_planner_the_live_traffic_and_publishes_its_target(tenon, serve, tmp_path):
    log = tmp_path / "ticks"
    command = shlex.join([sys.executable, "-c", COUNTING, str(log)])
    target = 'tenon_plan_target_workers{pool="decode"}'

    with serve() as first, serve() as second:
        fleet = {"addresses": [first.url, second.url, first.url.replace("127.0.0.1", "localhost")]}

        with planning(tenon, planner={"plugin": "exec", "command": command}, **fleet) as gauges:
            first.wait_until(lambda: gauges()["tenon_plan_ticks_total"] > 0)
            assert gauges()['tenon_plan_workers{pool="decode",state="active"}'] == 2

            for i in range(5):
                complete([first, second][i % 2], [i] * 40, 11)
            first.wait_until(lambda: gauges()[target] == 5)

            n_ticks = gauges()["tenon_plan_ticks_total"]
            first.wait_until(lambda: gauges()["tenon_plan_ticks_total"] > n_ticks + 1)
            second.process.terminate()
            second.process.wait()

            unreachable = 'tenon_plan_workers{pool="decode",state="unreachable"}'
            first.wait_until(lambda: gauges()[unreachable] == 1)
            assert gauges()[target] == 5

    ticks = [json.loads(line) for line in log.read_text().splitlines()]
    passes = [each for tick in ticks for each in tick["decode"]["passes"]]

    assert {each["worker"] for each in passes} == {0, 1}
    assert sum(each["n_passes"] for each in passes) == 5 * 11
    assert all(each["wall_ms"] >= 2 for each in passes)

    # A scrape may fall between the engine's count of a token and the front's.
    for name, total in (("decode_requests", 50), ("prefill_tokens", 200)):
        assert sum(each["n_passes"] * each[name] for each in passes) == pytest.approx(total, abs=5)


def test_plan_lets_a_client_that_is_still_sending_read_its_refusal(tenon, serve):
    with serve() as daemon, planning(tenon, addresses=daemon.url) as gauges:
        with pytest.raises(HTTPError, match="413"):
            gauges(body=bytes(8 << 20))
        assert gauges()


def test_plan_ends_with_a_planners_error_or_without_workers(cli, serve):
    planner = {"plugin": "exec", "command": """read tick; echo '{"error": "no budget"}'"""}

    with serve() as daemon:
        options = set_options(addresses=daemon.url, planner=planner)
        done = cli("plan", "--listen", "127.0.0.1:0", *options)

    assert done.returncode == 1
    assert b"no budget" in done.stderr
    assert cli("plan").returncode == 2
