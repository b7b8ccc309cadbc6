"""`tenon tokenize` against the tokenizers and sentencepiece packages, and on damaged files."""

import io
import json
import random
import unicodedata

import gguf
import pytest
import sentencepiece
import tokenizer_cases as cases
from tokenizer_cases import MARK
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

from support import llama_cpp


@pytest.fixture
def tokenize(cli):
    def run(model, text):
        result = cli("tokenize", model, stdin=text.encode())
        assert (result.returncode, result.stderr) == (0, b"")
        return list(map(int, result.stdout.split()))

    return run


@pytest.fixture
def agrees(tokenize, tmp_path):
    """Checks a model's ids against a reference. With no model, the reference is saved as one."""

    def check(reference, texts, model=None):
        if model is None:
            reference.save(str(tmp_path / "tokenizer.json"))
        for text in texts:
            expected = reference.encode(text, add_special_tokens=False).ids
            actual = tokenize(model or tmp_path, text)
            if actual != expected:
                pairs = enumerate(zip([*actual, None], [*expected, None], strict=False))
                at = next(i for i, (ours, theirs) in pairs if ours != theirs)
                near = slice(max(at - 3, 0), at + 5)
                spelled = [
                    list(map(reference.id_to_token, ids[near])) for ids in (actual, expected)
                ]
                pytest.fail(f"{text[:40]!a}, token {at}: {spelled[0]!a}, not {spelled[1]!a}")

    return check


@pytest.fixture
def refuses(cli):
    def check(model, *words, text=b"some text"):
        result = cli("tokenize", model, stdin=text)
        assert (result.returncode, result.stdout) == (1, b"")
        assert result.stderr.count(b"\n") == 1
        for word in words:
            assert word in result.stderr.decode(errors="replace")

    return check


@pytest.mark.parametrize("name, pre_name", [("smollm2", "smollm"), ("gpt2", "gpt-2")])
def test_real_models_agree_from_the_folder_and_from_gguf(agrees, request, tmp_path, name, pre_name):
    folder = request.getfixturevalue(name)
    reference = Tokenizer.from_file(str(folder / "tokenizer.json"))
    agrees(reference, cases.texts(), folder)

    keys = cases.gguf_keys(reference, pre=pre_name)
    agrees(reference, cases.texts(), cases.write_gguf(tmp_path / "v.gguf", keys))


def check_vocabulary(tokenize, model, is_compared=lambda text: True):
    texts = model.with_suffix(".gguf.inp").read_bytes().decode()
    lines = model.with_suffix(".gguf.out").read_text().splitlines()

    assert len(lines) > 40
    for text, line in zip(texts.split("\n__ggml_vocab_test__\n")[:-1], lines, strict=True):
        if is_compared(text):
            assert tokenize(model, text) == list(map(int, line.split())), text


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm"])
def test_every_line_of_the_public_vocabulary_tests(tokenize, data_file, name):
    check_vocabulary(tokenize, data_file(f"vocab/{name}.gguf"))


@pytest.mark.interop
def test_qwen3_5_splits_as_in_llama_cpp(tokenize):
    """That leaves out the NFC that transformers applies, so only composed texts can agree."""
    model = llama_cpp.find("models/ggml-vocab-qwen35.gguf")
    check_vocabulary(tokenize, model, lambda text: unicodedata.is_normalized("NFC", text))


@pytest.mark.parametrize("name", [*cases.BYTE_LEVEL, *cases.SENTENCEPIECE])
def test_each_family_agrees_from_a_folder(agrees, name):
    agrees(cases.family(name), cases.texts())


@pytest.mark.parametrize("name", cases.BYTE_LEVEL)
def test_each_byte_level_family_agrees_from_gguf(agrees, tmp_path, name):
    reference = cases.family(name)
    model = cases.write_gguf(tmp_path / "v.gguf", cases.gguf_keys(reference, pre=name))
    agrees(reference, cases.texts(), model)


def test_a_gguf_with_space_marks_and_merges_agrees(agrees, tmp_path):
    reference = cases.family("gemma")
    model = cases.write_gguf(tmp_path / "v.gguf", cases.gguf_keys(reference, model="gemma4"))
    agrees(reference, cases.texts(), model)


