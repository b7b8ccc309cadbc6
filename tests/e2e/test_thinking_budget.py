"""The thinking plugin, on a scripted model whose think markers are written here as < and >."""

import json

import pytest
from api_client import CHAT, post, user
from generating import generate, refusal

from support.daemon import Daemon
from support.random_models import EOS, N_VOCAB, write_folder

START, END = N_VOCAB, N_VOCAB + 1
MARKS = {"<": START, ">": END, "$": EOS}
STEERED = {"thinking_steering": True}
SETTINGS = "max_wait_tokens: 20, max_word_tokens: 8, min_thought_tokens: 60, confident_tokens: 10"
PROSE = "Quick zebras vex Jim. Waltz, bad nymph! Sphinx of black quartz. Judge my vow. Why not?"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = write_folder("llama", tmp_path_factory.mktemp("model"), vocab_size=N_VOCAB + 2)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    like = tokenizer["added_tokens"][0] | {"special": False}
    tokenizer["added_tokens"] += [
        like | {"id": START, "content": "<think>"},
        like | {"id": END, "content": "</think>"},
    ]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))

    config = json.loads((folder / "tokenizer_config.json").read_text())
    config["chat_template"] += "{% if add_generation_prompt %}<think>{% endif %}"
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


@pytest.fixture(scope="module")
def daemon(module_script, model):
    with module_script.serve(model, processors=f"[{{plugin: thinking, {SETTINGS}}}]") as daemon:
        yield daemon


def ids(text):
    return [MARKS.get(letter, ord(letter)) for letter in text]


def spell(choice):
    letters = {token: letter for letter, token in MARKS.items()}
    return "".join(letters.get(token, chr(token)) for token in choice["token_ids"])


@pytest.fixture
def output(daemon, module_script):
    """After a token that is not in the script, the script begins again."""

    def run(script, prompt="?", **fields):
        module_script.say(*ids(script))
        return spell(generate(daemon, prompt=ids(prompt), **{"max_tokens": 120} | fields))

    return run


@pytest.fixture
def thought(output):
    return lambda script, **fields: output(script, "?<", **fields).split(">")[0]


@pytest.mark.parametrize(
    "name",
    [
        "thinking_budget",
        "thinking_token_budget",
        "reasoning_budget",
        "thinking_budget_tokens",
        "reasoning_budget_tokens",
    ],
)
def test_a_budget_closes_the_thinking_after_that_many_tokens(output, name):
    assert output("abcdef", "?<", max_tokens=9, **{name: 3}) == "abc>abcde"


def test_the_budget_counts_from_the_marker_and_over_all_thinking(output):
    assert output("x<abcdef", max_tokens=12, thinking_budget=2) == "x<ab>x<>x<>x"
    assert output("abc", "?<", max_tokens=4, thinking_budget=0) == ">abc"


def test_a_budget_that_is_not_reached_changes_nothing(output):
    assert output("<ab>cdefg", max_tokens=9, thinking_budget=3) == "<ab>cdefg"
    assert output("abcdef", "?<", max_tokens=6, thinking_budget=-1) == "abcdef"
    assert output("abcdef", "?<>", max_tokens=6, thinking_budget=1) == "abcdef"


def test_the_budget_overrules_bans_and_masks(output):
    fields = {"max_tokens": 4, "thinking_budget": 2}
    assert output("ab", "?<", **fields, allowed_token_ids=ids("ab")) == "ab>a"
    assert output("ab", "?<", **fields, logit_bias=[[END, False]], top_n_sigma=1) == "ab>a"


def test_a_chat_s_reasoning_is_cut_at_the_budget(daemon, module_script):
    module_script.say(*ids("abcdef$"))
    reply = post(daemon, CHAT, messages=user("?"), temperature=0, thinking_budget=4)
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] in (4, 5)
    assert reply["choices"][0]["message"]["content"].endswith("abcdef")


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("One two three. Four.", "One two three."),
        ("One.\nTwo three.", "One.\n"),
        ("So ```a.b\nc!``` ok. More.", "So ```a.b\nc!``` ok."),
        # The wait ends after 25 tokens: between words, within one, and within an endless one.
        ("the quick brown fox jumps over it", "the quick brown fox jumps"),
        ("the quick brown fox jumping over it", "the quick brown fox jumping"),
        ("the quick brown fox abcdefghijklmnopqrstuvw", "the quick brown fox abcdefghijklm"),
    ],
)
def test_steering_waits_for_a_place_to_close(thought, script, expected):
    assert thought(script, thinking_budget=5, **STEERED) == expected


def test_steering_keeps_the_model_from_closing_in_a_word(output):
    fields = {"max_tokens": 4, "logit_bias": {str(ord("!")): 1}}
    assert output("abc>", "?<", **fields) == "abc>"
    assert output("abc>", "?<", **fields, **STEERED) == "abc!"
    assert output("ab.>", "?<", **fields, **STEERED) == "ab.>"


def test_steering_closes_once_the_model_has_long_been_sure(thought):
    assert thought(PROSE + ">") == PROSE
    assert thought(PROSE + ">", **STEERED) == PROSE[: PROSE.index(" Judge")]


def test_steering_lets_a_model_in_doubt_think_on(tenon, model):
    """Random weights are never sure, unless any chance at all counts as that."""
    fields = {"prompt": ids("?<"), "temperature": 1, "seed": 1, "max_tokens": 120} | STEERED
    fields["logit_bias"] = [[token, False] for token in MARKS.values()]

    for confidence, closes in ((0.95, False), (0, True)):
        processors = f"[{{plugin: thinking, confidence: {confidence}, {SETTINGS}}}]"
        with Daemon(tenon, model, threads=1, processors=processors) as daemon:
            assert (END in generate(daemon, **fields, ignore_eos=True)["token_ids"]) == closes


def test_steering_closes_on_a_loop(thought):
    assert thought("Wait, no. ", **STEERED) == "Wait, no. " * 3 + "Wait, no."


def test_steering_bans_the_markers_after_the_close(output):
    fields = {"max_tokens": 6, "logit_bias": {str(ord("!")): 1}}
    assert output("<a.>b<", **fields) == "<a.>b<"
    assert output("<a.>b<", **fields, **STEERED) == "<a.>b!"
    assert output("<a.>b>", **fields, **STEERED) == "<a.>b!"


def test_the_numbers_that_steering_has_by_default(script, model):
    """It waits for 64 tokens, and trusts confidence from 400 on."""
    words = " ".join(
        f"{chr(97 + i % 26)}{chr(97 + i * i % 23)}{chr(65 + i % 7)}" for i in range(150)
    )
    script.say(*ids(words))

    with script.serve(model, processors="[{plugin: thinking, steering: true}]") as daemon:
        fields = {"prompt": ids("?<"), "max_tokens": 500}
        assert spell(generate(daemon, **fields, thinking_budget=8)).index(">") == 8 + 64
        assert spell(generate(daemon, **fields)).index(">") == 400 + 64


@pytest.mark.parametrize(("field", "value"), [("thinking_budget", 1.5), ("thinking_steering", 1)])
def test_a_bad_value_is_refused_by_name(daemon, field, value):
    assert f"`{field}`" in refusal(daemon, **{field: value})
