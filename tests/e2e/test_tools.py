"""Tools and reasoning in every wire format and tool format, with a scripted model."""

import json
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from api_agents import AGENTS, Chat, Messages, Responses, Turn
from api_client import CHAT, COMPLETIONS, MESSAGES, RESPONSES, events, post, stream, user
from api_models import CONTEXT, STYLES, Model, serve
from api_schemas import Schemas

from support.streams import Stream


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": "", "parameters": parameters | CLOSED}


CLOSED = {"additionalProperties": False}
STRING = {"type": "string"}
UNIQUE = {"type": "array", "uniqueItems": True}
WEATHER = tool("weather", city={"enum": ["Oslo", "Köln"]}, days={"type": "integer", "maximum": 9})
EDIT = tool("edit", old=STRING, id=STRING)
TOOLS = [WEATHER, EDIT, {"name": "now"}]
OSLO, KOLN = ("weather", {"city": "Oslo", "days": 2}), ("weather", {"city": "Köln", "days": 3})

each_agent = pytest.mark.parametrize("kind", AGENTS)
each_style = pytest.mark.parametrize("style", STYLES)
each_thinker = pytest.mark.parametrize("style", [name for name in STYLES if STYLES[name].think])


@pytest.fixture(scope="module")
def models(module_script, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tools")
    return {name: Model(module_script, folder / name, style) for name, style in STYLES.items()}


@pytest.fixture(scope="module")
def daemon(module_script, models, tmp_path_factory):
    with serve(module_script, tmp_path_factory.mktemp("config"), models.values()) as daemon:
        yield daemon


@pytest.fixture
def agent(daemon):
    """Makes one that has asked a question."""
    made = []

    def make(kind, style, tools=TOOLS, schemas=None):
        made.append(kind(daemon, style, tools, schemas))
        return made[-1].say("Well?")

    yield make
    for each in made:
        each.client.close()


def run_loop(agent, model):
    calls = [OSLO, KOLN] if model.style.is_parallel else [OSLO]
    text = "One moment." if model.style.is_parallel else ""

    thought = model.will_answer("Two\ncities.", text, calls)
    first = agent.ask()
    assert first == Turn(thought, text, calls, "calls")

    thought = model.will_answer(calls=[("now", {})])
    second = agent.go_on(first, *["Rain"] * len(calls)).ask()
    assert second == Turn(thought, "", [("now", {})], "calls")

    thought = model.will_answer(text="Take a ☂.")
    third = agent.go_on(second, "Noon").ask()
    assert third == Turn(thought, "Take a ☂.")

    # All of the prompt before is cached, but for the opening of its answer and part of a page.
    assert second.n_cached > first.n_prompt - 32 and third.n_cached > second.n_prompt - 32
    return [turn.n_prompt for turn in (first, second, third)]


@each_style
def test_a_loop_of_calls_is_the_same_in_each_wire_format(agent, models, style):
    chat, responses, messages = (run_loop(agent(kind, style), models[style]) for kind in AGENTS)
    assert chat == responses == messages


@pytest.mark.parametrize("kind", [Chat, Responses])
def test_every_reply_and_event_fits_the_published_schemas(agent, models, data_file, kind):
    schemas, model = Schemas(data_file("openai-schemas.json")), models["hermes"]
    run_loop(agent(kind, "hermes", schemas=schemas), model)

    model.will_answer(calls=[OSLO])
    assert agent(kind, "hermes", schemas=schemas).ask("weather", max_tokens=50).end == "length"
    model.will_answer(text="7")
    assert agent(kind, "hermes", [], schemas).ask(schema={"type": "integer"}).text == "7"
    assert schemas.n_checked > 100


@each_style
@pytest.mark.parametrize(
    "call",
    [("wether", OSLO[1]), ("weather", {"city": "Bonn", "days": 2}), ("weather", {"town": "Oslo"})],
    ids=["name", "value", "key"],
)
def test_a_call_that_the_model_opens_is_made_valid(agent, models, style, call):
    models[style].will_answer(calls=[call])
    turn = agent(Chat, style, [WEATHER]).ask(max_tokens=200, logit_bias=brevity(models[style]))

    assert turn.calls[0][0] == "weather"
    jsonschema.validate(turn.calls[0][1], WEATHER["parameters"])


def brevity(model):
    """Off its script a model has no preference, so this gives it one for ending things."""
    ids = [model.tokenizer.token_to_id("<|im_end|>"), *b'}]",']
    return {str(id): 10 - i for i, id in enumerate(ids)} | {"9": -5, "32": -5, "13": -5}


@each_style
@each_agent
def test_a_call_can_be_demanded_of_a_model_that_would_talk(agent, models, style, kind):
    thought = models[style].will_answer(text="No.")
    bias = {"logit_bias": brevity(models[style])}

    assert agent(kind, style).ask("now", **bias) == Turn(thought, "", [("now", {})], "calls")
    turn = agent(kind, style, [WEATHER]).ask("required", **bias)
    jsonschema.validate(turn.calls[0][1], WEATHER["parameters"])


@each_style
@each_agent
def test_parallel_calls_can_be_turned_off(agent, models, style, kind):
    models[style].will_answer(calls=[OSLO, KOLN])
    for choice in ("auto", "required"):
        turn = agent(kind, style).ask(choice, parallel=False, logit_bias=brevity(models[style]))
        assert (turn.calls, turn.end) == ([OSLO], "calls")


@pytest.mark.parametrize("style", [name for name in STYLES if STYLES[name].is_parallel])
@pytest.mark.parametrize("choice", ["auto", "required"])
def test_max_tool_calls_caps_the_calls_of_a_response(agent, models, style, choice):
    calls = [OSLO, KOLN, OSLO]
    models[style].will_answer(calls=calls)

    for cap in (1, 2, 3, 2**31 - 1):
        fields = {"max_tool_calls": cap, "logit_bias": brevity(models[style])}
        turn = agent(Responses, style).ask(choice, **fields)
        assert (turn.calls, turn.end) == (calls[:cap], "calls")


def test_max_tool_calls_of_0_allows_no_call(daemon, models):
    models["hermes"].will_answer(calls=[OSLO])
    ask = {"model": "hermes", "input": "?", "tools": [{"type": "function"} | WEATHER]}
    ask |= {"max_tool_calls": 0, "truncation": "disabled"}

    reply = post(daemon, RESPONSES, **ask)
    assert [item["type"] for item in reply["output"]] == ["reasoning", "message"]
    assert reply["max_tool_calls"] == 0

    status, reply = daemon.request(RESPONSES, ask | {"tool_choice": "required"})
    assert (status, reply["error"]["param"]) == (400, "max_tool_calls")


def test_only_allowed_tools_are_called_though_all_are_in_the_prompt(agent, models):
    models["hermes"].will_answer(calls=[OSLO])
    now = {"type": "function", "name": "now"}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [now]}

    turn = agent(Responses, "hermes").ask(tool_choice=allowed, logit_bias=brevity(models["hermes"]))
    assert {name for name, _ in turn.calls} == {"now"}
    assert turn.n_prompt == agent(Responses, "hermes").ask().n_prompt


