"""A loopback proxy in front of a daemon, which can meddle with the links between engines."""

import contextlib
import socket
import threading
from collections.abc import Callable
from urllib.parse import urlsplit

# Given a piece and how many bytes came before it, returns what to pass on, or None to hang up.
Meddler = Callable[[bytes, int], bytes | None]


def unchanged(piece: bytes, _: int) -> bytes:
    return piece


class Relay:
    """Use it in a `with`. Offsets count from the end of a link's HTTP headers."""

    def __init__(self, target_url: str) -> None:
        self.target = ("127.0.0.1", urlsplit(target_url).port or 0)
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self.reset()
        threading.Thread(target=self._accept, daemon=True).start()

    def reset(self) -> None:
        self.on_call: Callable[[], object] = lambda: None
        self.to_source: Meddler = unchanged
        self.from_source: Meddler = unchanged
        self.n_calls = 0
        self.n_bytes_from_source = 0

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                caller = self.listener.accept()[0]
                threading.Thread(target=self._serve, args=(caller,), daemon=True).start()

    def _serve(self, caller: socket.socket) -> None:
        with caller, contextlib.suppress(OSError):
            first = caller.recv(65536)
            is_link = first.startswith(b"POST /peer/engine ")
            if is_link:
                self.n_calls += 1
                self.on_call()

            with socket.create_connection(self.target) as source:
                source.sendall(first)
                head = b""
                while is_link and not head.endswith(b"\r\n\r\n") and (byte := source.recv(1)):
                    head += byte
                caller.sendall(head)

                there, back = (self._send, self._count) if is_link else (unchanged,) * 2
                other = threading.Thread(target=pump, args=(caller, source, there), daemon=True)
                other.start()
                pump(source, caller, back)
                other.join()

    def _send(self, piece: bytes, offset: int) -> bytes | None:
        return self.to_source(piece, offset)

    def _count(self, piece: bytes, offset: int) -> bytes | None:
        self.n_bytes_from_source += len(piece)
        return self.from_source(piece, offset)


def pump(reader: socket.socket, writer: socket.socket, meddle: Meddler) -> None:
    offset = 0
    with contextlib.suppress(OSError):
        while (piece := reader.recv(4096)) and (changed := meddle(piece, offset)) is not None:
            writer.sendall(changed)
            offset += len(piece)

    for end in (reader, writer):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
