"""`tenon run` and `tenon check`, and the command line itself."""

import os
import pty
import select
import signal
import subprocess

import pytest

from support.random_models import EOS


def scripted_run(script, model, *arguments):
    sets = [word for key, value in script.settings.items() for word in ("--set", f"{key}={value}")]
    return [script.tenon, "run", model, *sets, *arguments]


def read_until(terminal, wanted):
    seen = b""
    while wanted not in seen:
        assert select.select([terminal], [], [], 60)[0], seen
        seen += os.read(terminal, 4096)
    return seen


def test_a_real_model_gives_a_sensible_answer(cli, smollm2):
    done = cli("run", smollm2, "What is the capital of France?", "--seed", 1, "--max-tokens", 30)
    assert (done.returncode, done.stderr) == (0, b"")
    assert b"Paris" in done.stdout


def test_a_chat_remembers_until_it_is_cleared(cli, script, small_model):
    def n_tokens(*turns):
        roles = ["system", "user", "assistant", "user"]
        pairs = zip(roles, turns, strict=False)
        prompt = "".join(f"<|im_start|>{role}\n{text}<|im_end|>\n" for role, text in pairs)
        prompt += "<|im_start|>assistant\n"
        return len(cli("tokenize", small_model, stdin=prompt.encode()).stdout.split())

    script.say(*b"ok", EOS)
    # So that a batch of several rows is a whole prompt.
    plain = ["--set", "prefix_cache=false", "--set", "drafters=[]"]
    command = scripted_run(script, small_model, *plain, "--system", "Be brief")
    typed = b"one\r\n\ntwo\n/clear\nthree\n/exit\nfour\n"
    done = subprocess.run(command, env=script.env, input=typed, capture_output=True)

    assert (done.returncode, done.stdout) == (0, b"ok\nok\nok\n")
    assert [rows for _, rows in script.batches() if rows > 1] == [
        n_tokens("Be brief", "one"),
        n_tokens("Be brief", "one", "ok", "two"),
        n_tokens("Be brief", "three"),
    ]


def test_a_model_with_no_template_continues_the_text(cli, gpt2):
    done = cli("run", gpt2, "-", "--temperature", 0, "--max-tokens", 4, stdin=b"one, two, three,")
    assert done.stdout == b" four, five,\n"


def test_a_seed_fixes_the_answer(cli, small_model):
    def answer(seed):
        options = ["--temperature", 1, "--max-tokens", 20, "--seed", seed]
        return cli("run", small_model, "two", "words", *options).stdout

    assert answer(1) == answer(1) != answer(2)


def test_on_a_terminal_ctrl_c_stops_one_answer_and_escapes_stay_text(script, small_model):
    script.say(*b"\x1b[2Jloop ", "delay=20")
    terminal, far_end = pty.openpty()
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], far_end)

    with subprocess.Popen(scripted_run(script, small_model), env=script.env, **streams) as chat:
        try:
            read_until(terminal, b"> ")
            os.write(terminal, b"hello\n")
            assert b"\x1b" not in read_until(terminal, b"\\x1b[2Jloop")
            chat.send_signal(signal.SIGINT)
            read_until(terminal, b"\n> ")

            script.say(*b"done", EOS)
            os.write(terminal, b"x" * 2000 + b"\n")
            read_until(terminal, b"/clear starts afresh")
            os.write(terminal, b"again\n")
            read_until(terminal, b"done")
            os.write(terminal, b"\x04")
            assert chat.wait(30) == 0
        finally:
            chat.kill()
            os.close(terminal)
            os.close(far_end)


def test_an_empty_prompt_is_not_answered(cli, small_model):
    done = cli("run", small_model, "-", stdin=b"")
    assert (done.returncode, done.stdout) == (1, b"")
    assert b"the prompt is empty" in done.stderr


