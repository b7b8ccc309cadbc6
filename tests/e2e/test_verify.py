"""`tenon plugins verify` passes sound plugins, and names each fault that was planted."""

import json
import re

import pytest
from odd_strategies import KINDS, add_odd

RANGE = "answers within range"
AGAIN = "answers the same again"
DESCRIBES = "describes itself"
DIFFERS = "differs from that of a state left alone"


def verify(cli, path, *options):
    """One line for each check."""
    done = cli("plugins", "verify", path, *options)
    *lines, summary = done.stdout.decode().splitlines()
    words = [line.split()[0] for line in lines]

    counts = [words.count(word) for word in ("ok", "FAILED", "skipped")]
    assert summary == "{} passed, {} failed, {} skipped".format(*counts)
    assert done.returncode == (1 if counts[1] else 0)
    return lines


def assert_passes(lines):
    assert len(lines) >= 8 and all(line.startswith("ok") for line in lines), lines


def assert_finds(lines, check, words):
    failures = [line for line in lines if line.startswith("FAILED")]
    assert len(failures) == 1, lines
    assert re.match(f"FAILED +{check}", failures[0]) and words in failures[0], failures


@pytest.mark.parametrize("name", ["penalties", "thinking", "watchdog", "grammar", "lookup"])
def test_the_standard_strategies_pass(cli, tenon, name):
    assert_passes(verify(cli, tenon.parent / f"tenon-plugins/{name}.so"))


def test_a_model_s_vocabulary_a_request_and_settings_can_be_given(cli, tenon, small_model):
    path = tenon.parent / "tenon-plugins/watchdog.so"
    options = ["--model", small_model, "--request", "{}"]

    assert_passes(verify(cli, path, *options, "--setting", "enabled=yes"))
    assert_finds(verify(cli, path, *options), "opens", "does not act on the request {}")
    assert_finds(verify(cli, path, "--setting", "enable=true"), "opens", "the setting enable")
    assert_finds(verify(cli, path, "--request", '{"typo": 1}'), "opens", "no field named typo")


def test_a_drafter_that_runs_a_model_is_not_passed_unseen(cli, tenon):
    lines = verify(cli, tenon.parent / "tenon-plugins/model.so")
    assert [line.split()[0] for line in lines] == ["ok"] * 2 + ["skipped"] * 6


def test_more_taps_than_an_engine_gives_are_a_finding(cli, tenon, small_model, tmp_path):
    settings = ["layers=0-32", "norm=model.norm.weight", f"file={tmp_path}/rows"]
    options = ["--model", small_model, *(f"--setting={setting}" for setting in settings)]
    lines = verify(cli, tenon.parent / "test-plugins/tapper.so", *options)
    assert_finds(lines, RANGE, "at most 32 layers")


