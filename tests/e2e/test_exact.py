"""A request's logits do not depend, in any bit, on how they were computed.

The daemon runs the CPU backend through tests/abi/odd.c, which logs a hash of each whole row.
"""

import random
import re
from itertools import product

import pytest

from support.daemon import Daemon
from support.random_models import write_folder

SCORED = {"echo": True, "logprobs": 3, "ignore_eos": True, "temperature": 1, "seed": 5}


def random_prompt(seed, length):
    return random.Random(seed).choices(range(32, 127), k=length)


class Recorder:
    def __init__(self, tenon, plugins):
        plugins.add("recorder")
        self.tenon, self.plugins = tenon, plugins

    def run(self, model, prompts, request, env=None, **settings):
        """Returns the choices, each row's position and hash, and the largest batch."""
        settings |= {"plugin_path": self.plugins.folder, "backend": "recorder", "drafters": "[]"}
        with Daemon(self.tenon, model, env=self.plugins.env | (env or {}), **settings) as daemon:
            choices = daemon.complete(prompt=prompts, **request)["choices"]
            rows = re.findall(r"^row (\d+) (\w+) (\d+)$", daemon.log, re.MULTILINE)

        return (
            [(choice["text"], choice["logprobs"]) for choice in choices],
            sorted((int(position), digest) for position, digest, _ in rows),
            max(int(n_sequences) for _, _, n_sequences in rows),
        )


@pytest.fixture
def recorder(tenon, odd_plugins):
    return Recorder(tenon, odd_plugins)


def check_all_ways(recorder, model, prompts, max_tokens, quantize, ways, **settings):
    ways = [way | settings for way in ways]
    request = SCORED | {"max_tokens": max_tokens}
    alone = recorder.run(
        model, prompts, request, quantize=quantize, max_running=1, threads=1, **settings
    )
    assert len(alone[1]) == sum(len(prompt) + max_tokens - 1 for prompt in prompts)
    assert alone[2] == 1

    largest_batch = 0
    for way in ways:
        choices, rows, batch = recorder.run(model, prompts, request, quantize=quantize, **way)
        assert rows == alone[1], way
        assert choices == alone[0], way
        largest_batch = max(largest_batch, batch)
    assert largest_batch >= len(prompts) - 1


@pytest.mark.parametrize(
    ("name", "quantize"),
    [
        *product(["llama", "mistral", "qwen3", "gpt2", "qwen3.5-moe"], ["none", "q8_0", "q4_0"]),
        ("qwen3.5-vision", "none"),
        ("qwen3-moe", "q4_0"),
        ("gemma3", "q8_0"),
    ],
)
def test_every_architecture_is_exact(recorder, tmp_path, name, quantize):
    prompts = [
        random_prompt(i, length) for i, length in enumerate([1, 2, 15, 16, 17, 40, 127, 300])
    ]
    ways = [
        {"threads": 2},
        {"threads": 3, "step_tokens": 37},
        {"threads": 2, "step_tokens": 1},
        {"threads": 5, "step_tokens": 7, "max_running": 3},
        {"threads": 2, "env": {"TENON_CPU_KERNELS": "portable"}},
    ]
    check_all_ways(recorder, write_folder(name, tmp_path / name), prompts, 40, quantize, ways)


@pytest.mark.parametrize("name", ["mistral", "qwen3.5"])
def test_a_q8_0_cache_is_exact_too(recorder, tmp_path, name):
    model = write_folder(name, tmp_path)
    prompts = [random_prompt(i, length) for i, length in enumerate([1, 15, 17, 300])]
    ways = [
        {"threads": 3, "step_tokens": 7},
        {"threads": 2, "env": {"TENON_CPU_KERNELS": "portable"}},
    ]
    check_all_ways(recorder, model, prompts, 20, "none", ways, kv_type="q8_0")

    def scores(kv_type):
        request = SCORED | {"max_tokens": 0}
        choices, _, _ = recorder.run(model, prompts[-1:], request, quantize="none", kv_type=kv_type)
        return choices[0][1]["token_logprobs"][1:]

    assert scores("q8_0") != scores("f16")


def test_a_real_model_is_exact(recorder, any_real_model):
    prompts = [random_prompt(i, length) for i, length in enumerate([3, 9, 16, 17, 5, 8, 33, 140])]
    ways = [{"threads": 2}, {"threads": 3, "step_tokens": 13}]
    check_all_ways(recorder, any_real_model, prompts, 12, "q8_0", ways)


@pytest.mark.parametrize("name", ["llama", "qwen3.5-vision", "qwen3.5-moe", "gemma3-layer-types"])
def test_scoring_the_prompt_does_not_change_the_output(recorder, tmp_path, name):
    model = write_folder(name, tmp_path / name)
    prompts = [random_prompt(0, 200)]
    _, all_rows, _ = recorder.run(model, prompts, SCORED | {"max_tokens": 20})
    _, rows, _ = recorder.run(model, prompts, SCORED | {"max_tokens": 20, "echo": False})
    assert rows == all_rows[-20:]


@pytest.mark.parametrize("name", ["llama", "qwen3.5", "gemma3-layer-types"])
def test_requests_that_overfill_the_pool_all_get_their_solo_output(recorder, tmp_path, name):
    model = write_folder(name, tmp_path / "model", max_position_embeddings=2048)
    prompts = [random_prompt(i, 200) for i in range(4)]
    request = SCORED | {"max_tokens": 900, "echo": False}

    alone = recorder.run(model, prompts, request, max_running=1)
    crowded = recorder.run(model, prompts, request, kv_tokens=2048)
    assert crowded == (alone[0], alone[1], 4)
