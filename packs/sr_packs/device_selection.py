"""Which devices a pack may be tried on."""

from dataclasses import dataclass

from sr_packs.manifest import Manifest
from sr_providers import CPU, Device, ProviderError, devices

AUTO = "auto"


@dataclass(frozen=True)
class Candidates:
    devices: tuple[Device, ...]  # In order. The first on which the known answers hold serves the pack.
    passed_over: tuple[str, ...] = ()  # Why `auto` will not try the others.


def candidates(name: str, manifest: Manifest | None, float16: bool = False) -> Candidates:
    """Without a manifest, only the machine is considered. Raises `ProviderError` if nothing is left."""
    devices.require_one_wheel()
    precision = manifest.precision if manifest else "float32"
    operators = manifest.operators if manifest else []
    if float16 and precision != "float32":
        raise ProviderError(f"float16 is made from a float32 pack, and this one is {precision}; leave the dtype out")
    wanted = [*devices.accelerators(), CPU] if name == AUTO else [Device.named(name)]
    if name == AUTO and manifest and not manifest.known_answers and not float16:
        return Candidates((CPU,), ("it has no known answers by which to check an accelerator",))
    usable = []
    reasons = []
    for device in wanted:
        if device.missing:
            reasons.append(f"{device} is missing: {device.missing}")
        elif objection := device.objection("float16" if float16 else precision, operators):
            reasons.append(objection)
        elif manifest and "generate" in manifest.surfaces and device.provider.holds_one_program:
            reasons.append(
                f"{device} does not run chat models: it holds one compiled shape at a time, and the steps of a "
                "generation change shape; use --device cpu"
            )
        else:
            usable.append(device)
    if not usable:
        raise ProviderError("; ".join(reasons))
    if name == AUTO and wanted == [CPU]:
        reasons.append("no accelerator's wheel is installed")
    return Candidates(tuple(usable), tuple(reasons))
