"""The requests that clients choose from."""

import json
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from soak.models import ADAPTERS, CONTEXT, FAMILIES

COMPLETIONS, CHAT = "/v1/completions", "/v1/chat/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"

WORDS = ["the", "of", "and", "in", "all", "on", "Größe", "東京", "12,", "it.", "sing", "wand"]
SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer", "maximum": 99}, "ok": {"type": "boolean"}},
    "required": ["n", "ok"],
    "additionalProperties": False,
}
TOOL = {"name": "f", "parameters": {"properties": {"k": {"enum": ["a", "b"]}}, "required": ["k"]}}
THINK = {"chat_template_kwargs": {"enable_thinking": True}, "thinking_budget": 6}
LASTING = {"max_tokens": 100, "max_output_tokens": 100, "ignore_eos": True}
BULKY = {"max_tokens": 200, "ignore_eos": True, "logprobs": True, "top_logprobs": 20}

Body = dict[str, Any]


@dataclass(eq=False)
class Case:
    feature: str
    family: str
    path: str
    body: Body
    status: int = 200

    def body_for(self, model: str) -> Body:
        body = {"model": model} | self.body
        return body | ({"adapter": f"{model}/{body['adapter']}"} if "adapter" in body else {})


def text(chance: random.Random, n_words: int) -> str:
    return " ".join(chance.choices(WORDS, k=n_words))


def conversation(chance: random.Random) -> list[Body]:
    """Many begin alike, and so share cached pages."""
    story = random.Random(chance.randrange(6))
    turns = [text(story, 8) for _ in range(chance.choice([0, 2]))] + [text(chance, 4)]
    return [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(turns)]


def basic_body(chance: random.Random, path: str) -> Body:
    messages = conversation(chance)
    n_tokens = chance.randint(8, 48)
    body: Body = {"seed": chance.randrange(1 << 30), "stream": chance.random() < 0.6}
    body |= {"priority": chance.choice(["normal", "normal", "normal", "high", "critical"])}
    body |= chance.choice(
        [{"temperature": 0}, {}, {"temperature": 0.7, "top_p": 0.9}, {"top_k": 5}, {"min_p": 0.1}]
    )

    if path == RESPONSES:
        return body | {"input": messages, "max_output_tokens": n_tokens}
    if path == MESSAGES:
        return body | {"messages": messages, "max_tokens": n_tokens}

    body |= {"max_tokens": n_tokens, "stream_options": {"include_usage": True}}
    if path == CHAT:
        return body | {"messages": messages}
    return body | {"prompt": " ".join(message["content"] for message in messages)}


def everywhere(fields: Body) -> dict[str, Body]:
    return dict.fromkeys((COMPLETIONS, CHAT, RESPONSES, MESSAGES), fields)


def openai_only(fields: Body) -> dict[str, Body]:
    return dict.fromkeys((COMPLETIONS, CHAT), fields)


