"""One request's groups, and its reply in OpenAI's shapes: whole, or as the chunks of a stream."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from sr_packs.chat import envelope
from sr_packs.chat.detokenizer import Detokenizer
from sr_packs.chat.reply_form import ReplyForm
from sr_packs.chat.reply_parser import ReplyParser
from sr_packs.chat.sequence import Piece, Scored
from sr_packs.chat.sequence_group import Delta, SequenceGroup

Fields = dict[str, Any]

_OPENING: Fields = {"role": "assistant", "content": ""}


class Job:
    """One request's sequence groups, and what has been sent of its reply: which choices, and how many tokens."""

    def __init__(
        self,
        groups: Sequence[SequenceGroup],
        chat: bool,
        echoes: Sequence[str],
        fields: Mapping[str, Any],
        form: ReplyForm | None,
    ) -> None:
        """`echoes` has the text with which each group's replies begin. With no `form`, a chat reply is all content."""
        self.groups = groups
        self.streams = bool(fields.get("stream"))
        self.prompt_tokens = sum(len(group.rules.prompt) for group in groups)
        self.output_tokens = 0
        self._chat = chat
        self._echo = bool(fields.get("echo"))
        self._echoes = dict(zip(groups, echoes, strict=True))
        self._includes_usage = bool(fields.get("stream_options", {}).get("include_usage"))
        self._params = groups[0].rules.params
        self._tokenizer = groups[0].rules.tokenizer
        self._first_choices = {group: index * self._params.n for index, group in enumerate(groups)}
        self._begun: set[int] = set()
        self._parsers = [ReplyParser(form) for _ in range(self._params.n)] if form else []
        self._envelope = envelope.Envelope(chat)

    def whole(self, model: str, deltas: Iterable[Delta]) -> Fields:
        joined: dict[int, Delta] = {}
        for delta in deltas:
            whole = joined.setdefault(self._index(delta), Delta(delta.group, delta.reply, []))
            whole.pieces.extend(delta.pieces)
        choices = [self._choice(joined[index], "message") for index in sorted(joined)]
        return self._envelope.whole(model, choices) | self._opening_fields | {"usage": self._usage}

    def chunks(self, model: str, delta: Delta) -> list[Fields]:
        chunks = [self._role_chunk(model, delta), self._chunk(model, delta)]
        return [chunk | {"usage": None} if self._includes_usage else chunk for chunk in chunks if chunk]

    def _role_chunk(self, model: str, delta: Delta) -> Fields | None:
        """OpenAI's stream helper counts the log-probabilities in a later choice's first chunk twice, so it has none."""
        index = self._index(delta)
        if not (self._chat and self._begun) or index in self._begun or self._params.logprobs is None:
            return None
        self._begun.add(index)
        opening = {"delta": _OPENING, "logprobs": None, "finish_reason": None, "stop_reason": None}
        return self._envelope.chunk(model, [{"index": index, **opening}])

    def _chunk(self, model: str, delta: Delta) -> Fields | None:
        """`None` while all that is new is held back."""
        is_first_chunk = not self._begun
        choice_has_begun = self._index(delta) in self._begun
        choice = self._choice(delta, "delta")
        chunk = self._envelope.chunk(model, [choice])
        if is_first_chunk:
            chunk |= self._opening_fields
        last = delta.pieces[-1]
        has_news = (choice["delta"] if self._parsers else last.text) or last.scored or last.finish_reason
        return None if choice_has_begun and not has_news else chunk

    def last_chunk(self, model: str) -> Fields | None:
        chunk = self._envelope.chunk(model, []) | {"usage": self._usage}
        return chunk if self._includes_usage else None

    @property
    def _usage(self) -> Fields:
        details = {"cached_tokens": sum(group.cached_tokens for group in self.groups)}
        return envelope.usage(self.prompt_tokens, self.output_tokens) | {"prompt_tokens_details": details}

    @property
    def _opening_fields(self) -> Fields:
        """A chat's prompt has its log-probabilities at the top of the reply, or of its first chunk."""
        return self._prompt_logprobs(self.groups[0]) if self._chat else {}

    def _index(self, delta: Delta) -> int:
        return self._first_choices[delta.group] + delta.reply

    def _choice(self, delta: Delta, message_key: str) -> Fields:
        index = self._index(delta)
        begins = index not in self._begun
        self._begun.add(index)
        self.output_tokens += len(delta.pieces)

        text = "".join(piece.text for piece in delta.pieces)
        if self._chat:
            content = self._chat_content(delta, text, begins, message_key)
        else:
            content = self._completion_content(delta, text, begins)
        last = delta.pieces[-1]
        finish_reason = last.finish_reason
        if finish_reason == "stop" and self._parsers and self._parsers[index].made_calls:
            finish_reason = "tool_calls"
        return {"index": index, **content, "finish_reason": finish_reason, "stop_reason": last.stop_reason}

    def _chat_content(self, delta: Delta, text: str, begins: bool, message_key: str) -> Fields:
        message = self._parsed(delta, text, is_whole=message_key == "message") if self._parsers else {"content": text}
        if begins:
            message = _OPENING | message
        logprobs = None if self._params.logprobs is None else self._chat_logprobs(delta.pieces)
        return {message_key: message, "logprobs": logprobs}

    def _parsed(self, delta: Delta, text: str, is_whole: bool) -> Fields:
        parser = self._parsers[self._index(delta)]
        for piece in delta.pieces:
            parser.note_token(piece.token, piece.offset)
        parts = parser.feed(text, is_last=delta.pieces[-1].finish_reason is not None)
        calls = [call if is_whole else {"index": index} | call for index, call in parts.calls.items()]
        fields = {"content": parts.content, "reasoning": parts.reasoning, "tool_calls": calls}
        present: Fields = {name: value for name, value in fields.items() if value}
        return {"content": None} | present if is_whole and calls else present

    def _completion_content(self, delta: Delta, text: str, begins: bool) -> Fields:
        logprobs = None if self._params.logprobs is None else self._completion_logprobs(delta, begins)
        if not begins:
            return {"text": text, "logprobs": logprobs}
        return {"text": self._echoes[delta.group] + text, "logprobs": logprobs, **self._prompt_logprobs(delta.group)}

    def _chat_logprobs(self, pieces: Iterable[Piece]) -> Fields:
        def entry(token: int, logprob: float) -> Fields:
            return {"token": self._spell(token), "logprob": logprob, "bytes": list(self._tokenizer.bytes_of(token))}

        content = []
        for piece in pieces:
            if scored := piece.scored:
                top = [entry(token, logprob) for token, logprob in scored.likeliest.items()]
                content.append(entry(scored.token, scored.logprob) | {"top_logprobs": top})
        return {"content": content}

    def _completion_logprobs(self, delta: Delta, begins: bool) -> Fields:
        rows = self._echoed_tokens(delta.group) if begins and self._echo else []
        echo_length = len(self._echoes[delta.group])
        for piece in delta.pieces:
            if piece.scored:
                rows.append((piece.scored.token, echo_length + piece.offset, piece.scored))
        return {
            "tokens": [self._spell(token) for token, _, _ in rows],
            "text_offset": [offset for _, offset, _ in rows],
            "token_logprobs": [scored.logprob if scored else None for _, _, scored in rows],
            "top_logprobs": [self._top_logprobs(scored) if scored else None for _, _, scored in rows],
        }

    def _echoed_tokens(self, group: SequenceGroup) -> list[tuple[int, int, Scored | None]]:
        """Each prompt token, with its offset in the echoed text and its score. The first has no score."""
        detokenizer = Detokenizer(stops=(), keeps_stop=False)
        starts = []
        for token in group.rules.prompt:
            starts.append(detokenizer.length)
            detokenizer.add(self._tokenizer.bytes_of(token))
        # The tokens may start with more than the text does, such as a start token.
        extra = detokenizer.length - len(self._echoes[group])
        offsets = [max(start - extra, 0) for start in starts]
        return list(zip(group.rules.prompt, offsets, [None, *group.prompt_scores], strict=False))

    def _top_logprobs(self, scored: Scored) -> dict[str, float]:
        return {self._spell(token): logprob for token, logprob, _ in _ranked(scored, self._params.logprobs)}

    def _prompt_logprobs(self, group: SequenceGroup) -> Fields:
        if (count := self._params.prompt_logprobs) is None:
            return {}
        places = [
            {
                str(token): {"logprob": logprob, "rank": rank, "decoded_token": self._spell(token)}
                for token, logprob, rank in _ranked(scored, count)
            }
            for scored in group.prompt_scores
        ]
        return {"prompt_logprobs": [None, *places]}

    def _spell(self, token: int) -> str:
        data = self._tokenizer.bytes_of(token)
        try:
            return data.decode()
        except UnicodeDecodeError:  # Part of a character, as OpenAI writes it.
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def _ranked(scored: Scored, count: int | None) -> list[tuple[int, float, int]]:
    """The likeliest tokens, and the chosen one if it is not among them."""
    rows = [(token, logprob, rank) for rank, (token, logprob) in enumerate(scored.likeliest.items(), 1)][:count]
    if all(token != scored.token for token, _, _ in rows):
        rows.append((scored.token, scored.logprob, scored.rank))
    return rows
