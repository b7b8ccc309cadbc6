"""One model split by layers over several daemons."""

import contextlib
import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.adapters import write_peft
from support.cluster import free_port, prefill, write_secret
from support.daemon import Daemon
from support.observe import Metrics
from support.random_models import write_folder
from support.relay import Relay

IDS = random.Random(1)
COMMON = {"max_tokens": 24, "seed": 5, "logprobs": 3, "ignore_eos": True}
REQUESTS = [
    COMMON | {"prompt": IDS.choices(range(256), k=length)} | more
    for length, more in [
        (300, {}),
        (1, {}),
        (90, {"echo": True}),
        (130, {"n": 2}),
        (40, {"n": 3, "use_beam_search": True}),
        (77, {"temperature": 0}),
    ]
]


def answers(daemon, requests=REQUESTS):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda body: daemon.complete(**body)["choices"], requests))


def kinds(daemon):
    return [event["kind"] for event in daemon.events if event["family"] == "stage_topology"]


def kill(daemon):
    daemon.process.kill()
    daemon.process.wait()


class Split(contextlib.ExitStack):
    def __init__(self, tenon, model, folder):
        super().__init__()
        self.tenon, self.model = tenon, model
        self.common = {"name": "m", "threads": 1, "log_format": "json"}
        self.common["cluster_secret_file"] = write_secret(folder / "secret")

    def start(self, layers=None, port=None, model=None, later=(), **settings):
        listen = ["--listen", f"127.0.0.1:{port}"] if port else []
        urls = json.dumps([stage.url for stage in later])
        settings = self.common | {"peers": urls, "stages": urls} | settings
        if layers:
            settings["layers"] = layers
        return self.enter_context(Daemon(self.tenon, model or self.model, *listen, **settings))

    def chain(self, *ranges, **settings):
        later = [self.start(layers) for layers in ranges[1:]]
        return [self.start(ranges[0], later=later, **settings), *later]

    def relay(self, stage):
        return self.enter_context(Relay(stage.url))

    def refusal(self, *arguments, **settings):
        first = self.start(*arguments, wait=False, **settings)
        assert first.process.wait(60) != 0
        return first


@pytest.fixture
def split(tenon, small_model, tmp_path):
    with Split(tenon, small_model, tmp_path) as split:
        yield split


@pytest.fixture(scope="module")
def expected(tenon, small_model):
    with Daemon(tenon, small_model, threads=1) as daemon:
        return answers(daemon)


@pytest.mark.parametrize("ranges", [("0-1", "2"), ("0", "1-2"), ("0", "1", "2")], ids="+".join)
def test_stages_give_one_daemons_bits(split, expected, ranges):
    first, *_ = split.chain(*ranges)
    assert answers(first) == expected


@pytest.mark.parametrize("recipe", ["gpt2", "qwen3"])
def test_a_tied_head_and_learned_positions_are_split_too(split, tmp_path, recipe):
    split.model = write_folder(recipe, tmp_path / recipe)
    config = json.loads((split.model / "config.json").read_text())
    last = (config.get("n_layer") or config["num_hidden_layers"]) - 1

    first, _ = split.chain("0", f"1-{last}")
    assert answers(first) == answers(split.start())


def test_a_real_model_is_the_same_in_three_stages_that_each_hold_their_share(split, smollm2):
    def resident_bytes(daemon):
        status = Path(f"/proc/{daemon.engines[0]}/status").read_text()
        return int(status.split("VmRSS:")[1].split()[0]) * 1024

    split.model = smollm2
    whole, stages = split.start(), split.chain("0-9", "10-19", "20-29")
    requests = [COMMON | {"prompt": "The harbour was quiet. " * 14, "max_tokens": 8}]
    assert answers(stages[0], requests) == answers(whole, requests)

    # In Q8_0. The table of tokens is also the head, so the first and the last stage both have it.
    layer = 576 * (2 * 576 + 2 * 192 + 3 * 1536) * 34 / 32
    table = 49152 * 576 * 34 / 32
    for stage, share in zip(
        stages, [table + 10 * layer, 10 * layer, table + 10 * layer], strict=True
    ):
        assert Metrics(stage.url).value("tenon_memory_bytes", use="weights") < 1.02 * share
        assert resident_bytes(stage) < resident_bytes(whole) - 15 * layer


def test_each_stage_may_have_its_own_backend(split, tenon):
    split.common["quantize"] = "none"
    emulated = {"backend": "emulated", "plugin_path": tenon.parent / "test-plugins" / "gpu"}
    body = {"prompt": list(range(40, 60)), "max_tokens": 0, "echo": True, "logprobs": 0}
    first = split.start("0", later=[split.start("1", **emulated), split.start("2")])

    ours, plain = (
        daemon.complete(**body)["choices"][0]["logprobs"]["token_logprobs"][1:]
        for daemon in (first, split.start())
    )
    assert ours == pytest.approx(plain, abs=0.02)


