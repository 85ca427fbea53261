"""The settings under `global.services.response_api`."""

from importlib import util
from typing import Literal

from sr_packs.extras import install_command
from sr_router.cache.config import RedisSettings
from sr_router.schema.section import Count, Faults, Section

_DEFAULT_FULL_QUOTAS = 4


class ResponseApi(Section):
    enabled: bool = True
    store_backend: Literal["memory", "redis"] = "memory"
    ttl_seconds: Count = 86_400
    # These two limit each key.
    max_responses: Count = 1000
    max_bytes: Count = 64 * 2**20
    max_total_bytes: Count | None = None
    redis: RedisSettings = RedisSettings()

    @property
    def total_byte_limit(self) -> int:
        return self.max_total_bytes or _DEFAULT_FULL_QUOTAS * self.max_bytes

    def unimplemented(self) -> Faults:
        if self.enabled and self.store_backend == "redis" and not util.find_spec("redis"):
            yield "store_backend", f"its client is not installed; run: {install_command('redis')}"
