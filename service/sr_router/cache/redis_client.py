"""The Redis client that the response cache and the stored responses both use."""

from typing import Any

from redis.asyncio import BlockingConnectionPool, Connection, Redis, SSLConnection
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from sr_router.cache.call_gate import MAX_CONCURRENT_CALLS
from sr_router.cache.config import RedisSettings


def create_client(settings: RedisSettings) -> Any:
    """In a burst, commands wait for a free connection. The caller sets the timeout."""
    pool = BlockingConnectionPool(
        max_connections=MAX_CONCURRENT_CALLS,
        timeout=None,
        connection_class=SSLConnection if settings.tls else Connection,
        host=settings.host,
        port=settings.port,
        db=settings.database,
        password=settings.password,
        # One retry replaces a stale connection. The default backoff would delay the caller by seconds.
        retry=Retry(NoBackoff(), retries=1),
    )
    return Redis.from_pool(pool)
