"""The status for someone who is looking: the console and `--status`. It asks the back ends how they are."""

import asyncio
from typing import Any

from sr_router.backends.remote import Remote
from sr_router.server import playground
from sr_router.server.front_end import FrontEnd

_PATIENCE_SECONDS = 1  # A slower probe goes on, and the next status has its outcome.


async def of(front: FrontEnd) -> dict[str, Any]:
    with front.current.held() as snapshot:
        for deployment in snapshot.fleet.deployments.values():
            for attached in deployment.stats.keys() - deployment.supervisors.keys():
                attached.poke()
        upstreams = snapshot.router.upstreams.values() if snapshot.router else ()
        remotes = [upstream for upstream in upstreams if isinstance(upstream, Remote)]
        if probes := [probe for remote in remotes for probe in remote.probe()]:
            await asyncio.wait(probes, timeout=_PATIENCE_SECONDS)
        return front.status() | {
            "remote_models": [remote.describe() for remote in remotes],
            "playground_chat": list(playground.chat_listeners(snapshot)),
        }
