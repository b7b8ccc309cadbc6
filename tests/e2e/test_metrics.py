"""/metrics, /admin/status and `tenon status`."""

import json
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.observe import Metrics
from support.system import need_packages

NAME = 'a "b" \\ ü} 1'


@pytest.fixture(scope="module")
def daemon(module_script, small_model):
    settings = {"name": NAME, "max_running": 2, "kv_tokens": 1024, "context": 512}
    with module_script.serve(small_model, drafters="[]", **settings) as daemon:
        yield daemon


def test_counters_grow_by_what_the_replies_report(daemon):
    before = Metrics(daemon.url)
    usages = [daemon.complete(prompt=list(range(1, 71)), max_tokens=5)["usage"] for _ in range(2)]
    after = daemon.wait_until(
        lambda: (now := Metrics(daemon.url)).value("tenon_requests_running") == 0 and now
    )

    def growth(name, **labels):
        return after.value(name, model_name=NAME, **labels) - before.value(name, **labels)

    assert growth("tenon_prompt_tokens_total") == 140
    assert growth("tenon_cached_tokens_total") == 64
    assert usages[1]["prompt_tokens_details"]["cached_tokens"] == 64
    assert growth("tenon_output_tokens_total") == 10
    assert growth("tenon_requests_total", outcome="length") == growth("tenon_requests_total") == 2
    assert growth("tenon_time_to_first_token_seconds_count") == 2
    assert growth("tenon_inter_token_seconds_count") == 8
    assert growth("tenon_step_rows_total") == 140 - 64 + 8
    assert growth("tenon_computing_seconds_total") > 0
    assert growth("tenon_picking_seconds_total") > 0


def test_histograms_put_a_wait_in_no_bucket_below_it(daemon, module_script):
    before = Metrics(daemon.url)
    module_script.say(0, "delay=60")
    daemon.complete(prompt="a", max_tokens=1)
    module_script.say(0)
    after = Metrics(daemon.url)

    name = "tenon_time_to_first_token_seconds"
    pairs = zip(before.select(f"{name}_bucket"), after.select(f"{name}_bucket"), strict=True)
    waited = after.value(f"{name}_sum") - before.value(f"{name}_sum")

    assert waited >= 0.06
    for old, new in pairs:
        assert new.value - old.value == (waited <= float(new.labels["le"]))


def test_gauges_follow_the_queue_and_the_pool(daemon, module_script):
    def gauges():
        metrics = Metrics(daemon.url)
        names = ["num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"]
        return [metrics.value(f"vllm:{name}", model_name=NAME) for name in names]

    module_script.say(0, "delay=20")
    with ThreadPoolExecutor(5) as pool:
        for i in range(5):
            pool.submit(daemon.complete, prompt=[100 + i] * 200, max_tokens=300)
        usage = daemon.wait_until(lambda: (now := gauges())[:2] == [2, 3] and now[2] > 0.39 and now)
        module_script.say(0)

    assert usage[2] <= 1
    daemon.wait_until(lambda: gauges() == [0, 0, 0])

    metrics = Metrics(daemon.url)
    labels = metrics.select("vllm:cache_config_info")[0].labels
    assert int(labels["block_size"]) * int(labels["num_gpu_blocks"]) == 1024
    assert metrics.value("tenon_kv_pages") == int(labels["num_gpu_blocks"])
    assert metrics.value("tenon_kv_pages", state="cached") > 0


def test_preemptions_are_counted(script, small_model):
    script.say(0, "delay=20")
    settings = {"kv_tokens": 512, "context": 512, "max_running": 1, "swap_mib": 0, "drafters": "[]"}

    with script.serve(small_model, **settings) as daemon, ThreadPoolExecutor(1) as pool:
        pool.submit(daemon.complete, prompt=[1] * 40, max_tokens=470, priority="background")
        daemon.wait_until(script.batches)
        daemon.complete(prompt=[2] * 500, max_tokens=1, priority="critical")
        script.say(0)
        metrics = Metrics(daemon.url)

    assert metrics.value("tenon_preemptions_total", by="recompute") == 1
    assert metrics.value("tenon_preemptions_total", by="swap") == 0


def test_drafts_are_counted_by_drafter_and_depth(script, small_model):
    script.say(*range(1, 20))
    with script.serve(small_model, drafters="[lookup]", draft_control="false") as daemon:
        usage = daemon.complete(prompt=list(range(1, 20)) * 3, max_tokens=60)["usage"]
        metrics = Metrics(daemon.url)

    accepted = metrics.select("tenon_drafts_accepted_total", drafter="lookup")
    counts = [sample.value for sample in accepted]
    assert [int(sample.labels["depth"]) for sample in accepted] == list(range(1, len(counts) + 1))
    assert counts == sorted(counts, reverse=True) and len(counts) > 1
    assert sum(counts) == usage["completion_tokens_details"]["accepted_prediction_tokens"]
    assert metrics.value("tenon_drafts_verified_total") >= sum(counts)
    assert metrics.value("tenon_drafting_seconds_total", drafter="lookup") > 0


def test_the_status_says_what_runs_where(cli, daemon):
    status = json.loads(cli("status", "--json", daemon.url).stdout)
    model = status["models"][0]

    assert (status["pid"], [model["pid"]]) == (daemon.process.pid, daemon.engines)
    assert (model["name"], model["state"], model["context"]) == (NAME, "ready", 512)
    assert model["backend"]["name"] == "scripted"
    assert model["backend"]["library"].endswith("test-plugins/scripted.so")
    assert model["backend"]["why"]

    lines = cli("status", daemon.url).stdout.decode().splitlines()
    assert f"{NAME}: ready" in lines
    assert any(line.startswith("  backend   scripted, on ") for line in lines)


def test_the_status_says_why_a_model_failed(cli, script, small_model, tmp_path):
    models = [{"source": str(small_model)}, {"name": "lost", "source": str(tmp_path / "lost")}]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"models": models}))

    with script.serve("-c", tmp_path / "tenon.yaml") as daemon:
        text = cli("status", daemon.url).stdout.decode()
        assert Metrics(daemon.url).value("tenon_model_ready", model_name="lost") == 0
    assert re.search(r"lost: failed\n.*\n  error .*/lost", text)


@pytest.mark.interop
def test_promtool_objects_to_nothing_but_the_colon_in_the_names_for_routers(daemon):
    def check(query):
        text = Metrics(daemon.url, query).text
        command = ["promtool", "check", "metrics"]
        return subprocess.run(command, input=text, capture_output=True, text=True)

    need_packages("prometheus")
    daemon.complete(prompt="a", max_tokens=3)

    own = check("?vllm=false")
    assert (own.returncode, own.stdout + own.stderr) == (0, "")
    for line in check("").stderr.splitlines():
        assert re.fullmatch(r"vllm:\w+ metric names should not contain ':'", line)
