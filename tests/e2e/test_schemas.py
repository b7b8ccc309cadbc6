"""JSON Schema, against real schemas and against the jsonschema package."""

import itertools
import json
import math
import os
import random
import re
from decimal import Decimal

import pytest
from grammar_walks import Walker, validator_of

from support.grammar import Plugin, Refusal

EFFORT = int(os.environ.get("TENON_TEST_EFFORT", "1"))
DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DRAFT_2019 = {"$schema": "https://json-schema.org/draft/2019-09/schema"}
DRAFT_2020 = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


@pytest.fixture(scope="module")
def plugin(tenon):
    return Plugin(tenon)


@pytest.fixture(scope="module")
def real_cases(data_file):
    return [json.loads(line) for line in data_file("schemas.jsonl").read_bytes().splitlines()]


@pytest.mark.parametrize(
    ("vocabulary", "every", "layout"),
    [
        ("gpt-2", 1, {"ensure_ascii": False}),
        ("llama-spm", 7, {"indent": 2}),
        ("gpt-2", 11, {"separators": (",", ":")}),
    ],
)
def test_real_schemas_pass_and_admit_no_invalid_instance(
    cli, data_file, real_cases, vocabulary, every, layout
):
    cases = real_cases[::every]
    lines = [
        {
            "schema": case["schema"],
            "texts": [json.dumps(t["data"], **layout) for t in case["tests"]],
        }
        for case in cases
    ]
    stdin = "\n".join(map(json.dumps, lines)).encode()
    done = cli("grammar", data_file(f"vocab/{vocabulary}.gguf"), stdin=stdin)
    assert done.returncode == 0, done.stderr

    n_passed = 0
    for case, line in zip(cases, done.stdout.splitlines(), strict=True):
        valid = [test["valid"] for test in case["tests"]]
        accepted = json.loads(line).get("accepted")
        n_passed += accepted == valid
        if accepted is not None:
            assert all(v or not a for a, v in zip(accepted, valid, strict=True)), case["name"]

    print(f"{n_passed} of {len(cases)} pass")
    assert n_passed >= 0.95 * len(cases)


def test_random_walks_through_real_schemas_are_valid(tenon, real_cases):
    n_walks = n_judged = 0

    for seed, case in enumerate(real_cases):
        try:
            walker = Walker(tenon, case["schema"], seed)
        except Refusal:
            continue

        validator = validator_of(case["schema"])
        for _ in range(2 * EFFORT):
            n_walks += 1
            if (text := walker.walk()) is None:
                continue
            try:
                assert validator.is_valid(json.loads(text)), (case["name"], text)
                n_judged += 1
            except re.error:  # a pattern that Python cannot read
                pass

    print(f"{n_judged} of {n_walks} walks were judged")
    assert n_judged >= 0.9 * n_walks > len(real_cases)


NAMES = ["a", "b", "ab"]
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    2,
    -3,
    10,
    2.5,
    -0.25,
    "",
    "a",
    "b",
    "ab",
    "abc",
    "a\n",
    "é",
    "7",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["^a", "b$", "^[ab]+$", "\\d", "^\\w*$", "^.$"]


def random_value(rng, depth=2):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == 3:
        return {name: random_value(rng, depth - 1) for name in NAMES if rng.random() < 0.4}
    return rng.choice(SCALARS)


