"""A `tenon serve` of our own on a free loopback port."""

import json
import re
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

START_SECONDS = 180
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Daemon:
    """Use it in a `with`. Keyword arguments become `--set KEY=VALUE`."""

    def __init__(
        self,
        tenon: Path,
        *arguments: str | Path,
        wait: bool = True,
        env: Mapping[str, str] | None = None,
        **settings: object,
    ) -> None:
        command = [str(tenon), "serve", *map(str, arguments), "--listen", "127.0.0.1:0"]
        for key, value in settings.items():
            command += ["--set", f"{key}={value}"]

        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(command, stderr=log, env=env)

        try:
            found = self.wait_until(lambda: re.search(r"listening on (http://[\d.:]+)", self.log))
            self.url: str = found[1]
            if wait:
                self.wait_until(lambda: self.request("/health")[0] == 200)
        except BaseException:
            self.process.kill()
            self.process.wait()
            raise

    def __enter__(self) -> "Daemon":
        return self

    def __exit__(self, *_: object) -> None:
        """One that is still running must stop cleanly, and none may log a sanitizer's report."""
        was_running = self.process.poll() is None
        self.process.terminate()
        try:
            status = self.process.wait(30)
        finally:
            self.process.kill()
        log = self.log
        self._folder.cleanup()
        if (was_running and status != 0) or "Sanitizer" in log or "runtime error:" in log:
            raise RuntimeError(f"tenon ended with status {status}:\n{log}")

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    @property
    def events(self) -> list[Any]:
        """Those in the log so far. It needs log_format=json."""
        records = [json.loads(line) for line in self.log.split("\n")[:-1] if line.startswith("{")]
        return [record for record in records if "kind" in record]

    def sessions(self) -> dict[int, list[str]]:
        """The kinds of each session's events. It needs log_level=debug too."""
        kinds: dict[int, list[str]] = {}
        for event in self.events:
            if "session" in event:
                kinds.setdefault(event["session"], []).append(event["kind"])
        return kinds

    @property
    def engines(self) -> list[int]:
        """Their process ids."""
        pid = self.process.pid
        return [int(word) for word in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def wait_until(self, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + START_SECONDS
        while True:
            ended = self.process.poll() is not None
            try:
                if result := condition():
                    return result
            except OSError:
                pass
            if ended or time.monotonic() > deadline:
                raise RuntimeError(f"gave up waiting for tenon:\n{self.log}")
            time.sleep(0.01)

    def request(self, path: str, body: object = None) -> tuple[int, Any]:
        """GETs, or POSTs the body as JSON. Returns the status and the parsed reply."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            with OPENER.open(request, timeout=600) as reply:
                return reply.status, json.load(reply)
        except urllib.error.HTTPError as reply:
            return reply.code, json.load(reply)

    def complete(self, **body: object) -> Any:
        status, reply = self.request("/v1/completions", body)
        if status != 200:
            raise RuntimeError(f"status {status}: {reply}")
        return reply
