"""Tiny random-weight chat models in their real formats."""

import json

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from tests.standins import d3
from tests.standins.encoders import SIZES, save, write_json

TURNS = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is false %}<think></think>{% endif %}{% endif %}"
)
BRACKETS = """{% for m in messages %}
  {% if m.role == 'system' %}{{ raise_exception('there is no system role') }}{% endif %}
  {% if m.role == 'user' %}{{ bos_token }}[Q] {{ m.content | tojson }} [A]{% else %}
    {% generation %}{{ m.content + eos_token }}{% endgeneration %}
  {% endif %}
{% endfor %}"""
SHAPE = SIZES | {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2}


def _qwen(folder, model_class, **fields):
    folder.mkdir()
    size = d3.write_tokenizer(folder, [], None).get_vocab_size() + 40
    config = json.loads((folder / "tokenizer_config.json").read_text())
    write_json(folder / "tokenizer_config.json", config | {"chat_template": TURNS, "eos_token": "<|im_end|>"})
    return save(folder, model_class, model_class.config_class(vocab_size=size, rope_theta=1e6, **SHAPE, **fields))


def qwen2(folder):
    return _qwen(folder, transformers.Qwen2ForCausalLM)


def qwen3(folder):
    return _qwen(folder, transformers.Qwen3ForCausalLM, head_dim=16)


def llama(folder):
    """Llama 3's positions, behind a SentencePiece tokenizer of Llama 2's kind."""
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256))]
    tokenizer.train_from_iterator([d3.CORPUS[2]], trainers.BpeTrainer(special_tokens=specials, show_progress=False))
    layout = json.loads(tokenizer.to_str())
    del layout["added_tokens"][3:]
    tokenizer = Tokenizer.from_str(json.dumps(layout))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", "<s> $A <s> $B", [("<s>", 1)])
    rope = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
    rope |= {"rope_theta": 1e4, "original_max_position_embeddings": 128}
    fields = {"vocab_size": tokenizer.get_vocab_size(), "rope_parameters": rope, "attention_bias": True}
    save(folder, transformers.LlamaForCausalLM, transformers.LlamaConfig(**SHAPE, **fields))
    tokenizer.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    write_json(folder / "tokenizer_config.json", {"tokenizer_class": "LlamaTokenizer", "legacy": False, **named})
    (folder / "chat_template.jinja").write_text(BRACKETS)
    return folder


WRITERS = {"llama-chat": llama, "qwen2-chat": qwen2, "qwen3-chat": qwen3}
