"""The pages, against each other and the program, and the quickstart's handling of packages."""

import os
import re
import subprocess
import textwrap

import pytest

from support.system import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def prose(page):
    return FENCE.sub("", page.read_text())


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link within the tree."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        yield (page.parent / path).resolve() if path else page, anchor


def test_every_link_leads_to_a_file_and_a_heading():
    broken = [
        f"{page.name}: {file.name}#{anchor}"
        for page in PAGES
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def settings_examples():
    for page in PAGES:
        blocks = [text for language, text in FENCE.findall(page.read_text()) if language == "yaml"]
        for i, text in enumerate(blocks):
            if not text.startswith("triggers:"):  # KEDA's
                yield pytest.param(textwrap.dedent(text), id=f"{page.stem}-{i}")


@pytest.mark.parametrize("text", list(settings_examples()))
def test_the_examples_of_settings_are_taken(cli, tmp_path, request, text):
    """With the files that they name, and a model that is not downloaded and so is passed over."""
    if "kv_events" in text:
        request.getfixturevalue("need_zeromq")

    for name in "app.key", "operator.key", "cluster-secret":
        (tmp_path / name).write_text(name * 4)
    (tmp_path / "srv/lora/sql").mkdir(parents=True)
    (tmp_path / "srv/lora/legal.gguf").touch()

    text = re.sub(r" /(etc/tenon/|(?=srv|var|opt))", " ./", text)
    if text.startswith("drafters:"):
        text = f"models:\n- source: MODEL\n{textwrap.indent(text, '  ')}"
    elif "models:" not in text:
        text += "models: [MODEL]\n"
    (tmp_path / "tenon.yaml").write_text(re.sub(r"MODEL|\./(\w+)\.gguf", r"some/model\1", text))

    # A planner's file is not a daemon's. `replay` reads it as `plan` does, and calls no worker.
    command = ["replay", "-"] if "fleet:" in text else ["check"]
    trace = b'{"timestamp": 0, "input_length": 9, "output_length": 1, "hash_ids": [0]}'

    done = cli(*command, "-c", tmp_path / "tenon.yaml", stdin=trace, env={"HF_HOME": str(tmp_path)})
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(("missing", "goes_on"), [("libzmq3-dev", True), ("libyaml-dev", False)])
def test_the_quickstart_stops_only_for_a_package_that_it_needs(tmp_path, missing, goes_on):
    for program in "apt-get", "sudo":
        (tmp_path / program).symlink_to("/bin/false")
    script = f"""
        source "$0"; is_debian() {{ true; }}; have() {{ [[ $1 != {missing} ]]; }}
        install_build_packages; echo building
    """
    done = subprocess.run(
        ["bash", "-ec", script, ROOT / "contrib/common.sh"],
        env={"PATH": f"{tmp_path}:{os.environ['PATH']}"},
        capture_output=True,
        text=True,
    )
    assert missing in done.stderr
    assert (done.stdout == "building\n") == goes_on
