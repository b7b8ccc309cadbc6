"""What a reply comes to, in any format: an answer or an error, in a form that can be compared."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from soak.wire import Broken, Reply

# These differ between two replies to one request: names, times, and what was cached or drafted.
VARYING = {"id", "item_id", "call_id", "signature", "model", "title", "sequence_number"}
VARYING |= {"created", "created_at", "completed_at", "cached_tokens", "cache_read_input_tokens"}
VARYING |= {"accepted_prediction_tokens", "rejected_prediction_tokens"}

# These say what an object is, and not what it holds.
LABELS = ("type", "object", "index", "output_index", "content_index", "item_id")

ENDINGS = {"done", "message_stop", "response.completed", "response.incomplete"}
SIGNS_OF_LIFE = {"ping", "response.in_progress"}


@dataclass(frozen=True)
class Error:
    status: int | None  # None in a stream
    message: str


# All that was said at each place in a reply, joined: it does not depend on how a stream was cut up.
Answer = dict[str, str]
Outcome = Answer | Error


def gather(value: Any, place: str, pieces: dict[str, list[str]]) -> None:
    if isinstance(value, dict):
        place += "".join(f"[{value[k]}]" for k in LABELS if k in value and k not in VARYING)
        if "cache_read_input_tokens" in value:
            value["input_tokens"] += value["cache_read_input_tokens"]
        for key, member in value.items():
            if key not in VARYING and key not in LABELS:
                gather(member, f"{place}.{key}", pieces)
    elif isinstance(value, list):
        for item in value:
            gather(item, place, pieces)
    elif value is not None:
        pieces[place].append(value if isinstance(value, str) else f"{value},")


def answer_of(parts: list[Any]) -> Answer:
    pieces: dict[str, list[str]] = defaultdict(list)
    gather(parts, "", pieces)
    return {place: "".join(texts) for place, texts in pieces.items()}


def parse_events(body: bytes) -> list[Any]:
    lines = [line[6:] for line in body.split(b"\n") if line.startswith(b"data: ")]
    return [{"type": "done"} if line == b"[DONE]" else json.loads(line) for line in lines]


def error_in(event: Any) -> Any:
    return event.get("response", event).get("error")


def outcome_of(reply: Reply) -> Outcome:
    if reply.status != 200:
        return Error(reply.status, json.loads(reply.body)["error"]["message"])
    if reply.headers["content-type"] != "text/event-stream":
        return answer_of([json.loads(reply.body)])

    events = [e for e in parse_events(reply.body) if e.get("type") not in SIGNS_OF_LIFE]
    ends = [i for i, event in enumerate(events) if event.get("type") in ENDINGS or error_in(event)]
    if ends != [len(events) - 1]:
        raise Broken(f"a stream of {len(events)} events has its ends at {ends}")
    if error := error_in(events[-1]):
        return Error(None, error["message"])
    return answer_of(events)


def describe_difference(got: Outcome, wanted: Outcome) -> str:
    if isinstance(got, Error) or isinstance(wanted, Error):
        return f"{got!s:.300} in place of {wanted!s:.100}"
    place = min(key for key in got.keys() | wanted.keys() if got.get(key) != wanted.get(key))
    return f"{place} is {got.get(place)!r:.200} in place of {wanted.get(place)!r:.200}"
