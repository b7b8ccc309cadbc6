"""Writes what the draft heads propose in plain PyTorch, as JSON on stdout.

PYTHONPATH=tests python tests/reference/make_head_reference.py > tests/reference/heads.json

The target is that of transformers. The heads are written from their descriptions, with no cache:
each draft is computed from the whole sequence.
"""

import importlib
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from support.checkpoints import Config, read_safetensors, rope_parameters
from support.draft_heads import CASES, N_OUTPUT, case_tokens, text_config, write_case

# Loaded by name, so that the type checker does not need these two installed.
torch: Any = importlib.import_module("torch")
transformers: Any = importlib.import_module("transformers")

Draft = list[tuple[int, float]]  # tokens, each with its log-probability


class Head:
    """The parts of a Qwen layer. Values are [rows, width]."""

    norm_offset = 0

    def __init__(self, target: Any, folder: Path) -> None:
        self.target = target
        self.config: Config = text_config(folder)
        self.weights = {
            name.removesuffix(".weight"): torch.tensor(np.array(values))
            for name, values in read_safetensors(folder).items()
        }

    def linear(self, x: Any, name: str) -> Any:
        return x @ self.weights[name].T

    def norm(self, x: Any, name: str) -> Any:
        scale = (x.square().mean(-1, keepdim=True) + self.config["rms_norm_eps"]).rsqrt()
        return x * scale * (self.norm_offset + self.weights[name])

    def split(self, x: Any) -> Any:
        return x.view(len(x), -1, self.config["head_dim"])

    def rotate(self, x: Any, positions: Any) -> Any:
        rope = rope_parameters(self.config)
        half = int(x.shape[-1] * rope.get("partial_rotary_factor", 1)) // 2
        angles = positions[:, None, None] * rope["rope_theta"] ** (-torch.arange(half) / half)
        a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
        cos, sin = angles.cos(), angles.sin()
        return torch.cat([a * cos - b * sin, a * sin + b * cos, rest], -1)

    def attend(self, q: Any, seen: Any, at: str, is_causal: bool, window: int | None) -> Any:
        """The queries, already in heads, are those of the last rows of `seen`."""
        positions = torch.arange(len(seen))
        asking = positions[-len(q) :]
        q = self.rotate(self.norm(q, at + "q_norm"), asking)
        k = self.norm(self.split(self.linear(seen, at + "k_proj")), at + "k_norm")
        v = self.split(self.linear(seen, at + "v_proj"))
        k, v = (
            x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (self.rotate(k, positions), v)
        )

        behind = asking[:, None] - positions
        hidden = (behind >= (window or len(seen))) | ((behind < 0) & is_causal)
        scores = torch.einsum("qhd,khd->hqk", q, k) / q.shape[-1] ** 0.5
        shares = scores.masked_fill(hidden, -torch.inf).softmax(-1)
        return torch.einsum("hqk,khd->qhd", shares, v).flatten(1)

    def mlp(self, x: Any, at: str) -> Any:
        gate = torch.nn.functional.silu(self.linear(x, at + "gate_proj"))
        return self.linear(gate * self.linear(x, at + "up_proj"), at + "down_proj")

    def embed(self, tokens: list[int]) -> Any:
        return self.target.get_input_embeddings()(torch.tensor(tokens))

    def best(self, x: Any) -> tuple[int, float]:
        logprob, token = self.target.lm_head(x).log_softmax(-1).max(-1)
        return int(token), round(float(logprob), 4)