def test_the_smallest_pool_counts_and_swapped_pages_come_from_every_stage(split, expected):
    first = split.start("0", later=[split.start("1-2", kv_tokens=416)], watermark_tokens=0)
    assert Metrics(first.url).value("tenon_kv_pages") == 416 / 32

    assert answers(first, REQUESTS * 2) == expected * 2
    assert Metrics(first.url).value("tenon_preemptions_total") > 0


def test_one_chain_hands_its_pages_to_another(split, expected):
    source, _ = split.chain("0", "1-2")
    last = split.start("1-2")
    destination = split.start("0", later=[last], peers=json.dumps([last.url, source.url]))

    reply = destination.complete(**prefill(source.url, REQUESTS[0]))
    assert reply["choices"] == expected[0]
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 288


@pytest.mark.parametrize("victim", ["daemon", "engine"])
def test_a_stage_that_is_killed_in_mid_stream_comes_back_with_the_same_text(
    split, tmp_path, victim
):
    adapter = write_peft("llama", tmp_path / "adapter", target_modules=["v_proj", "down_proj"])
    adapters = {"adapters": json.dumps([{"name": "tuned", "source": str(adapter)}])}
    requests = REQUESTS + [REQUESTS[0] | {"model": "tuned", "max_tokens": 200}]
    port = free_port()
    middle = split.start("1", port)
    relay = split.relay(middle)
    first = split.start("0", later=[relay, split.start("2")], **adapters)
    killed = threading.Event()

    def kill_once(piece, offset):
        if killed.is_set() or Metrics(first.url).value("tenon_output_tokens_total") < 50:
            return piece
        kill(middle) if victim == "daemon" else os.kill(middle.engines[0], signal.SIGKILL)
        return killed.set()

    relay.from_source = kill_once
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(answers, first, requests)
        assert killed.wait(60)
        if victim == "daemon":
            split.start("1", port)
        assert running.result() == answers(split.start(**adapters), requests)

    assert kinds(first)[-6:] == [
        *("stage_connection_lost", "stage_degraded", "topology_degraded"),
        *("stage_connection_recovered", "stage_ready", "topology_ready"),
    ]


def test_requests_fail_while_a_stage_is_overdue_and_not_after(split, expected):
    port = free_port()
    last = split.start("1-2", port)
    first = split.start("0", later=[last], stage_timeout_ms=2000)
    assert answers(first) == expected

    kill(last)
    first.wait_until(lambda: "topology_degraded" in kinds(first))
    assert first.request("/v1/completions", REQUESTS[1] | {"timeout_ms": 50})[0] == 504
    status, reply = first.request("/v1/completions", REQUESTS[1])
    assert (status, reply["error"]["message"]) == (503, f"stage {last.url}: it is not connected")

    impostor = split.start("1-2", port, kv_tokens=64)
    first.wait_until(lambda: "less room" in first.log)
    kill(impostor)

    split.start("1-2", port)
    first.wait_until(lambda: kinds(first)[-1] == "topology_ready")
    assert answers(first) == expected


def test_a_new_engine_of_the_first_stage_takes_over_the_others(split, expected):
    first, last = split.chain("0", "1-2")
    os.kill(first.engines[0], signal.SIGKILL)
    assert answers(first) == expected

    second = split.start("0", later=[last])
    assert answers(second) == expected
    first.wait_until(lambda: kinds(first)[-1] == "topology_degraded")


def test_a_later_stage_sends_clients_to_the_first(split):
    status, reply = split.start("1-2").request("/v1/completions", REQUESTS[1])
    assert status == 503 and "ask its first stage" in reply["error"]["message"]


