"""Reloading the configuration under live streams."""

import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.error import HTTPError

import pytest
from api_client import CHAT, COMPLETIONS, Connection, user
from lifecycle import SHORT, SLOW, Reader, change_weights, varied_requests

from support.daemon import OPENER

BRIEF = {"max_tokens": 400}


def test_a_reload_that_no_engine_depends_on_keeps_the_engine(site):
    template = site.folder / "template.jinja"
    template.write_text("{{ messages[0].content }}")

    with site.serve() as daemon:
        engines = daemon.engines
        assert site.reload() == {"m": "kept"}

        keys = [{"key": "a-key-for-the-tests", "admin": True}]
        assert site.reload({"chat_template": template}, api_keys=keys) == {"m": "kept"}
        assert daemon.request(COMPLETIONS, SHORT)[0] == 401

        with Connection(daemon.url) as connection:
            body = {"messages": user("z"), "max_tokens": 1}
            reply = connection.request(CHAT, body, headers={"x-api-key": keys[0]["key"]})
            assert reply.json()["usage"]["prompt_tokens"] == 1
        assert daemon.engines == engines


def test_a_reload_that_keeps_the_engine_lets_go_of_files_that_were_replaced(site):
    weights = site.model / "model.safetensors"

    with site.serve() as daemon:
        os.replace(shutil.copy(weights, site.folder), weights)
        assert site.reload() == {"m": "kept"}

        descriptors = Path(f"/proc/{daemon.process.pid}/fd")
        gone = f"{weights} (deleted)"
        daemon.wait_until(lambda: gone not in map(os.readlink, descriptors.iterdir()))


def test_sighup_moves_live_requests_to_an_engine_with_the_new_settings(site):
    site.trouble(SLOW)
    with site.serve() as daemon:
        readers = site.stream(varied_requests(4, **BRIEF))
        (old,) = daemon.engines

        site.configure({"threads": 2, "max_running": 2, "queue": 0, "kv_tokens": 1024})
        daemon.process.send_signal(signal.SIGHUP)
        assert "1024 KV tokens" in site.wait_for("model_capacity_changed")["message"]
        daemon.wait_until(lambda: old not in daemon.engines)

        assert len(site.find("session_closed", reason="moved")) == 4
        assert site.finish(readers) == site.undisturbed(readers)


def test_swapping_to_another_backend_keeps_every_stream_alive(site, script):
    site.add_plugin("scripted.so")
    site.env["TENON_SCRIPT"] = str(script.path)
    script.say(ord("x"), SLOW)
    site.trouble(SLOW)

    with site.serve() as daemon:
        readers = site.stream(varied_requests(8, **BRIEF))
        sent = [list(reader.tokens) for reader in readers]

        site.reload({"backend": "scripted"})
        daemon.wait_until(lambda: all("xxx" in reader.text for reader in readers))
        assert site.status()["backend"]["name"] == "scripted"

        site.reload({"backend": "cpu"})
        results = site.finish(readers)

    for before, (_, tokens, _) in zip(sent, results, strict=True):
        assert (tokens[: len(before)], len(tokens)) == (before, BRIEF["max_tokens"])


def test_a_replaced_plugin_file_is_taken_up(site):
    with site.serve():
        (site.plugins / "troubled.so").unlink()
        site.add_plugin("odd/troubled.so")
        assert site.reload() == {"m": "replaced"}


BAD_MODELS = {
    "unknown key": ([{"thread": 2}], "the nearest is 'threads'"),
    "bad value": ([{"hang_timeout_ms": 5}], "at least 1000"),
    "no such backend": ([{"backend": "absent"}], "no absent.so"),
    "context too long": ([{"context": 1 << 20}], "trained to"),
    "no such processor": ([{"processors": [{"plugin": "absent"}]}], "no absent.so"),
    "renamed, and no such file": ([{"name": "n", "source": "./absent.gguf"}], "absent.gguf"),
    "one of two": ([{"threads": 2}, {"name": "n", "backend": "absent"}], "[n]"),
}