def random_schema(rng, depth, may_refer=False):
    def inner(nested=False):
        return random_schema(rng, depth - 1, may_refer or nested)

    def some(items):
        return [item for item in items if rng.random() < 0.5] or items[:1]

    def one_of(*items):
        return lambda: rng.choice(items)

    simple = {
        "type": lambda: some(TYPES) if rng.random() < 0.5 else rng.choice(TYPES),
        "enum": lambda: [random_value(rng, 1) for _ in range(3)],
        "const": lambda: random_value(rng, 1),
        "pattern": one_of(*PATTERNS),
        "required": lambda: some(NAMES),
        "multipleOf": one_of(2, 0.5, 5),
        "uniqueItems": one_of(True, False, False),
        "dependentRequired": lambda: {rng.choice(NAMES): some(NAMES)},
    }
    for name in ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"):
        simple[name] = one_of(0, 1, -3, 2.5)
    for side, size in itertools.product(("min", "max"), ("Length", "Items", "Properties")):
        simple[side + size] = one_of(0, 1, 2)

    compound = {
        "properties": lambda: {name: inner(True) for name in some(NAMES)},
        "patternProperties": lambda: {rng.choice(PATTERNS): inner(True)},
        "prefixItems": lambda: [inner(True) for _ in range(rng.randint(1, 2))],
        "dependentSchemas": lambda: {rng.choice(NAMES): inner()},
        "propertyNames": lambda: random_schema(rng, 0),
        "not": inner,
        "if": inner,
    }
    for name in ("additionalProperties", "items", "contains"):
        compound[name] = lambda: inner(True)
    for name in ("unevaluatedProperties", "unevaluatedItems"):
        compound[name] = lambda: random_schema(rng, 0)
    for name in ("allOf", "anyOf", "oneOf"):
        compound[name] = lambda: [inner() for _ in range(rng.randint(2, 3))]

    if rng.random() < 0.12:
        return rng.choice([True, False, {"$ref": "#"} if may_refer else False])

    tables = [compound if depth > 0 and rng.random() < 0.7 else simple for _ in range(3)]
    makers = [rng.choice(list(table.items())) for table in tables[: rng.randint(1, 3)]]
    schema = {name: make() for name, make in makers}
    if "if" in schema:
        schema |= {name: inner() for name in some(["then", "else"])}
    return schema


def test_random_schemas_admit_nothing_invalid_and_nearly_all_that_is_valid(tenon):
    n_valid = n_accepted = n_compiled = 0

    for seed in range(500 * EFFORT):
        rng = random.Random(seed)
        schema = random_schema(rng, rng.randint(1, 3))
        if rng.random() < 0.5:
            schema = {"allOf": [schema], "type": rng.choice(["object", "array"])}
        try:
            walker = Walker(tenon, schema, seed)
        except Refusal as refusal:
            assert re.search("no text can satisfy|` at #/", str(refusal)), (seed, schema)
            continue

        n_compiled += 1
        validator = validator_of(schema)
        for text in filter(None, (walker.walk(20, 200) for _ in range(5))):
            assert validator.is_valid(json.loads(text)), (seed, schema, text)

        for value in (random_value(rng) for _ in range(25)):
            is_valid = validator.is_valid(value)
            is_accepted = walker.rules.accepts(json.dumps(value))
            assert is_valid or not is_accepted, (seed, schema, value)
            n_valid += is_valid
            n_accepted += is_accepted

    # The rest have their members in another order.
    print(f"{n_compiled} compiled; {n_accepted} of {n_valid} valid values were accepted")
    assert n_compiled > 300 * EFFORT and n_accepted > 0.95 * n_valid


BOUNDS = [0, 1, -1, 7, 10, 99, 100, -250, 0.5, -0.001, 12.75, 0.1, 1e-7, 2**31, 2**40, 2**63 - 1]
BOUNDS += [-(2**63), 2**53, 999.999]


