"""Partition the prefix cache of a vLLM backend, which reads `cache_salt` and ignores the partition header."""

from dataclasses import replace

from sr_router.backends.config import BackendRef
from sr_router.backends.upstream import BackendRequest
from sr_router.chat.caller import current_partition
from sr_router.chat.formats.request_fields import peek
from sr_service.http.cache_partition import derive_cache_salt


def add_cache_salt(translated: BackendRequest, backend: BackendRef) -> BackendRequest:
    """Only `provider: vllm` gets the field. An undeclared provider may be a server that rejects unknown fields."""
    partition = current_partition.get()
    if not (partition and backend.provider == "vllm" and backend.gives("provider")):
        return translated
    request = translated.request.copy()
    request.extras.fields["cache_salt"] = derive_cache_salt(partition, peek(request.extras, "cache_salt"))
    return replace(translated, request=request)