@pytest.mark.parametrize("variant", ["sound", "older", "larger"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_sound_plugin_passes(cli, tenon, tmp_path, kind, variant):
    assert_passes(verify(cli, add_odd(tenon, tmp_path, kind, variant)))


@pytest.mark.parametrize(
    ("kind", "fault", "check", "words"),
    [
        ("processor", "biases_past_vocabulary", RANGE, "past the vocabulary"),
        ("processor", "forces_past_vocabulary", RANGE, "past the vocabulary"),
        ("processor", "nan_bias", RANGE, "a bias of nan"),
        ("processor", "nan_logit", RANGE, "into nan"),
        ("processor", "empty_mask", RANGE, "an empty mask"),
        ("processor", "bans_all", RANGE, "no token to pick"),
        ("processor", "writes_past_row", RANGE, "outside the row"),
        ("processor", "writes_past_edit", RANGE, "past the last field"),
        ("processor", "overwrites_size", RANGE, "changed the size"),
        ("processor", "fails", RANGE, "as it was told to"),
        ("processor", "unknown_verdict", RANGE, "unknown kind 7"),
        ("processor", "stops_unannounced", RANGE, "TENON_NEEDS_VERDICTS"),
        ("processor", "rolls_back_for_ever", RANGE, "more than 64 times"),
        ("processor", "takes_back_the_final", RANGE, "left only 1 open"),
        ("processor", "shares_a_counter", AGAIN, DIFFERS),
        ("processor", "counts_calls", "answers the same however often", DIFFERS),
        ("processor", "winds_back_one", "winds back", DIFFERS),
        ("processor", "crashes_winding_back", "winds back", "SIGABRT"),
        ("processor", "clones_the_start", "clones", DIFFERS),
        ("grammar", "empty_mask", RANGE, "an empty mask where it cannot stop"),
        ("grammar", "writes_past_mask", RANGE, "outside the mask"),
        ("grammar", "leaves_a_word", RANGE, "must write every word"),
        ("grammar", "takes_anything", RANGE, "the mask does not allow"),
        ("grammar", "refuses_the_allowed", RANGE, "which the mask allowed"),
        ("grammar", "keeps_the_refused", RANGE, "changed the state"),
        ("grammar", "forces_past_vocabulary", RANGE, "past the vocabulary"),
        ("grammar", "forces_too_many", RANGE, "more than the 3"),
        ("grammar", "winds_back_one", "winds back", DIFFERS),
        ("grammar", "clones_the_start", "clones", DIFFERS),
        ("drafter", "past_vocabulary", RANGE, "past the vocabulary"),
        ("drafter", "too_many", RANGE, "max_proposed was"),
        ("drafter", "writes_past_room", RANGE, "past max_proposed"),
        ("drafter", "nan_score", RANGE, "a score of nan"),
        ("drafter", "never_goes_back", "drafts after a rollback", "SIGABRT"),
    ],
)
def test_a_planted_fault_is_the_one_finding(cli, tenon, tmp_path, kind, fault, check, words):
    request = json.dumps({f"odd_{kind}": fault})
    assert_finds(verify(cli, add_odd(tenon, tmp_path, kind), "--request", request), check, words)


@pytest.mark.parametrize(
    ("kind", "fault", "check", "words"),
    [
        ("processor", "notes_by_memory", "can be rebuilt", DIFFERS),
        ("processor", "hangs", RANGE, "hung for 1 s"),
        ("drafter", "one_at_a_time", "drafts for a batch", "SIGABRT"),
    ],
)
def test_one_check_can_be_run_alone(cli, tenon, tmp_path, kind, fault, check, words):
    options = ["--request", json.dumps({f"odd_{kind}": fault}), "--only", check]
    path = add_odd(tenon, tmp_path, kind)
    lines = verify(cli, path, *options, *(["--timeout", "1"] if fault == "hangs" else []))

    assert len(lines) == 3
    assert check in lines[-1] and words in lines[-1]


def test_asking_for_no_check_is_no_pass(cli, tenon, tmp_path):
    lines = verify(cli, add_odd(tenon, tmp_path, "drafter"), "--only", "typo")
    assert_finds(lines, "--only", "no check")


@pytest.mark.parametrize(
    ("variant", "check", "words"),
    [
        ("newer", "loads", "needs ABI 2"),
        ("cut_short", "loads", "incomplete"),
        ("misnamed", DESCRIBES, "must be other.so"),
        ("boasts", DESCRIBES, "tenon.picks/1"),
        ("answers_all", DESCRIBES, "must give NULL"),
        ("follows_host", DESCRIBES, "the host's newest"),
        ("idle", "opens", "give one with --request"),
        ("mute", "takes or refuses", "with no message"),
        ("trusts_values", "takes or refuses", "SIGABRT"),
        ("exact_size", "works with the larger structs", "the wrong size"),
    ],
)
def test_a_fault_in_meeting_the_host_is_found(cli, tenon, tmp_path, variant, check, words):
    options = [] if variant == "idle" else ["--request", '{"odd_processor": "none"}']
    assert_finds(
        verify(cli, add_odd(tenon, tmp_path, "processor", variant), *options), check, words
    )


def test_a_file_is_found_from_the_current_folder(cli, tenon, tmp_path):
    name = add_odd(tenon, tmp_path, "drafter").name
    assert cli("plugins", "verify", name, cwd=tmp_path).returncode == 0
    assert_finds(verify(cli, tmp_path / "absent.so"), "loads", "No such file")


@pytest.mark.parametrize("words", [[], ["a.c"], ["a.so", "b.so"], ["a.so", "--setting", "key"]])
def test_bad_usage_is_status_2(cli, words):
    done = cli("plugins", "verify", *words)
    assert (done.returncode, done.stdout) == (2, b"")
