"""`tenon render` against Jinja2, set up as transformers sets it up."""

import json
import random
import re
from datetime import datetime
from functools import cache
from pathlib import Path

import pytest
from jinja2 import TemplateError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.sandbox import ImmutableSandboxedEnvironment

HERE = Path(__file__).parent


class Generation(Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return nodes.CallBlock(self.call_method("passthrough"), [], [], body)

    def passthrough(self, caller):
        return caller()


def refuse(message):
    raise TemplateError(message)


def to_json(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


JINJA = ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
)
JINJA.filters["tojson"] = to_json
JINJA.globals["raise_exception"] = refuse
JINJA.globals["strftime_now"] = lambda format: datetime.now().strftime(format)
compile_reference = cache(JINJA.from_string)


def reference(source, variables):
    """Jinja2's text, or what it raised."""
    try:
        return compile_reference(source).render(variables)
    except Exception as error:
        return error


@pytest.fixture
def render(cli, tmp_path):
    def run(source, variables=None):
        path = tmp_path / "template.jinja"
        path.write_bytes(source if isinstance(source, bytes) else source.encode())
        return cli("render", "--template", path, stdin=json.dumps(variables or {}).encode())

    return run


def is_clean_failure(result):
    """A sanitizer's report also ends with status 1."""
    error = result.stderr.decode()
    named = re.search(r"template\.jinja: line \d+: ", error) and "Sanitizer" not in error
    return result.returncode == 1 and result.stdout == b"" and bool(named)


def difference(render, source, variables):
    """None if we do as Jinja2 does."""
    expected = reference(source, variables)
    result = render(source, variables)

    if isinstance(expected, Exception):
        if is_clean_failure(result):
            return None
    # The date may have changed between the two.
    elif result.returncode == 0 and (
        result.stdout.decode() == expected or result.stdout.decode() == reference(source, variables)
    ):
        return None
    return f"Jinja2: {expected!r}\n  ours: {result.stdout.decode()!r} {result.stderr.decode()}"


def assert_all_agree(render, cases):
    """Each case is a label, a template and its variables."""
    found = [f"{label}\n{text}" for label, *case in cases if (text := difference(render, *case))]
    assert cases
    assert not found, f"{len(found)} of {len(cases)} differ:\n\n" + "\n".join(found[:40])


# Real templates.

WEATHER = {
    "name": "get_weather",
    "description": 'Météo d\'une ville: <b>"now"</b> & later.\nSecond line 🌦',
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "都市の名前", "default": "Zürich"},
            "unit": {"type": "string", "enum": ["°C", "°F"], "description": "Scale"},
            "days": {"type": "integer", "minimum": 1, "default": 3, "description": "How many"},
            "ratio": {"type": "number", "minimum": 0.1, "maximum": 1e21, "multipleOf": 2.5e-7},
        },
        "required": ["city"],
    },
}
SEARCH = {
    "name": "search",
    "description": "Searches.",
    "parameters": {
        "type": "object",
        "properties": {
            "terms": {"type": "array", "items": {"type": "string"}, "description": "Words"},
            "exact": {"type": "boolean", "default": False, "description": "As is"},
            "range": {
                "type": "object",
                "description": "Dates",
                "properties": {"from": {"type": "string", "nullable": True}},
                "additionalProperties": False,
            },
        },
        "required": [],
    },
}
UNIONS = {
    "name": "pick",
    "parameters": {
        "type": "object",
        "properties": {
            "id": {"type": ["string", "null"], "default": None},
            "items": {"oneOf": [{"type": "number"}, {"type": "array", "items": {}}]},
        },
    },
}
BARE = {"name": "now", "description": "", "parameters": {"type": "object", "properties": {}}}


