"""Transformers' tokenizer classes. Each takes only the vocabulary from the files, and sets every other step itself."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import msgspec
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.tokenizer import files, post_processors, settings
from sr_export.tokenizer.tokens import Tokens

_GENERIC_CLASS = "PreTrainedTokenizer"
# Transformers overrides tokenizer_class for these model types.
_FORCED_BY_MODEL_TYPE = {"modernbert": _GENERIC_CLASS, "qwen2": "Qwen2Tokenizer"}
_GENERIC_CLASS_REPOS = ("deepseek-ai/deepseek-r1-distill-llama-", "deepseek-ai/deepseek-coder-")
# These share a builder with another model type, but not its default class.
_DEFAULT_BY_MODEL_TYPE = {"camembert": "CamembertTokenizer", "llama": _GENERIC_CLASS}
_GENERIC_CLASS_HINT = 'set tokenizer_class to "PreTrainedTokenizerFast" in tokenizer_config.json'

_QWEN2_SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
# Qwen 3.5 counts combining marks as letters.
_QWEN3_5_SPLIT = _QWEN2_SPLIT.replace(r"\p{L}+", r"[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
_METASPACE = "\u2581"


@dataclass(frozen=True)
class Parts:
    """The inputs from which a tokenizer class is built."""

    checkpoint: Checkpoint
    config: settings.TokenizerConfig
    tokenizer_json: files.TokenizerJson | None
    tokens: Tokens
    class_name: str

    def get_token_text(self, role: str) -> str:
        if role not in self.tokens.named:
            raise ExportError(
                f"{role} of {self.checkpoint} is empty, and {self.class_name} needs it; "
                "name it in tokenizer_config.json"
            )
        return str(self.tokens.named[role].content)

    def get_special(self, role: str, tokenizer: Tokenizer) -> post_processors.Special:
        text = self.get_token_text(role)
        return text, cast(int, tokenizer.token_to_id(text))  # Every named token has been added.

    def read_model(self, expected_type: str) -> files.Model:
        """Read the model in tokenizer.json. Interpreting it as another type would give wrong token ids."""
        if self.tokenizer_json is None:
            raise files.make_missing_vocab_error(self.checkpoint)
        model = msgspec.json.decode(self.tokenizer_json.model, type=files.Model)
        actual_type = _detect_model_type(model, self.tokenizer_json)
        if actual_type != expected_type:
            is_forced = settings.read_model_config(self.checkpoint).model_type in _FORCED_BY_MODEL_TYPE
            hint = "check that the tokenizer belongs to this model" if is_forced else _GENERIC_CLASS_HINT
            raise ExportError(
                f"{self.checkpoint} is read by {self.class_name}, which is for a {expected_type} vocabulary, "
                f"but its tokenizer.json contains a {actual_type} one; {hint}"
            )
        return model


def _detect_model_type(model: files.Model, tokenizer_json: files.TokenizerJson) -> str:
    """Older files do not state their model's type."""
    if isinstance(model.vocab, list):
        return "Unigram"
    if model.merges is None:
        return model.type or "WordPiece"
    is_byte_level = any(step["type"] == "ByteLevel" for step in files.list_steps(tokenizer_json.pre_tokenizer))
    return "byte-level BPE" if is_byte_level else "BPE"


def _build_generic(parts: Parts) -> Tokenizer:
    if parts.tokenizer_json is None:
        raise files.make_missing_vocab_error(parts.checkpoint)
    return files.load_unmodified(parts.checkpoint)


def _build_word_piece(parts: Parts) -> Tokenizer:
    if parts.tokenizer_json:
        vocab: Any = parts.read_model("WordPiece").vocab
    else:
        vocab = models.WordPiece.read_file(*files.find_vocab_files(parts.checkpoint, "vocab.txt"))
    unknown = parts.get_token_text("unk_token")
    if unknown not in vocab:
        raise ExportError(
            f"the vocabulary of {parts.checkpoint} has no {unknown}; name its unk_token in tokenizer_config.json"
        )
    tokenizer = Tokenizer(models.WordPiece(vocab, unk_token=unknown))
    tokenizer.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=parts.config.tokenize_chinese_chars,
        strip_accents=parts.config.strip_accents,
        lowercase=parts.config.do_lower_case,
    )
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.decoder = decoders.WordPiece()
    return tokenizer


def _build_bpe(model: files.Model, **options: Any) -> models.BPE:
    vocab: Any = model.vocab
    merges: Any = [tuple(merge.split(" ")) if isinstance(merge, str) else merge for merge in model.merges or []]
    return models.BPE(vocab, merges, **options)


def _build_byte_level(parts: Parts) -> Tokenizer:
    if parts.tokenizer_json:
        model = _build_bpe(parts.read_model("byte-level BPE"))
    else:
        model = models.BPE.from_file(*files.find_vocab_files(parts.checkpoint, "vocab.json", "merges.txt"))
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=bool(parts.config.add_prefix_space))
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _build_qwen(split: str, parts: Parts) -> Tokenizer:
    tokenizer = _build_byte_level(parts)
    tokenizer.normalizer = normalizers.NFC()
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=bool(parts.config.add_prefix_space), use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(split), "isolated"), to_bytes])
    return tokenizer


