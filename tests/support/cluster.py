"""Workers that share a secret, and the two requests that a router makes of them."""

import contextlib
import json
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from support.daemon import OPENER, Daemon
from support.observe import Metrics


def write_secret(path: Path, letter: str = "s") -> Path:
    path.write_text(letter * 64 + "\n")
    path.chmod(0o600)
    return path


def post(url: str, body: object) -> Any:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url + "/v1/completions", json.dumps(body).encode(), headers)
    with OPENER.open(request, timeout=600) as reply:
        return json.load(reply)


def prefill(url: str, body: dict[str, Any]) -> Any:
    """Returns the body for the decode worker."""
    asked = {"max_tokens": 1, "kv_transfer_params": {"do_remote_decode": True}}
    return body | {"kv_transfer_params": post(url, body | asked)["kv_transfer_params"]}


def n_used_pages(worker: Daemon) -> float:
    return Metrics(worker.url).value("tenon_kv_pages", state="used")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextlib.contextmanager
def vllm_router(*arguments: str) -> Iterator[str]:
    """The router from PyPI, on loopback. Yields its URL."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    command = [str(Path(sys.executable).with_name("vllm-router")), *arguments]
    command += ["--host", "127.0.0.1", "--port", str(port), "--log-level", "warning"]
    command += ["--prometheus-host", "127.0.0.1", "--prometheus-port", str(free_port())]

    with subprocess.Popen([*command, "--worker-startup-check-interval", "1"]) as router:
        try:
            deadline = time.monotonic() + 120
            while not answers(url):
                if router.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the router did not start")
                time.sleep(0.05)
            yield url
        finally:
            router.kill()


def answers(url: str) -> bool:
    try:
        OPENER.open(url + "/health", timeout=5).close()
    except OSError:
        return False
    return True
