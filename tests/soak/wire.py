"""HTTP on a bare socket, so that nothing is read before a client wants it to be."""

import asyncio
import json
import socket
import struct
from dataclasses import dataclass
from urllib.parse import urlsplit

GATHER_S = 0.02  # between small reads, to spare the processor a wake-up for each token


class Broken(Exception):
    """The daemon has broken a promise."""


class Cut(Broken):
    """The connection ended in a reply, or before one."""


@dataclass
class Reply:
    status: int
    headers: dict[str, str]
    body: bytes = b""


def encode(path: str, body: object = None, request_id: str = "-") -> bytes:
    data = b"" if body is None else json.dumps(body).encode()
    return (
        f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: localhost\r\n"
        f"X-Request-Id: {request_id}\r\nContent-Length: {len(data)}\r\n\r\n"
    ).encode() + data


class Connection:
    """Use it in an `async with`."""

    def __init__(self, url: str, receive_bytes: int = 0) -> None:
        self.address = (urlsplit(url).hostname, urlsplit(url).port)
        self.loop = asyncio.get_running_loop()
        self.buffer = bytearray()
        self.socket = socket.socket()
        self.socket.setblocking(False)
        if receive_bytes:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, receive_bytes)

    async def __aenter__(self) -> "Connection":
        await self.loop.sock_connect(self.socket, self.address)
        return self

    async def __aexit__(self, *_: object) -> None:
        self.socket.close()

    def reset_on_close(self) -> None:
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    async def send(self, data: bytes) -> None:
        try:
            await self.loop.sock_sendall(self.socket, data)
        except ConnectionError as error:
            raise Cut(f"the connection was lost: {error}") from None

    async def receive(self) -> int:
        try:
            data = await self.loop.sock_recv(self.socket, 1 << 16)
        except ConnectionError as error:
            raise Cut(f"the connection was lost: {error}") from None
        if not data:
            raise Cut("the connection was closed")
        self.buffer += data
        return len(data)

    async def take(self, n_bytes: int) -> bytes:
        while len(self.buffer) < n_bytes:
            await self.receive()
        data = bytes(self.buffer[:n_bytes])
        del self.buffer[:n_bytes]
        return data

    async def take_until(self, end: bytes) -> bytes:
        while (at := self.buffer.find(end)) < 0:
            if await self.receive() < 1024:
                await asyncio.sleep(GATHER_S)
        return (await self.take(at + len(end)))[:at]

    async def head(self) -> Reply:
        first, *lines = (await self.take_until(b"\r\n\r\n")).decode().split("\r\n")
        pairs = (line.split(": ", 1) for line in lines)
        return Reply(int(first.split()[1]), {name.lower(): value for name, value in pairs})

    async def chunk(self) -> bytes:
        """The last is empty."""
        return (await self.take(int(await self.take_until(b"\r\n"), 16) + 2))[:-2]

    async def reply(self) -> Reply:
        reply = await self.head()
        if "content-length" in reply.headers:
            reply.body = await self.take(int(reply.headers["content-length"]))
            return reply

        chunks = []
        while chunk := await self.chunk():
            chunks.append(chunk)
        reply.body = b"".join(chunks)
        return reply


async def fetch(url: str, path: str, body: object = None) -> Reply:
    async with Connection(url) as connection:
        await connection.send(encode(path, body))
        return await connection.reply()
