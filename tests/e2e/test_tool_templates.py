"""Tools and efforts under the chat templates that models ship with."""

import json

import jinja2.ext
import jinja2.sandbox
import jsonschema
import pytest
from api_agents import AGENTS
from api_client import CHAT, post, user
from api_models import Model, Style, serve

from support.daemon import Daemon

CITY = {"enum": ["Oslo", "Köln"], "type": "string", "description": "Where."}
DAYS = {"type": "integer", "minimum": 1, "maximum": 9, "description": "How long."}
PARAMETERS = {"type": "object", "properties": {"city": CITY, "days": DAYS}}
PARAMETERS |= {"required": ["city", "days"], "additionalProperties": False}
WEATHER = {"name": "weather", "description": "Gives a forecast.", "parameters": PARAMETERS}
CALL = ("weather", {"city": "Oslo", "days": 2})

CALLERS = [
    "Bielik-11B-v3.0-Instruct",
    "MiMo-VL",
    "NVIDIA-Nemotron-3-Nano-30B-A3B-BF16",
    "NousResearch-Hermes-2-Pro-Llama-3-8B-tool_use",
    "NousResearch-Hermes-3-Llama-3.1-8B-tool_use",
    "Qwen-Qwen2.5-7B-Instruct",
    "Qwen-Qwen3-0.6B",
    "Qwen3-Coder",
    "Qwen3.5-4B",
    "Reka-Edge",
    "meta-llama-Llama-3.1-8B-Instruct",
    "meta-llama-Llama-3.2-3B-Instruct",
    "meta-llama-Llama-3.3-70B-Instruct",
    "mistralai-Ministral-3-14B-Reasoning-2512",
    "mistralai-Mistral-Nemo-Instruct-2407",
    "unsloth-mistral-Devstral-Small-2507",
]
EFFORTS = ["none", "minimal", "low", "medium", "high", "xhigh", "max", "tremendous"]


@pytest.fixture(scope="module")
def templates(data_file):
    rows = map(json.loads, data_file("chat-templates.jsonl").read_text().splitlines())
    return {row["model"]: row["chat_template"] for row in rows}


@pytest.fixture
def serve_template(script, tmp_path):
    def start(source):
        model = Model(script, tmp_path / "m", Style(source, None))
        return model, serve(script, tmp_path, [model])

    return start


def written_call(source):
    """What jinja2 makes of a call, after the prompt for it, is what the model learnt to write."""
    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(value, **options)
    template = environment.from_string(source, {"strftime_now": lambda _: "today"})

    call = {"id": "123456789", "type": "function"}
    call["function"] = {"name": CALL[0], "arguments": CALL[1]}
    text = template.render(
        messages=[*user("MARK"), {"role": "assistant", "content": "", "tool_calls": [call]}],
        tools=[{"type": "function", "function": WEATHER}],
        bos_token="",
        eos_token="<|im_end|>",
    ).rpartition("MARK")[2]
    return text[
        min(text.find(s) for s in ("<tool_call>", "[TOOL_CALLS]", '{"name"') if s in text) :
    ]


@pytest.mark.parametrize("name", CALLERS)
def test_a_call_as_the_template_writes_it_is_read_back(serve_template, templates, name):
    model, daemon = serve_template(templates[name])
    with daemon:
        for kind in AGENTS:
            agent = kind(daemon, tools=[WEATHER, {"name": "now"}]).say("Well?")
            with agent.client:
                model.will_say(written_call(templates[name]))
                turn = agent.ask()
                assert (turn.calls, turn.end) == ([CALL], "calls")

                # Agents put a reminder after a result.
                model.will_say("Rain.")
                last = agent.go_on(turn, "Wet").say("Be brief.").ask()
                assert last.reasoning + last.text == "Rain."


