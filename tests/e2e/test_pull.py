"""`tenon pull` against a mock hub, and beside huggingface_hub in one cache."""

import json
import random
import re
import resource
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from filelock import FileLock
from huggingface_hub import hf_hub_download, scan_cache_dir, snapshot_download

from support.mock_hub import REPO, Fault, MockHub, blob_hash, is_lfs

WEIGHTS = "model.safetensors"
INDEX = "model.safetensors.index.json"
DATA = random.Random(1).randbytes(300_000)
HASH = blob_hash(WEIGHTS, DATA)
NEEDED = {
    "config.json": b'{"model_type": "llama"}',
    "generation_config.json": b"",
    "tokenizer.json": b'{"model": {}}',
    "tokenizer_config.json": b"{}",
    "chat_template.jinja": b"{{ messages }}",
    WEIGHTS: DATA,
}
OTHERS = {
    "README.md": b"words",
    "pytorch_model.bin": b"pickle",
    "consolidated.safetensors": b"the same again",
    "onnx/config.json": b"[]",
    "q8/é #1.gguf": b"GGUF8",
    "q4.gguf": b"GGUF4",
}
TOKEN = "hf_hunter2"


class User:
    """Someone with an empty home folder, whose only hub is the mock."""

    def __init__(self, tenon, hub, home):
        self.tenon = tenon
        self.home = home
        self.cache = home / ".cache/huggingface/hub"
        self.folder = self.cache / "models--owner--model"
        self.partial = self.folder / "blobs" / f"{HASH}.incomplete"
        self.env = {"HOME": str(home), "HF_ENDPOINT": hub.url}
        self.python = {"cache_dir": self.cache, "endpoint": hub.url, "token": False}

    def start(self, source=REPO, command="pull", preexec_fn=None, **env):
        return subprocess.Popen(
            [self.tenon, command, source],
            env=self.env | {name: str(value) for name, value in env.items()},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=preexec_fn,
        )

    def pull(self, source=REPO, **options):
        status, out, err = finish(self.start(source, **options))
        assert status == 0, err
        return Path(out.removesuffix("\n"))

    def error(self, source=REPO, **options):
        status, out, err = finish(self.start(source, **options))
        assert (status, out) == (1, ""), err
        assert TOKEN not in err and "Sanitizer" not in err and "runtime error" not in err
        return err

    def leave_partial(self, data):
        self.partial.parent.mkdir(parents=True)
        self.partial.write_bytes(data)


def finish(process):
    try:
        out, err = process.communicate(timeout=120)
    finally:
        process.kill()
    return process.returncode, out, err


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if not path.is_dir())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def shard(hub, *names):
    del hub.files[WEIGHTS]
    weight_map = {f"tensor{i}": name for i, name in enumerate(names)}
    hub.files[INDEX] = json.dumps({"weight_map": weight_map}).encode()


def redirect(url):
    return Fault(status=302, headers={"Location": url})


@pytest.fixture
def hub():
    with MockHub(OTHERS | dict(reversed(NEEDED.items()))) as server:
        yield server


@pytest.fixture
def user(tenon, hub, tmp_path):
    return User(tenon, hub, tmp_path)


def test_only_the_needed_files_are_fetched_and_the_weights_last(user, hub):
    status, out, err = finish(user.start())

    assert (status, out) == (0, f"{user.folder}/snapshots/{hub.commit}\n")
    assert contents(out.strip()) == NEEDED
    assert hub.downloads()[-1] == WEIGHTS
    assert "% of" in err


def test_a_second_pull_downloads_nothing_and_shows_no_progress(user, hub):
    path = user.pull()
    hub.requests.clear()

    assert finish(user.start()) == (0, f"{path}\n", "")
    assert hub.downloads() == []


