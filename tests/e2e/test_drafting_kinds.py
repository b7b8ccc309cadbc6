"""Every drafter on hybrid, mixture and windowed targets: the same output, and drafts that go on."""

import random

import pytest
from drafting import (
    CROWDED,
    NO_DRAFTS,
    ask,
    ask_at_once,
    ask_in_turn,
    assert_same,
    read_drafts,
    serve,
    spy_on,
    until_preempted,
)

from support.cluster import prefill, write_secret
from support.draft_heads import copy_anchor, edit_weights, follow_last_token, write_dflash
from support.random_models import write_folder

HYBRIDS = ["qwen3.5", "qwen3.5-moe"]
TARGETS = [*HYBRIDS, "qwen3-moe", "gemma3"]
PAIRS = [
    *((target, name) for target in TARGETS for name in ("lookup", "model", "skipping", "dflash")),
    *((target, "mtp") for target in HYBRIDS),
]
HEADS = ["mtp", "dflash"]


def request(number, **fields):
    prompt = random.Random(number).choices(range(97, 110), k=40)
    return {"prompt": prompt, "max_tokens": 80, "ignore_eos": True} | fields


SEEDED = {"temperature": 0.4, "top_p": 0.95, "seed": 7}
REQUESTS = {
    "greedy": request(0),
    "seeded": request(1, **SEEDED),
    "choices": request(2, **SEEDED, n=3),
    "penalties": request(3, frequency_penalty=0.3),
    "rollback": request(4, logit_bias={"97": 20, "98": 20}, repetition_detection={}),
    "regex": request(5, **SEEDED, regex="(key[0-3]=(on|off);){6}", ignore_eos=False),
}


class Target:
    """A model whose drafters are often right, and its answers without them."""

    def __init__(self, tenon, name, folder):
        head = {"mtp_num_hidden_layers": 1} if name in HYBRIDS else {}
        self.path = write_folder(name, folder / "target", tie_word_embeddings=False, **head)
        edit_weights(
            self.path, lambda tensors: follow_last_token(tensors, 1 if name == "gemma3" else 8)
        )

        draft = write_dflash("dflash", self.path, folder / "draft", num_key_value_heads=4)
        eager = {"plugin": "model", "min_confidence": 0}
        self.drafters = {
            "lookup": {"plugin": "lookup"},
            "model": eager | {"source": self.path, "skip_layers": 0},
            "skipping": eager | {"skip_layers": "recurrent" if name in HYBRIDS else 1},
            "mtp": {"plugin": "mtp", "min_confidence": 0},
            "dflash": {"plugin": "dflash", "source": edit_weights(draft, copy_anchor)},
        }
        with serve(tenon, self.path, **NO_DRAFTS) as daemon:
            self.answers = ask_in_turn(daemon, REQUESTS)
        assert self.answers["rollback"].n_tokens < 80


@pytest.fixture(scope="module")
def targets(tenon, tmp_path_factory):
    return {name: Target(tenon, name, tmp_path_factory.mktemp("target")) for name in TARGETS}


@pytest.mark.parametrize(("kind", "name"), PAIRS)
def test_nothing_changes_in_a_batch_or_after_a_cache_hit(tenon, targets, kind, name):
    target = targets[kind]

    with serve(tenon, target.path, target.drafters[name]) as daemon:
        answers = ask_at_once(daemon, REQUESTS)
        again = ask(daemon, REQUESTS["greedy"])
        assert "failed" not in daemon.log

    assert_same(answers, target.answers)
    for names in (["greedy", "penalties", "rollback"], ["seeded", "choices"]):
        assert min(assert_same({key: answers[key] for key in names}, target.answers)) > 0

    assert again.output == target.answers["greedy"].output
    assert again.n_cached > 0 and again.n_accepted > 0


def test_nothing_changes_with_both_heads_and_a_second_model_at_once(tenon, targets, tmp_path):
    target = targets["qwen3.5-moe"]
    first = target.drafters["dflash"] | {"tokens": 1}
    spy = spy_on(tenon, target.drafters["mtp"], tmp_path / "drafts")

    with serve(tenon, target.path, first, spy, target.drafters["skipping"]) as daemon:
        assert min(assert_same(ask_at_once(daemon, REQUESTS), target.answers)) > 0
        assert "failed" not in daemon.log

    assert any(draft["tokens"] for draft in read_drafts(spy["file"]))


@pytest.mark.parametrize("swap_mib", [0, 16])
@pytest.mark.parametrize("name", [*HEADS, "model"])
def test_nothing_changes_under_preemption(tenon, targets, name, swap_mib):
    target = targets["qwen3.5-moe"]

    with serve(tenon, target.path, target.drafters[name], swap_mib=swap_mib, **CROWDED) as daemon:
        for _ in until_preempted(daemon):
            assert min(assert_same(ask_at_once(daemon, REQUESTS), target.answers)) > 0
        assert "failed" not in daemon.log


