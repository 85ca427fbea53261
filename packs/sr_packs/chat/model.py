"""A chat model: from a request's fields to a job, and the Python API."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import numpy as np

from sr_packs.chat import limits, reply_grammar, requests, sampler, structured, template_messages
from sr_packs.chat.batch import Batch
from sr_packs.chat.chat_format import ChatFormat
from sr_packs.chat.drafter import DRAFT_TOKENS
from sr_packs.chat.grammar import Grammar, Grammars
from sr_packs.chat.job import Job
from sr_packs.chat.kv_cache import KVCache
from sr_packs.chat.params import BeamSearchParams, SamplingParams, refusal
from sr_packs.chat.prefix_cache import PrefixCache
from sr_packs.chat.reply_form import ReplyForm
from sr_packs.chat.sequence import Rules
from sr_packs.chat.sequence_group import BeamSearch, Delta, Sampling, SequenceGroup
from sr_packs.chat.settings import ChatSettings
from sr_packs.chat.tokens import ChatTokenizer
from sr_packs.embedding_table import EmbeddingTable
from sr_packs.errors import RequestError
from sr_packs.manifest import Manifest
from sr_packs.model import BATCH_ROWS, BATCH_TOKENS, LoadOptions, Model, check_characters
from sr_providers import Array, Runtime

CACHED_CONTEXTS = 2  # The default size of the cache, in sequences of the greatest length.

_COMPLETION_TOKENS = 16
_PROBED_LOGITS = 16

Params = SamplingParams | BeamSearchParams | None


class Generator(Model):
    """`generate` continues prompts, and `chat` answers messages. Both return what the HTTP routes do."""

    known_request: ClassVar = {"prompt": "One, two, three,"}
    tokenizer_class = ChatTokenizer
    tokenizer: ChatTokenizer

    def __init__(self, folder: Path, manifest: Manifest, runtime: Runtime, options: LoadOptions) -> None:
        super().__init__(folder, manifest, runtime, options)
        self._settings = settings = msgspec.convert(manifest.settings, ChatSettings)
        self._embeddings = EmbeddingTable(folder)
        self._format = None
        if source := settings.template:
            self._format = ChatFormat(source, settings.template_tokens, self.tokenizer, options.separate_reasoning)
        self._cache_tokens = options.max_cache_tokens or CACHED_CONTEXTS * self.max_input_tokens
        self._prefixes = PrefixCache()
        self._grammars = Grammars(self.tokenizer, settings.vocabulary, settings.end_ids)

    def generate(
        self,
        prompt: str | Sequence[str] | Sequence[int] | Sequence[Sequence[int]],
        params: Params = None,
        *,
        echo: bool = False,
        cache_salt: str | None = None,
    ) -> dict[str, Any]:
        return self._answer({"prompt": prompt, "echo": echo, "cache_salt": cache_salt}, params, chat=False)

    def chat(
        self,
        messages: Sequence[Mapping[str, Any]],
        params: Params = None,
        *,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
        parallel_tool_calls: bool | None = None,
        reasoning_effort: str | None = None,
        include_reasoning: bool | None = None,
        chat_template_kwargs: Mapping[str, Any] | None = None,
        cache_salt: str | None = None,
    ) -> dict[str, Any]:
        body = {"messages": messages, "chat_template_kwargs": chat_template_kwargs, "cache_salt": cache_salt}
        calling = {"tools": tools, "tool_choice": tool_choice, "parallel_tool_calls": parallel_tool_calls}
        thinking = {"reasoning_effort": reasoning_effort, "include_reasoning": include_reasoning}
        return self._answer({**body, **calling, **thinking}, params, chat=True)

    def job(self, body: Mapping[str, Any], chat: bool, max_slots: int = BATCH_ROWS) -> Job:
        fields = requests.drop_no_op_fields(body, chat)
        # A beam search draws nothing, so the publisher's way of drawing does not apply to it.
        defaults = {} if fields.get("use_beam_search") else self._settings.sampling_defaults
        params = requests.sampling(defaults | fields, chat)
        sent_prompts = [] if chat else requests.prompts(fields.get("prompt"))
        limits.check(params, len(sent_prompts) or 1, self._settings.vocabulary, max_slots)

        echo = bool(fields.get("echo"))
        if chat:
            ids, form = self._chat_prompt(fields)
            prompts = [ids]
        else:
            prompts, form = self.prompts(fields), None
        echoes = [self._echo(prompt) for prompt in sent_prompts] if echo else [""] * len(prompts)
        grammar = self._grammar(fields, form)
        groups = [
            self._group(prompt, params, chat, echo, fields.get("cache_salt"), grammar, form) for prompt in prompts
        ]
        limits.check_size(groups)
        return Job(groups, chat, echoes, fields, form)

    def prompts(self, fields: Mapping[str, Any]) -> list[list[int]]:
        if "prompt" not in fields:
            return [self._chat_prompt(fields)[0]]
        sent_prompts = requests.prompts(fields["prompt"])
        check_characters(map(len, sent_prompts), self.max_input_tokens)
        return [self._tokenize(prompt, "prompt") for prompt in sent_prompts]

    def batch(
        self, max_slots: int = BATCH_ROWS, step_tokens: int = BATCH_TOKENS, draft_tokens: int = DRAFT_TOKENS
    ) -> Batch:
        return Batch(self._cache(), self._cache_tokens, max_slots, step_tokens, self._prefixes, draft_tokens)

    def prepare_grammars(self) -> None:
        self._grammars.prepare()

    def describe(self) -> dict[str, Any]:
        card_limits = {"max_cache_tokens": self._cache_tokens, "max_logprobs": limits.MAX_LOGPROBS}
        return {"modalities": ["text"], "chat_template": bool(self._format), "limits": card_limits}

    def asking(self, text: str) -> dict[str, Any]:
        """The body that puts a text to this model."""
        return {"messages": [{"role": "user", "content": text}]} if self._format else {"prompt": text}

    def likeliest(self, prompt: list[int], most: int) -> list[int]:
        """The greedy continuation."""
        job = self.job({"prompt": prompt, "temperature": 0, "repetition_penalty": 1, "max_tokens": most}, chat=False)
        (sequence,) = job.groups[0].sequences
        self._run(job)
        return sequence.output

    def forward(self, rows: Sequence[Sequence[int]], last: int = 1) -> list[Array]:
        """The logits after each of a row's `last` tokens. The very last goes alone, as a generated one does."""
        outputs = []
        for row in rows:
            cache = self._cache()
            logits = []
            cache.arrange([None], len(row))
            chunk_starts = [*range(0, len(row) - 1, BATCH_TOKENS), len(row) - 1]
            for start, end in pairwise([*chunk_starts, len(row)]):
                picked = np.arange(end - start)[-last:]
                logits.append(cache.extend(0, np.array([row[start:end]]), np.array([start]), picked))
            outputs.append(np.concatenate(logits)[-last:])
        return outputs

    def probe(self, request: Mapping[str, Any]) -> list[float]:
        logprobs = sampler.log_softmax(self.forward(self.prompts(request))[0][-1])
        return [float(logprob) for logprob in np.sort(logprobs)[-_PROBED_LOGITS:]]

    def _group(
        self,
        prompt: list[int],
        params: SamplingParams,
        chat: bool,
        echo: bool,
        cache_salt: str | None,
        grammar: Grammar | None,
        form: ReplyForm | None,
    ) -> SequenceGroup:
        default_tokens = None if chat else max(_COMPLETION_TOKENS, params.min_tokens)
        max_tokens = limits.max_tokens(params, len(prompt), default_tokens, self.max_input_tokens, self._cache_tokens)
        end_ids = set(params.stop_token_ids or ())
        if not params.ignore_eos:
            end_ids.update(self._settings.end_ids)
        tag_ids = frozenset(form.tag_ids.values() if form else ())
        rules = Rules(prompt, params, max_tokens, frozenset(end_ids), self.tokenizer, cache_salt, grammar, tag_ids)

        prompt_logprobs = params.prompt_logprobs
        if echo and params.logprobs is not None:  # An echoed prompt is scored like the rest of the reply.
            prompt_logprobs = max(params.logprobs, prompt_logprobs or 0)
        group_class = BeamSearch if params.use_beam_search else Sampling
        return group_class(rules, prompt_logprobs)

    def _answer(self, body: dict[str, Any], params: Params, chat: bool) -> dict[str, Any]:
        fields = msgspec.structs.asdict(params) if params else {}
        if isinstance(params, BeamSearchParams):
            fields |= {"n": fields.pop("beam_width"), "use_beam_search": True}
        if chat and (count := fields.get("logprobs")) is not None:
            fields |= {"logprobs": True, "top_logprobs": count}
        return self._run(self.job(body | fields, chat))

    def _run(self, job: Job) -> dict[str, Any]:
        batch = self.batch()
        deltas = list[Delta]()
        while any(group.sequences for group in job.groups):
            deltas += batch.step(job.groups)
        batch.release()
        for group in job.groups:
            if group.error:
                raise group.error
        return job.whole(self.manifest.name, deltas)

    def _cache(self) -> KVCache:
        return KVCache(self.graph("decoder"), self._embeddings, self._settings)

    def _chat_prompt(self, fields: Mapping[str, Any]) -> tuple[list[int], ReplyForm | None]:
        messages = template_messages.read(fields.get("messages"))
        if self._format is None:
            raise RequestError(f"{self.manifest.name} has no chat template; send a prompt to /v1/completions")
        if len(messages) > self.max_input_tokens:
            raise self._too_long("messages")
        markup, form = self._format.prompt(messages, fields)
        return self._tokenize(markup, "messages"), form

    def _grammar(self, fields: Mapping[str, Any], form: ReplyForm | None) -> Grammar | None:
        answer = structured.form(fields)
        if form and form.tools.callable:
            structured.refuse_cuts(fields, "tools")
        if form and form.invites_calls:
            return self._grammars.compile(reply_grammar.lark(form, answer), "tools", fields.get("cache_salt"))
        if answer:
            lark = reply_grammar.lark(form, answer) if form else answer.lark
            return self._grammars.compile(lark, answer.param, fields.get("cache_salt"))
        return None

    def _tokenize(self, prompt: str | list[int], name: str) -> list[int]:
        room = self.max_input_tokens - 1
        ids = self.tokenizer.prompt(prompt, room) if isinstance(prompt, str) else prompt
        if ids is not None and isinstance(prompt, str) and name == "prompt":  # A template writes its own start.
            ids, _ = self.tokenizer.frames[0].around([ids])
        if ids is None or len(ids) > room:
            raise self._too_long(name)
        if not ids:
            raise refusal(name, prompt, "some text")
        limits.check_ids(name, ids, self._settings.vocabulary)
        return ids

    def _too_long(self, name: str) -> RequestError:
        return RequestError(
            f"the prompt leaves none of {self.manifest.name}'s {self.max_input_tokens} tokens for a reply; "
            "send less, or raise --max-model-len",
            code="max_length_exceeded",
            param=name,
        )

    def _echo(self, prompt: str | list[int]) -> str:
        if isinstance(prompt, str):
            return prompt
        return b"".join(map(self.tokenizer.bytes_of, prompt)).decode(errors="replace")