@pytest.mark.parametrize("keyword", ["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"])
def test_bounds_hold_for_decimals_and_for_doubles(plugin, keyword):
    for bound in BOUNDS:
        schema = {"type": "number", keyword: bound}
        rules, validator = plugin.compile(json_schema=schema), validator_of(schema)
        exact = validator_of(json.loads(json.dumps(schema), parse_float=Decimal))

        near = [bound + step for step in (0, 1, -1, 9, -10)] + [bound * 10, -bound, *BOUNDS]
        if abs(bound) < 2**53:
            near += [bound + 0.25, bound - 0.25, bound / 10]
        if 0 < abs(bound) < 2**53:
            near += [math.nextafter(bound, side) for side in (math.inf, -math.inf)]
        for text in (format(Decimal(repr(number)), "f") for number in near):
            assert rules.accepts(text) == validator.is_valid(json.loads(text)), (schema, text)

        hair = Decimal("1e-20")
        odd = [format(Decimal(repr(bound)).fma(1, step), "f") for step in (hair, -hair)]
        odd += [f"{digits}e{power}" for digits in (1, -1, 9.99, 0.1, 20) for power in range(-9, 21)]
        for text in filter(rules.accepts, [*odd, "-0", "-0.0", "0." + "0" * 400 + "1"]):
            assert validator.is_valid(json.loads(text)), (schema, text)
            assert exact.is_valid(Decimal(text)), (schema, text)


