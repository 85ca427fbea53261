"""`providers`: the models that answer users, and their back ends."""

import re
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal
from urllib.parse import urlsplit

from msgspec import Meta, structs

from sr_router.backends import dialects
from sr_router.backends.reasoning import Reasoning
from sr_router.chat.events import Usage
from sr_router.credentials import Auth
from sr_router.schema.addresses import is_http_url
from sr_router.schema.section import (
    Amount,
    Count,
    Faults,
    HeaderName,
    HeaderValue,
    Name,
    Percent,
    Seconds,
    Section,
    Size,
)

# 520 to 524 are Cloudflare's statuses for a failed origin, and 529 is Anthropic's for overload.
GATEWAY_ERROR_STATUSES = (502, 503, 504, 520, 521, 522, 523, 524, 529)
RETRY_CAUSES = ("connect-failure", "refused-stream", "reset", "5xx", "gateway-error", "retriable-status-codes")
_ROUTE = re.compile(r"/chat/completions$|(?<=/v1)/(?:responses|messages)$")  # An endpoint is often pasted with one.


class Pricing(Section):
    currency: Annotated[str, Meta(pattern=r"\A[A-Za-z]{3}\Z")] = "USD"
    prompt_per_1m: Amount = 0
    completion_per_1m: Amount = 0
    cached_input_per_1m: Amount | None = None
    cache_write_per_1m: Amount | None = None

    def cost(self, usage: Usage) -> float:
        def price(stated: float | None) -> float:
            return self.prompt_per_1m if stated is None else stated

        plain_tokens = usage.prompt_tokens - usage.cached_tokens - usage.cache_write_tokens
        per_million = (
            plain_tokens * self.prompt_per_1m
            + usage.cached_tokens * price(self.cached_input_per_1m)
            + usage.cache_write_tokens * price(self.cache_write_per_1m)
            + usage.completion_tokens * self.completion_per_1m
        )
        return per_million / 1e6


class BackendRef(Section):
    endpoint: Name
    name: str = ""
    provider: Name = "vllm"
    protocol: Literal["http", "https"] = "http"
    weight: Amount = 1
    auth: Auth = Auth()
    api_key: HeaderValue | None = None
    headers: dict[HeaderName, HeaderValue] = {}
    chat_path: Annotated[str, Meta(pattern="^/")] | None = None
    api_version: Name | None = None

    @cached_property
    def base(self) -> str:
        url = self.endpoint if "://" in self.endpoint else f"{self.protocol}://{self.endpoint}"
        return _ROUTE.sub("", url.rstrip("/"))

    @cached_property
    def key_placement(self) -> Auth:
        """Anthropic takes a bare key in a header of its own."""
        if self.provider != "anthropic" or self.auth.gives("header"):
            return self.auth
        return structs.replace(self.auth, header="x-api-key", prefix="")

    @cached_property
    def root(self) -> str:
        return self.base.removesuffix(urlsplit(self.base).path)

    @cached_property
    def dialect(self) -> dialects.Dialect:
        return dialects.of_provider(self.provider) if self.gives("provider") else dialects.of_address(self.base)

    def url(self, path: str) -> str:
        """`path` is the client's, such as /v1/chat/completions."""
        if self.chat_path and path.endswith("/chat/completions"):
            return self.root + self.chat_path
        if self.base == self.root:
            return self.base + path
        return self.base + path.removeprefix("/v1")  # The endpoint's own path takes the place of /v1.

    def faults(self) -> Faults:
        if not is_http_url(self.base):
            yield "endpoint", "give host:port, host:port/v1 or a whole URL, with no credentials"
        if self.api_key and (self.auth.api_key_env or self.auth.api_key_file):
            yield "api_key", "auth names a key too; keep one"


