"""The examples, built outside the tree from an installed prefix, with only cc and pkg-config."""

import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from generating import GREEDY, generate, refusal

from support.daemon import Daemon
from support.random_models import write_folder

ROOT = Path(__file__).resolve().parents[2]
NAMES = ["plain", "sentences", "digits", "again", "steady"]


def shell(command, cwd, **variables):
    done = subprocess.run(
        command, shell=True, cwd=cwd, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tenon, tmp_path_factory):
    """test_install.py starts from the source archive. This installs what is built already."""
    if not (tenon.parent / "Makefile").exists():
        pytest.skip("TENON is not in a build folder")
    prefix = tmp_path_factory.mktemp("prefix")
    shell(f"make install-am -o Makefile prefix={prefix}", tenon.parent)
    return prefix


@pytest.fixture(scope="module")
def folder(prefix, tmp_path_factory):
    """Each is built by the command in its own opening comment."""
    folder = tmp_path_factory.mktemp("examples")
    for name in NAMES:
        source = (prefix / f"share/doc/tenon/examples/{name}.c").read_text()
        (folder / f"{name}.c").write_text(source)
        command = re.search(r"^ \*     (cc .*)$", source, re.MULTILINE)[1]
        strictly = " -Wall -Wextra -Werror -std=c11"
        shell(command + strictly, folder, PKG_CONFIG_LIBDIR=str(prefix / "lib/pkgconfig"))
    return folder


@pytest.fixture(scope="module")
def daemon(prefix, folder, small_model):
    """The backend and the three strategies at once."""
    with Daemon(
        prefix / "bin/tenon",
        small_model,
        plugin_path=folder,
        backend="plain",
        processors="[{plugin: sentences}, {plugin: digits}]",
        drafters="[{plugin: again, reach: 50}]",
        draft_control="false",
    ) as daemon:
        yield daemon


def test_pkg_config_names_the_folder_that_tenon_searches(prefix):
    command = "pkg-config --variable=plugindir tenon"
    plugindir = shell(command, "/", PKG_CONFIG_LIBDIR=str(prefix / "lib/pkgconfig")).strip()
    entries = json.loads(shell("bin/tenon plugins --json", prefix))
    assert {str(Path(entry["path"]).parent) for entry in entries} == {plugindir}


@pytest.mark.parametrize("name", NAMES)
def test_each_passes_verification(prefix, folder, name):
    report = shell(f"{prefix}/bin/tenon plugins verify {name}.so", folder)
    assert int(re.search(r"(\d+) passed, 0 failed", report)[1]) >= {"plain": 30, "steady": 5}.get(
        name, 8
    )
    if name == "plain":
        verdicts = re.findall(r"^(\w+) .*(?:expert|state:)", report, re.MULTILINE)
        assert len(verdicts) > 20 and set(verdicts) == {"skipped"}


@pytest.mark.parametrize(
    ("right", "wrong", "check"),
    [
        ("x[a] * sinf(angle) + x[b]", "x[a] * sinf(angle) - x[b]", "rope turns"),
        (
            "sequence->position + row,",
            "sequence->position + row + (s > 0),",
            "no manner of running",
        ),
        ("tenon_understood(from->attributes, size) &&", "", "what it cannot know is refused"),
        (
            "!TENON_UNDERSTOOD(batch, struct tenon_batch, inputs)",
            "0",
            "what it cannot know is refused",
        ),
        (
            "!TENON_UNDERSTOOD(batch, struct tenon_batch, inputs)",
            "batch->size != TENON_BATCH_SIZE",
            "the larger structs",
        ),
        ("memmove(to, from,", "abort(), memmove(to, from,", "pages carry"),
    ],
)
def test_a_fault_in_a_backend_is_found(cli, tmp_path, right, wrong, check):
    source = (ROOT / "contrib/examples/plain.c").read_text()
    assert right in source
    (tmp_path / "plain.c").write_text(source.replace(right, wrong))
    shell(f"cc -shared -fPIC -I{ROOT}/core/include plain.c -o plain.so -lm", tmp_path)

    done = cli("plugins", "verify", tmp_path / "plain.so", "--only", check)
    finding = "lives through the checks: .*SIGABRT" if "abort" in wrong else check
    assert done.returncode == 1 and re.search(f"FAILED +{finding}", done.stdout.decode())


