"""How events are delivered: /admin/events, `tenon events` and the log."""

import json
import os
import re
import shutil
import signal
import socket
import subprocess

import pytest

from support.daemon import OPENER
from support.observe import Metrics, Subscription

SESSION_EVENTS_KEPT = 8192


@pytest.fixture(scope="module")
def daemon(module_script, small_model):
    with module_script.serve(small_model, log_format="json", log_level="debug") as daemon:
        yield daemon


def last_sequence(url):
    with OPENER.open(f"{url}/admin/status", timeout=120) as reply:
        return json.load(reply)["sequence"]


def flood_until_counted(url, counter):
    body = json.dumps({"prompt": [[1]] * 128, "max_tokens": 1}).encode()
    before = Metrics(url).value(counter)

    for _ in range(200):
        with OPENER.open(f"{url}/v1/completions", body, timeout=120) as reply:
            reply.read()
        if Metrics(url).value(counter) > before:
            return
    pytest.fail(f"{counter} did not rise")


def test_the_stream_the_log_and_the_counter_agree(daemon):
    daemon.complete(prompt="a private prompt", max_tokens=2)
    with Subscription(daemon.url, "?cursor=0") as stream:
        assert stream.reply.headers["Content-Type"] == "text/event-stream"
        events = stream.until(kind="session_closed")

    logged = {event["sequence"]: event for event in daemon.events}
    assert events[0]["sequence"] == 1
    assert events == [logged[event["sequence"]] for event in events]
    assert "private" not in daemon.log
    assert Metrics(daemon.url).value("tenon_events_total", kind="model_available") == 1


def test_without_a_cursor_it_begins_with_the_next_event(daemon):
    with Subscription(daemon.url) as stream:
        daemon.complete(prompt="a", max_tokens=1)
        events = stream.until(kind="session_closed")

    first = events[0]["sequence"]
    assert events[0]["kind"] == "session_requested"
    assert [event["sequence"] for event in events] == list(range(first, first + len(events)))
    assert stream.last_id == events[-1]["sequence"]


def test_it_resumes_after_the_cursor_and_the_header_wins(daemon):
    with Subscription(daemon.url, "?cursor=2") as stream:
        assert next(iter(stream))["sequence"] == 3
    with Subscription(daemon.url, "?cursor=0", {"Last-Event-ID": "1"}) as stream:
        assert next(iter(stream))["sequence"] == 2


def test_a_cursor_from_an_earlier_daemon_gets_a_gap_and_everything(daemon):
    with Subscription(daemon.url, "?cursor=999999999") as stream:
        gap, first = stream.until(sequence=1)
    assert (gap["kind"], gap["reason"], first["sequence"]) == ("gap", "unknown_cursor", 1)


@pytest.mark.parametrize(
    "query", ["cursor=-1", "cursor=", "cursor=1x", "cursor=" + "9" * 20, "family=session,x"]
)
def test_a_bad_parameter_is_named(daemon, query):
    status, reply = daemon.request(f"/admin/events?{query}")
    assert (status, reply["error"]["param"]) == (400, query.split("=")[0])


def test_a_flood_of_sessions_cuts_off_only_the_slow_and_costs_only_sessions(script, small_model):
    with (
        script.serve(small_model) as daemon,
        Subscription(daemon.url) as slow,
        Subscription(daemon.url, "?family=model_availability"),
    ):
        before = last_sequence(daemon.url)
        flood_until_counted(daemon.url, "tenon_subscribers_cut_off_total")
        assert Metrics(daemon.url).value("tenon_subscribers_cut_off_total") == 1

        received = slow.reply.fp.read()
        cursor = int(re.findall(rb"\nid: (\d+)\n", received)[-1])
        assert before < cursor < last_sequence(daemon.url) - SESSION_EVENTS_KEPT

        with Subscription(daemon.url, "?cursor=1") as late:
            gap, *kept = late.until(sequence=last_sequence(daemon.url))
        assert (gap["kind"], gap["reason"]) == ("gap", "cursor_too_old")
        assert gap["state"]["models"][0]["state"] == "ready"
        assert "model_available" in [event["kind"] for event in kept]
        assert sum(event["family"] == "session" for event in kept) == SESSION_EVENTS_KEPT

        with Subscription(daemon.url, "?cursor=1&family=model_availability") as late:
            families = {event["family"] for event in late.until(kind="model_available")}
        assert families == {"model_availability"}


def test_the_command_follows_events_and_does_not_hold_up_a_stop(
    tenon, script, small_model, tmp_path
):
    config = shutil.copytree(small_model, tmp_path / "unknown") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_type": "a\x1b[2Jb"}))
    models = [{"name": "odd", "source": str(small_model)}, {"source": str(config.parent)}]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"models": models}))

    with script.serve("-c", tmp_path / "tenon.yaml", shutdown_grace_ms=600_000) as daemon:
        command = [tenon, "events", daemon.url]
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as text,
            subprocess.Popen([*command, "--json"], stdout=subprocess.PIPE, text=True) as lines,
        ):
            first = json.loads(lines.stdout.readline())
            first_line = text.stdout.readline()
            daemon.complete(model="odd", prompt="a", max_tokens=1)
            daemon.process.terminate()

            rest = text.stdout.read()
            lines.stdout.read()

    assert (first["sequence"], first["model"]) == (1, "odd")
    assert first_line.startswith(f"{first['time']} info    [odd] {first['kind']}")
    assert "session_closed" in rest
    assert "a\\x1b[2Jb" in first_line + rest and "\x1b" not in first_line + rest
    assert (text.returncode, lines.returncode) == (0, 0)


def start(script, model, stderr, env=None):
    settings = [f"--set={key}={value}" for key, value in script.settings.items()]
    command = [script.tenon, "serve", model, "--listen=127.0.0.1:0", "--set=log_level=debug"]
    return subprocess.Popen([*command, *settings], stderr=stderr, env=script.env | (env or {}))


def read_until(lines, pattern):
    return next(filter(None, (re.search(pattern, line) for line in lines)))


def test_it_serves_and_stops_while_nobody_reads_the_log(script, small_model):
    process = start(script, small_model, subprocess.PIPE)
    lines = map(bytes.decode, process.stderr)
    try:
        url = read_until(lines, r"listening on (\S+)")[1]
        read_until(lines, "model_available")

        flood_until_counted(url, "tenon_log_dropped_lines_total")
        for n_read, line in enumerate(lines):
            if "lines of the log were dropped" in line:
                break
            if n_read % 100 == 0:
                OPENER.open(f"{url}/health").close()  # a line to report the loss before

        flood_until_counted(url, "tenon_log_dropped_lines_total")
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.communicate()


def test_lines_for_the_journal_begin_with_their_priority(script, small_model):
    ours, theirs = socket.socketpair()
    with ours, theirs, ours.makefile() as lines:
        file = os.fstat(theirs.fileno())
        env = {"JOURNAL_STREAM": f"{file.st_dev}:{file.st_ino}"}

        start(script, small_model / "missing", theirs, env).wait(60)
        theirs.close()
        log = lines.read()

    assert re.search(r"^<6>listening on ", log, re.MULTILINE)
    assert re.search(r"^<3>\[missing\] model_resolution_failed", log, re.MULTILINE)
    assert all(re.match(r"<[3467]>", line) for line in log.splitlines())
