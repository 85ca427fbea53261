"""Comparing a pack with Transformers in float32. Only this package imports PyTorch, and only when asked."""

import logging
from importlib import import_module, util

from sr_export.checkpoint import Checkpoint
from sr_export.errors import ExportError
from sr_packs.extras import install_command
from sr_packs.model import Model

log = logging.getLogger(__name__)


def require_installed(*packages: str) -> None:
    if not all(map(util.find_spec, ("torch", "transformers", *packages))):
        raise ExportError(
            "--against-reference needs PyTorch and Transformers, and PEFT for an adapter; "
            f"run: {install_command('reference')}"
        )


def compare_with_reference(checkpoint: Checkpoint, model: Model) -> None:
    log.info("Comparing with Transformers")
    module = {"task_heads": "encoders", "causal_lm": "chat"}.get(model.manifest.family, "decisions")
    import_module(f"{__name__}.{module}").compare_with_reference(checkpoint, model)
