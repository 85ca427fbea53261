"""Stores what the Responses API puts into Redis today. Run it once a format version, and keep the old files.

python -m tests.stored.write_responses tests/stored/responses-v2.json
"""

import json
import sys
from contextlib import contextmanager
from pathlib import Path

from redis import Redis

from tests.fronting import chat_backend, front_end, provider
from tests.model_replies import Call, Said
from tests.stored.write_cache import CENTURY_SECONDS, redis_server

TOOLS = [{"type": "function", "name": "weather", "parameters": {"type": "object"}}]


@contextmanager
def router():
    """The Responses API of a front end, its back end, and a client of its Redis."""
    with redis_server() as port, chat_backend() as backend, Redis("127.0.0.1", port, decode_responses=True) as redis:
        response_api = {"store_backend": "redis", "redis": {"port": port}, "ttl_seconds": CENTURY_SECONDS}
        config = {
            "listeners": [{"port": 0, "api_keys": ["sesame"], "apis": {"responses": {}}}],
            "providers": {"defaults": {"model": "chat"}, "models": [provider("chat", backend)]},
            "global": {"services": {"response_api": response_api}},
        }
        with front_end(config) as front:
            yield front.openai("sesame").responses, backend, redis


def record():
    with router() as (responses, backend, redis):
        backend.script.append(Said("Voyons.", [Call("weather", {"city": "Zürich"})]))
        response = responses.create(model="chat", input="Il pleut ?", tools=TOOLS)
        prefix = "sr-onnx:responses:v2"
        sorted_sets = {key: dict(redis.zrange(key, 0, -1, withscores=True)) for key in redis.scan_iter(_type="zset")}
        return {
            "response": response.to_dict(),
            "hashes": {f"{prefix}:nodes": redis.hgetall(f"{prefix}:nodes")},
            "sorted_sets": sorted_sets,
        }


if __name__ == "__main__":
    with Path(sys.argv[1]).open("x") as file:
        print(json.dumps(record(), indent=1), file=file)