def test_a_stage_that_differs_is_refused_and_unharmed(split, expected, tmp_path):
    last = split.start("1-2")
    relay = split.relay(last)

    nudged = write_folder("llama", tmp_path / "nudged")
    file = next(nudged.glob("*.safetensors"))
    weights = bytearray(file.read_bytes())
    weights[len(weights) // 2] ^= 1
    file.write_bytes(weights)

    for settings, cause in [
        ({"model": nudged}, "it has another model, or other weights"),
        ({"layers": "0-1"}, "it has layers 1-2, but layer 2 comes next"),
        ({"name": "other"}, "it has no model of that name"),
        ({"cluster_secret_file": write_secret(tmp_path / "other", "t")}, "cluster's secret"),
    ]:
        assert cause in split.refusal(**{"layers": "0", "later": [last]} | settings).log

    relay.from_source = lambda piece, offset: piece.replace(b"tenon-stage 2", b"tenon-stage 1")
    assert "another version" in split.refusal("0", later=[relay]).log
    assert "no stage has layers 2-2" in split.refusal("0", later=[split.start("1")]).log
    assert answers(split.start("0", later=[last])) == expected


@pytest.mark.parametrize("direction", ["to_source", "from_source"])
def test_a_cut_or_damaged_frame_only_makes_the_stages_start_over(split, expected, direction):
    relay = split.relay(split.start("1-2"))
    damages = [lambda piece: None, lambda piece: b"\xff" * len(piece), lambda piece: piece[::-1]]

    def meddle(piece, offset):
        is_due = offset > 2000 and relay.n_calls <= len(damages)
        return damages[relay.n_calls - 1](piece) if is_due else piece

    setattr(relay, direction, meddle)
    first = split.start("0", later=[relay])
    assert answers(first) == expected
    assert kinds(first).count("stage_connection_recovered") == 3


def test_a_request_that_always_loses_a_stage_fails_and_later_ones_do_not(split, expected):
    relay = split.relay(split.start("1-2"))
    first = split.start("0", later=[relay])

    relay.to_source = lambda piece, offset: piece if offset < 2000 else None
    status, reply = first.request("/v1/completions", REQUESTS[0] | {"timeout_ms": 20000})
    assert status == 500 and "a stage was lost 5 times" in reply["error"]["message"]

    relay.reset()
    assert answers(first) == expected


def test_a_stage_that_stalls_in_mid_frame_is_no_hang_of_the_first(split, expected):
    relay = split.relay(split.start("1-2"))
    stalls_at = [0, 8192]  # in its greeting, and in some logits

    def stall(piece, offset):
        if stalls_at and offset >= stalls_at[0]:
            stalls_at.pop(0)
            time.sleep(2.5)
        return piece

    relay.from_source = stall
    first = split.start("0", later=[relay], hang_timeout_ms=1500)
    assert answers(first, [REQUESTS[2]]) == [expected[2]]
    assert not stalls_at and "runtime_crashed" not in first.log


def test_a_caller_that_stalls_holds_up_neither_a_stages_work_nor_its_end(split, expected):
    first, last = split.chain("0", "1-2")
    relay = split.relay(last)
    stalled = threading.Event()

    def send_only_the_hello(piece, offset):
        if offset == 0:
            return piece[:32]
        stalled.set()
        return b""

    relay.to_source = send_only_the_hello
    split.start("0", later=[relay], wait=False)
    assert stalled.wait(60)
    assert answers(first, [REQUESTS[1] | {"timeout_ms": 4000}]) == [expected[1]]
    assert "topology_degraded" not in kinds(first)

    last.process.terminate()
    assert last.process.wait(30) == 0 and kinds(last)[-1] == "stage_stopped"


def test_a_later_stage_that_is_not_loaded_loads_when_it_is_called(split, expected):
    last = split.start("1-2", load="demand")
    first = split.start("0", later=[last])
    assert answers(first) == expected

    assert last.request("/admin/models/m/unload", {})[0] == 200
    assert answers(first) == expected


def test_requests_go_on_while_each_stage_reloads_with_a_new_secret(split, expected, tmp_path):
    first, last = split.chain("0", "1-2")
    assert answers(first) == expected
    write_secret(tmp_path / "secret", "t")

    assert last.request("/admin/reload", {})[0] == 200
    first.wait_until(lambda: "stage_failed" in kinds(first))
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(answers, first)
        first.wait_until(lambda: Metrics(first.url).value("vllm:num_requests_waiting") > 0)
        assert first.request("/admin/reload", {})[0] == 200
        assert waiting.result() == expected


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"layers": "2-1"}, "it must be FIRST-LAST"),
        ({"layers": "1-9"}, "must be a part of the model's 0-2"),
        ({"layers": "0-1"}, "stages goes with layers that begin at 0"),
        ({"layers": "0-1", "stages": "127.0.0.1:1"}, "must also be in peers"),
        ({"layers": "1-2", "idle_unload_ms": 1000}, "cannot have idle_unload_ms"),
    ],
)
def test_a_bad_setting_is_named(cli, split, settings, cause):
    sets = [f"--set={key}={value}" for key, value in (split.common | settings).items()]
    result = cli("serve", split.model, "--listen", "127.0.0.1:0", *sets)
    assert result.returncode == 2 and cause in result.stderr.decode()
