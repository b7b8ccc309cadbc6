"""GGUF files in parts, as the gguf package and llama.cpp write them."""

import shutil

import gguf
import pytest

from support.checkpoints import convert_to_gguf
from support.daemon import Daemon
from support.random_models import write_folder


def write_parts(folder, out, max_tensors=11, small_first=False, edit=lambda tensors: None):
    def split(writer, tensors):
        writer.split_max_tensors = max_tensors
        writer.tensors += [{}] * small_first
        edit(tensors)

    out.mkdir(exist_ok=True)
    convert_to_gguf(folder, out / "model.gguf", "Q8_0", edit=split)
    return sorted(out.glob("model-*.gguf"))


@pytest.fixture
def whole(small_model, tmp_path):
    return convert_to_gguf(small_model, tmp_path / "whole.gguf", "Q8_0")


@pytest.fixture
def parts(small_model, tmp_path):
    paths = write_parts(small_model, tmp_path / "parts")
    assert [path.name for path in paths] == [f"model-0000{i}-of-00003.gguf" for i in (1, 2, 3)]
    return paths


@pytest.fixture
def refusal(cli):
    def run(path):
        result = cli("check", path)
        assert result.returncode == 1 and b"Sanitizer" not in result.stderr
        return result.stderr.decode()

    return run


def answer(tenon, path):
    with Daemon(tenon, path, backend="cpu") as daemon:
        reply = daemon.complete(prompt="the parts", max_tokens=8, temperature=0, logprobs=1)
    return reply["choices"][0]["logprobs"]


def test_any_part_stands_for_the_whole_file(tenon, cli, whole, parts):
    expected = answer(tenon, whole)
    ids = cli("tokenize", whole, stdin=b"the parts").stdout

    for part in parts:
        assert answer(tenon, part) == expected
        assert cli("tokenize", part, stdin=b"the parts").stdout == ids != b""


def test_the_first_part_may_hold_only_keys(tenon, small_model, whole, tmp_path):
    first, *_ = write_parts(small_model, tmp_path, small_first=True)

    assert gguf.GGUFReader(first).tensors == []
    assert answer(tenon, first) == answer(tenon, whole)


@pytest.mark.parametrize(("named", "missing"), [(0, 1), (0, 2), (2, 0), (1, 2)])
def test_a_missing_part_is_named(refusal, parts, named, missing):
    parts[missing].unlink()
    words = f"part {missing + 1} of 3 is missing: there is no {parts[missing]}"
    assert words in refusal(parts[named])


def test_a_part_that_is_there_twice_is_named(refusal, parts):
    shutil.copy(parts[1], parts[2])
    assert f"{parts[2]}: it is named as part 3 of 3, but holds part 2 of 3" in refusal(parts[0])


def test_a_part_that_was_cut_short_is_named(refusal, parts):
    parts[1].write_bytes(parts[1].read_bytes()[:-100])
    assert f"{parts[1]}: the file is cut short" in refusal(parts[0])


def test_a_part_of_another_file_is_named(refusal, small_model, whole, parts, tmp_path):
    def refusal_with(other):
        shutil.copy(other, parts[1])
        return refusal(parts[0])

    tied = write_folder("llama", tmp_path / "tied", tie_word_embeddings=True)
    foreign = f"{parts[1]} is not from the same model as part 1"
    assert foreign in refusal_with(write_parts(tied, tied)[1])
    assert foreign in refusal_with(whole)

    message = refusal_with(write_parts(small_model, tmp_path / "other", 12)[1])
    assert "is there twice" in message and f"in {parts[1]}" in message

    message = refusal_with(write_parts(small_model, tmp_path / "more", 8)[1])
    assert f"{parts[1]}: it is named as part 2 of 3, but holds part 2 of 4" in message


def test_a_part_must_keep_its_name(refusal, parts):
    renamed = parts[1].rename(parts[1].with_name("model.gguf"))
    assert "must end in -00002-of-00003.gguf" in refusal(renamed)


def test_a_reload_sees_a_change_in_any_part(site):
    def change_last(tensors):
        tensors["output.weight"] = -tensors["output.weight"]

    first, _, last = write_parts(site.model, site.folder / "parts")
    changed = write_parts(site.model, site.folder / "changed", edit=change_last)
    request = {"prompt": "a", "max_tokens": 4, "temperature": 0, "logprobs": 1}
    assert changed[0].read_bytes() == first.read_bytes()

    with site.serve({"source": first}) as daemon:
        before = daemon.complete(**request)["choices"]
        assert site.reload({"source": first}) == {"m": "kept"}

        changed[2].replace(last)
        assert site.reload({"source": first}) == {"m": "replaced"}
        assert daemon.complete(**request)["choices"] != before
