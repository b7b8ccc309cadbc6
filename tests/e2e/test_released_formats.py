"""What release 1.0 wrote, in tests/formats/1.0: it is still read, or still written so."""

import json
import shutil
import socket
from urllib.parse import urlsplit

import pytest

from support.adapters import answer, command, write_peft
from support.cluster import write_secret
from support.daemon import Daemon
from support.mock_hub import REPO, MockHub
from support.system import ROOT

RELEASE = ROOT / "tests/formats/1.0"

# How the samples were made. The page is the first of the prompt.
ADAPTER = {"dtype": "F16", "r": 1, "target_modules": ["v_proj"]}
PROMPT = list(range(40, 60))
HUB_FILES = {
    "config.json": b'{"model_type": "llama"}',
    "tokenizer.json": b'{"model": {}}',
    "model.safetensors": b"not weights",
}

# The member by which the lines of an output are told apart, if they are of several shapes.
OUTPUTS = {
    "bench": None,
    "events": "kind",
    "logit-dump": None,
    "planner-tick": None,
    "plugins": "name",
    "replay": None,
    "status": None,
    "trace": None,
}


def read_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def collect_outputs(tenon, cli, model, folder):
    def printed(*words):
        return json.loads(cli(*words, "--json", cwd=folder).stdout)

    adapter = write_peft("llama", folder / "adapter", **ADAPTER)
    settings = {"name": "chat", "backend": "cpu", "threads": 1, "adapter_slots": 1}
    settings |= {"adapters": f"[{{name: sql, source: {adapter}, active: true}}]"}
    settings |= {"logit_dump": folder / "dump", "trace_file": folder / "trace"}

    with Daemon(tenon, model, log_level="debug", log_format="json", **settings) as daemon:
        daemon.complete(prompt=PROMPT, max_tokens=1)
        status = printed("status", daemon.url)
        daemon.request("/admin/models/chat/unload", {})
        daemon.wait_until(lambda: any(e["kind"] == "unload_completed" for e in daemon.events))
        events = daemon.events

    fleet = RELEASE / "settings/fleet-exec.yaml"
    quick = ["--set", "backend=cpu", "--set", "threads=1", "--set", "quantize=none"]
    quick += ["--only", "decode", "--ms", "0"]
    return {
        "bench": [printed("bench", model, *quick)],
        "events": events,
        "logit-dump": read_lines(folder / "dump"),
        "replay": [printed("replay", RELEASE / "trace.jsonl", "-c", fleet)],
        "planner-tick": read_lines(folder / "tick.json"),
        "plugins": printed("plugins"),
        "status": [status],
        "trace": read_lines(folder / "trace"),
    }


@pytest.fixture(scope="module")
def outputs(tenon, cli, small_model, tmp_path_factory):
    return collect_outputs(tenon, cli, small_model, tmp_path_factory.mktemp("outputs"))


def list_members(value, path=""):
    """The path of each, and also its JSON type unless it is null."""
    if isinstance(value, dict):
        members = {it for key in value for it in list_members(value[key], f"{path}.{key}")}
        return members | {(f"{path}.{key}", None) for key in value}
    if isinstance(value, list):
        return {(path, list)} | {it for item in value for it in list_members(item, f"{path}[]")}
    return set() if value is None else {(path, float if type(value) is int else type(value))}


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_still_has_each_member_with_its_type(outputs, name):
    key = OUTPUTS[name]

    for sample in read_lines(RELEASE / f"outputs/{name}.jsonl"):
        alike = [line for line in outputs[name] if not key or line[key] == sample[key]]
        assert list_members([sample]) - list_members(alike) == set(), sample


def test_each_plugin_still_takes_its_request_fields(outputs):
    fields = {plugin["name"]: plugin.get("fields", []) for plugin in outputs["plugins"]}

    for sample in read_lines(RELEASE / "outputs/plugins.jsonl"):
        assert set(sample.get("fields", [])) <= set(fields[sample["name"]])


def test_a_recorded_trace_replays_on_a_cost_profile(cli):
    """The three prompts share their first block, and the last two come after it is computed."""
    options = ["--set", f"profile={RELEASE / 'profile.json'}", "--set", "workers=1"]
    options += ["--set", "concurrency=1", "--json"]
    report = json.loads(cli("replay", RELEASE / "trace.jsonl", *options).stdout)

    assert (report["total_input_tokens"], report["total_output_tokens"]) == (1800, 60)
    assert report["prefix_cache_reused_ratio"] == pytest.approx(2 * 512 / 1800, abs=1e-4)
    assert (report["page_tokens"], report["profile_is_illustrative"]) == (16, False)