def test_a_bad_file_changes_nothing(site):
    site.trouble(SLOW)
    with site.serve() as daemon:
        readers = site.stream(varied_requests(2))
        engines = daemon.engines

        for models, words in BAD_MODELS.values():
            site.configure(*models, api_keys=[{"key": "a-key-for-the-tests"}])
            assert words in site.refused_reload()
        for text, words in [("models: [", "tenon.yaml:"), ("", "no models")]:
            site.file.write_text(text)
            assert words in site.refused_reload()
        site.file.unlink()
        assert "tenon.yaml" in site.refused_reload()

        daemon.wait_until(lambda: daemon.engines == engines)
        assert site.states() == {"m": "ready"}
        assert not site.find("session_reset")
        assert site.finish(readers) == site.undisturbed(readers)


def test_a_state_dir_that_cannot_be_used_is_refused(site, cli):
    good, link = site.folder / "new" / "state", site.folder / "link"
    link.symlink_to(site.folder / "nowhere")

    with site.serve() as daemon:
        engines = daemon.engines
        for bad in [site.file, site.file / "state", link, link / "state"]:
            site.configure(state_dir=bad)
            assert "state_dir: cannot make files in" in site.refused_reload()
        assert daemon.engines == engines
        assert b"state_dir: cannot make" in cli("check", "-c", site.file, env=site.env).stderr

        site.configure(state_dir=good)
        assert b"state_dir" not in cli("check", "-c", site.file, env=site.env).stderr
        assert not good.parent.exists()
        assert site.reload(state_dir=good) == {"m": "replaced"}
        assert (good / "kv").is_dir() and not list(site.folder.rglob(".tenon-*"))


def test_a_bad_state_dir_that_is_in_force_does_not_block_a_reload(site):
    with site.serve(state_dir=site.file / "state"):
        assert site.reload({"aliases": ["new"]}, state_dir=site.file / "state") == {"m": "kept"}


def test_a_change_of_address_is_refused(site):
    site.configure(listen="127.0.0.1:0", log_format="text")
    command = [site.tenon, "serve", "-c", site.file]

    with subprocess.Popen(command, env=site.env, stderr=subprocess.PIPE, text=True) as process:
        try:
            found = (re.search(r"listening on (\S+)", line) for line in process.stderr)
            url = next(filter(None, found))[1]
            site.configure(listen=f"unix:{site.folder}/socket")
            with pytest.raises(HTTPError) as refusal:
                OPENER.open(f"{url}/admin/reload", b"")
            assert b"needs a restart" in refusal.value.read()
        finally:
            process.terminate()


def test_models_are_added_and_removed_and_the_removed_finish_their_requests(site):
    site.trouble(SLOW)
    with site.serve() as daemon:
        readers = site.stream(varied_requests(2, **BRIEF))
        assert site.reload({"name": "a"}, {"name": "b", "load": "demand"}) == {
            "a": "added",
            "b": "added",
        }
        assert site.states() == {"a": "ready", "b": "unloaded"}
        assert daemon.request(COMPLETIONS, SHORT | {"model": "m"})[0] == 404

        site.see_progress(readers)
        assert site.finish(readers) == site.undisturbed(readers)
        site.wait_for("unload_completed", model="m")
        assert len(daemon.engines) == 1


def test_requests_move_to_a_copy_of_the_same_weights(site):
    site.trouble(SLOW)
    with site.serve():
        readers = site.stream(varied_requests(2, **BRIEF))
        site.reload({"source": shutil.copytree(site.model, site.folder / "copy")})
        assert len(site.find("session_closed", reason="moved")) == 2
        assert site.finish(readers) == site.undisturbed(readers)


def swap_two_tokens(folder):
    path = folder / "tokenizer.json"
    text = path.read_text().replace('"a":', '"@@":').replace('"b":', '"a":')
    path.write_text(text.replace('"@@":', '"b":'))


@pytest.mark.parametrize("change", [change_weights, swap_two_tokens])
def test_requests_finish_on_the_old_engine_when_the_files_hold_something_else(site, change):
    old = shutil.copytree(site.model, site.folder / "old")
    site.trouble(SLOW)

    with site.serve() as daemon:
        earlier = site.stream(varied_requests(2, **BRIEF))
        change(site.model)
        assert site.reload() == {"m": "replaced"}

        later = site.stream(varied_requests(2, **BRIEF))
        site.see_progress(earlier)
        assert len(daemon.engines) == 2

        assert site.finish(earlier) == site.undisturbed(earlier, old)
        assert site.finish(later) == site.undisturbed(later) != site.finish(earlier)
        daemon.wait_until(lambda: len(daemon.engines) == 1)