@pytest.mark.parametrize("style", ["hermes", "xml"])
def test_a_custom_tool_is_held_to_its_regular_expression(daemon, models, style):
    models[style].will_answer(calls=[("pick", {"input": "abx"})])
    grammar = {"type": "grammar", "syntax": "regex", "definition": "abc|d"}
    request = {"model": style, "input": "?", "temperature": 0, "max_output_tokens": 200}
    request["tools"] = [{"type": "custom", "name": "pick", "format": grammar}]

    reply = post(daemon, RESPONSES, **request, logit_bias=brevity(models[style]))
    assert reply["output"][1]["input"] == "abc"


@each_agent
def test_with_no_calls_allowed_the_tools_stay_out_of_the_prompt(agent, models, kind):
    models["hermes"].will_answer(text="No.")
    assert agent(kind, "hermes").ask("none").n_prompt == agent(kind, "hermes", []).ask().n_prompt


@each_style
def test_text_that_looks_like_json_is_not_a_call(agent, models, style):
    text = 'Use {"name": "weather", "parameters": {}} \n'
    thought = models[style].will_answer(text=text)
    assert agent(Chat, style).ask() == Turn(thought, text)


@each_style
@each_agent
def test_string_arguments_arrive_unchanged(agent, models, style, kind):
    calls = [("edit", {"old": "\t  y = 2\n\n", "id": "007"})]
    calls += [("edit", {"old": '"}</tool_call>\\ \u2028🦩', "id": "7"})]
    for call in calls:
        models[style].will_answer(calls=[call])
        assert agent(kind, style).ask().calls == [call]


