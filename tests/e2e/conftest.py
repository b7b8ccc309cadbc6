"""Fixtures for the end-to-end tests. TENON names the program under test."""

import os
import subprocess
from pathlib import Path

import pytest

from support import real_models
from support.daemon import Daemon
from support.random_models import write_folder

ROOT = Path(__file__).resolve().parents[2]

pytest.register_assert_rewrite("lifecycle")


def pytest_addoption(parser):
    parser.addoption("--interop", action="store_true", help="also run the interop tests")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--interop"):
        heavy = [item for item in items if item.get_closest_marker("interop")]
        config.hook.pytest_deselected(items=heavy)
        items[:] = [item for item in items if item not in heavy]


@pytest.fixture(scope="session")
def tenon():
    return Path(os.environ.get("TENON", ROOT / "build" / "tenon")).resolve()


@pytest.fixture(scope="session")
def cli(tenon):
    """Runs a subcommand to its end. Input and output are bytes."""

    def run(*arguments, stdin=b"", **options):
        command = [tenon, *map(str, arguments)]
        return subprocess.run(command, input=stdin, capture_output=True, timeout=300, **options)

    return run


@pytest.fixture(scope="session")
def data_file():
    """Finds a file of the public test data, or skips the test."""
    folder = Path(os.environ.get("TENON_TEST_DATA", ROOT.parent / "shared" / "data"))

    def find(name):
        if not (folder / name).exists():
            pytest.skip(f"the test data has no {name}")
        return folder / name

    return find


@pytest.fixture(scope="session")
def gpt2():
    return real_models.download(real_models.GPT2)


@pytest.fixture(scope="session")
def smollm2_if_served():
    return real_models.download_if_served(real_models.SMOLLM2)


@pytest.fixture(scope="session")
def smollm2(smollm2_if_served):
    """For tests of what this model says, or of its own files."""
    return smollm2_if_served or pytest.skip(f"the hub does not serve {real_models.SMOLLM2}")


@pytest.fixture(scope="session")
def any_real_model(smollm2_if_served, request, tmp_path_factory):
    """For tests that any published weights with a chat template will do for."""
    return smollm2_if_served or real_models.chat_copy(
        request.getfixturevalue("gpt2"), tmp_path_factory.mktemp("gpt2-chat")
    )


class Script:
    """Drives the backend in tests/abi/scripted.c, which `make check` builds."""

    def __init__(self, tenon, folder):
        self.tenon = tenon
        self.path = folder / "script"
        self.log = folder / "script.log"
        self.env = {**os.environ, "TENON_SCRIPT": str(self.path)}
        self.settings = {"backend": "scripted", "plugin_path": tenon.parent / "test-plugins"}
        self.say(0)

    def serve(self, *arguments, **settings):
        return Daemon(self.tenon, *arguments, env=self.env, **self.settings, **settings)

    def say(self, *words):
        """Token ids and directives, from the next batch on."""
        draft = self.path.with_suffix(".new")
        draft.write_text(" ".join(map(str, words)))
        draft.replace(self.path)

    def batches(self):
        """(sequences, rows) for each batch so far."""
        lines = self.log.read_text().splitlines() if self.log.exists() else []
        return [tuple(map(int, line.split())) for line in lines]


@pytest.fixture
def script(tenon, tmp_path):
    return Script(tenon, tmp_path)


@pytest.fixture(scope="module")
def module_script(tenon, tmp_path_factory):
    """For a daemon that a module's tests share."""
    return Script(tenon, tmp_path_factory.mktemp("script"))


class OddPlugins:
    """A folder for copies of tests/abi/odd.c, each of which behaves as its name says."""

    def __init__(self, tenon, folder):
        self.original = tenon.parent / "test-plugins" / "odd" / "odd.so"
        self.folder = folder
        self.env = {**os.environ, "TENON_REAL_BACKEND": str(tenon.parent / "tenon-plugins/cpu.so")}
        folder.mkdir(mode=0o755)

    def add(self, name, change=lambda contents: contents):
        path = self.folder / f"{name}.so"
        path.write_bytes(change(self.original.read_bytes()))
        path.chmod(0o644)
        return path


@pytest.fixture
def odd_plugins(tenon, tmp_path):
    return OddPlugins(tenon, tmp_path / "plugins")


@pytest.fixture
def site(tenon, tmp_path):
    from lifecycle import Site

    return Site(tenon, tmp_path)


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Random weights. Its ids below 256 are the bytes."""
    return write_folder("llama", tmp_path_factory.mktemp("model") / "small")


@pytest.fixture(scope="session")
def need_zeromq(cli, small_model):
    done = cli("check", small_model, "--set", "kv_events=127.0.0.1:0")
    if done.returncode == 2 and b"built without them" in done.stderr:
        pytest.skip("this build has no ZeroMQ")
