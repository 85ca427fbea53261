"""Working on a long text while the event loop goes on answering."""

import asyncio
import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")

# A regular expression holds the GIL until it returns, so no call is given more characters than this.
CHUNK = 16_384
LONGEST_MATCH = 640

_QUICK_CHARACTERS = 2000
# Each busy thread lengthens the loop's wait for the GIL. With two, one long request does not hold up all others.
_THREADS = ThreadPoolExecutor(2, thread_name_prefix="long-text")


async def run(work: Callable[[], T], characters: int) -> T:
    """Do the work in a thread, unless it has so few characters to read that the handover would cost more."""
    if characters < _QUICK_CHARACTERS:
        return work()
    return await asyncio.get_running_loop().run_in_executor(_THREADS, work)


def finditer(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """As `pattern.finditer`, a chunk at a time. The pattern must match no more than `LONGEST_MATCH` characters."""
    position = 0
    while position < len(text):
        chunk_end = position + CHUNK
        for match in pattern.finditer(text, position, chunk_end + LONGEST_MATCH):
            if match.start() >= chunk_end:
                break
            position = match.end()
            yield match
        position = max(position, chunk_end)
