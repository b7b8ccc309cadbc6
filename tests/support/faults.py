"""Fails a chosen allocation or I/O call of a daemon, through the library in tests/faults."""

import ctypes
import functools
import mmap
import os
import random
import subprocess
from pathlib import Path

SAMPLE_POINTS = 12
NEVER = 1 << 62


class Injection(ctypes.Structure):
    """As in inject.h."""

    _fields_ = [
        ("countdown", ctypes.c_int64),
        ("most_left", ctypes.c_int64),
        ("n_alike", ctypes.c_int64),
        ("failed", ctypes.c_char * 2024),
    ]

    def arm(self, point: int) -> None:
        """That call from now will fail, counting from 1."""
        self.failed = b""
        self.n_alike = 0
        self.countdown = point

    def disarm(self) -> int:
        """After arm(NEVER), it returns the number of calls since."""
        n_calls: int = NEVER - self.countdown
        self.countdown = 0
        return n_calls

    @property
    def call(self) -> str:
        """The name of the function that failed, if any has."""
        return str(self.failed.decode().partition("\n")[0])

    def describe(self, tenon: Path) -> str:
        """The call that failed, and its callers."""
        name, *callers = self.failed.decode().split("\n")
        places = [name_place(tenon, line) for line in callers if "preload.so" not in line]
        return " < ".join([name, *places])


@functools.cache
def name_place(tenon: Path, line: str) -> str:
    file, _, offset = line.rpartition(" ")
    path = tenon if Path(file).name == "tenon" else Path(file)
    if tenon.parent not in path.parents:
        return path.name

    command = ["addr2line", "-f", "-e", str(path), offset]
    return subprocess.run(command, capture_output=True, text=True).stdout.partition("\n")[0]


class Faults:
    """A daemon that is started with `env` obeys `front` and `engine`."""

    def __init__(self, tenon: Path, folder: Path) -> None:
        path = folder / "faults"
        path.write_bytes(bytes(2 * ctypes.sizeof(Injection)))
        with path.open("r+b") as file:
            shared = mmap.mmap(file.fileno(), 0)

        self.front = Injection.from_buffer(shared)
        self.engine = Injection.from_buffer(shared, ctypes.sizeof(Injection))

        library = tenon.parent / "tests" / "faults" / "preload.so"
        self.env = {
            "TENON_FAULTS": str(path),
            "LD_PRELOAD": str(library),
            "GLIBC_TUNABLES": "glibc.pthread.stack_cache_size=0",  # each kept stack has a block
            "ASAN_OPTIONS": "verify_asan_link_order=0",
        }


def choose_points(n_calls: int, seed: str) -> list[int]:
    """A sample, or all if TENON_ALL_FAULTS is in the environment."""
    points = list(range(1, n_calls + 1))
    if "TENON_ALL_FAULTS" in os.environ or n_calls <= SAMPLE_POINTS:
        return points
    return sorted(random.Random(seed).sample(points, SAMPLE_POINTS))
