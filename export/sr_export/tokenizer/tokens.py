"""The tokens on top of a vocabulary, gathered from the four files that can list them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenizers import AddedToken, Tokenizer

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_export.tokenizer.files import TokenizerJson

# Tokens that are not in the vocabulary get their ids in this order.
_ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_EXTRA = "extra_special_tokens"
_ADDITIONAL = "additional_special_tokens"  # The older name.
_SENTINELS = "extra_ids"

Fields = dict[str, Any]


@dataclass
class Tokens:
    """The added tokens: those listed by id, those with a role such as `eos_token`, and the other special ones."""

    numbered: dict[int, AddedToken] = field(default_factory=dict)
    named: dict[str, AddedToken] = field(default_factory=dict)
    extra: list[AddedToken] = field(default_factory=list)

    def add_to(self, tokenizer: Tokenizer, *, resets_token_flags: bool) -> None:
        """The saved ids only set the order: a new token takes the next free id."""
        listed = [self.numbered[token_id] for token_id in sorted(self.numbered)]
        existing = {token.content for token in [*tokenizer.get_added_tokens_decoder().values(), *listed]}
        controls = [*self.named.values(), *self.extra]
        added = listed + [token for token in controls if token.content not in existing]
        named = {token.content for token in self.named.values()}
        for token in added:
            if token.content in named:
                token.special = True
        tokenizer.add_tokens(added)
        if resets_token_flags:
            tokenizer.add_tokens([AddedToken(token.content, special=True) for token in controls])


def read_tokens(checkpoint: Checkpoint, defaults: Mapping[str, Any], tokenizer_json: TokenizerJson | None) -> Tokens:
    """`defaults` are the tokenizer class's, with the keys of tokenizer_config.json."""
    fields = checkpoint.read_json("tokenizer_config.json", Fields, optional=True)
    try:
        if _ADDITIONAL in fields:
            fields.setdefault(_EXTRA, fields.pop(_ADDITIONAL))
        _lift_named_extras(fields)
        if "added_tokens_decoder" in fields:
            # This list replaces the older files, and the list in tokenizer.json too.
            numbered = {int(key): _parse_token(token) for key, token in fields["added_tokens_decoder"].items()}
        else:
            _merge_special_tokens_map(checkpoint, fields)
            numbered = _read_added_tokens_file(checkpoint, fields)
            if tokenizer_json:
                numbered |= {token["id"]: _parse_token(token) for token in tokenizer_json.added_tokens}
        if tokenizer_json and tokenizer_json.padding:
            defaults = {"pad_token": tokenizer_json.padding["pad_token"], **defaults}
        return Tokens(numbered, _collect_named({**defaults, **fields}), _collect_extra(fields, defaults))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ExportError(
            f"a token of {checkpoint} is invalid ({error!r}); "
            "check those in tokenizer_config.json and special_tokens_map.json"
        ) from error


def _parse_token(saved: str | Fields) -> AddedToken:
    if isinstance(saved, str):
        return AddedToken(saved, special=True)
    return AddedToken(saved["content"], **{flag: saved[flag] for flag in _FLAGS if flag in saved})


def _lift_named_extras(fields: Fields) -> None:
    """Given as a mapping, extra tokens have names, as `eos_token` has."""
    if isinstance(fields.get(_EXTRA), dict):
        fields.setdefault("model_specific_special_tokens", {}).update(fields.pop(_EXTRA))


def _merge_special_tokens_map(checkpoint: Checkpoint, fields: Fields) -> None:
    for key, saved in checkpoint.read_json("special_tokens_map.json", Fields, optional=True).items():
        if key == _EXTRA and isinstance(saved, list):
            fields[key] = [*(fields.get(key) or []), *map(_as_special, saved)]
        elif key == _ADDITIONAL and saved:
            fields[key] = list(map(_as_special, saved))
        else:
            fields[key] = saved
    _lift_named_extras(fields)


def _as_special(saved: str | Fields) -> str | Fields:
    return saved if isinstance(saved, str) else saved | {"special": True}


def _read_added_tokens_file(checkpoint: Checkpoint, fields: Fields) -> dict[int, AddedToken]:
    controls = [*(fields.get(role) for role in _ROLES), *(fields.get(_EXTRA) or [])]
    special = {_parse_token(saved).content for saved in controls if saved}
    ids = checkpoint.read_json("added_tokens.json", dict[str, int], optional=True)
    return {token_id: AddedToken(text, special=text in special) for text, token_id in ids.items()}


def _collect_named(fields: Fields) -> dict[str, AddedToken]:
    standard = {role: fields.get(role) for role in _ROLES}
    # The test of the type leaves out switches such as add_bos_token.
    custom = {key: saved for key, saved in fields.items() if key.endswith("_token") and isinstance(saved, str | dict)}
    named = standard | custom | (fields.get("model_specific_special_tokens") or {})
    return {role: _parse_token(saved) for role, saved in named.items() if saved}


def _collect_extra(fields: Fields, defaults: Mapping[str, Any]) -> list[AddedToken]:
    if _EXTRA in fields:
        return list(map(_parse_token, fields[_EXTRA] or []))
    extra = list(map(_parse_token, fields.get(_ADDITIONAL, defaults.get(_ADDITIONAL)) or []))
    if _SENTINELS in defaults and not any("<extra_id_" in token.content for token in extra):
        count = fields.get(_SENTINELS, defaults[_SENTINELS])
        extra += [_parse_token(f"<extra_id_{index}>") for index in range(count)]
    return extra
