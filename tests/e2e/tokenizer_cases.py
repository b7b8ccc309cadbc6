"""Texts to tokenize, and small tokenizers set up as each model family sets up its own."""

import functools
import json
import random
import unicodedata

import gguf
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, trainers
from tokenizers import pre_tokenizers as pre

MARK = "▁"
SPECIALS = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "<｜end▁of▁sentence｜>"]
MARKERS = ["<think>", "</think>", "<｜User｜>"]
BYTE_PIECES = [f"<0x{byte:02X}>" for byte in range(256)]

PROSE = [
    "The joiner's bench isn't level; WE'LL shim it, and they'Re sure I'd've done so. It'ſ odd.",
    "camelCaseWords, HTTPServer and snake_case_names meet in src/main.c:120/\n/next",
    "def area(r):\n\tif r < 0:\r\n        raise ValueError(f'{r!r}')\n\n\n    return 3.14*r*r\n",
    'for (int i = 0; i < n; ++i) { x[i] ^= ~y[i] | `z`; } // "$100.00" ¿qué?',
    "Größe, naïve café, İstanbul, ǅungla, Ελληνικά, русский текст, հայերեն, ქართული",
    "木工の継ぎ手はカタカナでホゾ。榫卯结构，长达１２３４年！ 장부촉 이음 𠜎龘",
    "مرحبا بالعالم ١٢٣٤٥ שָׁלוֹם עולם नमस्ते दुनिया क़लम ๑๒๓ สวัสดีครับ",
    "🦩 👩‍👩‍👧‍👦 🇳🇿 👍🏽 ❤️ ½ Ⅷ x² ①",
    "e\u0301 a\u0323\u0307 a\u0307\u0323 \u212b \u2126",
    "\u1112\u1161\u11ab \uac00\u11a7 \u0344 >\u0338",
    "a\u00a0b\u180e \u180ec\u2003\u2003d\u2028e\u0085f\u3000g\u200bh\ufeff\x0b\x0c\x1c\x1f i",
    "1 12 123 1234 12345 1234567 3.14 1,000,000 0x7F a1b22c333",
    "nul \x00 inside\x00\x00, controls \x01\x7f\xad and \ufffd \U0010ffff",
    f"marks {MARK} in{MARK}the{MARK}{MARK}text, Ġ and <0x41>",
]

# What happens at either end of a text shows only when it is tokenized alone.
EDGES = ["", " ", "  ", "\n", "a", " a", "  a ", "a  ", "\n\n a\t", MARK + "a", "\u0301a", "\x00"]

MARKED = [
    "<s>",
    "<s>a</s> b <s> <s></s>\nc",
    " <|im_start|>user\nHi<|im_end|>\n<think>\n\n</think>x<｜User｜>y<｜end▁of▁sentence｜>",
    "<|im_ <|im_start| <<|im_end|>> <think <|endoftext|> <unk>",
]


def random_text(seed, length):
    """Fragments of prose, white space, and characters that every Unicode since 3.2 agrees on."""
    rng = random.Random(seed)
    parts = []
    while len(parts) < length:
        character = chr(rng.randrange(rng.choice([0x80, 0x400, 0x3400, 0x10000, 0x30000])))
        category = unicodedata.ucd_3_2_0.category(character)
        if category in ("Cn", "Cs") or category != unicodedata.category(character):
            continue
        line = rng.choice(PROSE)
        start = rng.randrange(len(line))
        blank = rng.choice(" \n\t\r") * rng.randrange(1, 4)
        parts.append(rng.choice([character, character, line[start : start + 6], blank]))
    return "".join(parts)


@functools.cache
def plain_texts():
    runs = [unit * count for unit in [" ", "\n", "7", "a", "A", "=", " \n"] for count in (33, 3001)]
    return [*EDGES, "\n".join(PROSE), "x".join(runs), random_text(1, 12000)]


def texts():
    return plain_texts() + MARKED


def split(pattern):
    return pre.Split(Regex(pattern), "isolated")


def byte_level(*patterns):
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([*map(split, patterns), spell])


BLANKS = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|" + BLANKS
)
QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + BLANKS
)
TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+"
    r"|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + BLANKS
)
DEEPSEEK_V3 = (
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    r"| ?[\p{P}\p{S}]+[\r\n]*|" + BLANKS,
)
GPT2 = pre.ByteLevel(add_prefix_space=False)
SPACES_TO_MARKS = normalizers.Replace(" ", MARK)

