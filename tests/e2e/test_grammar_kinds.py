"""Regular expressions, choices, GBNF and structures, and how a state behaves under any of them."""

import itertools
import json
import random
import re

import numpy as np
import pytest

from support.grammar import BYTES, Plugin, Refusal, byte_level_tokens

SPECIAL, TAG = 256, 257


@pytest.fixture(scope="module")
def plugin(tenon):
    return Plugin(tenon, [*BYTES, b"", b"<call>"])


def texts_over(alphabet, max_len):
    sizes = range(max_len + 1)
    return ["".join(text) for n in sizes for text in itertools.product(alphabet, repeat=n)]


def random_pattern(rng, depth):
    if depth == 0:
        return rng.choice(["a", "b", "é", ".", "[ab]", "[^a]", "\\x61", "(?i:A)", ""])

    a, b = random_pattern(rng, depth - 1), random_pattern(rng, rng.randrange(depth))
    count = rng.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "*?"])
    forms = [a + b, a + b, f"(?:{a}|{b})", f"({a}){count}", f"({a}){count}{b}"]
    return rng.choice([*forms, *forms, f"(?={a}){b}", f"(?!{a}){b}", f"^{a}", f"{a}$"])


def test_random_patterns_match_as_in_python(plugin):
    texts = texts_over("abé", 4)
    n_compared = 0

    for seed in range(250):
        pattern = random_pattern(random.Random(seed), 3) or "a"
        whole = {"regex": pattern}, str, re.fullmatch
        anywhere = {"json_schema": {"type": "string", "pattern": pattern}}, json.dumps, re.search

        for fields, spell, match in (whole, anywhere):
            expected = [text for text in texts if match(pattern, text)]
            try:
                rules = plugin.compile(**fields)
            except Refusal as refusal:
                if "long repetition" in str(refusal):
                    continue
                assert "no text can" in str(refusal) and not expected, pattern
            else:
                assert [text for text in texts if rules.accepts(spell(text))] == expected, pattern
            n_compared += 1

    assert n_compared > 400


def is_balanced(text):
    while "()" in text:
        text = text.replace("()", "")
    return not text


def is_sum(text):
    while (shorter := re.sub(r"\(1\)|1\+1", "1", text)) != text:
        text = shorter
    return text == "1"


@pytest.mark.parametrize(
    ("grammar", "alphabet", "max_len", "is_member"),
    [
        ('root ::= ("(" root ")")*', "()", 10, is_balanced),
        ('root ::= | "a" | "b" | "a" root "a" | "b" root "b"', "ab", 9, lambda t: t == t[::-1]),
        ('root ::= root "+" root | "(" root ")" | "1"', "1+()", 6, is_sum),
        (
            '# note\nroot ::= a-b{2,3} # "another\n  [^a\\x62]?\na-b ::= ( "a" |\n "\\u00e9b" )',
            "abé",
            6,
            re.compile("(a|éb){2,3}[^ab]?").fullmatch,
        ),
        ('root ::= x{2} "#" .\nx ::= "a" x | ""', "a#", 6, re.compile("a*#.").fullmatch),
    ],
)
def test_gbnf_gives_exactly_its_language(plugin, grammar, alphabet, max_len, is_member):
    rules, texts = plugin.compile(grammar=grammar), texts_over(alphabet, max_len)
    assert list(filter(rules.accepts, texts)) == list(filter(is_member, texts))


def test_gbnf_names_tokens(plugin):
    rules = plugin.compile(grammar='root ::= <[256]> "a" <call>')
    assert rules.accepts([SPECIAL, *b"a", TAG]) and not rules.accepts([SPECIAL, *b"a<call>"])


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"response_format": {"type": "json_object"}}, '{"a":[1]}'),
        ({"response_format": {"type": "json_object", "schema": {"const": 1}}}, "1"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {"const": 1}}}},
            "1",
        ),
        ({"guided_json": '{"const": 1}', "response_format": {"type": "text"}}, "1"),
        ({"guided_regex": "1+", "grammar": ""}, "11"),
        ({"guided_choice": ["a.", "é"]}, "é"),
        ({"guided_grammar": 'root ::= "1"'}, "1"),
        ({"ebnf": 'root ::= "1"'}, "1"),
        ({"structured_outputs": {"json": {"const": 1}, "regex": None}}, "1"),
        ({"structured_outputs": {"json_object": True}}, "{}"),
        ({"structured_outputs": {"choice": ["1"], "disable_any_whitespace": False}}, "1"),
        ({"structured_outputs": {"regex": "1"}}, "1"),
        ({"structured_outputs": {"grammar": 'root ::= "1"'}}, "1"),
    ],
)
def test_each_field_constrains(plugin, fields, text):
    rules = plugin.compile(**fields)
    assert list(filter(rules.accepts, [text, "2", "ab", "[]", ""])) == [text]


