"""Constraints through the daemon, and `tenon grammar`."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import pytest
from api_client import CHAT, COMPLETIONS, sdk, user

from support.daemon import Daemon

DATE = {"type": "string", "format": "date"}
ORDER = {
    "type": "object",
    "properties": {
        "customer_reference": {"type": "string", "maxLength": 6},
        "quantity_in_stock": {"type": "integer", "minimum": 1, "maximum": 2**40},
        "delivery_days": {"type": "array", "items": DATE, "maxItems": 2},
    },
    "required": ["customer_reference", "quantity_in_stock"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def daemon(tenon, small_model):
    with Daemon(tenon, small_model) as daemon:
        yield daemon


def generate(daemon, seed, **fields):
    reply = daemon.complete(prompt="Hi", max_tokens=400, temperature=1, seed=seed, **fields)
    assert reply["choices"][0]["finish_reason"] == "stop"
    return reply["choices"][0]["text"]


def test_a_random_model_writes_valid_instances_alone_and_in_a_batch(daemon):
    def write(seed):
        return generate(daemon, seed, json_schema=ORDER)

    with ThreadPoolExecutor(8) as pool:
        texts = list(pool.map(write, range(8)))

    assert texts == list(map(write, range(8))) and len(set(texts)) == 8
    for text in texts:
        jsonschema.validate(json.loads(text), ORDER, format_checker=jsonschema.FormatChecker())


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"regex": "[é😀]{3}-\\d\\d"}, "[é😀]{3}-\\d\\d"),
        ({"guided_choice": ["yes", "yes, sir", "no"]}, "yes|yes, sir|no"),
        ({"grammar": 'root ::= "(" root ")" | "x"'}, "\\(*x\\)*"),
    ],
)
def test_the_other_kinds_hold(daemon, fields, pattern):
    for seed in range(4):
        assert re.fullmatch(pattern, generate(daemon, seed, **fields))


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("schema", "message"),
    [({"$ref": "#"}, "`$ref` at #/$ref"), ({"uniqueItems": True}, "at #/uniqueItems")],
)
def test_a_refusal_comes_before_any_header(daemon, stream, schema, message):
    body = {"prompt": "Hi", "stream": stream, "json_schema": schema}
    status, reply = daemon.request(COMPLETIONS, body)
    assert status == 400 and message in reply["error"]["message"]


def test_a_real_model_answers_in_the_format(tenon, any_real_model):
    schema = {"properties": {"city": {"type": "string", "maxLength": 20}}, "required": ["city"]}
    schema |= {"type": "object", "additionalProperties": False}
    asked = {"type": "json_schema", "json_schema": {"name": "place", "schema": schema}}

    with Daemon(tenon, any_real_model) as daemon, sdk(daemon) as client:
        reply = client.chat.completions.create(
            model=client.models.list().data[0].id,
            messages=user("What is the capital of France? Answer in JSON."),
            response_format=asked,
            temperature=0,
            max_tokens=60,
        )
        status, error = daemon.request(CHAT, {"messages": user("Hi"), "regex": "("})

    assert json.loads(reply.choices[0].message.content) == {"city": "Paris"}
    assert status == 400 and "`regex`" in error["error"]["message"]


def test_the_command_answers_each_line(cli, small_model):
    lines = [
        json.dumps({"schema": {"type": "integer"}, "texts": ["12", "1.5", "", "1x"]}),
        "{",
        json.dumps({"schema": {"$ref": "#"}, "texts": []}),
        json.dumps({"schema": True, "texts": [1]}),
        json.dumps({"texts": []}),
        "",
        json.dumps({"regex": "é+", "texts": ["éé", "e"]}),
    ]
    done = cli("grammar", small_model, stdin="\n".join(lines).encode())
    first, *errors, last = map(json.loads, done.stdout.splitlines())

    assert done.returncode == 0
    assert (first, last) == ({"accepted": [True, False, False, False]}, {"accepted": [True, False]})
    for error, cause in zip(errors, ["invalid JSON", "$ref", "`texts`", "`schema`"], strict=True):
        assert cause in error["error"]
    assert cli("grammar").returncode == 2


def test_the_plugin_passes_the_conformance_suite(cli, tenon):
    done = cli("plugins", "verify", tenon.parent / "tenon-plugins" / "grammar.so")
    assert done.returncode == 0, done.stdout
