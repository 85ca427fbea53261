"""A request's media: `images`, `videos`, and `assets` with the placeholders that stand for them in the state."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from sr_packs.errors import QuestionError, RequestError, brief
from sr_packs.media import Media
from sr_packs.media.encoded import from_base64, from_data_url
from sr_service.api.contract import Asset, Entry

_PLACEHOLDER_BYTES = 1024
_ALL_PLACEHOLDER_BYTES = 65_536


@dataclass(frozen=True)
class Attached:
    """An entry with its media taken out, and the questions that hold media of their own, which no model reads."""

    state: Any
    questions: Any
    media: Media
    refused: dict[str, QuestionError]


def attach(entry: Entry, parts: Mapping[str, bytes], cache_salt: str) -> Attached:
    files = {
        "image": [from_data_url(url, "image") for url in entry.images or ()],
        "video": [from_data_url(url, "video") for url in entry.videos or ()],
    }
    assets = entry.assets
    if not assets:
        return Attached(entry.state, entry.questions, Media(files["image"], files["video"], cache_salt), refused={})
    pattern = _placeholder_pattern(assets)
    labels: dict[str, str] = {}

    def place(placeholder: str) -> str:
        """The model sees media before the state, so a placeholder within the text becomes a pointer to there."""
        if placeholder not in labels:
            asset = assets[placeholder]
            files[asset.type].append(_contents(placeholder, asset, parts))
            labels[placeholder] = f"[{asset.type} {len(files[asset.type])}]"
        return labels[placeholder]

    state = _after_leading(entry.state, assets, place)
    state = _replace(state, pattern, place)
    questions, refused, only_in_questions = _point_questions(entry.questions, pattern, labels)
    if unused := assets.keys() - labels.keys() - only_in_questions:
        raise RequestError(
            f"the asset {brief(min(unused))} is not used; put its placeholder in the state", reason="asset_unreferenced"
        )
    return Attached(state, questions, Media(files["image"], files["video"], cache_salt), refused)


def check_claims(entries: Mapping[str, Entry], parts: Mapping[str, bytes]) -> None:
    claimed: list[str] = []
    for entry in entries.values():
        if entry.assets:
            claimed += [asset.part for asset in entry.assets.values() if asset.part is not None]
    if sorted(claimed) != sorted(parts):
        raise RequestError(
            f"the assets claim the parts {brief(claimed)} and the form has {brief(list(parts))}; "
            "name each part after `request` in exactly one asset",
            reason="multipart_malformed",
        )


def _placeholder_pattern(assets: Mapping[str, Asset]) -> re.Pattern[str]:
    sizes = [len(placeholder.encode()) for placeholder in assets]
    any_blank = any(not placeholder.strip() for placeholder in assets)
    if any_blank or max(sizes) > _PLACEHOLDER_BYTES or sum(sizes) > _ALL_PLACEHOLDER_BYTES:
        raise RequestError(
            f"an asset's placeholder is blank or too long; use 1 to {_PLACEHOLDER_BYTES} bytes each, "
            f"and {_ALL_PLACEHOLDER_BYTES} in all",
            reason="asset_malformed",
        )
    longest_first = sorted(assets, key=len, reverse=True)  # One placeholder may begin with another.
    return re.compile("|".join(map(re.escape, longest_first)))


def _contents(placeholder: str, asset: Asset, parts: Mapping[str, bytes]) -> bytes:
    if asset.part is not None and asset.data_base64 is None:
        return parts[asset.part]
    if asset.data_base64 is not None and asset.part is None:
        return from_base64(asset.data_base64, asset.type)
    raise RequestError(f"the asset {brief(placeholder)} needs one of data_base64 and part", reason="asset_malformed")


def _after_leading(state: Any, assets: Mapping[str, Asset], place: Callable[[str], str]) -> Any:
    """`[placeholders..., item]` means the item with those media in front, and placeholders alone mean no text."""
    items = state if isinstance(state, list) else [state]
    leading = list(takewhile(lambda item: isinstance(item, str) and item in assets, items))
    rest = items[len(leading) :] or [""]
    if not leading or len(rest) > 1:
        return state
    for placeholder in leading:
        place(placeholder)
    return rest[0]


def _point_questions(
    questions: Any, pattern: re.Pattern[str], labels: Mapping[str, str]
) -> tuple[Any, dict[str, QuestionError], set[str]]:
    """Point the questions at the state's media. Also returns errors for those that name other media, and the names."""
    if not isinstance(questions, dict):
        return questions, {}, set()
    pointed = dict(questions)
    refused = {}
    only_in_questions = set()
    for question_id, fields in questions.items():

        def point(placeholder: str, question_id: str = question_id) -> str:
            if placeholder not in labels:
                only_in_questions.add(placeholder)
                refused[question_id] = QuestionError(
                    f"this model reads no media within a question; put {brief(placeholder)} in the state",
                    reason="question_images_unsupported",
                )
            return labels.get(placeholder, placeholder)

        if isinstance(fields, dict):
            pointed[question_id] = _replace(fields, pattern, point, keep=("type", "choices"))
            if isinstance(choices := fields.get("choices"), list):  # Their keys come back in the answer.
                pointed[question_id]["choices"] = [_replace(item, pattern, point, keep=("key",)) for item in choices]
    return pointed, refused, only_in_questions


def _replace(value: Any, pattern: re.Pattern[str], label: Callable[[str], str], keep: tuple[str, ...] = ()) -> Any:
    """Replace placeholders in every string value, but not under the object's keys in `keep`."""
    if isinstance(value, str):
        return pattern.sub(lambda found: label(found[0]), value)
    if isinstance(value, list):
        return [_replace(item, pattern, label) for item in value]
    if isinstance(value, dict):
        return {key: item if key in keep else _replace(item, pattern, label) for key, item in value.items()}
    return value
