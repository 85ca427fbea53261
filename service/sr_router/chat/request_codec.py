"""How a wire format spells a request."""

from abc import ABC, abstractmethod
from typing import Any

from sr_router.chat.losses import Losses
from sr_router.chat.portable import PortableRequest
from sr_router.chat.request import ChatRequest


class RequestCodec(ABC):
    """A request's extras are in the spelling of the codec that made it, so no other codec may be given it.

    No method changes the request that it is given.
    """

    @abstractmethod
    def decode(self, body: bytes) -> ChatRequest:
        """Raises `RequestError` for one that is malformed."""

    @abstractmethod
    def encode(self, request: ChatRequest) -> bytes: ...

    @abstractmethod
    def cache_identity(self, request: ChatRequest) -> tuple[str, dict[str, Any]]:
        """The user's closing text, and the rest of the request, which a cached answer must match exactly."""

    @abstractmethod
    def to_portable(self, request: ChatRequest, losses: Losses) -> PortableRequest:
        """Raises `RouterError` for what only this format can say."""

    @abstractmethod
    def from_portable(self, portable: PortableRequest, original: ChatRequest, losses: Losses) -> ChatRequest:
        """The `original` request in this format. Raises `RouterError` for what this format cannot say."""

    def for_backend(self, request: ChatRequest, losses: Losses, is_hosted: bool) -> ChatRequest:
        """With what a back end requires, whether or not it was translated. `is_hosted` is one of OpenAI's own."""
        return request
