"""Strategies from other releases, and strategies that answer badly."""

import json
import os

import pytest
from api_client import COMPLETIONS, Connection, encode_request
from generating import GREEDY, generate
from odd_strategies import KINDS, add_odd

from support.daemon import Daemon
from support.random_models import N_VOCAB

BYSTANDER = {"temperature": 1, "seed": 5, "ignore_eos": True, "presence_penalty": 0.5}


def settings_for(paths):
    def entries(*kinds):
        return json.dumps([{"plugin": path.stem} for path in paths if path.stem.startswith(kinds)])

    return {
        "plugin_path": paths[0].parent,
        "processors": entries("processor", "grammar"),
        "drafters": entries("drafter"),
        "draft_control": "false",
        "log_format": "json",
        "threads": 1,
    }


def kinds_about(events, path):
    return [event["kind"] for event in events if event.get("library") == str(path)]


@pytest.mark.parametrize("variant", ["older", "larger"])
def test_each_kind_from_another_release_loads_and_works(tenon, small_model, tmp_path, variant):
    paths = [add_odd(tenon, tmp_path, kind, variant) for kind in KINDS]

    with Daemon(tenon, small_model, **settings_for(paths)) as daemon:
        for path in paths:
            assert kinds_about(daemon.events, path) == [
                "native_library_loaded",
                "abi_feature_compatibility_established",
            ]

        # Both spell the same letters, and the grammar stops after twelve.
        letters = generate(daemon, odd_grammar="none")["text"]
        assert len(letters) == 12 and letters.isalpha()
        assert generate(daemon, odd_processor="none", max_tokens=12)["text"] == letters

        fields = {"logit_bias": {"97": 100}, "max_tokens": 50, "odd_drafter": "none"}
        reply = daemon.complete(**GREEDY | fields)
        assert reply["choices"][0]["text"] == "a" * 50
        assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0


each_incompatibility = pytest.mark.parametrize(
    ("variant", "reason", "words"),
    [
        ("newer", "abi_version", "needs ABI 2, and this Tenon speaks 1 to 1"),
        ("needs_feature", "missing_feature", "requires the feature tenon.future/9"),
        ("cut_short", "missing_feature", "is incomplete"),
    ],
)


def assert_rejected(events, path, reason, outcome, words):
    """`outcome` is the kind of the event that says what became of the model."""
    by_kind = {e["kind"]: e for e in events if e.get("library", str(path)) == str(path)}

    assert kinds_about(events, path)[-2:] == [
        "abi_feature_compatibility_failed",
        "native_library_rejected",
    ]
    assert by_kind["abi_feature_compatibility_failed"]["reason"] == reason
    assert words in by_kind[outcome]["message"] and path.stem in by_kind[outcome]["message"]


@each_incompatibility
@pytest.mark.parametrize("kind", ["processor", "grammar"])
def test_an_incompatible_one_fails_the_model(
    cli, tenon, small_model, tmp_path, kind, variant, reason, words
):
    path = add_odd(tenon, tmp_path, kind, variant)
    sets = [f"--set={key}={value}" for key, value in settings_for([path]).items()]
    done = cli("serve", small_model, "--listen", "127.0.0.1:0", *sets)
    events = [event for event in map(json.loads, done.stderr.splitlines()) if "kind" in event]

    assert done.returncode != 0
    assert_rejected(events, path, reason, "model_load_failed", words)


@each_incompatibility
def test_a_model_serves_without_an_incompatible_drafter(
    tenon, small_model, tmp_path, variant, reason, words
):
    path = add_odd(tenon, tmp_path, "drafter", variant)

    with Daemon(tenon, small_model, **settings_for([path])) as daemon:
        assert generate(daemon, logit_bias={"97": 100}, max_tokens=5)["text"] == "aaaaa"
        assert_rejected(daemon.events, path, reason, "model_degraded", words)