@pytest.mark.parametrize("what", ["program", "batch"])
def test_a_backend_that_refuses_everything_does_not_pass(cli, tmp_path, what):
    source = (ROOT / "contrib/examples/plain.c").read_text()
    refusal = f'return refuse(err, TENON_EUNSUPPORTED, "plain does not understand this {what}");'
    (tmp_path / "plain.c").write_text(source.replace(refusal, "{} " + refusal))
    shell(f"cc -shared -fPIC -I{ROOT}/core/include plain.c -o plain.so -lm", tmp_path)

    done = cli("plugins", "verify", tmp_path / "plain.so")
    assert done.returncode == 1 and b"FAILED  it computes something" in done.stdout, done.stdout


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_the_backend_computes_what_the_cpu_backend_does(prefix, folder, tmp_path, name):
    model = write_folder(name, tmp_path)
    request = {"prompt": list(range(60, 100)), "echo": True, "logprobs": 1, "max_tokens": 0}
    logprobs = {}

    for backend in ("plain", "cpu"):
        settings = {"backend": backend, "plugin_path": folder, "quantize": "none", "threads": 1}
        with Daemon(prefix / "bin/tenon", model, **settings) as daemon:
            logprobs[backend] = daemon.complete(**request)["choices"][0]["logprobs"]

    ours, theirs = (logprobs[backend]["token_logprobs"][1:] for backend in ("plain", "cpu"))
    assert ours == pytest.approx(theirs, abs=0.02)


def test_the_processor_ends_the_output(daemon):
    fields = {"allowed_token_ids": list(b"ab."), "temperature": 5, "seed": 1, "max_tokens": 100}
    free = generate(daemon, **fields)["text"]
    choice = generate(daemon, **fields, max_sentences=2)

    assert choice["text"] == re.match(r"([ab]*\.){2}", free)[0] != free
    assert choice["finish_reason"] == "stop"
    assert "`max_sentences`" in refusal(daemon, max_sentences="two")


def test_the_grammar_constrains_the_output(daemon):
    choice = generate(daemon, digits=6, temperature=1, seed=1)
    assert re.fullmatch("[0-9]{6}", choice["text"]) and choice["finish_reason"] == "stop"
    assert "`digits`" in refusal(daemon, digits=0)


def test_the_drafter_s_guesses_are_kept(daemon):
    reply = daemon.complete(**GREEDY | {"logit_bias": {"97": 100}, "max_tokens": 40})
    assert reply["choices"][0]["text"] == "a" * 40
    assert reply["usage"]["completion_tokens_details"]["accepted_prediction_tokens"] > 0


def test_the_guide_leads_to_a_plugin_that_works(prefix, small_model, tmp_path, monkeypatch):
    guide = (ROOT / "docs/writing-a-plugin.md").read_text()
    source, build, serve, _ = re.findall(r"^```\w+\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)
    (tmp_path / "avoid.c").write_text(source)
    variables = {
        "PATH": f"{prefix}/bin:{os.environ['PATH']}",
        "PKG_CONFIG_LIBDIR": str(prefix / "lib/pkgconfig"),
    }
    assert "0 failed, 0 skipped" in shell(f"set -e\n{build}", tmp_path, **variables)

    monkeypatch.chdir(tmp_path)
    with Daemon(prefix / "bin/tenon", small_model, *shlex.split(serve)[3:]) as daemon:
        fields = {"logit_bias": {"101": 100, "102": 50}, "max_tokens": 3}
        assert generate(daemon, **fields)["text"] == "eee"
        assert generate(daemon, **fields, avoid="e")["text"] == "fff"
        assert "`avoid`" in refusal(daemon, avoid="ef")


def test_the_planner_sizes_a_fleet(prefix, folder):
    """Three requests a second, so the eight workers become three at the first tick."""
    request = {"input_length": 100, "output_length": 10}
    lines = [json.dumps(request | {"timestamp": i * 333, "hash_ids": [i]}) for i in range(120)]
    (folder / "trace.jsonl").write_text("\n".join(lines))

    options = "--json --set plugin_path=. --set planner=steady --set workers=8"
    report = json.loads(shell(f"{prefix}/bin/tenon replay trace.jsonl {options}", folder))
    expected = 8 * 10 + 3 * (report["duration_ms"] / 1000 - 10)

    assert report["completed_requests"] == 120
    assert report["decode_worker_seconds"] == pytest.approx(expected, abs=0.5)
