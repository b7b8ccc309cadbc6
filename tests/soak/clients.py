"""Clients that ask for answers, with good manners and with bad."""

import asyncio
import random
from contextlib import suppress
from dataclasses import dataclass

from soak.cases import Body, Case, Catalog, disguise
from soak.ledger import Excuse, Ledger
from soak.models import STALL_S
from soak.outcomes import Error, Outcome, describe_difference, outcome_of
from soak.wire import Broken, Connection, Cut, Reply, encode

SMALL_BUFFER_BYTES = 16384
OWN_TIMEOUT = Excuse("504 for its own timeout_ms", 504, "timeout passed|time ran out")


@dataclass
class Crowd:
    """What all clients share."""

    url: str
    ledger: Ledger
    catalog: Catalog
    expected: dict[Case, Outcome]
    wave_s: float
    is_over: bool = False

    async def next_wave(self) -> None:
        await asyncio.sleep(self.wave_s - self.ledger.now() % self.wave_s)


@dataclass
class Request:
    case: Case
    model: str
    body: Body
    id: str
    sent: float

    @property
    def data(self) -> bytes:
        return encode(self.case.path, self.body, self.id)


class Client:
    def __init__(self, crowd: Crowd, seed: int) -> None:
        self.crowd = crowd
        self.ledger = crowd.ledger
        self.chance = random.Random(seed)

    async def run(self) -> None:
        manners = {
            self.ask_in_turn: 60,
            self.ask_two_at_once: 8,
            self.ask_in_a_hurry: 8,
            self.leave_in_request: 4,
            self.leave_in_reply: 16,
            self.read_late: 2,
            self.never_read: 2,
        }
        while not self.crowd.is_over:
            await self.think()
            [manner] = self.chance.choices(list(manners), list(manners.values()))
            async with self.ledger.checking(manner.__name__):
                await manner()

    async def think(self) -> None:
        """Most requests come in waves, which crowd the engines at a low mean load."""
        await asyncio.sleep(self.chance.uniform(0, self.crowd.wave_s))
        if self.chance.random() < 0.8:
            await self.crowd.next_wave()

    def draw(self, cases: list[Case], model: str = "") -> Request:
        case = self.chance.choice(cases)
        model = model or case.family + self.chance.choice(["", "-steady"])
        body = case.body_for(model)
        if self.chance.random() < 0.2:
            body = disguise(self.chance, body)
        return Request(case, model, body, f"{self.chance.getrandbits(64):x}", self.ledger.now())

    def judge(self, request: Request, reply: Reply) -> None:
        case, outcome = request.case, outcome_of(reply)
        if reply.headers["x-request-id"] != request.id:
            raise Broken("the reply is to another request")
        if outcome == self.crowd.expected[case]:
            self.ledger.count("the same as alone", case.feature)
            return

        excuses = self.ledger.excuses_for(request.model, request.sent)
        for excuse in excuses + [OWN_TIMEOUT] * ("timeout_ms" in request.body):
            if isinstance(outcome, Error) and excuse.covers(outcome):
                self.ledger.count("errors that were due", excuse.name)
                return

        difference = describe_difference(outcome, self.crowd.expected[case])
        raise Broken(f"{case.path} {request.body!s:.700}: {difference}")

    async def exchange(self, connection: Connection, *requests: Request) -> None:
        await connection.send(b"".join(request.data for request in requests))
        for request in requests:
            self.judge(request, await connection.reply())
        if connection.buffer:
            raise Broken(f"more follows the reply: {connection.buffer[:100]!r}")

    async def ask_in_turn(self) -> None:
        async with Connection(self.crowd.url) as connection:
            await self.exchange(connection, self.draw(self.crowd.catalog.usual))
            if self.chance.random() < 0.5:
                await self.think()
                await self.exchange(connection, self.draw(self.crowd.catalog.usual))

    async def ask_two_at_once(self) -> None:
        async with Connection(self.crowd.url) as connection:
            await self.exchange(
                connection, *(self.draw(self.crowd.catalog.usual) for _ in range(2))
            )

    async def ask_in_a_hurry(self) -> None:
        request = self.draw(self.crowd.catalog.usual)
        request.body["timeout_ms"] = self.chance.choice([1, 10, 100])
        async with Connection(self.crowd.url) as connection:
            await self.exchange(connection, request)

    async def ask_at_length(self, family: str) -> None:
        cases = [case for case in self.crowd.catalog.lasting if case.family == family]
        async with self.ledger.checking("ask_at_length"), Connection(self.crowd.url) as connection:
            await self.exchange(connection, self.draw(cases, model=family))

    def leave(self, connection: Connection, when: str) -> None:
        resets = self.chance.random() < 0.5
        if resets:
            connection.reset_on_close()
        self.ledger.count("clients", f"{'reset' if resets else 'closed'} {when}")

    async def leave_in_request(self) -> None:
        data = self.draw(self.crowd.catalog.usual).data
        async with Connection(self.crowd.url) as connection:
            await connection.send(data[: self.chance.randrange(len(data))])
            self.leave(connection, "in a request")

    async def leave_in_reply(self) -> None:
        request = self.draw(self.crowd.catalog.usual)
        n_chunks = self.chance.randrange(5)

        async with Connection(self.crowd.url) as connection:
            await connection.send(request.data)
            if not request.body.get("stream") or n_chunks == 0:
                await asyncio.sleep(self.chance.choice([0, 0.01, 0.1]))
                self.leave(connection, "without reading")
                return

            is_open = "transfer-encoding" in (await connection.head()).headers
            for _ in range(n_chunks):
                is_open = is_open and bool(await connection.chunk())
            self.leave(connection, "in a stream" if is_open else "after a reply")

    async def read_late(self) -> None:
        request = self.draw(self.crowd.catalog.bulky)
        async with Connection(self.crowd.url, SMALL_BUFFER_BYTES) as connection:
            await connection.send(request.data)
            await connection.receive()
            await asyncio.sleep(1)
            pause_s = self.ledger.now() - request.sent

            try:
                self.judge(request, await connection.reply())
                self.ledger.count("clients", "read late")
            except Cut:
                # Only a machine that is badly overloaded makes the pause so long.
                if pause_s < STALL_S:
                    raise
                self.ledger.count("clients", "read too late")

    async def never_read(self) -> None:
        """Only a write can tell it that the daemon has closed the connection."""
        request = self.draw(self.crowd.catalog.bulky)
        async with Connection(self.crowd.url, SMALL_BUFFER_BYTES) as connection:
            await connection.send(request.data)
            with suppress(Cut):
                while not self.crowd.is_over:
                    await asyncio.sleep(0.5)
                    await connection.send(b"\n")
                return
        self.ledger.count("clients", "never read, and were dropped")
