"""One allocation or I/O call fails while daemons work together, or one tells a router of its pages.

The promises are those of test_faults.py, for both daemons.
"""

import json
import re
import time
from contextlib import contextmanager
from urllib.parse import urlsplit

import msgpack
import pytest
import zmq
from api_client import CHAT, COMPLETIONS
from fault_sweep import (
    CAUSE,
    GREETING,
    SAMPLED,
    Sweep,
    ask,
    await_true,
    command,
    posting,
    restart_engine,
    steady,
)

from support.adapters import write_peft
from support.cluster import n_used_pages, write_secret
from support.kv_events import Index, connect, replay
from support.observe import Metrics
from support.random_models import write_gguf

PAGE_TOKENS = 16
DROPPED = "Empty reply from server|transfer closed with"
UNEXPLAINED = "Could not resolve host|Couldn't connect to server"
KV_EVENTS = {"kv_events": "127.0.0.1:0", "kv_events_replay": "127.0.0.1:0"}


class Pair(Sweep):
    """Requests go to a daemon that calls on a peer."""

    def __init__(self, tenon, folder, name):
        super().__init__(tenon, folder, name)
        (folder / "peer").mkdir()
        self.peer = Sweep(tenon, folder / "peer", name)
        self.secret = write_secret(folder / "secret")
        self.lists_of_peers = ["peers"]
        self.fronts = [self.faults.front, self.peer.faults.front]
        self.engines = [self.faults.engine, self.peer.faults.engine]

    @contextmanager
    def serve(self):
        with self.peer.serve(cluster_secret_file=self.secret) as peer:
            lists = {key: json.dumps([peer.url]) for key in self.lists_of_peers}
            with super().serve(cluster_secret_file=self.secret, **lists) as daemon:
                self.daemons = [daemon, peer]
                yield daemon

    def settle(self):
        await_true(lambda: not any(map(n_used_pages, self.daemons)), "a page leaked")

    def blocks_left(self):
        return super().blocks_left() + self.peer.blocks_left()


@pytest.fixture
def pair(tenon, tmp_path, request):
    return Pair(tenon, tmp_path, request.node.name)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_gguf("llama", tmp_path_factory.mktemp("model") / "m.gguf", "Q8_0")


def new_prompt(n_pages):
    """No cache has it, and the answer is always the same."""
    prompt = list(range(n_pages * PAGE_TOKENS + 1))
    return {"prompt": prompt, "cache_salt": str(time.monotonic_ns()), "logprobs": 1, **SAMPLED}


def test_during_a_handoff(pair, model):
    """Pages that do not arrive are computed again, and then one of the logs says why."""
    n_pages = 5

    def hand_off(destination):
        source = pair.daemons[1]
        earlier = [len(daemon.log) for daemon in pair.daemons]
        body = new_prompt(n_pages)
        asked = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
        status, reply = ask(source.url, COMPLETIONS, body | asked, trim=dict)
        if status != 200:
            return status, reply

        address = {"remote_host": "127.0.0.1", "remote_port": urlsplit(source.url).port}
        body["kv_transfer_params"] = reply["kv_transfer_params"] | address
        status, reply = ask(destination.url, COMPLETIONS, body, trim=dict)

        def says_why():
            news = "".join(daemon.log[n:] for daemon, n in zip(pair.daemons, earlier, strict=True))

            # A front may drop any client without a word.
            is_dropped = pair.armed is pair.peer.faults.front and "connection was lost" in news
            return is_dropped or CAUSE.search(news)

        if status == 200 and n_cached(reply) != n_pages * PAGE_TOKENS:
            await_true(says_why, "no log names the cause")
        return status, steady(reply)

    for each in (pair, pair.peer):
        each.configure({"source": model, "threads": 1, "kv_tokens": 8192, "handoff_ms": 3000})
    pair.run(pair.fronts + pair.engines, hand_off)


def n_cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.fixture
def stages(pair, model):
    pair.lists_of_peers.append("stages")
    pair.configure({"source": model, "threads": 1, "layers": "0-1"})
    pair.peer.configure({"source": model, "threads": 1, "layers": "2"})
    return pair


