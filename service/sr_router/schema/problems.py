"""What is wrong with a config file, and where. All of it is reported at once."""

import re
from dataclasses import dataclass, field

# What Engine mode leaves unstarted, in any layout.
_ROUTING = re.compile(
    r"(providers|recipes|routing|entrypoints|evaluation|global\.(plugins|stores|integrations|router)"
    r"|categories|model_config|vllm_endpoints|semantic_cache|prompt_guard|classifier)\b"
)
# Without a space after its colon, a secret is read as a part of its key, and would be quoted in the path.
_KEY_WITH_SECRET = re.compile(r"^(\w*key\w*|password|token):.*")


@dataclass(frozen=True)
class Place:
    """A key's path in the file, such as `listeners[0].port`, and its line."""

    path: str = ""
    line: int | None = None

    def child(self, key: str | int, line: int | None = None) -> "Place":
        if isinstance(key, int):
            path = f"{self.path}[{key}]"
        else:
            name = _KEY_WITH_SECRET.sub(r"\1:...", key)
            path = f"{self.path}.{name}" if self.path else name
        return Place(path, line or self.line)


@dataclass
class Problems:
    """Collects the errors and warnings of one file, each as a line for the operator."""

    file: str
    routes: bool = True  # False in Engine mode.
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def error(self, place: Place, message: str) -> None:
        self.errors.append(self.describe(place, message))

    def warn(self, place: Place, message: str) -> None:
        self.warnings.append(self.describe(place, message))

    def unsupported(self, place: Place, message: str) -> None:
        """Something that this installation cannot do. That is no error in a part that is not started."""
        if self.routes or not _ROUTING.match(place.path):
            self.error(place, message)
        else:
            self.warn(place, f"{message} (Engine mode does not use it)")

    def describe(self, place: Place, message: str) -> str:
        where = f"{self.file}:{place.line}" if place.line else self.file
        return ": ".join(filter(None, (where, place.path, message)))