def test_bare_values_get_the_types_of_their_schemas(agent, models):
    schemas = {"point": {"$ref": "#/$defs/point"}, "on": {"type": "boolean"}, "any": {}}
    schemas |= {"note": {"anyOf": [STRING, {"type": "null"}]}, "code": {"$ref": "#/$defs/code"}}
    plot = tool("plot", **schemas)
    plot["parameters"]["$defs"] = {"point": {"type": "array"}, "code": {"enum": ["1", "2"]}}
    plot["parameters"]["required"] = ["point"]

    for arguments in [
        {"point": [1, "a"], "on": True, "any": {"a": 1}, "note": None, "code": "2"},
        {"point": [], "any": "text", "note": "12"},
    ]:
        models["xml"].will_answer(calls=[("plot", arguments)])
        assert agent(Chat, "xml", [plot]).ask().calls == [("plot", arguments)]


def test_arguments_stream_as_they_form(daemon, models):
    for style in ("hermes", "xml"):
        models[style].will_answer(calls=[("edit", {"old": "x" * 20, "id": ""}), ("now", {})])
        tools = [{"type": "function", "function": tool} for tool in TOOLS]
        chunks = stream(daemon, CHAT, model=style, messages=user("?"), tools=tools, temperature=0)
        calls = [c for chunk in chunks for c in chunk["choices"][0]["delta"].get("tool_calls", [])]

        assert [call["function"]["arguments"] for call in calls].count("x") == 20
        assert [(c["index"], c["function"]["name"]) for c in calls if "id" in c] == [
            (0, "edit"),
            (1, "now"),
        ]
        assert "".join(c["function"]["arguments"] for c in calls if c["index"] == 1) == "{}"


@each_thinker
@each_agent
def test_a_call_inside_reasoning_ends_it(agent, models, style, kind):
    model = models[style]
    model.will_say(model.style.think[0] + "I will look.\n" + model.style.write_calls([OSLO]))
    assert agent(kind, style).ask() == Turn("I will look.", "", [OSLO], "calls")


@each_style
@each_agent
def test_a_call_that_was_cut_can_be_replayed(agent, models, style, kind):
    models[style].will_answer(calls=[("edit", {"old": "x" * 200, "id": "1"})])
    asker = agent(kind, style)
    turn = asker.ask(max_tokens=100)
    assert (turn.end, turn.calls[0][0]) == ("length", "edit")

    models[style].will_answer(text="Sorry.")
    assert asker.go_on(turn, "Bad JSON").ask().text == "Sorry."


