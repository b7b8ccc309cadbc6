"""A Hugging Face hub on loopback, with one repository and faults on demand."""

import hashlib
import json
import ssl
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

REPO = "owner/model"
PAGE_ENTRIES = 4


@dataclass
class Fault:
    """What is wrong with one reply."""

    status: int | None = None
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes | None = None
    ignore_range: bool = False
    cut_after: int | None = None
    stall_after: int | None = None  # until the hub's `proceed` is set


@dataclass
class Request:
    name: str  # a file's, or "revision" or "tree"
    range: str | None
    authorization: str | None


def is_lfs(name: str) -> bool:
    return name.endswith((".safetensors", ".gguf", ".bin"))


def blob_hash(name: str, data: bytes) -> str:
    if is_lfs(name):
        return hashlib.sha256(data).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()


class MockHub(ThreadingHTTPServer):
    """Use it in a `with`. `pem` holds a certificate and its key, for HTTPS."""

    def __init__(self, files: Mapping[str, bytes], pem: Path | None = None) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"{'https' if pem else 'http'}://127.0.0.1:{self.server_port}"
        self.files = dict(files)
        self.commit = "a" * 40
        self.listed_as: dict[str, dict[str, Any]] = {}  # overrides parts of a file's entry
        self.faults: dict[str, list[Fault]] = {}  # by a request's name; each is used once
        self.requests: list[Request] = []
        self.stalled = threading.Event()
        self.proceed = threading.Event()

        if pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(pem)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.proceed.set()
        self.shutdown()
        self.server_close()

    def file_url(self, name: str) -> str:
        return f"{self.url}/{REPO}/resolve/{self.commit}/{name}"

    def downloads(self) -> list[str]:
        return [request.name for request in self.requests if request.name in self.files]

    def ranges(self, name: str) -> list[str | None]:
        return [request.range for request in self.requests if request.name == name]

    def entry(self, name: str) -> dict[str, Any]:
        data = self.files[name]
        entry = {"type": "file", "path": name, "size": len(data), "oid": blob_hash(name, data)}
        if is_lfs(name):
            lfs = {"oid": entry["oid"], "size": len(data), "pointerSize": 130}
            entry |= {"oid": "0" * 40, "lfs": lfs}
        return entry | self.listed_as.get(name, {})


class Handler(BaseHTTPRequestHandler):
    server: MockHub
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def route(self) -> tuple[str, bytes | None, dict[str, str]]:
        """The request's name, the whole body if there is one, and headers."""
        hub = self.server
        url = urlsplit(self.path)
        path = unquote(url.path)

        if path.startswith(f"/{REPO}/resolve/"):
            name = path.split("/", 5)[5]
            data = hub.files.get(name)
            etag = blob_hash(name, data or b"")
            return name, data, {"ETag": f'"{etag}"', "X-Repo-Commit": hub.commit}

        if path == f"/api/models/{REPO}/tree/{hub.commit}":
            start = int(parse_qs(url.query).get("cursor", ["0"])[0])
            end = start + PAGE_ENTRIES
            page = [hub.entry(name) for name in list(hub.files)[start:end]]
            link = {"Link": f'<{hub.url}{path}?cursor={end}>; rel="next"'}
            return "tree", json.dumps(page).encode(), link if end < len(hub.files) else {}

        if path in (f"/api/models/{REPO}", f"/api/models/{REPO}/revision/main"):
            siblings = [{"rfilename": name} for name in hub.files]
            info = {"id": REPO, "sha": hub.commit, "siblings": siblings}
            return "revision", json.dumps(info).encode(), {}
        return path, None, {}

    def start_reply(self, status: int, headers: Mapping[str, str], length: int) -> None:
        self.send_response(status)
        for key, value in headers.items():
            self.send_header(key, value)
        self.send_header("Content-Length", str(length))
        self.end_headers()

    def do_HEAD(self) -> None:
        _, body, headers = self.route()
        self.start_reply(404 if body is None else 200, headers, len(body or b""))

    def do_GET(self) -> None:
        hub = self.server
        name, body, headers = self.route()
        wanted = self.headers["Range"]
        hub.requests.append(Request(name, wanted, self.headers["Authorization"]))
        fault = hub.faults[name].pop(0) if hub.faults.get(name) else Fault()

        status = fault.status or (404 if body is None else 200)
        body = (fault.body or body or b"") if status == 200 else b"not the file"
        if status == 200 and wanted and not fault.ignore_range:
            start = int(wanted.removeprefix("bytes=").removesuffix("-"))
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[start:]
        self.start_reply(status, headers | fault.headers, len(body))

        if fault.stall_after is not None:
            self.wfile.write(body[: fault.stall_after])
            hub.stalled.set()
            hub.proceed.wait()
            body = body[fault.stall_after :]
        self.wfile.write(body[: fault.cut_after])
        if fault.cut_after is not None:
            self.close_connection = True
