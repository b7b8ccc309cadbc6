"""`tenon replay` on a fleet of fixed size."""

import gzip
import json
import os
import pty
import random
import re
import statistics
import subprocess
from html.parser import HTMLParser

import pytest

from support.traces import (
    random_arrivals,
    replay,
    request,
    set_options,
    write_profile,
    write_trace,
)

GOOD_LINE = json.dumps(request(0, 10, 2, [1]))


def near(value):
    """As close as a quantile is."""
    return pytest.approx(value, rel=5e-4)


def without_wall_time(report):
    return {key: value for key, value in report.items() if key != "wall_time_ms"}


@pytest.fixture
def run(tenon, tmp_path):
    """Replays requests on one flat worker, unless the settings say otherwise."""
    flat = {"profile": write_profile(tmp_path / "flat.json"), "workers": 1}

    def run(requests, **settings):
        return replay(tenon, write_trace(tmp_path / "trace", requests), **{**flat, **settings})

    return run


def test_one_request_takes_a_pass_for_each_chunk_and_each_later_token(run):
    report = run([request(5000, 1100, 11)])

    assert report["num_requests"] == report["completed_requests"] == 1
    assert (report["total_input_tokens"], report["total_output_tokens"]) == (1100, 11)
    assert (report["mean_ttft_ms"], report["mean_itl_ms"]) == (30, 10)
    assert report["duration_ms"] == report["mean_e2e_latency_ms"] == 130
    assert report["decode_worker_seconds"] == 0.13
    assert report["prefill_worker_seconds"] == 0


def test_each_term_of_a_profile_is_charged(run, tmp_path):
    profile = write_profile(
        tmp_path / "sloped.json",
        rows_us=[[1, 1000], [101, 2000]],
        wanted_rows_us=[[1, 500]],
        read_ns=1000,
        pair_ns=10,
    )
    report = run([request(0, 563, 2)], profile=profile)
    first_chunk, second_chunk = 6.11, 1.5 + 0.5 + 0.512 + 50 * 512e-5

    assert report["mean_ttft_ms"] == pytest.approx(first_chunk + second_chunk, abs=1e-5)
    assert report["mean_itl_ms"] == pytest.approx(1 + 0.5 + 0.563, abs=1e-5)


def test_one_slot_is_the_queue_that_lindleys_recursion_gives(run):
    dice = random.Random(1)
    times = sorted(dice.uniform(0, 100_000) for _ in range(1000))
    requests = [request(time, 20, dice.randint(1, 15)) for time in times]

    free_at, latencies = 0, []
    for each in requests:
        free_at = max(free_at, each["timestamp"]) + 10 * each["output_length"]
        latencies.append(free_at - each["timestamp"])
    latencies.sort()

    report = run(requests, max_running=1)
    assert report["mean_e2e_latency_ms"] == pytest.approx(statistics.mean(latencies))
    assert report["median_e2e_latency_ms"] == near(latencies[499])
    assert report["p90_e2e_latency_ms"] == near(latencies[899])
    assert report["p99_e2e_latency_ms"] == near(latencies[989])


def test_requests_with_one_timestamp_share_a_batch(run):
    assert run([request(0, 20, 5)] * 8)["steps"] == 5


def test_only_equal_leading_ids_are_a_shared_prefix(run):
    def cached_tokens(ids, **settings):
        report = run([request(0, 1600, 1, [1, 2, 3, 4]), request(1000, 1600, 1, ids)], **settings)
        return round(report["prefix_cache_reused_ratio"] * 3200)

    assert cached_tokens([1, 2, 9, 4]) == 1024
    assert cached_tokens([9, 2, 3, 4]) == cached_tokens([]) == 0
    assert cached_tokens([1]) == 512
    assert cached_tokens([1, 2, 3, 4]) == 1584
    assert cached_tokens([1, 2, 9], block_tokens=64) == 128
    assert cached_tokens([1, 2, 3, 4], prefix_cache=False) == 0


def test_kv_routing_follows_a_conversation_and_round_robin_does_not(run):
    turns = [
        request(
            1000 * (3 * turn + chat), 512 * (turn + 1) + 1, 2, range(100 * chat, 100 * chat + 9)
        )
        for turn in range(4)
        for chat in range(3)
    ]
    ratio = {
        routing: run(turns, workers=4, routing=routing)["prefix_cache_reused_ratio"]
        for routing in ("kv", "round_robin")
    }

    assert ratio == {"kv": pytest.approx(3072 / 5124, abs=1e-6), "round_robin": 0}


def test_kv_routing_spreads_what_comes_at_once(run):
    assert run([request(0, 512, 1)] * 4, workers=4)["duration_ms"] == 10


def test_speedup_and_concurrency_set_the_arrivals(run):
    requests = [request(1000 * i, 20, 3) for i in range(10)]

    assert run(requests, speedup=4)["duration_ms"] == 9000 / 4 + 30
    assert run(requests, speedup=0.5)["duration_ms"] == 18030
    assert run(requests, concurrency=2)["duration_ms"] == 150