@pytest.mark.interop
@pytest.mark.parametrize("name", CALLERS)
def test_a_history_of_calls_has_the_ids_that_transformers_gives(serve_template, templates, name):
    from transformers import AutoTokenizer

    call = {"id": "123456789", "type": "function"}
    call["function"] = {"name": CALL[0], "arguments": CALL[1]}
    tools = [{"type": "function", "function": WEATHER}]
    messages = [
        {"role": "system", "content": "Be brief."},
        *user("Well?"),
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": call["id"], "content": "Wet"},
    ]

    model, daemon = serve_template(templates[name])
    with daemon:
        ours = post(daemon, CHAT + "/render", messages=messages, tools=tools)["token_ids"]

    theirs = AutoTokenizer.from_pretrained(model.config["source"]).apply_chat_template(
        messages, tools, chat_template=templates[name], add_generation_prompt=True
    )
    assert ours == theirs["input_ids"]


@pytest.mark.parametrize("name", ["GLM-4.6", "google-gemma-2-2b-it", "openai-gpt-oss-120b"])
def test_tools_are_refused_where_calls_could_not_be_read(serve_template, templates, name):
    tools = [{"type": "function", "function": WEATHER}]
    with serve_template(templates[name])[1] as daemon:
        status, reply = daemon.request(CHAT, {"messages": user("?"), "tools": tools})
    assert (status, reply["error"]["code"]) == (400, "unsupported_parameter")


def test_each_effort_becomes_the_nearest_that_the_template_takes(serve_template):
    source = (
        "{% set effort = reasoning_effort | default('low') %}"
        "{% if effort not in ['low', 'high', 'max'] %}{{ raise_exception('no such effort') }}"
        "{% elif messages | length > 1 %}{{ raise_exception('one only') }}"
        "{% endif %}{{ effort }}"
    )
    with serve_template(source)[1] as daemon:
        prompts = [
            post(daemon, CHAT + "/render", messages=user("?"), reasoning_effort=effort)["prompt"]
            for effort in EFFORTS
        ]
        request = {"messages": [*user("?"), {"role": "assistant"}], "reasoning_effort": "low"}
        status, reply = daemon.request(CHAT, request)

    assert prompts == ["low", "low", "low", "high", "high", "high", "max", "high"]
    assert status == 400 and "one only" in reply["error"]["message"]


@pytest.mark.parametrize("name", ["openai-gpt-oss-120b", "deepseek-ai-DeepSeek-V4", "Qwen3.5-4B"])
def test_no_effort_is_refused(serve_template, templates, name):
    with serve_template(templates[name])[1] as daemon:
        for effort in EFFORTS:
            assert post(daemon, "/tokenize", messages=user("?"), reasoning_effort=effort)["count"]


def test_a_real_model_goes_through_a_loop_of_forced_calls(
    tenon, any_real_model, templates, tmp_path
):
    """SmolLM2 never learnt to call, so this is the grammar's doing."""

    def run_loop(agent):
        with agent.client:
            turns = [agent.say("What is the weather in Oslo?").ask("weather", max_tokens=80)]
            agent.go_on(turns[0], "Rain").say("And in Köln?")
            turns.append(agent.ask("required", parallel=False, max_tokens=80))
            turns.append(agent.go_on(turns[1], "Sun").ask(max_tokens=8))

        for turn in turns[:2]:
            [(name, arguments)] = turn.calls
            assert (name, turn.end) == ("weather", "calls")
            jsonschema.validate(arguments, PARAMETERS)

        assert turns[1].n_cached > turns[0].n_prompt - 32
        assert turns[2].n_cached > turns[1].n_prompt - 32
        return turns

    (tmp_path / "template").write_text(templates["Qwen-Qwen2.5-7B-Instruct"])
    settings = {"chat_template": tmp_path / "template", "context": 1024, "quantize": "q8_0"}
    with Daemon(tenon, any_real_model, threads=1, **settings) as daemon:
        chat, responses, messages = (run_loop(kind(daemon, tools=[WEATHER])) for kind in AGENTS)
    assert chat == responses == messages