class Reliability(Section):
    lb_policy: Literal["round_robin", "least_request"] = "round_robin"
    retry_count: Annotated[int, Meta(ge=0, le=5)] = 0
    retry_on: str = "connect-failure,refused-stream"
    retriable_status_codes: list[Annotated[int, Meta(ge=400, le=599)]] = []
    consecutive_5xx: Size = 0
    base_ejection_time: Seconds = Seconds(30)
    max_ejection_percent: Percent = 50
    health_check_path: Annotated[str, Meta(pattern="^/")] | None = None
    health_check_interval: Seconds = Seconds(10)
    health_check_timeout: Seconds = Seconds(2)
    connect_timeout: Seconds = Seconds(10)
    # 0 is none.
    total_timeout: Seconds = Seconds(0)
    idle_timeout: Seconds = Seconds(0)
    per_try_timeout: Seconds = Seconds(0)
    first_byte_timeout: Seconds = Seconds(0)

    @property
    def causes(self) -> set[str]:
        return set(self.retry_on.replace(",", " ").split())

    def faults(self) -> Faults:
        for cause in sorted(self.causes - set(RETRY_CAUSES)):
            yield "retry_on", f"{cause!r} is not known; use {', '.join(RETRY_CAUSES)}"
        if not self.health_check_interval:
            yield "health_check_interval", "give more than 0s"


class PiiPolicy(Section):
    allow_by_default: bool = True
    pii_types_allowed: list[Name] = []

    def faults(self) -> Faults:
        if self.pii_types_allowed and not self.gives("allow_by_default"):
            yield "pii_types_allowed", "by itself this allows everything; add allow_by_default: false"


class ProviderModel(Section):
    without_effect: ClassVar = {
        "capabilities": "only modalities and context_window_size rule a model out",
        "max_output_tokens": "only the request_params plugin limits a reply's length",
        "loras": "only a decision's lora_name chooses an adapter",
        "tags": "no rule reads them",
    }

    name: Name
    provider_model_id: Name | None = None
    api_format: Literal["chat_completions", "responses", "messages", "images", "systemone"] = "chat_completions"
    deployment: Name | None = None  # A chat model here, or with `systemone` a name on the native API.
    backend_refs: list[BackendRef] = []
    reliability: Reliability = Reliability()
    reasoning: Reasoning | None = None
    pricing: Pricing | None = None
    pii_policy: PiiPolicy = PiiPolicy()
    description: str = ""
    context_window_size: Count | None = None
    quality_score: Amount | None = None
    modalities: list[Name] | None = None  # Of its input. `None` is any, or text for a deployment.
    capabilities: Any = None
    max_output_tokens: Any = None
    loras: Any = None
    tags: Any = None

    def faults(self) -> Faults:
        if self.is_native and not self.deployment:
            yield "deployment", "api_format systemone and deployment go together; give both or neither"
        if self.deployment and not self.is_native:
            if self.api_format != "chat_completions":
                yield "api_format", "a deployment speaks chat_completions; remove this key"
            for key in ("backend_refs", "reliability", "provider_model_id"):
                if self.gives(key):
                    yield key, "this is for a remote back end, and the model has a deployment; keep one"

    @property
    def is_native(self) -> bool:
        return self.api_format == "systemone"

    @property
    def is_hosted(self) -> bool:
        """Whether OpenAI's own servers answer for it. They have no chat template to pass arguments to."""
        hosted = ["openai" in backend.provider or backend.dialect == "openai" for backend in self.backend_refs]
        return not self.deployment and all(hosted)

    @property
    def _has_faulty_backend(self) -> bool:
        """Such a back end has been reported already, and is missing from `backend_refs`."""
        return len(self.origin.source.each("backend_refs")) > len(self.backend_refs)

    def takes(self, modalities: set[str]) -> bool:
        if self.modalities:
            return modalities <= {"text", *self.modalities}
        if self.deployment:
            return modalities <= {"text"}
        return True

    def unimplemented(self) -> Faults:
        if self.api_format == "images":
            yield "api_format", "images is not implemented; use chat_completions, responses or messages"
        elif not (self.deployment or self._has_faulty_backend or any(ref.weight for ref in self.backend_refs)):
            yield "backend_refs", "the model has no back end; add one with an endpoint and a weight above 0"


class Defaults(Section):
    model: Name | None = None
    reasoning_effort: Name | None = None


class Providers(Section):
    defaults: Defaults = Defaults()
    models: list[ProviderModel] = []

    @property
    def chat_models(self) -> dict[str, ProviderModel]:
        return {model.name: model for model in self.models if not model.is_native}
