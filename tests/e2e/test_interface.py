"""The keys and routes that scripts are written against, together in one daemon."""

import json

import pytest
from api_client import Connection, user

from support.adapters import write_peft
from support.cluster import write_secret
from support.daemon import Daemon

ADMIN, USER = "a-key-for-the-admin", "a-key-for-the-user"
CONFIGURATION = """
listen: 127.0.0.1:0
state_dir: state
plugin_path: []
api_keys:
  - {{name: admin, key: {admin}, admin: true}}
  - {{name: user, key_file: key, max_priority: high}}
peers: []
cluster_secret_file: secret
models:
  - name: chat
    source: {source}
    backend: auto
    quantize: q8_0
    chat_template: template.jinja
    threads: 1
    context: 256
    kv_tokens: 1024
    max_running: 2
    queue: 8
    drafters: [{{plugin: lookup}}]
    processors: [{{plugin: penalties, presence_penalty: 0.5}}]
    adapters: [{{name: a, source: adapter}}]
"""

CHAT = {"messages": user("Hi"), "max_tokens": 1}
TEXT = {"prompt": "Hi", "max_tokens": 1}
PRIORITIES = ["background", "normal", "high", "critical"]

# In order: a path, its body if it is a POST, and something that the reply says.
CALLS = [
    ("/v1/chat/completions", CHAT, '"chat.completion"'),
    *[("/v1/completions", TEXT | {"priority": p}, '"text_completion"') for p in PRIORITIES],
    ("/v1/responses", {"input": "Hi", "max_output_tokens": 1}, '"response"'),
    ("/v1/models", None, '"max_model_len":256'),
    ("/v1/messages", CHAT, '"stop_reason"'),
    ("/v1/messages/count_tokens", CHAT, '"input_tokens"'),
    ("/tokenize", TEXT, '"tokens"'),
    ("/detokenize", {"tokens": list(b"Hi")}, '"Hi"'),
    ("/tokenizer_info", None, '"vocab_size"'),
    ("/v1/chat/completions/render", CHAT, "[Hi]"),
    ("/v1/completions/render", TEXT, '"token_ids"'),
    ("/health", None, '"ready"'),
    ("/health/live", None, '"status"'),
    ("/metrics", None, "tenon_model_ready"),
    ("/", None, "<html"),
    ("/admin/status", None, '"chat"'),
    ("/admin/reload", {}, '"kept"'),
    ("/admin/adapters/load", {"name": "a", "slot": 1}, '"slot":1'),
    ("/admin/adapters/activate", {"name": "a"}, '"a"'),
    ("/admin/adapters/promote", {"name": "a"}, '"evicted"'),
    ("/admin/models/chat/unload", {}, '"unloaded"'),
    ("/admin/models/chat/load", {}, '"ready"'),
]


@pytest.fixture(scope="module")
def file(small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("interface")
    write_secret(folder / "secret")
    write_peft("llama", folder / "adapter")
    (folder / "key").write_text(USER)
    (folder / "template.jinja").write_text("[{{ messages[0].content }}]")
    (folder / "tenon.yaml").write_text(CONFIGURATION.format(admin=ADMIN, source=small_model))
    return folder / "tenon.yaml"


def test_every_route_answers_under_every_key_of_the_configuration(tenon, file):
    with Daemon(tenon, "-c", file) as daemon, Connection(daemon.url) as connection:
        for path, body, words in CALLS:
            key = ADMIN if path.startswith("/admin/") else USER
            reply = connection.request(path, body, headers={"x-api-key": key})
            text = reply.read().decode()
            assert (reply.status, words in text) == (200, True), (path, text)

        reply = connection.request("/admin/events?cursor=0", headers={"x-api-key": ADMIN})
        data = next(line for line in reply if line.startswith(b"data: "))
        event = json.loads(data.removeprefix(b"data: "))
        assert event["sequence"] == 1 and {"family", "kind"} <= event.keys()


@pytest.mark.parametrize(
    ("setting", "status"),
    [("state_dir=elsewhere", 0), ("queue=0", 0), ("backend=absent", 1), ("queues=0", 2)],
)
def test_set_takes_either_kind_of_key_and_the_status_tells_the_fault(cli, file, setting, status):
    assert cli("check", "-c", file, "--set", setting, cwd=file.parent).returncode == status
