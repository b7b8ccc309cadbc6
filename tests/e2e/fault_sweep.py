"""Repeats a request, each time with another allocation or I/O call of the daemon failing."""

import http.client
import io
import json
import os
import re
import time
from collections import Counter
from contextlib import contextmanager, suppress

from api_client import Connection, read_events

from support.daemon import Daemon
from support.faults import NEVER, Faults, choose_points

PATIENCE_S = 60
KEY = "0123456789abcdef"
CAUSE = re.compile("memory|Input/output error|Resource temporarily unavailable")
CRASH = re.compile("SIGSEGV|SIGABRT|SIGBUS|internal error")
VARYING = re.compile(
    r"(.*_)?(id|at|details)|created|signature|sequence_number|cache_.*|input_tokens"
)


def steady(value):
    """Without ids, times, and counts that depend on the cache."""
    if isinstance(value, dict):
        return {
            key: None if VARYING.fullmatch(key) else steady(item) for key, item in value.items()
        }
    return list(map(steady, value)) if isinstance(value, list) else value


def ask(url, path, body=None):
    """The status, and the reply or its events."""
    with Connection(url) as connection:
        connection.socket.settimeout(PATIENCE_S)
        reply = connection.request(path, body, headers={"X-Api-Key": KEY})
        if not reply.chunked:
            return reply.status, steady(reply.json())
        events = read_events(io.BytesIO(reply.read()))
        return reply.status, steady([e for e in events if not is_keep_alive(e)])


def is_keep_alive(event):
    return isinstance(event, dict) and event.get("type") in ("ping", "response.in_progress")


def judge(attempt, usual, statuses):
    try:
        status, reply = attempt()
    except (ConnectionError, http.client.IncompleteRead):
        return "broken off"
    if (status, reply) == usual:
        return "answered"

    if isinstance(reply, list):
        assert reply[:-1] == usual[1][: len(reply) - 1], f"the stream is wrong: {reply}"
        error = reply[-1].get("response", reply[-1]).get("error")
        assert error, f"the stream's end is wrong: {reply[-1]}"
    else:
        assert status in statuses, f"status {status}: {reply}"
        error = reply["error"]
    assert CAUSE.search(error["message"]), error["message"]
    return "refused"


def count_descriptors(daemon):
    count = 0
    for pid in [daemon.process.pid, *daemon.engines]:
        with suppress(OSError):  # an engine that was replaced may be just ending
            count += len(os.listdir(f"/proc/{pid}/fd"))
    return count


def await_descriptors(daemon, n_usual):
    deadline = time.monotonic() + PATIENCE_S
    while (n_open := count_descriptors(daemon)) > n_usual and time.monotonic() < deadline:
        time.sleep(0.002)
    assert n_open <= n_usual, "a descriptor leaked"


def nothing(_daemon):
    pass


class Sweep:
    def __init__(self, tenon, folder, name):
        self.tenon, self.folder, self.name = tenon, folder, name
        self.faults = Faults(tenon, folder)
        self.env = os.environ | self.faults.env
        self.config = folder / "tenon.yaml"
        self.outcomes = Counter()
        self.complaints = []

    def configure(self, model, **settings):
        model = {"name": "m", "threads": 2, "backend": "cpu", "kv_tokens": 1024} | model
        settings["api_keys"] = [{"name": "test", "key": KEY, "admin": True}]
        self.config.write_text(json.dumps({"models": [model], **settings}, default=str))

    def serve(self):
        return Daemon(self.tenon, "-c", self.config, env=self.env)

    @contextmanager
    def failing(self, injection, point):
        """What goes wrong in it is kept, so that one run shows every fault."""
        injection.arm(point)
        try:
            yield
        except (AssertionError, OSError, LookupError, ValueError) as error:
            self.complaints.append(f"{error!r:.200} at {point}: {injection.describe(self.tenon)}")
            print(self.complaints[-1])
        finally:
            injection.disarm()

    def count(self, injection, outcome):
        injection.disarm()
        self.outcomes[outcome] += bool(injection.failed)

    def blocks_left(self):
        return self.faults.front.most_left, self.faults.engine.most_left

    def conclude(self, usually_left):
        print(f"{self.name}: {self.outcomes.total()} calls failed in turn, {dict(self.outcomes)}")
        assert self.complaints == []
        assert self.blocks_left() == usually_left, "memory leaked"
        assert self.outcomes.total() > 0

    def run(self, injection, attempt, before=nothing, after=nothing, statuses=(500, 503)):
        """The three functions take the daemon. Only calls during the attempt fail."""
        with self.serve() as daemon:
            for _ in range(3):
                before(daemon)
                injection.arm(NEVER)
                usual = attempt(daemon)
                n_calls = injection.disarm()
            assert usual[0] == 200, usual
            n_descriptors = count_descriptors(daemon)
        usually_left = self.blocks_left()

        with self.serve() as daemon:
            for point in choose_points(n_calls, self.name):
                before(daemon)
                with self.failing(injection, point):
                    self.count(injection, judge(lambda: attempt(daemon), usual, statuses))
                    after(daemon)
                    assert attempt(daemon) == usual, "the next request suffered"
                    await_descriptors(daemon, n_descriptors)
                assert daemon.process.poll() is None, daemon.log[-2000:]

            assert not list(filter(CRASH.search, daemon.log.splitlines()))
        self.conclude(usually_left)
