"""What the steps that compile the routing table share."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, Literal

from sr_router.config.root import Config
from sr_router.deployments.plan import Requirement
from sr_router.plan import requirements
from sr_router.schema.problems import Place, Problems
from sr_router.schema.section import Section
from sr_service.errors import suggest

# Router mode routes chat. Engine mode serves only the native question API.
Mode = Literal["router", "engine"]


class Compilation:
    """One pass over a config. It collects the problems found and what each deployment must be able to do."""

    def __init__(self, config: Config, mode: Mode, problems: Problems, requires_thresholds: bool = True) -> None:
        self.config = config
        self.mode = mode
        self.problems = problems
        self.requires_thresholds = requires_thresholds
        self.catalog = config.shared.model_catalog
        self.models = config.providers.chat_models
        self.requirements: list[Requirement] = []

    @property
    def cache_embedder(self) -> str:
        """The deployment that embeds for the response cache."""
        store = self.config.shared.stores.response_cache
        return store.embedding.deployment or self.catalog.embeddings.default.deployment

    def require_answers(self, section: Any, question_type: str, why: str) -> str:
        """Name the deployment that answers the questions of `section`, and require that it can."""
        deployment: str = section.deployment or self.catalog.system.decision_model.deployment
        check = partial(requirements.answers, question_type)
        self.requirements.append(Requirement(deployment, section.at(), why, check, holds_up_start=False))
        return deployment

    def check_known(self, name: str, known: Iterable[str], place: Place, kind: str) -> bool:
        """Whether `name` is among `known`. If it is not, that is reported."""
        names = list(known)
        if name in names:
            return True
        hint = suggest(name, names) if names else "add it"
        self.problems.unsupported(place, f"there is no {kind} {name!r}; {hint}")
        return False

    def check_model(self, name: str, place: Place) -> bool:
        return self.check_known(name, self.models, place, "provider model")

    def check_distinct_names(self, sections: Sequence[Any]) -> None:
        seen: dict[str, Section] = {}
        for section in sections:
            first = seen.setdefault(section.name, section)
            if first is not section:
                message = f"{section.name!r} is also the name on line {first.at().line}; rename one"
                self.problems.error(section.at("name"), message)