@each_thinker
def test_a_stop_string_that_never_occurs_leaves_the_split_alone(daemon, models, style):
    models[style].will_answer("Let me see.", "Yes, it is.")
    request = {"model": style, "messages": user("?"), "temperature": 0}
    end = "" if style == "mistral" else models[style].style.think[1]

    plain = post(daemon, CHAT, **request)
    held = post(daemon, CHAT, **request, stop=f"me see.{end}Yes, it is not")
    assert held["choices"] == plain["choices"]
    assert plain["choices"][0]["message"]["reasoning_content"] == "Let me see."
    assert plain["choices"][0]["message"]["content"] == "Yes, it is."

    counts = [r["usage"]["completion_tokens_details"]["reasoning_tokens"] for r in (plain, held)]
    assert 0 < counts[0] == counts[1] < plain["usage"]["completion_tokens"]


@each_thinker
@each_agent
def test_a_schema_binds_the_content_and_not_the_reasoning(agent, models, style, kind):
    schema = {"enum": ["yes", "no"]}
    models[style].will_answer("Maybe, or not.", '"no"')
    assert agent(kind, style, []).ask(schema=schema) == Turn("Maybe, or not.", '"no"')

    models[style].will_answer("Maybe.", "Maybe.")
    turn = agent(kind, style, []).ask(schema=schema, logit_bias=brevity(models[style]))
    assert (turn.reasoning, json.loads(turn.text)) in [("Maybe.", "yes"), ("Maybe.", "no")]


@pytest.mark.parametrize("style", ["hermes", "xml"])
def test_thinking_is_turned_off_in_each_wire_format(agent, models, style):
    models[style].will_say('"yes"')
    options = {"schema": {"enum": ["yes", "no"]}}
    messages = agent(Messages, style, [])
    messages.thinking = False

    turns = [
        agent(Chat, style, []).ask(**options, chat_template_kwargs={"enable_thinking": False}),
        agent(Chat, style, []).ask(**options, reasoning_effort="none"),
        agent(Responses, style, []).ask(**options, reasoning={"effort": "none"}),
        messages.ask(**options),
    ]
    assert turns == [Turn(text='"yes"')] * 4
    assert len({turn.n_prompt for turn in turns}) == 1


@each_style
def test_with_tools_and_a_schema_an_answer_is_either(agent, models, style):
    models[style].will_answer(calls=[OSLO])
    assert agent(Chat, style).ask(schema={"type": "integer"}).calls == [OSLO]
    models[style].will_answer(text="12")
    assert agent(Chat, style).ask(schema={"type": "integer"}).text == "12"


def test_a_budget_ends_the_thinking(daemon, models):
    models["hermes"].will_answer("x" * 200, "Done.")
    thinking = {"type": "enabled", "budget_tokens": 10}
    request = {"model": "hermes", "messages": user("?"), "max_tokens": 30, "temperature": 0}
    block = post(daemon, MESSAGES, **request, thinking=thinking)["content"][0]
    assert 5 <= block["thinking"].count("x") <= 10


@pytest.mark.parametrize("style", ["hermes", "xml"])
def test_many_tools_and_a_huge_limit_take_little_work_and_stall_no_stream(script, tmp_path, style):
    """Both are counted in steps. Unrolled, the limit alone would take more than is allowed here."""
    limit = 524288
    tools = [tool(f"t{i}", a=STRING) for i in range(199)]
    tools.append(tool("last", a=STRING | {"minLength": 2, "maxLength": limit}))
    request = {"messages": user("?"), "temperature": 0, "tool_choice": "required"}
    request["tools"] = [{"function": each | {"strict": True}} for each in tools]

    model = Model(script, tmp_path / style, STYLES[style])
    model.will_answer(calls=[("last", {"a": "bc"})])
    script.say(*script.path.read_text().split(), "delay=2")
    settings = {"processors": f"[{{plugin: grammar, max_compile_steps: {limit // 2}}}]"}
    other = Stream()

    with (
        serve(script, tmp_path, [model], draft_tokens=0, **settings) as daemon,
        ThreadPoolExecutor(1) as pool,
    ):
        running = pool.submit(other.run, daemon.url, [1], CONTEXT)
        try:
            assert other.begun.wait(120)
            reply = post(daemon, CHAT, **request)
            batches = script.batches()
            daemon.wait_until(lambda: len(other.arrivals) >= len(batches))
        finally:
            other.stop.set()
        running.result()

    [call] = reply["choices"][0]["message"]["tool_calls"]
    assert call["function"]["name"] == "last"
    assert json.loads(call["function"]["arguments"]) == {"a": "bc"}

    # Each row of the request was computed beside one of the stream.
    assert sum(n_rows - 1 for n_sequences, n_rows in batches if n_sequences == 2) == (
        reply["usage"]["total_tokens"] - 1
    )


