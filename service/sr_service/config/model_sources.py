"""From what was asked for to the packs that will be served, and their names. Nothing is loaded or downloaded."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from sr_packs import store
from sr_packs.errors import PackError
from sr_packs.learned import student
from sr_packs.manifest import Manifest, is_pack
from sr_packs.suggestions import nearest_model
from sr_service.errors import StartError, UnknownSource

STARTER = "google/flan-t5-base"
STARTER_NOTE = f"{STARTER} is a small English stand-by. Next step: sr-export vllm-sr/d3-edge"

_WEAKER_THAN_STARTER = "google/flan-t5-small"


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from, and the name that it is served under."""

    name: str
    argument: str
    pack: Path | None = None  # `None` if `argument` must be exported first.
    manifest: Manifest | None = None  # Also `None` if it is damaged, which is reported when the pack loads.
    repo: str | None = None
    revision: str | None = None

    @property
    def aliases(self) -> set[str]:
        if self.repo:
            return {self.argument, self.repo, Path(self.repo).name}
        return {self.argument}

    @property
    def ref(self) -> str | None:
        return self.manifest.source.ref if self.manifest else None

    @property
    def surfaces(self) -> list[str]:
        return self.manifest.surfaces if self.manifest else []


def in_store() -> tuple[list[ModelSource], list[str]]:
    """What is served when no model is named, and what to tell the operator."""
    sources = [of_pack(pack, pack.name) for pack in store.packs()]
    sources = [source for source in sources if student.SURFACE not in source.surfaces]
    if not sources:
        return [find(STARTER, None)], [
            f"The store ({store.root()}) is empty, so the starter is exported first",
            STARTER_NOTE,
        ]
    # The first decision model answers a request that names none, so the weakest goes last.
    sources.sort(key=lambda source: source.repo == _WEAKER_THAN_STARTER)
    others = [source for source in sources if source.repo != STARTER]
    has_starter = len(others) < len(sources)
    has_better = any("decisions" in source.surfaces and source.repo != _WEAKER_THAN_STARTER for source in others)
    if has_starter and not has_better:
        return sources, [STARTER_NOTE]
    return others, []


def usual_decision_model() -> str:
    """The one that answers when `sr-serve` is given no model, and a request names none."""
    sources, _ = in_store()
    return next((source.argument for source in sources if "decisions" in source.surfaces), STARTER)


def with_distinct_names(sources: Sequence[ModelSource], chosen_names: Sequence[str | None]) -> list[ModelSource]:
    """Two packs of one model, such as its two precisions, go by the names of their folders."""
    pairs = list(zip(sources, chosen_names, strict=True))
    counts = Counter(chosen or source.name for source, chosen in pairs)
    named = []
    for source, chosen in pairs:
        if chosen:
            name = chosen
        elif source.pack and counts[source.name] > 1:
            name = source.pack.resolve().name
        else:
            name = source.name
        named.append(replace(source, name=name))
    return named


def find(argument: str, revision: str | None) -> ModelSource:
    path = Path(argument).expanduser()
    if "@" in argument and not path.exists():
        if revision:
            raise StartError(f"both {argument} and --revision {revision} name a revision; keep one")
        argument, _, revision = argument.rpartition("@")
        path = Path(argument).expanduser()
    is_hub_id = argument.count("/") == 1 and argument[0] not in "./~" and not path.exists()
    if pack := store.find(argument):
        found = of_pack(pack, argument)
        if not revision or (found.revision or "").startswith(revision) or revision == found.ref:
            return found
        if is_pack(path) or not is_hub_id:
            raise StartError(f"{pack} is not of revision {revision}; give the hub id to export that revision")
    if is_hub_id:
        return ModelSource(path.name, argument, repo=argument, revision=revision)
    if store.is_checkpoint(path):
        return ModelSource(path.resolve().name, argument, revision=revision)
    names = ", ".join(pack.name for pack in store.packs()) or "nothing"
    hint = nearest_model(argument) or " such as vllm-sr/d3-edge"
    problem = UnknownSource(
        f"{argument!r} is not a pack, a checkpoint folder or a hub id{hint}, "
        f"and the store ({store.root()}) holds {names}"
    )
    raise StartError(problem)


def of_pack(pack: Path, argument: str) -> ModelSource:
    try:
        manifest = store.read_manifest(pack)
    except PackError:
        return ModelSource(pack.resolve().name, argument, pack)
    return ModelSource(manifest.name, argument, pack, manifest, manifest.source.repo, manifest.source.revision)