@pytest.mark.parametrize(
    "options",
    [
        dict(byte_fallback=True),
        dict(byte_fallback=False),
        dict(byte_fallback=True, add_dummy_prefix=False, split_digits=True),
        dict(byte_fallback=True, user_defined_symbols=["\n", "\n\n", MARK * 2, MARK * 5]),
    ],
    ids=["llama", "no-byte-fallback", "no-prefix", "blank-symbols"],
)
def test_a_sentencepiece_gguf_agrees_with_sentencepiece(tokenize, tmp_path, options):
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(cases.random_text(seed, 40) for seed in range(100, 400)),
        model_writer=proto,
        model_type="bpe",
        vocab_size=5000,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    reference = sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())

    def token_type(i):
        flags = {
            gguf.TokenType.UNKNOWN: reference.is_unknown(i),
            gguf.TokenType.CONTROL: reference.is_control(i),
            gguf.TokenType.BYTE: reference.is_byte(i),
            gguf.TokenType.USER_DEFINED: pieces[i] in options.get("user_defined_symbols", []),
        }
        return next((kind for kind, holds in flags.items() if holds), gguf.TokenType.NORMAL)

    ids = range(reference.vocab_size())
    pieces = [reference.id_to_piece(i) for i in ids]
    keys = dict(
        model="llama",
        tokens=pieces,
        scores=[reference.get_score(i) for i in ids],
        token_type=[int(token_type(i)) for i in ids],
        add_space_prefix=options.get("add_dummy_prefix"),
    )
    model = cases.write_gguf(tmp_path / "v.gguf", keys)

    for text in cases.plain_texts():
        assert tokenize(model, text) == reference.encode(text), text[:40]


SHORT_TEXTS = [" a", "\n".join(cases.PROSE) + cases.random_text(2, 1500), cases.MARKED[1]]


@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize(
    "behavior", ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
)
def test_each_split_behavior_agrees(agrees, behavior, invert):
    for pattern in [" ", Regex(r"[aeiou\d]"), Regex(r"\s*")]:
        steps = pre.Sequence([pre.Split(pattern, behavior, invert), cases.byte_level()])
        agrees(cases.build(True, pre_tokenizer=steps), SHORT_TEXTS)


@pytest.mark.parametrize(
    "pattern",
    [
        r"\s+$",
        r"^\S",
        r"[\S\n]{2}",
        r"[^\S\n]+",
        r"\p{Han}+",
        r"[\u3040-\u30ff]|\v",
        r"..",
        "(?=e)",
    ],
)
def test_patterns_mean_what_they_do_in_oniguruma(agrees, pattern):
    agrees(cases.build(True, pre_tokenizer=cases.byte_level(pattern)), SHORT_TEXTS)


@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["always", "first", "never"])
def test_each_metaspace_scheme_agrees(agrees, scheme, split):
    step = pre.Metaspace(prepend_scheme=scheme, split=split)
    agrees(cases.build(False, pre_tokenizer=step), cases.EDGES + SHORT_TEXTS)
    agrees(cases.build(False, pre_tokenizer=pre.Sequence([pre.Digits(), step])), SHORT_TEXTS)


def test_a_byte_level_prefix_space_agrees(agrees):
    step = pre.ByteLevel(add_prefix_space=True)
    agrees(cases.build(True, pre_tokenizer=step), cases.EDGES + SHORT_TEXTS)


def test_replacing_by_pattern_agrees(agrees):
    steps = [normalizers.Replace(Regex(" {2,}"), " "), normalizers.Replace("e", "")]
    agrees(cases.build(True, normalizers.Sequence(steps), cases.GPT2), ["e", *SHORT_TEXTS])


@pytest.mark.parametrize("options", [dict(), dict(fuse_unk=False), dict(unk_token=None)])
def test_unknown_characters_agree(agrees, options):
    settings = cases.SENTENCEPIECE["llama2"] | options
    agrees(cases.build(False, byte_fallback=False, **settings), SHORT_TEXTS)


