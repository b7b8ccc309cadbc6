"""The requests in tests/formats/1.0/http are still taken, and answered as release 1.0 did.

Each file is a list of exchanges with one daemon, in order. An exchange has these members:

    says, script           what the scripted model will say, and directives for its backend
    request, headers, body what is sent. The admin's key goes with it, unless `headers` has another
    unchecked              the members of the body of which any value is taken
    status, reply_headers  the reply's head. With no status, it is left running until the file ends
    reply, stream          its JSON or its events, without most of what an earlier one has shown

In a body, OWN_URL stands for the daemon's URL, and LONG_TEXT for more than the context holds.
"""

import json
from contextlib import ExitStack, contextmanager

import pytest
import yaml
from api_client import Connection, strict_json
from api_models import STYLES, Model

from support.adapters import write_peft
from support.cluster import write_secret
from support.daemon import Daemon
from support.system import ROOT

SAMPLES = ROOT / "tests/formats/1.0/http"
CONTEXT = 2048

# Members whose value is a code that clients compare.
CODES = {"type", "object", "role", "status", "state", "change", "code", "param", "reason"}
CODES |= {"finish_reason", "stop_reason", "event", "family", "kind", "Content-Type"}

# Members whose keys are data, and no fields of ours.
OPAQUE = {"parameters", "input_schema", "schema", "root", "json", "guided_json", "arguments"}
OPAQUE |= {"chat_template_kwargs", "metadata", "logit_bias"}

# No field takes this, whatever its type.
WRONG = -1000000.5


@contextmanager
def serving(script, small_model, folder):
    """Yields the daemon, which is its own peer, and the scripted model."""
    speaker = Model(script, folder / "chat", STYLES["hermes"], context=CONTEXT)
    scripted = speaker.config | {"backend": "scripted", "handoff_ms": 100}
    adapter = write_peft("llama", folder / "sql", dtype="F16", r=1, target_modules=["v_proj"])
    tuned = {"name": "tuned", "source": small_model, "backend": "cpu", "adapter_slots": 1}
    tuned |= {"adapter_dir": adapter.parent, "adapters": [{"name": "sql", "source": adapter}]}

    others = [tuned, scripted | {"name": "narrow", "max_running": 1, "queue": 1}]
    others += [scripted | {"name": "broken", "backend": "absent"}]
    config = {
        "models": [scripted, *(model | {"load": "demand"} for model in others)],
        "plugin_path": [script.settings["plugin_path"]],
        "api_keys": [{"key": "admin-key", "admin": True}, {"key": "user-key"}],
        "cluster_secret_file": write_secret(folder / "secret"),
        "state_dir": folder / "state",
    }
    file = folder / "tenon.yaml"
    file.write_text(json.dumps(config, default=str))

    with Daemon(script.tenon, "-c", file, env=script.env, threads=1, drafters="[]") as daemon:
        file.write_text(json.dumps(config | {"peers": [daemon.url]}, default=str))
        with Connection(daemon.url) as connection:
            assert send(daemon, connection, {"request": "POST /admin/reload"}, {}).status == 200
        yield daemon, speaker


def send(daemon, connection, sample, body):
    method, path = sample["request"].split()
    headers = {"x-api-key": "admin-key"} | sample.get("headers", {})
    if body is not None:
        text = json.dumps(body).replace("OWN_URL", daemon.url)
        body = text.replace("LONG_TEXT", "a" * CONTEXT).encode()
    return connection.request(path, body, method, headers=headers)


def read_stream(reply, is_endless):
    frame = {}
    while line := reply.readline():
        name, _, value = line.rstrip(b"\n").partition(b": ")
        if name and not name.startswith(b":"):
            is_json = name == b"data" and value != b"[DONE]"
            frame[name.decode()] = strict_json(value) if is_json else value.decode()
        elif frame:
            yield frame
            if is_endless:
                return
            frame = {}


def read_reply(reply, sample):
    """In the form of a sample."""
    found = {"status": reply.status, "reply_headers": dict(reply.headers)}
    if reply.headers["Content-Type"] == "text/event-stream":
        found["stream"] = list(read_stream(reply, "/admin/events" in sample["request"]))
    elif reply.headers["Content-Type"] == "application/json":
        found["reply"] = reply.json()
    return found


