"""Random-weight checkpoints that need no download."""

from functools import partial
from pydoc_data.topics import topics

import transformers
from tokenizers import BertWordPieceTokenizer

from benchmarks import harness
from tests.samples import edit_json
from tests.standins import chat, d3, encoders

MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_attention_heads": 12}
SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
TINY_ENCODER = encoders.SIZES | {"num_hidden_layers": 2}


def write_embedder(directory, model_class, sizes):
    """With a WordPiece vocabulary that is trained on the workload's words."""
    directory.mkdir()
    tokenizer = BertWordPieceTokenizer()
    tokenizer.train_from_iterator(topics.values(), show_progress=False)
    vocabulary = dict(sorted(tokenizer.get_vocab().items(), key=lambda item: item[1]))
    transformers.BertTokenizer(vocabulary, model_max_length=500).save_pretrained(directory)
    encoders.save(directory, model_class, model_class.config_class(**sizes))
    encoders.add_modules(directory, "mean_tokens", "Normalize")
    edit_json(
        directory / "1_Pooling/config.json", lambda fields: fields.update(word_embedding_dimension=sizes["hidden_size"])
    )
    return directory


def write_llama(directory, sizes):
    directory.mkdir()
    d3.write_tokenizer(directory, topics.values(), sizes["vocab_size"])
    transformers.set_seed(0)
    transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).save_pretrained(directory)
    return directory


REAL_SIZE_WRITERS = {
    "d3-edge": harness.write_stand_in,
    "MiniLM": partial(write_embedder, model_class=transformers.BertModel, sizes=MINILM),
    "SmolLM2-135M": partial(write_llama, sizes=SMOLLM2),
}
TINY_WRITERS = {
    "d3-edge": d3.write_checkpoint,
    "MiniLM": partial(write_embedder, model_class=transformers.BertModel, sizes=TINY_ENCODER),
    "SmolLM2-135M": partial(write_llama, sizes=chat.SHAPE | {"vocab_size": 16384}),
}
