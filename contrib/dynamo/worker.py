"""Makes a running `tenon serve` a worker of NVIDIA Dynamo, whose frontend does the tokenizing.

TENON_API_KEY is the key to call it with, if it needs one.
"""

import argparse
import asyncio
import json
import os
from collections.abc import AsyncGenerator
from typing import Any

import aiohttp
from dynamo.common.backend.engine import (
    EngineConfig,
    GenerateChunk,
    GenerateRequest,
    LLMEngine,
    LlmRegistration,
)
from dynamo.common.backend.publisher import KvEventSource, ZmqSource
from dynamo.common.backend.run import run
from dynamo.common.backend.worker import WorkerConfig
from dynamo.llm.exceptions import CannotConnect, InvalidArgument, StreamIncomplete
from dynamo.runtime import Context
from prometheus_client.parser import text_string_to_metric_families

# Dynamo and Tenon give these the same names.
SAMPLING_FIELDS = (
    *("n", "seed", "temperature", "top_p", "top_k", "min_p"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty"),
)
STOP_FIELDS = ("max_tokens", "min_tokens", "ignore_eos")
GUIDES = ("json", "regex", "choice", "grammar")


def completion_body(request: GenerateRequest, context_tokens: int) -> dict[str, Any]:
    """Stop strings are left to Dynamo, which has the text and stops the request."""
    sampling = request.get("sampling_options") or {}
    stops = request.get("stop_conditions") or {}
    guides = sampling.get("guided_decoding") or {}
    logprobs = (request.get("output_options") or {}).get("logprobs")

    if logprobs:
        raise InvalidArgument("this worker gives the chosen token's logprob, but no alternatives")
    if request.get("multi_modal_data"):
        raise InvalidArgument("Tenon takes only text")

    asked = {name: sampling.get(name) for name in SAMPLING_FIELDS}
    asked |= {name: stops.get(name) for name in STOP_FIELDS}
    asked |= {f"guided_{name}": guides.get(name) for name in GUIDES}
    asked |= {"logprobs": logprobs, "stop_token_ids": stops.get("stop_token_ids")}

    return {
        "prompt": request["token_ids"],
        "max_tokens": context_tokens,
        "stream": True,
        "stream_options": {"include_usage": True, "continuous_usage_stats": True},
        "return_token_ids": True,
    } | {name: value for name, value in asked.items() if value is not None}


def make_chunk(choice: dict[str, Any], usage: dict[str, Any]) -> GenerateChunk:
    chunk: GenerateChunk = {"token_ids": choice["token_ids"], "index": choice["index"]}

    if choice["logprobs"]:
        chunk["log_probs"] = choice["logprobs"]["token_logprobs"]
    if choice["finish_reason"]:
        chunk["finish_reason"] = choice["finish_reason"]
        chunk["completion_usage"] = usage
    return chunk


async def check_status(reply: aiohttp.ClientResponse) -> None:
    """Dynamo may try another worker after CannotConnect."""
    if reply.status != 200:
        message = (await reply.json())["error"]["message"]
        raise InvalidArgument(message) if reply.status == 400 else CannotConnect(message)


class TenonEngine(LLMEngine):
    def __init__(self, options: argparse.Namespace) -> None:
        key = os.environ.get("TENON_API_KEY")

        self.options = options
        self.context_tokens = 0
        self.session = aiohttp.ClientSession(
            options.url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(total=None),
            read_bufsize=1 << 24,  # one line repeats the prompt's ids
        )

    @classmethod
    async def from_args(cls, argv: list[str] | None = None) -> tuple["TenonEngine", WorkerConfig]:
        parser = argparse.ArgumentParser(description=__doc__)
        parser.add_argument("--url", required=True, help="the daemon's, as http://HOST:PORT")
        parser.add_argument("--name", required=True, help="the model's name in the daemon")
        parser.add_argument(
            "--files", required=True, help="a folder or hub name with its tokenizer"
        )
        parser.add_argument("--kv-events", help="the model's kv_events, as tcp://HOST:PORT")
        parser.add_argument("--namespace", default="dynamo")
        parser.add_argument("--discovery-backend", default="file")
        parser.add_argument("--event-plane", default="zmq")
        options = parser.parse_args(argv)

        return cls(options), WorkerConfig(
            namespace=options.namespace,
            component="tenon",
            model_name=options.files,
            served_model_name=options.name,
            discovery_backend=options.discovery_backend,
            event_plane=options.event_plane,
        )

    async def read_pool_shape(self) -> dict[str, str]:
        async with self.session.get("/metrics") as reply:
            await check_status(reply)
            families = text_string_to_metric_families(await reply.text())

        pools = next(family for family in families if family.name == "vllm:cache_config_info")
        by_model = {sample.labels["model_name"]: sample.labels for sample in pools.samples}
        return by_model[self.options.name]

    async def read_model(self) -> dict[str, Any]:
        async with self.session.get("/v1/models") as reply:
            await check_status(reply)
            models = {model["id"]: model for model in (await reply.json())["data"]}

        if self.options.name not in models:
            raise RuntimeError(f"the daemon has no {self.options.name}, only {', '.join(models)}")
        return dict(models[self.options.name])

    async def start(self, worker_id: int) -> EngineConfig:
        while (model := await self.read_model())["state"] != "ready":
            if model["state"] in ("failed", "unloaded"):
                raise RuntimeError(f"the state of {self.options.name} is {model['state']}")
            await asyncio.sleep(0.2)

        pool = await self.read_pool_shape()
        self.context_tokens = model["max_model_len"]
        return EngineConfig(
            model=self.options.files,
            served_model_name=self.options.name,
            llm=LlmRegistration(
                context_length=self.context_tokens,
                kv_cache_block_size=int(pool["block_size"]),
                total_kv_blocks=int(pool["num_gpu_blocks"]),
            ),
        )

    async def kv_event_sources(self) -> list[KvEventSource]:
        return [ZmqSource(self.options.kv_events)] if self.options.kv_events else []

    async def generate(
        self, request: GenerateRequest, context: Context
    ) -> AsyncGenerator[GenerateChunk, None]:
        """Leaving closes the connection, which is how Tenon is told to stop."""
        body = completion_body(request, self.context_tokens) | {"model": self.options.name}

        try:
            async with self.session.post("/v1/completions", json=body) as reply:
                await check_status(reply)
                async for line in reply.content:
                    if context.is_stopped():
                        yield {"token_ids": [], "index": 0, "finish_reason": "cancelled"}
                        return
                    if not line.startswith(b"data: {"):
                        continue

                    event = json.loads(line.removeprefix(b"data: "))
                    if "error" in event:
                        raise StreamIncomplete(event["error"]["message"])
                    for choice in event["choices"]:
                        yield make_chunk(choice, event["usage"])
        except aiohttp.ClientError as error:
            raise CannotConnect(f"{self.options.url}: {error}") from error

    async def cleanup(self) -> None:
        await self.session.close()


if __name__ == "__main__":
    run(TenonEngine)
