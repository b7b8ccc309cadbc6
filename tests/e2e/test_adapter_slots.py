"""Adapters in a running daemon: choosing them, their slots, and the commands."""

import json
import os
import shutil
import signal
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from lifecycle import change_weights

from support.adapters import PROMPT, answer, command, slot_table, steady_traffic, write_peft
from support.daemon import OPENER, Daemon
from support.observe import Metrics

RECIPES = {"a": {}, "b": {"r": 20}, "c": {"target_modules": ["v_proj", "lm_head"]}, "d": {}}


def write(folder, content):
    return write_peft("llama", folder, seed=content, **RECIPES[content])


@pytest.fixture(scope="module")
def cold(tenon, small_model, tmp_path_factory):
    """Asks under some content, or "" for none: alone, and with no cache."""
    folder = tmp_path_factory.mktemp("cold")
    adapters = [{"name": name, "source": str(write(folder / name, name))} for name in RECIPES]
    settings = {"adapters": json.dumps(adapters), "prefix_cache": "false", "drafters": "[]"}

    with Daemon(tenon, small_model, threads=1, **settings) as daemon:
        assert len({str(answer(daemon, adapter=name)) for name in ["", *RECIPES]}) == 5
        yield lambda content, **fields: answer(daemon, adapter=content, **fields)


class Site:
    """A configuration with the adapters a, b and c. d lies only in its adapter_dir."""

    def __init__(self, tenon, model, folder):
        self.tenon = tenon
        self.folder = folder / "adapters"
        self.file = folder / "tenon.yaml"
        for name in RECIPES:
            write(self.folder / name, name)

        adapters = [{"name": name, "source": str(self.folder / name)} for name in "abc"]
        self.model = {"name": "base", "source": str(model), "threads": 1, "adapters": adapters}
        self.model["adapter_dir"] = str(self.folder)

    def configure(self, **changes):
        self.model |= changes
        self.file.write_text(json.dumps({"models": [self.model]}))

    def serve(self, **changes):
        self.configure(**changes)
        return Daemon(self.tenon, "-c", self.file)

    def reload(self, daemon, **changes):
        self.configure(**changes)
        status, reply = daemon.request("/admin/reload", {})
        assert status == 200, reply


@pytest.fixture
def site(tenon, small_model, tmp_path):
    return Site(tenon, small_model, tmp_path)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def empty(folder):
    """The folder stays, since a reload refuses a source that is not there."""
    shutil.rmtree(folder)
    folder.mkdir()


def resident(daemon):
    return {slot["slot"]: slot["name"] for slot in slot_table(daemon)["slots"]}


def wait_for_slot(daemon, **wanted):
    daemon.wait_until(lambda: any(wanted.items() <= s.items() for s in slot_table(daemon)["slots"]))


@contextmanager
def engine_paused(daemon):
    (engine,) = daemon.engines
    os.kill(engine, signal.SIGSTOP)
    try:
        yield engine
    finally:
        if engine in daemon.engines:
            os.kill(engine, signal.SIGCONT)


def test_a_request_picks_by_model_or_adapter_or_gets_the_active_one(site, cold):
    with site.serve() as daemon:
        assert answer(daemon) == cold("")
        assert answer(daemon, model="a") == cold("a")
        assert answer(daemon, model="base", adapter="b") == cold("b")
        assert slot_table(daemon)["active"] is None

        assert command(daemon, "activate", name="b") == {"active": "b"}
        assert answer(daemon, model="base") == cold("b")
        assert answer(daemon, model="a") == cold("a")
        assert answer(daemon, adapter="") == cold("")

        assert command(daemon, "activate", name="") == {"active": None}
        assert answer(daemon) == cold("")

        listed = daemon.request("/v1/models")[1]["data"]
        assert [entry["id"] for entry in listed] == ["base", "a", "b", "c"]
        assert daemon.request("/v1/completions", {"prompt": "x", "adapter": "d"})[0] == 404
        assert daemon.request("/v1/models/b")[1]["parent"] == "base"
        assert daemon.complete(model="a", prompt="x", max_tokens=1)["model"] == "a"

        for fields in {"model": "a", "adapter": "b"}, {"adapter": "a\0b"}, {"adapter": 1}:
            status, reply = daemon.request("/v1/completions", {"prompt": "x"} | fields)
            assert (status, reply["error"]["param"]) == (400, "adapter")