def test_an_answer_stops_when_it_cannot_be_written(script, small_model):
    script.say(*b"on and ", "delay=20")
    command = scripted_run(script, small_model, "hi")
    with open("/dev/full", "wb") as full:
        done = subprocess.run(command, env=script.env, stdout=full, stderr=subprocess.PIPE)

    assert done.returncode == 1
    assert done.stderr == b"tenon: error: cannot write to standard output\n"
    assert len(script.batches()) < 500  # of about 1,000 that the context has room for


def test_run_does_not_guess_among_several_models(cli, small_model, tmp_path):
    config = tmp_path / "tenon.yaml"
    config.write_text(
        f"models:\n- {{name: a, source: {small_model}}}\n- {{name: b, source: {small_model}}}\n"
    )
    done = cli("run", "-c", config)
    assert done.returncode == 2
    assert b"several models" in done.stderr


def test_a_crash_is_reported_once(script, small_model):
    script.say("crash")
    command = scripted_run(script, small_model, "hi")
    done = subprocess.run(command, env=script.env, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.count("SIGABRT") == 1 and "scripted.so" in done.stderr


def test_check_prints_the_memory_plan(cli, smollm2):
    done = cli("check", smollm2, "--set", "kv_tokens=16384", "--set", "quantize=none")
    assert done.returncode == 0
    assert b"llama, 30 layers, 134.5 million parameters" in done.stdout
    assert b"weights 257 MiB" in done.stdout
    assert b"KV cache up to 360 MiB for 16384 tokens, context 8192" in done.stdout


@pytest.mark.parametrize(
    ("address", "status"),
    [("0.0.0.0:1", 2), ("[::]:1", 2), ("[::1]:1", 0), ("localhost:1", 0), ("unix:/a", 0)],
)
def test_check_refuses_an_open_address_as_serve_would(cli, small_model, address, status):
    command = ["check", small_model, "--set", f"listen={address}"]
    done = cli(*command)
    assert (done.returncode, b"no api_keys" in done.stderr) == (status, status != 0)
    assert cli(*command, "--set", "allow_unauthenticated=true").returncode == 0


def test_check_downloads_nothing(cli, tmp_path):
    env = os.environ | {"HF_HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    done = cli("check", "owner/name", env=env)
    assert done.returncode == 0
    assert b"run tenon pull owner/name" in done.stdout


@pytest.mark.parametrize("command", [["check"], ["serve", "--listen", "127.0.0.1:0"], ["run"]])
def test_a_setting_that_the_model_rules_out_gives_its_line(cli, small_model, tmp_path, command):
    config = tmp_path / "tenon.yaml"
    config.write_text(f"models:\n  - source: {small_model}\n    context: 5000\n")
    done = cli(*command, "-c", config)
    assert done.returncode == 2
    assert b"tenon.yaml:3: context is 5000, but the model was trained to 1024" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "usage: tenon COMMAND"),
        (["serv"], "unknown command serv"),
        (["serve"], "name a MODEL"),
        (["serve", "a", "b"], "unexpected argument b"),
        (["serve", "--port", "1"], "unknown option --port"),
        (["check", "-c"], "-c needs a value"),
        (["check", "-c", "a", "-c", "b"], "only one configuration file"),
        (["plugins", "-x"], "unknown option -x"),
        (["run", "m", "--system", "caf\udce9"], "--system is not UTF-8"),
        (["run", "m", "--temperature", "hot"], "--temperature is a number"),
        (["run", "m", "--seed", "-1"], "--seed is a whole number"),
        (["run", "m", "--max-tokens", "0"], "--max-tokens is a whole number"),
    ],
)
def test_bad_usage_exits_with_2(cli, arguments, words):
    done = cli(*arguments)
    assert (done.returncode, done.stdout) == (2, b"")
    assert words in done.stderr.decode()


@pytest.mark.parametrize("name", ["run", "serve", "check", "pull", "plugins", "tokenize", "render"])
def test_every_command_has_help(cli, name):
    assert f"  {name} ".encode() in cli("--help").stdout
    done = cli(name, "--help")
    assert done.returncode == 0
    assert done.stdout.startswith(f"usage: tenon {name} ".encode())