def test_the_index_decides_which_shards_are_fetched(user, hub):
    shard(hub, "1.safetensors", "2.safetensors", "1.safetensors")
    hub.files |= {"1.safetensors": b"one", "2.safetensors": b"two", "3.safetensors": b"three"}
    path = user.pull()

    assert list(filter(is_lfs, hub.downloads())) == ["1.safetensors", "2.safetensors"]
    assert user.pull(HF_HUB_OFFLINE=1) == path

    (path / "2.safetensors").unlink()
    assert "lacks its 2.safetensors" in user.error(HF_HUB_OFFLINE=1)


def test_one_gguf_file_can_be_named(user, hub):
    path = user.pull(f"{REPO}:q8/é #1.gguf")

    assert path.read_bytes() == b"GGUF8"
    assert hub.downloads() == ["q8/é #1.gguf"]
    assert user.pull(f"{REPO}:q8/é #1.gguf", HF_HUB_OFFLINE="true") == path


def test_any_part_of_a_split_gguf_file_brings_the_others(user, hub):
    parts = {f"Q8/big-0000{i}-of-00003.gguf": b"part %d" % i for i in (1, 2, 3)}
    first, second, third = parts
    hub.files = {first: parts[first], second: parts[second]}
    assert user.error(f"{REPO}:{first}").endswith(f"as {REPO}:FILE, from {first}\n")
    assert f"has no {third}" in user.error(f"{REPO}:{first}")
    assert hub.downloads() == []

    hub.files = OTHERS | parts
    path = user.pull(f"{REPO}:{second}")
    assert contents(path.parents[1]) == parts
    assert user.pull(f"{REPO}:{second}", HF_HUB_OFFLINE="true") == path

    (path.parents[1] / third).unlink()
    assert f"lacks its {third}" in user.error(f"{REPO}:{first}", HF_HUB_OFFLINE="true")


def test_errors_list_the_gguf_files_to_choose_from(user, hub):
    hub.files = dict(OTHERS)
    assert f"{REPO}:FILE, from q4.gguf, q8/é #1.gguf" in user.error()
    assert "has no q5.gguf; choose" in user.error(f"{REPO}:q5.gguf")

    hub.files = {f"model-{i:03}-{'x' * 40}.gguf": b"" for i in range(50)}
    assert user.error().endswith(" more\n")
    assert hub.downloads() == []


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_a_repository_that_cannot_run_is_refused_before_any_download(user, hub, name):
    del hub.files[name]
    assert name in user.error()
    assert hub.downloads() == []


def test_only_a_draft_model_may_lack_a_tokenizer(user, hub):
    del hub.files["tokenizer.json"]
    assert "has no tokenizer.json" in user.error()
    assert hub.downloads() == ["config.json"]

    hub.files["config.json"] = b'{"model_type": "qwen3", "dflash_config": {}}'
    path = user.pull()
    assert (path / WEIGHTS).read_bytes() == DATA
    assert user.pull(HF_HUB_OFFLINE="true") == path


def test_an_unsupported_model_is_refused_by_name_before_its_weights(user, hub):
    hub.files["config.json"] = b'{"model_type": "mamba"}'
    assert "mamba" in user.error()
    assert hub.downloads() == ["config.json"]


def test_a_new_revision_reuses_blobs_and_is_used_only_once_whole(user, hub):
    old = user.pull()
    hub.commit = "b" * 40
    hub.files["tokenizer.json"] = b"new"
    hub.faults["tokenizer.json"] = [Fault(status=400)]

    assert "tokenizer.json" in user.error()
    assert user.pull(HF_HUB_OFFLINE=1) == old

    new = user.pull()
    assert new.name == hub.commit and (new / "tokenizer.json").read_bytes() == b"new"
    assert hub.downloads().count(WEIGHTS) == 1


def test_run_uses_a_whole_cached_revision_without_the_hub(user, hub):
    del hub.files["tokenizer_config.json"]
    user.pull()
    hub.requests.clear()

    assert f"snapshots/{hub.commit}" in user.error(command="run")  # found, though it is no model
    assert hub.requests == []


