"""The source archive, built and installed as a packager would, with its sources then deleted."""

import json
import os
import shlex
import shutil
import subprocess

import pytest


def run(*command, cwd):
    done = subprocess.run(
        command, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tenon, tmp_path_factory):
    if not (tenon.parent / "Makefile").exists():
        pytest.skip("TENON is not in a build folder")
    top = tmp_path_factory.mktemp("install")
    source, prefix = top / "tenon-test", top / "prefix"

    # Under a name of its own, so that a real archive in the build folder is left alone.
    run("make", "dist", f"distdir={source.name}", cwd=tenon.parent)
    archive = shutil.move(tenon.parent / f"{source.name}.tar.gz", top)
    run("tar", "xf", archive, cwd=top)

    # As deep and with the same options as in .ci/run, so that ccache has the objects.
    (build := source / "build" / "install").mkdir(parents=True)
    options = shlex.split(run("./config.status", "--config", cwd=tenon.parent))
    options += [f"--prefix={prefix}", "--without-cuda", "--without-hip"]
    run("../../configure", *options, cwd=build)
    run("make", f"-j{len(os.sched_getaffinity(0))}", "install", cwd=build)

    shutil.rmtree(source)
    return prefix


def test_the_installed_program_finds_the_installed_cpu_plugin(prefix):
    plugins = json.loads(run(prefix / "bin/tenon", "plugins", "--json", cwd="/"))
    found = [(plugin["path"], plugin["status"]) for plugin in plugins if plugin["name"] == "cpu"]

    assert found == [(str(prefix / "lib/tenon/cpu.so"), "usable")]


def test_the_installed_program_answers_a_prompt(prefix, smollm2):
    options = ["--temperature", "0", "--max-tokens", "16"]
    question = "What is the capital of France?"

    assert "Paris" in run(prefix / "bin/tenon", "run", smollm2, question, *options, cwd="/")


def test_the_unit_starts_the_installed_program(prefix):
    unit = (prefix / "lib/systemd/system/tenon.service").read_text()
    assert f"ExecStart={prefix}/bin/tenon serve -c {prefix}/etc/tenon/tenon.yaml\n" in unit


def test_the_plugin_headers_and_the_example_are_installed(prefix):
    run("cc", "-fsyntax-only", "-Iinclude", "include/tenon/backend.h", cwd=prefix)
    assert "models:" in (prefix / "share/doc/tenon/tenon.yaml").read_text()