def tools(*functions):
    return [{"type": "function", "function": function} for function in functions]


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(number, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def answer(number, name, content):
    return say("tool", content, tool_call_id=f"call0000{number}", name=name)


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


SYSTEM = say("system", "  Be brief.\n")
ASK = say("user", "Wie ist das Wetter in Zürich? 🌦 'a' \"b\" <c> \\ \t")
REPLY = say("assistant", " Sonnig.\u3000\n")
ONE_CALL = [call(1, "get_weather", {"city": "Zürich", "days": 2, "ratio": 0.1})]
TWO_CALLS = [
    *ONE_CALL,
    call(2, "search", {"terms": ["a'b", 'c"d\n'], "exact": True, "range": {"from": None}}),
]
RESULTS = [answer(1, "get_weather", '{"t": 21.5}'), answer(2, "search", "没有")]
CONVERSATIONS = {
    "one turn": [ASK],
    "system": [SYSTEM, ASK],
    "three turns": [SYSTEM, ASK, REPLY, say("user", "Danke"), REPLY, ASK],
    "ends with the assistant": [ASK, REPLY],
    "empty contents": [say("system", ""), say("user", ""), say("assistant", ""), ASK],
    "no messages": [],
    "late system": [ASK, REPLY, SYSTEM, ASK],
    "developer": [say("developer", "Rhyme."), ASK],
    "two users": [ASK, ASK],
    "unknown role": [ASK, say("critic", "Hm.")],
    "parts": [say("system", parts("A", "B")), say("user", parts("é", " z ")), REPLY, ASK],
    "image": [say("user", [{"type": "image"}, *parts("What is it?")])],
    "inline reasoning": [ASK, say("assistant", "<think>\nHm.\n</think>\n\nYes.")] * 2,
    "reasoning": [ASK, say("assistant", "Yes.", reasoning_content="\nHm.\n", thinking="Hm.")] * 2,
    "one call": [SYSTEM, ASK, say("assistant", "", tool_calls=ONE_CALL), RESULTS[0]],
    "two calls": [ASK, say("assistant", "Wait.", tool_calls=TWO_CALLS), *RESULTS, REPLY, ASK],
    "null content": [ASK, say("assistant", None, tool_calls=ONE_CALL), RESULTS[0], REPLY],
    "no content": [ASK, {"role": "assistant", "tool_calls": [call(1, "now", {})]}, RESULTS[0]],
    "arguments as text": [ASK, say("assistant", "", tool_calls=[call(1, "now", '{"a": 1}')])],
    "call after reasoning": [
        ASK,
        say("assistant", "", reasoning_content="Look.", thinking="Look.", tool_calls=ONE_CALL),
        answer(1, "get_weather", {"t": [1.0, None]}),
    ],
}
SETTINGS = {
    "no tools": {"tools": None, "add_generation_prompt": True},
    "no prompt": {"add_generation_prompt": False, "enable_thinking": True, "thinking": True},
    "tools": {"tools": tools(WEATHER, SEARCH), "add_generation_prompt": True},
    "odd tools": {
        "tools": tools(BARE, UNIONS),
        "add_generation_prompt": True,
        "enable_thinking": False,
        "reasoning_effort": "low",
        "documents": [{"title": "Tide", "text": "High at noon."}],
    },
}
UNDER_EVERY_SETTING = ("one turn", "three turns", "reasoning", "two calls")
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


def chat_cases(name, source):
    return [
        (f"{name}, {title}, {setting}", source, {"messages": messages, **TOKENS, **variables})
        for title, messages in CONVERSATIONS.items()
        for setting, variables in SETTINGS.items()
        if setting in ("no tools", "tools") or title in UNDER_EVERY_SETTING
    ]


@pytest.fixture(scope="module")
def templates(data_file):
    lines = data_file("chat-templates.jsonl").read_bytes().splitlines()
    return {entry["model"]: entry["chat_template"] for entry in map(json.loads, lines)}


def test_real_templates_render_as_in_jinja2(render, templates):
    for name, source in templates.items():
        cases = chat_cases(name, source)

        assert_all_agree(render, cases)
        assert any(isinstance(reference(*case), str) for _, *case in cases), name


def test_real_templates_take_long_conversations_and_many_tools(render, templates):
    turn = [say("user", "Größe? " * 100), say("assistant", "So groß. " * 100)]
    many = tools(*({**WEATHER, "name": f"tool_{i}"} for i in range(200)))
    variables = {"messages": [*turn * 500, ASK], **TOKENS, **SETTINGS["tools"], "tools": many}

    assert_all_agree(render, [(name, source, variables) for name, source in templates.items()])


# The language.

VARIABLES = {
    "s": "  Héllo, wörld!\u3000",
    "n": 7,
    "f": 2.5,
    "z": None,
    "xs": [3, 1, 2],
    "words": ["pear", "Apple", "fig", "apple"],
    "d": {"b": 1, "a": [True, None, 0.1], "items": "é\n"},
    "people": [
        {"name": "b", "age": 30, "home": {"city": "Oslo"}},
        {"name": "A", "age": 30, "home": {"city": "oslo"}, "pet": "cat"},
        {"name": "c", "age": 4, "home": {"city": "Bern"}},
    ],
    "tree": [{"v": 1, "kids": [{"v": 2, "kids": [{"v": 3}]}, {"v": 4}]}, {"v": 5}],
    "html": '<a href="x">it\'s & more</a>',
}


def read_snippets():
    sections = {}
    for line in (HERE / "template_snippets.txt").read_text("utf-8").split("\n"):
        if line.startswith("## "):
            snippets = sections[line[3:]] = []
        elif line and not line.startswith("# "):
            snippets.append(line)
    return sections


SNIPPETS = read_snippets()


@pytest.mark.filterwarnings("ignore:.*invalid escape sequence")
@pytest.mark.parametrize("section", SNIPPETS)
def test_the_language_behaves_as_in_jinja2(render, section):
    cases = []
    for line in SNIPPETS[section]:
        source = line.removeprefix("! ").replace("↵", "\n").replace("·", " ")

        # So that a slip in a snippet cannot pass as an error that both sides raise.
        expected = reference(source, VARIABLES)
        assert isinstance(expected, Exception) == line.startswith("! "), (line, expected)
        cases.append((line, source, VARIABLES))
    assert_all_agree(render, cases)


def test_white_space_around_tags_is_as_in_jinja2(render):
    rng = random.Random(1)

    def gap():
        return "".join(rng.choices([" ", "\t", "\n", "\r\n", "x", "\u00a0"], k=rng.randrange(4)))

    def tag(start, middle, end):
        signs = ["", "", "-", "+"]
        closing = rng.choice(signs[:3] if end == "}}" or middle == "raw" else signs)
        return f"{gap()}{start}{rng.choice(signs)} {middle} {closing}{end}{gap()}"

    def piece():
        return rng.choice(
            [
                tag("{{", "1", "}}"),
                tag("{#", "note", "#}"),
                tag("{%", "if true", "%}") + tag("{%", "endif", "%}"),
                tag("{%", "raw", "%}") + tag("{%", "endraw", "%}"),
            ]
        )

    sources = ["".join(piece() for _ in range(6)) for _ in range(150)]
    assert_all_agree(render, [(repr(source), source, {}) for source in sources])


def test_floats_print_as_in_python(render):
    rng = random.Random(2)
    floats = [rng.uniform(-1, 1) * 10.0 ** rng.randint(-320, 308) for _ in range(2000)]
    floats += [round(rng.uniform(0, 1000), rng.randrange(6)) for _ in range(2000)]
    floats += [2.0**i for i in range(-1074, 1024)] + [10.0**i for i in range(-30, 30)]

    assert render("{{ floats | join(' ') }}", {"floats": floats}).stdout.decode().split() == [
        repr(number) for number in floats
    ]


def test_slices_and_searches_are_as_in_python(render):
    source = """
        {% set ends = [none, -9, -4, -3, -1, 0, 1, 3, 4, 9] %}
        {% for v in ['', 'abcd', 'aé🦩é', [1, 2, 3, 4], (1,)] %}{% for i in ends %}
          {{ v[i] | default('?') }}
          {% for j in ends %}
            {% for k in [none, -2, -1, 2, 7] %}{{ v[i:j:k] }} {% endfor %}
            {% for t in ['', 'é', 'bc'] if v is string %}
              {{ v.find(t, i, j), v.rfind(t, i, j), v.count(t, i, j) }}
              {{ v.startswith(t, i, j), v.endswith(t, i, j) }}
            {% endfor %}
          {% endfor %}
        {% endfor %}{% endfor %}"""

    assert isinstance(reference(source, {}), str)
    assert difference(render, source, {}) is None


def test_strings_and_lists_that_share_memory_stay_apart(render):
    rng = random.Random(3)
    steps = ["{0} + {1}[:3]", "{1}[-2:] + {0}", "{0}[1:]", "{0}[:-1]", "{0} + {2}", "{2} + {0}"]

    for new in ("'é{}'", "[{}]"):
        lines = [f"{{% set ns = namespace(a={new}, b={new}, c={new}) %}}".replace("{}", "0")]
        for i in range(600):
            target, *names = rng.choices(["ns.a", "ns.b", "ns.c"], k=3)
            value = rng.choice(steps).format(*names, new.format(i))
            lines.append(f"{{% set {target} = {value} %}}{{{{ {names[0]} }}}}")
        assert difference(render, "".join(lines), {}) is None


def test_a_scope_holds_any_number_of_variables(render):
    sets = "".join(f"{{% set v{i} = [{i}, v{i // 2}] %}}" for i in range(60))
    reads = "".join(f"{{{{ v{i} }}}}" for i in range(60))
    source = f"{sets}{{% for x in [1, 2] %}}{reads}{sets}{sets}{reads}{{% endfor %}}{reads}"

    assert isinstance(reference(source, {}), str)
    assert difference(render, source, {}) is None


# Files, errors and caps.


def test_a_file_with_a_bom_and_crlf_renders_like_a_plain_one(render):
    source = b"\xef\xbb\xbf{% if true %}\r\n  a {{ 'b\r\nc' }}\r\n{% endif %}\r\n"

    assert render(source).stdout == b"  a b\nc\n"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("a\n\n{{ raise_exception('No ' ~ 'way') }}", "line 3: No way"),
        ("{# \n #}{{ 'a\nb' }}\n{{ nobody.name }}", "line 4: 'nobody' is undefined"),
        ("{% macro m() %}\n{{ 1 + 'a' }}{% endmacro %}\n{{ m() }}", "line 2: cannot apply +"),
        ("{{ 1 }}\r\n{{ 1 | nope }}", "line 2: there is no filter named 'nope'"),
        ("\n{% if 1 %}\n{% endfor %}", "line 3: expected 'endif', not 'endfor'"),
        ("{% for x in y %}", "line 1: expected 'endfor', but the template ends"),
        ("\n{% include 'other' %}", "line 2: the tag 'include' is not supported"),
        ("{{ 'open }}", "line 1: a string is not closed"),
        ("{{ [].append(1) }}", "line 1: 'append' is undefined"),
        ("{{ namespace(_a=1) }}", "cannot begin with an underscore"),
        (b"\n\xff", "line 2: the template is not valid UTF-8"),
    ],
)
def test_an_error_names_its_line_and_cause(render, source, words):
    result = render(source)

    assert is_clean_failure(result)
    assert words in result.stderr.decode()


