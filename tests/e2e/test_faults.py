"""One allocation or I/O call fails, in the front or in an engine, while the daemon is at work.

The client gets the usual answer, or an error that names the cause, or a connection that breaks
before the reply is whole. Its next request gets the usual answer, and nothing leaks.
"""

import json
import re
import resource
import time
from functools import partial
from pathlib import Path

import pytest
from api_client import CHAT, COMPLETIONS, MESSAGES, RESPONSES, user
from api_models import STYLES, Model
from fault_sweep import (
    GREETING,
    SAMPLED,
    TINY,
    Sweep,
    ask,
    command,
    judge,
    nothing,
    posting,
    restart_engine,
)

from support.adapters import write_peft
from support.random_models import write_folder, write_gguf


@pytest.fixture
def sweep(tenon, tmp_path, request):
    return Sweep(tenon, tmp_path, request.node.name)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """Each optional file of the folder changes the answer."""
    root = tmp_path_factory.mktemp("models")
    folder = write_folder("llama", root / "folder", **TINY)
    (folder / "generation_config.json").write_text('{"do_sample": true, "top_k": 2}')
    (folder / "chat_template.jinja").write_text("{{ messages[0].content | upper }}")
    return {"safetensors": folder, "gguf": write_gguf("llama", root / "m.gguf", "Q8_0", **TINY)}


def test_while_the_daemon_starts(sweep, models):
    sweep.configure({"source": models["gguf"], "load": "demand"}, state_dir=sweep.folder / "state")
    sweep.run_starts()


@pytest.mark.parametrize("process", ["front", "engine"])
@pytest.mark.parametrize("kind", ["safetensors", "gguf"])
def test_while_a_model_loads(sweep, models, kind, process):
    sweep.configure({"source": models[kind]}, state_dir=sweep.folder / "state")
    sweep.run(
        [getattr(sweep.faults, process)],
        posting(CHAT, GREETING),
        command("unload"),
        command("load"),
    )


SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "array"}},
    "required": ["city"],
}
TOOL = {"name": "weather", "description": "Tells the weather in a city."}
ARGUMENTS = {"city": "Å", "days": [1]}
PAST_CALL = {"name": "weather", "arguments": json.dumps(ARGUMENTS)}

CHAT_BODY = {
    "messages": [
        *user([{"type": "text", "text": "And what of the weather?"}]),
        {"role": "assistant", "tool_calls": [{"id": "a", "function": PAST_CALL}]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain."},
    ],
    "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
    "logit_bias": {"5": 1},
    "return_token_ids": True,
}
RESPONSES_BODY = {
    "instructions": "Be brief.",
    "input": [
        *user("And what of the weather?"),
        {"type": "function_call", "call_id": "a", **PAST_CALL},
        {"type": "function_call_output", "call_id": "a", "output": "Rain."},
    ],
    "tools": [{"type": "function", "parameters": SCHEMA, **TOOL}],
}
MESSAGES_BODY = {
    "system": "Be brief.",
    "max_tokens": 200,
    "messages": [
        *user("And what of the weather?"),
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "a", "name": "weather", "input": ARGUMENTS}],
        },
        *user([{"type": "tool_result", "tool_use_id": "a", "content": "Rain."}]),
    ],
    "tools": [TOOL | {"input_schema": SCHEMA}],
}
COMPLETIONS_BODY = {"prompt": ["One", "Two"], "echo": True, "logprobs": 2, "stop": "m.", "n": 2}
STREAM = {"stream": True}

DIALOGUES = {
    "chat": ("xml", CHAT, CHAT_BODY),
    "chat stream": ("hermes", CHAT, CHAT_BODY | STREAM | {"tool_choice": "required"}),
    "responses stream": ("hermes", RESPONSES, RESPONSES_BODY | STREAM),
    "messages": ("hermes", MESSAGES, MESSAGES_BODY),
    "messages stream": ("xml", MESSAGES, MESSAGES_BODY | STREAM),
    "completions": ("hermes", COMPLETIONS, COMPLETIONS_BODY),
    "tokenize": ("hermes", "/tokenize", {"prompt": "Hello", "return_token_strs": True}),
}


