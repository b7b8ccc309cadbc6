"""The commands, options, settings, routes, events and metrics of release 1.0 are still there."""

import json
import re
import shutil

import pytest
from api_client import Connection

from support.adapters import write_peft
from support.cluster import write_secret
from support.daemon import Daemon
from support.draft_heads import write_dflash
from support.observe import Metrics
from support.random_models import write_folder
from support.system import ROOT

RELEASE = ROOT / "tests/formats/1.0"


def released(name):
    return (RELEASE / f"names/{name}.txt").read_text().splitlines()


def list_event_kinds():
    return re.findall(r"X\(\w+, +(\w+), +(\w+),", (ROOT / "core/events/kinds.h").read_text())


def list_metrics(tenon, folder):
    """Each one's name, type and labels, for a model with every kind of pool that has drafted."""
    model = write_folder("qwen3.5", folder / "model")
    settings = {"drafters": "[{plugin: model, skip_layers: [1]}]", "draft_control": "false"}
    models = [{"source": str(model), "name": "a"}, {"source": str(write_folder("gemma3", folder))}]
    (folder / "tenon.yaml").write_text(json.dumps({"models": models}))

    with Daemon(tenon, "-c", folder / "tenon.yaml", threads=1, **settings) as daemon:
        daemon.complete(model="a", prompt="a", max_tokens=8, temperature=0, ignore_eos=True)
        metrics = Metrics(daemon.url)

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


def test_each_metric_has_its_type_and_labels(tenon, tmp_path):
    metrics = {name: (kind, set(labels)) for name, kind, *labels in list_metrics(tenon, tmp_path)}

    for name, kind, *labels in map(str.split, released("metrics")):
        assert metrics[name][0] == kind and metrics[name][1] >= set(labels), name


def test_the_version_is_the_same_everywhere(cli):
    version = cli("--version").stdout.decode().split()[1]

    assert (ROOT / "contrib/debian/changelog").read_text().startswith(f"tenon ({version}) ")
    for page in ("tenon.1", "tenon.yaml.5"):
        assert f"\n.Os Tenon {version}\n" in (ROOT / "etc" / page).read_text()