def test_offline_never_asks_the_hub(user, hub):
    assert "HF_HUB_OFFLINE" in user.error(HF_HUB_OFFLINE=1)
    assert hub.requests == []


def test_a_local_path_comes_before_a_hub_name(user, hub):
    (user.home / REPO).mkdir(parents=True)

    assert user.pull() == Path(REPO)
    assert "no such file or folder" in user.error("models/gone.gguf")
    assert "owner/name" in user.error(f"{hub.url}/{REPO}")
    assert ".gguf file" in user.error(f"{REPO}:Q4_0")
    assert hub.requests == []


@pytest.mark.parametrize(
    ("env", "cache"),
    [
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": ""}, "x/huggingface/hub"),
        ({"XDG_CACHE_HOME": "~/x", "HF_HOME": "~/é h"}, "é h/hub"),
        ({"HF_HOME": "~/h", "HF_HUB_CACHE": "~/c"}, "c"),
    ],
)
def test_the_environment_places_the_cache(user, env, cache):
    assert user.pull(**env).parents[2] == user.home / cache


def test_huggingface_hub_uses_what_we_fetched(user, hub):
    path = user.pull()
    hub.requests.clear()

    for offline in (True, False):
        found = snapshot_download(
            REPO, allow_patterns=list(NEEDED), local_files_only=offline, **user.python
        )
        assert Path(found) == path
    assert hub.downloads() == []

    scan = scan_cache_dir(user.cache)
    assert scan.warnings == [] and scan.size_on_disk == sum(map(len, NEEDED.values()))


def test_we_use_what_huggingface_hub_fetched(user, hub):
    path = Path(snapshot_download(REPO, **user.python))
    hub.requests.clear()

    assert user.pull(HF_HUB_OFFLINE=1) == user.pull() == path
    assert hub.downloads() == []


def test_a_snapshot_that_huggingface_hub_fetched_in_part_is_completed(user, hub):
    snapshot_download(REPO, ignore_patterns=["*.jinja"], **user.python)
    hub.requests.clear()

    assert "lacks its chat_template.jinja" in user.error(HF_HUB_OFFLINE=1)
    user.pull()
    assert hub.downloads() == ["chat_template.jinja"]


def test_a_cache_that_was_copied_without_its_blobs_still_serves(user, hub):
    user.pull()
    shutil.copytree(user.cache, user.home / "copy", ignore=shutil.ignore_patterns("blobs"))
    hub.requests.clear()

    assert contents(user.pull(HF_HUB_CACHE="~/copy")) == NEEDED
    assert hub.downloads() == []


def test_a_pull_repairs_a_blob_that_was_cut_short(user, hub):
    Path(hf_hub_download(REPO, WEIGHTS, **user.python)).write_bytes(DATA[:10])
    assert contents(user.pull()) == NEEDED


def test_a_pull_waits_for_the_lock_that_huggingface_hub_takes(user, hub):
    with FileLock(user.cache / ".locks" / user.folder.name / f"{HASH}.lock"):
        process = user.start()
        wait_for((user.folder / "snapshots" / hub.commit / "chat_template.jinja").exists)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.3)
        assert WEIGHTS not in hub.downloads()

    assert finish(process)[0] == 0


def test_pulls_at_once_fetch_each_file_once(user, hub):
    hub.faults[WEIGHTS] = [Fault(stall_after=1000)]
    processes = [user.start() for _ in range(3)]
    wait_for(lambda: hub.stalled.is_set() and len(hub.ranges("revision")) == 3)
    hub.proceed.set()

    for status, out, err in map(finish, processes):
        assert status == 0, err
        assert contents(out.strip()) == NEEDED
    assert len(hub.downloads()) == len(set(hub.downloads()))


