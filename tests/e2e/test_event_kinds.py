"""Each kind of event, caused by real behaviour. A site checks every operation's terminal event."""

import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest
from api_client import COMPLETIONS, Connection
from lifecycle import SHORT, SLOW, varied_requests

from support.cluster import free_port, write_secret
from support.daemon import Daemon
from support.mock_hub import REPO, Fault, MockHub

ROOT = Path(__file__).parents[2]
LAZY = {"load": "demand"}
SCENARIOS = {}


def causes(kinds):
    """Each is KIND, or KIND:REASON."""

    def register(scenario):
        SCENARIOS[scenario] = set(kinds.split())
        return scenario

    return register


@causes("""
    model_load_requested model_load_started model_resolution_started model_resolution_completed
    runtime_resolution_started native_library_loaded abi_feature_compatibility_established
    runtime_resolution_completed backend_device_selected model_memory_allocation_summary
    runtime_initialized model_load_phase_changed model_load_progress model_preparation_started
    model_preparation_progress model_preparation_completed native_model_loaded
    rust_backend_initialization_started native_model_load_completed model_available
    session_requested session_created session_active session_closed session_reusable
    session_restored_from_prefix_cache unload_requested unload_started:stopping
    session_draining_started session_draining_completed runtime_stopping runtime_stopped
    unload_completed
""")
def a_plain_life(site):
    with site.serve({"quantize": "q8_0"}) as daemon:
        for _ in range(2):
            daemon.complete(**SHORT | {"prompt": [1] * 100})


@causes("""
    native_library_rejected:incompatible native_library_unavailable:missing_device
    abi_feature_compatibility_failed:abi_version runtime_resolution_failed:unavailable
    model_load_failed model_degraded:missing_plugin native_library_unavailable:missing_file
""")
def libraries_that_will_not_do(site):
    for name in ("newer", "no_device"):
        site.add_plugin("odd/odd.so", f"{name}.so")
    lacking = {"name": "lacking", "drafters": [{"plugin": "absent"}]}

    with site.serve({"backend": "newer"}, {"name": "n", "backend": "no_device"}, lacking):
        assert site.states() == {"m": "failed", "n": "failed", "lacking": "ready"}


@causes("""
    model_download_started model_download_progress model_download_completed
    model_download_failed:not_found model_download_cancelled:cancelled model_resolution_failed
    model_load_cancelled:cancelled
""")
def downloads(site):
    with MockHub({path.name: path.read_bytes() for path in site.model.iterdir()}) as hub:
        hub.faults["revision"] = [Fault(status=404)]
        hub.faults["model.safetensors"] = [Fault(stall_after=1000)]
        site.env |= {"HF_HOME": str(site.folder), "HF_ENDPOINT": hub.url}
        site.env |= {"HF_HUB_OFFLINE": "0", "no_proxy": "*"}

        with site.serve(LAZY | {"source": REPO}) as daemon, ThreadPoolExecutor() as pool:
            assert daemon.request("/admin/models/m/load", {})[0] == 503

            loading = pool.submit(daemon.request, "/admin/models/m/load", {})
            assert hub.stalled.wait(120)
            site.wait_for("model_download_progress")
            site.admin("models/m/unload")
            assert loading.result()[0] == 503
            site.wait_for("model_download_cancelled")

            assert site.admin("models/m/load")["state"] == "ready"


@causes("model_preparation_failed:io_error model_preparation_cancelled:cancelled")
def quantizing_that_does_not_finish(site):
    with site.serve(LAZY | {"quantize": "q8_0"}) as daemon, ThreadPoolExecutor() as pool:
        site.trouble("hold_load")
        pool.submit(daemon.request, "/admin/models/m/load", {})
        site.wait_for("model_preparation_started")
        site.admin("models/m/unload")

        site.trouble("fail_load")
        assert daemon.request("/admin/models/m/load", {})[0] == 503


