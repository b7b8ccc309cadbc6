"""Reloads, unloads, kills and traffic all at once, in a seeded order."""

import os
import random
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from api_client import COMPLETIONS, Connection, encode_request
from lifecycle import SHORT, change_weights

SEED = int(os.environ.get("TENON_TEST_SEED", "1"))
N_ACTIONS = 120
REQUEST = SHORT | {"max_tokens": 12}


def test_no_order_of_upheavals_gives_a_wrong_answer_or_leaves_a_request_hanging(site):
    other = change_weights(shutil.copytree(site.model, site.folder / "other"))
    chance = random.Random(SEED)
    done = threading.Event()

    def reload():
        names = chance.sample("abc", chance.randint(1, 3))
        models = [
            {
                "name": name,
                "source": chance.choice([site.model, site.model, other]),
                "max_running": chance.choice([2, 8]),
                "load": chance.choice(["start", "demand"]),
                "idle_unload_ms": chance.choice([0, 5]),
                "unload_grace_ms": chance.choice([0, 1000]),
            }
            for name in names
        ]
        site.configure(*models, max_loaded_models=chance.choice([1, 2, "auto"]))
        daemon.process.send_signal(signal.SIGHUP)

    def command():
        verb = chance.choice(["load", "unload", "unload?force=true"])
        path = f"/admin/models/{chance.choice('abc')}/{verb}"
        pending.append(pool.submit(daemon.request, path, {}))

    def kill():
        with suppress(ProcessLookupError, IndexError):
            os.kill(daemon.engines[0], signal.SIGKILL)

    def leave():
        body = REQUEST | {"model": chance.choice("abc")}
        Connection(daemon.url).send(encode_request(COMPLETIONS, body)).close()

    def change_device():
        site.trouble("delay=2", chance.choice(["", "", "room=1", "room=2", "fail_load", "crash"]))

    def ask(name):
        while not done.is_set():
            status, reply = daemon.request(COMPLETIONS, REQUEST | {"model": name})
            if status == 200:
                assert reply["choices"] in expected
            else:
                assert status in (404, 500, 503), reply
                time.sleep(0.02)

    models = [{"name": "a"}, {"name": "b", "source": other}]
    with site.serve(*models) as daemon, ThreadPoolExecutor(32) as pool:
        expected = [daemon.complete(model=name, **REQUEST)["choices"] for name in "ab"]
        pending = [pool.submit(ask, name) for name in "aabbc"]

        try:
            for _ in range(N_ACTIONS):
                chance.choice([reload, reload, command, kill, leave, change_device])()
                time.sleep(chance.choice([0, 0.002, 0.02, 0.1]))
        finally:
            site.trouble()
            done.set()

        for future in pending:
            future.result(60)
        site.reload(*models)
        for name, choices in zip("ab", expected, strict=True):
            site.admin(f"models/{name}/load")
            assert daemon.complete(model=name, **REQUEST)["choices"] == choices
