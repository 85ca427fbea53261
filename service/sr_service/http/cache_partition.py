"""The header by which a front end tells a worker whose request it forwards, so that callers share no cache entry."""

import hashlib

import msgspec

PARTITION_HEADER = "x-vsr-cache-partition"


def derive_cache_salt(partition: str, client_salt: str | None) -> str:
    """Hash both values, so that `client_salt` subdivides `partition` and cannot select another one."""
    return hashlib.sha256(msgspec.json.encode([partition, client_salt])).hexdigest()
