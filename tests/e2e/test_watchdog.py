"""The watchdog plugin: on scripted text, where a token is a byte, and on real models."""

import re

import pytest
from api_client import CHAT, COMPLETIONS, Connection, post, user
from generating import GREEDY, generate, refusal

from support.daemon import Daemon
from support.random_models import EOS

LONG = "the cat sat on the mat and then slept{}. "
FRUIT = ["apples", "pears", "plums", "figs", "limes", "dates", "melons", "grapes"]


@pytest.fixture(scope="module")
def stopper(module_script, small_model):
    """It watches every request, and never rolls back."""
    processors = "[{plugin: watchdog, enabled: true, max_rollbacks: 0}]"
    with module_script.serve(small_model, processors=processors) as daemon:
        yield daemon


@pytest.fixture(scope="module")
def daemon(module_script, small_model):
    with module_script.serve(small_model) as daemon:
        yield daemon


@pytest.mark.parametrize(
    ("loop", "rest"),
    [
        ("go:ababab", "ab"),
        ("go:" + "Come on. " * 3, "Come"),
        ("#" + "".join(map(chr, range(58, 122))) * 3, ":"),
        ("Step 8 ok\nStep 9 ok\nStep 10 ok\nStep 11 ok\n", "Step 12"),
        ("x=" + "0" * 21, "0"),
    ],
)
def test_a_loop_is_stopped_at_its_last_token(stopper, module_script, loop, rest):
    module_script.say(*(loop + rest).encode(), EOS)
    choice = generate(stopper)
    assert (choice["text"], choice["finish_reason"]) == (loop, "stop")
    assert choice["stop_reason"] == "repetition"


@pytest.mark.parametrize("endings", ["ABCDE", ["", "s", "", "ly", "s"]])
def test_near_copies_are_stopped_at_the_fourth(stopper, module_script, endings):
    module_script.say(*"".join(map(LONG.format, endings)).encode(), EOS)
    choice = generate(stopper)
    assert choice["stop_reason"] == "repetition"
    assert choice["text"].count("slept") == 4 and choice["text"].count("mat") == 4


@pytest.mark.parametrize(
    "text",
    [
        "Come on. Come on. Come in.",
        "Step 1 ok\nStep 2 ok\nStep 3 ok\nDone",
        "".join(map(LONG.format, "ABC")),
        "#" + "".join(map(chr, range(58, 123))) * 3,
        "It costs 1000000000 or 0.33333333.",
        ", ".join(map(str, range(60))),
        "".join(f"{a} * 7 = {a * 7}\n" for a in range(12)),
        "".join(f"{i + 1}. {fruit}\n" for i, fruit in enumerate(FRUIT)),
        "".join(f"{i + 1}. I like to eat {fruit}.\n" for i, fruit in enumerate(FRUIT)),
    ],
)
def test_what_is_no_loop_is_left_alone(stopper, daemon, module_script, text):
    module_script.say(*text.encode(), EOS)
    for choice in (generate(stopper), generate(daemon, repetition_detection=True)):
        assert (choice["text"], choice.get("stop_reason")) == (text, None)


def test_it_is_off_unless_asked_for_and_a_request_has_the_last_word(stopper, daemon, module_script):
    def length(daemon, detection):
        return len(generate(daemon, max_tokens=40, repetition_detection=detection)["text"])

    module_script.say(*b"abc")
    assert [length(daemon, None), length(stopper, None), length(stopper, False)] == [40, 9, 40]
    assert length(stopper, {"min_count": 5}) == 15
    assert length(stopper, {"min_pattern_size": 4}) == 18
    assert length(stopper, {"max_pattern_size": 2}) == 40
    assert length(stopper, {"max_pattern_size": 0, "min_pattern_size": 0, "min_count": 0}) == 40


def test_it_rolls_back_to_a_sentence_twice_and_then_stops(daemon, module_script):
    """With the next token banned, X is the likeliest, and the script begins again."""
    module_script.say(*b"Hi. We go on and on and on and on")
    choice = generate(daemon, repetition_detection=True, logit_bias={"88": 1})
    assert choice["text"] == "Hi.XHi.XHi. We go on and on and on and"
    assert choice["stop_reason"] == "repetition"


def test_a_stream_is_not_held_back_for_long(daemon, module_script):
    """Each sentence is sent before the one after the next has ended."""
    sentences = ["Rain fell.", " Why not?", " Big dogs jump!", " So be it.", " Okay."]
    script = [*"".join(sentences).encode(), EOS]
    module_script.say(*script, f"hold={len(module_script.batches()) + len(''.join(sentences[:3]))}")
    request = GREEDY | {"repetition_detection": True, "stream": True}

    with Connection(daemon.url) as connection:
        events = connection.request(COMPLETIONS, request).events()
        text = ""
        while len(text) < len(sentences[0]):
            text += next(events)["choices"][0]["text"]

        module_script.say(*script)
        *rest, _ = events
    assert text + "".join(chunk["choices"][0]["text"] for chunk in rest) == "".join(sentences)


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (3, "an object, true or false"),
        ({"min_count": 1}, "at least 2"),
        ({"min_count": "3"}, "`min_count`"),
        ({"min_pattern_size": 9, "max_pattern_size": 8}, "less than `min_pattern_size`"),
        ({"max_pattern_size": 512, "min_count": 9}, "at most 4096"),
    ],
)
def test_a_bad_value_is_refused(daemon, value, words):
    assert words in refusal(daemon, repetition_detection=value)


def most_copies(text):
    """Of one passage of some words, in a row."""
    runs = re.finditer(r"(?=((.{12,}?)\2+))", text, re.DOTALL)
    return max((len(run[1]) // len(run[2]) for run in runs), default=1)


@pytest.mark.parametrize(
    ("prompt", "stop_reason"), [("I went to the store and", None), ("The cat is", "repetition")]
)
def test_a_real_loop_of_gpt2_is_rolled_back(tenon, gpt2, prompt, stop_reason):
    """One finds a way out, and one loops again. Quantized, the text would vary with the kernels."""
    request = {"prompt": prompt, "max_tokens": 70}
    with Daemon(tenon, gpt2, threads=1, quantize="none") as daemon:
        [looping] = daemon.complete(**GREEDY | request)["choices"]
        watched = generate(daemon, **request, repetition_detection=True)

    assert most_copies(looping["text"]) >= 5
    assert most_copies(watched["text"]) <= 3
    assert watched["token_ids"][:5] == looping["token_ids"][:5]
    assert not looping["text"].startswith(watched["text"])
    assert watched.get("stop_reason") == stop_reason


def test_a_real_numbered_list_is_left_alone(tenon, smollm2):
    question = user("List the first ten elements of the periodic table as a numbered list.")
    request = {"messages": question, "temperature": 0, "max_tokens": 90}
    with Daemon(tenon, smollm2, threads=1) as daemon:
        [plain] = post(daemon, CHAT, **request)["choices"]
        [watched] = post(daemon, CHAT, **request, repetition_detection=True)["choices"]

    assert len(re.findall(r"^\d+\. ", plain["message"]["content"], re.MULTILINE)) >= 6
    assert watched == plain