def test_neutral_fields_ask_for_nothing(plugin):
    assert not plugin.compile(response_format={"type": "text"}, regex=None, grammar="").handle


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"regex": "a", "grammar": 'root ::= "a"'}, "`grammar`: the request already has another"),
        ({"regex": "(a"}, "`regex`: a ( is not closed"),
        ({"regex": "(?<=a)b"}, "look-behind"),
        ({"regex": "(" * 9999}, "nest"),
        ({"guided_json": "{"}, "`guided_json`: invalid JSON"),
        ({"guided_choice": []}, "one or more strings"),
        ({"response_format": {"type": "yaml"}}, "`response_format`: its `type`"),
        ({"response_format": {"type": "json_schema"}}, "it needs `json_schema`"),
        ({"structured_outputs": {"whitespace_pattern": " "}}, "`whitespace_pattern` is not"),
        ({"grammar": 'root ::= "a"\nb ::= c'}, "line 2, at c: there is no rule of that name"),
        ({"grammar": 'a ::= "a"'}, "no rule named root"),
        ({"grammar": 'root ::= "a'}, "not closed"),
        ({"grammar": 'root ::= "a"\nroot ::= "b"'}, "line 2, at root: the rule is defined twice"),
        ({"grammar": 'root ::= a "x" | "y"\na ::= root "z"'}, "left recursion"),
        ({"grammar": 'root ::= "a" root'}, "no text can satisfy it"),
        ({"grammar": "root ::= <[258]>"}, "no such token"),
        ({"grammar": "root ::= " + "(" * 9999}, "nests"),
        ({"grammar": "start: /a/"}, "must begin with a rule"),
        ({"structure": {"token": 258}}, "below 258"),
        ({"structure": {"sequence": [{}]}}, "each part must be an object"),
        ({"structure": {"free": [{"trigger": ""}]}}, "`trigger`"),
    ],
)
def test_a_bad_constraint_is_refused_with_its_cause(plugin, fields, message):
    with pytest.raises(Refusal, match=re.escape(message)):
        plugin.compile(**fields)


def test_damaged_constraints_are_compiled_or_refused(plugin):
    samples = {
        "grammar": 'root ::= (a | [^\\x41-z] "b\\n"){1,3} <[256]> # c\na ::= a "é"? | .',
        "regex": "^(?i:a|[^\\d-z]){1,3}(?!\\p{Lu})\\u{e9}+?(?P<n>.)$",
        "guided_json": '{"$id":"a/b","items":[{"$ref":"b#/items/1"},{"multipleOf":1.5e1}]}',
    }
    rng = random.Random(0)
    n_compiled = 0

    for field, sample in [*samples.items()] * 1000:
        at, source = rng.randrange(len(sample)), rng.randrange(len(sample))
        text = sample[:at] + sample[source:][: rng.randrange(4)] + sample[at + rng.randrange(9) :]
        try:
            state = plugin.compile(**{field: text}).begin()
        except Refusal as refusal:
            assert str(refusal).startswith(f"`{field}`: ")
            continue
        assert state.allowed().any() or state.can_stop(), text
        n_compiled += 1

    assert 300 < n_compiled < 2700


def test_until_ends_at_the_first_mark(plugin):
    texts = texts_over("ab", 7)
    for schema, most in (({}, 7), ({"maxLength": 2}, 2)):
        rules = plugin.compile(structure={"until": "aba", "schema": schema})
        expected = [text for text in texts if 0 <= text.find("aba") == len(text) - 3 <= most]
        assert list(filter(rules.accepts, texts)) == expected


