"""Mixed traffic on a pool that is far too small, through the real swap and disk tier."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_client import COMPLETIONS, Connection, encode_request

from support.daemon import Daemon
from support.random_models import write_folder

TOKENS = range(32, 250)
CLASSES = ["critical", "high", "normal", "background"]
KINDS = [
    {"temperature": 0},
    {"n": 3},
    {"echo": True},
    {"presence_penalty": 1},
    {"use_beam_search": True, "n": 3, "max_tokens": 20},
]
ENDS = {"session_closed", "session_failed", "session_abandoned"}
TIGHT = {"kv_tokens": 480, "context": 320, "max_running": 6, "watermark_tokens": 0}
WAYS = {
    "memory": ({}, ("session_idle", "swapped_out")),
    "file": ({"swap_mib": 0}, ("session_idle", "swapped_out")),
    "recompute": (
        {"swap_mib": 0, "swap_disk_mib": 0, "disk_cache_mib": 1},
        ("session_reset", "preempted"),
    ),
}


def draw_requests(count):
    dice = random.Random(1)
    stems = [dice.choices(TOKENS, k=120) for _ in range(3)]
    return [
        {
            "prompt": dice.choice(stems)[: dice.randint(1, 120)] + dice.choices(TOKENS, k=9),
            "max_tokens": dice.randint(80, 150),
            "priority": dice.choice(CLASSES),
            "seed": i,
            "logprobs": 2,
            "ignore_eos": True,
        }
        | KINDS[i % len(KINDS)]
        for i in range(count)
    ]


REQUESTS = draw_requests(30)


@pytest.fixture(scope="module")
def model(request, tmp_path_factory):
    return write_folder(request.param, tmp_path_factory.mktemp("model") / "m")


@pytest.fixture(scope="module")
def solo(tenon, model):
    with Daemon(tenon, model, threads=1, prefix_cache="no") as daemon:
        return [daemon.complete(**request)["choices"] for request in REQUESTS]


@pytest.mark.parametrize(
    ("model", "way"),
    [
        *(("llama", way) for way in WAYS),
        *(("qwen3.5", way) for way in ["file", "recompute"]),
        *(("gemma3-layer-types", way) for way in ["memory", "recompute"]),
    ],
    indirect=["model"],
    scope="module",
)
def test_every_kind_of_request_gets_its_solo_output_and_ends_once(
    tenon, model, solo, tmp_path, way
):
    room, outcome = WAYS[way]
    settings = TIGHT | room | {"state_dir": tmp_path, "log_level": "debug", "log_format": "json"}

    def ask(request):
        """Every third has a twin, whose client leaves when the first has its answer."""
        with Connection(daemon.url) as twin:
            if request["seed"] % 3 == 0:
                twin.send(encode_request(COMPLETIONS, request | {"seed": 99, "stream": True}))
            return daemon.complete(**request)["choices"]

    with Daemon(tenon, model, threads=1, **settings) as daemon:
        with ThreadPoolExecutor(16) as pool:
            assert list(pool.map(ask, REQUESTS)) == solo
        daemon.process.terminate()
        assert daemon.process.wait(120) == 0

        for kinds in daemon.sessions().values():
            assert sum(kind in ENDS for kind in kinds) == 1, kinds
        seen = {(event["kind"], event.get("reason")) for event in daemon.events}
        assert seen >= {
            outcome,
            ("model_memory_pressure", "preemption"),
            ("session_trimmed", "beam_dropped"),
        }
