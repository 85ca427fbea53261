"""vela3-fast's configuration files and tokenizer."""

import json
from typing import Annotated, Any

import msgspec
import tokenizers

from sr_export.checkpoint import Checkpoint
from sr_export.checkpoint.schema import Size, require
from sr_export.errors import ExportError
from sr_packs.vela3.settings import Package, Trained

_MARKERS = ("[Q]", "[O]", "[ABS]", "[E]", "[SEP_SCHEMA]", "[SEG_user]", "[SEG_context]", "[SEG_answer]")
_LABEL_SETS = ("pii", "halu", "toxic")


class _Decision(msgspec.Struct):
    marker_ids: dict[str, int]
    proj_dim: Size
    max_len: Size


class UltraBertConfig(msgspec.Struct):
    vocab_size: Size
    hidden_size: Size
    intermediate_size: Size
    num_hidden_layers: Size
    num_attention_heads: Size
    num_key_value_heads: Size
    head_dim: Size
    attention_windows: list[Size | None]
    rope_theta: float | list[float]
    bos_token_id: int
    eos_token_id: int
    decision: _Decision
    rms_norm_eps: float = 1e-6
    hidden_act: str = "silu"
    attention_bias: bool = False
    mlp_bias: bool = False
    rope_scaling: dict[str, Any] | None = None
    rope_parameters: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        require("hidden_act", self.hidden_act, "silu")
        require("attention_bias", self.attention_bias, False)
        require("mlp_bias", self.mlp_bias, False)
        _require_unscaled("rope_scaling", self.rope_scaling or {})
        _require_unscaled("rope_parameters", self.rope_parameters or {})
        require("num_key_value_heads", self.num_key_value_heads, self.num_attention_heads)
        require("the list of markers", sorted(self.decision.marker_ids), sorted(_MARKERS))
        if not len(self.attention_windows) == len(self.thetas) == self.num_hidden_layers:
            raise ValueError(
                f"attention_windows and rope_theta need an entry for each of {self.num_hidden_layers} layers"
            )
        if not all(0 <= token < self.vocab_size for token in self.markers.values()):
            raise ValueError(f"a marker's id is outside the vocabulary of {self.vocab_size}")

    @property
    def thetas(self) -> list[float]:
        return self.rope_theta if isinstance(self.rope_theta, list) else [self.rope_theta] * self.num_hidden_layers

    @property
    def markers(self) -> dict[str, int]:
        return {"BOS": self.bos_token_id, **self.decision.marker_ids, "EOS": self.eos_token_id}


def _require_unscaled(name: str, rope: dict[str, Any]) -> None:
    """Rotary settings are in one object, or in one for each type of layer."""
    for key, value in rope.items():
        if isinstance(value, dict):
            _require_unscaled(f"{name}.{key}", value)
        elif key in ("rope_type", "type"):
            require(f"{name}.{key}", value, "default")


class _Entry(msgspec.Struct):
    """A trained question as stored in router_questions.json. Upstream accepts any JSON value for these."""

    id: Any
    type: str
    options: dict[str, Any] | Annotated[list[Any], msgspec.Meta(max_length=0)] | None = None
    over: Any = None
    abstain: Any = False

    def as_trained(self) -> Trained:
        configured = self.options if isinstance(self.options, dict) else {}
        # Python's `str` and not JSON, because that is the text that upstream puts in the prompt.
        options: dict[str, str | None] = {name: str(text or "") for name, text in configured.items()}
        over = self.over if isinstance(self.over, str) else None  # Anything but a part's name means the last part.
        return Trained(str(self.id), self.type, options, over, bool(self.abstain))


class _Questions(msgspec.Struct):
    questions: dict[str, _Entry]


def read_package(checkpoint: Checkpoint) -> tuple[Package, dict[str, Trained]]:
    name = "vela3_config.json"
    require("format", checkpoint.read_json(name, dict[str, Any]).get("format"), "vela3-encoder/1")
    if "vela3.1" in str(checkpoint).rpartition("/")[2]:
        raise ExportError(f"{checkpoint} uses a prompt format that is not implemented; export vela3-fast")
    package = checkpoint.read_json(name, Package)
    # Upstream routes and calibrates a set of any other name by other rules.
    for label_set in package.span.router_label_sets:
        require("a name in span.router_label_sets", label_set, *_LABEL_SETS)
    if "evidence" in package.span.schemas:  # Upstream would describe the evidence labels from it.
        require("a name in span.schemas", "evidence", *_LABEL_SETS)
    entries = checkpoint.read_json("router_questions.json", _Questions).questions
    return package, {" ".join(text.split()): entry.as_trained() for text, entry in entries.items()}


def read_tokenizer(checkpoint: Checkpoint) -> tokenizers.Tokenizer:
    """Markers go in by id, so their names in a text stay text."""
    tokenizer_json = checkpoint.read_json("tokenizer.json", dict[str, Any])
    added_tokens = tokenizer_json.get("added_tokens", [])
    tokenizer_json["added_tokens"] = [token for token in added_tokens if token["content"] not in _MARKERS]
    try:
        return tokenizers.Tokenizer.from_buffer(json.dumps(tokenizer_json).encode())
    except ValueError as error:
        raise ExportError(f"tokenizer.json of {checkpoint} is invalid ({error}); check the file") from error
