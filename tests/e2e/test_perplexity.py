"""Perplexity on quantized files, against llama-perplexity. Run with -s to see the figures."""

import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

from support import llama_cpp
from support.daemon import Daemon

pytestmark = pytest.mark.interop

LICENCES = Path("/usr/share/common-licenses")
WINDOW = 512
N_WINDOWS = 40


@pytest.fixture(scope="module")
def scratch():
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


@pytest.fixture(scope="module")
def text(scratch):
    if not LICENCES.is_dir():
        pytest.skip(f"there is no {LICENCES}")
    files = sorted(path for path in LICENCES.iterdir() if not path.is_symlink())
    (scratch / "text").write_bytes(b"".join(path.read_bytes() for path in files))
    return scratch / "text"


@pytest.fixture(scope="module")
def unquantized(scratch, smollm2):
    return llama_cpp.convert(smollm2, scratch / "f16.gguf", "f16")


def peer_perplexity(model, text):
    sizes = ["-c", str(WINDOW), "-b", str(WINDOW), "--chunks", str(N_WINDOWS)]
    output = llama_cpp.tool("llama-perplexity", "-m", model, "-f", text, "--no-escape", *sizes)
    return float(re.search(r"Final estimate: PPL = ([\d.]+)", output)[1])


def own_perplexity(tenon, model, ids):
    """As llama-perplexity does, scores what the second half of each window predicts."""
    scores = []
    with Daemon(tenon, model, context=2 * WINDOW, kv_tokens=4 * WINDOW) as daemon:
        for window in np.reshape(ids[: N_WINDOWS * WINDOW], (N_WINDOWS, WINDOW)).tolist():
            reply = daemon.complete(prompt=window, max_tokens=0, logprobs=0, echo=True)
            scores += reply["choices"][0]["logprobs"]["token_logprobs"][WINDOW // 2 + 1 :]
    return float(np.exp(-np.mean(scores)))


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_0", "Q4_K_M"])
def test_perplexity_is_within_a_percent_of_llama_cpp(tenon, cli, text, unquantized, kind):
    model = unquantized.with_name(f"{kind}.gguf")
    llama_cpp.tool("llama-quantize", unquantized, model, kind)
    ids = [int(word) for word in cli("tokenize", model, stdin=text.read_bytes()).stdout.split()]

    own, peer = own_perplexity(tenon, model, ids), peer_perplexity(model, text)
    print(f"\n{kind}: {own:.4f} against {peer:.4f}")
    assert own == pytest.approx(peer, rel=0.01)