def test_during_a_request_through_two_stages(stages):
    """The prompt is long enough to go in two parts."""
    stages.run(stages.engines, lambda first: ask(first.url, COMPLETIONS, new_prompt(4)))


def test_while_two_stages_join(stages):
    injections = [*stages.engines, stages.peer.faults.front]
    stages.run(injections, posting(CHAT, GREETING), command("unload"), command("load"))


def test_while_an_adapter_is_copied_from_a_peer(pair, model):
    """With one slot, the daemon's own adapter takes the place of the copy."""

    def offer(name):
        folder = write_peft("llama", pair.folder / name, name, target_modules=["q_proj"])
        return {"source": model, "threads": 1, "adapters": [{"name": name, "source": folder}]}

    def copy_and_use(taker):
        order = {"name": "theirs", "peer": pair.daemons[1].url}
        status, reply = ask(taker.url, "/admin/adapters/promote", order)

        # A front may drop any client without a word, and the taker tells of that.
        if pair.armed is pair.peer.faults.front and re.search(DROPPED, str(reply)):
            raise ConnectionError

        # libcurl keeps the cause to itself where it is denied an address's record, or a socket.
        if re.search(UNEXPLAINED, str(reply)) and "libcurl" in pair.faults.front.failed.decode():
            raise ConnectionError
        return ask(taker.url, CHAT, GREETING) if status == 200 else (status, reply)

    def promote_own(taker):
        assert ask(taker.url, "/admin/adapters/promote", {"name": "own"})[0] == 200

    pair.configure(offer("own") | {"adapter_slots": 1}, state_dir=pair.folder / "state")
    pair.peer.configure(offer("theirs"))
    pair.run(pair.fronts, copy_and_use, promote_own)
    assert len(list(pair.folder.glob("state/adapters/*"))) == 1


class Router:
    """Keeps an index of a daemon's pages from its KV events."""

    def __init__(self, daemon):
        endpoint = re.search(r"kv_events_replay is at (tcp://[\d.:]+)", daemon.log)[1]
        self.dealer = connect(zmq.DEALER, endpoint)
        self.index = Index()
        self.n_batches = 0

    def catch_up(self):
        """False if it has missed a batch since the last that cleared the index."""
        for _, number, payload in replay(self.dealer, self.n_batches):
            if int.from_bytes(number, "big") != self.n_batches:
                self.index = None
            self.n_batches = int.from_bytes(number, "big") + 1

            for event in msgpack.unpackb(payload)[1]:
                if event["type"] == "AllBlocksCleared":
                    self.index = Index()
                if self.index:
                    self.index.apply(event)
        return self.index is not None


class Followed(Sweep):
    @contextmanager
    def serve(self):
        with super().serve() as daemon:
            self.router = Router(daemon)
            with self.router.dealer:
                yield daemon


def test_while_kv_events_are_told(tenon, tmp_path, request, model, need_zeromq):
    """Each prompt pushes out the last. A router learns of both, or sees a gap in the numbers."""
    sweep = Followed(tenon, tmp_path, request.node.name)

    def complete_and_replay(daemon):
        result = ask(daemon.url, COMPLETIONS, new_prompt(3))
        sweep.router.catch_up()
        return result

    def check_index(daemon):
        assert complete_and_replay(daemon)[0] == 200  # a gap shows only in a later batch
        if not sweep.router.catch_up():
            assert "a batch of KV events is lost: out of memory" in daemon.log
            restart_engine(daemon)

        def is_right():
            n_cached = Metrics(daemon.url).value("tenon_kv_pages", state="cached")
            return sweep.router.catch_up() and len(sweep.router.index.blocks) == n_cached

        await_true(is_right, "the index is wrong")

    sweep.configure({"source": model, "threads": 1, "kv_tokens": 64, "context": 64} | KV_EVENTS)
    sweep.run([sweep.faults.front, sweep.faults.engine], complete_and_replay, after=check_index)


def test_while_a_daemon_with_kv_events_starts(tenon, tmp_path, request, model, need_zeromq):
    sweep = Sweep(tenon, tmp_path, request.node.name)
    sweep.configure({"source": model, "threads": 1, "load": "demand"} | KV_EVENTS)
    sweep.run_starts()