@pytest.fixture
def state_dir(tmp_path):
    shutil.copytree(RELEASE / "state", tmp_path / "state", copy_function=shutil.copyfile)
    return tmp_path / "state"


def test_an_adapter_that_a_peer_sent_is_found_by_name(tenon, small_model, state_dir, tmp_path):
    source = write_peft("llama", tmp_path / "adapter", **ADAPTER)
    settings = {"state_dir": state_dir, "adapters": f"[{{name: original, source: {source}}}]"}

    with Daemon(tenon, small_model, name="chat", threads=1, **settings) as daemon:
        bare = answer(daemon)
        reply = command(daemon, "promote", name="kept")
        assert answer(daemon) == answer(daemon, adapter="original") != bare
    assert reply["digest"] == (RELEASE / "adapter-digest.txt").read_text().strip()


def test_a_page_of_another_build_is_a_miss_and_no_error(tenon, small_model, state_dir):
    def run():
        with Daemon(tenon, small_model, name="chat", threads=1, state_dir=state_dir) as daemon:
            reply = daemon.complete(prompt=PROMPT, max_tokens=4, temperature=0, logprobs=1)
            assert "warning" not in daemon.log
        cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
        return reply["choices"][0]["logprobs"], cached

    [old] = state_dir.glob("kv/*/*.kv")
    contents = old.read_bytes()
    cold, n_cached = run()
    assert n_cached == 0 and contents.startswith(b"TENONKV\0\1\0\0\0")

    # Also under the very name that this build gives to the page.
    [new] = set(old.parent.glob("*.kv")) - {old}
    new.write_bytes(contents)
    assert [run(), run()] == [(cold, 0), (cold, 16)]
    assert (state_dir / "kv-secret").read_bytes() == (RELEASE / "state/kv-secret").read_bytes()


def list_cache(cache):
    """Links cannot be stored in the source archive, so the sample is this list."""
    paths = [path for path in sorted(cache.glob("models--*/**/*")) if not path.is_dir()]
    return {
        str(path.relative_to(cache)): (
            {"link": str(path.readlink())} if path.is_symlink() else {"text": path.read_text()}
        )
        for path in paths
    }


def test_a_download_is_found_where_it_was_put_and_is_still_put_there(cli, tmp_path):
    sample = json.loads((RELEASE / "download-cache.json").read_text())
    for name, entry in sample.items():
        path = tmp_path / "old" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if "link" in entry:
            path.symlink_to(entry["link"])
        else:
            path.write_text(entry["text"])

    with MockHub(HUB_FILES) as hub:
        env = {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url}
        found = cli("pull", REPO, env=env | {"HF_HUB_CACHE": str(tmp_path / "old")})
        assert (found.returncode, hub.downloads()) == (0, [])
        assert cli("pull", REPO, env=env | {"HF_HUB_CACHE": str(tmp_path / "new")}).returncode == 0

    assert found.stdout.decode() == f"{tmp_path}/old/models--owner--model/snapshots/{hub.commit}\n"
    assert list_cache(tmp_path / "new") == sample


@pytest.mark.parametrize(
    ("settings", "protocol"), [({}, b"tenon-kv "), ({"layers": "1-2"}, b"tenon-stage ")]
)
def test_a_peers_call_is_answered_with_a_protocol_and_its_version(
    tenon, small_model, tmp_path, settings, protocol
):
    """So two releases either speak the same, or can say why they do not."""
    secret = write_secret(tmp_path / "secret")

    with (
        Daemon(tenon, small_model, name="chat", cluster_secret_file=secret, **settings) as daemon,
        socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port), timeout=120) as link,
        link.makefile("rb") as reply,
    ):
        link.sendall((RELEASE / "peer-call.http").read_bytes())
        assert reply.readline().startswith(b"HTTP/1.1 101 ")
        while reply.readline().strip():
            pass

        link.sendall((protocol + b"2").ljust(32, b"\0"))
        name = reply.read(32)[:16].rstrip(b"\0")
    assert name.startswith(protocol) and int(name.removeprefix(protocol)) >= 2
