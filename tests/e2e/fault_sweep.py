"""Repeats a request, each time with another allocation or I/O call of the daemon failing."""

import http.client
import io
import json
import os
import re
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import partial

from api_client import CHAT, Connection, read_events, user

from support.daemon import Daemon
from support.faults import NEVER, Faults, choose_points

PATIENCE_S = 60
KEY = "0123456789abcdef"
CAUSE = re.compile("[Mm]emory|Input/output error|Resource temporarily unavailable")
CRASH = re.compile("SIGSEGV|SIGABRT|SIGBUS|internal error")
VARYING = re.compile(
    r"(.*_)?(id|at|details)|created|signature|sequence_number|cache_.*|input_tokens"
)

TINY = {"num_hidden_layers": 1}
SAMPLED = {"max_tokens": 4, "seed": 1, "ignore_eos": True}
GREETING = {"messages": user("Hello there"), "logprobs": True, **SAMPLED}


def steady(value):
    """Without ids, times, and counts that depend on the cache."""
    if isinstance(value, dict):
        return {
            key: None if VARYING.fullmatch(key) else steady(item) for key, item in value.items()
        }
    return list(map(steady, value)) if isinstance(value, list) else value


def ask(url, path, body=None, trim=steady):
    """The status, and the reply or its events."""
    with Connection(url) as connection:
        connection.socket.settimeout(PATIENCE_S)
        reply = connection.request(path, body, headers={"X-Api-Key": KEY})
        if not reply.chunked:
            return reply.status, trim(reply.json())
        events = read_events(io.BytesIO(reply.read()))
        return reply.status, trim([e for e in events if not is_keep_alive(e)])


def posting(path, body):
    return lambda daemon: ask(daemon.url, path, body)


def command(verb):
    def run(daemon):
        assert ask(daemon.url, f"/admin/models/m/{verb}", {})[0] == 200

    return run


def restart_engine(daemon):
    command("unload")(daemon)
    command("load")(daemon)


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


def await_true(condition, complaint):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, complaint
        time.sleep(0.002)


def nothing(_daemon):
    pass


class Sweep:
    def __init__(self, tenon, folder, name):
        self.tenon, self.folder, self.name = tenon, folder, name
        self.faults = Faults(tenon, folder)
        self.env = os.environ | self.faults.env
        self.config = folder / "tenon.yaml"
        self.daemons = []
        self.armed = None
        self.outcomes = Counter()
        self.calls = Counter()
        self.complaints = []

    def configure(self, model, **settings):
        model = {"name": "m", "threads": 2, "backend": "cpu", "kv_tokens": 1024} | model
        settings["api_keys"] = [{"name": "test", "key": KEY, "admin": True}]
        self.config.write_text(json.dumps({"models": [model], **settings}, default=str))

    @contextmanager
    def serve(self, **settings):
        with Daemon(self.tenon, "-c", self.config, env=self.env, **settings) as daemon:
            self.daemons = [daemon]
            yield daemon

    @contextmanager
    def starting(self):
        """Yields it once it answers or has ended. A line of its log may be lost, with a port."""
        url = f"unix:{self.folder}/socket"
        log = self.folder / "log"
        words = [self.tenon, "serve", "-c", self.config, "--listen", url]

        def is_settled():
            with suppress(ConnectionError, FileNotFoundError, http.client.IncompleteRead):
                return process.poll() is not None or ask(url, "/health")[0] == 200

        with log.open("w") as file, subprocess.Popen(words, env=self.env, stderr=file) as process:
            try:
                await_true(is_settled, "it hangs")
                yield process, url, log

                if process.poll() is None:
                    process.terminate()
                    assert process.wait(PATIENCE_S) == 0
            finally:
                process.kill()

    @contextmanager
    def failing(self, injection, point):
        """What goes wrong in it is kept, so that one run shows every fault."""
        self.armed = injection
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
        if injection.call:
            self.outcomes[outcome] += 1
            self.calls["allocations" if "alloc" in injection.call else "others"] += 1

    def count_descriptors(self):
        return sum(map(count_descriptors, self.daemons))

    def blocks_left(self):
        return self.faults.front.most_left, self.faults.engine.most_left

    def conclude(self, usually_left):
        print(f"{self.name}: {dict(self.calls)} failed in turn, {dict(self.outcomes)}")
        assert not self.complaints, "\n".join(self.complaints[:10])
        assert self.blocks_left() == usually_left, f"leaked: {self.blocks_left()}, {usually_left}"
        assert self.outcomes.total() > 0

    def run(self, injections, attempt, before=nothing, after=nothing, statuses=(500, 503)):
        """The three functions take the daemon. Only calls during the attempt fail."""
        with self.serve() as daemon:
            for _ in range(3):
                before(daemon)
                for injection in injections:
                    injection.arm(NEVER)
                usual = attempt(daemon)
                counts = [injection.disarm() for injection in injections]
            assert usual[0] == 200, usual
            self.settle()
            n_descriptors = self.count_descriptors()
        usually_left = self.blocks_left()

        def try_once(injection, point):
            before(daemon)
            with self.failing(injection, point):
                self.count(injection, judge(partial(attempt, daemon), usual, statuses))
                after(daemon)
                assert attempt(daemon) == usual, "the next request suffered"
                await_true(lambda: self.count_descriptors() <= n_descriptors, "a descriptor leaked")
            for each in self.daemons:
                assert each.process.poll() is None, each.log[-2000:]

        with self.serve() as daemon:
            for injection, n_calls in zip(injections, counts, strict=True):
                for point in choose_points(n_calls, self.name):
                    try_once(injection, point)

            self.settle()
            for each in self.daemons:
                assert not list(filter(CRASH.search, each.log.splitlines()))
        self.conclude(usually_left)

    def settle(self):
        """Waits for the end of what the daemons do after they have replied."""

    def run_starts(self):
        """Only calls of the front fail, until it answers."""
        front = self.faults.front

        front.arm(NEVER)
        with self.starting() as (_, url, _):
            n_calls = front.disarm()
            usual = ask(url, CHAT, GREETING)
        usually_left = self.blocks_left()

        for point in choose_points(n_calls, self.name):
            most_left = front.most_left
            with self.failing(front, point), self.starting() as (process, url, log):
                self.count(front, "started" if process.returncode is None else "refused")
                if process.returncode is None:
                    assert ask(url, CHAT, GREETING) == usual
                else:
                    assert process.returncode in (1, 2), process.returncode
                    assert CAUSE.search(log.read_text()), log.read_text()

            # The log then gets a thread, which has one block and never ends.
            if front.most_left == usually_left[0] + 1 and "spool_new" in front.describe(self.tenon):
                front.most_left = most_left
        self.conclude(usually_left)
