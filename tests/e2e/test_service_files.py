"""The files in etc, against the program that they describe, and the scripts' own rules."""

import re
import subprocess

import pytest

from support.system import ROOT, need_packages

ETC = ROOT / "etc"


@pytest.fixture(scope="module")
def options(cli):
    """Each command's long options."""
    commands = re.findall(r"^  ([a-z]+) ", cli("--help").stdout.decode(), re.MULTILINE)
    helps = {command: cli(command, "--help").stdout.decode() for command in commands}
    return {command: set(re.findall(r"--[a-z][a-z-]*", text)) for command, text in helps.items()}


def test_the_manual_has_every_command_and_option(options):
    manual = (ETC / "tenon.1").read_text()

    assert set(options) == set(re.findall(r"^\.It Cm (\w+)", manual, re.MULTILINE))
    assert set().union(*options.values()) <= set(
        re.findall(r"-[a-z-]+", manual.replace("Fl ", "-"))
    )


def test_the_manual_has_every_key_that_the_documentation_has():
    table = (ROOT / "docs" / "configuration.md").read_text()
    documented = re.findall(r"`([a-z_]+)`", "".join(re.findall(r"^\| `[^|]+", table, re.MULTILINE)))

    assert set(documented) <= set(re.findall(r"\w+", (ETC / "tenon.yaml.5").read_text()))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("s", ["serve", "status"]),
        ("events --f", ["--family"]),
        ("run model --te", ["--temperature"]),
        ("plugins v", ["verify"]),
        ("serve -c some", []),
    ],
)
def test_bash_completes_commands_and_options(tenon, line, expected):
    script = """
        source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _tenon "$1" "${@: -1}"; echo "${COMPREPLY[@]}"
    """
    command = ["bash", "-c", script, ETC / "completions" / "tenon", tenon, *line.split()]
    assert subprocess.check_output(command, text=True).split() == expected


@pytest.mark.interop
def test_mandoc_finds_no_fault():
    need_packages("mandoc")
    subprocess.run(
        ["mandoc", "-Tlint", "-Wwarning", "tenon.1", "tenon.yaml.5"], cwd=ETC, check=True
    )


HEADERS = (
    *("core/include/tenon/plugin.h", "core/base/buf.h", "core/config/config.h", "core/sched/kv.h"),
    *("core/front/http.h", "backends/common/half.h", "backends/cpu/pool.h", "tests/unit/unit.h"),
    *("plugins/common/error.h", "plugins/grammar/work.h"),
)


@pytest.mark.parametrize(
    ("file", "header", "is_allowed"),
    [
        ("core/front/a.c", "sched/kv.h", True),
        ("core/front/api/a.c", "front/http.h", True),
        ("core/base/a.c", "sys/stat.h", True),
        ("core/sched/a.c", "front/http.h", False),
        ("core/engine/a.c", "front/http.h", False),
        ("core/events/a.c", "config/config.h", False),
        ("core/base/a.c", "../config/config.h", False),
        ("core/base/a.c", "base/../sched/kv.h", False),
        ("core/include/tenon/a.h", "base/buf.h", False),
        ("core/new/a.c", "base/buf.h", False),
        ("core/cli/a.c", "../../backends/cpu/pool.h", False),
        ("core/cli/a.c", "grammar/work.h", False),
        ("core/cli/a.c", "../../tests/unit/unit.h", False),
        ("core/sched/a.c", "immintrin.h", False),
        ("core/engine/a.c", "cuda_runtime.h", False),
        ("plugins/a/a.c", "tenon/plugin.h", True),
        ("plugins/a/a.c", "common/error.h", True),
        ("plugins/a/a.c", "base/buf.h", False),
        ("plugins/a/a.c", "grammar/work.h", False),
        ("plugins/a/a.c", "common/half.h", False),
        ("backends/a/a.c", "common/half.h", True),
        ("backends/a/a.c", "immintrin.h", True),
        ("backends/a/a.c", "../../core/base/buf.h", False),
        ("backends/common/a.c", "cpu/pool.h", False),
        ("contrib/examples/a.c", "common/error.h", False),
    ],
)
def test_lint_lets_includes_point_only_one_way(tmp_path, file, header, is_allowed):
    for name in (*HEADERS, file):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / file).write_text(f'#include "{header}"\n')

    done = subprocess.run(["awk", "-f", ROOT / "contrib" / "layers.awk", file], cwd=tmp_path)
    assert done.returncode == (0 if is_allowed else 1)


@pytest.mark.parametrize(
    ("status", "is_had"), [("install ok installed", True), ("deinstall ok config-files", False)]
)
def test_scripts_know_of_a_package_that_has_no_command(tmp_path, status, is_had):
    (tmp_path / "dpkg-query").write_text(f"#!/bin/sh\necho {status}\n")
    (tmp_path / "dpkg-query").chmod(0o755)

    script = 'source "$0" && PATH=$1:$PATH have libc6-dev-arm64-cross'
    done = subprocess.run(["bash", "-c", script, ROOT / "contrib" / "common.sh", tmp_path])
    assert (done.returncode == 0) == is_had


def test_the_page_asks_for_every_family_of_events_but_sessions():
    families = set(re.findall(r"X\(\w+, +\w+, +(\w+),", (ROOT / "core/events/kinds.h").read_text()))
    script = (ROOT / "core/front/admin/page/feed.js").read_text()
    listed = re.search(r"QUIET_FAMILIES = \[(.*?)\]", script, re.DOTALL)[1]
    assert set(re.findall(r"\w+", listed)) == families - {"session"}