def test_among_several_models_an_adapter_names_its_own(tenon, site, cold):
    other = site.model | {"name": "other", "adapters": [], "load": "demand"}
    site.file.write_text(json.dumps({"models": [other, site.model]}))

    with Daemon(tenon, "-c", site.file) as daemon:
        assert answer(daemon, model="a") == cold("a")
        assert len(daemon.engines) == 1

        command(daemon, "promote", model="other", name="a", source="d")
        assert answer(daemon, model="other", adapter="a") == cold("d")
        assert answer(daemon, model="base", adapter="a") == cold("a")
        status, reply = daemon.request("/v1/completions", {"prompt": "x", "model": "a"})
        assert (status, "several models" in reply["error"]["message"]) == (400, True)


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
def test_every_format_takes_an_adapter(site, path):
    turns = [{"role": "user", "content": "Hello"}]
    body = {"messages": turns, "max_tokens": 16}
    if path == "/v1/responses":
        body = {"input": turns, "max_output_tokens": 16}

    def text(model):
        reply = daemon.request(path, body | {"model": model, "temperature": 0})[1]
        assert reply["model"] == model
        return reply.get("choices") or reply.get("content") or reply["output"][0]["content"]

    with site.serve() as daemon:
        assert text("a") == text("a") != text("base")


@pytest.mark.parametrize("n_slots", [8, 1])
def test_a_mixed_batch_equals_each_request_alone(site, cold, pool, n_slots):
    asked = [
        {"adapter": name, "prompt": PROMPT[: 9 + 5 * i], "max_tokens": 30}
        for i, name in enumerate(["a", "b", "", "c", "a", "a", "", "b", "c", "b"])
    ]
    with site.serve(adapter_slots=n_slots, threads=2, step_tokens=48) as daemon:
        for name in "cba":
            answer(daemon, adapter=name, prompt=[1])

        with engine_paused(daemon):
            replies = [pool.submit(answer, daemon, **fields) for fields in asked]
            if n_slots > 1:
                for name, count in ("a", 3), ("b", 3), ("c", 2):
                    wait_for_slot(daemon, name=name, requests=count)

        for fields, reply in zip(asked, replies, strict=True):
            assert reply.result() == cold(fields.pop("adapter"), **fields)


