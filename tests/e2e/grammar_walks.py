"""Random walks through the masks, and the jsonschema package as their judge."""

import json
import re
from fractions import Fraction

import jsonschema
import numpy as np

from support.grammar import BYTES, Plugin

CLOSERS = [b'"', b"}", b"]", b","]
PIECES = [b'":', b'",', b'"}', b"\\u", b"\\ud83d", b"\\n", b"null", b"true", b"false", b"00", b"e-"]
PIECES += [b"99999999", b"00000000", b".0", *(text.encode() for text in "é٣😀\u2028")]
WEIGHTS = {b"{": 60, b"[": 30, b",": 12, b'"': 12, b"@": 3, b":": 3} | dict.fromkeys(
    BYTES[48:58], 3
)


def multiple_of(validator, divisor, instance, schema):
    """As decimals, where the package would divide doubles and find 0.07 no multiple of 0.01."""
    if validator.is_type(instance, "number") and Fraction(str(instance)) % Fraction(str(divisor)):
        yield jsonschema.ValidationError(f"{instance} is not a multiple of {divisor}")


def validator_of(schema):
    kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    kind = jsonschema.validators.extend(kind, {"multipleOf": multiple_of})
    if isinstance(schema, dict):
        schema = {key: value for key, value in schema.items() if key != "$schema"}
    return kind(schema, format_checker=jsonschema.Draft202012Validator.FORMAT_CHECKER)


class Walker:
    """Its vocabulary has the schema's own words, so that it tries them in the wrong places too."""

    def __init__(self, tenon, schema, seed):
        words = re.findall(r'"([\w$-]{1,20})"', json.dumps(schema))
        words = [f'{word}"'.encode() for word in list(dict.fromkeys(words))[:200]]
        self.tokens = BYTES + PIECES + words
        self.rules = Plugin(tenon, self.tokens).compile(json_schema=schema)
        self.random = np.random.default_rng(seed)

        self.weights = np.array([WEIGHTS.get(token, 1.0) for token in self.tokens])
        self.weights[:33] = self.weights[128:256] = 0.05
        self.weights[len(BYTES + PIECES) :] = 60 / max(len(words), 1)
        self.closing = self.weights.copy()
        self.closing[[ord(closer) for closer in CLOSERS]] = [1e7, 1e5, 1e5, 1e3]

    def walk(self, n_free=60, max_tokens=1500):
        """A whole text, or None if it found no end. No mask may be a dead end."""
        state = self.rules.begin()
        text = b""

        for step in range(max_tokens):
            is_free = step < n_free or self.random.random() < 0.3
            sums = (state.allowed() * (self.weights if is_free else self.closing)).cumsum()
            if state.can_stop() and (sums[-1] == 0 or self.random.random() < 0.2):
                return text.decode()
            assert sums[-1] > 0, text

            token = int(sums.searchsorted(self.random.random() * sums[-1], side="right"))
            assert state.consume(token), text
            text += self.tokens[token]
        return None
