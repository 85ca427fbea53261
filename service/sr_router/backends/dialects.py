"""Servers that speak OpenAI's format differ in which fields they read. This makes the route's orders bind on each."""

from typing import Literal
from urllib.parse import urlsplit

from sr_router.chat.request import ChatRequest, ReasoningOrder

# llama.cpp reads what vLLM does, and so do most others.
Dialect = Literal["vllm", "ollama", "openai"]

_OLLAMA_PORT = 11434
_OPENAI_HOSTS = ("api.openai.com", ".openai.azure.com")
_OLLAMA_EFFORTS = {"minimal": "low", "xhigh": "high"}  # It has no such levels.
# llama.cpp lets its own two names override OpenAI's, and Ollama takes a key in any letter case.
_OTHER_NAMES_FOR_LIMITS = ("n_predict", "n_cmpl", "max_tokens", "max_completion_tokens", "max_output_tokens", "n")


def of_provider(provider: str) -> Dialect:
    name = provider.lower()
    if name == "ollama":
        return "ollama"
    return "openai" if "openai" in name and "compatible" not in name else "vllm"


def of_address(url: str) -> Dialect:
    """For a back end that names no provider."""
    address = urlsplit(url)
    if (address.hostname or "").endswith(_OPENAI_HOSTS):
        return "openai"
    return "ollama" if address.port == _OLLAMA_PORT else "vllm"


def adapted(request: ChatRequest, dialect: Dialect, is_chat: bool) -> ChatRequest:
    """The request itself is left as it is, since the next try may go to a server of another kind."""
    if not (request.is_capped or request.reasoning):
        return request
    request = request.copy()
    if request.is_capped:
        _bind_caps(request, dialect)
    if request.reasoning and is_chat and dialect == "ollama":
        _tell_ollama(request, request.reasoning)
    return request


def _bind_caps(request: ChatRequest, dialect: Dialect) -> None:
    for key in list(request.extras.fields):
        if key.casefold() in _OTHER_NAMES_FOR_LIMITS:
            del request.extras.fields[key]
    sampling = request.sampling
    length = sampling.length
    if dialect == "openai" and request.has_roles:
        # OpenAI's reasoning models refuse the older name.
        sampling.max_completion_tokens = length
        sampling.max_tokens = None
    else:
        # Ollama reads only the older name, as does every server's route for plain completions.
        sampling.max_tokens = length


def _tell_ollama(request: ChatRequest, order: ReasoningOrder) -> None:
    """It ignores template arguments. A model that can think does so unless the effort is `none`."""
    request.drop("reasoning")  # The caller's, which Ollama would prefer.
    request.drop("reasoning_effort")
    if not order.on:
        request.extras.fields["reasoning_effort"] = "none"
    elif order.effort:
        request.extras.fields["reasoning_effort"] = _OLLAMA_EFFORTS.get(order.effort, order.effort)
