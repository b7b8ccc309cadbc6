"""KV pages that were cached, swapped or stored give the same bits as pages computed afresh."""

import json
import os
import random
import resource
from pathlib import Path

import pytest
from api_client import COMPLETIONS, Connection, post

from support.daemon import Daemon
from support.random_models import write_folder

PAGE = 16
TRACED = {"log_level": "debug", "log_format": "json"}
SCORED = {"max_tokens": 40, "logprobs": 5, "temperature": 1, "seed": 3, "ignore_eos": True}


def ids(seed, length):
    return random.Random(seed).choices(range(32, 250), k=length)


PROMPT = ids(0, 6 * PAGE + 5)


def ask(daemon, prompt=PROMPT, **fields):
    """The logprobs, which print with all of their digits, and the number of cached tokens."""
    reply = daemon.complete(prompt=prompt, **SCORED | fields)
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return reply["choices"][0]["logprobs"], cached


def reasons(daemon, kind):
    return [event.get("reason") for event in daemon.events if event["kind"] == kind]


def page_files(state_dir):
    """The most recently used first, which after one prompt is its first page."""
    return sorted(state_dir.glob("kv/*/*.kv"), key=lambda path: -path.stat().st_mtime_ns)


@pytest.fixture(scope="module")
def cold(tenon, any_real_model):
    with Daemon(tenon, any_real_model, prefix_cache="no") as daemon:
        (first, _), (second, n_cached) = ask(daemon), ask(daemon)
    assert (second, n_cached) == (first, 0)
    return first


def test_a_hit_and_a_batch_change_no_bit(tenon, any_real_model, cold):
    others = [PROMPT[:n] + ids(n, 9) for n in (1, 16, 17, 40, 64, 99, 101)]

    with Daemon(tenon, any_real_model, **TRACED) as daemon:
        reply = daemon.complete(prompt=[*others[:4], PROMPT, *others[4:]], **SCORED)
        assert reply["choices"][4]["logprobs"] == cold
        assert ask(daemon) == (cold, 6 * PAGE)

        daemon.wait_until(lambda: len(daemon.sessions()[9]) == 6)
        assert daemon.sessions()[9] == [
            "session_requested",
            "session_created",
            "session_restored_from_prefix_cache",
            "session_active",
            "session_closed",
            "session_reusable",
        ]


def ask_and_preempt(daemon):
    """After its first token, a critical request takes the slot and every page of the pool."""
    with Connection(daemon.url) as connection:
        request = SCORED | {"prompt": PROMPT, "stream": True, "priority": "background"}
        events = connection.request(COMPLETIONS, request).events()
        first = next(events)
        daemon.complete(prompt=ids(1, 150), max_tokens=1, priority="critical")
        *rest, _ = events

    parts = [chunk["choices"][0]["logprobs"] for chunk in [first, *rest]]
    return {key: [item for part in parts for item in part[key]] for key in parts[0]}


