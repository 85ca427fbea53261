"""The student of a model: found, and held to its teacher before anything loads."""

from pathlib import Path

from sr_packs import store
from sr_packs.errors import PackError
from sr_packs.learned import student
from sr_packs.manifest import Manifest
from sr_packs.suggestions import nearest_pack
from sr_service.config import memory
from sr_service.config.resolve import Resolved
from sr_service.config.settings import ModelSettings


def find(settings: Resolved[ModelSettings], model: Manifest | None, problems: list[str]) -> Path | None:
    """The student's pack, if one is asked for. `model` is `None` until the teacher is exported."""
    if model and model.family == student.FAMILY:
        problems.append(f"{model.name} is a student and cannot be served alone; serve its teacher, with --student")
    name = settings.values.student
    where = settings.source("student")
    if name is None:
        if settings.is_given("student_check_share"):
            problems.append(f"{settings.source('student_check_share')} is for a student; add {where}, or leave it out")
        return None
    pack = store.find(name)
    if pack is None:
        problems.append(
            f"{where} is {name!r}, which is no pack{nearest_pack(name)}; give the folder that sr-learn --teacher wrote"
        )
        return None
    try:
        teacher = student.settings_of(store.read_manifest(pack)).teacher
        if model:
            teacher.require(model, float16=settings.values.dtype == "float16")
    except PackError as error:
        problems.append(f"{where} {name}: {error}")
        return None
    return pack


def held_by(pack: Path | None) -> int:
    return memory.held_by(pack, store.read_manifest(pack), on_host=True) if pack else 0