def test_an_interrupted_pull_resumes(user, hub):
    hub.faults[WEIGHTS] = [Fault(stall_after=1000)]
    process = user.start()
    wait_for(lambda: user.partial.exists() and user.partial.stat().st_size == 1000)
    process.terminate()
    finish(process)

    assert "not in the cache" in user.error(HF_HUB_OFFLINE=1)
    assert contents(user.pull()) == NEEDED
    assert hub.ranges(WEIGHTS) == [None, "bytes=1000-"]


@pytest.mark.parametrize(
    ("partial", "fault", "ranges"),
    [
        (DATA[:5], Fault(ignore_range=True), ["bytes=5-"]),
        (DATA[:5], Fault(status=416), ["bytes=5-", None]),
        (b"wrong", Fault(), ["bytes=5-", None]),
        (DATA + b"more", Fault(), [None]),
        (DATA, Fault(), []),
    ],
    ids=["range ignored", "range refused", "damaged", "too long", "complete"],
)
def test_any_partial_file_ends_as_the_right_bytes(user, hub, partial, fault, ranges):
    user.leave_partial(partial)
    hub.faults[WEIGHTS] = [fault]

    assert contents(user.pull()) == NEEDED
    assert hub.ranges(WEIGHTS) == ranges


def test_cuts_and_passing_errors_are_retried_while_the_file_grows(user, hub):
    hub.faults["tree"] = [Fault(cut_after=20)]
    hub.faults[WEIGHTS] = [Fault(status=503)] + [Fault(cut_after=100)] * 5

    assert contents(user.pull()) == NEEDED
    assert hub.ranges(WEIGHTS) == [None, None] + [f"bytes={n}00-" for n in range(1, 6)]


def test_retries_end_when_the_file_does_not_grow(user, hub):
    hub.faults[WEIGHTS] = [Fault(cut_after=100, ignore_range=True)] * 20
    assert "lost the connection" in user.error()


def test_a_stalled_connection_is_replaced(user, hub):
    hub.faults[WEIGHTS] = [Fault(stall_after=0)]

    assert contents(user.pull(HF_HUB_DOWNLOAD_TIMEOUT=1)) == NEEDED
    assert hub.downloads().count(WEIGHTS) >= 2


@pytest.mark.parametrize("name", ["config.json", WEIGHTS])
def test_wrong_bytes_never_enter_the_cache(user, hub, name):
    right = NEEDED[name]
    hub.faults[name] = [Fault(body=right[::-1]), Fault(body=right + b"!")]

    assert f"{name}: the checksum does not match" in user.error()
    assert "sent more than" in user.error()
    assert not (user.folder / "blobs" / blob_hash(name, right)).exists()
    assert contents(user.pull()) == NEEDED


def test_the_token_goes_to_the_hub_and_nowhere_else(user, hub):
    with MockHub(hub.files) as other:
        next_page = f'<{other.url}/api/models/{REPO}/tree/{hub.commit}?cursor=4>; rel="next"'
        hub.faults["tree"] = [Fault(headers={"Link": next_page})]
        hub.faults["config.json"] = [redirect(f"/{REPO}/resolve/main/config.json")]
        hub.faults[WEIGHTS] = [redirect(other.file_url(WEIGHTS))]
        user.leave_partial(DATA[:5])

        assert contents(user.pull(HF_TOKEN=TOKEN)) == NEEDED

    assert {request.authorization for request in hub.requests} == {f"Bearer {TOKEN}"}
    assert {request.authorization for request in other.requests} == {None}
    assert other.ranges("tree") and other.ranges(WEIGHTS) == ["bytes=5-"]


def test_the_token_can_come_from_its_file(user, hub):
    (user.home / "token").write_bytes(TOKEN.encode() + b"\r\n")
    user.pull(HF_HOME=user.home)

    assert hub.requests[0].authorization == f"Bearer {TOKEN}"
    assert "HF_TOKEN must hold one word" in user.error(HF_TOKEN=f"{TOKEN}\nmore")


