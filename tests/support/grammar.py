"""The grammar plugin, loaded into Python through its public ABI."""

import ctypes
import functools
import itertools
import json
import unittest
from collections.abc import Iterable, Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int32, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

EINVAL = 1
NO_TOKEN = 0xFFFFFFFF
BYTES = [bytes([byte]) for byte in range(256)]

Extension = CFUNCTYPE(c_void_p, c_void_p, c_char_p)
Getter = CFUNCTYPE(c_void_p, c_void_p, c_char_p)


def struct(**fields: Any) -> Any:
    members = [("size", c_uint32), *fields.items()]
    return type("Struct", (ctypes.Structure,), {"_fields_": members})


Error = struct(status=c_int32, message=ctypes.c_char * 1016)
Settings = struct(reserved=c_uint32, get=Getter)
Host = struct(numbers=c_uint32 * 3, version=c_char_p, extension=Extension, log=c_void_p)
Entry = struct(numbers=c_uint32 * 3, names=c_void_p * 4, extension=CFUNCTYPE(c_void_p, c_char_p))
Vocabulary = struct(
    n_tokens=c_uint32, bytes=c_char_p, offsets=c_void_p, flags=c_char_p, think=c_uint32 * 2
)
Table = struct(
    reserved=c_uint32,
    fields=POINTER(c_char_p),
    open=CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_void_p),
    close=CFUNCTYPE(None, c_void_p),
    compile=CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p, c_void_p),
    free_rules=CFUNCTYPE(None, c_void_p),
    begin=CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p),
    end=CFUNCTYPE(None, c_void_p),
    fill_mask=CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p),
    consume=CFUNCTYPE(c_int32, c_void_p, c_uint32, c_void_p),
    wind_back=CFUNCTYPE(None, c_void_p, c_uint32),
    clone=CFUNCTYPE(c_int32, c_void_p, c_void_p, c_void_p),
    can_stop=CFUNCTYPE(c_int32, c_void_p),
    forced_tokens=CFUNCTYPE(c_uint32, c_void_p, c_void_p, c_uint32),
)


class Refusal(Exception):
    """The plugin's error."""


@functools.cache
def load(path: Path) -> ctypes.CDLL:
    if b"__asan_init" in path.read_bytes() and not hasattr(ctypes.CDLL(None), "__asan_init"):
        raise unittest.SkipTest("a plugin built with sanitizers needs libasan in LD_PRELOAD")
    return ctypes.CDLL(str(path))


def byte_level_tokens(folder: Path) -> list[bytes]:
    """The bytes of each token of a tokenizer like GPT-2's. A special token has none."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    moved = [byte for byte in range(256) if byte not in plain]
    byte_of = {chr(b): b for b in plain} | {chr(256 + i): b for i, b in enumerate(moved)}

    described = json.loads((folder / "tokenizer.json").read_text())
    tokens = {
        id: bytes(map(byte_of.__getitem__, t)) for t, id in described["model"]["vocab"].items()
    }
    for added in described["added_tokens"]:
        tokens[added["id"]] = b"" if added["special"] else added["content"].encode()
    return [tokens.get(id, b"") for id in range(max(tokens) + 1)]


class Plugin:
    """Opened on a list of tokens, where an empty one is special."""

    def __init__(self, tenon: Path, tokens: Sequence[bytes] = BYTES, **settings: object) -> None:
        self.handle = c_void_p()
        self.tokens = tokens
        self.error = Error(ctypes.sizeof(Error))
        self.error_at = ctypes.addressof(self.error)
        self.mask = np.zeros((len(tokens) + 31) // 32, np.uint32)
        self.mask_at = self.mask.ctypes.data

        texts = {
            k.encode(): ctypes.create_string_buffer(str(v).encode()) for k, v in settings.items()
        }
        get = Getter(lambda _, key: ctypes.addressof(texts[key]) if key in texts else None)
        source = Settings(ctypes.sizeof(Settings), 0, get)
        extension = Extension(lambda *_: ctypes.addressof(source))
        host = Host(ctypes.sizeof(Host), (1, 1, 0), b"0", extension)

        library = load(tenon.parent / "tenon-plugins" / "grammar.so")
        library.tenon_plugin_entry.restype = POINTER(Entry)
        entry = library.tenon_plugin_entry(byref(host), byref(self.error)).contents
        self.table = Table.from_address(entry.extension(b"tenon.grammar/1"))
        self.fields = [name.decode() for name in itertools.takewhile(bool, self.table.fields)]

        self._offsets = np.cumsum([0, *map(len, tokens)], dtype=np.uint32)
        self._vocabulary = Vocabulary(
            ctypes.sizeof(Vocabulary),
            len(tokens),
            b"".join(tokens),
            self._offsets.ctypes.data,
            bytes(not token for token in tokens),
            (NO_TOKEN, NO_TOKEN),
        )
        self.handle = self.make(self.table.open, byref(host), byref(self._vocabulary))

    def __del__(self) -> None:
        if self.handle:
            self.table.close(self.handle)

    def check(self, status: int) -> None:
        if status != 0:
            raise Refusal(self.error.message.decode(errors="replace"))

    def make(self, function: Any, *arguments: object) -> c_void_p:
        made = c_void_p()
        self.check(function(*arguments, byref(made), self.error_at))
        return made

    def compile(self, **fields: object) -> "Rules":
        return self.compile_texts({name: json.dumps(value) for name, value in fields.items()})

    def compile_texts(self, texts: dict[str, str]) -> "Rules":
        values = (c_char_p * len(self.fields))()
        for name, text in texts.items():
            values[self.fields.index(name)] = text.encode()
        return Rules(self, self.make(self.table.compile, self.handle, values))


class Rules:
    """Its handle is false if the fields ask for no constraint."""

    def __init__(self, plugin: Plugin, handle: c_void_p) -> None:
        self.plugin = plugin
        self.handle = handle

    def __del__(self) -> None:
        if self.handle:
            self.plugin.table.free_rules(self.handle)

    def begin(self) -> "State":
        return State(self, self.plugin.make(self.plugin.table.begin, self.handle))

    def accepts(self, text: str | Iterable[int]) -> bool:
        """Text needs a vocabulary that begins with the bytes."""
        state = self.begin()
        tokens = text.encode() if isinstance(text, str) else text
        return all(map(state.consume, tokens)) and state.can_stop()


class State:
    def __init__(self, rules: Rules, handle: c_void_p) -> None:
        self.rules = rules
        self.plugin = rules.plugin
        self.table = rules.plugin.table
        self.handle = handle

    def __del__(self) -> None:
        self.table.end(self.handle)

    def allowed(self) -> NDArray[np.bool_]:
        plugin = self.plugin
        plugin.check(self.table.fill_mask(self.handle, plugin.mask_at, plugin.error_at))
        bits = np.unpackbits(
            plugin.mask.view(np.uint8), count=len(plugin.tokens), bitorder="little"
        )
        return bits.view(np.bool_)

    def consume(self, token: int) -> bool:
        status: int = self.table.consume(self.handle, token, self.plugin.error_at)
        if status != EINVAL:
            self.plugin.check(status)
        return status == 0

    def wind_back(self, n_tokens: int) -> None:
        self.table.wind_back(self.handle, n_tokens)

    def clone(self) -> "State":
        return State(self.rules, self.plugin.make(self.table.clone, self.handle))

    def can_stop(self) -> bool:
        return bool(self.table.can_stop(self.handle))

    def forced(self, max_tokens: int = 256) -> list[int]:
        tokens = (c_uint32 * max_tokens)()
        return list(tokens[: self.table.forced_tokens(self.handle, tokens, max_tokens)])
