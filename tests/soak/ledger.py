"""What has happened, which errors are due and when, and which promises were broken."""

import asyncio
import math
import re
import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from soak.outcomes import Error
from soak.wire import Broken

PATIENCE_S = 120  # whatever takes longer has hung


@dataclass
class Excuse:
    """An error that the documentation promises while something lasts."""

    name: str
    status: int
    pattern: str
    model: str = ""
    until: float = math.inf

    def covers(self, error: Error) -> bool:
        return error.status in (self.status, None) and bool(re.search(self.pattern, error.message))


class Ledger:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self.counts: dict[str, Counter[str]] = defaultdict(Counter)
        self.excuses: list[Excuse] = []
        self.faults: list[str] = []

    def now(self) -> float:
        return time.monotonic() - self.started

    def count(self, heading: str, name: str) -> None:
        self.counts[heading][name] += 1

    def fault(self, text: str) -> None:
        self.faults.append(f"at {self.now():.1f} s, {text}")

    @contextmanager
    def excusing(self, excuse: Excuse) -> Iterator[None]:
        self.excuses.append(excuse)
        try:
            yield
        finally:
            excuse.until = self.now()

    def excuses_for(self, model: str, sent: float) -> list[Excuse]:
        """Those that held at some time in the life of a request that has just ended."""
        return [excuse for excuse in self.excuses if excuse.model == model and excuse.until >= sent]

    @asynccontextmanager
    async def checking(self, what: str) -> AsyncIterator[None]:
        """A hang or a broken promise in it is written down, and the run goes on."""
        try:
            async with asyncio.timeout(PATIENCE_S):
                yield
        except TimeoutError:
            self.fault(f"{what}: no end after {PATIENCE_S} s")
        except (Broken, OSError, ValueError, KeyError) as error:
            self.fault(f"{what}: {error!r}")