@causes("""
    runtime_crashed:SIGKILL model_unavailable model_recovery_started model_recovery_completed
    model_recovery_failed:io_error session_failed:engine_lost
""")
def crashes(site):
    site.trouble(SLOW)
    with site.serve():
        readers = site.stream(varied_requests(1))
        site.signal_engine()
        site.see_progress(readers)

        site.trouble("fail_load", SLOW)
        site.signal_engine()
        assert "refuses the weights" in readers[0].failure()


@causes("model_queued model_capacity_changed unload_started:make_room")
def room_for_one(site):
    with site.serve({}, LAZY | {"name": "n"}, max_loaded_models=1):
        site.reload({"max_running": 3}, LAZY | {"name": "n"}, max_loaded_models=1)
        site.admin("models/n/load")


@causes("""
    session_draining session_reclaimed:forced_unload forced_unload unload_failed:internal_error
    unload_started:admin session_draining_completed:forced session_failed:unavailable
""")
def a_rough_unload(site):
    site.trouble(SLOW, "crash_unload")
    with site.serve():
        site.stream(varied_requests(1))
        site.admin("models/m/unload?force=true")


@causes("""
    model_memory_pressure:preemption session_idle:swapped_out session_restored_from_checkpoint:swap
    session_reset:preempted
""")
def a_full_pool(site):
    crowded = {"kv_tokens": 512, "context": 400, "watermark_tokens": 1, "resume_safe_ms": 0}
    crowded |= {"prefix_cache": False}

    with site.serve(crowded) as daemon:
        daemon.complete(**SHORT | {"n": 3, "max_tokens": 350})
        site.reload(crowded | {"swap_mib": 0})
        daemon.complete(**SHORT | {"n": 3, "max_tokens": 350})


@causes("session_trimmed:beam_dropped session_abandoned")
def work_that_is_dropped(site):
    with site.serve() as daemon:
        daemon.complete(**SHORT | {"use_beam_search": True, "n": 4, "max_tokens": 30})

        site.trouble(SLOW)
        with Connection(daemon.url) as connection:
            body = SHORT | {"stream": True, "max_tokens": 1000}
            next(connection.request(COMPLETIONS, body).events())
        site.wait_for("session_abandoned")


@causes("""
    stage_starting stage_loading stage_ready topology_assembling stage_connection_established
    topology_ready stage_degraded topology_degraded stage_connection_lost stage_unavailable
    topology_unavailable stage_failed stage_connection_recovered stage_stopping stage_stopped
""")
def a_stage_that_comes_and_goes(site):
    secret = write_secret(site.folder / "secret")
    address = f"127.0.0.1:{free_port()}"

    def start_last(layers):
        settings = {"name": "m", "cluster_secret_file": secret, "layers": layers}
        return Daemon(site.tenon, site.model, "--listen", address, **settings)

    first = {"layers": "0", "stages": [address], "stage_late_ms": 50, "stage_timeout_ms": 2000}
    with ExitStack() as stack, ThreadPoolExecutor(1) as pool:
        last = stack.enter_context(start_last("1-2"))
        with site.serve(first, peers=[address], cluster_secret_file=secret) as daemon:
            os.kill(last.engines[0], signal.SIGSTOP)
            waiting = pool.submit(daemon.complete, **SHORT)
            assert site.wait_for("stage_degraded", stage="1-2")["message"].endswith("is late")
            os.kill(last.engines[0], signal.SIGCONT)
            waiting.result()

            stack.close()
            with start_last("2"):
                site.wait_for("stage_failed")
            site.wait_for("topology_unavailable")
            with start_last("1-2"):
                site.wait_for("stage_connection_recovered")


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.__name__)
def test_a_scenario_causes_its_events(site, scenario):
    scenario(site)
    seen = {event["kind"] for event in site.events}
    seen |= {f"{event['kind']}:{event['reason']}" for event in site.events if "reason" in event}
    assert SCENARIOS[scenario] - seen == set()


def test_every_kind_has_a_scenario():
    table = (ROOT / "core/events/kinds.h").read_text()
    caused = {name.split(":")[0] for names in SCENARIOS.values() for name in names}
    assert caused == set(re.findall(r"X\(\w+, +(\w+),", table))