# What each feature adds to a request, on each route that has it.
FEATURES: dict[str, dict[str, Body]] = {
    "plain": everywhere({}),
    "choices": openai_only({"n": 3, "return_token_ids": True}),
    "prompts": {COMPLETIONS: {"prompt": [[5, 6, 7], list(range(40, 90))], "n": 2}},
    "beams": openai_only({"n": 3, "use_beam_search": True, "max_tokens": 10}),
    "logprobs": {COMPLETIONS: {"logprobs": 2}, CHAT: {"logprobs": True, "top_logprobs": 1}},
    "echo": {COMPLETIONS: {"echo": True, "logprobs": 1, "max_tokens": 2}},
    "stop": openai_only({"stop": ["e", "nd"]}) | {MESSAGES: {"stop_sequences": ["e", "nd"]}},
    "penalties": everywhere({"frequency_penalty": 0.5, "repetition_penalty": 1.2}),
    "bias": everywhere({"logit_bias": {"97": 4}, "dry_multiplier": 0.8, "top_n_sigma": 2}),
    "watchdog": everywhere({"repetition_detection": True, "allowed_token_ids": [97, 98]}),
    "thinking": {
        CHAT: THINK,
        RESPONSES: THINK,
        MESSAGES: {"thinking": {"type": "enabled", "budget_tokens": 6}},
    },
    "schema": {
        COMPLETIONS: {"json_schema": SCHEMA},
        CHAT: {"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}},
        RESPONSES: {"text": {"format": {"type": "json_schema", "name": "s", "schema": SCHEMA}}},
        MESSAGES: {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
    },
    "regex": openai_only({"regex": "[a-z]{3,9}@(left|right)[0-9]{4}"}),
    "gbnf": openai_only({"grammar": 'root ::= "(" root ")" root | "leaf"'}),
    "tools": {
        CHAT: {"tools": [{"type": "function", "function": TOOL}], "tool_choice": "required"}
        | {"max_tokens": 90},
        RESPONSES: {"tools": [{"type": "function"} | TOOL], "tool_choice": "required"}
        | {"max_output_tokens": 90},
        MESSAGES: {"tools": [{"name": "f", "input_schema": TOOL["parameters"]}]}
        | {"tool_choice": {"type": "any"}, "max_tokens": 90},
    },
}

# Routes that compute nothing, and requests that are refused: a path, a body and a status.
OTHERS: list[Callable[[random.Random], tuple[str, Body, int]]] = [
    lambda chance: ("/tokenize", {"prompt": text(chance, 50), "return_token_strs": True}, 200),
    lambda chance: ("/detokenize", {"tokens": chance.choices(range(256), k=50)}, 200),
    lambda chance: (CHAT + "/render", {"messages": conversation(chance)}, 200),
    lambda chance: (MESSAGES + "/count_tokens", {"messages": conversation(chance)}, 200),
    lambda _: (COMPLETIONS, {"prompt": [7] * CONTEXT}, 400),
    lambda _: (COMPLETIONS, {"prompt": "a", "regex": "(a", "stream": True}, 400),
    lambda _: (COMPLETIONS, {"prompt": "a", "presence_penalty": 9}, 400),
    lambda _: (COMPLETIONS, {"prompt": "a", "model": "absent"}, 404),
    lambda _: (CHAT, {"messages": "a"}, 400),
    # Bodies of this size are read on another thread.
    lambda _: (MESSAGES, {"messages": [], "padding": "a" * 70_000}, 400),
    lambda _: (RESPONSES, {"input": "a", "previous_response_id": "r"}, 400),
    lambda _: ("/v1/absent", {}, 404),
]


def make_case(chance: random.Random, feature: str, path: str, family: str) -> Case:
    body = basic_body(chance, path) | FEATURES[feature][path]
    if family == "plain" and chance.random() < 0.4:
        body["adapter"] = chance.choice(ADAPTERS)
    return Case(feature, family, path, body)


@dataclass
class Catalog:
    usual: list[Case]
    lasting: list[Case]  # long enough for an upheaval to come in the middle
    bulky: list[Case]  # whose replies are several times what a socket's buffers hold


def make_catalog(chance: random.Random, n_rounds: int) -> Catalog:
    """Each round has every feature on every route, for one of the families."""
    usual, lasting = [], []
    for _ in range(n_rounds):
        for feature, routes in FEATURES.items():
            usual += [make_case(chance, feature, path, chance.choice(FAMILIES)) for path in routes]
            for family in FAMILIES:
                lasting.append(make_case(chance, feature, chance.choice(list(routes)), family))
                lasting[-1].body |= LASTING

        for other in OTHERS:
            path, body, status = other(chance)
            feature = "text routes" if status == 200 else "bad requests"
            usual.append(Case(feature, chance.choice(FAMILIES), path, body, status))

    bulky = [
        Case("bulky", family, CHAT, basic_body(chance, CHAT) | BULKY | {"stream": stream})
        for family in FAMILIES
        for stream in (True, True, False)
    ]
    return Catalog(usual, lasting, bulky)


def disguise(chance: random.Random, body: Body) -> Body:
    """Makes a request new to the caches, which must not grow with it. Its answer stays the same."""
    label = f"{chance.getrandbits(64):x}"
    titled = json.dumps(SCHEMA | {"title": label})
    copy: Body = json.loads(json.dumps(body).replace(json.dumps(SCHEMA), titled))
    return copy | {"cache_salt": label}
