"""What is done to the daemon while it serves: one thing at a time, each in a wave of requests."""

import asyncio
import json
import os
import random
import signal
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from soak.cases import COMPLETIONS
from soak.clients import Client, Crowd
from soak.ledger import Excuse
from soak.models import ADAPTER_SLOTS, ADAPTERS, STEADY, TROUBLED, Models
from soak.wire import Broken, Connection, encode, fetch
from support.daemon import Daemon

POLL_S = 0.02
N_WITNESSES = 10
DAMAGES: list[Callable[[bytes], bytes]] = [
    lambda data: random.Random(0).randbytes(len(data)),
    lambda data: data[: len(data) // 2],
    lambda _: b"",
]


async def read_statuses(url: str) -> dict[str, Any]:
    models = json.loads((await fetch(url, "/admin/status")).body)["models"]
    return {model["name"]: model for model in models}


def n_live(status: Any) -> int:
    return int(status["requests"]["running"] + status["requests"]["waiting"])


class Upheavals:
    def __init__(self, daemon: Daemon, models: Models, crowd: Crowd, seed: int) -> None:
        self.daemon = daemon
        self.models = models
        self.crowd = crowd
        self.ledger = crowd.ledger
        self.chance = random.Random(seed)
        self.config = models.soaked_config()

    async def run(self, seconds: float) -> None:
        """Each kind comes at least once, however long that takes."""
        kinds = [
            *(self.kill, self.kill_twice, self.reload_in_recovery, self.kill_without_files),
            *(self.reload_and_keep, self.reload_and_replace, self.reload_a_bad_file),
            *(self.overwrite, self.unload, self.force_unload, self.load_adapter, self.flood),
        ]
        is_first_round = True
        while True:
            for kind in self.chance.sample(kinds, len(kinds)):
                if self.ledger.faults or (self.ledger.now() > seconds and not is_first_round):
                    return
                await self.crowd.next_wave()
                await self.perform(kind, self.chance.choice(TROUBLED))
            is_first_round = False

    async def perform(self, kind: Callable[[str], Awaitable[None]], name: str) -> None:
        """More clients join the wave, so that it comes in the middle of their answers."""
        async with asyncio.TaskGroup() as group:
            for _ in range(N_WITNESSES):
                group.create_task(
                    Client(self.crowd, self.chance.getrandbits(64)).ask_at_length(name)
                )
            await asyncio.sleep(self.chance.uniform(0, 0.05))

            async with self.ledger.checking(f"{kind.__name__} of {name}"):
                await kind(name)
                await self.wait_for(name, lambda status: status["state"] == "ready")
                self.ledger.count("upheavals", kind.__name__.replace("_", " "))

    async def wait_for(self, name: str, condition: Callable[[Any], object]) -> Any:
        while not condition(status := (await read_statuses(self.daemon.url))[name]):
            await asyncio.sleep(POLL_S)
        return status

    async def admin(self, path: str, status: int = 200, **body: object) -> Any:
        reply = await fetch(self.daemon.url, f"/admin/{path}", body)
        if reply.status != status:
            raise Broken(f"{path} gave {reply.status} {reply.body!r}")
        return json.loads(reply.body)

    async def reload(self, replaced: str = "") -> None:
        self.models.configure(self.config)
        for model in (await self.admin("reload"))["models"]:
            if model["change"] != ("replaced" if model["name"] == replaced else "kept"):
                raise Broken(f"the reload says {model}")

    def entry(self, name: str) -> Any:
        return next(entry for entry in self.config["models"] if entry["name"] == name)

    @contextmanager
    def damaged(self, *names: str) -> Iterator[None]:
        """Each file keeps its inode, as under cp."""
        files = {file: file.read_bytes() for name in names for file in self.models.files(name)}
        damage = self.chance.choice(DAMAGES)
        try:
            for file, data in files.items():
                file.write_bytes(damage(data))
            yield
        finally:
            for file, data in files.items():
                file.write_bytes(data)

    async def kill_engine(self, name: str, is_due: Callable[[Any], object]) -> None:
        status = await self.wait_for(name, lambda status: status["pid"] and is_due(status))
        if status["pid"] not in self.daemon.engines:
            raise Broken(f"the status names {status['pid']}, which is not an engine")
        os.kill(status["pid"], signal.SIGKILL)
        self.ledger.count("engines", "killed")
        self.ledger.counts["engines"]["requests that they had"] += n_live(status)
        await self.wait_for(name, lambda now: now["crashes"] > status["crashes"])

    async def kill(self, name: str) -> None:
        await self.kill_engine(name, lambda status: status["requests"]["running"])

    async def kill_twice(self, name: str) -> None:
        await self.kill(name)
        await self.kill_engine(name, lambda _: True)

    async def reload_in_recovery(self, name: str) -> None:
        await self.kill(name)
        await self.reload_and_replace(name)

    async def kill_without_files(self, name: str) -> None:
        """Only this model fails, and only until its files are whole again."""
        source = str(self.models.sources[name])
        with self.ledger.excusing(Excuse("503 with no engine and no files", 503, source, name)):
            with self.damaged(name):
                await self.kill(name)
                await self.wait_for(name, lambda status: status["state"] == "failed")
            await self.admin(f"models/{name}/load")

    async def reload_and_keep(self, name: str) -> None:
        self.entry(name)["aliases"] = [f"alias-{self.chance.getrandbits(32)}"]
        await self.reload()

    async def reload_and_replace(self, name: str) -> None:
        entry = self.entry(name)
        entry["step_tokens"] = 48 if entry.get("step_tokens") == 128 else 128
        await self.reload(replaced=name)

    async def reload_a_bad_file(self, _: str) -> None:
        self.models.configure(self.config | {"unknown": 1})
        await self.admin("reload", 400)

    async def overwrite(self, _: str) -> None:
        """All models go on from memory, through reloads with the files damaged and whole."""
        with self.damaged(*TROUBLED, *STEADY):
            await self.reload()
            await self.crowd.next_wave()
            await asyncio.sleep(self.crowd.wave_s / 2)
        await self.reload()

    async def unload(self, name: str) -> None:
        await self.admin(f"models/{name}/unload")
        await self.admin(f"models/{name}/load")

    async def force_unload(self, name: str) -> None:
        with self.ledger.excusing(Excuse("503 in a forced unload", 503, "was unloaded", name)):
            await self.admin(f"models/{name}/unload?force=true")
        await self.admin(f"models/{name}/load")

    async def load_adapter(self, _: str) -> None:
        model = self.chance.choice(["plain", "plain-steady"])
        adapter = f"{model}/{self.chance.choice(ADAPTERS)}"
        slot = self.chance.randrange(ADAPTER_SLOTS)
        await self.admin("adapters/load", model=model, name=adapter, slot=slot)

    async def flood(self, _: str) -> None:
        """One request with more choices than the queue holds, whose client then leaves."""
        name = self.chance.choice(TROUBLED + STEADY)
        queue = self.models.queue
        body = {"model": name, "prompt": ["a"] * (queue // 128 + 2), "n": 128, "max_tokens": 400}
        body |= {"ignore_eos": True, "priority": "background", "stream": True}

        with self.ledger.excusing(Excuse("429 in a flood", 429, "queue is full", name)):
            async with Connection(self.daemon.url) as connection:
                await connection.send(encode(COMPLETIONS, body))
                if (status := (await connection.head()).status) != 200:
                    raise Broken(f"it got a {status}")
                await asyncio.sleep(self.crowd.wave_s / 10)
            await self.wait_for(name, lambda status: n_live(status) < queue // 2)
