"""The source archive, built and installed as a packager would, with its sources then deleted."""

import json
import os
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
    source, build, prefix = top / "tenon-test", top / "build", top / "prefix"

    # Under a name of its own, so that a real archive in the build folder is left alone.
    run("make", "dist", f"distdir={source.name}", cwd=tenon.parent)
    archive = shutil.move(tenon.parent / f"{source.name}.tar.gz", top)
    run("tar", "xf", archive, cwd=top)

    build.mkdir()
    options = [f"--prefix={prefix}", "--without-cuda", "--without-hip", "CFLAGS=-O1"]
    run(f"../{source.name}/configure", *options, cwd=build)
    run("make", f"-j{len(os.sched_getaffinity(0))}", "install", cwd=build)

    shutil.rmtree(source)
    shutil.rmtree(build)
    return prefix


def test_the_installed_program_finds_the_installed_cpu_plugin(prefix):
    plugins = json.loads(run(prefix / "bin/tenon", "plugins", "--json", cwd="/"))
    found = [(plugin["path"], plugin["status"]) for plugin in plugins if plugin["name"] == "cpu"]

    assert found == [(str(prefix / "lib/tenon/cpu.so"), "usable")]


def test_the_installed_program_answers_a_prompt(prefix, smollm2):
    options = ["--temperature", "0", "--max-tokens", "16"]
    question = "What is the capital of France?"

    assert "Paris" in run(prefix / "bin/tenon", "run", smollm2, question, *options, cwd="/")


def test_the_plugin_headers_and_the_example_are_installed(prefix):
    run("cc", "-fsyntax-only", "-Iinclude", "include/tenon/backend.h", cwd=prefix)
    assert "models:" in (prefix / "share/doc/tenon/tenon.yaml").read_text()
