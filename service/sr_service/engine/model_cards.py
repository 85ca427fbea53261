"""What `/health` and `/v1/models` say about the models."""

from collections.abc import Sequence
from typing import Any

from sr_packs.manifest import Manifest, manifest_path, sha256
from sr_packs.model import MAX_REQUEST_TOKENS, Model
from sr_service.config.queue_limits import QueueLimits

# Upstream's Router compares this as a string.
API_VERSION = "5.0.0"

Card = dict[str, Any]

_DTYPES = {"float32": "fp32", "float16": "fp16", "int8": "int8", "int4": "int4"}
_META_FIELDS = ("revision", "model_sha256", "dtype", "numerics", "engine", "accelerator", "device")


def describe(name: str, model: Model, queue: QueueLimits) -> Card:
    manifest = model.manifest
    repo = manifest.source.repo
    device = model.runtime.device
    precision = "float16" if model.runtime.float16 else manifest.precision
    family_fields = model.describe()
    return {
        "id": name,
        "family": manifest.family,
        "surfaces": manifest.surfaces,
        "repo": repo,
        "revision": manifest.source.revision,
        "model_sha256": manifest.model_sha256,
        "manifest_sha256": sha256(manifest_path(model.folder)),
        "owned_by": repo.partition("/")[0] if repo else "local",
        "licence": manifest.licence,
        "parameters": manifest.parameters,
        **family_fields,
        "limits": {
            "max_input_tokens": model.max_input_tokens,
            "validated_input_tokens": model.max_input_tokens,
            "max_request_tokens": MAX_REQUEST_TOKENS,
            **family_fields["limits"],
        },
        "engine_args": {
            "max_num_seqs": queue.max_num_seqs,
            "max_num_batched_tokens": queue.max_num_batched_tokens,
            "batch_window_ms": queue.batch_window_ms,
            "dtype": precision,
            "enable_shared_context": False,  # Upstream's inexact sharing; ours changes no answer.
            "max_model_len": model.max_input_tokens,
        },
        "engine": "onnxruntime",
        "accelerator": device.provider.name,
        "accelerator_validated": device.provider.tried and device.unit in ("", "CPU"),
        "device": str(device),
        "threads": model.runtime.threads,
        "dtype": _DTYPES[precision],
        "numerics": "approximate",  # Batch mates can move an answer by float rounding.
        "drift": manifest.drift,
        "golden": _golden(manifest),
    }


def _golden(manifest: Manifest) -> dict[str, Any]:
    """The known answers that held at the load. One that needs a graph opened on first use is checked then."""
    checked = len([known for known in manifest.known_answers if known.graph is None])
    if checked:
        status = "matched"
    elif manifest.known_answers:
        status = "pending"
    else:
        status = "unverified"
    return {"status": status, "checked": checked, "matched": checked, "reference": "export"}


def meta(card: Card) -> dict[str, Any]:
    return {"model_id": card["repo"] or card["id"], **{field: card[field] for field in _META_FIELDS}}


def health(cards: Sequence[Card]) -> dict[str, Any]:
    states = {card["id"]: {"status": card["status"], "reason": card["reason"]} for card in cards}
    if len(cards) == 1:
        return {"api_version": API_VERSION, **states[cards[0]["id"]], "model": cards[0]["id"]}
    statuses = {card["status"] for card in cards}
    if statuses - {"ready", "degraded", "failed"}:
        status = "loading"
    elif len(statuses) > 1:
        status = "degraded"
    else:
        status = cards[0]["status"]
    reason = "; ".join(f"{card['id']} is {card['status']}" for card in cards if not card["ready"]) or None
    return {"api_version": API_VERSION, "status": status, "reason": reason, "model": None, "models": states}


def system_one_listing(cards: Sequence[Card]) -> list[dict[str, Any]]:
    return [
        {
            "name": card["id"],
            "description": f"{card['repo'] or card['id']} on ONNX Runtime",
            "release_date": "",
            "version": "5.0",
            "features": card["question_types"],
            "card": card,
        }
        for card in cards
        if "decisions" in card["surfaces"]
    ]