def test_what_does_not_fit_is_rejected_and_counts_against_goodput(run):
    requests = [request(0, 8000, 193), request(0, 0, 1), *[request(0, 8, 1)] * 6]
    report = run(requests, max_running=1, queue=3, ttft_target_ms=20)

    assert report["completed_requests"] == report["rejected_requests"] == 4
    assert report["rejected_for_length"] == 2
    assert report["goodput_ratio"] == 2 / 8


def test_a_small_pool_preempts_and_every_token_still_comes(run):
    report = run([request(0, 200, 900)] * 4, kv_tokens=2048, watermark_tokens=0)

    assert report["preemptions"] > 0
    assert report["total_output_tokens"] == 3600


def test_a_split_fleet_pays_for_the_pages_that_the_decode_worker_lacks(run):
    # A token takes 0.1 ms on the link.
    split = {"prefill_workers": 1, "transfer_mbit": 80}
    first = request(0, 500, 5, [1])

    report = run([first], **split)
    assert report["transferred_tokens"] == 496
    assert report["mean_ttft_ms"] == pytest.approx(10 + 49.6 + 10)
    assert report["prefill_worker_seconds"] == report["decode_worker_seconds"] > 0

    report = run([first, {**first, "timestamp": 1000}], **split)
    assert report["transferred_tokens"] == 496
    assert report["prefix_cache_reused_ratio"] == 0.496


@pytest.mark.parametrize("seed", range(6))
def test_a_tight_split_fleet_accounts_for_every_request(run, seed):
    dice = random.Random(seed)
    requests = [
        request(dice.uniform(0, 20_000), dice.randint(1, 1500), dice.randint(0, 60), [i % 7])
        for i in range(300)
    ]
    report = run(
        requests,
        workers=2,
        prefill_workers=2,
        kv_tokens=2048,
        queue=[4, 300][seed % 2],
        handoff_ms=[30, 300, 60_000][seed % 3],
        transfer_mbit=80,
    )

    assert report["completed_requests"] + report["rejected_requests"] == 300
    assert (report["expired_handoffs"] > 0) == (seed % 3 < 2)
    if seed % 2:
        assert report["total_output_tokens"] == sum(each["output_length"] for each in requests)


@pytest.mark.parametrize("fleet", [{}, {"prefill_workers": 2, "planner": "load"}])
def test_two_runs_give_the_same_report(tenon, tmp_path, fleet):
    trace = write_trace(tmp_path / "trace", random_arrivals(60, lambda _: 5, 5))
    first, second = (without_wall_time(replay(tenon, trace, **fleet)) for _ in range(2))

    assert first == second
    assert first["profile_is_illustrative"]


def test_an_hour_of_production_traffic_completes_on_the_default_fleet(tenon, data_file):
    trace = data_file("conversation-trace.jsonl")
    requests = [json.loads(line) for line in trace.read_text().splitlines()]
    report = replay(tenon, trace)

    assert (report["workers"], report["context"]) == (8, 131072)
    assert report["completed_requests"] == len(requests)
    assert report["total_input_tokens"] == sum(each["input_length"] for each in requests)
    assert report["total_output_tokens"] == sum(each["output_length"] for each in requests)
    assert report["prefix_cache_reused_ratio"] > 0.1


