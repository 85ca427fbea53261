"""BERT and those that differ from it only in names and heads: RoBERTa, XLM-R and DistilBERT."""

from typing import ClassVar, NamedTuple

import msgspec

from sr_export.architectures.encoder import Encoder, Inputs
from sr_export.checkpoint.schema import Size, require
from sr_export.checkpoint.weights import Weights
from sr_export.graph import Value
from sr_export.graph.blocks import ACTIVATIONS, attention, layer_norm, linear, linear_activation, project
from sr_providers import Array


class BertConfig(msgspec.Struct):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    max_position_embeddings: Size
    hidden_act: str = "gelu"
    type_vocab_size: int = 2
    layer_norm_eps: float = 1e-12
    pad_token_id: int | None = 1
    position_embedding_type: str = "absolute"
    is_decoder: bool = False
    is_causal: bool | None = None

    def __post_init__(self) -> None:
        require("hidden_act", self.hidden_act, *ACTIVATIONS)
        require("position_embedding_type", self.position_embedding_type, "absolute")
        require("is_decoder", self.is_decoder, False)
        require("is_causal", self.is_causal, None, False)
        if self.hidden_size % self.num_attention_heads:
            raise ValueError(f"{self.num_attention_heads} heads do not divide a width of {self.hidden_size}")


class DistilBertConfig(BertConfig):
    hidden_size: Size = msgspec.field(name="dim")
    intermediate_size: Size = msgspec.field(name="hidden_dim")
    num_hidden_layers: Size = msgspec.field(name="n_layers")
    num_attention_heads: Size = msgspec.field(name="n_heads")
    hidden_act: str = msgspec.field(name="activation", default="gelu")
    type_vocab_size: int = 0


class LayerNames(NamedTuple):
    """What a checkpoint calls the parts of a layer. The defaults are BERT's."""

    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    output: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    mlp_norm: str = "output.LayerNorm"


class Bert(Encoder):
    """A post-norm encoder with learned absolute positions."""

    tokenizer_class = "BertTokenizer"
    prefix = "bert"
    table = "embeddings.word_embeddings.weight"
    unused_tensors = ("*position_ids", "*token_type_ids", "*pooler.*", "cls.*", "lm_head.*", "vocab_*")
    config_type: ClassVar[type[BertConfig]] = BertConfig
    layer_name: ClassVar[str] = "encoder.layer"
    names: ClassVar[LayerNames] = LayerNames()
    # For sequence classification: a dense layer, its activation, and the layer that outputs the logits.
    head_names: ClassVar[tuple[str, str, str]] = ("pooler.dense", "tanh", "classifier")

    def configure(self, file: str) -> None:
        config = self.checkpoint.read_json(file, self.config_type)
        self.config = config
        self.hidden_size = config.hidden_size
        self.num_layers = config.num_hidden_layers
        self.vocab_size = config.vocab_size
        self.max_positions = config.max_position_embeddings - self.first_position

    @property
    def first_position(self) -> int:
        return 0

    def embed(self, x: Value, inputs: Inputs) -> Value:
        config = self.config
        tables = self.backbone["embeddings"]
        by_position = tables["position_embeddings.weight"].read(config.max_position_embeddings, x.width)
        if config.type_vocab_size:
            by_type = tables["token_type_embeddings.weight"].read(config.type_vocab_size, x.width)
            if len(by_type) > 1:
                x += x.graph.add_constant(by_type).op("Gather", inputs.types)
            else:
                x += by_type
        x += x.graph.add_constant(by_position[self.first_position :]).op("Gather", inputs.positions)
        return layer_norm(x, tables["LayerNorm"], config.layer_norm_eps)

    def build_score_bias(self, inputs: Inputs) -> Value | None:
        """What is added to the attention scores of every layer."""
        return None

    def layer(self, x: Value, index: int, inputs: Inputs, only_pooled: bool) -> Value:
        layer = self.backbone[f"{self.layer_name}.{index}"]
        epsilon = self.config.layer_norm_eps
        x = layer_norm(self._add_attention(x, layer, inputs, only_pooled), layer[self.names.attention_norm], epsilon)
        return layer_norm(self._add_mlp(x, layer), layer[self.names.mlp_norm], epsilon)

    def _add_attention(self, x: Value, layer: Weights, inputs: Inputs, only_pooled: bool) -> Value:
        names = self.names
        width = x.width
        queries = inputs.get_queries(only_pooled)

        # The key's bias adds the same to all of a query's scores, so it is only marked as used.
        layer[names.key]["bias"].read(width)
        # The value's bias passes through attention unchanged, so it is folded into the output's.
        output_matrix = layer[names.output]["weight"].read(width, width)
        value_bias = layer[names.value]["bias"].read(width)
        output_bias: Array = layer[names.output]["bias"].read(width) + output_matrix @ value_bias

        residual = queries.select(x)
        q = linear(residual, layer[names.query], width, bias=True)
        k = linear(x, layer[names.key], width)
        v = linear(x, layer[names.value], width)
        heads = self.config.num_attention_heads
        attended = attention(q, k, v, queries.blocks, heads=heads, bias=self.build_score_bias(inputs))
        return project(attended, output_matrix) + output_bias + residual

    def _add_mlp(self, x: Value, layer: Weights) -> Value:
        hidden = linear_activation(x, layer[self.names.up], self.config.intermediate_size, self.config.hidden_act)
        return linear(hidden, layer[self.names.down], x.width, bias=True) + x

    def classify(self, x: Value, classes: int, is_pooled: bool) -> Value:
        if not is_pooled:
            return linear(x, self.weights["classifier"], classes, bias=True, exact=True)
        dense_name, activation, output_name = self.head_names
        # BERT's pooler belongs to the backbone, and the other architectures' dense layers to the head.
        dense_weights = self.backbone[dense_name] or self.weights[dense_name]
        x = ACTIVATIONS[activation](linear(x, dense_weights, x.width, bias=True, exact=True))
        return linear(x, self.weights[output_name], classes, bias=True, exact=True)


class Roberta(Bert):
    tokenizer_class = "RobertaTokenizer"
    prefix = "roberta"
    head_names = ("classifier.dense", "tanh", "classifier.out_proj")

    @property
    def first_position(self) -> int:
        return (self.config.pad_token_id or 0) + 1


class XlmRoberta(Roberta):
    tokenizer_class = "XLMRobertaTokenizer"


class DistilBert(Bert):
    prefix = "distilbert"
    config_type = DistilBertConfig
    layer_name = "transformer.layer"
    names = LayerNames(
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        output="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        mlp_norm="output_layer_norm",
    )
    head_names = ("pre_classifier", "relu", "classifier")