def repeat(body, start):
    return (
        f"{{% set ns = namespace(x={start}) %}}{{% set big = 'x' * 1000000 %}}"
        f"{{% for i in range(100000) %}}{body}{{% endfor %}}"
    )


CAPS = {
    "loops": (repeat("{% for j in range(100000) %}{% endfor %}", 0), "steps"),
    "searches": (repeat("{{ 'y' in big }}", 0), "steps"),
    "comparisons": (
        "{% set ns = namespace(x=[]) %}{% for i in range(90) %}{% set ns.x = [ns.x, ns.x] %}"
        "{% endfor %}{{ ns.x < ns.x }}",
        "steps",
    ),
    "range": ("{{ range(100001) }}", "more than 100000 items"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "deep"),
    "recursive loop": ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "deep"),
    "deep data": (repeat("{% set ns.x = [ns.x] %}", 0) + "{{ ns.x | tojson }}", "deep"),
    "cycle": ("{% set ns = namespace() %}{% set ns.x = ns %}{{ ns }}", "deep"),
    "brackets": ("{{ " + "[(" * 50000, "deep"),
    "signs": ("{{ " + "-" * 50000 + "1 }}", "deep"),
    "nots": ("{{ " + "not " * 50000 + "1 }}", "deep"),
    "elses": ("{{ " + "1 if 0 else " * 50000 + "1 }}", "deep"),
    "sums": ("{{ " + "1 + " * 50000 + "1 }}", "deep"),
    "blocks": ("{% if 1 %}" * 50000, "deep"),
    "format fields": ("{{ ('{0:' * 50000).format(1) }}", "deep"),
    "output": (repeat("{{ big }}", 0), "MiB of text"),
    "doubling": (repeat("{% set ns.x = ns.x + ns.x %}", "'a'"), "MiB of text"),
    "repetition": ("{{ 'ab' * 2 ** 62 }}", "MiB of text"),
    "padding": ("{{ 'a'.center(2 ** 62) }}", "MiB of text"),
    "memory": (repeat("{% set ns.x = ns.x + [big * 8] %}", "[]"), "MiB of memory"),
    "integer": ("{{ 9 ** 99 }}", "64 bits"),
}


