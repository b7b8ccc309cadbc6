"""A model's files that are overwritten in place while it is served."""

import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from api_client import CHAT, COMPLETIONS, post, user
from lifecycle import CONTEXT, SHORT, SLOW, varied_requests

from support.adapters import answer, write_peft
from support.random_models import write_gguf

DAMAGES = [
    lambda data: random.Random(0).randbytes(len(data)),
    lambda data: data[: len(data) // 2],
    lambda data: b"",
]


def contents(*paths):
    files = [file for path in paths for file in (path.iterdir() if path.is_dir() else [path])]
    return {file: file.read_bytes() for file in files}


def overwrite(originals, damage=lambda data: data):
    """Each file keeps its inode, as under cp."""
    for file, data in originals.items():
        file.write_bytes(damage(data))


@pytest.mark.parametrize("form", ["folder", "gguf"])
def test_streams_and_new_requests_go_on_from_memory(site, form):
    source = site.model
    if form == "gguf":
        path = site.folder / "m.gguf"
        source = write_gguf("llama", path, "Q8_0", max_position_embeddings=CONTEXT)

    template = site.folder / "template.jinja"
    template.write_text("{{ messages[0].content }}")
    adapter = write_peft("llama", site.folder / "adapter")
    draft = shutil.copytree(site.model, site.folder / "draft")
    originals = contents(source, template, adapter, draft)

    model = {"source": source, "chat_template": template, "draft_control": False}
    model |= {"drafters": [{"plugin": "model", "source": draft}], "draft_tokens": 1}
    model |= {"adapters": [{"name": "a", "source": adapter}]}

    def answers():
        chat = post(daemon, CHAT, messages=user("Hello"), **SHORT)["choices"]
        return chat, answer(daemon), answer(daemon, adapter="a")

    with site.serve(model) as daemon:
        expected, engines = answers(), daemon.engines
        site.trouble("delay=3")
        readers = site.stream(varied_requests(2))

        for damage in DAMAGES:
            overwrite(originals, damage)
            assert site.reload(model) == {"m": "kept"}
            assert answers() == expected
            site.see_progress(readers)

        results = site.finish(readers)
        assert (daemon.engines, site.status()["degraded"]) == (engines, None)

    overwrite(originals)
    assert results == site.undisturbed(readers, source)


def test_an_engine_that_is_lost_meanwhile_fails_only_its_model_and_only_so_long(site):
    other = shutil.copytree(site.model, site.folder / "other")
    originals = contents(site.model / "model.safetensors")

    with site.serve({}, {"name": "other", "source": other}) as daemon:
        expected = answer(daemon, model="m")
        site.trouble(SLOW)
        victim, bystander = site.stream(
            [SHORT | {"model": m, "max_tokens": 400} for m in ("m", "other")]
        )

        overwrite(originals, DAMAGES[1])
        site.signal_engine()
        assert "cut short" in victim.failure()
        assert daemon.request(COMPLETIONS, SHORT | {"model": "m"})[0] == 503
        assert daemon.request("/health")[0] == 200
        assert site.finish([bystander]) == site.undisturbed([bystander], other)

        overwrite(originals)
        assert site.admin("models/m/load")["state"] == "ready"
        assert answer(daemon, model="m") == expected


def test_a_file_that_changes_under_a_reload_leaves_the_old_engine_serving(site):
    originals = contents(site.model / "model.safetensors")

    with site.serve() as daemon, ThreadPoolExecutor(1) as pool:
        expected = answer(daemon)
        site.trouble("hold_load")
        site.configure({"threads": 2})
        refusal = pool.submit(site.refused_reload)
        daemon.wait_until(lambda: len(site.find("runtime_initialized")) == 2)

        overwrite(originals, DAMAGES[0])
        site.trouble()
        assert "changed while it was being read" in refusal.result()
        assert answer(daemon) == expected
