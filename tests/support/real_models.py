"""Models with published weights, from the hub."""

import json
from pathlib import Path

from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "openai-community/gpt2"

# Those of SmolLM2's that tests use.
SPECIAL_TOKENS = ["<|im_start|>", "<|im_end|>", "<gh_stars>", "<reponame>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def download(name: str) -> Path:
    wanted = ["*.json", "merges.txt", "model.safetensors"]
    return Path(snapshot_download(name, allow_patterns=wanted, ignore_patterns=["*/*"]))


def download_if_served(name: str) -> Path | None:
    """None if the hub answers that it has no such model, as a mirror may. Other failures raise."""
    try:
        return download(name)
    except OSError as error:
        for cause in error, error.__cause__:
            if isinstance(cause, HfHubHTTPError) and cause.response.status_code in (403, 404):
                return None
        raise


def chat_copy(gpt2: Path, folder: Path) -> Path:
    """GPT-2 with a chat template, and special tokens in the place of its last merged ones."""
    for name in "config.json", "generation_config.json", "model.safetensors":
        (folder / name).symlink_to((gpt2 / name).resolve())

    tokenizer = json.loads((gpt2 / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    [end_of_text] = tokenizer["added_tokens"]
    for text in SPECIAL_TOKENS:
        vocabulary[text] = vocabulary.pop(tokenizer["model"]["merges"].pop().replace(" ", ""))
        tokenizer["added_tokens"].insert(0, end_of_text | {"id": vocabulary[text], "content": text})

    config = {
        "bos_token": "<|im_start|>",
        "eos_token": "<|im_end|>",
        "chat_template": CHAT_TEMPLATE,
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
