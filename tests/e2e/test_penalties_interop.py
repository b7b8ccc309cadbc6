"""penalties.so, called through the ABI, gives the logits that transformers and llama.cpp give."""

import ctypes as c
import json
import random

import numpy as np
import pytest

from support import llama_cpp
from support.random_models import MERGES, N_VOCAB, write_gguf

pytestmark = pytest.mark.interop

U32, POINTER = c.c_uint32, c.c_void_p


def struct(**fields):
    return type("Struct", (c.Structure,), {"_fields_": list(fields.items())})


def function(n_pointers, result=c.c_int32):
    return c.CFUNCTYPE(result, *[POINTER] * n_pointers)


Host = struct(size=U32, abi=U32 * 3, version=POINTER, extension=function(2, POINTER), log=POINTER)
Settings = struct(size=U32, reserved=U32, get=function(2, POINTER))
Plugin = struct(head=U32 * 4, names=POINTER * 4, extension=function(1, POINTER))
Vocabulary = struct(size=U32, n_tokens=U32, bytes=c.c_char_p, offsets=POINTER, rest=POINTER * 2)
Request = struct(size=U32, n_prompt=U32, prompt=POINTER, values=POINTER, rest=U32 * 6)
Edit = struct(
    size=U32, n=U32, biased=c.POINTER(U32), biases=c.POINTER(c.c_float), allowed=POINTER, forced=U32
)
Processor = struct(
    head=U32 * 2,
    fields=c.POINTER(c.c_char_p),
    open=function(4),
    close=function(1, None),
    begin=function(5),
    end=function(1, None),
    adjust=function(4),
    accept=c.CFUNCTYPE(c.c_int32, POINTER, U32, c.c_float, POINTER, POINTER),
)


@pytest.fixture(scope="module")
def penalize(tenon):
    """A function from request fields, a prompt, an output and logits to the logits after it."""
    path = tenon.parent / "tenon-plugins/penalties.so"
    if b"libasan" in path.read_bytes():
        pytest.skip("Python cannot load a library that was built with the sanitizers")

    settings = Settings(c.sizeof(Settings), get=function(2, POINTER)(lambda *_: None))
    extension = function(2, POINTER)(lambda *_: c.addressof(settings))
    host = Host(c.sizeof(Host), (1, 1, 0), extension=extension)
    err = c.create_string_buffer(1024)
    entry = c.CDLL(path).tenon_plugin_entry
    entry.restype = c.POINTER(Plugin)
    table = Processor.from_address(entry(c.byref(host), err)[0].extension(b"tenon.processor/1"))
    names = []
    while name := table.fields[len(names)]:
        names.append(name.decode())

    pieces = [bytes([byte]) for byte in range(256)]
    pieces += [merge.replace(" ", "").replace("Ġ", " ").encode() for merge in MERGES]
    offsets = np.cumsum([0, *map(len, pieces), *[0] * (N_VOCAB - len(pieces))], dtype=np.uint32)
    vocabulary = Vocabulary(0, N_VOCAB, b"".join(pieces), offsets.ctypes.data)
    strategy = POINTER()
    assert table.open(c.byref(host), c.byref(vocabulary), c.byref(strategy), err) == 0

    def run(fields, prompt, output, logits):
        texts = [json.dumps(fields[name]).encode() if name in fields else None for name in names]
        values, ids = (c.c_char_p * len(texts))(*texts), (U32 * len(prompt))(*prompt)
        request = Request(0, len(prompt), c.addressof(ids), c.addressof(values))
        state, needs, edit, row = POINTER(), U32(), Edit(), logits.copy()

        assert table.begin(strategy, c.byref(request), c.byref(state), c.byref(needs), err) == 0
        for token in output:
            assert table.accept(state, token, 0, c.create_string_buffer(64), err) == 0
        assert (
            table.adjust(state, row.ctypes.data if needs.value else None, c.byref(edit), err) == 0
        )

        row[edit.biased[: edit.n]] += np.float32(edit.biases[: edit.n])
        table.end(state)
        return row

    yield run
    table.close(strategy)


def cases(count):
    """Text that repeats itself in part, and logits of both signs."""
    rng = random.Random(1)
    for seed in range(count):
        tokens = rng.choices(b"abcde" * 3 + b":\n", k=rng.randrange(2, 30))
        for _ in range(rng.randrange(8)):
            start = rng.randrange(len(tokens))
            tokens += tokens[start : start + rng.randrange(1, 30)]
        yield rng, tokens, np.random.default_rng(seed).normal(0, 4, N_VOCAB).astype(np.float32)


