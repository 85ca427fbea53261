"""MPNet: RoBERTa's layers and head, with a bias by relative position that all layers share."""

from sr_export.architectures.bert import BertConfig, LayerNames, Roberta
from sr_export.architectures.encoder import Inputs
from sr_export.checkpoint.schema import Size
from sr_export.graph import Value, relative_positions

# Transformers fixes these, whatever the config says.
_BUCKET_COUNT = 32
_MAX_DISTANCE = 128
_FIRST_POSITION = 2


class MpNetConfig(BertConfig):
    type_vocab_size: int = 0
    relative_attention_num_buckets: Size = _BUCKET_COUNT


class MpNet(Roberta):
    tokenizer_class = "MPNetTokenizer"
    prefix = "mpnet"
    config_type = MpNetConfig
    config: MpNetConfig
    biases_scores = True
    names = LayerNames(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        output="attention.attn.o",
        attention_norm="attention.LayerNorm",
    )

    @property
    def first_position(self) -> int:
        return _FIRST_POSITION

    def build_score_bias(self, inputs: Inputs) -> Value:
        if inputs.score_bias is None:
            shape = (self.config.relative_attention_num_buckets, self.config.num_attention_heads)
            table = self.backbone["encoder.relative_attention_bias.weight"].read(*shape)
            offsets = relative_positions.build_offsets(inputs.max_sequence_length)
            inputs.score_bias = relative_positions.build_bias(offsets, table[:_BUCKET_COUNT], _MAX_DISTANCE)
        return inputs.score_bias
