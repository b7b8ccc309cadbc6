"""A subscriber to KV events, on pyzmq and msgpack, that keeps an index as a router does."""

from typing import Any

import msgpack
import zmq

END = [b"", b"\xff" * 8, b""]
PATIENCE_MS = 60000
STORED_KEYS = {"type", "block_hashes", "parent_block_hash", "token_ids", "block_size"}
STORED_KEYS |= {"lora_id", "medium", "lora_name"}


def connect(kind: int, endpoint: str) -> Any:
    socket: Any = zmq.Context.instance().socket(kind)
    socket.rcvtimeo, socket.linger = PATIENCE_MS, 0
    socket.connect(endpoint)
    return socket


def replay(socket: Any, first: int) -> list[list[bytes]]:
    """The frames of each batch from that number on. The socket is a DEALER."""
    batches = []

    socket.send_multipart([b"", first.to_bytes(8, "big")])
    while (frames := socket.recv_multipart()) != [b"", *END]:
        assert frames[0] == b""
        batches.append(frames[1:])
    return batches


class Index:
    """Each block's hash, with the tokens up to its end. It insists on parents first."""

    def __init__(self) -> None:
        self.blocks: dict[int, tuple[int, ...]] = {}
        self.batches: list[list[bytes]] = []

    @property
    def prefixes(self) -> set[tuple[int, ...]]:
        return set(self.blocks.values())

    def take(self, frames: list[bytes]) -> list[Any]:
        """Returns the batch's events."""
        topic, sequence, payload = frames
        time, events, rank = msgpack.unpackb(payload)

        assert (topic, sequence) == (b"", len(self.batches).to_bytes(8, "big"))
        assert isinstance(time, float) and events and rank == 0
        self.batches.append(frames)

        for event in events:
            for block in event.get("block_hashes", []):
                assert block != 0 and b"\xcf" + block.to_bytes(8, "big") in payload
            self.apply(event)
        return list(events)

    def apply(self, event: dict[str, Any]) -> None:
        if event["type"] == "BlockStored":
            assert event.keys() == STORED_KEYS
            size, tokens, parent = (
                event[k] for k in ("block_size", "token_ids", "parent_block_hash")
            )
            before = () if parent is None else self.blocks[parent]

            assert len(tokens) == size * len(event["block_hashes"])
            for i, block in enumerate(event["block_hashes"], 1):
                assert block not in self.blocks
                self.blocks[block] = (*before, *tokens[: i * size])
        elif event["type"] == "BlockRemoved":
            assert event.keys() == {"type", "block_hashes", "medium"}
            for block in event["block_hashes"]:
                del self.blocks[block]
        else:
            assert event == {"type": "AllBlocksCleared"}
            self.blocks.clear()