def test_the_cache_follows_the_content_and_not_the_name(site, cold):
    def cached_tokens(name):
        usage = daemon.complete(prompt=PROMPT, max_tokens=1, adapter=name)["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    with site.serve() as daemon:
        assert answer(daemon) == cold("")
        assert answer(daemon, adapter="a") == cold("a")
        assert answer(daemon, adapter="b") == cold("b")
        assert cached_tokens("b") > 0

        write(site.folder / "b", "d")
        assert answer(daemon, adapter="b") == cold("b")
        command(daemon, "load", name="b", slot=1)
        assert answer(daemon, adapter="b") == cold("d")

        command(daemon, "load", name="again", source="a", slot=5)
        assert cached_tokens("again") > 0


def test_promotion_takes_a_free_slot_and_then_the_least_recently_used(site, cold):
    def promote(name):
        reply = command(daemon, "promote", name=name)
        return reply["slot"], reply["evicted"]

    with site.serve(adapter_slots=2) as daemon:
        assert promote("a") == (0, None)
        assert promote("b") == (1, None)
        assert promote("a") == (0, None)
        assert promote("d") == (1, "b")

        # The active adapter is evicted, and comes back as it was.
        shutil.rmtree(site.folder / "d")
        assert answer(daemon, adapter="b") == cold("b")
        assert answer(daemon, adapter="c") == cold("c")
        assert resident(daemon) == {0: "b", 1: "c"}

        counts = ["adapters_resident", "adapter_loads_total", "adapter_evictions_total"]
        assert [Metrics(daemon.url).value(f"tenon_{name}") for name in counts] == [2, 5, 3]
        assert answer(daemon) == cold("d")


@pytest.mark.parametrize("succeeds", [True, False])
def test_a_load_waits_for_its_slot_to_drain_and_later_requests_wait_for_it(
    site, cold, pool, succeeds
):
    write_peft("llama-odd-widths", site.folder / "misfit")
    body = {"name": "a", "slot": 0, "source": "d" if succeeds else "misfit"}

    with site.serve(adapter_slots=1) as daemon:
        command(daemon, "promote", name="a")
        with engine_paused(daemon):
            before = pool.submit(answer, daemon, 200)
            wait_for_slot(daemon, requests=1)
            load = pool.submit(daemon.request, "/admin/adapters/load", body)
            wait_for_slot(daemon, draining=True)
            after = pool.submit(answer, daemon)
            daemon.wait_until(lambda: slot_table(daemon)["waiting"] == 1)

        assert before.result() == cold("a", max_tokens=200)
        assert load.result()[0] == (200 if succeeds else 400)
        assert after.result() == cold("d" if succeeds else "a")


def test_a_command_whose_client_leaves_gives_up_its_claim(site, cold, pool):
    body = json.dumps({"name": "b", "slot": 0})
    head = f"POST /admin/adapters/load HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}"

    with site.serve() as daemon:
        command(daemon, "promote", name="a")
        with engine_paused(daemon):
            running = pool.submit(answer, daemon)
            wait_for_slot(daemon, requests=1)
            with socket.create_connection(("127.0.0.1", urlsplit(daemon.url).port)) as client:
                client.sendall(f"{head}\r\nContent-Type: application/json\r\n\r\n{body}".encode())
                wait_for_slot(daemon, draining=True)
            wait_for_slot(daemon, draining=False)

        assert running.result() == cold("a")
        assert resident(daemon) == {0: "a"}


def test_commands_get_through_steady_traffic(site, cold):
    with site.serve(adapter_slots=2) as daemon:
        command(daemon, "promote", name="a")
        with steady_traffic(daemon, ["a", "a", "a", "b", "b", "b", None]) as answers:
            for slot in [0, 1] * 3:
                assert command(daemon, "load", name="c", slot=slot)["slot"] == slot
                command(daemon, "promote", name="d")
                assert answer(daemon) == cold("d")

                # Only what is resident can be activated, and `a` soon is again.
                body = {"name": "a"}
                daemon.wait_until(
                    lambda b=body: daemon.request("/admin/adapters/activate", b)[0] == 200
                )
                assert answer(daemon) == cold("a")

    allowed = {"a": [cold("a")], "b": [cold("b")], None: [cold("a"), cold("d")]}
    assert all(reply in allowed[name] for name, reply in answers)


def test_a_refused_command_changes_nothing(site, cold, tmp_path):
    outside = write(tmp_path / "outside", "d")
    write_peft("llama-odd-widths", site.folder / "misfit")
    refusals = [
        ("load", {"name": "a", "slot": 0, "source": "misfit"}, 400, "another model"),
        ("promote", {"name": "misfit"}, 400, "another model"),
        ("promote", {"name": "absent"}, 404, "absent"),
        ("promote", {"name": "d", "digest": "0" * 32}, 400, "its digest is"),
        ("load", {"name": "d", "slot": 1}, 400, "no slot 1"),
        ("load", {"name": "d"}, 400, "slot"),
        ("promote", {"name": "d", "path": "d"}, 400, "path"),
        ("promote", {"name": "x", "source": str(outside)}, 400, "within adapter_dir"),
        ("promote", {"name": "x", "source": "a/../../outside"}, 400, "within adapter_dir"),
        ("promote", {"name": "../outside"}, 400, "letters"),
        ("promote", {"name": "d\0x"}, 400, "NUL"),
        ("promote", {"name": "base", "source": "d"}, 400, "that of a model"),
        ("activate", {"name": "b"}, 400, "in no slot"),
        ("activate", {"name": "d"}, 404, "no adapter"),
    ]

    with site.serve(adapter_slots=1) as daemon:
        command(daemon, "promote", name="a")
        before = slot_table(daemon)
        for verb, body, wanted_status, cause in refusals:
            status, reply = daemon.request(f"/admin/adapters/{verb}", body)
            assert (status, cause in reply["error"]["message"]) == (wanted_status, True), reply

        empty(site.folder / "b")
        status, reply = daemon.request("/v1/completions", {"prompt": "x", "adapter": "b"})
        assert status == 503
        assert "`b` cannot be loaded" in reply["error"]["message"]

        assert slot_table(daemon) == before
        assert answer(daemon) == cold("a")

        del site.model["adapter_dir"]
        site.reload(daemon)
        status, reply = daemon.request("/admin/adapters/promote", {"name": "x", "source": "d"})
        assert (status, "adapter_dir" in reply["error"]["message"]) == (400, True)


def stream_killing_engine(daemon, name, max_tokens):
    body = {"prompt": PROMPT, "max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
    body |= {"adapter": name, "logprobs": 1, "stream": True}
    request = urllib.request.Request(
        daemon.url + "/v1/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    tokens, logprobs = [], []

    with OPENER.open(request, timeout=120) as reply:
        chunks = (json.loads(line[6:]) for line in reply if line.startswith(b"data: {"))
        for i, chunk in enumerate(chunks):
            tokens += chunk["choices"][0]["logprobs"]["tokens"]
            logprobs += chunk["choices"][0]["logprobs"]["token_logprobs"]
            if i == 1:
                os.kill(daemon.engines[0], signal.SIGKILL)
    return tokens, logprobs


def test_a_new_engine_gets_the_same_content_though_the_files_have_changed(site, cold, pool):
    with site.serve() as daemon:
        command(daemon, "load", name="b", slot=3)
        command(daemon, "promote", name="a")
        write(site.folder / "a", "d")
        shutil.rmtree(site.folder / "b")

        with engine_paused(daemon) as engine:
            replies = {name: pool.submit(answer, daemon, adapter=name) for name in "abc"}
            wait_for_slot(daemon, name="a", requests=1)
            wait_for_slot(daemon, name="b", requests=1)
            os.kill(engine, signal.SIGKILL)
            daemon.wait_until(lambda: engine not in daemon.engines)

        assert all(reply.result() == cold(name) for name, reply in replies.items())
        assert stream_killing_engine(daemon, "b", 900) == cold("b", max_tokens=900)
        assert resident(daemon) == {0: "a", 1: "c", 3: "b"}


def test_a_reload_to_fewer_slots_keeps_each_request_on_its_content(site, cold):
    with site.serve() as daemon:
        command(daemon, "load", name="b", slot=7)
        command(daemon, "activate", name="b")
        empty(site.folder / "b")

        with steady_traffic(daemon, ["a", "a", "b", "b"]) as answers:
            site.reload(daemon, adapter_slots=1)
            daemon.wait_until(lambda: resident(daemon).keys() == {0})
            assert answer(daemon) == cold("b")

    expected = {name: cold(name) for name in "ab"}
    assert all(reply == expected[name] for name, reply in answers)


def test_a_reload_applies_changes_to_the_list_of_adapters(site, cold):
    with site.serve() as daemon:
        assert [answer(daemon, adapter=name) for name in "ab"] == [cold("a"), cold("b")]
        engines = daemon.engines

        site.reload(
            daemon, adapters=[{"name": "a", "source": str(site.folder / "d"), "active": True}]
        )
        assert answer(daemon) == cold("d")
        assert daemon.request("/v1/completions", {"prompt": "x", "adapter": "b"})[0] == 404
        assert daemon.engines == engines


def test_adapters_outlast_an_unloaded_model(site, cold):
    with site.serve(load="demand") as daemon:
        command(daemon, "promote", name="d")
        shutil.rmtree(site.folder / "d")
        assert daemon.request("/admin/models/base/unload", {})[0] == 200
        daemon.wait_until(lambda: not daemon.engines)
        assert answer(daemon) == cold("d")


@pytest.mark.parametrize("end", ["forced unload", "failure"])
def test_a_command_ends_when_no_engine_is_coming(site, small_model, tmp_path, cold, pool, end):
    model = shutil.copytree(small_model, tmp_path / "model")

    with site.serve(source=str(model)) as daemon:
        command(daemon, "promote", name="a")
        with engine_paused(daemon) as engine:
            load = pool.submit(daemon.request, "/admin/adapters/load", {"name": "b", "slot": 0})
            wait_for_slot(daemon, draining=True)
            if end == "failure":
                model.rename(tmp_path / "away")
            else:
                pool.submit(daemon.request, "/admin/models/base/unload?force=true", {})
                daemon.wait_until(lambda: "forced_unload" in daemon.log)
            os.kill(engine, signal.SIGKILL)
            daemon.wait_until(lambda: engine not in daemon.engines)

        status, reply = load.result(60)
        cause = str(model) if end == "failure" else "was unloaded"
        assert (status, cause in reply["error"]["message"]) == (503, True), reply

        if end == "failure":
            (tmp_path / "away").rename(model)
        assert daemon.request("/admin/models/base/load", {})[0] == 200
        assert answer(daemon) == cold("a")
        assert resident(daemon) == {0: "a"}


def test_an_engine_that_hangs_with_only_an_adapter_to_load_is_replaced(site, cold, pool):
    with site.serve(hang_timeout_ms=1000) as daemon, engine_paused(daemon):
        assert pool.submit(answer, daemon, adapter="a").result(60) == cold("a")
        assert "was silent" in daemon.log


def test_commands_do_not_outlast_weights_that_changed_while_unloaded(site, small_model, tmp_path):
    model = shutil.copytree(small_model, tmp_path / "model")

    with site.serve(source=str(model)) as daemon:
        command(daemon, "promote", name="d")
        assert daemon.request("/admin/models/base/unload", {})[0] == 200
        change_weights(model)

        assert answer(daemon) == answer(daemon, adapter="") != answer(daemon, adapter="a")
        assert (slot_table(daemon)["known"], resident(daemon)) == (["a", "b", "c"], {0: "a"})


def test_a_backend_without_adapters_says_so(script, site):
    site.configure()
    with script.serve("-c", site.file) as daemon:
        status, reply = daemon.request("/admin/adapters/promote", {"name": "a"})
        assert (status, "takes no adapters" in reply["error"]["message"]) == (400, True)
        assert daemon.request("/v1/completions", {"prompt": "x", "model": "a"})[0] == 503
        daemon.complete(prompt="x", max_tokens=1)
