"""The errors for a pack that disagrees with Transformers."""

from sr_export.errors import ExportError


def make_mismatch_error(reason: str) -> ExportError:
    return ExportError(f"{reason}; the pack was discarded. Please report this")


def check_tolerance(tolerance: float, difference: float, quantity: str, context: str) -> None:
    if not difference <= tolerance:  # So that NaN fails.
        raise make_mismatch_error(
            f"the pack's {quantity} differ from Transformers' by {difference:.2g} (max {tolerance:g}) for {context}"
        )
