"""A deployment in config.yaml: its model, and the workers that serve it."""

import re
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta

from sr_router.credentials import CREDENTIAL_HEADERS, Auth, ClientTls
from sr_router.schema.addresses import is_http_url
from sr_router.schema.section import Count, Faults, HeaderName, HeaderValue, Name, Percent, Section, Size
from sr_service.http.sockets import HAS_UNIX_SOCKETS

ENGINE_ARGUMENTS = (
    "max_num_seqs",
    "max_num_batched_tokens",
    "batch_window_ms",
    "dtype",
    "enable_shared_context",
    "max_model_len",
    "max_cache_tokens",
    "separate_reasoning",
    "min_device_share",
)
STUDENT_KEYS = ("student", "student_check_share")

PATTERNS = "patterns"  # In place of a deployment: find personal data with no model.


class InputPolicy(Section):
    max_tokens: Size = 0  # The model's limit.
    overflow: Literal["reject", "truncate", "window"] = "reject"


class OutlierDetection(Section):
    consecutive_timeouts: Size = 3
    base_ejection_ms: Count = 30_000
    max_ejection_ms: Annotated[int, Meta(ge=1, le=3_600_000)] | None = None
    max_ejection_percent: Percent = 50

    def seconds(self, times: int) -> float:
        """How long an ejection lasts, after `times` others in a row."""
        max_ms = self.max_ejection_ms or min(10 * self.base_ejection_ms, 3_600_000)
        return float(min(self.base_ejection_ms * 2 ** min(times, 32), max_ms)) / 1000


class ReplicaConfig(Section):
    device: Annotated[str, Meta(pattern=r"\A[a-z]+(:[\w.]+)?\Z")] | None = None
    endpoint: Name | None = None
    model: Name | None = None

    def faults(self) -> Faults:
        if self.endpoint and self.device:
            yield "device", "an attached worker chooses its own device; remove this, or the endpoint"
        if self.model and not self.endpoint:
            yield "model", "this is for an attached worker; add an endpoint, or name the model in artifact"
        if self.endpoint and not (re.fullmatch(r"unix:///[^#?]+", self.endpoint) or is_http_url(self.endpoint)):
            yield (
                "endpoint",
                "give an http://, https:// or unix:///absolute.sock address, with no credentials or fragment",
            )
        elif self.endpoint and self.endpoint.startswith("unix:") and not HAS_UNIX_SOCKETS:
            yield "endpoint", "this is a Unix socket, which Python lacks on Windows; give an http:// address"


class DeploymentConfig(ReplicaConfig):
    without_effect: ClassVar = {"enable_shared_context": "a worker already shares what it can share exactly"}

    provider: Literal["model_runtime", "systemone", "openai_embeddings", "openai_chat"] = "model_runtime"
    description: str = ""
    artifact: Name | None = None
    revision: Name | None = None
    public_name: Annotated[str, Meta(pattern=r"\A(?!/|.*://)\S+\Z")] | None = None
    input: InputPolicy = InputPolicy()
    max_num_seqs: Count | None = None
    max_num_batched_tokens: Annotated[int, Meta(ge=8)] | None = None
    batch_window_ms: Annotated[float, Meta(ge=0, le=1000)] | None = None
    dtype: Literal["auto", "float32", "bfloat16", "float16", "int8", "int4"] | None = None
    enable_shared_context: bool | None = None
    max_model_len: Count | None = None
    max_cache_tokens: Count | None = None
    separate_reasoning: bool | None = None
    min_device_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    student: Name | None = None
    student_check_share: Annotated[float, Meta(ge=0, le=1)] | None = None
    auth: Auth | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    timeout_ms: Annotated[int, Meta(ge=1, le=300_000)] | None = None
    tls: ClientTls | None = None
    replicas: list[ReplicaConfig] = []
    outlier_detection: OutlierDetection = OutlierDetection()
    # These belong to remote providers, which are refused only if something uses them.
    max_retries: Any = None
    limits: Any = None
    capabilities: Any = None

    @property
    def workers(self) -> list[ReplicaConfig]:
        return self.replicas or [self]

    @property
    def is_hub_model(self) -> bool:
        return bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", self.artifact or ""))

    @property
    def published_as(self) -> str | None:
        return self.public_name or (self.artifact if self.is_hub_model else None)

    def faults(self) -> Faults:
        if self.provider != "model_runtime":
            return
        yield from super().faults()
        for key, reason in self._inapplicable_keys().items():
            if self.gives(key):
                yield key, reason
        if not self.artifact:
            if self.replicas:
                yield "artifact", "this key is missing; give a hub id or a path"
            elif not self.endpoint:
                yield "artifact", "this key is missing; give a hub id or a path, or else an endpoint"
        if self.revision and not re.fullmatch("[0-9a-f]{40}", self.revision):
            yield "revision", f"{self.revision!r} is not a commit; give its 40 lower-case hex digits"
        if self.auth and not (self.auth.api_key_env or self.auth.api_key_file):
            yield "auth", "it names no key; give api_key_env or api_key_file"
        credential_headers = set(CREDENTIAL_HEADERS)
        if self.auth:
            credential_headers.add(self.auth.header.lower())
        for name in self.headers:
            if name.lower() in credential_headers:
                yield "headers", f"{name} is a credential; give it through auth"
        attached = [(worker.endpoint, worker.model) for worker in self.replicas if worker.endpoint]
        if len(self.replicas) > 64 or len(set(attached)) < len(attached):
            yield "replicas", "give at most 64, and no attached worker twice"

    def _inapplicable_keys(self) -> dict[str, str]:
        """The keys that could have no effect on this deployment, each with the reason."""
        endpoints = [worker.endpoint for worker in self.workers if worker.endpoint]
        reasons = dict.fromkeys(("max_retries", "limits", "capabilities"), "this is for remote providers; remove it")
        if not endpoints:
            reasons |= dict.fromkeys(("auth", "headers", "timeout_ms", "tls"), "no worker is attached; remove it")
        elif not any(endpoint.startswith("https:") for endpoint in endpoints):
            reasons["tls"] = "no endpoint is https; remove it"
        if self.replicas:
            reasons |= dict.fromkeys(("device", "endpoint", "model"), "with replicas, give it for each replica")
        if self.replicas or endpoints:
            reasons["max_model_len"] = "this is for a single managed worker; remove it"
        if endpoints:
            reasons |= dict.fromkeys(STUDENT_KEYS, "this is for managed workers; start an attached one with --student")
            reasons["separate_reasoning"] = (
                "this is for managed workers; start an attached one with --separate-reasoning"
            )
            reasons["min_device_share"] = "this is for managed workers; start an attached one with --min-device-share"
        if not self.is_hub_model:
            reasons["revision"] = "only a hub id has revisions; remove it"
        return reasons
