"""The settings of the response cache for one route. `sr_router.cache` does the work, once the model is chosen."""

from typing import Literal

from sr_router.plugins.plugin import Outgoing, Plugin
from sr_router.schema.section import Count, HeaderName, Name, Section, Share

Control = Literal["no-cache", "no-store", "bypass", "max-age", "ttl"]


class Recall(Section):
    method: Literal["embedding"] = "embedding"
    top_k: Count = 3
    min_similarity: Share = 0.8


class Judge(Section):
    preset: Literal["same_request"] = "same_request"
    min_score: Share = 0.8
    deployment: Name | None = None
    timeout_ms: Count | None = None
    on_error: Literal["skip", "fail"] = "skip"


class Match(Section):
    recall: Recall = Recall()
    judge: Judge | None = None


class Semantic(Section):
    match: Match = Match(judge=Judge())


class Controls(Section):
    enabled: bool = False
    header: HeaderName = "x-vsr-cache-control"
    allowed: list[Control] = []  # Empty is all.
    max_ttl_seconds: Count | None = None


class ResponseCache(Plugin, kw_only=True):
    ttl_seconds: Count | None = None
    mode: Literal["semantic", "exact", "exact_then_semantic"] = "semantic"
    scope: Literal["user", "team", "tenant", "global"] = "user"
    semantic: Semantic = Semantic()
    request_controls: Controls = Controls()
    revision: str = ""

    async def apply(self, outgoing: Outgoing) -> None:
        outgoing.headers.popall(self.request_controls.header, None)