def _build_llama(parts: Parts) -> Tokenizer:
    tokenizer = Tokenizer(_build_bpe(parts.read_model("BPE"), fuse_unk=True, byte_fallback=True))
    decoding = [decoders.Replace(_METASPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    scheme = "never"
    if parts.config.add_prefix_space is not False:
        scheme = "always" if parts.config.legacy else "first"
        decoding.append(decoders.Strip(" ", left=1))
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
    tokenizer.decoder = decoders.Sequence(decoding)
    return tokenizer


def _build_unigram(parts: Parts, vocab: Any, unknown_id: int, *, prefix_space: bool) -> Tokenizer:
    tokenizer = Tokenizer(models.Unigram(vocab, unknown_id, byte_fallback=False))
    saved_steps = files.list_steps(parts.tokenizer_json.normalizer if parts.tokenizer_json else None)
    if tables := [step["precompiled_charsmap"] for step in saved_steps if step["type"] == "Precompiled"]:
        tokenizer.normalizer = normalizers.Precompiled(base64.b64decode(tables[0]))
    scheme = "always" if prefix_space else "never"
    metaspace = pre_tokenizers.Metaspace(prepend_scheme=scheme)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), metaspace])
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=scheme)
    return tokenizer


def _build_t5(parts: Parts) -> Tokenizer:
    return _build_unigram(parts, parts.read_model("Unigram").vocab, unknown_id=2, prefix_space=True)


def _build_xlm_roberta(parts: Parts) -> Tokenizer:
    return _build_unigram(parts, parts.read_model("Unigram").vocab, unknown_id=3, prefix_space=_has_prefix_space(parts))


def _build_camembert(parts: Parts) -> Tokenizer:
    vocab = parts.read_model("Unigram").vocab
    unknown = parts.get_token_text("unk_token")
    unknown_id = next((index for index, entry in enumerate(vocab) if entry[0] == unknown), 0)
    return _build_unigram(parts, vocab, unknown_id, prefix_space=_has_prefix_space(parts))


def _has_prefix_space(parts: Parts) -> bool:
    """Where the default is true, an explicit null still means false."""
    configured = parts.checkpoint.read_json("tokenizer_config.json", dict[str, Any], optional=True)
    return bool(configured.get("add_prefix_space", True))


def _build_saved_processor(parts: Parts, tokenizer: Tokenizer) -> processors.PostProcessor:
    """With a tokenizer.json, add_bos_token and add_eos_token are ignored."""
    if parts.tokenizer_json and parts.tokenizer_json.post_processor:
        return post_processors.from_json(parts.tokenizer_json.post_processor)
    enabled = {"bos_token": parts.config.add_bos_token, "eos_token": parts.config.add_eos_token}
    roles = [] if parts.tokenizer_json else [role for role in enabled if enabled[role] and role in parts.tokens.named]
    slots = [slot for slot in ("bos_token", "text", "eos_token") if slot == "text" or slot in roles]
    first = " ".join(slots).replace("text", "$A")
    second = " ".join(f"{slot}:1" for slot in slots).replace("text", "$B")
    specials = {role: parts.get_special(role, tokenizer) for role in roles}
    return post_processors.build_template(first, f"{first} {second}", **specials)


def _build_bert_processor(parts: Parts, tokenizer: Tokenizer) -> processors.PostProcessor:
    cls = parts.get_special("cls_token", tokenizer)
    sep = parts.get_special("sep_token", tokenizer)
    return post_processors.build_template("cls $A sep", "cls $A sep $B:1 sep:1", cls=cls, sep=sep)


def _build_roberta_processor(parts: Parts, tokenizer: Tokenizer) -> processors.PostProcessor:
    cls = parts.get_special("cls_token", tokenizer)
    sep = parts.get_special("sep_token", tokenizer)
    return processors.RobertaProcessing(sep, cls, parts.config.trim_offsets, bool(parts.config.add_prefix_space))


def _build_mpnet_processor(parts: Parts, tokenizer: Tokenizer) -> processors.PostProcessor:
    cls = parts.get_special("cls_token", tokenizer)
    sep = parts.get_special("sep_token", tokenizer)
    return processors.RobertaProcessing(sep, cls, trim_offsets=True, add_prefix_space=False)


def _build_xlm_processor(parts: Parts, tokenizer: Tokenizer) -> processors.PostProcessor:
    bos = parts.get_special("bos_token", tokenizer)
    eos = parts.get_special("eos_token", tokenizer)
    return post_processors.build_template("bos $A eos", "bos $A eos eos $B eos", bos=bos, eos=eos)


def _build_t5_processor(parts: Parts, tokenizer: Tokenizer) -> processors.PostProcessor:
    return post_processors.build_template("$A eos", "$A eos $B eos", eos=parts.get_special("eos_token", tokenizer))


