"""Outside programs, set up as docs/clients.md says.

The coding agents are looked for in the folder that TENON_CLIENTS names.
"""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from api_client import CHAT, COMPLETIONS
from api_models import STYLES, Model, serve

from support.daemon import Daemon

pytestmark = pytest.mark.interop

TEMPLATES = {"Qwen-Qwen3-0.6B": STYLES["hermes"], "Qwen3-Coder": replace(STYLES["xml"], think=())}

QUESTIONS = [
    ("The capital of France is", ["Paris", "Rome", "a kind of cheese"]),
    ("Water freezes into", ["ice", "steam", "fine sand"]),
    ("A week has", ["seven days", "ten days", "one hour"]),
    ("Bees make", ["honey", "bread", "small wooden chairs"]),
    ("The opposite of hot is", ["cold", "warm", "Thursday"]),
    ("17 times 23 is", ["391", "381", "401"]),
    ("The 40th element is", ["zirconium", "niobium", "iron"]),
    ("„Danke“ heißt auf Japanisch", ["ありがとう", "こんにちは", "merci"]),
    ("In Python, len('🦩') is", ["1", "2", "4"]),
    ("A spider has", ["eight legs", "six legs", "two legs"]),
    ("The third planet from the Sun is", ["Earth", "Mars", "Jupiter"]),
    ("The square root of 361 is", ["19", "18", "21"]),
]


@pytest.fixture
def run(tmp_path):
    """Runs a client with none of the user's own settings or keys, and returns what it printed."""
    (tmp_path / "home").mkdir()

    def run_client(*command, **variables):
        env = {"PATH": os.defpath, "HOME": str(tmp_path / "home"), "HF_HUB_OFFLINE": "1"}
        done = subprocess.run(
            list(map(str, command)),
            cwd=tmp_path,
            env=env | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run_client


def test_lm_eval_scores_as_it_does_through_transformers(tenon, smollm2, run, tmp_path):
    rows = [{"question": question, "choices": choices} for question, choices in QUESTIONS]
    (tmp_path / "quiz.jsonl").write_text("\n".join(map(json.dumps, rows)))
    task = {
        "task": "quiz",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": "quiz.jsonl"}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": "choices",
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}, {"metric": "acc_norm"}],
    }
    (tmp_path / "quiz.yaml").write_text(json.dumps(task))

    def evaluate(kind, arguments):
        run(
            *[sys.executable, "-m", "lm_eval", "--model", kind, "--model_args", arguments],
            *["--tasks", "quiz.yaml", "--batch_size", 4, "--device", "cpu"],
            *["--log_samples", "--output_path", kind],
        )
        [results] = (tmp_path / kind).rglob("results*.json")
        [samples] = (tmp_path / kind).rglob("samples*.jsonl")
        scores = json.loads(results.read_text())["results"]["quiz"]
        lines = samples.read_text().splitlines()
        pairs = [pair for line in lines for pair in json.loads(line)["filtered_resps"]]
        return scores, [float(logprob) for logprob, _ in pairs], [greedy for _, greedy in pairs]

    with Daemon(tenon, smollm2, quantize="none", context=2048) as daemon:
        ours = evaluate("local-completions", f"model=any,base_url={daemon.url}{COMPLETIONS}")
    theirs = evaluate("hf", f"pretrained={smollm2},dtype=float32")

    worst = max(abs(a - b) for a, b in zip(ours[1], theirs[1], strict=True))
    print(f"{ours[0]}; {len(ours[1])} log-likelihoods differ by at most {worst:.4f}")
    assert (ours[0], ours[2]) == (theirs[0], theirs[2])
    assert 0 < ours[0]["acc,none"] < 1 and len(ours[1]) == 3 * len(QUESTIONS)
    assert worst < 0.02


@pytest.mark.parametrize("path", [COMPLETIONS, CHAT])
def test_guidellm_gets_the_counts_of_tokens_that_it_asks_for(tenon, smollm2, run, tmp_path, path):
    with Daemon(tenon, smollm2, context=512) as daemon:
        run(
            *[Path(sys.executable).with_name("guidellm"), "run"],
            *["--backend", f"kind=openai_http,target={daemon.url},request_format={path}"],
            *["--tokenizer", f"kind=huggingface_auto,model={smollm2}"],
            *["--data", "kind=synthetic_text,prompt_tokens=64,output_tokens=16"],
            *["--profile", "kind=concurrent,streams=4"],
            *["--constraint", "kind=max_requests,count=12"],
            *["--output", "kind=json,path=load.json", "--disable-progress"],
        )
        chat = {"messages": [{"role": "user", "content": "a"}]}
        n_around = daemon.request("/tokenize", chat)[1]["count"] - 1 if path == CHAT else 0

    [benchmark] = json.loads((tmp_path / "load.json").read_text())["benchmarks"]
    requests = benchmark["requests"]
    assert requests["errored"] == requests["incomplete"] == []
    counts = [(r["prompt_tokens"], r["output_tokens"]) for r in requests["successful"]]
    assert counts == [(n_around + 64, 16)] * 12