def list_members(value, path="", key=""):
    """Each one's path and JSON type, and its value if that is a code. Of a null, only the path."""
    members = {path}
    if isinstance(value, dict):
        for name, member in value.items():
            members |= list_members(member, f"{path}.{name}", name)
    elif isinstance(value, list):
        for item in value:
            members |= list_members(item, f"{path}[{label(item)}]")
    elif (key in CODES and isinstance(value, str)) or value == "[DONE]":
        members.add(f"{path} = {value}")

    if value is not None:
        members.add(f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}")
    return members


def label(item):
    """What tells the items of a list apart, where they are of several shapes."""
    return item.get("event", item.get("type", "")) if isinstance(item, dict) else ""


def spoil(value, path=""):
    """For each member at any depth: its path, and the whole with WRONG in its place."""
    if isinstance(value, list):
        for i, item in enumerate(value):
            for inner, spoilt in spoil(item, f"{path}{i}."):
                yield inner, [*value[:i], spoilt, *value[i + 1 :]]
    elif isinstance(value, dict):
        for key, member in value.items():
            yield path + key, value | {key: WRONG}
            for inner, spoilt in [] if key in OPAQUE else spoil(member, f"{path}{key}."):
                yield inner, value | {key: spoilt}


def list_unchecked(daemon, sample):
    """Unknown fields are ignored, so it takes a refusal to show that one is still read."""
    for path, body in spoil(sample.get("body")):
        with Connection(daemon.url) as connection:
            if send(daemon, connection, sample, body).status != 400:
                yield path


def play(daemon, speaker, samples):
    """Yields each sample that has a reply, and what it would be if it were recorded now."""
    with ExitStack() as running:
        for sample in samples:
            speaker.will_say(sample.get("says", "Hi"), *sample.get("script", "").split())
            if "status" not in sample:
                connection = running.enter_context(Connection(daemon.url))
                assert send(daemon, connection, sample, sample["body"]).status == 200
                continue

            is_plain = sample["status"] == 200 and "script" not in sample
            unchecked = list(list_unchecked(daemon, sample)) if is_plain else []
            with Connection(daemon.url) as connection:
                reply = send(daemon, connection, sample, sample.get("body"))
                yield sample, read_reply(reply, sample) | {"unchecked": unchecked}


def list_losses(sample, found):
    if found["status"] != sample["status"]:
        return [f"status {found['status']}: {found.get('reply')}"]

    promised = {key: sample[key] for key in ("reply_headers", "reply", "stream") if key in sample}
    unread = set(found["unchecked"]) - set(sample.get("unchecked", []))
    lost = list_members(promised) - list_members(found)
    return sorted(lost) + [f"{path} is not read" for path in sorted(unread)]


def read_samples(name):
    return yaml.safe_load((SAMPLES / f"{name}.yaml").read_text())


NAMES = sorted(path.stem for path in SAMPLES.glob("*.yaml"))


@pytest.mark.parametrize("name", NAMES)
def test_each_field_is_read_and_each_reply_has_its_members(script, small_model, tmp_path, name):
    with serving(script, small_model, tmp_path) as (daemon, speaker):
        losses = [
            f"{sample['name']}: {loss}"
            for sample, found in play(daemon, speaker, read_samples(name))
            for loss in list_losses(sample, found)
        ]
    assert losses == []


def test_each_route_and_each_field_of_a_plugin_has_a_sample():
    samples = [sample for name in NAMES for sample in read_samples(name)]
    routes = (SAMPLES.parent / "names/routes.txt").read_text().splitlines()
    assert set(routes) <= {sample["request"].split("?")[0] for sample in samples}

    plugins = (SAMPLES.parent / "outputs/plugins.jsonl").read_text().splitlines()
    fields = {field for line in plugins for field in json.loads(line).get("fields", [])}
    taken = [sample.get("body", {}) for sample in samples if sample.get("status") == 200]
    assert fields <= set().union(*taken)
