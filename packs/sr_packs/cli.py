"""`sr-packs`: list, show, verify and remove what the store holds."""

import argparse
import json
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
from tqdm import tqdm

from sr_commands import status
from sr_commands.arguments import new_parser
from sr_commands.interruption import interruptible
from sr_commands.output import megabytes, print_lines, print_problems
from sr_packs import inventory, removal, store
from sr_packs.errors import PackError
from sr_packs.inventory import Entry

_COMMAND = "sr-packs"
_DETAILS = ("family", "surfaces", "parameters", "licence", "format_version", "model_sha256", "limits", "drift")

Fields = dict[str, Any]


def _parser() -> argparse.ArgumentParser:
    parser = new_parser(
        _COMMAND,
        "Look after the store of packs. list gives each pack's size, precision and source, and show describes one. "
        "verify checks the digests of the named packs, or of all. remove deletes one, unless it is in use.",
        "sr-packs",
        "sr-packs show d3-edge --json",
        "sr-packs verify",
        "sr-packs remove flan-t5-base",
    )
    add = parser.add_argument
    add("action", nargs="?", choices=("list", "show", "verify", "remove"), default="list", help="default: list")
    add("names", nargs="*", default=[], metavar="NAME", help="a pack's name, as list gives it")
    add("--json", action="store_true", help="print the result as JSON")
    return parser


@interruptible(_COMMAND)
def main(argv: Sequence[str] | None) -> int:
    parser = _parser()
    flags = parser.parse_intermixed_args(argv)
    if flags.action == "list" and flags.names:
        parser.error(f"list takes no NAME; for one pack, use: sr-packs show {flags.names[0]}")
    if flags.action in ("show", "remove") and len(flags.names) != 1:
        parser.error(f"{flags.action} takes one NAME; sr-packs list gives the names")
    try:
        entries = [inventory.named(name) for name in flags.names]
        match flags.action:
            case "show":
                return _show(entries[0], flags.json)
            case "verify":
                return _verify(entries, flags.json)
            case "remove":
                return _remove(entries[0], flags.json)
        packs = [_summary(entry) for entry in inventory.entries()]
        return _print_json({"store": str(store.root()), "packs": packs}) if flags.json else print_lines(_table(packs))
    except BrokenPipeError:
        raise
    except (PackError, OSError) as error:
        return print_problems(error, _COMMAND)


def _print_json(fields: Fields) -> int:
    return print_lines([json.dumps(fields, indent=2)])


def _summary(entry: Entry) -> Fields:
    manifest = entry.manifest
    return {
        "name": entry.name,
        "path": str(entry.folder),
        "state": entry.state,
        "problem": entry.problem,
        "bytes": inventory.size(entry.folder),
        "precision": manifest.precision if manifest else None,
        "target": manifest.target if manifest else None,
        "source": (manifest.source.location or "sr-learn") if manifest else None,
        "revision": manifest.source.revision if manifest else None,
    }


def _table(packs: Sequence[Fields]) -> Iterator[str]:
    if not packs:
        yield f"The store ({store.root()}) is empty. sr-export --list names models to start with."
        return
    width = max(len("NAME"), *(len(pack["name"]) for pack in packs))
    row = f"{{:<{width}}}  {{:>9}}  {{:<9}}  {{:<8}}  {{}}".format
    yield row("NAME", "SIZE", "PRECISION", "TARGET", "SOURCE")
    for pack in packs:
        source = f"{pack['source']}@{pack['revision'][:8]}" if pack["revision"] else pack["source"] or "-"
        last = f"{pack['state']}: {pack['problem']}" if pack["problem"] else source
        yield row(pack["name"], megabytes(pack["bytes"]), pack["precision"] or "-", pack["target"] or "-", last)
    total = f"\n{megabytes(sum(pack['bytes'] for pack in packs))} in {store.root()}"
    compiled = inventory.size(store.compiled_programs())
    yield f"{total}, and {megabytes(compiled)} of compiled programs" if compiled else total


def _show(entry: Entry, as_json: bool) -> int:
    fields = _summary(entry)
    if manifest := entry.manifest:
        fields |= {name: msgspec.to_builtins(getattr(manifest, name)) for name in (*_DETAILS, "files")}
    return _print_json(fields) if as_json else print_lines(_field_lines(fields))


def _field_lines(fields: Fields) -> Iterator[str]:
    for name, value in fields.items():
        if name == "bytes":
            yield f"{'size':<15} {megabytes(value)}"
        elif isinstance(value, dict):
            yield name
            width = max(map(len, value), default=0)
            yield from (f"  {key:<{width}}  {inner}" for key, inner in value.items())
        elif value is not None:
            yield f"{name:<15} {', '.join(value) if isinstance(value, list) else value}"


def _verify(named: Sequence[Entry], as_json: bool) -> int:
    entries = named or [entry for entry in inventory.entries() if entry.state not in ("half-made", "no pack")]
    results = []
    for entry in entries:
        problems = _problems(entry)
        results.append({"name": entry.name, "ok": not problems, "problems": problems})
        if not as_json:
            print_lines(f"{entry.name}: {line}" for line in problems or ["ok"])
    if as_json:
        _print_json({"packs": results})
    elif not entries:
        print_lines([f"The store ({store.root()}) has no packs."])
    return status.OK if all(result["ok"] for result in results) else status.FAILED


def _problems(entry: Entry) -> list[str]:
    if entry.manifest is None:
        return [str(entry.problem)]
    problems = []
    for name in tqdm(entry.manifest.files, desc=f"Verifying {entry.name}", unit=" files", disable=None, leave=False):
        try:
            entry.manifest.verify_files(entry.folder, [name])
        except PackError as error:
            problems.append(str(error))
    return problems


def _remove(entry: Entry, as_json: bool) -> int:
    size = removal.remove(entry)
    if as_json:
        return _print_json({"name": entry.name, "bytes": size})
    return print_lines([f"Removed {entry.name} ({megabytes(size)})"])
