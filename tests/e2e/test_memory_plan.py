"""How memory is divided between the KV cache and a hybrid model's state."""

import re
from pathlib import Path

import pytest

from support.cluster import prefill, write_secret
from support.daemon import Daemon
from support.random_models import write_folder

MIB = 1 << 20
WIDE = {"linear_key_head_dim": 128, "linear_value_head_dim": 128}
SLOT_BYTES = 3 * 4 * (6 * 128 * 128 + 3 * (2 + 2 + 6) * 128)  # layers, F32, state and taps
STATE = r"recurrent state up to (\d+) MiB for (\d+) running requests and (\d+) snapshots"


@pytest.fixture(scope="module")
def hybrid(tmp_path_factory):
    return write_folder("qwen3.5", tmp_path_factory.mktemp("model") / "m", **WIDE)


@pytest.fixture
def check(site, cli, hybrid):
    def run(*troubles, **settings):
        site.trouble(*troubles)
        site.configure({"source": hybrid, "step_tokens": 64} | settings)
        result = cli("check", "-c", site.file, env=site.env)
        return (result.stdout + result.stderr).decode()

    return run


def figures(pattern, plan):
    return [int(figure) for figure in re.search(pattern, plan).groups()]


@pytest.mark.parametrize(
    ("settings", "n_snapshots"),
    [
        ({}, 32 * 8),
        ({"snapshot_mib": "auto", "max_running": 2}, 16),
        ({"snapshot_mib": 100}, 100 * MIB // SLOT_BYTES),
        ({"snapshot_mib": 0}, 0),
        ({"prefix_cache": False}, 0),
    ],
    ids=str,
)
def test_snapshots_have_a_budget(check, settings, n_snapshots):
    plan = check("free=4096", **settings)
    assert figures(STATE, plan)[1:] == [settings.get("max_running", 32), n_snapshots]
    assert "warning" not in plan


@pytest.mark.parametrize(("kind", "share"), [("cpu", 0.5), ("gpu", 0.9)])
def test_a_small_device_gets_fewer_of_each_within_its_share(check, kind, share):
    plan = check("free=150", kind)
    state_mib, n_running, n_snapshots = figures(STATE, plan)
    weights, scratch, kv = figures(r"weights (\d+) .*scratch (\d+) .*KV cache up to (\d+)", plan)

    assert 1 < n_running < 32 and n_snapshots > 1 and "context 1024" in plan
    assert 0.9 < (state_mib + kv) / (share * (150 - weights - scratch)) < 1.03
    assert f"room for the recurrent state of {n_running} of 32 running requests" in plan


def test_a_budget_that_does_not_fit_is_cut_with_a_warning(check):
    plan = check("free=300", snapshot_mib=1000, max_running=1)
    assert f"and {figures(STATE, plan)[2]} of {1000 * MIB // SLOT_BYTES} snapshots" in plan
    assert "context 1024" in plan


def test_where_not_even_one_request_fits_the_error_says_what_is_needed(check):
    pattern = r"needs \d+ MiB, \d+ MiB for recurrent state and room .* has 10 MiB free"
    assert re.search(pattern, check("free=10"))


def test_an_engine_whose_state_was_squeezed_by_the_old_one_is_loaded_again(site, hybrid):
    model = {"source": hybrid, "step_tokens": 64, "kv_tokens": 1024}
    site.trouble("free=4096")

    with site.serve(model):
        site.reload(model | {"snapshot_mib": 20})
        assert len(site.find("model_load_started")) == 2

        site.trouble("free=60")
        site.reload(model)
        assert len(site.find("model_load_started")) == 4


def test_slots_are_touched_only_as_they_are_used(tenon, hybrid):
    with Daemon(tenon, hybrid, threads=1, snapshot_mib=200) as daemon:
        daemon.complete(prompt=[1] * 100, max_tokens=8)
        status = Path(f"/proc/{daemon.engines[0]}/status").read_text()
        planned = daemon.request("/admin/status")[1]["models"][0]["memory_bytes"]["kv"]
    assert int(status.split("VmRSS:")[1].split()[0]) * 1024 < planned / 2


def test_a_slot_of_75_mb_is_handed_off_and_kept_on_disk(tenon, tmp_path):
    """That is more than a round of reading holds, or than all transfers move between two steps."""
    huge = {"linear_key_head_dim": 256, "linear_value_head_dim": 256, "linear_num_value_heads": 96}
    model = write_folder("qwen3.5", tmp_path / "m", hidden_size=32, **huge)
    body = {"prompt": list(range(18)), "max_tokens": 2, "seed": 1, "logprobs": 1}
    settings = {"cluster_secret_file": write_secret(tmp_path / "secret"), "threads": 1}
    settings |= {"max_running": 1, "step_tokens": 32, "draft_tokens": 0, "snapshot_mib": 100}

    with Daemon(tenon, model, **settings) as source:
        settings |= {"peers": source.url, "state_dir": tmp_path}
        expected = source.complete(**body)["choices"]

        for asked in (prefill(source.url, body), body):
            with Daemon(tenon, model, **settings) as daemon:
                reply = daemon.complete(**asked)
            assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 16
            assert reply["choices"] == expected