@pytest.mark.parametrize("way", ["memory", "file", "recompute", "failed file"])
def test_preemption_changes_no_bit(tenon, any_real_model, cold, tmp_path, way):
    settings = {"max_running": 1, "kv_tokens": 160, "context": 160, "disk_cache_mib": 0}
    settings |= {"swap_mib": 64 if way == "memory" else 0}
    settings |= {"state_dir": tmp_path} if "file" in way else {}

    with Daemon(tenon, any_real_model, **TRACED, **settings) as daemon:
        if way == "failed file":
            resource.prlimit(daemon.engines[0], resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        assert ask_and_preempt(daemon) == cold

        restored = reasons(daemon, "session_restored_from_checkpoint")
        assert restored == (["swap"] if way in ("memory", "file") else [])
        expected = {"recompute": ["preempted"], "failed file": ["swap_failed"]}.get(way, [])
        assert reasons(daemon, "session_reset") == expected
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_the_disk_tier_changes_no_bit_after_an_eviction_or_a_restart(
    tenon, any_real_model, cold, tmp_path
):
    settings = {"kv_tokens": 160, "context": 160, "state_dir": tmp_path, **TRACED}

    with Daemon(tenon, any_real_model, **settings) as daemon:
        assert ask(daemon) == (cold, 0)
        daemon.complete(prompt=ids(1, 150), max_tokens=1)
        assert ask(daemon) == (cold, 6 * PAGE)
        assert reasons(daemon, "session_restored_from_checkpoint") == ["disk"]

    with Daemon(tenon, any_real_model, threads=3, **settings) as daemon:
        assert ask(daemon) == (cold, 6 * PAGE)
    assert all(path.stat().st_mode & 0o077 == 0 for path in tmp_path.rglob("*"))


@pytest.fixture
def stored(tenon, small_model, tmp_path):
    """Runs PROMPT in a new daemon on one state_dir, which a first run has filled."""
    state_dir = tmp_path / "state"

    def run(model=small_model, **settings):
        with Daemon(tenon, model, name="m", state_dir=state_dir, **settings) as daemon:
            return ask(daemon)

    run.state_dir = state_dir
    run.cold, _ = run()
    return run


def flip_byte(path, offset):
    contents = bytearray(path.read_bytes())
    contents[offset] ^= 1
    path.write_bytes(contents)


def replace_with(make):
    return lambda path, _: (path.unlink(), make(path))


DAMAGE = {
    "cut short": lambda path, _: os.truncate(path, 1000),
    "empty": lambda path, _: path.write_bytes(b""),
    "zeroed": lambda path, _: path.write_bytes(bytes(path.stat().st_size)),
    "a bit of the page": lambda path, _: flip_byte(path, -100),
    "a token": lambda path, _: flip_byte(path, 80),
    "a later format": lambda path, _: flip_byte(path, 9),
    "another page's file": lambda path, other: path.write_bytes(other.read_bytes()),
    "gone": lambda path, _: path.unlink(),
    "a pipe": replace_with(os.mkfifo),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_costs_a_miss_and_is_replaced(stored, damage):
    files = page_files(stored.state_dir)
    DAMAGE[damage](files[2], files[3])

    assert stored() == (stored.cold, 2 * PAGE)
    assert stored() == (stored.cold, 6 * PAGE)


def test_a_file_of_another_daemon_or_model_costs_a_miss(stored, tenon, small_model, tmp_path):
    """It has the right size, the right tokens and a checksum that holds."""
    with Daemon(tenon, small_model, state_dir=tmp_path / "other", quantize="q4_0") as daemon:
        ask(daemon)
    ours, theirs = page_files(stored.state_dir)[2], page_files(tmp_path / "other")[2]
    assert ours.stat().st_size == theirs.stat().st_size
    ours.write_bytes(theirs.read_bytes())

    assert stored() == (stored.cold, 2 * PAGE)


def test_other_files_are_left_alone(stored):
    folder = page_files(stored.state_dir)[0].parent
    (folder / "notes.txt").write_text("mine")
    (folder / ("0" * 32 + ".kv")).mkdir()

    assert stored() == (stored.cold, 6 * PAGE)
    assert (folder / "notes.txt").read_text() == "mine"


def change_one_weight(folder):
    flip_byte(next(folder.glob("*.safetensors")), -5002)


def change_rope(folder):
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 501.0}))


def test_pages_are_for_the_same_weights_by_content(stored, tmp_path):
    assert stored(write_folder("llama", tmp_path / "copy")) == (stored.cold, 6 * PAGE)
    assert stored(quantize="q4_0")[1] == 0
    assert stored(quantize="none")[1] == 0

    for change in (change_one_weight, change_rope):
        folder = write_folder("llama", tmp_path / change.__name__)
        change(folder)
        assert stored(folder, quantize="none")[1] == 0


def test_a_torn_secret_costs_a_miss(stored):
    (stored.state_dir / "kv-secret").write_bytes(b"torn")
    assert stored() == (stored.cold, 0)
    assert stored() == (stored.cold, 6 * PAGE)


