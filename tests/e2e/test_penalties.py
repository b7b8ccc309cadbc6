"""The penalties plugin, through the API. test_penalties_interop.py compares it with its peers."""

from collections import Counter

import pytest
from api_client import CHAT, COMPLETIONS, events, post, user
from generating import generate, refusal

from support.daemon import Daemon
from support.random_models import EOS, N_VOCAB

A, B, C, X = b"abcx"


@pytest.fixture(scope="module")
def daemon(module_script, small_model):
    """The scripted token has a logit of 50, and all others have 0."""
    with module_script.serve(small_model) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def computing(tenon, small_model):
    with Daemon(tenon, small_model, threads=1) as daemon:
        yield daemon


@pytest.fixture
def text(daemon, module_script):
    def run(script, **fields):
        module_script.say(*script)
        return generate(daemon, **fields)["text"]

    return run


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"logit_bias": {str(X): 51}}, "xxxx"),
        ({"logit_bias": {str(X): 49}}, "abab"),
        ({"logit_bias": [[X, 30], [X, 21]]}, "xxxx"),
        ({"logit_bias": [[B, False], [X, 1]]}, "axax"),
        ({"allowed_token_ids": [C, A]}, "aaaa"),
        # The rival is 3 behind. Each use costs 2, and the prompt does not count.
        ({"logit_bias": {str(X): 47}, "frequency_penalty": 2, "max_tokens": 5}, "ababx"),
        ({"logit_bias": {str(X): 47}, "presence_penalty": 2, "max_tokens": 5}, "ababa"),
        (
            {"logit_bias": {str(X): 49}, "presence_penalty": 2, "prompt": "a?", "max_tokens": 3},
            "abx",
        ),
        # Here the prompt does count, as far back as it is asked to.
        ({"logit_bias": {str(X): 30}, "repetition_penalty": 2, "prompt": "b" + "?" * 70}, "axab"),
        ({"logit_bias": {str(X): 30}, "repeat_penalty": 2, "prompt": "b" + "?" * 70}, "abxa"),
        ({"logit_bias": {str(X): 30}, "repeat_penalty": 2, "repeat_last_n": 1}, "abab"),
    ],
)
def test_each_field_moves_the_pick_by_its_amount(text, fields, expected):
    assert text(b"ab", **{"max_tokens": 4} | fields) == expected


def test_dry_grows_with_the_repeat_and_stops_at_a_breaker(text):
    """The penalty is 1, 2, 4 and then 8, and the rival is 5 behind."""
    fields = {"logit_bias": {str(X): 45}, "dry_multiplier": 1, "dry_base": 2, "max_tokens": 14}

    assert text(b"abcdefgh", **fields) == "abcdefghabcdex"
    assert text(b"abc:efgh", **fields) == "abc:efghabc:ef"
    assert text(b"abcdefgh", **fields, dry_sequence_breakers=["cd"]) == "abcdefghabcdef"
    assert text(b"abcdefgh", **fields, dry_sequence_breakers=["ce"]) == "abcdefghabcdex"
    assert text(b"abcdefgh", **fields, dry_penalty_last_n=10) == "abcdefghabcdef"


def test_top_n_sigma_keeps_only_what_stands_out(text):
    fields = {"temperature": 100, "seed": 1, "max_tokens": 20}
    assert text(b"ab", **fields) != "ab" * 10
    assert text(b"ab", **fields, top_n_sigma=1) == "ab" * 10


def test_top_n_sigma_leaves_min_tokens_a_way_on(daemon, module_script):
    module_script.say(EOS)
    assert len(generate(daemon, top_n_sigma=1, min_tokens=3)["token_ids"]) >= 3


