"""The settings under `global.stores.response_cache`."""

from importlib import util
from typing import Literal

from sr_packs.extras import install_command
from sr_router.schema.addresses import LOOPBACK
from sr_router.schema.section import Count, Faults, Name, Port, Section, Share, Size

_CLIENT_MODULES = {"redis": "redis", "milvus": "pymilvus"}


class RedisSettings(Section):
    host: Name = LOOPBACK
    port: Port = 6379
    database: Size = 0
    password: str | None = None
    tls: bool = False
    prefix: Name = "sr-onnx"


class MilvusSettings(Section):
    uri: Name = "http://127.0.0.1:19530"  # Or the path of a Milvus Lite file, ending in .db.
    token: str = ""
    collection: Name = "sr_onnx"


class EmbeddingSettings(Section):
    deployment: Name | None = None
    dimension: Count | None = None


class StoreConfig(Section):
    enabled: bool = True  # The plugin, not the store, turns caching on.
    backend_type: Literal["memory", "redis", "milvus", "valkey", "qdrant", "hybrid"] = "memory"
    min_similarity: Share | None = None  # From older files: for routes that write no `semantic` block.
    max_entries: Count = 1000
    max_bytes: Count = 64 * 2**20
    ttl_seconds: Count = 3600
    eviction_policy: Literal["fifo", "lru", "lfu"] = "fifo"
    embedding: EmbeddingSettings = EmbeddingSettings()
    redis: RedisSettings = RedisSettings()
    milvus: MilvusSettings = MilvusSettings()

    def unimplemented(self) -> Faults:
        backend = self.backend_type
        client = _CLIENT_MODULES.get(backend)
        if backend != "memory" and not client:
            yield "backend_type", f"{backend} is not implemented; use memory, redis or milvus"
        elif client and not util.find_spec(client):
            yield "backend_type", f"its client is not installed; run: {install_command(backend)}"
        if backend == "milvus" and self.eviction_policy != "fifo":
            yield "eviction_policy", "Milvus keeps no record of hits; use fifo"