@pytest.mark.parametrize(
    ("trigger", "spellings"),
    [("<call>", [[TAG], b"<call>"]), (TAG, [[TAG], b"<call>"]), (SPECIAL, [[SPECIAL]])],
)
def test_free_text_is_held_after_each_trigger(plugin, trigger, spellings):
    free = {"free": [{"trigger": trigger, "then": {"regex": "[0-9];"}}]}
    many, once = (plugin.compile(structure=free | {"max": most}) for most in (None, 1))

    for opening in spellings:
        call = [*b"so <<cal", *opening, *b"1;"]
        assert many.accepts("") and many.accepts("é <call") and many.accepts([*call, *call, *b"."])
        assert not many.accepts([*call, *opening]) and not many.accepts([*opening, *b"x;"])
        assert once.accepts(call) and not once.accepts(call + call)


def test_a_structure_composes_its_parts(plugin):
    part = {"schema": {"$ref": "#/$defs/a"}, "root": {"$defs": {"a": {"type": "null"}}}}
    either = {"choice": [part, {"token": SPECIAL}]}
    whole = {"sequence": [{"literal": "<"}, {"repeat": either, "min": 1, "max": 2}]}
    rules = plugin.compile(structure=whole)

    assert rules.accepts([*b"<null", SPECIAL]) and rules.accepts("<null")
    assert not any(map(rules.accepts, ["<", "<1", "<nullnullnull"]))


RECORD = {
    "type": "object",
    "properties": {
        "short name": {"type": "string", "maxLength": 9},
        "code": {"type": "string", "pattern": "^[a-z]{3,7}-\\d+ .*$"},
        "année": {"type": "integer", "minimum": 1900},
    },
    "required": ["short name", "code", "année"],
}


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        (
            {"json_schema": RECORD},
            '{"short name": "é\\n😀 it", "code": "abcd-12 x", "année": 2001, "b',
        ),
        ({"structure": {"until": "</a>"}}, "x </a"),
        ({"regex": "[A-Za-z ]{0,12}[0-9]{1,5}"}, "Once upon 12"),
    ],
)
def test_a_mask_has_just_the_tokens_that_can_be_consumed(tenon, gpt2, fields, text):
    """Masks take short cuts through the vocabulary, and consume() reads each byte."""
    tokens = byte_level_tokens(gpt2)
    state = Plugin(tenon, tokens).compile(**fields).begin()

    def can_consume(token):
        if is_taken := state.consume(token):
            state.wind_back(1)
        return is_taken

    for step, byte in enumerate(text.encode()):
        sample = range(step % 7, len(tokens), 7)
        allowed = state.allowed()
        assert allowed[sample].tolist() == list(map(can_consume, sample)), step
        assert np.array_equal(allowed, state.allowed())
        assert state.consume(tokens.index(bytes([byte])))


def test_forced_text_is_spaced_as_the_text_before(plugin):
    state = plugin.compile(json_schema=RECORD).begin()

    def forced_after(text):
        assert all(map(state.consume, text.encode()))
        return bytes(state.forced())

    assert forced_after('{\n  "') == b'short name":'
    assert forced_after('short name": "a') == b""
    assert forced_after('",\n  "c') == b'ode": "'
    assert forced_after('ode": "abc-1 "') == b',\n  "ann'
    assert bytes(state.forced(2)) == b",\n"


def test_states_outlive_the_emptying_of_their_cache(tenon):
    rules = Plugin(tenon, cache_mib=1).compile(regex="a{20000}b")
    state = rules.begin()
    assert all(map(state.consume, b"a" * 20000))
    copy = state.clone()

    assert not rules.accepts("ab")
    copy.wind_back(1)
    assert [bytes(np.flatnonzero(s.allowed()).tolist()) for s in (state, copy)] == [b"b", b"a"]


def test_the_limits_on_work_fail_one_call(tenon):
    with pytest.raises(Refusal, match="limit on work"):
        Plugin(tenon, max_compile_steps=1000).compile(json_schema={"format": "uri"})

    rules = Plugin(tenon, max_mask_steps=500).compile(
        regex="a|b(" + "|".join(texts_over("cde", 5)) + ")"
    )
    state = rules.begin()
    with pytest.raises(Refusal, match="limit on work"):
        assert state.consume(ord("b"))
        state.allowed()
    assert rules.accepts("a")

    with pytest.raises(Refusal, match="max_indent is 'wide', but it must be a whole number"):
        Plugin(tenon, max_indent="wide")
