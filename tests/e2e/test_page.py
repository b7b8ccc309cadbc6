"""The status page, in headless Chromium. TENON_SCREENSHOTS names a folder for pictures of it."""

import json
import os
import re
import shutil
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from support.daemon import Daemon
from support.system import need_packages

pytestmark = pytest.mark.interop

MARKUP = "<img src=x onerror=\"document.title='ran'\"><script>document.title='ran'</script>&amp;"


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=120_000)
    return expect


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    need_packages("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    """No script may fail, and the policy may have nothing to stop."""
    faults = []

    with browser.new_context(viewport={"width": 1360, "height": 1000}) as context:
        context.set_default_timeout(120_000)
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
        yield page
    assert faults == []


def send(page, prompt, max_tokens):
    page.fill("#prompt", prompt)
    page.fill("#temperature", "0")
    page.fill("#max-tokens", str(max_tokens))
    page.click("#send")


def photograph(page, name):
    if folder := os.environ.get("TENON_SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"), full_page=True)


def test_it_shows_real_models_and_answers(page, expect, tenon, smollm2, gpt2, tmp_path):
    models = [
        {"name": "chat", "source": str(smollm2)},
        {"name": "base", "source": str(gpt2)},
        {"name": "lost", "source": str(tmp_path / "lost.gguf")},
    ]
    (tmp_path / "tenon.yaml").write_text(json.dumps({"models": models}))
    asked = []
    page.on("request", lambda request: asked.append(request.url))

    with Daemon(tenon, "-c", tmp_path / "tenon.yaml", threads=1, kv_tokens=2048) as daemon:
        policy = page.goto(daemon.url).headers["content-security-policy"]
        expect(page.locator("#models .badge")).to_have_text(["ready", "ready", "failed"])
        why = daemon.request("/admin/status")[1]["models"][0]["backend"]["why"]
        expect(page.locator("#models article").first).to_contain_text(why)
        expect(page.locator("#models .note.bad")).to_contain_text("lost.gguf")
        expect(page.locator("#events")).to_contain_text("model_available")

        page.select_option("#model", "base")
        send(page, "One, two, three,", 8)
        expect(page.locator("#answer")).to_contain_text("four")
        expect(page.locator("#outcome")).to_contain_text("8 out")

        page.select_option("#model", "chat")
        send(page, "What is the capital of France? Tell me about it.", 100)
        expect(page.locator("#answer")).to_contain_text("Paris")
        expect(page.locator("#outcome")).to_contain_text("a second")
        expect(page.locator("#plots figure").last.locator("strong")).to_have_text(re.compile("s$"))

        photograph(page, "light")
        page.emulate_media(color_scheme="dark")
        photograph(page, "dark")
        page.set_viewport_size({"width": 390, "height": 800})
        photograph(page, "narrow")
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    expect(page.locator("#link")).to_have_text("no answer")
    assert "default-src 'none'" in policy and "unsafe" not in policy
    assert all(url.startswith(daemon.url) for url in asked)


def test_names_events_and_answers_stay_text(page, expect, script, small_model):
    script.say(*MARKUP.encode())

    with script.serve(small_model, name=MARKUP) as daemon:
        page.goto(daemon.url)
        page.check("#sessions")
        send(page, MARKUP[::-1], len(MARKUP))

        for place in ("#answer", "#models h3", "#model option"):
            expect(page.locator(place)).to_have_text(MARKUP)
        expect(page.locator("#events li", has_text="session_closed")).to_contain_text(MARKUP)

    assert page.locator("main img, main script").count() == 0
    assert page.title() == "Tenon"


def test_it_shows_as_much_as_the_key_allows(page, expect, script, small_model):
    keys = [{"key": "app-secret"}, {"key": "root-secret", "admin": True}]
    script.say(*b"hello")

    def use_key(key):
        page.fill("#key", key)
        page.press("#key", "Enter")

    with script.serve(small_model, api_keys=json.dumps(keys)) as daemon:
        page.goto(daemon.url)
        expect(page.locator("#refusal")).to_contain_text("needs an API key")
        photograph(page, "key")
        use_key("wrong")
        expect(page.locator("#refusal")).to_contain_text("not accepted")

        use_key("app-secret")
        send(page, "Greet me.", 5)
        expect(page.locator("#answer")).to_have_text("hello")
        expect(page.locator("#watch")).to_be_hidden()

        use_key("root-secret")
        expect(page.locator("#events")).to_contain_text("model_available")
        page.click("#forget-key")
        expect(page.locator("#refusal")).to_contain_text("needs an API key")


def test_a_page_from_another_origin_cannot_unload_a_model(page, script, small_model, tmp_path):
    def serve_folder(*arguments):
        return SimpleHTTPRequestHandler(*arguments, directory=tmp_path)

    with (
        script.serve(small_model) as daemon,
        ThreadingHTTPServer(("127.0.0.1", 0), serve_folder) as other,
    ):
        threading.Thread(target=other.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other.server_port}/")
        url = f"{daemon.url}/admin/models/small/unload"

        with page.expect_response(url) as reply:
            page.evaluate("url => fetch(url, {method: 'POST', mode: 'no-cors'}).catch(String)", url)
        assert reply.value.status == 403
        page.close()
        other.shutdown()
