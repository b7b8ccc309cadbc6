"""How compare.py measures Tenon, and a build of llama.cpp or of a fork that keeps its tools."""

import json
import random
import re
import shlex
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from support.daemon import OPENER, START_SECONDS, Daemon

PROMPT = 512
ANSWER = 64
SHORT_PROMPT = 256
SHORT_ANSWER = 32
CLIENTS = 16
REQUEST_SECONDS = 900
TOKEN_IDS = range(1000, 9000)  # ordinary tokens in any vocabulary of shapes.py


@dataclass(frozen=True)
class Setting:
    model: Path
    threads: int
    kv_type: str
    depth: int
    scratch: Path  # a folder that lasts from one model to the next


@dataclass(frozen=True)
class Server:
    url: str
    pids: list[int]


def post(url: str, body: object) -> Any:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    try:
        with OPENER.open(request, timeout=REQUEST_SECONDS) as reply:
            return json.load(reply)
    except urllib.error.HTTPError as error:
        raise RuntimeError(f"{url}: {error.read().decode(errors='replace')}") from None


def output_of(*command: object) -> str:
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-4000:]}")
    return done.stdout + done.stderr


class Contender(ABC):
    """Each measurement is of new tokens, so only a prefix that is meant to be cached can be."""

    name: str

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.random = random.Random(0)
        self.prefix = self.tokens(setting.depth)
        self.first_tokens = iter(TOKEN_IDS)

    def tokens(self, count: int) -> list[int]:
        return self.random.choices(TOKEN_IDS, k=count)

    def fresh(self, count: int) -> list[int]:
        return [next(self.first_tokens), *self.tokens(count - 1)]

    @abstractmethod
    def version(self) -> str: ...

    @abstractmethod
    def serve(self, n_slots: int = 0, slot_tokens: int = 0) -> AbstractContextManager[Server]:
        """With no sizes, it has its default settings, but for the threads."""

    @abstractmethod
    def seconds(self, server: Server, prefix: list[int], prompt: list[int], n_out: int) -> float:
        """The time of one request, whose prefix must come from the cache."""

    @abstractmethod
    def bare_rate(self, server: Server, n_streams: int, n_in: int, n_out: int) -> float:
        """Tokens a second: of the prompt if n_out is 0, and otherwise of the answers."""

    def serve_bare(self) -> AbstractContextManager[Server]:
        return self.serve(CLIENTS, PROMPT + ANSWER)

    def cache_prefix(self, server: Server) -> None:
        self.seconds(server, [], self.prefix + self.fresh(1), 2)

    def deep_prefill(self, server: Server) -> float:
        return SHORT_PROMPT / self.seconds(server, self.prefix, self.fresh(SHORT_PROMPT), 1)

    def deep_decode(self, server: Server) -> float:
        return SHORT_ANSWER / self.seconds(server, self.prefix, self.fresh(1), SHORT_ANSWER)

    def clients(self, server: Server) -> float:
        """Output tokens a second, by the clients' clock."""
        prompts = [self.fresh(SHORT_PROMPT) for _ in range(CLIENTS)]
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            list(pool.map(lambda prompt: self.seconds(server, [], prompt, ANSWER), prompts))
        return CLIENTS * ANSWER / (time.perf_counter() - start)

    def start(self) -> tuple[float, float]:
        """Milliseconds from starting the server to a first token, and its peak MiB by then."""
        start = time.perf_counter()
        with self.serve() as server:
            self.seconds(server, [], self.fresh(16), 1)
            milliseconds = 1000 * (time.perf_counter() - start)
            status = "".join(Path(f"/proc/{pid}/status").read_text() for pid in server.pids)
        return milliseconds, sum(map(int, re.findall(r"VmHWM:\s+(\d+)", status))) / 1024


class Tenon(Contender):
    """Timed from outside, as whole HTTP requests to the daemon."""

    name = "Tenon"

    def __init__(self, setting: Setting, program: Path) -> None:
        super().__init__(setting)
        self.program = program

    def version(self) -> str:
        return output_of(self.program, "--version").strip()

    @contextmanager
    def serve(self, n_slots: int = 0, slot_tokens: int = 0) -> Iterator[Server]:
        settings: dict[str, Any] = {"threads": self.setting.threads, "backend": "cpu"}
        if n_slots:
            settings |= {"drafters": "[]", "kv_type": self.setting.kv_type}
            settings |= {"context": slot_tokens, "kv_tokens": n_slots * slot_tokens}
        with Daemon(self.program, self.setting.model, **settings) as daemon:
            yield Server(daemon.url, [daemon.process.pid, *daemon.engines])

    def timed(self, server: Server, prompts: list[list[int]], n_cached: int, n_out: int) -> float:
        body = {"prompt": prompts, "max_tokens": n_out, "temperature": 0, "ignore_eos": True}
        start = time.perf_counter()
        usage = post(f"{server.url}/v1/completions", body)["usage"]
        seconds = time.perf_counter() - start

        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens", 0)
        if (cached, usage["completion_tokens"]) != (n_cached, n_out * len(prompts)):
            raise RuntimeError(f"Tenon did not compute what was asked: {usage}")
        return seconds

    def seconds(self, server: Server, prefix: list[int], prompt: list[int], n_out: int) -> float:
        return self.timed(server, [prefix + prompt], len(prefix), n_out)

    def bare_rate(self, server: Server, n_streams: int, n_in: int, n_out: int) -> float:
        prompts = [self.fresh(n_in) for _ in range(n_streams)]
        return n_streams * (n_out or n_in) / self.timed(server, prompts, 0, max(n_out, 1))


