"""The commands, options, settings, routes, events, reasons and metrics of 1.0 are still there."""

import json
import re
import shutil
import subprocess

import pytest
from api_client import Connection

from support.adapters import write_peft
from support.cluster import write_secret
from support.daemon import Daemon
from support.draft_heads import write_dflash
from support.observe import Metrics
from support.random_models import write_folder
from support.system import ROOT
from support.traces import set_options

RELEASE = ROOT / "tests/formats/1.0"

# The files with functions that return a reason code, and what marks those statements.
REASON_SOURCES = {
    "core/events/events.c": r"|\breasons\b|\breturn\b",
    "core/loader/inspect.c": r"|\breturn\b",
    "core/loader/library.c": r"|\breturn\b",
}


def released(name):
    return (RELEASE / f"names/{name}.txt").read_text().splitlines()


def list_event_kinds():
    return re.findall(r"X\(\w+, +(\w+), +(\w+),", (ROOT / "core/events/kinds.h").read_text())


def list_metrics(tenon, folder):
    """For a model with every kind of pool that has drafted."""
    model = write_folder("qwen3.5", folder / "model")
    settings = {"drafters": "[{plugin: model, skip_layers: [1]}]", "draft_control": "false"}
    models = [{"source": str(model), "name": "a"}, {"source": str(write_folder("gemma3", folder))}]
    (folder / "tenon.yaml").write_text(json.dumps({"models": models}))

    with Daemon(tenon, "-c", folder / "tenon.yaml", threads=1, **settings) as daemon:
        daemon.complete(model="a", prompt="a", max_tokens=8, temperature=0, ignore_eos=True)
        return list(describe_metrics(Metrics(daemon.url)))


def describe_metrics(metrics):
    """Each one's name, type and labels."""
    for name, kind in re.findall(r"^# TYPE (\S+) (\w+)", metrics.text, re.MULTILINE):
        samples = metrics.select(name) + metrics.select(f"{name}_bucket")
        yield name, kind, *sorted({label for sample in samples for label in sample.labels})


@pytest.mark.parametrize("line", released("options"), ids=lambda line: line.split(":")[0])
def test_each_command_takes_its_options(cli, line):
    """The option that follows is unknown, so no command gets to run."""
    command, options = (part.split() for part in line.split(":"))

    assert cli(*command, "--help").returncode == 0
    assert b"unknown option --absent" in cli(*command, "--absent").stderr
    for option in options:
        done = cli(*command, option, "--absent", "--absent")
        assert done.returncode == 2 and f"unknown option {option}" not in done.stderr.decode()


@pytest.mark.usefixtures("need_zeromq")
def test_the_configuration_with_every_key_loads(cli, small_model, tmp_path):
    shutil.copyfile(RELEASE / "settings/tenon.yaml", tmp_path / "tenon.yaml")
    (tmp_path / "llama").symlink_to(small_model)
    (tmp_path / "chat.jinja").write_text("{{ messages[0].content }}")
    write_folder("qwen3.5", tmp_path / "qwen3.5", mtp_num_hidden_layers=1)
    write_dflash("dflash", small_model, tmp_path / "dflash")
    write_peft("llama", tmp_path / "adapter")
    write_secret(tmp_path / "secret")

    done = cli("check", "-c", "tenon.yaml", cwd=tmp_path, env={"HOME": str(tmp_path)})
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"without" not in done.stdout and done.stdout.count(b"not downloaded") == 2


@pytest.mark.parametrize("planner", ["sla", "load", "exec"])
def test_each_planners_configuration_runs(cli, tmp_path, planner):
    file = RELEASE / f"settings/fleet-{planner}.yaml"
    done = cli("replay", RELEASE / "trace.jsonl", "-c", file, "--json", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["ticks"] > 0


def test_each_route_is_there(tenon, small_model):
    def status(method, path):
        with Connection(daemon.url) as connection:
            body = {} if method == "POST" else None
            return connection.request(path, body, headers={"x-api-key": "the-key"}).status

    keys = "[{key: the-key, admin: true}]"
    with Daemon(tenon, small_model, name="chat", threads=1, api_keys=keys) as daemon:
        assert status("GET", "/absent") == 404
        for line in released("routes"):
            refusals = [403] if "/peer/" in line else [400] if "POST" in line else []
            assert status(*line.split()) in [200, *refusals], line


def test_each_kind_of_event_is_in_its_family():
    """test_event_kinds.py causes each kind that is listed there."""
    assert {tuple(line.split()) for line in released("events")} <= set(list_event_kinds())


def list_reason_codes():
    """The words in quotes in each statement that makes an event or returns a reason for one."""
    codes = set()
    for path in (ROOT / "core").rglob("*.c"):
        text = re.sub(r"/\*.*?\*/", "", path.read_text(), flags=re.DOTALL)
        marks = r"\breason\b|\bEVENT_[A-Z]|_unload\(" + REASON_SOURCES.get(
            path.relative_to(ROOT).as_posix(), ""
        )
        for statement in re.split(r";\n", text):
            if re.search(marks, statement):
                codes.update(re.findall(r'"([a-z_]+)"', statement))
    return codes


def test_each_reason_code_is_still_given_and_documented():
    """test_event_kinds.py causes many of them."""
    given = list_reason_codes()
    section = (ROOT / "docs/events.md").read_text().split("## Reason codes")[1]
    rows = [set(re.findall(r"`(\w+)`", line)) for line in section.splitlines()]

    for line in released("reasons"):
        kinds, codes = (set(part.split()) for part in line.split(":"))
        assert codes <= given, line
        for code in codes:
            assert any(row >= {code, *kinds} - {"*"} for row in rows), code


def check_metrics(found, name):
    metrics = {name: (kind, set(labels)) for name, kind, *labels in found}

    for metric, kind, *labels in map(str.split, released(name)):
        assert metrics[metric][0] == kind and metrics[metric][1] >= set(labels), metric


def test_each_metric_has_its_type_and_labels(tenon, tmp_path):
    check_metrics(list_metrics(tenon, tmp_path), "metrics")


def test_each_metric_of_a_plan_has_its_type_and_labels(tenon, small_model):
    with Daemon(tenon, small_model, threads=1) as worker:
        options = set_options(addresses=[worker.url], planner={"plugin": "load"})
        command = [tenon, "plan", "--listen", "127.0.0.1:0", *options]

        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as plan:
            try:
                url = re.search(r"listening on (\S+)", plan.stderr.readline())[1]
                worker.wait_until(lambda: Metrics(url).select("tenon_plan_target_workers"))
                metrics = Metrics(url)
            finally:
                plan.terminate()

    check_metrics(describe_metrics(metrics), "plan-metrics")
    assert {
        sample.labels["state"] for sample in metrics.select("tenon_plan_workers", pool="decode")
    } >= {"active", "starting", "draining", "unreachable"}


def test_the_version_is_the_same_everywhere(cli):
    version = cli("--version").stdout.decode().split()[1]

    assert (ROOT / "contrib/debian/changelog").read_text().startswith(f"tenon ({version}) ")
    for page in ("tenon.1", "tenon.yaml.5"):
        assert f"\n.Os Tenon {version}\n" in (ROOT / "etc" / page).read_text()