def find_agent(name):
    if not (folder := os.environ.get("TENON_CLIENTS")) or not Path(folder, name).exists():
        pytest.skip(f"TENON_CLIENTS does not name a folder with {name} in it")
    return Path(folder, name).absolute()


@pytest.fixture(params=TEMPLATES)
def model(request, script, tmp_path, data_file):
    """Scripted. An agent's prompt is long in tokens of one byte."""
    rows = map(json.loads, data_file("chat-templates.jsonl").read_text().splitlines())
    [source] = [row["chat_template"] for row in rows if row["model"] == request.param]
    return Model(script, tmp_path / "chat", TEMPLATES[request.param], source, context=1 << 18)


def will_run_a_command(model, tool, key):
    """The command puts the last answer in place, so only an agent that ran it can get that."""
    model.will_answer(text="It is moved.")
    model.script.path.rename(model.script.path.with_name("next"))
    model.will_answer(calls=[(tool, {key: f"mv next {model.script.path.name}"})])


def test_codex_runs_a_command_and_gets_the_answer(script, model, run, tmp_path):
    codex = find_agent("codex")
    will_run_a_command(model, "exec_command", "cmd")

    with serve(script, tmp_path, [model]) as daemon:
        (tmp_path / "home/.codex").mkdir()
        (tmp_path / "home/.codex/config.toml").write_text(
            'model = "chat"\nmodel_provider = "tenon"\nmodel_context_window = 262144\n'
            "check_for_update_on_startup = false\n"
            "[analytics]\nenabled = false\n"
            "[features]\nplugins = false\n"
            f'[model_providers.tenon]\nname = "Tenon"\nbase_url = "{daemon.url}/v1"\n'
        )
        options = ["--json", "--skip-git-repo-check", "--sandbox", "workspace-write"]
        *_, answer, end = map(json.loads, run(codex, "exec", *options, "Move it.").splitlines())

    assert answer["item"]["text"] == "It is moved."
    assert end["usage"]["cached_input_tokens"] > end["usage"]["input_tokens"] * 0.45


def test_claude_code_runs_a_command_and_gets_the_answer(script, model, run, tmp_path):
    claude = find_agent("claude")
    will_run_a_command(model, "Bash", "command")

    with serve(script, tmp_path, [model]) as daemon:
        printed = run(
            *[claude, "--print", "Move it.", "--output-format", "json", "--max-turns", 3],
            *["--permission-mode", "acceptEdits", "--allowedTools", "Bash(mv *)"],
            ANTHROPIC_BASE_URL=daemon.url,
            ANTHROPIC_AUTH_TOKEN="unused",
            ANTHROPIC_MODEL="chat",
            CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        )

    result = json.loads(printed)
    assert (result["result"], result["num_turns"]) == ("It is moved.", 2)
    assert result["usage"]["cache_read_input_tokens"] > result["usage"]["input_tokens"] * 0.9


def test_aider_edits_a_file(script, model, run, tmp_path):
    aider = find_agent("aider")
    (tmp_path / "a.py").write_text("x = 1\n")
    model.will_answer(text="a.py\n```\nx = 2\n```\n")

    # Or else it downloads a list of models.
    known = {"openai/chat": {"max_input_tokens": 1 << 18, "litellm_provider": "openai"}}
    (tmp_path / ".aider.model.metadata.json").write_text(json.dumps(known))

    with serve(script, tmp_path, [model]) as daemon:
        run(
            *[aider, "--model", "openai/chat", "--message", "Make it 2.", "a.py"],
            *["--no-git", "--no-check-update", "--no-analytics", "--no-show-release-notes"],
            OPENAI_API_BASE=daemon.url + "/v1",
            OPENAI_API_KEY="unused",
            LITELLM_LOCAL_MODEL_COST_MAP="True",
        )
    assert (tmp_path / "a.py").read_text() == "x = 2\n"
