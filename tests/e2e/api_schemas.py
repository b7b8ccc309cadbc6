"""OpenAI's published schemas, as a check on what a daemon sends."""

import copy
import functools
import io
import json

import jsonschema
from api_client import CHAT, RESPONSES, read_events


def allow_nulls(node):
    """OpenAPI 3.0 has `nullable`, which JSON Schema does not."""
    if node.get("nullable") is True:
        return {"anyOf": [node, {"type": "null"}]}
    return node


class Schemas:
    def __init__(self, path):
        self.document = json.loads(path.read_text(), object_hook=allow_nulls)
        schemas = self.document["components"]["schemas"]
        self.n_checked = 0

        # The service sends this code, and Codex waits for it, but the file does not list it.
        schemas["ResponseErrorCode"]["enum"].append("context_length_exceeded")

        names = [item["$ref"].split("/")[-1] for item in schemas["ResponseStreamEvent"]["anyOf"]]
        self.events = {schemas[name]["properties"]["type"]["enum"][0]: name for name in names}
        self.validator = functools.cache(self.make_validator)

    def make_validator(self, name):
        schema = copy.copy(self.document) | {"$ref": f"#/components/schemas/{name}"}
        return jsonschema.Draft202012Validator(schema)

    def check(self, name, value):
        self.validator(name).validate(value)
        self.n_checked += 1

    def check_event(self, event):
        self.check(self.events[event["type"]], event)

    def check_response(self, response):
        """A hook for the openai package's HTTP client."""
        body, path = response.read(), response.request.url.path

        if response.status_code != 200:
            self.check("ErrorResponse", json.loads(body))
        elif response.headers["Content-Type"] == "application/json":
            name = {CHAT: "CreateChatCompletionResponse", RESPONSES: "Response"}[path]
            self.check(name, json.loads(body))
        else:
            for event in read_events(io.BytesIO(body)):
                if path == RESPONSES:
                    self.check_event(event)
                elif event != "[DONE]":
                    self.check("CreateChatCompletionStreamResponse", event)