def test_a_schema_that_cannot_be_enforced_is_refused_only_if_strict(daemon, models):
    models["hermes"].will_answer(calls=[("f", {"a": [1]})])
    odd = tool("f", a=UNIQUE)
    request = {"model": "hermes", "input": "?", "temperature": 0, "stream": True}

    status, reply = daemon.request(
        RESPONSES, request | {"tools": [odd | {"type": "function", "strict": True}]}
    )
    assert status == 400 and "uniqueItems" in reply["error"]["message"]
    *_, last = events(daemon, RESPONSES, **request, tools=[odd | {"type": "function"}])
    assert last["response"]["output"][-1]["arguments"] == '{"a": [1]}'


@pytest.mark.parametrize("rule", [{"anyOf": [{"required": ["a"]}]}, {"minProperties": 1}])
def test_a_strict_tool_in_the_xml_form_has_no_rule_skipped(daemon, models, rule):
    models["xml"].will_answer(calls=[("f", {})])
    odd = {"type": "function", "name": "f", "parameters": {"properties": {"a": STRING}} | rule}
    request = {"model": "xml", "input": "?", "temperature": 0}

    status, reply = daemon.request(RESPONSES, request | {"tools": [odd | {"strict": True}]})
    assert status == 400 and f"`{next(iter(rule))}`" in reply["error"]["message"]
    assert post(daemon, RESPONSES, **request, tools=[odd])["output"][-1]["arguments"] == "{}"


@each_style
def test_a_required_parameter_that_is_not_listed_has_the_type_of_the_rest(agent, models, style):
    parameters = {"type": "object", "required": ["n"], "additionalProperties": {"enum": [7]}}
    models[style].will_answer(calls=[("f", {"n": 8})])

    asker = agent(Chat, style, [{"name": "f", "parameters": parameters}])
    assert asker.ask(logit_bias=brevity(models[style])).calls[0] == ("f", {"n": 7})


def test_a_format_is_enforced_in_full_with_tools_as_without(daemon):
    shape = {"format": {"type": "json_schema", "name": "a", "schema": UNIQUE, "strict": False}}
    for tools in ([], [{"type": "function", "name": "now"}]):
        request = {"model": "hermes", "input": "?", "text": shape, "tools": tools}
        status, reply = daemon.request(RESPONSES, request)
        assert status == 400 and "uniqueItems" in reply["error"]["message"]


def test_a_suffix_is_filled_in_with_the_models_own_tokens(daemon, models):
    model = models["hermes"]
    model.will_say("b + c<|file_sep|>more")
    request = {"model": "hermes", "prompt": "a = ", "temperature": 0, "return_token_ids": True}

    [choice] = post(daemon, COMPLETIONS, **request, suffix="\nend")["choices"]
    prompt = "<|fim_prefix|>a = <|fim_suffix|>\nend<|fim_middle|>"
    assert choice["prompt_token_ids"] == model.tokenizer.encode(prompt).ids
    assert (choice["text"], choice["finish_reason"]) == ("b + c", "stop")

    [choice] = post(daemon, COMPLETIONS, **request, suffix="<|fim_middle|>")["choices"]
    assert choice["prompt_token_ids"].count(model.tokenizer.token_to_id("<|fim_middle|>")) == 1
    assert daemon.request("/tokenizer_info?model=hermes")[1]["model_max_length"] == CONTEXT
