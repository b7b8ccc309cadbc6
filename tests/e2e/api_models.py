"""Tiny models that call tools, one for each format, to be spoken for by the scripted backend."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tokenizers import AddedToken, Tokenizer

from support.random_models import EOS, N_VOCAB, write_folder

CONTEXT = 1 << 16


def template(call, before="", after="", think=("", ""), opening=""):
    """ChatML around the text of a call to `f`."""
    return (
        "{% if tools %}<|im_start|>tools{{ tools | tojson }}<|im_end|>{% endif %}"
        "{% for m in messages %}<|im_start|>{{ m.role }}:"
        "{% if m.reasoning_content %}"
        f"{think[0]}{{{{ m.reasoning_content }}}}{think[1]}"
        "{% endif %}{{ m.content }}{% if m.tool_calls %}"
        f"{before}{{% for c in m.tool_calls %}}{{% set f = c.function %}}"
        f"{call}{{% endfor %}}{after}"
        "{% endif %}<|im_end|>{% endfor %}"
        f"{{% if add_generation_prompt %}}<|im_start|>assistant:{opening}{{% endif %}}"
    )


# As in Gemma 3, the system message opens the first turn, and no text keeps its outer white space.
FOLDING_TEMPLATE = (
    "{{ bos_token }}{% set has_system = messages[0].role == 'system' %}"
    "{% for m in (messages[1:] if has_system else messages) %}"
    "{{ '<start_of_turn>' ~ ('user' if m.role == 'user' else 'model') ~ '\n' }}"
    "{{ messages[0].content ~ '\n\n' if has_system and loop.first }}"
    "{{ m.content | trim ~ '<end_of_turn>\n' }}{% endfor %}"
    "{{ '<start_of_turn>model\n' if add_generation_prompt }}"
)


def json_call(name, arguments, key="arguments"):
    return json.dumps({"name": name, key: arguments}, ensure_ascii=False)


def xml_call(name, arguments):
    lines = ["<tool_call>", f"<function={name}>"]
    for key, value in arguments.items():
        text = value if isinstance(value, str) else json.dumps(value)
        lines += [f"<parameter={key}>", text, "</parameter>"]
    return "\n".join([*lines, "</function>", "</tool_call>"])


@dataclass(frozen=True)
class Style:
    template: str
    write_calls: Callable[[list], str]
    plain_tokens: tuple = ()
    special_tokens: tuple = ()
    think: tuple = ()  # what the model writes around its reasoning
    is_parallel: bool = True


JSON_CALL = '{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}'
CHECK_ID = "{% if c.id | length != 9 %}{{ raise_exception('an id has 9 characters') }}{% endif %}"

STYLES = {
    "hermes": Style(
        template(
            "<tool_call>\n" + JSON_CALL + "\n</tool_call>",
            think=("<think>\n", "\n</think>\n\n"),
            opening="{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}",
        ),
        lambda calls: "\n".join(f"<tool_call>\n{json_call(*c)}\n</tool_call>" for c in calls),
        plain_tokens=("<think>", "</think>", "<tool_call>", "</tool_call>", "\n\n"),
        special_tokens=("<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>"),
        think=("<think>\n", "\n</think>\n\n"),
    ),
    # Its markers are several tokens each, and its prompt opens the reasoning.
    "xml": Style(
        template(
            "<tool_call>\n<function={{ f.name }}>\n{% for key, value in f.arguments | items %}"
            "<parameter={{ key }}>\n{{ value }}\n</parameter>\n{% endfor %}"
            "</function>\n</tool_call>",
            think=("<think>", "\n</think>\n\n"),
            opening="<think>{% if enable_thinking is false %}</think>{% endif %}",
        ),
        lambda calls: "\n".join(xml_call(*call) for call in calls),
        think=("", "\n</think>\n\n"),
    ),
    "llama": Style(
        template('{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'),
        lambda calls: "<|python_tag|>" + json_call(*calls[0], key="parameters"),
        special_tokens=("<|python_tag|>",),
        is_parallel=False,
    ),
    "mistral_list": Style(
        template(CHECK_ID + JSON_CALL + "{{ '' if loop.last else ', ' }}", "[TOOL_CALLS][", "]"),
        lambda calls: "[TOOL_CALLS][" + ", ".join(json_call(*call) for call in calls) + "]",
        special_tokens=("[TOOL_CALLS]",),
    ),
    "mistral": Style(
        template(
            "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}",
            think=("[THINK]", "[/THINK]"),
        ),
        lambda calls: "".join(f"[TOOL_CALLS]{name}[ARGS]{json.dumps(a)}" for name, a in calls),
        special_tokens=("[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]"),
        think=("[THINK]", "[/THINK]"),
    ),
}


class Model:
    def __init__(self, script, folder, style, source=None, context=CONTEXT):
        """`source` is a template in place of the style's own."""
        self.script, self.style = script, style
        n_vocab = N_VOCAB + len(style.plain_tokens) + len(style.special_tokens)
        write_folder("llama", folder, vocab_size=n_vocab, max_position_embeddings=context)

        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.add_tokens([AddedToken(t, normalized=False) for t in style.plain_tokens])
        self.tokenizer.add_special_tokens(list(style.special_tokens))
        self.tokenizer.save(str(folder / "tokenizer.json"))

        (folder / "template").write_text(source or style.template)
        self.name = folder.name
        self.config = {"name": self.name, "source": str(folder), "context": context}
        self.config["chat_template"] = str(folder / "template")

    def will_say(self, text, *directives):
        self.script.say(*self.tokenizer.encode(text).ids, EOS, *directives)

    def will_answer(self, reasoning="Hm.", text="", calls=()):
        """Returns the reasoning that it will show, which is none if it does not think."""
        think = self.style.think
        thought = think[0] + reasoning + think[1] if think else ""
        self.will_say(thought + text + (self.style.write_calls(calls) if calls else ""))
        return reasoning if think else ""


def serve(script, folder, models, **settings):
    config = {"models": [model.config for model in models]}
    (folder / "tenon.yaml").write_text(json.dumps(config))
    return script.serve("-c", folder / "tenon.yaml", threads=1, **settings)