def test_blank_lines_crlf_a_bom_disorder_and_a_pipe_change_nothing(tenon, cli, tmp_path):
    dice = random.Random(2)
    requests = [request(7.5 * i, dice.randint(1, 3000), 4, [i % 3, i]) for i in range(200)]
    plain = without_wall_time(replay(tenon, write_trace(tmp_path / "plain", requests)))

    nearly = sorted(requests, key=lambda each: each["timestamp"] + dice.uniform(0, 50))
    for order in (nearly, requests[::-1], dice.sample(requests, len(requests))):
        lines = (json.dumps({**each, "note": None}) for each in order)
        text = ("\ufeff\r\n" + "\r\n \t\r\n\n".join(lines)).encode()
        (tmp_path / "odd").write_bytes(text)

        assert without_wall_time(replay(tenon, tmp_path / "odd")) == plain
    assert without_wall_time(json.loads(cli("replay", "-", "--json", stdin=text).stdout)) == plain


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"timestamp": 1, "input_length": 5', "not JSON"),
        ("\0", "not JSON"),
        ("1", "a JSON object"),
        ("[", "it is a list"),
        ("```", "Markdown fence"),
        ("# morning", "a comment"),
        (f"{GOOD_LINE}\r{GOOD_LINE}", "CR alone"),
        ("timestamp,input_length,output_length", "one object on each line"),
        (json.dumps(request(1, "5", 1)), "without quotes"),
        pytest.param(" " * (16 << 20), "longer than 16 MiB", id="long"),
        ('{"input_length": 5, "output_length": 1}', "no `timestamp`"),
        ('{"timestamp": 1, "output_length": 1}', "no `input_length`"),
        (json.dumps(request("noon", 5, 1)), "`timestamp` must"),
        (json.dumps(request(-1, 5, 1)), "`timestamp` must"),
        (json.dumps(request(1, -5, 1)), "`input_length` must"),
        (json.dumps(request(1, 5, 1.5)), "`output_length` must"),
        (json.dumps(request(1, 2**70, 1)), "`input_length` must"),
        (json.dumps(request(1, 5, 1, [None])), "`hash_ids` must"),
        (json.dumps({**request(1, 5, 1), "hash_ids": 3}), "`hash_ids` must"),
    ],
)
def test_a_bad_line_is_named_by_its_number(cli, tmp_path, line, cause):
    trace = tmp_path / "trace"
    trace.write_text(f"\ufeff{GOOD_LINE}\r\n\r\n{line}\n{GOOD_LINE}\n")
    done = cli("replay", trace)

    assert (done.returncode, done.stdout) == (1, b"")
    assert f"{trace}: line 3: " in done.stderr.decode()
    assert cause in done.stderr.decode()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"\n\n", b"holds no requests"),
        (gzip.compress(GOOD_LINE.encode(), mtime=0), b"zcat"),
        (f"{GOOD_LINE}\n{json.dumps(request(1e300, 1, 1))}".encode(), b"in milliseconds?"),
        (GOOD_LINE.encode("utf-16"), b"line 1: it is in UTF-16"),
        (f'{GOOD_LINE}\n{{"note": "café"}}'.encode("cp1252"), b"line 2: it is not in UTF-8"),
    ],
    ids=["empty", "compressed", "endless", "UTF-16", "Windows-1252"],
)
def test_a_trace_that_cannot_be_replayed_says_why(cli, text, cause):
    done = cli("replay", "-", stdin=text)

    assert done.returncode == 1
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"tenon_profile": 2}, "`tenon_profile` must"),
        ({"page_tokens": 0}, "`page_tokens` must"),
        ({"rows_us": [[2, 1], [2, 1]]}, "`rows_us` must"),
        ({"wanted_rows_us": []}, "`wanted_rows_us` must"),
    ],
)
def test_a_bad_profile_is_refused_by_its_key(run, tmp_path, change, cause):
    with pytest.raises(RuntimeError, match=f"bad.json: {cause}"):
        run([request(0, 1, 1)], profile=write_profile(tmp_path / "bad.json", **change))


def test_one_file_has_the_fleet_and_the_workers_settings(cli, tmp_path):
    write_profile(tmp_path / "flat.json", measured=True)
    settings = tmp_path / "tenon.yaml"
    settings.write_text(
        "models: [{source: owner/name, context: 100}]\nfleet:\n  workers: 3\n  profile: flat.json\n"
    )
    summary = cli("replay", "-", "-c", settings, stdin=GOOD_LINE.encode()).stdout.decode()

    assert "a flat machine\n" in summary
    assert "context 100," in summary
    assert "3 aggregated" in summary
    assert "1 of 1 completed" in summary

    settings.write_text("fleet:\n  worker: 3\n")
    done = cli("replay", "-", "-c", settings)
    assert done.returncode == 2
    assert re.search(rb"tenon.yaml:2.*nearest is 'workers'", done.stderr)


def test_a_terminal_gets_a_progress_bar(tenon, tmp_path):
    ours, theirs = pty.openpty()
    trace = write_trace(tmp_path / "trace", [request(0, 1, 1)] * 3)
    subprocess.run([tenon, "replay", trace], stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    os.close(theirs)

    assert b"#] 100% of 3 requests" in os.read(ours, 4096)
    os.close(ours)


def test_the_page_stands_alone_and_names_stay_text(cli, tmp_path):
    name = "<img src=x>.jsonl"
    trace = write_trace(tmp_path / name, random_arrivals(30, lambda _: 5, 5))
    profile = write_profile(tmp_path / "profile", description="<script>", context=16384)
    options = set_options(profile=profile, prefill_workers=1)
    assert cli("replay", trace, "--html", tmp_path / "page", *options).returncode == 0

    elements, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: elements.append((tag, dict(attributes)))
    parser.handle_data = texts.append
    parser.feed((tmp_path / "page").read_text())

    assert f"Replay of {name}" in texts
    assert "<script> (illustrative, not measured)" in "".join(texts)
    assert not [tag for tag, its in elements if tag == "script" or {"src", "href"} & set(its)]
    assert [tag for tag, _ in elements].count("svg") == 5
    assert all(re.fullmatch(r"[MLHh\d. ]+", its["d"]) for tag, its in elements if tag == "path")
    assert cli("replay", trace, "--html", trace).returncode == 2
