"""Every family on a GPU, and three models beside PyTorch: `python -m benchmarks.cuda`. It downloads nothing."""

import sys
import tarfile
import tempfile
from importlib.metadata import version
from pathlib import Path

import torch
import transformers

from benchmarks import harness
from benchmarks.cuda import checkpoints, golden_outputs, timings
from sr_export.pipeline import ExportOptions, export
from sr_providers import Device, devices
from tests.samples import ROOT

# Between them, these hold a tiny pack of every family, in both targets.
STORED_ARCHIVES = ("format-1", "learned-1", "student-1", "portable-1")


def parse_flags():
    parser = harness.parser(__doc__, checkpoint=False)
    parser.set_defaults(runs=20)
    parser.add_argument("--device", type=Device.named, default="cuda", help="cuda:N, or cpu")
    parser.add_argument("--tiny", action="store_true", help="tiny models and inputs, to test this command")
    return parser.parse_args()


def describe_machine(flags):
    if flags.device.provider.name == "cuda":
        torch.cuda.set_device(int(flags.device.unit))
        print(torch.cuda.get_device_name(), end="; ")
    packages = [*devices.installed_wheels(), "torch", "transformers", "sentence-transformers"]
    print(", ".join(f"{name} {version(name)}" for name in packages), end="\n\n")


def extract_stored_packs(directory):
    for name in STORED_ARCHIVES:
        with tarfile.open(ROOT / f"tests/stored/{name}.tar.xz") as archive:
            archive.extractall(directory / name, filter="data")
    return {str(path.parent.relative_to(directory)): path.parent for path in sorted(directory.glob("**/pack.json"))}


def main():
    flags = parse_flags()
    if flags.device.missing:
        sys.exit(flags.device.missing)
    transformers.logging.disable_progress_bar()
    describe_machine(flags)
    dtypes = [dtype for dtype in ("float32", "float16") if dtype in flags.device.provider.precisions]
    with tempfile.TemporaryDirectory(prefix="sr-onnx-benchmark-") as scratch:
        directory = Path(scratch)
        stored_packs = extract_stored_packs(directory)
        writers = checkpoints.TINY_WRITERS if flags.tiny else checkpoints.REAL_SIZE_WRITERS
        sources = {name: write(directory / f"{name}.checkpoint") for name, write in writers.items()}
        packs = {name: export(str(source), ExportOptions(directory / name)) for name, source in sources.items()}
        failure_count = golden_outputs.report_packs(packs | stored_packs, flags.device, dtypes, directory)
        timings.report_speed(flags, dtypes, sources, packs)
    sys.exit(f"{failure_count} packs failed" if failure_count else 0)


if __name__ == "__main__":
    main()