def test_frequency_and_presence_follow_openai_s_formula(computing):
    """The logprobs are those of the raw logits, so the pick can be worked out from them."""
    fields = {"frequency_penalty": 0.3, "presence_penalty": 0.4, "ignore_eos": True}
    request = {"messages": user("hi"), "temperature": 0, "max_tokens": 80, "logprobs": True}
    reply = post(computing, CHAT, **request, **fields, top_logprobs=20)
    counts, n_moved = Counter(), 0

    for entry in reply["choices"][0]["logprobs"]["content"]:
        scores = {}
        for top in entry["top_logprobs"]:
            count = counts[token := (top["token"], *top["bytes"])]
            scores[token] = top["logprob"] - 0.3 * count - 0.4 * (count > 0)

        picked = (entry["token"], *entry["bytes"])
        assert scores[picked] == pytest.approx(max(scores.values()), abs=1e-5)
        n_moved += picked != next(iter(scores))
        counts[picked] += 1
    assert n_moved > 5


def test_neutral_values_change_nothing(computing):
    neutral = {
        "presence_penalty": 0,
        "frequency_penalty": 0.0,
        "repetition_penalty": 1,
        "repeat_penalty": 1.0,
        "repeat_last_n": 64,
        "logit_bias": {"5": 0},
        "allowed_token_ids": [],
        "dry_multiplier": 0,
        "dry_base": 1.75,
        "top_n_sigma": -1,
    }
    fields = {"temperature": 1, "seed": 3, "max_tokens": 40}
    assert generate(computing, **fields, **neutral) == generate(computing, **fields)


def test_a_stray_byte_is_replaced_in_the_text_and_true_in_the_logprobs(computing):
    request = {"messages": user("hi"), "max_tokens": 3, "logprobs": True}
    [choice] = post(computing, CHAT, **request, logit_bias={"133": 100})["choices"]

    assert choice["message"]["content"] == "\ufffd" * 3
    assert [entry["bytes"] for entry in choice["logprobs"]["content"]] == [[0x85]] * 3


def test_the_first_token_is_picked_like_any_other(computing):
    """Position 0 of one request is position 1 of another."""
    fields = {"logit_bias": {str(A): 4, "0": 4}, "logprobs": 3, "ignore_eos": True}
    both = generate(computing, prompt=[B], max_tokens=2, **fields)
    second = generate(computing, prompt=[B, both["token_ids"][0]], max_tokens=1, **fields)

    assert second["token_ids"] == both["token_ids"][1:]
    for key in ("token_logprobs", "top_logprobs"):
        assert second["logprobs"][key] == both["logprobs"][key][1:]

    def first(seed, bias):
        fields = {"temperature": 1, "max_tokens": 1, "seed": seed, "logit_bias": bias}
        return generate(computing, **fields)["token_ids"][0]

    assert first(0, {"0": 100}) == 0
    drawn = [first(seed, {str(A): 100, str(B): 100, str(C): 100}) for seed in range(20)]
    assert len(set(drawn)) > 1 and set(drawn) <= {A, B, C}


def test_each_choice_and_each_beam_counts_its_own_tokens(computing):
    request = {"prompt": "?", "n": 3, "max_tokens": 8, "return_token_ids": True, "seed": 1}
    request |= {"allowed_token_ids": list(range(97, 105)), "repetition_penalty": 1000}
    request |= {"logit_bias": dict.fromkeys(map(str, range(97, 105)), 100)}

    for more in ({}, {"use_beam_search": True}):
        choices = post(computing, COMPLETIONS, **request, **more)["choices"]
        assert ["".join(sorted(choice["text"])) for choice in choices] == ["abcdefgh"] * 3


