"""The files in etc, against the program that they describe, and the rule on includes."""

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


@pytest.mark.parametrize(
    ("file", "header", "is_allowed"),
    [
        ("core/front/a.c", "sched/sched.h", True),
        ("core/sched/a.c", "front/served.h", False),
        ("core/base/a.c", "../model/model.h", False),
        ("core/new/a.c", "base/buf.h", False),
        ("plugins/a/a.c", "tenon/plugin.h", True),
        ("plugins/a/a.c", "base/buf.h", False),
        ("backends/a/a.c", "../../core/base/buf.h", False),
    ],
)
def test_lint_lets_includes_point_only_one_way(tmp_path, file, header, is_allowed):
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(f'#include "{header}"\n')

    done = subprocess.run(["awk", "-f", ROOT / "contrib" / "layers.awk", file], cwd=tmp_path)
    assert done.returncode == (0 if is_allowed else 1)


def test_the_page_asks_for_every_family_of_events_but_sessions():
    families = set(re.findall(r"X\(\w+, +\w+, +(\w+),", (ROOT / "core/events/kinds.h").read_text()))
    script = (ROOT / "core/front/admin/page/feed.js").read_text()
    listed = re.search(r"QUIET_FAMILIES = \[(.*?)\]", script, re.DOTALL)[1]
    assert set(re.findall(r"\w+", listed)) == families - {"session"}