FORMATS = {
    "date": (["2024-02-29", "2000-02-29", "1999-12-31"], ["1900-02-29", "2023-04-31", "2023-1-01"]),
    "time": (["23:59:59Z", "01:02:03.5+05:30"], ["24:00:00Z", "12:00:00"]),
    "date-time": (["2024-01-31T08:00:00.123-07:00"], ["2024-01-31 08:00:00Z", "2024-01-31"]),
    "duration": (["P1Y2M", "PT36H", "P2W", "P1DT1M1S"], ["P", "PT", "P1H"]),
    "email": (["a.b+c@d-e.example"], ["a..b@c.example", "a@", "a b@c.example"]),
    "hostname": (
        ["a-b.example", "a" * 63, "ab--c.axn--b"],
        ["-a", "a" * 64, "a_b", "a." * 127 + "a", "xn--a", "a.XN--a"],
    ),
    "idn-hostname": (["a-b.example", "abc--d"], ["xn--a", "a.ab--c"]),
    "ipv4": (["192.0.2.255"], ["192.0.2.256", "192.0.02.1", "192.0.2"]),
    "ipv6": (["::", "2001:db8::1", "::ffff:192.0.2.1", "1:2:3:4:5:6:7:8"], ["1::2::3", "12345::"]),
    "uri": (
        ["https://u@a.example:80/b%20c?d=e#f", "urn:a:b", "a://[::1]"],
        ["/a", "a:b c", "a:%x"],
    ),
    "uri-reference": (["", "../a#b", "//a.example"], ["\\a", ":a"]),
    "iri": (["https://é.example/ü"], ["é"]),
    "uri-template": (["/a/{b}{?c,d*}"], ["/a/{b"]),
    "uuid": (["123e4567-E89B-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
    "json-pointer": (["", "/a~1b/0"], ["a", "/~2"]),
    "relative-json-pointer": (["0#", "12/a"], ["/a", "01"]),
    "regex": (["^[a-z0-9_]+\\.(a|b){2}$"], ["(a", "*a", "[z-a]"]),
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("name", FORMATS)
def test_formats(tenon, name):
    schema = {"type": "string", "format": name}
    walker, validator = Walker(tenon, schema, 0), validator_of(schema)
    good, bad = FORMATS[name]

    assert [text for text in good + bad if walker.rules.accepts(json.dumps(text))] == good
    for text in filter(None, (walker.walk(30, 300) for _ in range(30 * EFFORT))):
        assert validator.is_valid(json.loads(text)), text


TREE = {"properties": {"kids": {"items": {"$ref": "#"}}}, "type": "object"}
PETS = [
    {"properties": {"kind": {"const": kind}, "legs": {"const": legs}}, "required": ["kind"]}
    for kind, legs in (("cat", 4), ("hen", 2))
]
EXAMPLES = {
    "recursion": (TREE, ['{"kids":[{"kids":[{}]},{}]}'], ['{"kids":[{"kids":[1]}]}']),
    "escaped pointer": (
        {"$ref": "#/$defs/a~1b%25/0", "$defs": {"a/b%": [{"type": "null"}]}},
        ["null"],
        ["1"],
    ),
    "anchor and identifier": (
        {
            "$id": "https://a.example/x/top",
            "prefixItems": [{"$ref": "#one"}, {"$ref": "other#/$defs/n"}, {"$ref": "/x/other"}],
            "$defs": {
                "n": {"$anchor": "one", "const": 1},
                "o": {"$id": "other", "$ref": "#/$defs/n", "$defs": {"n": {"const": 2}}},
            },
        },
        ["[1,2,2]"],
        ["[2,2,2]", "[1,1,2]", "[1,2,1]"],
    ),
    "beside a reference": (
        {"$ref": "#/$defs/a", "maximum": 1, "$defs": {"a": {"minimum": 1}}},
        ["1"],
        ["0", "2"],
    ),
    "beside an old reference": (
        DRAFT_4 | {"$ref": "#/definitions/a", "maximum": 1, "definitions": {"a": {"minimum": 1}}},
        ["1", "2"],
        ["0"],
    ),
    "old exclusive flag": (DRAFT_4 | {"minimum": 1, "exclusiveMinimum": True}, ["2"], ["1"]),
    "old tuple": (DRAFT_4 | {"items": [{}], "additionalItems": False}, ["[1]"], ["[1,2]"]),
    "tagged union": (
        {"oneOf": PETS},
        ['{"kind":"hen","legs":2}'],
        ['{"kind":"hen","legs":4}', "{}", "1"],
    ),
    "many open branches": (
        {"oneOf": [{"properties": {n: {"const": 1}}, "required": [n]} for n in "abcdefghijklmn"]},
        ['{"c":1}', '{"n":1,"z":2}'],
        ['{"a":1,"b":1}', '{"c":2}', "{}"],
    ),
    "overlapping branches": (
        {"oneOf": [{"type": "integer"}, {"type": "number", "minimum": 2}]},
        ["1", "2.5"],
        ["3", "3.0", "1.5"],
    ),
    "a name is no other name": (
        {"properties": {"a": {"type": "null"}}},
        ['{"a":null,"b":1}', '{"\\u0062":1}'],
        ['{"a":null,"a":1}', '{"b":1,"a":1}', '{"\\u0061":1}'],
    ),
    "a repeated name is not counted": (
        {"properties": {"a": {}}, "minProperties": 2},
        ['{"a":1,"b":1}'],
        ['{"b":1,"b":1}'],
    ),
    "length in characters": (
        {"minLength": 2, "maxLength": 2},
        ['"é😀"', '"\\ud83d\\ude00\\n"'],
        ['"\\ud83d\\ude00"', '"😀"', '"a\\ud83d"', '"abc"'],
    ),
    "decimal multiples": ({"multipleOf": 0.01}, ["0.07", "-19.990", "3"], ["0.071", "1e-3"]),
    "unique choices": (
        {"items": {"enum": ["a", "b", "c"]}, "uniqueItems": True, "minItems": 2},
        ['["c","a"]', '["b","a","c"]'],
        ['["a","a"]', '["a"]', '["a","b","a"]'],
    ),
    "unevaluated": (
        {"allOf": [{"properties": {"a": {}}}], "unevaluatedProperties": False},
        ['{"a":1}'],
        ['{"a":1,"b":1}'],
    ),
    "syntax": (
        {},
        ['{ "a" : [ 1e5 , -0.5 ] }', "[\r\n\t{}\n]", '"\\/"'],
        ["01", "1.", "[1,]", '"\t"', '"\\x"', "{1:1}", "[" + " " * 9 + "]", "[" + "\n" * 3 + "]"],
    ),
}


SEVEN = {"$anchor": "n", "const": 7}
DECOY = {"$anchor": "n", "const": 8}


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"examples": [DECOY], "$defs": {"a": SEVEN}, "$ref": "#n"}, 7, 8),
        ({"default": DECOY, "properties": {"default": SEVEN}, "$ref": "#n"}, 7, 8),
        ({"x-own": DECOY, "$defs": {"a": {"not": {"anyOf": [SEVEN]}}}, "$ref": "#n"}, 7, 8),
        (DRAFT_2019 | {"prefixItems": [{}], "items": {"const": 7}}, [7], [8]),
        (DRAFT_2019 | {"prefixItems": [{}], "unevaluatedItems": False}, [], [8]),
        (DRAFT_2020 | {"prefixItems": [{}], "items": {"const": 7}}, [8, 7], [8, 8]),
        ({"items": DRAFT_2019 | {"$id": "in", "prefixItems": [{}], "items": SEVEN}}, [[7]], [[8]]),
    ],
)
def test_a_keyword_means_what_its_place_and_its_draft_say(plugin, schema, good, bad):
    rules, validator = plugin.compile(json_schema=schema), validator_of(schema)

    assert validator.is_valid(good) and rules.accepts(json.dumps(good))
    assert not validator.is_valid(bad) and not rules.accepts(json.dumps(bad))


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples(plugin, name):
    schema, good, bad = EXAMPLES[name]
    rules = plugin.compile(json_schema=schema)
    assert list(filter(rules.accepts, good + bad)) == good


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"$ref": "#"}, "`$ref` at #/$ref: it leads back to itself"),
        ({"items": {"$ref": "https://a.example/b"}}, "`$ref` at #/items/$ref"),
        ({"properties": {"a/b": {"uniqueItems": True}}}, "at #/properties/a~1b/uniqueItems"),
        ({"anyOf": [{}, {"pattern": "(a)\\1"}]}, "`pattern` at #/anyOf/1/pattern: back-references"),
        ({"minProperties": 2}, "`minProperties` at #/minProperties"),
        ({"contains": {}, "maxContains": 1}, "`maxContains` at #/maxContains"),
        ({"anyOf": [{}], "unevaluatedItems": False}, "`unevaluatedItems` at #/unevaluatedItems"),
        ({"$dynamicRef": "#a"}, "`$dynamicRef` at #/$dynamicRef"),
        ({"type": "dict"}, "`type` at #/type"),
        ({"required": True}, "`required` at #/required"),
        ({"maxLength": -1}, "`maxLength` at #/maxLength"),
        ({"multipleOf": 0.123456789}, "`multipleOf` at #/multipleOf"),
        ({"dependentRequired": {f"a{i}": [f"b{i}"] for i in range(20)}}, "`dependentRequired` at"),
    ],
)
def test_what_cannot_be_enforced_is_named_unless_lenient(plugin, schema, message):
    with pytest.raises(Refusal, match="^`json_schema`: .*" + re.escape(message)):
        plugin.compile(json_schema=schema)
    assert plugin.compile(structure={"schema": schema, "lenient": True}).accepts("[]")


@pytest.mark.parametrize(
    "schema",
    [
        False,
        {"type": "integer", "minimum": 0.1, "maximum": 0.9},
        {"type": "string", "pattern": "^a{3}$", "maxLength": 2},
        {"type": "object", "properties": {"a": {"$ref": "#"}}, "required": ["a"]},
    ],
)
def test_a_schema_with_no_instance_is_refused(plugin, schema):
    with pytest.raises(Refusal, match="no text can satisfy it"):
        plugin.compile(json_schema=schema)


def test_counts_are_not_unrolled(tenon):
    plugin = Plugin(tenon, max_compile_steps=5000)
    item = {"type": "string", "maxLength": 524288, "pattern": "^a{2,100000}$"}
    rules = plugin.compile(json_schema={"items": item, "minItems": 2, "maxItems": 10**9})
    assert rules.accepts('["aa","aaa"]') and not rules.accepts('["aa"]')