# By their names in GGUF.
BYTE_LEVEL = {
    "gpt-2": dict(pre_tokenizer=GPT2),
    "smollm": dict(pre_tokenizer=pre.Sequence([pre.Digits(individual_digits=True), GPT2])),
    "llama-bpe": dict(pre_tokenizer=byte_level(LLAMA3), ignore_merges=True),
    "qwen2": dict(
        normalizer=normalizers.NFC(), pre_tokenizer=byte_level(LLAMA3.replace("{1,3}", ""))
    ),
    "qwen35": dict(normalizer=normalizers.NFC(), pre_tokenizer=byte_level(QWEN35)),
    "tekken": dict(pre_tokenizer=byte_level(TEKKEN), ignore_merges=True),
    "deepseek-v3": dict(
        normalizer=normalizers.Sequence([]), pre_tokenizer=byte_level(*DEEPSEEK_V3)
    ),
    "falcon": dict(
        pre_tokenizer=pre.Sequence([pre.Punctuation("contiguous"), GPT2, split("[0-9][0-9][0-9]")])
    ),
}

SENTENCEPIECE = {
    "llama2": dict(normalizer=normalizers.Sequence([normalizers.Prepend(MARK), SPACES_TO_MARKS])),
    "mistral": dict(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": dict(normalizer=SPACES_TO_MARKS, pre_tokenizer=pre.Split(" ", "merged_with_previous")),
}


@functools.cache
def trained_model(is_byte_level):
    """Trained on unsplit lines, so that merges cross every boundary and a wrong split shows."""
    tokenizer = Tokenizer(models.BPE())
    if is_byte_level:
        tokenizer.pre_tokenizer = byte_level()
        options = dict(initial_alphabet=pre.ByteLevel.alphabet(), special_tokens=SPECIALS)
    else:
        tokenizer.normalizer = SPACES_TO_MARKS
        options = dict(limit_alphabet=300, special_tokens=SPECIALS + BYTE_PIECES)

    trainer = trainers.BpeTrainer(vocab_size=3000, show_progress=False, **options)
    lines = PROSE * 3 + [random_text(seed, 40) for seed in range(100, 400)]
    tokenizer.train_from_iterator(lines, trainer)
    model = json.loads(tokenizer.to_str())["model"]

    # No real vocabulary spells out its byte tokens, but this one would learn to from the prose.
    merges = [tuple(merge) for merge in model["merges"] if "".join(merge) not in BYTE_PIECES]
    return model["vocab"], merges


def build(is_byte_level, normalizer=None, pre_tokenizer=None, **options):
    vocab, merges = trained_model(is_byte_level)
    if is_byte_level:
        # No merge leads to these, so only ignore_merges finds them.
        whole = [word for word in ["Ġbench", "Ġlevel", "Ġsure"] if word not in vocab]
        vocab = vocab | {word: len(vocab) + i for i, word in enumerate(whole)}
    else:
        options = dict(unk_token="<unk>", fuse_unk=True, byte_fallback=True) | options

    tokenizer = Tokenizer(models.BPE(vocab, merges, **options))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.decoder = decoders.ByteLevel() if is_byte_level else decoders.ByteFallback()
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.add_tokens([AddedToken(marker, normalized=False) for marker in MARKERS])
    return tokenizer


def family(name):
    return build(name in BYTE_LEVEL, **(BYTE_LEVEL | SENTENCEPIECE)[name])


def gguf_keys(tokenizer, **more):
    """The tokenizer.ggml keys that a converter writes for a tokenizer.json."""
    pieces = [tokenizer.id_to_token(i) for i in range(tokenizer.get_vocab_size())]
    types = [gguf.TokenType.BYTE if p in BYTE_PIECES else gguf.TokenType.NORMAL for p in pieces]
    for i, added in tokenizer.get_added_tokens_decoder().items():
        types[i] = gguf.TokenType.CONTROL if added.special else gguf.TokenType.USER_DEFINED

    merges = [" ".join(merge) for merge in json.loads(tokenizer.to_str())["model"]["merges"]]
    return dict(model="gpt2", tokens=pieces, token_type=list(map(int, types)), merges=merges) | more


def write_gguf(path, keys):
    """Each key's type follows from its value. None leaves the key out."""
    writer = gguf.GGUFWriter(path, "llama")
    for key, value in keys.items():
        if value is not None:
            writer.add_key_value(f"tokenizer.ggml.{key}", value, gguf.GGUFValueType.get_type(value))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return path
