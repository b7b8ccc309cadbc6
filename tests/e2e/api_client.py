"""Ways to talk to a daemon: the official client, and HTTP byte by byte."""

import http.client
import json
import socket
import struct
from urllib.parse import urlsplit

import openai

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"


def sdk(daemon, key="unused", **options):
    return openai.OpenAI(
        base_url=daemon.url + "/v1",
        api_key=key,
        max_retries=0,
        http_client=openai.DefaultHttpxClient(trust_env=False, **options),
    )


def user(text):
    return [{"role": "user", "content": text}]


def token_counts(usage):
    """Without the counts of drafts, since how many are tried depends on the clock."""
    details = usage["completion_tokens_details"]
    return usage | {"completion_tokens_details": details["reasoning_tokens"]}


def encode_request(path, body=None, method=None, headers=None, version="1.1"):
    if body is not None and not isinstance(body, bytes):
        body = json.dumps(body).encode()
    lines = [f"{method or ('GET' if body is None else 'POST')} {path} HTTP/{version}", "Host: test"]
    lines += [f"{name}: {value}" for name, value in (headers or {}).items()]
    if body is not None:
        lines.append(f"Content-Length: {len(body)}")
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + (body or b"")


class Reply(http.client.HTTPResponse):
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return strict_json(self.read())

    def error(self):
        error = self.json()["error"]
        assert set(error) == {"message", "type", "param", "code"}
        return error

    def events(self):
        """Each event's data as it comes: JSON, or the text [DONE]."""
        assert (self.status, self.headers["Content-Type"]) == (200, "text/event-stream")
        yield from read_events(self)


def read_events(file):
    while line := file.readline():
        name = None
        if line.startswith(b"event: "):
            name, line = line[7:-1].decode(), file.readline()
        assert file.readline() == b"\n"

        if not line.startswith(b":"):
            assert line.startswith(b"data: ")
            data = "[DONE]" if line == b"data: [DONE]\n" else strict_json(line[6:])
            assert name is None or data["type"] == name
            yield data


def strict_json(data):
    """Python would let NaN and repeated keys pass."""

    def unique(pairs):
        assert len(dict(pairs)) == len(pairs), pairs
        return dict(pairs)

    def refuse(constant):
        raise ValueError(constant)

    return json.loads(data.decode(), object_pairs_hook=unique, parse_constant=refuse)


class SharedReader:
    """Lets each reply in turn read from a connection's one buffer, and not close it."""

    def __init__(self, file):
        self.file = file

    def makefile(self, _mode):
        return self

    def close(self):
        pass

    def flush(self):
        pass

    def __getattr__(self, name):
        return getattr(self.file, name)


class Connection:
    def __init__(self, url):
        if url.startswith("unix:"):
            self.socket = socket.socket(socket.AF_UNIX)
            self.socket.connect(url.removeprefix("unix:"))
        else:
            self.socket = socket.create_connection((urlsplit(url).hostname, urlsplit(url).port))
        self.socket.settimeout(120)
        self.file = self.socket.makefile("rb")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.file.close()
        self.socket.close()

    def reset(self):
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close()

    def send(self, data):
        self.socket.sendall(data)
        return self

    def reply(self, method=None):
        reply = Reply(SharedReader(self.file), method=method)
        reply.begin()
        return reply

    def request(self, path, body=None, method=None, **options):
        return self.send(encode_request(path, body, method, **options)).reply(method)


def stream(daemon, path, **body):
    """The chunks of a stream that ends well."""
    with Connection(daemon.url) as connection:
        *chunks, last = connection.request(path, body | {"stream": True}).events()
    assert last == "[DONE]"
    return chunks


def events(daemon, path, **body):
    """All of a stream of named events."""
    with Connection(daemon.url) as connection:
        return list(connection.request(path, body | {"stream": True}).events())


def post(daemon, path, **body):
    with Connection(daemon.url) as connection:
        reply = connection.request(path, body)
        result = reply.json()
    assert reply.status == 200, result
    return result