@pytest.mark.parametrize(
    ("field", "value", "words"),
    [
        ("presence_penalty", 2.5, "from -2 to 2"),
        ("frequency_penalty", "1", "from -2 to 2"),
        ("repetition_penalty", 0, "from 0.001"),
        ("repeat_last_n", -2, "-1 for no limit"),
        ("logit_bias", {str(N_VOCAB): 1}, f"token {N_VOCAB}, but the ids end at {N_VOCAB - 1}"),
        ("logit_bias", {str(2**32 + 1): 1}, "token 4294967297"),
        ("logit_bias", {"-1": 1}, "by their ids"),
        ("logit_bias", {"1": 101}, "from -100 to 100"),
        ("logit_bias", [["Hello", 1]], "by their ids"),
        ("logit_bias", [[1.5, 1]], "by their ids"),
        ("logit_bias", [1, 2], "item 0"),
        ("logit_bias", [[token, False] for token in range(N_VOCAB)], "bans every token"),
        ("allowed_token_ids", [N_VOCAB], f"token {N_VOCAB}"),
        ("dry_sequence_breakers", "\n", "a list"),
        ("dry_sequence_breakers", ["x" * 41], "40 bytes"),
    ],
)
def test_a_bad_value_is_refused_by_name(daemon, field, value, words):
    message = refusal(daemon, **{field: value})
    assert f"`{field}`" in message and words in message


ONLY_AB = {"structured_outputs": {"regex": "ab"}}
DEAD_ENDS = [
    (ONLY_AB | {"logit_bias": [[A, False]]}, "0 of the output: all that the grammar"),
    (ONLY_AB | {"logit_bias": [[B, False]]}, "1 of the output: all that the grammar"),
    (ONLY_AB | {"allowed_token_ids": [A, C]}, "1 of the output: all that the grammar"),
    (ONLY_AB | {"logit_bias": [[B, False]], "repetition_penalty": 2}, "the grammar"),
    (ONLY_AB | {"logit_bias": [[B, False]], "use_beam_search": True, "n": 2}, "the grammar"),
    (ONLY_AB | {"stop_token_ids": [B]}, "`stop_token_ids`"),
    ({"allowed_token_ids": [EOS], "min_tokens": 1}, "0 of the output: all that `min_tokens`"),
]


@pytest.mark.parametrize("backend", ["cpu", "emulated"], ids=["on the host", "on a device"])
def test_bans_that_leave_no_token_are_the_clients_mistake(tenon, small_model, backend):
    plugins = tenon.parent / "test-plugins" / "gpu"
    ask = {"prompt": "?", "max_tokens": 4}

    with Daemon(tenon, small_model, backend=backend, plugin_path=plugins, threads=1) as daemon:
        for fields, words in DEAD_ENDS:
            status, reply = daemon.request(COMPLETIONS, ask | fields)
            assert (status, words in reply["error"]["message"]) == (400, True), reply
            assert events(daemon, COMPLETIONS, **ask, **fields)[-1] == reply

        assert generate(daemon, **ONLY_AB, logit_bias={str(B): -100})["text"] == "ab"


@pytest.mark.parametrize("ban", [{"logit_bias": [[B, False]]}, {"stop_token_ids": [B]}], ids=str)
@pytest.mark.parametrize(("regex", "text"), [("ab|cc", "cc"), ("a|ccb", "a")])
def test_a_search_outlives_a_beam_that_has_no_way_on(computing, ban, regex, text):
    search = {"use_beam_search": True, "n": 2, "structured_outputs": {"regex": regex}}
    reply = computing.complete(prompt="?", max_tokens=8, **search, **ban)
    assert [choice["text"] for choice in reply["choices"]] == [text, text]


def test_a_setting_is_a_default_that_a_request_can_replace(script, small_model):
    script.say(*b"ab")
    processors = f'[{{plugin: penalties, logit_bias: {{"{X}": 60}}}}]'
    with script.serve(small_model, processors=processors) as daemon:
        assert generate(daemon, max_tokens=2)["text"] == "xx"
        assert generate(daemon, max_tokens=2, logit_bias={str(X): 0})["text"] == "ab"


def test_a_bad_setting_stops_the_model_from_loading(cli, small_model):
    done = cli("run", small_model, "hi", "--set", "processors=[{plugin: penalties, dry_base: big}]")
    assert done.returncode != 0 and b"`dry_base` must be a number" in done.stderr
