"""Samples of the daemon, from a process of their own so that the clients do not delay them."""

import http.client
import multiprocessing
import os
import time
from contextlib import closing, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from urllib.parse import urlsplit

from support.usage import cpu_ms

HEALTH_GAP_S = 0.097  # in step with no wave
PROBES_PER_SAMPLE = 10

Series = list[tuple[float, float]]  # of a time and a value


@dataclass
class Samples:
    health_ms: Series = field(default_factory=list)
    health_failures: list[str] = field(default_factory=list)
    front_cpu_ms: Series = field(
        default_factory=list
    )  # during each; shared cores add nothing to it
    rss_mib: dict[str, Series] = field(default_factory=dict)
    descriptors: dict[str, Series] = field(default_factory=dict)


def n_descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


def rss_mib(pid: int) -> float:
    return (
        int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
    )


def probe_health(url: str, front: int, samples: Samples) -> None:
    started, cpu_before_ms = time.monotonic(), cpu_ms(front)
    try:
        with closing(http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)) as connection:
            connection.request("GET", "/health")
            reply = connection.getresponse()
            body = reply.read()
        if reply.status != 200:
            samples.health_failures.append(f"{reply.status} {body!r}")
    except (OSError, http.client.HTTPException) as error:
        samples.health_failures.append(repr(error))
    samples.health_ms.append((started, 1000 * (time.monotonic() - started)))
    samples.front_cpu_ms.append((started, cpu_ms(front) - cpu_before_ms))


def sample_processes(front: int, names: dict[int, str], samples: Samples) -> None:
    with suppress(OSError):  # one has just ended
        children = Path(f"/proc/{front}/task/{front}/children").read_text().split()
        for pid in [front, *map(int, children)]:
            name, now = names.get(pid, "each other engine"), time.monotonic()
            samples.rss_mib.setdefault(name, []).append((now, rss_mib(pid)))
            samples.descriptors.setdefault(name, []).append((now, n_descriptors(pid)))


def sample_until_told(url: str, front: int, names: dict[int, str], pipe: Connection) -> None:
    samples = Samples()
    pipe.send("ready")
    while not (samples.health_ms and pipe.poll()):
        if len(samples.health_ms) % PROBES_PER_SAMPLE == 0:
            sample_processes(front, names, samples)
        probe_health(url, front, samples)
        time.sleep(HEALTH_GAP_S)
    pipe.send(samples)


class Watch:
    def __init__(self, url: str, front: int, engines: dict[str, int]) -> None:
        """The engines are those that last."""
        names = {front: "front"} | {pid: f"engine of {name}" for name, pid in engines.items()}
        context = multiprocessing.get_context("spawn")
        self.pipe, other_end = context.Pipe()
        self.process = context.Process(
            target=sample_until_told, args=(url, front, names, other_end), daemon=True
        )
        self.process.start()
        other_end.close()
        self.pipe.recv()

    def stop(self) -> Samples:
        self.pipe.send(None)
        samples: Samples = self.pipe.recv()
        self.process.join()
        return samples
