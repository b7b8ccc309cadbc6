"""What the tests of recovery, reload and unloading share."""

import json
import os
import shutil
import signal
import threading
from collections import Counter
from contextlib import contextmanager, suppress

from api_client import COMPLETIONS, Connection

from support.daemon import Daemon
from support.random_models import write_folder

CONTEXT = 2048
SLOW = "delay=20"
LONG = 1500  # tokens, which outlast any test while the backend is SLOW
SHORT = {"prompt": "a", "max_tokens": 4, "seed": 1, "ignore_eos": True}

ENDINGS = ("_completed", "_failed", "_cancelled")
SESSION_ENDINGS = {"session_closed", "session_failed", "session_abandoned"}


def check_operations(events):
    """Each operation and each session that started has exactly one terminal event."""
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))

    operations = {}
    for event in events:
        assert "operation" in event or not event["kind"].endswith("_started"), event
        if "operation" in event:
            operations.setdefault(event["operation"], []).append(event)

    for first, *between, last in operations.values():
        assert first["kind"].endswith("_started"), first
        assert last["kind"].endswith(ENDINGS) and "duration_ms" in last, (first, last)
        assert not any("duration_ms" in event for event in between), first

    def sessions(kinds):
        return Counter((e["model"], e["session"]) for e in events if e["kind"] in kinds)

    assert sessions({"session_requested"}) == sessions(SESSION_ENDINGS)


class Reader(threading.Thread):
    """Reads one streamed completion as it comes."""

    def __init__(self, url, body):
        super().__init__(daemon=True)
        self.body = {"ignore_eos": True, "return_token_ids": True, "max_tokens": LONG} | body
        self.connection = Connection(url)
        self.reply = self.connection.request(COMPLETIONS, self.body | {"stream": True})
        self.text = ""
        self.tokens = []
        self.logprobs = []
        self.finish = None
        self.error = None
        self.start()

    def run(self):
        with self.connection:
            for event in self.reply.events():
                if event != "[DONE]":
                    self.take(event)

    def take(self, event):
        self.error = event.get("error")
        for choice in event.get("choices", []):
            self.text += choice["text"]
            self.logprobs += (choice["logprobs"] or {}).get("token_logprobs", [])
            self.tokens += choice["token_ids"]
            self.finish = choice["finish_reason"]

    def result(self):
        self.join(120)
        assert (self.error, self.finish) == (None, "length")
        return self.text, self.tokens, self.logprobs

    def failure(self):
        self.join(120)
        return self.error["message"]


def varied_requests(n, **fields):
    """Greedy and seeded, with and without strategies that keep state."""
    kinds = [
        {"temperature": 0},
        {"temperature": 1, "logprobs": 1},
        {"temperature": 0.8, "top_p": 0.9, "frequency_penalty": 0.5},
        {"temperature": 1.2, "stop": ["never said"], "repetition_penalty": 1.1},
    ]
    return [
        kinds[i % 4] | {"prompt": f"stream {i} " * (i + 1), "seed": i} | fields for i in range(n)
    ]


class Site:
    """A configuration file that can be rewritten, and the daemon that runs from it."""

    def __init__(self, tenon, folder):
        self.tenon = tenon
        self.folder = folder
        self.model = write_folder("llama", folder / "model", max_position_embeddings=CONTEXT)
        self.file = folder / "tenon.yaml"
        self.plugins = folder / "plugins"
        self.plugins.mkdir(mode=0o755)
        self.env = {**os.environ, "TENON_REAL_BACKEND": str(tenon.parent / "tenon-plugins/cpu.so")}
        self.daemon = None
        self.events = []  # once the daemon has stopped
        self.add_plugin("odd/troubled.so")

    def add_plugin(self, name, new_name=None):
        path = self.plugins / (new_name or os.path.basename(name))
        shutil.copy(self.tenon.parent / "test-plugins" / name, path)
        path.chmod(0o644)
        return path

    def trouble(self, *words):
        """See tests/abi/troubled.c."""
        draft = self.plugins / "draft"
        draft.write_text(" ".join(words))
        draft.replace(self.plugins / "troubled.so.troubles")

    def configure(self, *models, **top):
        """Each model is its keys, beside the usual ones."""
        usual = {"name": "m", "source": self.model, "backend": "troubled", "threads": 1}
        usual |= {"drafters": []}
        top = {"plugin_path": [self.plugins], "log_level": "debug", "log_format": "json"} | top
        top["models"] = [usual | model for model in models or [{}]]
        self.file.write_text(json.dumps(top, default=str))

    @contextmanager
    def serve(self, *models, wait=True, **top):
        self.configure(*models, **top)
        with Daemon(self.tenon, "-c", self.file, env=self.env, wait=wait) as self.daemon:
            yield self.daemon
            self.trouble()
            self.daemon.process.terminate()
            assert self.daemon.process.wait(60) == 0, self.daemon.log
            self.events = self.daemon.events
        check_operations(self.events)

    def admin(self, path):
        status, reply = self.daemon.request(f"/admin/{path}", {})
        assert status == 200, reply
        return reply

    def reload(self, *models, **top):
        """What it did to each model."""
        self.configure(*models, **top)
        return {model["name"]: model["change"] for model in self.admin("reload")["models"]}

    def refused_reload(self):
        status, reply = self.daemon.request("/admin/reload", {})
        assert status == 400, reply
        return reply["error"]["message"]

    def status(self, name="m"):
        models = self.daemon.request("/admin/status")[1]["models"]
        return next(model for model in models if model["name"] == name)

    def states(self):
        return {m["name"]: m["state"] for m in self.daemon.request("/health")[1]["models"]}

    def find(self, kind, **fields):
        fields["kind"] = kind
        return [event for event in self.daemon.events if fields.items() <= event.items()]

    def wait_for(self, kind, **fields):
        return self.daemon.wait_until(lambda: self.find(kind, **fields))[-1]

    def signal_engine(self, number=signal.SIGKILL):
        pid = self.daemon.wait_until(lambda: self.status()["pid"])
        with suppress(ProcessLookupError):
            os.kill(pid, number)
        self.daemon.wait_until(lambda: self.status()["pid"] != pid)

    def stream(self, requests):
        """Their readers, once each has had a token."""
        readers = [Reader(self.daemon.url, request) for request in requests]
        self.see_progress(readers)
        return readers

    def see_progress(self, readers):
        before = [len(reader.tokens) for reader in readers]

        def have_moved():
            assert all(reader.is_alive() for reader in readers), [r.error for r in readers]
            return all(len(r.tokens) > n for r, n in zip(readers, before, strict=True))

        self.daemon.wait_until(have_moved)

    def finish(self, readers):
        """Lets them run at full speed to their end."""
        self.trouble()
        return [reader.result() for reader in readers]

    def undisturbed(self, readers, model=None):
        """What the plain backend gives for the same requests."""
        with Daemon(self.tenon, model or self.model, threads=1, drafters="[]") as daemon:
            again = [Reader(daemon.url, reader.body) for reader in readers]
            return [reader.result() for reader in again]


def change_weights(folder):
    """Flips the signs of some values, and leaves every size as it is."""
    path = folder / "model.safetensors"
    data = bytearray(path.read_bytes())
    for i in range(len(data) // 8 * 4 + 3, len(data), 4):
        data[i] ^= 0x80
    path.write_bytes(data)
    return folder
