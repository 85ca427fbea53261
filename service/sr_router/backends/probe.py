"""Whether a remote back end answers at all. It is asked only while someone looks, and routing never reads it."""

import asyncio
import math
import time
from collections.abc import Callable

import aiohttp

from sr_router.backends.config import GATEWAY_ERROR_STATUSES, BackendRef

_FRESH_SECONDS = 3
_TIMEOUT_SECONDS = 3


class Probe:
    """Sends `HEAD /v1/models`, which costs no tokens. A hung server would accept a bare connection."""

    def __init__(
        self, backend: BackendRef, session: aiohttp.ClientSession, headers: Callable[[], dict[str, str]]
    ) -> None:
        self.trouble: str | None = None
        self._url = backend.url("/v1/models")
        self._session = session
        self._headers = headers
        self._learned = -math.inf
        self._task: asyncio.Task[None] | None = None

    @property
    def is_known(self) -> bool:
        return self._learned > -math.inf

    def record(self, trouble: str | None) -> None:
        """A real request's answer counts too, so a busy back end is never probed."""
        self.trouble = trouble
        self._learned = time.monotonic()

    def start(self) -> asyncio.Task[None] | None:
        """`None` if what is known is fresh, or a probe is under way."""
        is_under_way = self._task and not self._task.done()
        if is_under_way or time.monotonic() - self._learned < _FRESH_SECONDS:
            return None
        self._task = asyncio.create_task(self._run())
        return self._task

    async def _run(self) -> None:
        timeout = aiohttp.ClientTimeout(_TIMEOUT_SECONDS)
        try:
            async with self._session.head(self._url, headers=self._headers(), timeout=timeout) as reply:
                # Any other status is a sign of life, since many servers have no HEAD or no such route.
                self.record(f"it answers {reply.status}" if reply.status in GATEWAY_ERROR_STATUSES else None)
        except TimeoutError:
            self.record(f"it gave no answer in {_TIMEOUT_SECONDS} s")
        except aiohttp.ClientSSLError:
            self.record("its TLS handshake fails")
        except aiohttp.ClientError:
            self.record("it cannot be reached")
        except OSError as error:  # Its key cannot be read.
            self.record(str(error))
