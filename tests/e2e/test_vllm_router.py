"""Tenon's workers under the real vllm-router, on a real model."""

import contextlib
import threading

import openai
import pytest

from support.cluster import n_used_pages, vllm_router, write_secret
from support.daemon import Daemon
from support.observe import Metrics
from support.relay import Relay

pytestmark = pytest.mark.interop

PAGE_TOKENS, PAGE_BYTES = 16, 368640
STORY = " ".join(f"On day {day} the ferry carried {day * 7} people." for day in range(1, 25))


def chat(url, question, stream=False):
    client = openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0)
    reply = client.chat.completions.create(
        model="chat",
        messages=[{"role": "user", "content": f"{question} {STORY}"}],
        max_tokens=16,
        seed=3,
        logprobs=True,
        top_logprobs=3,
        stream=stream,
    )
    if stream:
        parts = [chunk.choices[0].logprobs for chunk in reply if chunk.choices]
        return [score for part in parts if part for score in part.content], None
    return reply.choices[0].logprobs.content, reply.usage


@pytest.fixture(scope="module")
def worker(tenon, smollm2, tmp_path_factory):
    secret = write_secret(tmp_path_factory.mktemp("cluster") / "secret")
    common = {"name": "chat", "cluster_secret_file": secret, "threads": 1, "drafters": "[]"}
    common["shutdown_grace_ms"] = 0  # for the holds that are never taken
    return lambda **settings: Daemon(tenon, smollm2, **common, **settings)


@pytest.fixture(scope="module")
def alone(worker):
    with worker() as daemon:
        yield daemon


@contextlib.contextmanager
def split_fleet(worker, **settings):
    with (
        worker(**settings) as source,
        Relay(source.url) as relay,
        worker(peers=relay.url) as destination,
        vllm_router(
            "--vllm-pd-disaggregation", "--prefill", relay.url, "--decode", destination.url
        ) as router,
    ):
        yield source, relay, destination, router


def kill(daemon):
    daemon.process.kill()
    daemon.process.wait()


def test_plain_workers_share_the_load(worker, alone):
    with (
        worker() as first,
        worker() as second,
        vllm_router("--policy", "round_robin", "--worker-urls", first.url, second.url) as router,
    ):
        for stream in (False, True):
            assert chat(router, "Sum up.", stream)[0] == chat(alone.url, "Sum up.")[0]
        for daemon in (first, second):
            assert Metrics(daemon.url).value("tenon_output_tokens_total") == 16


def test_a_split_fleet_gives_one_daemons_bits_and_decodes_from_the_last_page(worker, alone):
    with split_fleet(worker) as (source, _, destination, router):
        scores, usage = chat(router, "Which day was busiest?")
        assert scores == chat(alone.url, "Which day was busiest?")[0]

        n_moved = (usage.prompt_tokens - 1) // PAGE_TOKENS * PAGE_TOKENS
        metrics = Metrics(destination.url)
        assert metrics.value("tenon_received_tokens_total") == n_moved > 300
        n_rows = usage.prompt_tokens - n_moved + usage.completion_tokens - 1
        assert metrics.value("tenon_step_rows_total") == n_rows

        assert chat(router, "And the quietest?", True)[0] == chat(alone.url, "And the quietest?")[0]
        assert Metrics(destination.url).value("tenon_received_tokens_total") > n_moved + 300
        source.wait_until(lambda: n_used_pages(source) == 0)


@pytest.mark.parametrize("when", ["before", "during", "after"])
def test_the_answer_outlives_the_prefill_worker(worker, alone, when):
    with split_fleet(worker) as (source, relay, destination, router):

        def kill_in_third_page(piece, offset):
            if offset < 2.5 * PAGE_BYTES:
                return piece
            return kill(source)

        def kill_at_release(piece, offset):
            return piece if relay.n_bytes_from_source < PAGE_BYTES else kill(source)

        if when == "before":
            relay.on_call = lambda: kill(source)
        elif when == "during":
            relay.from_source = kill_in_third_page
        else:
            relay.to_source = kill_at_release

        scores, usage = chat(router, "Count the days.")
        assert scores == chat(alone.url, "Count the days.")[0]
        assert source.process.wait(60) < 0

        n_pages = {"before": 0, "during": 2, "after": (usage.prompt_tokens - 1) // PAGE_TOKENS}
        n_received = Metrics(destination.url).value("tenon_received_tokens_total")
        assert n_received == n_pages[when] * PAGE_TOKENS


def test_the_hold_expires_when_the_decode_worker_dies(worker):
    with split_fleet(worker, handoff_ms=3000) as (source, relay, destination, router):
        was_held = threading.Event()

        def kill_destination():
            if n_used_pages(source) > 0:
                was_held.set()
            kill(destination)

        relay.on_call = kill_destination
        with pytest.raises(openai.APIError):
            chat(router, "Count the people.")

        assert was_held.is_set()
        source.wait_until(lambda: n_used_pages(source) == 0)
        assert Metrics(source.url).value("tenon_expired_handoffs_total") >= 1