def test_the_repetition_penalty_has_the_bits_of_transformers(penalize):
    import torch
    from transformers import RepetitionPenaltyLogitsProcessor

    for rng, tokens, logits in cases(200):
        penalty, split = rng.choice([0.7, 1.05, 1.3, 2.0]), rng.randrange(1, len(tokens) + 1)
        theirs = RepetitionPenaltyLogitsProcessor(penalty)(
            torch.tensor([tokens]), torch.tensor(logits[None])
        )
        ours = penalize({"repetition_penalty": penalty}, tokens[:split], tokens[split:], logits)
        assert ours.tobytes() == theirs.numpy().tobytes()


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """A function from a llama.cpp sampler's name and arguments, tokens and logits to logits."""
    llama = c.CDLL(llama_cpp.find("build/bin/libllama.so"))
    llama.llama_model_default_params.restype = struct(opaque=c.c_uint64 * 64)
    llama.llama_model_load_from_file.restype = llama.llama_model_get_vocab.restype = POINTER
    llama.llama_backend_init()

    path = write_gguf("llama", tmp_path_factory.mktemp("model") / "small.gguf")
    model = POINTER(
        llama.llama_model_load_from_file(bytes(path), llama.llama_model_default_params())
    )
    vocab = POINTER(llama.llama_model_get_vocab(model))
    array = struct(data=POINTER, size=c.c_size_t, selected=c.c_int64, is_sorted=c.c_bool)

    def run(name, arguments, tokens, logits):
        make = getattr(llama, f"llama_sampler_init_{name}")
        make.restype = POINTER
        arguments = [c.c_float(value) if type(value) is float else value for value in arguments]
        sampler = POINTER(make(*([vocab] if name == "dry" else []), *arguments))

        data = np.zeros(N_VOCAB, [("id", "i4"), ("logit", "f4"), ("p", "f4")])
        data["id"], data["logit"] = range(N_VOCAB), logits
        for token in tokens:
            llama.llama_sampler_accept(sampler, token)
        llama.llama_sampler_apply(sampler, c.byref(array(data.ctypes.data, N_VOCAB, -1, False)))
        llama.llama_sampler_free(sampler)
        return np.sort(data, order="id")["logit"]

    yield run
    llama.llama_model_free(model)


def test_dry_agrees_with_llama_cpp(penalize, sample):
    n_changed = 0
    for rng, tokens, logits in cases(500):
        numbers = [0.8, rng.choice([1.1, 1.75]), rng.randrange(1, 4), rng.choice([16, 64, 1000])]
        breakers = rng.choice([[], ["\n", ":"], ["\n", "dc"]])
        names = ["dry_multiplier", "dry_base", "dry_allowed_length", "dry_penalty_last_n"]
        fields = dict(zip(names, numbers, strict=True)) | {"dry_sequence_breakers": breakers}
        texts = (c.c_char_p * len(breakers))(*map(str.encode, breakers))
        split = rng.randrange(1, len(tokens) + 1)

        theirs = sample("dry", [*numbers, texts, c.c_size_t(len(breakers))], tokens, logits)
        ours = penalize(fields, tokens[:split], tokens[split:], logits)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)
        n_changed += (ours != logits).any()
    assert n_changed > 200


def test_the_other_penalties_agree_with_llama_cpp(penalize, sample):
    fields = {"repeat_penalty": 1.2, "frequency_penalty": 0.3, "presence_penalty": -0.4}
    for _, tokens, logits in cases(100):
        theirs = sample("penalties", [N_VOCAB, 1000, *fields.values()], tokens, logits)
        ours = penalize(fields | {"repeat_last_n": 1000}, [], tokens, logits)
        np.testing.assert_allclose(ours, theirs, rtol=1e-6, atol=1e-6)


def test_top_n_sigma_keeps_the_tokens_that_llama_cpp_keeps(penalize, sample):
    for rng, tokens, logits in cases(100):
        n = rng.choice([0.5, 1.0, 2.5])
        logits[tokens] = -np.inf
        theirs = sample("top_n_sigma", [n], [], logits)
        ours = penalize({"top_n_sigma": n}, [], [], logits)
        assert (np.where(ours < -1000, -np.inf, ours) == theirs).all()