@pytest.mark.parametrize("name", DIALOGUES)
def test_in_the_front_during_a_request(sweep, script, name):
    style, path, body = DIALOGUES[name]
    model = Model(script, sweep.folder / "m", STYLES[style], context=1024)
    model.will_answer(calls=[("weather", ARGUMENTS)])

    sweep.env = script.env | sweep.faults.env
    sweep.configure(
        model.config | {"backend": "scripted", "drafters": []},
        plugin_path=[script.settings["plugin_path"]],
    )
    sweep.run([sweep.faults.front], posting(path, body | {"temperature": 0}))


PENALTIES = {"presence_penalty": 1, "dry_multiplier": 1, "logit_bias": {"5": 1}}
CONSTRAINT = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
WORK = {
    "choices": GREETING | PENALTIES | {"n": 2, "top_logprobs": 2, "stop": ["never"]},
    "beams": GREETING | {"use_beam_search": True, "n": 2},
    "grammar": GREETING | {"response_format": CONSTRAINT, "max_tokens": 12, "ignore_eos": False},
}


@pytest.mark.parametrize("name", WORK)
def test_in_the_engine_during_a_request(sweep, models, name):
    """Only a new engine compiles a grammar again."""
    sweep.configure({"source": models["gguf"]})
    prepare = restart_engine if name == "grammar" else nothing
    sweep.run([sweep.faults.engine], posting(CHAT, WORK[name]), prepare)


def test_while_pages_go_to_disk_and_come_back(sweep, models):
    def complete(first_id):
        prompt = list(range(first_id, first_id + 130))
        return posting(COMPLETIONS, {"prompt": prompt, "logprobs": 1, **SAMPLED})

    def push_out_with_new_pages(daemon):
        body = {"prompt": [1] * 130, "max_tokens": 1, "cache_salt": str(time.monotonic_ns())}
        assert ask(daemon.url, COMPLETIONS, body)[0] == 200

    sweep.configure({"source": models["gguf"], "kv_tokens": 160}, state_dir=sweep.folder / "state")
    sweep.run([sweep.faults.engine], complete(0), push_out_with_new_pages)
    assert len(list(sweep.folder.glob("state/kv/*/*.kv"))) > 8


def test_while_the_configuration_is_reloaded(sweep, models):
    def reload(daemon):
        """A failure may make it replace the engine, which no client sees."""
        status, reply = ask(daemon.url, "/admin/reload", {})
        return ask(daemon.url, CHAT, GREETING) if status == 200 else (status, reply)

    sweep.configure({"source": models["gguf"]})
    sweep.run([sweep.faults.front], reload, statuses=(400, 500, 503))


@pytest.mark.parametrize("process", ["front", "engine"])
def test_while_an_adapter_loads(sweep, process):
    """With one slot, each of the two takes the other's place."""
    names = ["one", "two"]
    modules = ["q_proj"]
    adapters = [
        {"name": n, "source": write_peft("llama", sweep.folder / n, n, target_modules=modules)}
        for n in names
    ]
    model = write_gguf("llama", sweep.folder / "m.gguf", "Q8_0")

    sweep.configure({"source": model, "adapters": adapters, "adapter_slots": 1})
    attempt, before = (posting(CHAT, GREETING | {"adapter": name}) for name in names)
    sweep.run([getattr(sweep.faults, process)], attempt, before)


def test_the_front_outlives_a_real_lack_of_memory(sweep, models):
    """Under a limit on its address space, each of these bodies runs out in another place."""
    if b"__asan_init" in (program := sweep.tenon.read_bytes()) or b"__tsan_init" in program:
        pytest.skip("a sanitizer has its address space from the start")

    fillers = ["x" * (30 << 20), "x" * (6 << 20), [{}] * 1000000, [10**18] * 1000000]
    sweep.env["MALLOC_ARENA_MAX"] = "1"  # or threads have 64 MiB each in hand
    sweep.configure({"source": models["gguf"]})

    with sweep.serve() as daemon:
        usual = ask(daemon.url, CHAT, GREETING)
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        limit = (int(re.search(r"VmSize:\s*(\d+)", status)[1]) << 10) + (16 << 20)
        resource.prlimit(daemon.process.pid, resource.RLIMIT_AS, (limit, limit))

        for filler in fillers:
            attempt = posting(CHAT, GREETING | {"filler": filler})
            assert judge(partial(attempt, daemon), usual, [503]) != "answered"
            assert ask(daemon.url, CHAT, GREETING) == usual