def test_redirects_must_end_and_must_be_to_the_web(user, hub):
    (user.home / "local").write_bytes(DATA)
    hub.faults[WEIGHTS] = [redirect((user.home / "local").as_uri())]
    assert "not an http" in user.error()

    hub.faults[WEIGHTS] = [redirect(hub.file_url(WEIGHTS))] * 20
    assert "redirects" in user.error()


def test_https_needs_a_trusted_certificate_and_stays_encrypted(user, hub):
    pem = user.home / "hub.pem"
    options = "-x509 -nodes -newkey rsa:2048 -subj /CN=hub -addext subjectAltName=IP:127.0.0.1"
    command = ["openssl", "req", *options.split(), "-keyout", pem, "-out", pem]
    subprocess.run(command, check=True, capture_output=True)

    with MockHub(NEEDED, pem) as secure:
        user.env["HF_ENDPOINT"] = secure.url + "/"
        assert "cannot trust" in user.error()

        secure.faults[WEIGHTS] = [redirect(hub.file_url(WEIGHTS))]
        assert "not encrypted" in user.error(SSL_CERT_FILE=pem)

        for name in ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
            assert contents(user.pull(**{name: pem})) == NEEDED


@pytest.mark.parametrize(
    ("name", "fault", "env", "words"),
    [
        ("revision", Fault(status=401), {}, "no such file or folder here.*401.*set HF_TOKEN"),
        ("revision", Fault(status=401), {"HF_TOKEN": TOKEN}, "did not accept the token"),
        ("revision", Fault(status=404), {}, "no such file or folder here.*404"),
        ("config.json", Fault(status=403), {}, "config.json: .*403.*accept its terms"),
        ("revision", Fault(body=b"<html>Sign in"), {}, "not JSON"),
        ("tree", Fault(body=b"{}"), {}, "not a list of files"),
        ("revision", Fault(body=b'{"sha": "../../x"}'), {}, "no valid commit hash"),
    ],
)
def test_a_refusal_names_its_cause(user, hub, name, fault, env, words):
    hub.faults[name] = [fault]
    assert re.search(words, user.error(**env))


def test_a_hub_that_is_down_is_named(user):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        assert f"cannot reach {url}" in user.error(HF_ENDPOINT=url)


@pytest.mark.parametrize(
    "lfs", [{"oid": "../../../x", "size": 1}, {"oid": "*" * 64, "size": 1}, {"oid": HASH}]
)
def test_a_hash_or_size_that_is_not_one_is_refused(user, hub, lfs):
    hub.listed_as[WEIGHTS] = {"lfs": lfs}
    assert f"no valid checksum and size for {WEIGHTS}" in user.error()
    assert hub.downloads() == []


@pytest.mark.parametrize("name", ["../../../../x.gguf", "a/../../../../../x.gguf", "HOME/x.gguf"])
def test_a_name_cannot_leave_the_snapshot(user, hub, name):
    name = name.replace("HOME", str(user.home))
    shard(hub, name)
    hub.files[name] = b"outside"

    assert "bad file name" in user.error()
    assert ".gguf file in the repository" in user.error(f"{REPO}:{name}")
    assert list(user.home.rglob("x.gguf")) == []


def test_too_little_disk_space_is_found_before_the_download(user, hub):
    hub.listed_as[WEIGHTS] = {"lfs": {"oid": HASH, "size": shutil.disk_usage(user.home).total + 1}}
    assert "not enough disk space" in user.error()
    assert hub.downloads() == []


def test_a_failed_write_names_its_cause_and_can_be_resumed(user, hub):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    assert f"{user.partial}: File too large" in user.error(preexec_fn=limit_files)
    assert contents(user.pull()) == NEEDED
    assert hub.ranges(WEIGHTS) == [None, "bytes=5000-"]


def test_a_cache_that_cannot_be_created_is_named(user):
    (user.home / "file").touch()
    assert f"cannot create {user.home}/file" in user.error(HF_HOME="~/file/hf")
