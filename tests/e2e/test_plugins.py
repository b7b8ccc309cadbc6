"""Finding plugins, negotiating with them, and choosing a backend."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from support.daemon import Daemon

STANDARD = {"penalties", "thinking", "watchdog", "grammar", "lookup"}


def verdicts(cli, plugins):
    done = cli("plugins", "--json", "--set", f"plugin_path={plugins.folder}", env=plugins.env)
    assert done.returncode == 0, done.stderr
    return {entry["path"]: entry for entry in json.loads(done.stdout)}


def serve(tenon, model, plugins, **settings):
    settings |= {"plugin_path": plugins.folder, "log_format": "json"}
    return Daemon(tenon, model, env=plugins.env, **settings)


def failed_start(cli, model, plugins, backend):
    settings = {"plugin_path": plugins.folder, "log_format": "json", "backend": backend}
    sets = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    done = cli("serve", model, "--listen", "127.0.0.1:0", *sets, env=plugins.env)
    assert done.returncode == 1
    records = [json.loads(line) for line in done.stderr.splitlines()]
    return {record["kind"]: record for record in records if "kind" in record}


def without_strategies(events):
    return [event for event in events if Path(event.get("library", "")).stem not in STANDARD]


def runtime_kinds(events):
    events = without_strategies(events)
    return [event["kind"] for event in events if event["family"] == "native_runtime"]


def test_the_built_tenon_finds_its_cpu_backend(cli, tmp_path):
    (tmp_path / "stray.so").write_text("in the current folder")
    done = cli("plugins", cwd=tmp_path)
    assert done.stdout.startswith(b"cpu: usable backend\n")
    assert b"stray" not in done.stdout


def test_a_strategy_is_listed_with_the_fields_that_it_takes(cli):
    entries = {entry["name"]: entry for entry in json.loads(cli("plugins", "--json").stdout)}
    assert (entries["watchdog"]["kind"], entries["lookup"]["kind"]) == (
        "logit processor",
        "drafter",
    )
    assert entries["watchdog"]["fields"] == ["repetition_detection"]
    assert {entries[name]["status"] for name in ("penalties", "thinking", "model")} == {"usable"}
    assert b"\n  takes presence_penalty, frequency_penalty," in cli("plugins").stdout


def test_a_tenon_in_another_prefix_finds_the_plugins_there(tenon, tmp_path):
    for folder in ("bin", "lib/tenon"):
        (tmp_path / folder).mkdir(mode=0o755, parents=True)
    moved = shutil.copy(tenon, tmp_path / "bin")
    plugin = shutil.copy(tenon.parent / "tenon-plugins/cpu.so", tmp_path / "lib/tenon")

    entries = json.loads(subprocess.check_output([moved, "plugins", "--json"]))
    assert [(entry["path"], entry["status"]) for entry in entries] == [(str(plugin), "usable")]


@pytest.mark.parametrize(
    "name", ["cpu", "penalties", "thinking", "watchdog", "lookup", "model", "mtp", "dflash"]
)
def test_a_plugin_exports_one_symbol_and_needs_none_of_ours(tenon, name):
    library = tenon.parent / "tenon-plugins" / f"{name}.so"
    symbols = subprocess.check_output(["nm", "-D", library], text=True).splitlines()
    assert [line.split()[-1] for line in symbols if " T " in line or "tenon" in line] == [
        "tenon_plugin_entry"
    ]


@pytest.mark.parametrize(
    ("name", "status", "reason", "words"),
    [
        ("larger", "usable", None, "ABI 1, tenon.backend/1"),
        ("newer", "rejected", "incompatible", "needs ABI 2, and this Tenon speaks 1 to 1"),
        ("refuses", "rejected", "incompatible", "I need ABI 7"),
        ("needs_feature", "rejected", "incompatible", "requires the feature tenon.future/9"),
        ("lacks_feature", "rejected", "incompatible", "requires the feature tenon.backend/1"),
        ("cut_short", "rejected", "incompatible", "tenon.backend/1 is incomplete"),
        ("unknown_kind", "rejected", "incompatible", "kind 99"),
        ("crashes", "rejected", "crashed", "SIGABRT"),
        ("no_device", "unavailable", "missing_device", "the driver is not loaded"),
        ("mute", "unavailable", "internal_error", "gave no message"),
    ],
)
def test_negotiation_says_why(cli, odd_plugins, name, status, reason, words):
    path = odd_plugins.add(name)
    entry = verdicts(cli, odd_plugins)[str(path)]
    assert (entry["status"], entry.get("reason")) == (status, reason)
    assert words in entry["message"]


DAMAGE = {
    "text": (lambda _: b"INPUT(-lm)\n", "not_a_plugin", "not a shared library"),
    "cut": (lambda b: b[:2000], "not_a_plugin", "cut short"),
    "foreign": (lambda b: b[:18] + b"\x2b\x00" + b[20:], "wrong_architecture", "another processor"),
    "no_entry": (lambda b: b.replace(b"plugin_entry", b"plugin_other"), "not_a_plugin", "export"),
    "no_libc": (lambda b: b.replace(b"libc.so.6", b"libq.so.6"), "missing_dependency", "libq.so"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_library_says_why(cli, odd_plugins, name):
    change, reason, words = DAMAGE[name]
    path = odd_plugins.add(name, change)
    entry = verdicts(cli, odd_plugins)[str(path)]
    assert entry["reason"] == reason
    assert words in entry["message"]


@pytest.mark.parametrize("what", ["file", "folder", "link target's folder"])
def test_a_library_that_anyone_could_replace_is_never_run(cli, odd_plugins, tmp_path, what):
    path = odd_plugins.add("crashes")
    unsafe = {"file": path, "folder": path.parent}.get(what, tmp_path / "open")
    if not unsafe.exists():
        unsafe.mkdir()
        path.symlink_to(path.rename(unsafe / path.name))
    unsafe.chmod(0o777)

    entry = verdicts(cli, odd_plugins)[str(path)]
    assert entry["reason"] == "unsafe_permissions"
    assert f"{unsafe} is world-writable" in entry["message"]


def test_plugin_path_comes_before_the_installed_folder(cli, odd_plugins):
    first = odd_plugins.add("cpu")
    entries = [entry for entry in verdicts(cli, odd_plugins).values() if entry["name"] == "cpu"]
    assert [entry["status"] for entry in entries] == ["usable", "hidden"]
    assert str(first) in entries[1]["message"]


def test_a_missing_plugin_folder_is_a_bad_setting(cli, small_model, tmp_path):
    for command in (["plugins"], ["check", small_model], ["run", small_model, "hi"]):
        done = cli(*command, "--set", f"plugin_path={tmp_path}/typo")
        assert done.returncode == 2
        assert b"plugin_path" in done.stderr and b"typo" in done.stderr


def test_a_runtime_reports_its_life_in_order(tenon, small_model, odd_plugins):
    odd_plugins.add("larger")
    with serve(tenon, small_model, odd_plugins, backend="larger") as daemon:
        assert daemon.complete(prompt="a", ignore_eos=True)["usage"]["completion_tokens"] == 16
        daemon.process.terminate()
        assert daemon.process.wait(30) == 0
        events = daemon.events

    assert runtime_kinds(events) == [
        "runtime_resolution_started",
        "native_library_loaded",
        "abi_feature_compatibility_established",
        "runtime_resolution_completed",
        "runtime_initialized",
        "runtime_stopping",
        "runtime_stopped",
    ]
    sequences = [event["sequence"] for event in events]
    assert sequences[0] == 1 and sequences == sorted(set(sequences))
    started = {event["operation"] for event in events if event["kind"].endswith("_started")}
    ended = [event["operation"] for event in events if "duration_ms" in event]
    assert sorted(started) == sorted(ended)


def test_auto_says_why_it_passed_each_over(tenon, small_model, odd_plugins):
    no_device, newer = odd_plugins.add("no_device"), odd_plugins.add("newer")
    with serve(tenon, small_model, odd_plugins) as daemon:
        events = {
            event["kind"]: event
            for event in without_strategies(daemon.events)
            if not event.get("library", "").endswith(("/cuda.so", "/hip.so"))
        }

    assert events["native_library_unavailable"]["library"] == str(no_device)
    assert events["native_library_unavailable"]["message"] == "the driver is not loaded"
    assert events["abi_feature_compatibility_failed"]["library"] == str(newer)
    assert events["native_library_rejected"]["library"] == str(newer)
    assert events["runtime_resolution_completed"]["library"].endswith("/cpu.so")


def test_auto_prefers_a_gpu(tenon, small_model, odd_plugins):
    odd_plugins.add("a_cpu")
    gpu = odd_plugins.add("gpu")
    with serve(tenon, small_model, odd_plugins) as daemon:
        events = {event["kind"]: event for event in daemon.events}
    assert events["runtime_resolution_completed"]["library"] == str(gpu)


@pytest.mark.parametrize(
    ("backend", "words"), [("no_device", "the driver is not loaded"), ("abacus", "no abacus.so in")]
)
def test_a_named_backend_never_falls_back(cli, small_model, odd_plugins, backend, words):
    odd_plugins.add("no_device")
    events = failed_start(cli, small_model, odd_plugins, backend)
    assert words in events["native_library_unavailable"]["message"]
    assert words in events["runtime_resolution_failed"]["message"]
    assert "runtime_resolution_completed" not in events


def test_a_crash_names_the_signal_and_the_plugin(cli, small_model, odd_plugins):
    path = odd_plugins.add("crashes_in_open")
    events = failed_start(cli, small_model, odd_plugins, "crashes_in_open")
    crash = events["runtime_crashed"]
    assert (crash["reason"], crash["library"]) == ("SIGABRT", str(path))

    started, failed = events["runtime_resolution_started"], events["runtime_resolution_failed"]
    assert started["operation"] == failed["operation"]
    assert "SIGABRT" in events["model_load_failed"]["message"]


def test_no_struct_of_the_abi_has_padding_between_its_fields():
    """tenon_understood() would read it, and could take it for a request."""
    include = Path(__file__).parents[2] / "core" / "include"
    options = ["-fsyntax-only", "-std=c99", "-pedantic-errors", "-Wpadded", f"-I{include}"]
    done = subprocess.run(
        ["cc", *options, *include.glob("tenon/*.h")],
        env=os.environ | {"LC_ALL": "C"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert not re.search(r"padding struct .*to align\b", done.stderr)
