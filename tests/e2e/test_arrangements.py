"""contrib/cluster, and the routers that follow KV events."""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import pytest

from support.cluster import answers, post, vllm_router
from support.daemon import OPENER, Daemon
from support.mock_hub import REPO, MockHub
from support.observe import Metrics
from support.system import ROOT

LOOPBACK, LOOPBACK_V6 = "0100007F", "0" * 24 + "01000000"
GREEDY = {"model": "chat", "max_tokens": 8, "temperature": 0}


def story(subject):
    return " ".join(f"The {subject} carried {day * 7} people on day {day}." for day in range(1, 9))


class Cluster:
    def __init__(self, process, log):
        self.process = process
        self.url = process.stdout.readline().strip()
        assert self.url, log.read_text()
        self.daemons = dict(re.findall(r"(\w+) is at (http\S+)", log.read_text()))
        self.folder = Path(re.search(r"logs in (.+);", log.read_text())[1])

        children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
        self.pids = [int(word) for word in children.read_text().split()]

    def listening_hosts(self):
        """Of all of its parts' sockets, in the kernel's hexadecimal."""
        sockets = set()
        for fd in (fd for pid in self.pids for fd in Path(f"/proc/{pid}/fd").iterdir()):
            with contextlib.suppress(FileNotFoundError):
                sockets.add(os.readlink(fd))

        tables = "".join(path.read_text() for path in Path("/proc/net").glob("tcp*"))
        rows = [line.split() for line in tables.splitlines()]
        return {r[1].split(":")[0] for r in rows if r[3] == "0A" and f"socket:[{r[9]}]" in sockets}


@pytest.fixture
def arrange(tenon, tmp_path):
    @contextlib.contextmanager
    def arrange(arrangement, model, status=0):
        env = {**os.environ, "TENON": str(tenon), "TENON_PORT": "0"}
        env["PATH"] += os.pathsep + str(Path(sys.executable).parent)
        command = ["env", "--default-signal=INT", ROOT / "contrib" / "cluster", arrangement, model]
        log = tmp_path / "cluster.log"

        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdout=subprocess.PIPE, stderr=errors, env=env, text=True
            ) as process,
        ):
            try:
                yield (cluster := Cluster(process, log))
            finally:
                process.send_signal(signal.SIGINT)

        assert process.returncode == status, log.read_text()
        assert not any(Path(f"/proc/{pid}").exists() for pid in cluster.pids)
        assert not answers(cluster.url) and not cluster.folder.exists()

    return arrange


@pytest.mark.parametrize(
    "arrangement",
    [
        "stages",
        pytest.param("workers", marks=pytest.mark.interop),
        pytest.param("split", marks=pytest.mark.interop),
    ],
)
def test_an_arrangement_answers_as_one_daemon_does(tenon, arrange, small_model, arrangement):
    body = GREEDY | {"prompt": story("ferry")[:100], "logprobs": 1, "ignore_eos": True}

    with Daemon(tenon, small_model) as alone, arrange(arrangement, small_model) as cluster:
        assert post(cluster.url, body)["choices"] == alone.complete(**body)["choices"]
        assert len(cluster.daemons) == 2 and cluster.listening_hosts() == {LOOPBACK}
        if arrangement == "split":
            assert Metrics(cluster.daemons["decode"]).value("tenon_received_tokens_total") > 0


def test_the_rest_are_stopped_when_one_part_ends(arrange, small_model, tmp_path):
    with arrange("stages", small_model, status=1) as cluster:
        os.kill(cluster.pids[0], signal.SIGKILL)
        cluster.process.wait(60)
    assert "last has ended" in (tmp_path / "cluster.log").read_text()


def test_the_hub_is_asked_only_for_a_model_that_is_not_cached(
    arrange, small_model, tmp_path, monkeypatch
):
    with MockHub({file.name: file.read_bytes() for file in small_model.iterdir()}) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)

        for is_cached in False, True:
            hub.requests.clear()
            with arrange("stages", REPO):
                assert bool(hub.requests) != is_cached


def check_prefixes_return_to_their_workers(router, workers):
    """Each prefix is planted behind the router's back, so only KV events can say where it is."""

    def counts(name):
        return [Metrics(url).value(f"tenon_{name}_tokens_total") for url in workers]

    subjects = ["ferry", "tram", "barge", "coach", "train", "lift", "balloon", "sledge"]
    holders = [0, 0, 1, 0, 1, 1, 1, 0]

    time.sleep(2)  # nothing says when a router has subscribed, or has read an event
    for subject, holder in zip(subjects, holders, strict=True):
        post(workers[holder], GREEDY | {"prompt": story(subject), "max_tokens": 1})
    time.sleep(2)

    for subject, holder in zip(subjects, holders, strict=True):
        prompt, cached = counts("prompt"), counts("cached")
        post(router, GREEDY | {"prompt": story(subject) + " Which day was busiest?"})

        assert counts("prompt")[1 - holder] == prompt[1 - holder], subject
        assert counts("cached")[holder] - cached[holder] >= 80, subject


@pytest.mark.interop
def test_dynamo_sends_a_prefix_to_the_worker_that_holds_it(arrange, smollm2):
    def chat(url, **fields):
        body = GREEDY | {"messages": [{"role": "user", "content": "Name a city in France."}]}
        headers = {"Content-Type": "application/json"}
        data = json.dumps(body | {"max_tokens": 40} | fields).encode()
        request = urllib.request.Request(url + "/v1/chat/completions", data, headers)

        with OPENER.open(request, timeout=600) as reply:
            choice = json.load(reply)["choices"][0]
        return choice["message"]["content"], choice["finish_reason"]

    schema = {"name": "city", "schema": {"enum": ["Lyon", "Nice"]}}
    variants = [
        {},
        {"temperature": 1, "seed": 5, "max_tokens": 12},
        {"stop": [" the"]},
        {"response_format": {"type": "json_schema", "json_schema": schema}},
    ]

    with arrange("dynamo", smollm2) as cluster:
        workers = list(cluster.daemons.values())

        check_prefixes_return_to_their_workers(cluster.url, workers)
        for fields in variants:
            assert chat(cluster.url, **fields) == chat(workers[0], **fields)
        assert cluster.listening_hosts() - {LOOPBACK_V6} == {LOOPBACK}


@pytest.mark.interop
def test_vllm_router_sends_a_prefix_to_the_worker_that_holds_it(tenon, smollm2):
    settings = {"kv_events": "127.0.0.1:0", "kv_events_replay": "127.0.0.1:0"}
    arguments = ["--policy", "kv_aware", "--kv-event-model", "chat"]

    with (
        Daemon(tenon, smollm2, name="chat", threads=1, **settings) as first,
        Daemon(tenon, smollm2, name="chat", threads=1, **settings) as second,
    ):
        for daemon in (first, second):
            stream, replay = re.findall(r"tcp://[\d.:]+", daemon.log)
            arguments += ["--kv-event-source", f"{daemon.url}={stream}"]
            arguments += ["--kv-event-replay-source", f"{daemon.url}={replay}"]

        with vllm_router(*arguments, "--worker-urls", first.url, second.url) as router:
            check_prefixes_return_to_their_workers(router, [first.url, second.url])
