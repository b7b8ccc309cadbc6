"""Reading a daemon's metrics and its stream of events."""

import http.client
import json
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from prometheus_client.parser import text_string_to_metric_families

from support.daemon import OPENER


class Metrics:
    """One scrape, as Prometheus's own client library parses it."""

    def __init__(self, url: str, query: str = "") -> None:
        with OPENER.open(f"{url}/metrics{query}", timeout=120) as reply:
            self.text: str = reply.read().decode()
        families = text_string_to_metric_families(self.text)
        self.samples = [sample for family in families for sample in family.samples]

    def select(self, name: str, **labels: str) -> list[Any]:
        return [
            sample
            for sample in self.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        ]

    def value(self, name: str, **labels: str) -> float:
        """The sum of the samples that have those labels, of which there must be some."""
        samples = self.select(name, **labels)
        if not samples:
            raise KeyError(f"{name} {labels}")
        return float(sum(sample.value for sample in samples))


class Subscription:
    """/admin/events. Use it in a `with`, and iterate over each frame's data."""

    def __init__(self, url: str, query: str = "", headers: dict[str, str] | None = None) -> None:
        self.connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=120)
        self.connection.request("GET", f"/admin/events{query}", headers=headers or {})
        self.reply = self.connection.getresponse()
        self.last_id: int | None = None

    def __enter__(self) -> "Subscription":
        return self

    def __exit__(self, *_: object) -> None:
        self.reply.close()
        self.connection.close()

    def __iter__(self) -> Iterator[Any]:
        for line in self.reply:
            if line.startswith(b"id: "):
                self.last_id = int(line.removeprefix(b"id: "))
            elif line.startswith(b"data: "):
                yield json.loads(line.removeprefix(b"data: "))

    def until(self, **fields: object) -> list[Any]:
        """The next events, through the first that has those fields."""
        events = []
        for event in self:
            events.append(event)
            if fields.items() <= event.items():
                return events
        raise EOFError(f"the stream ended before {fields}")