def test_where_two_engines_do_not_fit_requests_wait_while_it_is_replaced(site):
    site.trouble(SLOW, "room=1")
    with site.serve():
        readers = site.stream(varied_requests(4, **BRIEF))
        assert site.reload({"threads": 2}) == {"m": "replaced"}

        assert site.find("model_load_failed", reason="out_of_memory")
        site.see_progress(readers)
        assert site.finish(readers) == site.undisturbed(readers)


def test_a_replacement_that_fails_goes_back_to_the_old_settings(site):
    site.trouble(SLOW, "room=1")
    with site.serve():
        readers = site.stream(varied_requests(2, **BRIEF))
        site.add_plugin("odd/troubled.so", "full.so")
        (site.plugins / "full.so.troubles").write_text("room=0")

        site.configure({"backend": "full"})
        assert "the device is full" in site.refused_reload()
        assert site.status()["backend"]["name"] == "troubled"
        assert "old settings" in site.status()["degraded"]
        assert site.finish(readers) == site.undisturbed(readers)

        site.reload()
        assert site.status()["degraded"] is None


def test_new_weights_that_do_not_fit_beside_the_old_end_requests_with_the_reason(site):
    other = change_weights(shutil.copytree(site.model, site.folder / "other"))
    site.trouble(SLOW, "room=1")

    with site.serve() as daemon:
        (reader,) = site.stream(varied_requests(1))
        site.reload({"source": other, "unload_grace_ms": 50})
        assert "replaced" in reader.failure()

        later = [Reader(daemon.url, SHORT)]
        assert site.finish(later) == site.undisturbed(later, other)


def test_a_shorter_context_cuts_or_refuses_the_requests_that_move(site):
    site.trouble(SLOW)
    with site.serve():
        short, long = site.stream([{"prompt": [1] * 10}, {"prompt": [1] * 600}])
        site.reload({"context": 512})
        assert "shortened to 512 tokens" in long.failure()
        assert len(site.finish([short])[0][1]) == 502


def test_a_later_reload_takes_the_place_of_one_that_is_under_way(site):
    with site.serve() as daemon, ThreadPoolExecutor() as pool:
        site.trouble("hold_load")
        first = pool.submit(site.reload, {"threads": 2})
        daemon.wait_until(lambda: len(daemon.engines) == 2)
        daemon.complete(**SHORT)

        assert site.reload({"backend": "cpu"}) == first.result() == {"m": "replaced"}
        assert site.status()["backend"]["name"] == "cpu"
        site.wait_for("model_load_cancelled")


def test_a_model_whose_files_are_gone_does_not_block_a_reload(site):
    with site.serve() as daemon:
        shutil.rmtree(site.model)
        assert site.reload({"aliases": ["new"]}) == {"m": "kept"}
        assert daemon.request("/v1/models/new")[0] == 200
        daemon.complete(**SHORT)


def test_a_service_manager_hears_of_each_change_and_of_life(site):
    def next_change():
        while (words := manager.recv(256)).startswith((b"WATCHDOG", b"EXTEND")):
            pass
        return words

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = f"tenon-test-{os.getpid()}"
        manager.bind(f"\0{name}")
        manager.settimeout(120)
        site.env |= {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "600000"}
        site.trouble("hold_load")

        with site.serve(wait=False) as daemon:
            assert manager.recv(256) == b"WATCHDOG=1"
            assert manager.recv(256).startswith(b"EXTEND_TIMEOUT_USEC=")
            site.trouble()
            assert next_change() == b"READY=1"
            assert site.states() == {"m": "ready"}

            for prepare in (lambda: site.configure({"threads": 2}), site.file.unlink):
                prepare()
                daemon.process.send_signal(signal.SIGHUP)
                assert re.fullmatch(rb"RELOADING=1\nMONOTONIC_USEC=\d+", next_change())
                assert next_change() == b"READY=1"

            daemon.process.terminate()
            assert next_change() == b"STOPPING=1"
