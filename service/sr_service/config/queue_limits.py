"""How much a model's queue may hold, and how much of it goes into one forward pass."""

from dataclasses import dataclass

from sr_packs.errors import RequestError
from sr_packs.model import BATCH_ROWS, BATCH_TOKENS


@dataclass(frozen=True)
class QueueLimits:
    """The settings of one model that its schedulers obey."""

    max_num_seqs: int = BATCH_ROWS
    max_num_batched_tokens: int = BATCH_TOKENS
    batch_window_ms: float = 2.0
    max_queue: int = 256
    max_queued_tokens: int = 4_194_304

    def require_room(self, queued: int, tokens: int) -> None:
        """An empty queue takes a request of any size, which could otherwise never run."""
        if queued and queued + tokens > self.max_queued_tokens:
            raise RequestError(
                f"{queued} tokens are waiting, and {tokens} more would pass --max-queued-tokens "
                f"({self.max_queued_tokens}); try again shortly",
                code="overloaded",
            )
