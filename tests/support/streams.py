"""Timing a streamed completion from any server that speaks OpenAI's dialect."""

import json
import time
import urllib.request
from dataclasses import dataclass, field
from itertools import pairwise
from threading import Event

from support.daemon import OPENER


@dataclass
class Stream:
    """Times are those of time.perf_counter(). Another thread may watch it as it runs."""

    started: float = 0
    arrivals: list[float] = field(default_factory=list)
    n_computed: int = 0  # prompt tokens that the server does not report as cached
    n_generated: int = 0
    begun: Event = field(default_factory=Event)
    stop: Event = field(default_factory=Event)

    def run(self, url: str, prompt: list[int], max_tokens: int, **fields: object) -> "Stream":
        body = {
            "prompt": prompt,
            "max_tokens": max_tokens,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
            "return_token_ids": True,  # so that Tenon sends a chunk for every token
        }
        data = json.dumps(body | fields).encode()
        request = urllib.request.Request(
            url + "/v1/completions", data, {"Content-Type": "application/json"}
        )

        self.started = time.perf_counter()
        with OPENER.open(request, timeout=900) as reply:
            for line in reply:
                if line.startswith(b"data: {"):
                    self._take(line.removeprefix(b"data: "))
                if self.stop.is_set():
                    break
        return self

    def _take(self, data: bytes) -> None:
        chunk = json.loads(data)
        if "error" in chunk:
            raise RuntimeError(chunk["error"])
        if chunk["choices"]:
            self.arrivals.append(time.perf_counter())
            self.begun.set()
        if usage := chunk.get("usage"):
            n_cached = usage["prompt_tokens_details"]["cached_tokens"]
            self.n_computed = usage["prompt_tokens"] - n_cached
            self.n_generated = usage["completion_tokens"]

    def gaps(self) -> list[float]:
        return [later - earlier for earlier, later in pairwise(self.arrivals)]
