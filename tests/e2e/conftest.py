"""Fixtures for the end-to-end tests. TENON names the program under test."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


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


def hub_folder(name):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))


@pytest.fixture(scope="session")
def smollm2():
    return hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def gpt2():
    return hub_folder("openai-community/gpt2")
