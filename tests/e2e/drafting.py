"""What the tests of drafting share."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from api_client import CHAT, COMPLETIONS, post

from support.daemon import Daemon

THINKING_TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{{ '<|im_start|>assistant\\n<think>\\n' }}"
    "{% if not enable_thinking %}{{ '\\n</think>\\n\\n' }}{% endif %}"
)
THINK = {"chat_template_kwargs": {"enable_thinking": True}}

# With no rows for drafts, text that a grammar forces is not drafted either.
NO_DRAFTS = {"draft_tokens": 0}
CROWDED = {"kv_tokens": 320, "context": 176, "watermark_tokens": 1, "resume_safe_ms": 0}
CROWDED |= {"log_level": "debug", "log_format": "json"}


def drafter_settings(*drafters):
    """Every draft is verified, so that a test does not depend on the machine's speed."""
    return {"drafters": json.dumps(drafters, default=str), "draft_control": "false"}


def serve(tenon, model, *drafters, **settings):
    settings = {"plugin_path": tenon.parent / "test-plugins", "threads": 1} | settings
    return Daemon(tenon, model, **drafter_settings(*drafters) | settings)


def check(cli, model, *drafters, **options):
    setting = "drafters=" + drafter_settings(*drafters)["drafters"]
    return cli("check", model, "--set", setting, "--set", "context=64", **options)


def spy_on(tenon, drafter, path):
    """The drafter behind tests/abi/spy.c, which writes its drafts to the path."""
    library = tenon.parent / f"tenon-plugins/{drafter['plugin']}.so"
    return drafter | {"plugin": "spy", "library": library, "file": path}


def read_drafts(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def thinking_copy(model, folder, start, end):
    """The model with two of its special tokens renamed to think markers."""
    folder.mkdir(exist_ok=True)
    for path in model.iterdir():
        if not path.name.startswith("tokenizer"):
            (folder / path.name).symlink_to(path.resolve())

    tokenizer = json.loads((model / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for old, new in ((start, "<think>"), (end, "</think>")):
        (token,) = (token for token in tokenizer["added_tokens"] if token["content"] == old)
        token |= {"content": new, "special": False}
        if old in vocabulary:
            vocabulary[new] = vocabulary.pop(old)

    config = {"eos_token": "<|im_end|>", "chat_template": THINKING_TEMPLATE}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}


@dataclass
class Answer:
    choices: list  # with their tokens, and logprobs to the last digit
    n_tokens: int
    n_accepted: int
    n_rejected: int
    n_cached: int

    @property
    def output(self):
        return self.choices, self.n_tokens


def ask(daemon, request):
    is_chat = "messages" in request
    scores = {"logprobs": True, "top_logprobs": 2} if is_chat else {"logprobs": 2}
    body = {"temperature": 0, "return_token_ids": True} | scores | request
    reply = post(daemon, CHAT if is_chat else COMPLETIONS, **body)

    details = reply["usage"]["completion_tokens_details"]
    return Answer(
        reply["choices"],
        reply["usage"]["completion_tokens"],
        details["accepted_prediction_tokens"],
        details["rejected_prediction_tokens"],
        reply["usage"]["prompt_tokens_details"]["cached_tokens"],
    )


def ask_in_turn(daemon, requests):
    return {name: ask(daemon, request) for name, request in requests.items()}


def ask_at_once(daemon, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        jobs = {name: pool.submit(ask, daemon, request) for name, request in requests.items()}
    return {name: job.result() for name, job in jobs.items()}


def assert_same(answers, expected):
    """Returns how many drafts were accepted, and how many rejected."""
    for name, answer in answers.items():
        assert answer.output == expected[name].output, name
    return (
        sum(answer.n_accepted for answer in answers.values()),
        sum(answer.n_rejected for answer in answers.values()),
    )


def until_preempted(daemon):
    """Whether requests overlap depends on the machine, so this repeats a loop until some have."""
    kinds = {"session_reset", "session_restored_from_checkpoint"}
    for _ in range(50):
        yield
        if any(event["kind"] in kinds for event in daemon.events):
            return
    raise AssertionError("no request was preempted")
