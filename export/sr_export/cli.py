"""`sr-export`."""

import argparse
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import get_args

from sr_commands import arguments
from sr_commands.interruption import interruptible
from sr_commands.output import megabytes, print_lines, print_problems
from sr_export.errors import ExportError
from sr_packs import catalog, inventory, store
from sr_packs.errors import PackError
from sr_packs.manifest import Precision, Target


def _build_parser() -> argparse.ArgumentParser:
    parser = arguments.new_parser(
        "sr-export",
        "Turn a model into a pack that sr-serve can serve.",
        "sr-export vllm-sr/d3-edge",
        "sr-export ./my-fine-tune --precision int8 --output pack",
    )
    group = parser.add_mutually_exclusive_group(required=True)
    group.add_argument("source", nargs="?", metavar="SOURCE", help="a hub id[@revision] or a checkpoint directory")
    group.add_argument("--list", action="store_true", help="list the built-in models and the store's packs")
    add = parser.add_argument
    add("--output", type=Path, metavar="DIR", help="the pack's directory (default: in the store)")
    add("--revision", metavar="R", help="a commit, tag or branch (default: the pinned commit, else main)")
    add(
        "--precision", choices=get_args(Precision), default="float32", help="int4 is for chat models (default: float32)"
    )
    add("--target", choices=get_args(Target), default="cpu", help="portable runs on any provider (default: cpu)")
    add("--accept-drift", action="store_true", help="keep a pack that changes answers, and limit the evaluation time")
    add("--panel", type=Path, metavar="FILE", help="measure drift on your own requests, one JSON object a line")
    add("--calibration", metavar="FILE", help="fit the rounding to your own texts, one a line; none rounds to nearest")
    add("--text-only", action="store_true", help="leave the vision tower out")
    add("--against-reference", action="store_true", help="fail unless the pack agrees with Transformers")
    arguments.add_download_flags(parser)
    return parser


@interruptible("sr-export")
def main(argv: Sequence[str] | None) -> int:
    parser = _build_parser()
    flags = vars(parser.parse_args(argv))
    arguments.apply_download_flags(flags.pop("offline"), flags.pop("cache_dir"))
    if flags.pop("list"):
        return print_lines(_format_listing())
    source = flags.pop("source")
    if "@" in source and not Path(source).expanduser().exists():
        if flags["revision"]:
            parser.error(f"both {source} and --revision {flags['revision']} name a revision; keep one")
        source, _, revision = source.rpartition("@")
        flags["revision"] = revision or None
    # The Hub's client reads its variables on import.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from sr_export.pipeline import ExportOptions, export

    logging.basicConfig(format="%(message)s")
    logging.getLogger("sr_export").setLevel(logging.INFO)
    try:
        pack = export(source, ExportOptions(**flags))
    except (ExportError, PackError, OSError) as error:
        return print_problems(error, "sr-export")
    return print_lines([f"Wrote {pack} ({_format_size(pack)})"])


def _format_listing() -> Iterator[str]:
    from sr_export.architectures import BUILDERS

    yield "Built-in models:"
    for model in catalog.BUILT_IN:
        yield f"  {model.repo:<40} {model.revision[:8]}  {model.description}"
    yield f"\nArchitectures: {', '.join(BUILDERS)}; other encoders through Optimum"
    yield f"\nPacks in {store.root()}:"
    for pack in store.packs():
        try:
            manifest = store.read_manifest(pack)
            yield (
                f"  {pack.name:<40} {manifest.precision:<8} {manifest.target:<9} "
                f"{_format_size(pack)}, from {manifest.source.location}"
            )
        except PackError as error:
            yield f"  {pack.name:<40} {error}"
    if not store.packs():
        yield "  none yet"


def _format_size(pack: Path) -> str:
    return megabytes(inventory.size(pack))
