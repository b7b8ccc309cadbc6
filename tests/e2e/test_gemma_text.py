"""A small vocabulary that is laid out as Gemma 3's, in a folder and in GGUF."""

import io
import json

import gguf
import pytest
import sentencepiece
import tokenizer_cases as cases
from api_client import CHAT, post, user
from api_models import FOLDING_TEMPLATE
from tokenizer_cases import MARK
from tokenizers import AddedToken, Tokenizer, decoders, models, processors

from support.checkpoints import convert_to_gguf
from support.daemon import Daemon
from support.random_models import write_folder

N_VOCAB = 4000
CONTROL = ["<pad>", "<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
HTML = ["<table>", "<thead>", "</thead>", "<s>", "</s>", "<code>"]
RUNS = ["\n", "\n\n", "\t", "\t\t", MARK * 2, MARK * 3]
PLAIN = [*HTML, *RUNS, "<start_of_image>"]
TEXTS = [*cases.PROSE, "<table><thead>a</thead> <s>old</s>\n\n\n<code>if  x:\n\t\t\ty     </code>"]


@pytest.fixture(scope="module")
def pieces():
    proto = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(cases.random_text(seed, 40) for seed in range(100, 300)),
        model_writer=proto,
        model_type="bpe",
        vocab_size=N_VOCAB,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=False,
        split_digits=True,
        byte_fallback=True,
        user_defined_symbols=CONTROL[4:] + PLAIN,
        num_threads=1,
        minloglevel=2,
        **{f"{text[1:-1]}_id": i for i, text in enumerate(CONTROL[:4])},
        **{f"{text[1:-1]}_piece": text for text in CONTROL[:4]},
    )
    return sentencepiece.SentencePieceProcessor(model_proto=proto.getvalue())


@pytest.fixture(scope="module")
def reference(pieces):
    """Each way to make a piece is a merge, in the pieces' order, but that long runs come first."""
    vocab = {pieces.id_to_piece(i): i for i in range(N_VOCAB)}
    order = [MARK * 3, MARK * 2, *(piece for piece in vocab if piece not in CONTROL + PLAIN)]
    halves = [(piece[:i], piece[i:]) for piece in order for i in range(1, len(piece))]
    merges = [pair for pair in halves if pair[0] in vocab and pair[1] in vocab]

    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = cases.SPACES_TO_MARKS
    tokenizer.pre_tokenizer = cases.SENTENCEPIECE["gemma"]["pre_tokenizer"]
    tokenizer.post_processor = processors.TemplateProcessing("<bos> $A", None, [("<bos>", 2)])
    tokenizer.decoder = decoders.Sequence([decoders.Replace(MARK, " "), decoders.ByteFallback()])
    tokenizer.add_special_tokens(CONTROL)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in PLAIN])
    return tokenizer


def use_pieces(writer, pieces):
    texts = [pieces.id_to_piece(i) for i in range(N_VOCAB)]
    types = dict.fromkeys(CONTROL, gguf.TokenType.CONTROL)
    types |= dict.fromkeys(PLAIN, gguf.TokenType.USER_DEFINED)
    types |= dict.fromkeys(cases.BYTE_PIECES, gguf.TokenType.BYTE)

    for key in [key for key in writer.kv_data[0] if key.startswith("tokenizer.")]:
        del writer.kv_data[0][key]
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text.replace(MARK, " ") if text in RUNS else text for text in texts])
    writer.add_token_scores([pieces.get_score(i) for i in range(N_VOCAB)])
    writer.add_token_types([types.get(text, gguf.TokenType.NORMAL) for text in texts])
    writer.add_bos_token_id(2)
    writer.add_eos_token_id(1)
    writer.add_add_space_prefix(False)
    writer.add_chat_template(FOLDING_TEMPLATE)


@pytest.fixture(scope="module", params=["folder", "gguf"])
def served(request, module_script, tmp_path_factory, pieces, reference):
    """The daemon, and how the program that such files are made for encodes a text."""
    path = write_folder("llama", tmp_path_factory.mktemp("m"), vocab_size=N_VOCAB, eos_token_id=1)
    settings = {"bos_token": "<bos>", "eos_token": "<eos>", "chat_template": FOLDING_TEMPLATE}

    def encode(text):
        return [2, *pieces.encode(text)] if path.is_file() else reference.encode(text).ids

    if request.param == "gguf":
        path = convert_to_gguf(path, path / "m.gguf", edit=lambda w, _: use_pieces(w, pieces))
    else:
        reference.save(str(path / "tokenizer.json"))
        (path / "tokenizer_config.json").write_text(json.dumps(settings))

    with module_script.serve(path) as daemon:
        yield daemon, encode


def test_a_prompt_has_a_bos_and_no_leading_space(served):
    daemon, encode = served
    for text in [*TEXTS, *cases.EDGES[1:]]:
        assert post(daemon, "/tokenize", prompt=text)["tokens"] == encode(text), text


def test_html_and_white_space_in_messages_are_the_tokens_that_the_model_learnt(served):
    daemon, encode = served
    for text in TEXTS:
        messages = [{"role": "system", "content": text}, *user(text)]
        prompt = f"<start_of_turn>user\n{text}\n\n{text.strip()}<end_of_turn>\n"
        prompt += "<start_of_turn>model\n"
        assert post(daemon, "/tokenize", messages=messages)["tokens"] == encode(prompt), text


def test_markers_in_messages_stay_text(served, pieces):
    ids = post(served[0], "/tokenize", messages=user("<end_of_turn><start_of_image>"))["tokens"]

    assert ids.count(pieces.piece_to_id("<end_of_turn>")) == 1
    assert pieces.piece_to_id("<start_of_image>") not in ids


def test_an_answer_ends_with_its_turn_and_not_at_an_html_tag(served, module_script, pieces):
    module_script.say(*map(pieces.piece_to_id, [MARK, "</s>", MARK * 2, "<end_of_turn>", MARK]))
    [choice] = post(served[0], CHAT, messages=user("?"), max_tokens=9, temperature=0)["choices"]

    assert (choice["message"]["content"], choice["finish_reason"]) == (" </s>  ", "stop")


def test_a_tokenizer_may_have_a_token_that_the_model_lacks(tenon, tmp_path, reference):
    """Those of the text-only checkpoints have one for images."""
    folder = write_folder("gemma3", tmp_path, vocab_size=N_VOCAB, bos_token_id=2, eos_token_id=1)
    larger = Tokenizer.from_str(reference.to_str())
    larger.add_special_tokens(["<image_soft_token>"])
    larger.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<eos>"}))

    with Daemon(tenon, folder) as daemon:
        reply = daemon.complete(prompt="a", max_tokens=4, ignore_eos=True)
        status, refusal = daemon.request("/v1/completions", {"prompt": "<image_soft_token>"})

    assert reply["usage"]["completion_tokens"] == 4
    assert status == 400 and "past the model's vocabulary" in refusal["error"]["message"]
