"""Each pack's golden outputs on a device, and what its runs leave to the CPU."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from sr_packs.errors import PackError
from sr_packs.loading import load_folder
from sr_packs.model import LoadOptions
from sr_providers import CPU, Runtime


def report_packs(packs, device, dtypes, profile_directory):
    """Returns the number of failures."""
    print("| Pack | Precision | Error, of its tolerance | Nodes on the CPU | Copies |")
    print("| --- | --- | ---: | --- | --- |")
    failure_count = 0
    for name, pack in packs.items():
        for dtype in dtypes:
            runtime = Runtime(device, float16=dtype == "float16", profile_directory=profile_directory)
            try:
                model = load_folder(pack, runtime, LoadOptions())
                cells = [dtype, f"{measure_error(model):.1%}", *describe_nodes(model)]
            except PackError as error:
                cells = [dtype, f"FAILED: {error}", "", ""]
                failure_count += 1
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return failure_count


def measure_error(model):
    """The largest error of a golden output, as a fraction of its tolerance."""

    def measure(golden):
        outputs = (
            model.probe_graph(golden.graph, model.graph(golden.graph)) if golden.graph else model.probe(golden.request)
        )
        return np.abs(np.subtract(outputs, golden.values)).max() / model.tolerance(golden)

    return max(map(measure, model.manifest.known_answers))


def describe_nodes(model):
    """The nodes that ran on the CPU provider, and the copies between it and the device, from the graphs' traces."""
    nodes = {}
    for name in model.manifest.graphs:
        for event in json.loads(Path(model.graph(name).end_profiling()).read_text()):
            if event["cat"] == "Node":
                nodes[name, event["name"]] = event["args"]["op_name"], event["args"]["provider"]
    on_cpu = Counter(op_type for op_type, provider in nodes.values() if provider == CPU.provider.execution_provider)
    copies = Counter(op_type for op_type, _ in nodes.values() if op_type.startswith("Memcpy"))
    return ["all" if on_cpu.total() == len(nodes) else format_counts(on_cpu), format_counts(copies)]


def format_counts(counts):
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or "none"
