"""Stopping without waiting for a model that is still loading, which can take minutes on an accelerator."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


class _NotWaitedFor(ThreadPoolExecutor):
    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown(wait=False, cancel_futures=True)


async def without_waiting_for_threads(main: Coroutine[Any, Any, T]) -> T:
    """Otherwise asyncio joins the threads of `to_thread` before it closes the loop."""
    asyncio.get_running_loop().set_default_executor(_NotWaitedFor())
    return await main
