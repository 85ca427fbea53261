"""How v0.3 named the servers of the response cache and of stored responses."""

from sr_router.config.legacy.respelling import rename
from sr_router.schema.document import Map, truth
from sr_router.schema.problems import Problems


def rewrite(root: Map, problems: Problems) -> None:
    _history_redis(root.find("global", "services", "response_api", "redis"), problems)
    cache = root.find("global", "stores", "response_cache")
    rename(cache, {"similarity_threshold": "min_similarity"}, problems)
    _cache_redis(cache.find("redis"), problems)
    _cache_milvus(cache.find("milvus"))


def _history_redis(redis: Map, problems: Problems) -> None:
    rename(redis, {"address": "host", "db": "database", "key_prefix": "prefix", "tls_enabled": "tls"}, problems)
    host, _, port = str(redis.get("host")).rpartition(":")
    if redis.at("host").path.endswith(".address") and host:
        redis.update(host=host.strip("[]"), port=port)
        redis.places["port"] = redis.at("host")


def _cache_redis(redis: Map, problems: Problems) -> None:
    connection = redis.find("connection")
    rename(connection, {key: key for key in ("host", "port", "database", "password")}, problems, redis)
    tls = connection.find("tls")
    has_files = any(value for key, value in tls.items() if key != "enabled")
    if truth(tls.get("enabled")) and not has_files:
        redis["tls"] = connection.pop("tls")["enabled"]


def _cache_milvus(milvus: Map) -> None:
    connection = milvus.find("connection")
    if host := connection.pop("host", None):
        milvus.setdefault("uri", f"http://{host}:{connection.pop('port', 19530)}")
    if connection.get("database") == "default":
        del connection["database"]
    if isinstance(milvus.get("collection"), Map):  # The rest of it describes upstream's own schema.
        milvus["collection"] = milvus["collection"].get("name")