@pytest.mark.parametrize("name", ["qwen2", "llama2", "mistral"])
@pytest.mark.parametrize("normalized", [False, True])
def test_the_flags_of_added_tokens_agree(agrees, name, normalized):
    flags = {
        "<l>": dict(lstrip=True),
        "<r>": dict(rstrip=True),
        "<lr>": dict(lstrip=True, rstrip=True, special=True),
        "word": dict(single_word=True),
        "<l>>": dict(),
        "cafe\u0301": dict(),
        "\t\t\t\t\t\t\t": dict(),
    }
    reference = cases.family(name)
    reference.add_tokens([AddedToken(t, normalized=normalized, **f) for t, f in flags.items()])

    rng = random.Random(3)
    units = [
        *flags,
        "café",
        "<s>",
        " ",
        " ",
        "\n",
        "\u3000",
        "a",
        "_",
        "٣",
        "²",
        "\u0301",
        ">",
        "-",
    ]
    agrees(reference, ["word", " <lr> ", "<r> a", "".join(rng.choices(units, k=4000))])


def test_nfc_agrees_on_piles_of_marks(agrees):
    rng = random.Random(4)
    units = "aesuoAω\u0300\u0301\u0302\u0307\u0308\u0323\u0327\u0328\u031b\u0345\u0344\u05bc"
    units += "\u1100\u1161\u11a7\u11a8\uac00\u0b47\u0b3e\u0b57\u0f73\u0f71\u304b\u3099\u0958 "
    agrees(cases.family("qwen2"), ["".join(rng.choices(units, k=20000))])