@pytest.fixture(scope="module")
def daemon(tenon, module_script, small_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugins")
    settings = settings_for([add_odd(tenon, folder, kind) for kind in KINDS])
    settings["plugin_path"] = json.dumps([str(folder), str(module_script.settings["plugin_path"])])

    with Daemon(
        tenon, small_model, env=module_script.env, backend="scripted", **settings
    ) as daemon:
        yield daemon


@pytest.fixture
def bystander(daemon, module_script):
    """A stream that is under way during the test. It must say what it says alone."""
    request = GREEDY | BYSTANDER | {"temperature": 20, "max_tokens": 900}
    module_script.say(*b"abc")
    [alone] = daemon.complete(**request)["choices"]
    engines = daemon.engines

    module_script.say(*b"abc", "delay=5")
    with Connection(daemon.url) as connection:
        events = connection.request(COMPLETIONS, request | {"stream": True}).events()
        chunks = [next(events)]
        yield
        module_script.say(*b"abc")
        *rest, last = events

    tokens = [token for chunk in chunks + rest for token in chunk["choices"][0]["token_ids"]]
    assert (tokens, last) == (alone["token_ids"], "[DONE]")
    assert daemon.engines == engines


@pytest.mark.parametrize(
    ("kind", "fault", "words"),
    [
        ("processor", "biases_past_vocabulary", "past the vocabulary"),
        ("processor", "forces_past_vocabulary", "past the vocabulary"),
        ("processor", "empty_mask", "an empty mask"),
        ("processor", "bans_all", "no token"),
        ("processor", "nan_bias", "NaN"),
        ("processor", "nan_logit", "not finite"),
        ("processor", "fails", "as it was told to"),
        ("processor", "unknown_verdict", "unknown kind"),
        ("processor", "rolls_back_for_ever", "more than 64 times"),
        ("grammar", "empty_mask", "no token"),
        ("grammar", "refuses_the_allowed", "which it had allowed"),
        ("grammar", "fails", "as it was told to"),
    ],
)
@pytest.mark.usefixtures("bystander")
def test_a_bad_answer_fails_its_request_alone(daemon, kind, fault, words):
    request = GREEDY | {f"odd_{kind}": fault}
    status, reply = daemon.request(COMPLETIONS, request)
    assert status >= 400 and words in reply["error"]["message"], reply

    with Connection(daemon.url) as connection:
        events = list(connection.request(COMPLETIONS, request | {"stream": True}).events())
    [error] = [event["error"] for event in events if "error" in event]
    assert words in error["message"]
    assert not any(e["choices"][0]["finish_reason"] for e in events if "choices" in e)


@pytest.mark.parametrize("fault", ["past_vocabulary", "too_many", "nan_score", "fails"])
@pytest.mark.usefixtures("bystander")
def test_a_drafter_s_bad_answer_changes_nothing(daemon, fault):
    assert generate(daemon, odd_drafter=fault, max_tokens=9)["text"] == "abcabcabc"


@pytest.mark.parametrize("fault", ["forces_past_vocabulary", "forces_too_many"])
@pytest.mark.usefixtures("bystander")
def test_a_grammar_s_bad_drafts_change_nothing(daemon, fault):
    assert generate(daemon, odd_grammar=fault) == generate(daemon, odd_grammar="none")


def test_a_grammar_that_is_being_compiled_holds_up_no_other_request(daemon, module_script):
    module_script.say(*b"abc")
    pipe = module_script.path.with_suffix(".pipe")
    os.mkfifo(pipe)

    with Connection(daemon.url) as slow:
        slow.send(encode_request(COMPLETIONS, GREEDY | {"odd_grammar": "compiles_slowly"}))

        # This opens once the compiling has begun, and that lasts until it is closed.
        with pipe.open("w"):
            assert generate(daemon, max_tokens=9)["text"] == "abcabcabc"
            quick = generate(daemon, odd_grammar="compiles_quickly")
        assert slow.reply().json()["choices"][0]["text"] == quick["text"]


@pytest.mark.usefixtures("bystander")
def test_a_bias_past_the_vocabulary_is_a_400_beside_a_stream(daemon):
    status, reply = daemon.request(COMPLETIONS, GREEDY | {"logit_bias": {str(N_VOCAB): 1}})
    assert status == 400 and "logit_bias" in reply["error"]["message"]