@pytest.mark.parametrize("name", CAPS)
def test_a_runaway_template_stops_at_a_cap(render, name):
    source, words = CAPS[name]
    result = render(source)

    assert is_clean_failure(result), result.stderr
    assert words in result.stderr.decode()


@pytest.mark.parametrize(
    ("start", "body"),
    [
        ("''", "{% set ns.x = ns.x + '<' + piece + '>' %}"),
        ("''", "{% set ns.x = '<' ~ piece ~ '>' ~ ns.x %}"),
        ("''", "{% set ns.x = piece ~ ns.x ~ '<>' %}"),
        ("''", "{% set ns.x %}{{ ns.x }}<{{ piece }}>{% endset %}"),
        ("[]", "{% set ns.x = ns.x + ['<' + piece + '>'] %}"),
    ],
)
def test_text_built_piece_by_piece_takes_linear_work(render, start, body):
    """Copying at each pass would take thousands of times the cap on steps."""
    end = "{{ (ns.x if ns.x is string else ns.x | join) | length }}"

    assert render(repeat(body, start) + end, {"piece": "é" * 48}).stdout == b"5000000"


def test_walking_a_string_by_index_takes_linear_work(render):
    source = "{% for i in range(text | length) %}{{ text[i:i + 1] }}{{ text[i] }}{% endfor %}"
    result = render(source, {"text": "aé🦩語" * 25000})

    assert result.stdout.decode() == "aaéé🦩🦩語語" * 25000


def test_what_a_loop_no_longer_needs_is_freed(render):
    source = "{% for i in range(400) %}{% set copy = 'x' * 1000000 %}{% endfor %}done"

    assert render(source).stdout == b"done"


@pytest.mark.parametrize(
    ("arguments", "stdin", "status", "words"),
    [
        ([], b"{}", 2, "--template is required"),
        (["--template"], b"{}", 2, "needs a value"),
        (["--template", "a.jinja", "more"], b"{}", 2, "unexpected argument more"),
        (["--template", "missing.jinja"], b"{}", 1, "missing.jinja"),
        (["--template", "a.jinja"], b"[]", 1, "expected a JSON object"),
        (["--template", "a.jinja"], b'{"a":\n', 1, "invalid JSON at line 2"),
    ],
)
def test_bad_usage_names_the_cause(cli, tmp_path, arguments, stdin, status, words):
    (tmp_path / "a.jinja").write_text("a")
    result = cli("render", *arguments, stdin=stdin, cwd=tmp_path)

    assert result.returncode == status
    assert words in result.stderr.decode()