@dataclass(frozen=True)
class TokenizerClass:
    build: Callable[[Parts], Tokenizer]
    build_post_processor: Callable[[Parts, Tokenizer], processors.PostProcessor] = _build_saved_processor
    tokens: Mapping[str, Any] = field(default_factory=dict)  # Where the checkpoint names none.
    inputs: tuple[str, ...] = ("input_ids",)
    resets_token_flags: bool = False  # Whether special tokens lose their flags, such as lstrip.


def _name_tokens(**texts: str) -> dict[str, Any]:
    return {f"{role}_token": text for role, text in texts.items()}


_END_OF_TEXT = "<|endoftext|>"
_BERT_TOKENS = _name_tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ROBERTA_TOKENS = _name_tokens(bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>")
_MPNET_TOKENS = _ROBERTA_TOKENS | _name_tokens(unk="[UNK]")
_GPT2_TOKENS = _name_tokens(bos=_END_OF_TEXT, eos=_END_OF_TEXT, unk=_END_OF_TEXT) | {"pad_token": None}
_QWEN_TOKENS = _name_tokens(eos=_END_OF_TEXT, unk=_END_OF_TEXT, pad=_END_OF_TEXT)
_T5_TOKENS = _name_tokens(eos="</s>", unk="<unk>", pad="<pad>") | {"extra_ids": 100}
_CAMEMBERT_TOKENS = _ROBERTA_TOKENS | {"additional_special_tokens": ["<s>NOTUSED", "</s>NOTUSED", "<unk>NOTUSED"]}

_GENERIC = TokenizerClass(_build_generic)
_BERT = TokenizerClass(_build_word_piece, _build_bert_processor, _BERT_TOKENS, inputs=("input_ids", "token_type_ids"))
_ROBERTA = TokenizerClass(_build_byte_level, _build_roberta_processor, _ROBERTA_TOKENS)

# Without the suffix Fast, which makes no difference.
BY_NAME = {
    _GENERIC_CLASS: _GENERIC,
    "BartTokenizer": _ROBERTA,
    "BertTokenizer": _BERT,
    "BloomTokenizer": _GENERIC,
    "CamembertTokenizer": TokenizerClass(_build_camembert, _build_xlm_processor, _CAMEMBERT_TOKENS),
    "DistilBertTokenizer": TokenizerClass(_build_word_piece, _build_bert_processor, _BERT_TOKENS),
    "ElectraTokenizer": _BERT,
    "GPT2Tokenizer": TokenizerClass(_build_byte_level, tokens=_GPT2_TOKENS),
    "LlamaTokenizer": TokenizerClass(_build_llama, tokens=_name_tokens(bos="<s>", eos="</s>", unk="<unk>")),
    "MPNetTokenizer": TokenizerClass(_build_word_piece, _build_mpnet_processor, _MPNET_TOKENS),
    "MobileBertTokenizer": _BERT,
    "Qwen2Tokenizer": TokenizerClass(partial(_build_qwen, _QWEN2_SPLIT), tokens=_QWEN_TOKENS, resets_token_flags=True),
    "Qwen3_5Tokenizer": TokenizerClass(partial(_build_qwen, _QWEN3_5_SPLIT), tokens=_QWEN_TOKENS),
    "RobertaTokenizer": _ROBERTA,
    "T5Tokenizer": TokenizerClass(_build_t5, _build_t5_processor, _T5_TOKENS),
    "TokenizersBackend": _GENERIC,
    "XLMRobertaTokenizer": TokenizerClass(_build_xlm_roberta, _build_xlm_processor, _ROBERTA_TOKENS),
}


def resolve_class_name(checkpoint: Checkpoint, config: settings.TokenizerConfig, default_class: str) -> str:
    """The class that AutoTokenizer takes."""
    code = config.auto_map.get("AutoTokenizer") if isinstance(config.auto_map, dict) else config.auto_map
    if code:
        raise ExportError(
            f"auto_map in tokenizer_config.json of {checkpoint} names the code {code}, which is never run; "
            "remove auto_map if the tokenizer is right without it"
        )
    if (checkpoint.source.repo or "").lower().startswith(_GENERIC_CLASS_REPOS):
        return _GENERIC_CLASS
    model = settings.read_model_config(checkpoint)
    if model.model_type in _FORCED_BY_MODEL_TYPE:
        return _FORCED_BY_MODEL_TYPE[model.model_type]
    default = _DEFAULT_BY_MODEL_TYPE.get(model.model_type, default_class)
    configured = config.tokenizer_class or model.tokenizer_class or default
    name = configured.removesuffix("Fast")
    if name not in BY_NAME:
        raise ExportError(
            f"tokenizer_class of {checkpoint} is {configured!r}, which is not implemented. If Transformers 5 can save "
            f"it as a tokenizer.json, do that with save_pretrained, then {_GENERIC_CLASS_HINT}"
        )
    return name
