"""What an adapter costs, on Tenon and on llama-server in turn.

    python tests/bench/lora.py build/tenon PATH/TO/llama-server MODEL.gguf

The adapter is random, in F32, and on every matrix of every layer. One client sends 512 tokens and
asks for 128. Tenon is also timed without the adapter. The medians are printed.
"""

import argparse
import json
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import gguf
import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from bench.shared_prefix import PEER_SETTINGS, TOKEN_IDS, peer_server
from support.adapters import write_gguf_adapter
from support.daemon import Daemon
from support.streams import Stream

N_PROMPT, N_GENERATED = 512, 128


def write_adapter(model: Path, rank: int, path: Path) -> Path:
    reader = gguf.GGUFReader(model)
    values = np.random.default_rng(0)
    tensors = {}
    for tensor in reader.tensors:
        if tensor.name.startswith("blk.") and len(tensor.shape) == 2:
            n_in, n_out = map(int, tensor.shape)
            for factor, shape in ("a", (rank, n_in)), ("b", (n_out, rank)):
                name = f"{tensor.name}.lora_{factor}"
                tensors[name] = values.normal(0, 0.01, shape).astype(np.float32)
    return write_gguf_adapter(path, reader.fields["general.architecture"].contents(), rank, tensors)


def rates(url: str, **fields: object) -> tuple[float, float]:
    Stream().run(url, random.sample(TOKEN_IDS, 32), 4, **fields)
    stream = Stream().run(url, random.sample(TOKEN_IDS, N_PROMPT), N_GENERATED, **fields)
    first, last = stream.arrivals[0], stream.arrivals[-1]
    return N_PROMPT / (first - stream.started), (stream.n_generated - 1) / (last - first)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("tenon", type=Path, help="the tenon program")
    parser.add_argument("peer", type=Path, help="llama-server, from a build for this CPU")
    parser.add_argument("model", type=Path, help="a GGUF file")
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()

    random.seed(0)
    results = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        path = write_adapter(arguments.model, arguments.rank, Path(scratch, "adapter.gguf"))
        listed = json.dumps([{"name": "lora", "source": str(path)}])
        start = arguments.tenon.resolve(), arguments.model, "--set", f"threads={arguments.threads}"

        for _ in range(arguments.rounds):
            with Daemon(*start, drafters="[]", adapter_slots=0) as daemon:
                results["Tenon, no slots"].append(rates(daemon.url))
            with Daemon(*start, drafters="[]", adapters=listed) as daemon:
                results["Tenon, adapter"].append(rates(daemon.url, adapter="lora"))
                results["Tenon, resident but unused"].append(rates(daemon.url))

            for settings in PEER_SETTINGS:
                with peer_server(arguments, f"{settings} --lora {path}") as url:
                    results[f"llama-server {settings}, adapter"].append(rates(url))

    print("| server | prefill, tokens/s | decode, tokens/s |\n|---|--:|--:|")
    for name, rounds in results.items():
        prefill, decode = map(statistics.median, zip(*rounds, strict=True))
        print(f"| {name} | {prefill:.0f} | {decode:.0f} |")


if __name__ == "__main__":
    main()