def test_a_full_disk_costs_a_miss(tenon, small_model, tmp_path):
    with Daemon(tenon, small_model, state_dir=tmp_path, kv_tokens=160) as daemon:
        resource.prlimit(daemon.engines[0], resource.RLIMIT_FSIZE, (8192, 8192))
        expected, _ = ask(daemon)
        daemon.complete(prompt=ids(1, 150), max_tokens=1)
        assert ask(daemon) == (expected, 0)
        assert daemon.log.count("KV pages are not being kept") == 1
    assert page_files(tmp_path) == []


def test_a_state_dir_that_cannot_be_made_is_a_warning(tenon, small_model, tmp_path):
    (tmp_path / "file").touch()
    with Daemon(tenon, small_model, state_dir=tmp_path / "file" / "state") as daemon:
        assert ask(daemon)[0] == ask(daemon)[0]
        assert "will not be kept on disk" in daemon.log


def test_the_store_stays_under_its_cap_and_keeps_the_newest(tenon, small_model, tmp_path):
    settings = {"state_dir": tmp_path, "kv_tokens": 160, "disk_cache_mib": 1}
    with Daemon(tenon, small_model, **settings) as daemon:
        for seed in range(30):
            daemon.complete(prompt=ids(seed, 150), max_tokens=1)

    assert 0.9 * 2**20 < sum(path.stat().st_size for path in page_files(tmp_path)) <= 2**20
    with Daemon(tenon, small_model, **settings) as daemon:
        assert [ask(daemon, ids(seed, 150))[1] for seed in (29, 27, 0)] == [144, 144, 0]


def test_files_of_earlier_settings_count_towards_the_cap(tenon, small_model, tmp_path):
    settings = {"state_dir": tmp_path, "kv_tokens": 160, "disk_cache_mib": 1}
    for quantize in ("none", "q8_0"):
        earlier = set(page_files(tmp_path))
        with Daemon(tenon, small_model, quantize=quantize, **settings) as daemon:
            for seed in range(10):
                daemon.complete(prompt=ids(seed, 150), max_tokens=1)

    assert earlier and earlier.isdisjoint(page_files(tmp_path))
    assert sum(path.stat().st_size for path in page_files(tmp_path)) <= 2**20


def test_salts_and_keys_share_no_pages(tenon, small_model, tmp_path):
    def n_cached(key, **fields):
        with Connection(daemon.url) as connection:
            request = {"prompt": PROMPT, "max_tokens": 1} | fields
            reply = connection.request(COMPLETIONS, request, headers={"x-api-key": key}).json()
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    (tmp_path / "tenon.yaml").write_text("api_keys: [{key: first-key}, {key: second-key}]")
    with Daemon(tenon, small_model, "-c", tmp_path / "tenon.yaml") as daemon:
        for expected in (0, 6 * PAGE):
            assert n_cached("first-key") == expected
            assert n_cached("second-key") == expected
            assert n_cached("first-key", cache_salt="a") == expected
            assert n_cached("first-key", cache_salt="b") == expected


def test_choices_compute_their_prompt_once(script, small_model):
    with script.serve(small_model) as daemon:
        post(daemon, COMPLETIONS, prompt=ids(0, 20 * PAGE + 1), n=8, max_tokens=1)
    assert sum(rows for _, rows in script.batches()) == 20 * PAGE + 8


def test_kv_memory_is_touched_only_as_it_is_used(tenon, smollm2):
    def resident_mib():
        pages = int(Path(f"/proc/{daemon.engines[0]}/statm").read_text().split()[1])
        return pages * resource.getpagesize() / 2**20

    with Daemon(tenon, smollm2, kv_tokens=65536, step_tokens=64) as daemon:
        assert "KV cache up to 1440 MiB" in daemon.log
        loaded = resident_mib()
        daemon.complete(prompt=ids(0, 512), max_tokens=1)
        assert loaded < 400
        assert 11 < resident_mib() - loaded < 100
