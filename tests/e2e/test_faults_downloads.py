"""One allocation or I/O call fails while a model is fetched from a mock hub, or found in the cache.

The model is whole, or an error names the cause. No part of the cache passes for whole when it is
not, the next try succeeds, and nothing leaks.
"""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from api_client import CHAT
from fault_sweep import CAUSE, GREETING, PATIENCE_S, TINY, Sweep, command, posting

from support.faults import NEVER, choose_points
from support.mock_hub import REPO, Fault, MockHub, blob_hash
from support.random_models import write_gguf

SHARDS = {"one.safetensors": b"1" * 3000, "sub/two.safetensors": b"2" * 3000}
INDEX = {"weight_map": dict(zip("ab", SHARDS, strict=True))}

# A draft model, which has no tokenizer.
OLD_FILES = {
    "config.json": b'{"model_type": "qwen3", "dflash_config": {}}',
    "model.safetensors.index.json": json.dumps(INDEX).encode(),
    **SHARDS,
}
NEW_FILES = OLD_FILES | {"generation_config.json": b"{}", "sub/two.safetensors": b"3" * 3000}
TOKEN = "hf_hunter2"


@pytest.fixture
def hub():
    with MockHub(OLD_FILES) as server:
        yield server


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def is_whole(blob):
    return blob.stem in (blob_hash(name, blob.read_bytes()) for name in ("a.json", "a.bin"))


class Downloads(Sweep):
    def __init__(self, tenon, folder, name, hub):
        super().__init__(tenon, folder, name)
        self.cache = folder / "hub"
        self.repo = self.cache / "models--owner--model"
        self.env = self.faults.env | {"HF_HOME": str(folder), "HF_ENDPOINT": hub.url}

    def pull(self, **env):
        """The files of the model that it names, or its error."""
        done = subprocess.run(
            [self.tenon, "pull", REPO],
            env=self.env | env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode in (0, 1), f"status {done.returncode}: {done.stderr}"
        if done.returncode == 1:
            return done.stderr.partition("error: ")[2]
        return contents(self.folder / done.stdout.removesuffix("\n"))

    def check_blobs(self):
        assert not list(self.repo.glob(".new-*")), "a temporary file is left"
        for blob in self.repo.glob("blobs/*"):
            if blob.suffix != ".incomplete":
                assert is_whole(blob)
            else:
                # The disk may lack its bytes, and Linux tells that only once.
                assert self.faults.front.call != "fdatasync" or not is_whole(blob), "it is kept"

    def run_pulls(self, before=lambda: None, after=lambda _: None, **env):
        """Returns the usual result. `after` takes each one."""
        front = self.faults.front

        before()
        front.arm(NEVER)
        usual = self.pull(**env)
        n_calls = front.disarm()
        usually_left = self.blocks_left()

        for point in choose_points(n_calls, self.name):
            before()
            with self.failing(front, point):
                result = self.pull(**env)
                self.count(front, "as usual" if result == usual else "refused")
                if result == "":  # the usual error, whose line in the log is lost
                    assert isinstance(usual, str) and "log_write" in front.describe(self.tenon)
                else:
                    assert result == usual or CAUSE.search(str(result)), result
                after(result)
        self.conclude(usually_left)
        return usual


@pytest.fixture
def sweep(tenon, tmp_path, request, hub):
    return Downloads(tenon, tmp_path, request.node.name, hub)


def test_while_a_pull_brings_a_new_revision(sweep, hub):
    """It reads a token and two pages of names, keeps blobs, follows a redirect and resumes."""
    changed = "sub/two.safetensors"
    partial = sweep.repo / "blobs" / f"{blob_hash(changed, NEW_FILES[changed])}.incomplete"

    assert sweep.pull() == OLD_FILES
    hub.files, hub.commit = NEW_FILES, "b" * 40
    partial.write_bytes(NEW_FILES[changed][:1000])
    (sweep.folder / "token").write_text(TOKEN)
    saved = sweep.cache.rename(sweep.folder / "saved")

    def restore():
        shutil.rmtree(sweep.cache, ignore_errors=True)
        shutil.copytree(saved, sweep.cache, symlinks=True)
        hub.requests.clear()
        hub.faults[changed] = [Fault(status=302, headers={"Location": hub.file_url(changed)})]

    def check(result):
        assert all(request.authorization == f"Bearer {TOKEN}" for request in hub.requests)
        sweep.check_blobs()
        if result == NEW_FILES:
            assert sweep.pull(HF_HUB_OFFLINE="1") == NEW_FILES
        else:
            assert sweep.pull(HF_HUB_OFFLINE="1") in (OLD_FILES, NEW_FILES)
            assert sweep.pull() == NEW_FILES

    assert sweep.run_pulls(restore, check) == NEW_FILES


def test_while_a_whole_snapshot_is_found(sweep):
    sweep.pull()
    assert sweep.run_pulls(HF_HUB_OFFLINE="1") == OLD_FILES


def test_while_a_snapshot_is_found_to_lack_a_file(sweep, hub):
    """Only the list that huggingface_hub leaves says so."""
    sweep.pull()
    tree = {"format_version": 1, "files": {name: {} for name in NEW_FILES}}
    (sweep.repo / "trees").mkdir()
    (sweep.repo / "trees" / f"{hub.commit}.json").write_text(json.dumps(tree))

    assert "lacks its generation_config.json" in sweep.run_pulls(HF_HUB_OFFLINE="1")


def test_while_a_folder_with_a_hub_name_is_found(sweep):
    (sweep.folder / REPO).mkdir(parents=True)
    (sweep.folder / REPO / "own").write_bytes(b"")
    assert sweep.run_pulls() == {"own": b""}


def test_while_a_daemon_fetches_a_model(sweep, hub):
    def forget(daemon):
        command("unload")(daemon)
        shutil.rmtree(sweep.cache)

    hub.files = {
        "m.gguf": write_gguf("llama", sweep.folder / "m.gguf", "Q8_0", **TINY).read_bytes()
    }
    sweep.configure({"source": f"{REPO}:m.gguf"})

    def check(daemon):
        sweep.check_blobs()
        command("load")(daemon)

    sweep.run([sweep.faults.front], posting(CHAT, GREETING), forget, check)
