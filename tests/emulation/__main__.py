"""Checks under QEMU that packs made here give their known answers on other processors. It shows no speeds."""

import argparse
import shutil
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from tests.emulation import checks
from tests.emulation.cores import CORES, PROGRAMS
from tests.emulation.packs import REAL_MODELS, STAND_INS, Workshop
from tests.samples import ROOT


def results_on(core, workshop, models):
    """Each row's name and result."""
    packs = {f"{name.rpartition('/')[2]}, {p}": workshop.pack(name, p) for name in models for p in models[name]}
    yield from zip(["Importing the servers", *packs], checks.imports_and_answers(core, packs.values()), strict=True)
    yield "Serving d3 over HTTP", checks.serving(core, workshop.pack("d3", "float32"))
    if not core.arm_part:
        return
    # These two reach the two kinds of integer product.
    for name, precision in (("embedding", "int8"), ("qwen3-chat", "int4")):
        yield f"Dot products in {name}, {precision}", checks.dot_products(core, workshop.pack(name, precision))
    for precision in STAND_INS["d3"]:
        flags = workshop.export_flags("d3", precision)
        made_here = workshop.pack("d3", precision)
        yield f"Exporting d3, {precision}", checks.exporting(core, workshop.checkpoint("d3"), made_here, *flags)


def print_table(columns):
    rows = dict.fromkeys(row for results in columns.values() for row in results)
    print(f"{'':<36}" + "".join(f"{core:<14}" for core in columns))
    for row in rows:
        print(f"{row:<36}" + "".join(f"{cell(results.get(row)):<14}" for results in columns.values()))
    print("\nA percentage is the share of its tolerance that the worst known answer uses.")


def cell(result):
    if result is None:
        return "-"
    return "FAILED" if result.error else f"ok {result.note}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.emulation", description=__doc__)
    parser.add_argument("--core", action="append", choices=CORES, help="may be repeated (default: all)")
    parser.add_argument("--stand-ins-only", action="store_true", help="leave out the real models, which are slow")
    flags = parser.parse_args()
    if missing := [name for name in PROGRAMS if not shutil.which(name)]:
        parser.error(f"{', '.join(missing)} not on the path; install micromamba and Debian's qemu-user")
    if not (ROOT.parent / "shared").is_dir():
        parser.error("the stand-ins are built from publishers' config files, and ../shared is missing")
    cores = [CORES[name] for name in flags.core or CORES]
    for core in cores:
        if obstacle := core.obstacle():
            parser.error(f"{obstacle}; name the other cores with --core, or use a host that does not set it")
    models = STAND_INS if flags.stand_ins_only else STAND_INS | REAL_MODELS
    columns = {}
    # What the exports print is progress, and stays out of the table.
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        workshop = Workshop(Path(folder))
        for core in cores:
            print(f"Checking {core.name}", file=sys.stderr)
            columns[core.name] = dict(results_on(core, workshop, models))
    failures = [f"{row} on {core}: {r.error}" for core in columns for row, r in columns[core].items() if r.error]
    for failure in failures:
        print(f"{failure}\n")
    print_table(columns)
    return 1 if failures else 0


if __name__ == "__main__":
    raise SystemExit(main())
