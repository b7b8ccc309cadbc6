"""The rules of the planner hook, seen through the exec planner, and the planners that we ship."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from support.traces import bursts, random_arrivals, replay, request, write_profile, write_trace

EXAMPLE = Path(__file__).resolve().parents[2] / "contrib" / "planner.py"

# Gives the answers in turn, and keeps the ticks.
SCRIPTED = """
import json, sys
with open(sys.argv[1], "w") as log:
    for answer, line in zip(json.loads(sys.argv[2]), sys.stdin):
        log.write(line)
        log.flush()
        print(json.dumps(answer), flush=True)
"""

LATE = request(10_000, 1, 1)  # keeps a run going


@pytest.fixture
def run(tenon, tmp_path):
    """Replays on a flat worker. Returns the report, and the ticks, the first of which is at 0."""

    def run(requests, answers, **settings):
        log = tmp_path / "ticks"
        log.write_text("")
        command = shlex.join([sys.executable, "-c", SCRIPTED, str(log), json.dumps(answers)])
        settings = {
            "profile": write_profile(tmp_path / "flat.json"),
            "workers": 1,
            "planner": {"plugin": "exec", "command": command},
            **settings,
        }
        report = replay(tenon, write_trace(tmp_path / "trace", requests), **settings)
        return report, [json.loads(line) for line in log.read_text().splitlines()]

    return run


def ticks_at(*times):
    return [*({"next_tick_ms": time} for time in times), {}]


def counts(ticks, pool="decode"):
    return [(tick[pool]["active"], tick[pool]["total"]) for tick in ticks]


def test_a_tick_sees_all_that_happened_at_its_time(run):
    requests = [request(0, 40, 3), request(30, 60, 1), LATE]
    _, (at_0, at_30, _) = run(requests, ticks_at(30, 31))

    assert (at_0["traffic"]["requests"], at_0["decode"]["active"]) == (1, 1)
    assert [each["end_ms"] for each in at_30["decode"]["passes"]] == [10, 20, 30]
    assert at_30["traffic"] == {
        "duration_ms": 30,
        "requests": 1,
        "mean_input_tokens": 60,
        "mean_output_tokens": 3,
        "mean_ttft_ms": 10,
        "mean_itl_ms": 10,
        "mean_accepted_tokens": 1,
        "cache_hit_rate": 0,
    }


def test_a_worker_that_is_ready_at_a_ticks_time_is_active_in_it(run):
    answers = [{"decode": 2, "next_tick_ms": 499}, *ticks_at(500)]
    _, ticks = run([request(0, 1, 1), LATE], answers, startup_ms=500)

    assert counts(ticks) == [(1, 1), (1, 2), (2, 2)]


def test_a_pass_tells_what_ran_and_what_waited(run):
    requests = [request(0, n, 3) for n in (100, 500, 40, 60)]
    _, ticks = run([*requests, LATE], ticks_at(1000), max_running=2)
    first, _, third, *_ = ticks[1]["decode"]["passes"]

    assert (first["prefill_requests"], first["prefill_tokens"]) == (2, 512)
    assert first["prefill_variance"] == 200**2
    assert (first["queued_prefill_requests"], first["queued_prefill_tokens"]) == (3, 188)
    assert first["queued_prefill_kv_tokens"] == 412
    assert first["kv_use"] * first["kv_pool_tokens"] == 112 + 416
    assert (third["decode_requests"], third["decode_kv_tokens"]) == (1, 101)


def test_each_pass_is_shown_once_in_its_own_pool(run):
    requests = [request(13 * i, 100 + i, 7) for i in range(40)]
    report, ticks = run(
        [*requests, LATE], ticks_at(*range(25, 2000, 25)), workers=2, prefill_workers=2
    )
    passes = {
        pool: [each for tick in ticks for each in tick[pool]["passes"]]
        for pool in ("prefill", "decode")
    }

    for pool, workers in (("prefill", {0, 1}), ("decode", {2, 3})):
        assert {each["worker"] for each in passes[pool]} == workers
        for tick in ticks:
            assert all(0 <= tick["now_ms"] - each["end_ms"] < 25 for each in tick[pool]["passes"])

    assert len(passes["prefill"]) + len(passes["decode"]) == report["steps"] - 2
    assert sum(each["prefill_tokens"] for each in passes["prefill"]) == 40 * 100 + sum(range(40))
    assert sum(each["decode_requests"] for each in passes["decode"]) == 40 * 6
    assert sum(tick["traffic"]["requests"] for tick in ticks) == 40


@pytest.mark.parametrize("n_prefill", [0, 2])
def test_absent_targets_change_nothing(run, n_prefill):
    requests = [request(35 * i, 300 + 7 * i, 90 - i, [i % 4]) for i in range(50)]
    fleet = {"workers": 3, "prefill_workers": n_prefill}
    planned, _ = run(requests, [{"decode": None, "next_tick_ms": 5}, *ticks_at(9000)], **fleet)
    fixed, _ = run(requests, [], planner="noop", **fleet)

    assert {key for key in fixed if fixed[key] != planned[key]} <= {
        "wall_time_ms",
        "planner",
        "ticks",
    }
    assert (planned["ticks"], fixed["ticks"]) == (2, 0)


def test_a_target_for_one_pool_leaves_the_other(run):
    answers = [{"prefill": 3, "next_tick_ms": 1}, {}]
    _, ticks = run([request(0, 1, 1), LATE], answers, workers=2, prefill_workers=1, startup_ms=0)
    assert (counts(ticks, "prefill")[1], counts(ticks)[1]) == ((3, 3), (2, 2))

    _, ticks = run([request(0, 1, 1), LATE], answers)
    assert counts(ticks, "prefill") == [(0, 0), (0, 0)]


@pytest.mark.parametrize("last", [{}, {"next_tick_ms": None}, {"next_tick_ms": float("inf")}])
def test_with_no_next_tick_the_run_goes_on_to_its_end(run, last):
    report, ticks = run([request(0, 1, 1), LATE], [{"next_tick_ms": 5}, last, {"error": "no"}])

    assert len(ticks) == report["ticks"] == 2
    assert (report["completed_requests"], report["duration_ms"]) == (2, 10_010)


def test_a_starting_worker_is_billed_but_gets_no_request(run):
    requests = [request(100 * i, 1, 1) for i in range(20)]
    answers = [{"decode": 2, "next_tick_ms": 1000}, *ticks_at(1900)]
    report, ticks = run(requests, answers, startup_ms=1000)

    assert {each["worker"] for each in ticks[1]["decode"]["passes"]} == {0}
    assert {each["worker"] for each in ticks[2]["decode"]["passes"]} == {0, 1}
    assert report["decode_worker_seconds"] == 2 * 1.91


def test_shrinking_cancels_starting_workers_and_then_drains(run):
    requests = [request(0, 1, 100), request(0, 1, 50), LATE]
    answers = [
        {"decode": 4, "next_tick_ms": 100},
        {"decode": 2, "next_tick_ms": 200},
        {"decode": 1, "next_tick_ms": 499},
        *ticks_at(500),
    ]
    report, ticks = run(requests, answers, workers=2)

    assert counts(ticks) == [(2, 2), (2, 4), (2, 2), (1, 2), (1, 1)]
    assert ticks[3]["decode"]["draining"] == 1
    assert report["decode_worker_seconds"] == pytest.approx(10.01 + 0.5 + 2 * 0.1)


@pytest.mark.parametrize("n_prefill", [0, 3])
def test_draining_loses_no_request_queued_or_in_transfer(run, n_prefill):
    requests = [request(9 * i, 700, 30, [i % 5]) for i in range(200)]
    answers = [
        {"prefill": n, "decode": n, "next_tick_ms": 130 * (i + 1)}
        for i, n in enumerate([1, 4, 0, 3] * 5)
    ]
    report, ticks = run(
        requests,
        [*answers, {}],
        workers=3,
        prefill_workers=n_prefill,
        max_running=2,
        startup_ms=20,
        transfer_mbit=80,
    )

    assert max(tick["decode"]["draining"] for tick in ticks) > 2
    assert (report["completed_requests"], report["total_output_tokens"]) == (200, 6000)
    assert report["expired_handoffs"] == 0


def test_targets_are_kept_within_the_bounds(run):
    answers = [{"decode": 10**12, "next_tick_ms": 1}, {"decode": 0, "next_tick_ms": 2}, {}]
    _, ticks = run([request(0, 1, 1), LATE], answers, min_workers=2, max_workers=5)

    assert counts(ticks) == [(1, 1), (1, 5), (1, 2)]


@pytest.mark.parametrize(
    ("answers", "cause"),
    [
        ([{"error": "out of budget"}], "failed at 0 ms: out of budget"),
        ([{"next_tick_ms": 0}], "which is not later"),
        ([{"decode": -1}], "decode must be a whole number"),
        ([{"workers": 1}], "its answer has 'workers'"),
        (["two"], "not one JSON object"),
        ([], "exited with status 0, with no answer"),
    ],
)
def test_an_error_stops_the_run_with_its_message(run, answers, cause):
    with pytest.raises(RuntimeError, match=f"status 1: .*{cause}"):
        run([request(0, 1, 1), LATE], answers)


@pytest.mark.parametrize(
    ("planner", "cause"),
    [
        ("nothing", "status 2: .*the planner nothing"),
        ("lookup", "status 2: .*another kind"),
        ("exec", "status 2: .*command: python3"),
        ({"plugin": "load", "kv_use": 2}, "status 2: .*kv_use is '2'"),
        ({"plugin": "sla", "speed": 2}, "status 2: .*no setting 'speed'"),
        ({"plugin": "exec", "command": "cat >/dev/null", "timeout_ms": 50}, "does it flush"),
    ],
)
def test_a_planner_that_cannot_work_says_why(run, planner, cause):
    with pytest.raises(RuntimeError, match=cause):
        run([request(0, 1, 1)], [], planner=planner)


@pytest.mark.parametrize("name", ["noop", "load", "sla", "exec"])
def test_each_planner_passes_verification(cli, tenon, name):
    setting = ["--setting", f"command={EXAMPLE}"] if name == "exec" else []
    done = cli("plugins", "verify", tenon.parent / "tenon-plugins" / f"{name}.so", *setting)

    assert b"5 passed, 0 failed" in done.stdout


@pytest.mark.parametrize(
    "planner", ["load", {"plugin": "exec", "command": str(EXAMPLE), "passes": False}]
)
def test_a_fleet_grows_with_a_burst_and_shrinks_after_it(tenon, tmp_path, planner):
    requests = random_arrivals(900, lambda second: 10 if second < 150 else 0.1, 10)
    report = replay(tenon, write_trace(tmp_path / "trace", requests), workers=1, planner=planner)

    assert report["peak_decode_workers"] >= 3
    assert report["decode_worker_seconds"] < 0.6 * report["peak_decode_workers"] * 900


def test_load_adds_one_worker_a_tick_while_a_kv_pool_is_nearly_full(run):
    planner = {"plugin": "load", "interval_ms": 1000}

    report, _ = run([request(0, 3500, 350)], [], planner=planner, kv_tokens=4096)
    assert (report["ticks"], report["peak_decode_workers"]) == (3, 4)

    report, _ = run([request(0, 3500, 350)], [], planner=planner, kv_tokens=8192)
    assert report["peak_decode_workers"] == 1


def test_sla_holds_the_targets_like_a_fleet_for_the_peak_at_less_cost(tenon, tmp_path):
    trace = write_trace(tmp_path / "trace", random_arrivals(2400, bursts, 20))
    targets = {"ttft_target_ms": 1000, "itl_target_ms": 30}
    too_few, peak = (replay(tenon, trace, workers=n, **targets) for n in (5, 6))
    planned = replay(tenon, trace, workers=2, planner="sla", **targets)

    assert too_few["goodput_ratio"] < 0.99 <= peak["goodput_ratio"]
    assert planned["goodput_ratio"] >= peak["goodput_ratio"] - 0.05
    assert planned["decode_worker_seconds"] < 0.8 * peak["decode_worker_seconds"]


def test_sla_grows_a_prefill_pool_whose_passes_are_all_full(tenon, tmp_path):
    trace = write_trace(tmp_path / "trace", (request(400 * i, 16384, 20) for i in range(300)))
    fleet = {"prefill_workers": 1, "workers": 1, "startup_ms": 0}
    fixed, planned = (replay(tenon, trace, planner=name, **fleet) for name in ("noop", "sla"))

    assert fixed["goodput_ratio"] < 0.1 and planned["goodput_ratio"] > 0.95
    assert planned["peak_prefill_workers"] <= 6