class Mtp(Head):
    norm_offset = 1
    is_close_call = False  # the last choice of experts could go another way by rounding

    def feed_forward(self, x: Any, at: str) -> Any:
        if at + "gate" not in self.weights:
            return self.mlp(x, at)

        n_chosen = self.config["num_experts_per_tok"]
        scores = self.linear(x, at + "gate")
        self.is_close_call = bool(scores.topk(n_chosen + 1).values.diff()[-1] > -0.005)

        shares, chosen = scores.softmax(-1).topk(n_chosen)
        out = self.linear(x, at + "shared_expert_gate").sigmoid() * self.mlp(
            x, at + "shared_expert."
        )
        for share, number in zip(shares / shares.sum(), chosen.tolist(), strict=True):
            out = out + share * self.mlp(x, f"{at}experts.{number}.")
        return out

    def last_state(self, hidden: Any, following: list[int]) -> Any:
        at = "mtp.layers.0."
        embedded = self.norm(self.embed(following), "mtp.pre_fc_norm_embedding")
        x = torch.cat([embedded, self.norm(hidden, "mtp.pre_fc_norm_hidden")], -1)
        x = self.linear(x, "mtp.fc")

        normed = self.norm(x, at + "input_layernorm")
        both = self.split(self.linear(normed[-1:], at + "self_attn.q_proj"))
        mixed = self.attend(both[:, 0::2], normed, at + "self_attn.", True, None)
        gated = mixed * both[:, 1::2].flatten(1).sigmoid()
        x = x[-1] + self.linear(gated, at + "self_attn.o_proj")[0]
        x = x + self.feed_forward(self.norm(x, at + "post_attention_layernorm"), at + "mlp.")
        return self.norm(x, "mtp.norm")

    def draft(self, layers: list[Any], tokens: list[int]) -> Draft:
        hidden, following, draft = layers[-1], tokens[1:], []
        for _ in range(3):
            state = self.last_state(hidden, following)
            if self.is_close_call:
                break
            draft.append(self.best(state))
            hidden, following = torch.cat([hidden, state[None]]), [*following, draft[-1][0]]
        return draft


class DFlash(Head):
    def draft(self, layers: list[Any], tokens: list[int]) -> Draft:
        config = self.config | self.config["dflash_config"]
        tapped = torch.cat([layers[i] for i in config["target_layer_ids"]], -1)
        context = self.norm(self.linear(tapped, "fc"), "hidden_norm")
        x = self.embed([tokens[-1]] + [config["mask_token_id"]] * (config["block_size"] - 1))

        for i in range(config["num_hidden_layers"]):
            at = f"layers.{i}."
            slides = "layer_types" in config and config["layer_types"][i] == "sliding_attention"
            window = config["sliding_window"] if slides else None

            normed = self.norm(x, at + "input_layernorm")
            q = self.split(self.linear(normed, at + "self_attn.q_proj"))
            seen = torch.cat([context, normed])
            mixed = self.attend(q, seen, at + "self_attn.", config.get("is_causal", slides), window)
            x = x + self.linear(mixed, at + "self_attn.o_proj")
            x = x + self.mlp(self.norm(x, at + "post_attention_layernorm"), at + "mlp.")
        return [self.best(row) for row in self.norm(x[1:], "norm")]


def case_drafts(name: str, folder: Path) -> dict[str, Draft]:
    """By the length of the sequence, for each that a request of the case passes through."""
    target_folder, drafter = write_case(name, folder)
    target = transformers.AutoModelForCausalLM.from_pretrained(
        target_folder, dtype=torch.float32, attn_implementation="eager"
    )
    kind = Mtp if drafter["plugin"] == "mtp" else DFlash
    head = kind(target, drafter.get("source", target_folder))
    drafts = {}

    with torch.no_grad():
        for tokens, first_seen in case_tokens():
            # The last is after the final norm, and the others are the layers' outputs.
            outputs = target(torch.tensor([tokens]), output_hidden_states=True).hidden_states[1:]
            for n in range(len(tokens) - N_OUTPUT + 1, len(tokens) + 1):
                layers = [output[0, first_seen : n - 1] for output in outputs]
                drafts[str(n)] = head.draft(layers, tokens[first_seen:n])
    return drafts


def main() -> None:
    lines = []
    for name in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            drafts = case_drafts(name, Path(scratch))
        lines.append(f'"{name}":' + json.dumps(drafts, separators=(",", ":")))
    print("{\n" + ",\n".join(lines) + "\n}")


if __name__ == "__main__":
    main()
