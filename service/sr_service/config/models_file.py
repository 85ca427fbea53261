"""The YAML file of `--models`: a list of models, each with its own settings."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sr_packs.errors import brief
from sr_service.config.resolve import RawSettings, RawValue, Resolved, convert
from sr_service.config.settings import Amount, ModelSettings
from sr_service.config.validation import Name
from sr_service.errors import suggest

_ENTRY_KEYS = {"model": Name, "revision": Name, "name": Name, "memory_budget_gib": Amount}
_KNOWN_KEYS = {*_ENTRY_KEYS, *ModelSettings.__struct_fields__}


@dataclass(frozen=True)
class ModelEntry:
    """One model that was asked for."""

    model: str
    settings: Resolved[ModelSettings]
    revision: str | None = None
    name: str | None = None
    memory_budget_gib: float | None = None


def read_models_file(path: Path, shared: RawSettings, problems: list[str]) -> list[ModelEntry]:
    """`shared` are the settings from flags and the environment, which an entry's own override."""
    try:
        document = yaml.load(path.read_bytes(), _NoDuplicates)
    except (OSError, yaml.YAMLError, RecursionError, ValueError) as error:
        cause = " ".join(str(error).split())
        problems.append(f"{path} cannot be read ({cause}); give a YAML file")
        return []
    if not _lists_models(document):
        problems.append(
            f"{path} holds {brief(document)}; write only `models:`, and under it a list such as `- model: d3-edge`"
        )
        return []
    entries = []
    for index, fields in enumerate(document["models"]):
        if entry := _read_entry(fields, f"{path} models[{index}]", shared, problems):
            entries.append(entry)
    return entries


def _lists_models(document: Any) -> bool:
    if not isinstance(document, dict) or list(document) != ["models"]:
        return False
    return isinstance(document["models"], list) and bool(document["models"])


def _read_entry(fields: Any, where: str, shared: RawSettings, problems: list[str]) -> ModelEntry | None:
    if isinstance(fields, str):
        fields = {"model": fields}
    if not isinstance(fields, dict) or fields.get("model") is None:
        problems.append(f"{where} is {brief(fields)}; give it a model")
        return None

    options = fields.pop("options", None) or {}
    if isinstance(options, dict) and options.keys().isdisjoint(fields):
        fields |= options
    else:
        problems.append(f"{where}.options is {brief(options)}; give a mapping of settings that the entry lacks")
    for key in fields.keys() - _KNOWN_KEYS:
        problems.append(f"{where} has the unknown key {brief(key)}; {suggest(str(key), _KNOWN_KEYS)}")

    raw = {key: RawValue(value, f"{where}.{key}") for key, value in fields.items() if value is not None}
    entry_fields = {key: convert(kind, raw[key], problems) for key, kind in _ENTRY_KEYS.items() if key in raw}
    settings = Resolved.of(ModelSettings, {**shared, **raw}, problems)
    return ModelEntry(settings=settings, **entry_fields) if entry_fields["model"] else None


class _NoDuplicates(yaml.SafeLoader):
    """YAML's default is to keep the last of two equal keys, in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        keys = [key.value for key, _ in node.value]
        for index, (key, _) in enumerate(node.value):
            if key.value in keys[:index]:
                raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)
