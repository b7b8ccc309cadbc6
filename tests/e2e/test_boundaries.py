"""Hybrid and windowed models go on from the last message that a chat has left unchanged."""

import json
import os
import random

import pytest
from api_agents import AGENTS
from api_client import CHAT, post, user
from api_models import FOLDING_TEMPLATE
from tokenizers import AddedToken, Tokenizer, normalizers

from support.daemon import Daemon
from support.random_models import CHAT_TEMPLATE, N_VOCAB, write_folder

PAGE = 16
SPECIAL = ["<start_of_turn>", "<end_of_turn>"]
PLAIN = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
OWN_TEMPLATES = {"chatml": CHAT_TEMPLATE, "folding": FOLDING_TEMPLATE}
BROKEN = "MiroThinker"  # it assigns to a member of an answer, which Jinja forbids
TOOL = {"name": "look", "description": "Looks.", "parameters": {"type": "object", "properties": {}}}


def prose(seed, n_tokens):
    """With a token for each character, since the vocabulary merges no capitals."""
    return "".join(random.Random(seed).choices("ABCDEFGHIJKLMNOP", k=n_tokens))


def read_templates(data_file):
    rows = map(json.loads, data_file("chat-templates.jsonl").read_text().splitlines())
    return {row["model"]: row["chat_template"] for row in rows}


def write_model(model, folder, template):
    n_vocab = N_VOCAB + len(SPECIAL + PLAIN)
    write_folder(model, folder, vocab_size=n_vocab, max_position_embeddings=8192)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in PLAIN])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(template)
    return folder


@pytest.fixture
def serve(tenon, tmp_path):
    def start(model, template):
        return Daemon(tenon, write_model(model, tmp_path, template), backend="cpu", threads=1)

    return start


def chats(n_system):
    """Three turns, a new chat, and an edit of the second turn. Beside each is how many of its
    messages an earlier one has had, in the same form."""
    system = [{"role": "system", "content": prose("system", n_system)}]
    turns = [system + user(prose(0, 50))]
    for i in (1, 2):
        answer = {"content": prose(-i, 70), "reasoning_content": prose(10 * i, 40)}
        turns.append([*turns[-1], {"role": "assistant"} | answer, *user(prose(i, 50 + i))])

    edited = turns[1][:-1] + user(prose("edit", 50))
    return [*zip(turns, (0, 2, 4), strict=True), (system + user(prose("new", 50)), 1), (edited, 3)]


def ask(daemon, messages, **fields):
    """The tokens that were cached, and the answer with its scores."""
    fields |= {"max_tokens": 4, "temperature": 0, "ignore_eos": True, "logprobs": True}
    reply = post(daemon, CHAT, messages=messages, top_logprobs=5, **fields)
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], reply["choices"]


def message_end(daemon, messages, index, **fields):
    """Where that message's text ends in the prompt."""
    longer = list(messages)
    longer[index] = messages[index] | {"content": messages[index]["content"] + "Z"}
    both = [post(daemon, "/tokenize", messages=m, **fields)["tokens"] for m in (messages, longer)]
    return len(os.path.commonprefix(both))


@pytest.mark.parametrize(
    ("model", "name"),
    [
        ("qwen3.5", "chatml"),
        ("qwen3.5", "Qwen3.5-4B"),
        ("qwen3.5-moe", "Qwen-Qwen3-0.6B"),
        ("gemma3", "folding"),
        ("gemma3", "google-gemma-2-2b-it"),
    ],
)
def test_a_long_system_prompt_is_read_once(serve, data_file, model, name):
    with serve(model, OWN_TEMPLATES.get(name) or read_templates(data_file)[name]) as daemon:
        for i, (messages, n_unchanged) in enumerate(chats(4000)):
            n_cached, answer = ask(daemon, messages)

            if n_unchanged > 0:
                end = message_end(daemon, messages, n_unchanged - 1)
                assert end > 4000 and n_cached > end - PAGE
            if i in (2, 3):
                assert ask(daemon, messages, cache_salt=f"cold {i}") == (0, answer)


def test_tools_are_cached_with_the_system_message_that_lists_them(serve, data_file):
    fields = {"tools": [{"type": "function", "function": TOOL}]}
    first, _, _, new, _ = (messages for messages, _ in chats(200))
    call = {"id": "1", "type": "function", "function": {"name": "look", "arguments": "{}"}}
    step = [
        {"role": "assistant", "content": "", "reasoning_content": "WHY", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": prose("result", 90)},
    ]

    for name in ("Qwen3.5-4B", "Qwen-Qwen3-0.6B"):
        with serve("qwen3.5", read_templates(data_file)[name]) as daemon:
            ask(daemon, first, **fields)
            assert ask(daemon, new, **fields)[0] > message_end(daemon, new, 1, **fields) - 51 - PAGE

            # A new question drops the reasoning of all the steps before it.
            for messages, last in (
                (first + step, 1),
                (first + step + step, 3),
                (first + step + step + user("AND"), 1),
            ):
                n_cached, _ = ask(daemon, messages, **fields)
                assert n_cached > message_end(daemon, messages, last, **fields) - PAGE


def check_template(daemon, name):
    """Some move the system message to the last turn, so only what prompts share can count."""
    prompts = []
    for messages, n_unchanged in chats(100):
        n_cached, _ = ask(daemon, messages, cache_salt=name)
        prompt = post(daemon, "/tokenize", messages=messages)["tokens"]

        n_shared = max((len(os.path.commonprefix([prompt, old])) for old in prompts), default=0)
        ends = [message_end(daemon, messages, i) for i in range(n_unchanged)]
        end = max((end for end in ends if end <= n_shared), default=0)
        assert n_cached > end - PAGE, (name, n_unchanged)
        prompts.append(prompt)


def test_every_template_has_its_boundaries(site, data_file):
    folder = write_model("qwen3.5", site.folder / "hybrid", CHAT_TEMPLATE)
    model = {"source": folder, "backend": "cpu", "snapshot_mib": 256}  # none is evicted

    with site.serve(model) as daemon:
        for name, template in read_templates(data_file).items():
            if name == BROKEN:
                continue
            (folder / name).write_text(template)
            site.reload(model | {"chat_template": folder / name})
            check_template(daemon, name)


@pytest.mark.parametrize("make_agent", AGENTS)
def test_each_wire_format_sends_boundaries(serve, make_agent):
    def first_turn(agent, question):
        """Once, where ask() would ask twice."""
        agent.history = [*user(prose("same", 200)), *user(question)]
        request = agent.request("auto", True, None, 16) | {"model": "any"}
        return agent.turn(agent.create(request))

    with serve("qwen3.5", CHAT_TEMPLATE) as daemon:
        agent = make_agent(daemon)
        with agent.client:
            assert first_turn(agent, prose(1, 100)).n_cached == 0
            assert first_turn(agent, prose(2, 100)).n_cached > 200 - PAGE


def test_boundaries_hold_where_the_normalizer_shortens_the_text(tenon, tmp_path):
    folder = write_model("qwen3.5", tmp_path, CHAT_TEMPLATE)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.save(str(folder / "tokenizer.json"))
    system = [{"role": "system", "content": "e\u0301 \u1112\u1161\u11ab “Q”" * 40}]

    with Daemon(tenon, folder, backend="cpu", threads=1) as daemon:
        ask(daemon, system + user(prose(1, 200)))
        new = system + user(prose(2, 200))
        assert ask(daemon, new)[0] > message_end(daemon, new, 0) - PAGE
