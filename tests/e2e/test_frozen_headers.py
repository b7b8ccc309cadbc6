"""The live headers, against those of each release in tests/abi."""

import hashlib
import os
import re
import shutil
import subprocess

import pytest

from support.abi import CHECKSUMS, LIVE, list_checksums, read_headers
from support.system import ROOT

# Each folder that a release froze, with the SHA-256 of its list of checksums. Never change one.
FROZEN = {
    "tests/abi/1.0": "d76f03bb1d775ea8968a105dccb5f8356d246eb0a211cb36dbc0ae0d21190829",
    "tests/formats/1.0": "101ed1fe19ca2cdd1b34473bb29e9ddc69f4ce0200dcf591edb278c26ca184a8",
}
RELEASES = [ROOT / folder for folder in FROZEN if folder.startswith("tests/abi/")]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def check_syntax(include, *arguments, compiler="cc"):
    command = [compiler, "-fsyntax-only", f"-I{include}", *arguments]
    return subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True)


@pytest.mark.parametrize("folder", FROZEN)
def test_what_is_frozen_has_not_changed(folder):
    checksums = (ROOT / folder / CHECKSUMS).read_text()

    assert list_checksums(ROOT / folder) == checksums
    assert hashlib.sha256(checksums.encode()).hexdigest() == FROZEN[folder]


def test_a_build_in_the_source_tree_does_not_count_as_a_change(tmp_path):
    (tmp_path / ".deps").mkdir()
    for name in "pins.c", "pins.o", ".dirstamp", ".deps/pins.Po":
        (tmp_path / name).touch()

    assert list_checksums(tmp_path).split()[1:] == ["pins.c"]


@each_release
def test_the_pins_hold_for_the_frozen_headers_and_the_live_ones(release):
    for include in (release, LIVE):
        done = check_syntax(include, "-std=c11", release / "pins.c")
        assert done.returncode == 0, done.stderr


@each_release
def test_the_pins_leave_nothing_out(release):
    """The fields of each struct fill it with no gap, so none can have been missed."""
    code, pins = read_headers(release).code, (release / "pins.c").read_text()
    ends = {}

    for struct, offset, n_bytes in re.findall(r"^FIELD\((\w+), \w+, (\d+), (\d+)", pins, re.M):
        assert int(offset) == ends.get(struct, 0), struct
        ends[struct] = int(offset) + int(n_bytes)

    assert set(ends) == set(re.findall(r"struct (\w+) \{", code))
    for struct, end in ends.items():
        assert f"AT_LEAST({struct.upper()}_SIZE, {end});" in pins

    guards = set(re.findall(r"#ifndef (\w+)", code))
    unpinned = set(re.findall(r"TENON_\w+", code)) - set(re.findall(r"TENON_\w+", pins)) - guards
    assert unpinned == {"TENON_EXPORT", "TENON_HAS", "TENON_UNDERSTOOD"}


@pytest.mark.parametrize(
    ("header", "right", "wrong", "pin"),
    [
        ("program", "uint32_t n_values;", "uint32_t more[2], n_values;", "tenon_program.n_values"),
        ("program", "float epsilon;", "uint32_t epsilon;", "tenon_norm.epsilon"),
        ("program", "TENON_ACT_RELU = 4", "TENON_ACT_RELU = 5", "TENON_ACT_RELU"),
        ("program", "tenon_norm, weight_offset)", "tenon_norm, epsilon)", "TENON_NORM_SIZE"),
        ("processor", "token, float logprob", "token, double logprob", "tenon_processor.accept"),
        ("lora", '"tenon.lora/1"', '"tenon.lora/2"', "TENON_LORA_ID"),
        ("picks", "TENON_MAX_TOP 20", "TENON_MAX_TOP 32", "TENON_MAX_TOP"),
    ],
)
def test_a_change_that_would_break_a_plugin_is_caught(tmp_path, header, right, wrong, pin):
    shutil.copytree(RELEASES[0] / "tenon", tmp_path / "tenon", copy_function=shutil.copyfile)
    path = tmp_path / "tenon" / f"{header}.h"
    path.write_text(path.read_text().replace(right, wrong))

    errors = check_syntax(tmp_path, RELEASES[0] / "pins.c").stderr
    assert re.search(f'error: static.assert.* failed.*"{pin}"', errors)


def test_what_the_headers_gain_comes_with_a_new_minor_version():
    live, last = (read_headers(include).code.split() for include in (LIVE, RELEASES[-1]))
    minor, last_minor = (int(words[words.index("TENON_ABI_MINOR") + 1]) for words in (live, last))

    assert minor == last_minor + (live != last)


def test_each_struct_opens_with_its_size_and_has_a_macro_for_its_end():
    headers = read_headers(LIVE)

    for struct, fields in headers.structs.items():
        assert next(iter(fields.items())) == ("size", "uint32_t")
        assert headers.sizes[f"{struct.upper()}_SIZE"] == (struct, list(fields)[-1])


def test_fields_have_fixed_widths_and_hold_other_structs_only_by_pointer():
    for struct, fields in read_headers(LIVE).structs.items():
        for field, spelling in fields.items():
            unfixed = r"\b(int|long|short|unsigned|bool|size_t|enum|union)\b|struct \w+\b(?! \*)"
            assert not re.search(unfixed, spelling), (struct, field)


def test_every_name_has_the_prefix():
    names = re.findall(
        r"(?:#define|struct|enum) (\w+)|^ +(\w+) = \d", read_headers(LIVE).code, re.M
    )
    assert {"".join(name)[:6] for name in names} == {"tenon_", "TENON_"}


@pytest.mark.parametrize(("compiler", "language"), [("cc", "c99"), ("c++", "c++11")])
def test_each_header_stands_alone(compiler, language):
    options = [f"-std={language}", "-pedantic-errors", "-Wall", "-Wextra", "-Wconversion"]
    done = check_syntax(LIVE, *options, *LIVE.glob("tenon/*.h"), compiler=compiler)
    assert (done.returncode, done.stderr) == (0, "")


def test_no_code_tests_a_size_against_a_macro_that_rises():
    """When the struct grew, it would refuse older plugins, or take a field that it ignores."""
    test = r"(size ([<>]=?|[=!]=) |(tenon_understood|check_struct)\([^;,]+,\s+)TENON_\w+_SIZE"
    folders = ["core", "backends", "plugins", "contrib"]
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]")]

    assert [path for path in sources if re.search(test, path.read_text())] == []
