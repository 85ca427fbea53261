"""A chat model's tokenizer, which reads control tokens in a prompt and turns tokens back into bytes."""

import re
import secrets
from collections.abc import Collection
from pathlib import Path

from tokenizers import decoders

from sr_packs.tokenizer import Tokenizer

_TAG = re.compile(r"<(?!0x)\S+>")
_BYTE_TOKEN = re.compile("<0x([0-9A-F]{2})>")
# A byte-level vocabulary spells a printable byte as itself, and the others in order from U+0100.
_PRINTABLE = (*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100))
_UNPRINTABLE = sorted(set(range(256)) - set(_PRINTABLE))
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {chr(code): byte for code, byte in enumerate(_UNPRINTABLE, 0x100)}


class ChatTokenizer(Tokenizer):
    """Reads the control tokens that a chat template writes, but never those in a caller's text."""

    def __init__(self, file: Path) -> None:
        super().__init__(file)
        backend = self._backend
        self.control_ids = frozenset(self._controls.values())
        # Qwen's `<think>` and `<tool_call>` are not control tokens, but they are not prose either.
        added = backend.get_added_tokens_decoder()
        self.added_tags = {each.content: token for token, each in added.items() if _TAG.fullmatch(each.content)}
        self.markup_ids = self.control_ids.union(self.added_tags.values())
        self.keep_out_of_text(())
        self._byte_level = isinstance(backend.decoder, decoders.ByteLevel)
        # Put inside a control token, this breaks it up, and is then dropped. No caller can guess it.
        self._wedge = f"\ue000{secrets.token_hex(8)}"
        backend.add_special_tokens([self._wedge])
        backend.encode_special_tokens = False
        self._wedge_id = backend.token_to_id(self._wedge)

    def keep_out_of_text(self, tags: Collection[str]) -> None:
        """`as_text` breaks these up, as it does the control tokens."""
        markup = sorted({*self._controls, *tags}, key=len, reverse=True)
        self._markup_pattern = re.compile("|".join(map(re.escape, markup))) if markup else None

    def as_text(self, text: str) -> str:
        """The same text, in which neither `prompt` nor a template will find markup."""
        if self._markup_pattern is None:
            return text
        return self._markup_pattern.sub(lambda found: found[0][0] + self._wedge + found[0][1:], text)

    def prompt(self, markup: str, limit: int) -> list[int] | None:
        """`None` if it is over `limit` tokens."""
        ids = self.text_within(markup, limit + markup.count(self._wedge))
        if ids is None:
            return None
        return [token for token in ids if token != self._wedge_id]

    def bytes_of(self, token: int) -> bytes:
        piece: str | None = self._backend.id_to_token(token)
        # A model may have more rows than its tokenizer has tokens, and the wedge has taken one of their ids.
        if piece is None or token == self._wedge_id:
            return b""
        if self._byte_level:
            # An added token may hold characters that spell no byte, and then it stands for itself.
            is_spelt = all(character in _BYTE_OF for character in piece)
            return bytes(_BYTE_OF[character] for character in piece) if is_spelt else piece.encode()
        byte = _BYTE_TOKEN.fullmatch(piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace("\u2581", " ").encode()
