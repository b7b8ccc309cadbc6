"""Greedy completions as token ids."""

from api_client import COMPLETIONS, post, stream

GREEDY = {"prompt": "?", "temperature": 0, "max_tokens": 400, "return_token_ids": True}


def generate(daemon, **fields):
    """The one choice, which a stream must agree with."""
    request = GREEDY | fields
    [choice] = post(daemon, COMPLETIONS, **request)["choices"]
    parts = [chunk["choices"][0] for chunk in stream(daemon, COMPLETIONS, **request)]

    assert "".join(part["text"] for part in parts) == choice["text"]
    assert [token for part in parts for token in part["token_ids"]] == choice["token_ids"]
    assert parts[-1]["finish_reason"] == choice["finish_reason"]
    assert parts[-1].get("stop_reason") == choice.get("stop_reason")
    return choice


def refusal(daemon, **fields):
    """The message of a 400, which a stream must get too."""
    replies = [daemon.request(COMPLETIONS, GREEDY | fields | {"stream": s}) for s in (False, True)]
    assert replies[0] == replies[1] and replies[0][0] == 400, replies
    return replies[0][1]["error"]["message"]
