"""From a file in any layout to the typed model."""

from collections.abc import Mapping
from pathlib import Path

from sr_router.config import upstream_keys
from sr_router.config.legacy import flat, v03, v03_models
from sr_router.config.root import Config
from sr_router.schema import document
from sr_router.schema.problems import Problems
from sr_router.schema.section import convert


def load(path: Path, environment: Mapping[str, str], problems: Problems) -> Config | None:
    root = document.read(path, environment, problems)
    if root is None:
        return None
    if document.truth(root.find("global", "router").get("enabled")) is False:
        problems.routes = False
    folder = path.resolve().parent
    if root.keys() & flat.MARKS:
        root.pop("version", None)
        root = flat.translate(root, folder, problems)
    v03.rewrite(root, folder, problems)
    upstream_keys.remove(root, problems)
    v03_models.remove_spent_modules(root, problems)
    return convert(Config, root, problems)