@pytest.mark.parametrize(
    "name, unit",
    [("qwen2", "ab"), ("qwen2", " "), ("qwen2", "\u0301\u0323"), ("tekken", "A"), ("llama2", "e ")],
)
def test_a_word_of_a_megabyte_agrees(agrees, name, unit):
    agrees(cases.family(name), [unit * (2**20 // len(unit.encode())) + "x"])


def test_a_match_may_outgrow_the_default_jit_stack(agrees):
    steps = cases.byte_level(r"(?:\p{L}\p{M}*| )+")
    agrees(cases.build(True, pre_tokenizer=steps), ["a b" * 30000 + "."])


def test_a_pattern_that_backtracks_without_end_is_stopped(refuses, tmp_path):
    steps = cases.byte_level(r"(?:a|aa)+(?!a|b)")
    cases.build(True, pre_tokenizer=steps).save(str(tmp_path / "tokenizer.json"))
    refuses(tmp_path, "cannot split this text", text=b"a" * 100 + b"b")


def write_changed(folder, changes):
    """Writes a small tokenizer.json with new values at paths such as model/vocab."""
    tokenizer = Tokenizer(models.BPE({"a": 0, "b": 1, "ab": 2, MARK: 3}, [("a", "b")]))
    tokenizer.add_special_tokens(["<s>"])
    root = json.loads(tokenizer.to_str())

    for path, value in changes.items():
        *parents, last = [int(key) if key.isdigit() else key for key in path.split("/")]
        holder = root
        for key in parents:
            holder = holder[key]
        holder[last] = value

    (folder / "tokenizer.json").write_text(json.dumps(root))
    return folder


def test_the_older_spellings_of_a_file_load(tokenize, tmp_path):
    metaspace = dict(type="Metaspace", replacement=MARK, add_prefix_space=True)
    write_changed(
        tmp_path, {"model/type": None, "model/merges": ["a b"], "pre_tokenizer": metaspace}
    )
    assert tokenize(tmp_path, "ab<s>b") == [3, 2, 4, 3, 1]


@pytest.mark.parametrize("style", [dict(sort_keys=True), dict(indent="\t", ensure_ascii=False)])
def test_a_file_loads_however_its_json_is_laid_out(agrees, tmp_path, style):
    reference = cases.family("llama2")
    root = {"note": ["model", {"model": {"vocab": {}}}, '\\"{'], **json.loads(reference.to_str())}
    text = json.dumps(root, **style)

    (tmp_path / "tokenizer.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    agrees(reference, SHORT_TEXTS, tmp_path)


def regex_step(pattern):
    return dict(type="Split", pattern=dict(Regex=pattern), behavior="Isolated", invert=False)


def nested(depth):
    return dict(type="Sequence", normalizers=[nested(depth - 1)] if depth else [])


TENFOLD = dict(type="Replace", pattern=dict(Regex="."), content="0123456789")
BAD_BOS = dict(
    type="TemplateProcessing",
    single=[dict(SpecialToken=dict(id="<s>"))],
    special_tokens={"<s>": dict(ids=[99])},
)


@pytest.mark.parametrize(
    "path, value, cause",
    [
        ("model", None, '"model" is missing'),
        ("model", dict(vocab=[["a", 0.0]]), '"Unigram" is not supported'),
        ("model/type", "WordPiece", '"WordPiece" is not supported'),
        ("model/dropout", 0.1, "dropout"),
        ("model/end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model/byte_fallback", "yes", '"byte_fallback" must be true or false'),
        ("model/vocab", "a", '"vocab" must be an object'),
        ("model/vocab/b", -1, 'the id of "b" must be an integer from 0'),
        ("model/vocab/b", 2**32 + 1, 'the id of "b" must be an integer from 0'),
        ("model/vocab/b", 10**30, 'the id of "b" must be an integer'),
        ("model/vocab/b", "1", 'the id of "b" must be an integer'),
        ("model/vocab/b", 0, 'id 0 is given to both "a" and "b"'),
        ("model/vocab", {"c" * 5000: 0}, "has 5000 bytes"),
        ("model/merges", None, '"merges" must be a list'),
        ("model/merges/0", ["a", "z"], 'merge 0 needs "z"'),
        ("model/merges/0", ["b", "a"], 'merge 0 needs "ba"'),
        ("model/merges/0", ["a"], "line 1: expected a merge"),
        ("model/merges/0", "ab", "is not two tokens"),
        ("added_tokens", {}, '"added_tokens" must be a list'),
        ("added_tokens/0", 4, 'added_tokens[0]: "id" is missing'),
        ("added_tokens/0/id", 2**40, "has the id 1099511627776"),
        ("added_tokens/0/id", 1, 'given to both "b" and "<s>"'),
        ("added_tokens/0/content", 7, '"content" must be a string'),
        ("added_tokens/0/lstrip", 1, '"lstrip" must be true or false'),
        ("normalizer", dict(type="NFKC"), 'normalizer: the type "NFKC" is not supported'),
        ("normalizer", dict(type="Prepend"), '"prepend" is missing'),
        ("normalizer", dict(type="Prepend", prepend="x" * 99), "inserts 99 bytes"),
        ("normalizer", dict(type="Sequence", normalizers=[TENFOLD] * 9), "more than 8 steps"),
        ("normalizer", nested(50), "deep"),
        ("pre_tokenizer", dict(type="Whitespace"), '"Whitespace" is not supported'),
        ("pre_tokenizer", dict(type="Metaspace", replacement="_"), 'replacement "_"'),
        ("pre_tokenizer", dict(type="Split", pattern={}), '"Regex" is missing'),
        ("pre_tokenizer", regex_step("a") | dict(behavior="Odd"), 'behavior "Odd"'),
        ("pre_tokenizer", regex_step("(a"), "is not valid"),
        ("pre_tokenizer", regex_step(r"[\p{L}&&[^a]]"), 'not supported, at "&&'),
        ("pre_tokenizer", regex_step(r"\w+"), r'not supported, at "\w'),
        ("pre_tokenizer", regex_step(r"\d{1,3}+"), 'not supported, at "}+'),
        ("post_processor", dict(type="BertProcessing"), '"BertProcessing" is not supported'),
        ("post_processor", BAD_BOS, "no id in the vocabulary"),
        ("decoder", dict(type="CTC"), '"CTC" is not supported'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tokenizer_json_is_refused_with_its_cause(refuses, tmp_path, path, value, cause):
    refuses(write_changed(tmp_path, {path: value}), "tokenizer.json", cause)


def test_a_normalizer_cannot_grow_text_without_bound(refuses, tmp_path):
    write_changed(tmp_path, {"normalizer": dict(type="Sequence", normalizers=[TENFOLD] * 8)})
    refuses(tmp_path, "times as long")


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("tokenizer.json", '{"model": {"vocab": {"a"', "invalid JSON at line 1"),
        ("tokenizer.json", '{"model": {"vocab": {\n"a": 0\n},\n?}}', "invalid JSON at line 4"),
        ("tokenizer.json", '{"model": {"vocab": {\n"a": 0 "b": 1}}}', "line 2: expected a comma"),
        ("tokenizer.json", '{"model": {"vocab": {"\\q": 0}}}', "expected a valid escape"),
        ("tokenizer.json", '{"model": {"vocab": {}, "merges": []}}', "the vocabulary is empty"),
        ("tokenizer_config.json", "[]", "expected a JSON object"),
        ("tokenizer_config.json", '{"eos_token": 2}', '"eos_token" must give'),
        ("tokenizer_config.json", '{"chat_template": [{}]}', "needs a name and a template"),
        ("tokenizer_config.json", '{"added_tokens_decoder": {"x": {}}}', '"x" is not an id'),
        ("special_tokens_map.json", '{"bos_token": {}}', '"bos_token" must give'),
        ("chat_template.json", '{"chat_template": 1}', "must be a string or a list"),
    ],
)
def test_an_error_names_the_file_that_is_bad(refuses, tmp_path, name, content, cause):
    (write_changed(tmp_path, {}) / name).write_text(content)
    refuses(tmp_path, name, cause)


def test_a_folder_without_tokenizer_json_is_refused(refuses, tmp_path):
    refuses(tmp_path, "has no tokenizer.json")
    (tmp_path / "tokenizer.model").write_bytes(b"\n")
    refuses(tmp_path, "tokenizer.model is not supported")


SMALL_GGUF = dict(
    model="gpt2",
    pre="gpt-2",
    tokens=["a", "b", "ab", "<s>"],
    token_type=[1, 1, 1, 3],
    merges=["a b"],
    scores=[0.0, 0.0, -1.0, 0.0],
)


@pytest.mark.parametrize(
    "changes, cause",
    [
        (dict(model=None), "no tokenizer.ggml.model"),
        (dict(model="t5"), '"t5" (tokenizer.ggml.model) is not supported'),
        (dict(pre="novel"), '"novel" (tokenizer.ggml.pre) is not supported'),
        (dict(pre=None), "no tokenizer.ggml.pre"),
        (dict(tokens=None), "no tokenizer.ggml.tokens"),
        (dict(tokens=[1, 2, 3, 4]), "tokenizer.ggml.tokens"),
        (dict(tokens=["a", "b", "ab", b"<\xff>"]), "added token 3 is not valid UTF-8"),
        (dict(token_type=[1, 1]), "token_type has 2 items for 4 tokens"),
        (dict(token_type=[1, 1, 1, 9]), "unknown type 9"),
        (dict(merges=["a z"]), 'merge 0 needs "z"'),
        (dict(merges=[""]), "is not two tokens"),
        (dict(merges=None, token_type=None, tokens=list(map(str, range(300)))), "ggml.merges"),
        (dict(eos_token_id=4), "eos_token_id is 4, but there are 4 tokens"),
        (dict(bos_token_id="3"), "bos_token_id"),
        (dict(add_bos_token="no"), "add_bos_token"),
        (dict(model="llama", scores=None), "no tokenizer.ggml.scores"),
        (dict(model="llama", scores=[0.0]), "scores has 1 items for 4 tokens"),
        (dict(model="llama", scores=[0.0, 0.0, float("nan"), 0.0]), "token 2 NaN"),
        (dict(model="llama", remove_extra_whitespaces=True), "remove_extra_whitespaces"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_gguf_is_refused_with_its_cause(refuses, tmp_path, changes, cause):
    keys = SMALL_GGUF | changes
    if keys["tokens"] and isinstance(keys["tokens"][-1], bytes):
        keys["tokens"] = [t if isinstance(t, bytes) else t.encode() for t in keys["tokens"]]
    refuses(cases.write_gguf(tmp_path / "v.gguf", keys), "v.gguf", cause)


def test_ids_are_printed_on_one_line(cli, tmp_path):
    model = cases.write_gguf(tmp_path / "v.gguf", SMALL_GGUF | dict(bos_token_id=3))
    assert cli("tokenize", model, stdin=b"ab<s>ba").stdout == b"2 3 1 0\n"
    assert cli("tokenize", model).stdout == b"\n"


def test_text_that_is_not_utf8_is_refused(refuses, tmp_path):
    refuses(write_changed(tmp_path, {}), "not valid UTF-8, at byte 2", text=b"ab\xff")


@pytest.mark.parametrize("arguments", [[], ["a", "b"], ["--fast", "a"]])
def test_bad_usage_exits_with_2(cli, arguments):
    result = cli("tokenize", *arguments)
    assert result.returncode == 2
    assert b"usage: tenon tokenize MODEL" in result.stderr