class Peer(Contender):
    """Timed by its own tools where it has one, which leave out the server and the sampler."""

    def __init__(self, setting: Setting, description: str) -> None:
        super().__init__(setting)
        self.name, self.folder, self.flags = self.parse(description)
        self.flags += ["-ctk", setting.kv_type, "-ctv", setting.kv_type]

    @staticmethod
    def parse(description: str) -> tuple[str, Path, list[str]]:
        name, _, rest = description.partition("=")
        if not name or not rest.strip():
            raise ValueError(f"a peer is NAME=FOLDER [FLAG]..., not {description!r}")

        folder, *flags = shlex.split(rest)
        for tool in ["llama-bench", "llama-batched-bench", "llama-server"]:
            if not Path(folder, tool).is_file():
                raise ValueError(f"{folder} has no {tool}")
        return shlex.join([name, *flags]).replace("'", ""), Path(folder).resolve(), flags

    def command(self, tool: str, flags: list[str]) -> list[str]:
        if tool != "llama-bench":  # only there does ik_llama.cpp's -rtr take a value
            flags = shlex.split(shlex.join(flags).replace("-rtr 1", "-rtr").replace("-rtr 0", ""))
        common = ["-m", str(self.setting.model), "-t", str(self.setting.threads), "-ngl", "0"]
        return [str(self.folder / tool), *common, *flags]

    @cached_property
    def bench_help(self) -> str:
        return output_of(self.folder / "llama-bench", "--help")

    def version(self) -> str:
        return "; ".join(output_of(self.folder / "llama-server", "--version").splitlines()[-2:])

    @contextmanager
    def serve(self, n_slots: int = 0, slot_tokens: int = 0) -> Iterator[Server]:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = spare.getsockname()[1]

        sizes = [*self.flags, "-np", str(n_slots), "-c", str(n_slots * slot_tokens)]
        sizes += ["--slot-save-path", f"{self.setting.scratch}/"]
        command = self.command("llama-server", sizes if n_slots else [])
        command += ["--host", "127.0.0.1", "--port", str(port)]
        server = Server(f"http://127.0.0.1:{port}", [])

        with tempfile.TemporaryFile() as log:
            process = subprocess.Popen(command, stdout=log, stderr=log)
            try:
                deadline = time.monotonic() + START_SECONDS
                while not self.is_ready(server):
                    if process.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        ending = log.read()[-4000:].decode(errors="replace")
                        raise RuntimeError(f"{command[0]} did not start:\n{ending}")
                    time.sleep(0.01)
                yield Server(server.url, [process.pid])
            finally:
                process.kill()
                process.wait()

    @staticmethod
    def is_ready(server: Server) -> bool:
        try:
            OPENER.open(f"{server.url}/health", timeout=1).close()
        except OSError:
            return False
        return True

    @contextmanager
    def serve_bare(self) -> Iterator[Server]:
        yield Server("", [])

    def cache_prefix(self, server: Server) -> None:
        """Computing it takes a peer minutes. No time depends on the values, so files named
        MODEL-TYPE.gguf share what was saved for the first type."""
        model = self.setting.model.stem.rsplit("-", 1)[0]
        saved = {"filename": re.sub(r"\W", "_", f"{self.name} {model}")}

        if (self.setting.scratch / saved["filename"]).exists():
            post(f"{server.url}/slots/0?action=restore", saved)
        else:
            super().cache_prefix(server)
            post(f"{server.url}/slots/0?action=save", saved)
        self.seconds(server, self.prefix, self.fresh(1), 2)

    def seconds(self, server: Server, prefix: list[int], prompt: list[int], n_out: int) -> float:
        body = {"prompt": prefix + prompt, "n_predict": n_out, "temperature": 0, "top_k": 1}
        body |= {"ignore_eos": True, "cache_prompt": True}

        # A random model may pick a lone byte, and llama-server fails on text that is not UTF-8.
        body["logit_bias"] = [[token, False] for token in range(TOKEN_IDS.start)]
        timings = post(f"{server.url}/completion", body)["timings"]

        if (timings["prompt_n"], timings["predicted_n"]) != (len(prompt), n_out):
            raise RuntimeError(f"{self.name} did not compute what was asked: {timings}")
        return float(timings["prompt_ms"] + timings["predicted_ms"]) / 1000

    def bare_rate(self, server: Server, n_streams: int, n_in: int, n_out: int) -> float:
        if n_streams == 1:
            # llama.cpp warms up with the whole prompt, and ik_llama.cpp with one token of it.
            is_warm = n_out or "--no-warmup" in self.bench_help
            sizes = [
                "-p",
                0 if n_out else n_in,
                "-n",
                n_out,
                "-r",
                1 if is_warm else 2,
                "-o",
                "json",
            ]
            text = output_of(*self.command("llama-bench", self.flags), *sizes)
            result = json.JSONDecoder().raw_decode(text, text.index("[\n"))[0][0]
            return float(result["samples_ts"][-1])

        sizes = ["-npp", n_in, "-ntg", n_out, "-npl", n_streams, "-c", n_streams * 256]
        text = output_of(*self.command("llama-batched-bench", self.flags), *sizes)
        rows = [
            [cell.strip() for cell in line.split("|")]
            for line in text.splitlines()
            if line.startswith("|")
        ]
        return float(rows[-1][rows[0].index("S_TG t/s")])
