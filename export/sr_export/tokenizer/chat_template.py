"""A checkpoint's chat template, from wherever Transformers finds it."""

import msgspec

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError

_FILE = "chat_template.jinja"


class _NamedTemplate(msgspec.Struct):
    name: str
    template: str


class _Config(msgspec.Struct):
    chat_template: str | list[_NamedTemplate] | dict[str, str] | None = None


def read_chat_template(checkpoint: Checkpoint) -> str | None:
    """Ignores chat_template.json: it is a processor's file, which AutoTokenizer never reads."""
    if file := checkpoint.find_file(_FILE):
        try:
            return file.read_text("utf-8")
        except UnicodeDecodeError as error:
            raise ExportError(f"{_FILE} of {checkpoint} is not UTF-8 ({error}); save it as that") from error
    configured = checkpoint.read_json("tokenizer_config.json", _Config, optional=True).chat_template
    if isinstance(configured, list):
        configured = {entry.name: entry.template for entry in configured}
    if not isinstance(configured, dict):
        return configured
    if "default" not in configured:
        raise ExportError(
            f"{checkpoint} has the chat templates {sorted(configured)} and no default; save the one to use as {_FILE}"
        )
    return configured["default"]
