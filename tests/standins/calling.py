"""Tiny random-weight chat models whose templates call tools and think, in the syntaxes of Qwen and Llama 3."""

import json

from tokenizers import AddedToken, Tokenizer

from tests.standins import chat
from tests.standins.encoders import write_json

_TOOLS = """{%- if tools %}<|im_start|>system
<tools>{{ tools | tojson }}</tools><|im_end|>{% endif %}"""
TAGGED = (
    _TOOLS
    + r"""
{%- for m in messages %}
  {%- if m.role == 'tool' %}
    {{- '<|im_start|>user\n<tool_response>' + m.content + '</tool_response>' }}
  {%- else %}
    {{- '<|im_start|>' + m.role + '\n' }}
    {%- if m.reasoning_content %}{{ '<think>\n' + m.reasoning_content + '\n</think>\n\n' }}{% endif %}
    {{- m.content.split('</think>')[-1] }}
  {%- endif %}
  {%- for call in m.tool_calls or [] %}
    {{- '\n' if m.content or not loop.first else '' }}
    {{- '<tool_call>\n' + call.function | tojson + '\n</tool_call>' }}
  {%- endfor %}
  {{- '<|im_end|>' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' }}
{%- if enable_thinking is false %}{{ '<think>\n\n</think>\n\n' }}{% endif %}"""
)
BARE = (
    _TOOLS
    + r"""
{%- for m in messages %}
  {{- '<|im_start|>' + m.role + '\n' + m.content }}
  {%- for call in m.tool_calls or [] %}
    {{- {'name': call.function.name, 'parameters': call.function.arguments} | tojson }}
  {%- endfor %}
  {{- '<|im_end|>' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' }}"""
)
_TAGS = ("<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>")
# Each one's template, and the tokens that it adds to `<think>` and `</think>`.
KINDS = {
    "tagged": (TAGGED, [AddedToken(tag, normalized=False) for tag in _TAGS]),
    "control-tagged": (TAGGED, [AddedToken(tag, special=True) for tag in _TAGS]),
    "spelt-tagged": (TAGGED, []),
    "bare": (BARE, [AddedToken("<|python_tag|>", special=True)]),
    "always-thinking": (chat.TURNS + "{{ '<think>\\n' }}", []),
}


def write(folder, template, tokens):
    chat.qwen3(folder)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens(["<|audio_start|>"])  # The config lists it, with the next id.
    tokenizer.add_tokens(tokens)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    del config["added_tokens_decoder"]
    write_json(folder / "tokenizer_config.json", config | {"chat_template": template})
    return folder


def untokenized(folder):
    """A SentencePiece vocabulary, in which no tag is a token."""
    (chat.llama(folder) / "chat_template.jinja").write_text(TAGGED)
    return folder


WRITERS = {"untokenized": untokenized} | {
    name: lambda folder, kind=kind: write(folder, *kind) for name, kind in KINDS.items()
}
