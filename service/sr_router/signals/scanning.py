"""Running a guard's model over any amount of text: in overlapping parts, in batches, and only on what is not cached."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar

from sr_packs import packing
from sr_router.chat.passages import hash_text
from sr_router.signals import model_queries
from sr_router.signals.model_client import ModelClient
from sr_router.signals.rule import ModelRule, SignalContext

T = TypeVar("T")

_PART_CHARACTERS = 8000
_PARTS_PER_OVERLAP = 16  # Consecutive parts share 500 characters.
# A batch takes a few seconds on one core, so it meets its deadline and other requests run between batches.
_BATCH_CHARACTERS = 8000
_TEXT_OVERHEAD_CHARACTERS = 100


def get_model_identity(models: ModelClient, deployment: str) -> tuple[object, ...]:
    """Changes if an attached worker returns with another model. Raises `NoAnswer` while the deployment is down."""
    card = models.card(deployment)
    return deployment, card.get("model_sha256"), card.get("manifest_sha256")


async def scan_texts(
    context: SignalContext,
    rule: ModelRule,
    texts: Sequence[str],
    evaluate: Callable[[Sequence[str]], Awaitable[Sequence[T]]],
    query: Sequence[str],
) -> list[list[tuple[int, T]]]:
    """For each text, the offset and result of each of its parts that is not blank.

    `evaluate` returns one result for each part, which must hold no text. `query` identifies what it asks the model.
    """
    models = context.models
    cache = context.cache.narrow(get_model_identity(models, rule.model), query)
    part_characters = _get_part_characters(models, rule.model)
    parts: dict[bytes, str] = {}
    digests_by_text = []
    for text in texts:
        digests = []
        for offset, part in _split_parts(text, part_characters or len(text)):
            digest = hash_text(part)
            parts[digest] = part
            digests.append((offset, digest))
        digests_by_text.append(digests)

    results: dict[bytes, T] = cache.get_many(parts)
    missing = {digest: part for digest, part in parts.items() if digest not in results}
    for index, batch in enumerate(_split_batches(missing)):
        if index:
            models.renew()  # `signal_timeout_ms` limits each batch, so that length alone never fails a request.
        for digest, result in zip(batch, await evaluate(list(batch.values())), strict=True):
            results[digest] = result
            cache.put(digest, result)
    return [[(offset, results[digest]) for offset, digest in digests] for digests in digests_by_text]


def _get_part_characters(models: ModelClient, deployment: str) -> int | None:
    """`None` if the deployment's `input` sets a budget for each text, which splitting would evade."""
    policy = models.policy(deployment)
    if policy.overflow == "window" and policy.max_tokens:
        return None
    return min(_PART_CHARACTERS, model_queries.get_max_text_characters(models, deployment))


def _split_parts(text: str, size: int) -> Iterator[tuple[int, str]]:
    for start, end in packing.windows(len(text), size, size // _PARTS_PER_OVERLAP) if text else ():
        if not (part := text[start:end]).isspace():
            yield start, part


def _split_batches(parts: dict[bytes, str]) -> Iterator[dict[bytes, str]]:
    batch: dict[bytes, str] = {}
    character_count = 0
    for digest, part in parts.items():
        batch[digest] = part
        character_count += len(part) + _TEXT_OVERHEAD_CHARACTERS
        if character_count >= _BATCH_CHARACTERS:
            yield batch
            batch, character_count = {}, 0
    if batch:
        yield batch
