"""What the rewriting of each older layout needs."""

from pathlib import Path

from sr_router.schema.document import Map
from sr_router.schema.problems import Problems


def rename(source: Map, names: dict[str, str], problems: Problems, target: Map | None = None) -> None:
    """Move each old key of `source` to its new dotted path, under `target` or else under `source` itself."""
    if target is None:
        target = source
    for old, new in names.items():
        if old in source:
            *parents, key = new.split(".")
            home = target.make(*parents)
            if key in home:
                problems.error(source.at(old), f"{home.at(key).path} says the same in today's spelling; keep one")
            home.take(key, source, old)


def respell(holder: Map, key: str, spellings: dict[str, str]) -> None:
    if isinstance(holder.get(key), str):
        holder[key] = spellings.get(holder[key], holder[key])


def artifact(model_id: str, folder: Path) -> str:
    """An older `model_id` is a hub id, or a directory such as models/x that looks like one."""
    path = folder / model_id
    return str(path) if model_id.startswith("models/") or path.exists() else model_id
