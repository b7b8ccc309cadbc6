"""Connections that ask for no answers: idle ones, readers of events, and a monitor."""

import asyncio
import json
import random
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families

from soak.clients import Crowd
from soak.outcomes import parse_events
from soak.wire import Broken, Connection, Cut, encode, fetch

IDLE_S = 75
LATE_S = 60


async def stay_idle(crowd: Crowd, asks_first: bool) -> None:
    ledger = crowd.ledger
    while True:
        opened = ledger.now()
        async with Connection(crowd.url) as connection:
            if asks_first:
                await connection.send(encode("/health/live"))
                await connection.reply()
            with suppress(Cut, TimeoutError):
                await asyncio.wait_for(connection.receive(), IDLE_S + LATE_S)

        idle_s = ledger.now() - opened
        if connection.buffer or not IDLE_S - 1 < idle_s < IDLE_S + LATE_S:
            ledger.fault(f"an idle connection ended after {idle_s:.1f} s: {connection.buffer!r}")
            return
        ledger.count("clients", "idle, and were closed")


async def follow_events(crowd: Crowd) -> None:
    """It counts what became of sessions, and now and then goes on in a new connection."""
    cursor = 0
    while True:
        async with Connection(crowd.url) as connection:
            await connection.send(encode(f"/admin/events?cursor={cursor}"))
            await connection.head()
            leaves = crowd.ledger.now() + 3 * crowd.wave_s

            # A reader that falls behind is cut off, and resumes.
            with suppress(Cut):
                while crowd.ledger.now() < leaves:
                    for event in parse_events(await connection.chunk()):
                        if event["kind"] == "gap":
                            crowd.ledger.count("clients", "missed events")
                            continue
                        if event["sequence"] <= cursor:
                            crowd.ledger.fault(f"after event {cursor} came {event}")
                        cursor = event["sequence"]
                        if event["family"] == "session":
                            name = f"{event['kind']} {event.get('reason', '')}"
                            crowd.ledger.count("sessions", name.removeprefix("session_").strip())


async def monitor(crowd: Crowd, chance: random.Random) -> None:
    while True:
        await crowd.next_wave()
        path = chance.choice(["/metrics", "/admin/status", "/v1/models"])

        async with crowd.ledger.checking(path):
            reply = await fetch(crowd.url, path)
            text = reply.body.decode()
            parse = text_string_to_metric_families if path == "/metrics" else json.loads
            if reply.status != 200 or not list(parse(text)):
                raise Broken(f"{reply.status} {text:.200}")
            crowd.ledger.count("clients", "read metrics or status")