@pytest.mark.parametrize("kind", ["qwen3.5", "gemma3"])
def test_a_twin_with_recurrent_state_or_windows_is_wound_back_exactly(tenon, tmp_path, kind):
    """Greedy, it is never wrong. Sampled, only a stray of the target's may cost it a draft."""
    model = write_folder(kind, tmp_path, tie_word_embeddings=False)
    twin = {"plugin": "model", "source": model, "min_confidence": 0, "chunk_tokens": 16}

    with serve(tenon, model, twin) as daemon:
        answers = ask_at_once(daemon, {i: request(i) for i in range(3)}).values()
    assert all(answer.n_accepted > 50 and answer.n_rejected == 0 for answer in answers)

    with serve(tenon, model, twin | {"tokens": 3}) as daemon:
        answer = ask(daemon, request(0, max_tokens=200, temperature=0.2, seed=1))

    scores = answer.choices[0]["logprobs"]
    pairs = zip(scores["token_logprobs"], scores["top_logprobs"], strict=True)
    n_strays = sum(logprob < max(top.values()) for logprob, top in pairs)

    # A step ends at a stray, or after three drafts and a token of its own.
    assert 5 < n_strays < 100
    assert 0 < answer.n_rejected <= 3 * n_strays
    assert answer.n_accepted >= (200 - n_strays) * 3 // 4 - 5


def assert_drafts_throughout(answer):
    """Each step but a few has a draft, so the drafts outnumber the steps."""
    n_steps = answer.n_tokens - answer.n_accepted
    assert answer.n_accepted > answer.n_tokens // 8
    assert answer.n_accepted + answer.n_rejected > 2 * n_steps


@pytest.mark.parametrize("name", HEADS)
def test_a_head_drafts_after_a_handoff_from_a_worker_without_it(tenon, targets, tmp_path, name):
    target = targets["qwen3.5"]
    secret = {"cluster_secret_file": write_secret(tmp_path / "secret")}

    with (
        serve(tenon, target.path, **secret) as source,
        serve(tenon, target.path, target.drafters[name], peers=source.url, **secret) as destination,
    ):
        answer = ask(destination, prefill(source.url, REQUESTS["greedy"]))

    assert answer.n_cached > 0
    assert answer.output == target.answers["greedy"].output
    assert_drafts_throughout(answer)


@pytest.mark.parametrize("name", HEADS)
def test_a_head_drafts_after_a_swap_or_a_rollback(tenon, targets, tmp_path, name):
    target = targets["qwen3.5"]
    spy = spy_on(tenon, target.drafters[name], tmp_path / "drafts")

    def take_drafts():
        drafts = read_drafts(spy["file"])
        spy["file"].write_text("")
        return drafts

    with serve(tenon, target.path, spy, swap_mib=16, **CROWDED) as daemon:
        ask(daemon, REQUESTS["rollback"])
        drafts = take_drafts()
        cuts = [
            i for i in range(1, len(drafts)) if drafts[i]["n_tokens"] < drafts[i - 1]["n_tokens"]
        ]
        assert cuts and all(drafts[i + 1]["tokens"] for i in cuts)

        crowd = request(0, prompt=[request(i)["prompt"] for i in range(10, 14)])
        for _ in until_preempted(daemon):
            ask(daemon, crowd)
        drafts = take_drafts()
        assert sum(not draft["tokens"] for draft in drafts) < len(drafts) / 20


@pytest.mark.parametrize("name", HEADS)
def test_a_head_goes_on_with_fewer_pages_than_the_sequence_has(tenon, targets, name):
    target = targets["qwen3.5"]

    with serve(tenon, target.path, target.drafters[name] | {"kv_tokens": 64}) as daemon:
        answer = ask(daemon, REQUESTS["greedy"])
        assert_drafts_throughout(ask(daemon, request(9, prompt=[97, 98, 99] * 100)))
        assert_same(ask_at_once(daemon, REQUESTS), target.answers)
        assert "failed" not in daemon.log

    assert answer.output == target.answers["greedy"].output
    assert_drafts_throughout(answer)


@pytest.mark.parametrize("name", HEADS)
def test_a_head_drafts_for_more_sequences_than_fit_one_run(tenon, targets, name):
    target = targets["qwen3.5"]
    many = request(0, prompt=[request(i)["prompt"] for i in range(12)], max_tokens=24)
    settings = {"max_running": 12, "logit_rows": 128}

    with serve(tenon, target.path, target.drafters[name], **settings) as daemon:
        together = ask(daemon, many | {"cache_salt": "a"})
        alone = [ask(daemon, many | {"prompt": prompt}) for prompt in many["prompt"]]

    assert [choice["token_ids"] for choice in together.choices] == [
        answer.choices[0]["token_ids"] for answer in alone
    ]
    assert together.n_accepted >= 0.9 * sum(answer.n_accepted for answer in alone) > 0
