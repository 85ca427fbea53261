"""Where a model's time goes, by ONNX Runtime's own profiler."""

import json
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import sr_packs
from sr_providers import runtime

_WRAPPERS = ("Loop", "If")  # Their time is that of the nodes inside them, which are listed too.


def profile(pack, threads, work, runs=5):
    """A line with each operator's share of `work(model)`. Profiling itself adds about 2 microseconds a node."""
    plain_options = runtime._session_options
    with tempfile.TemporaryDirectory() as folder:

        def options(threads):
            chosen = plain_options(threads)
            chosen.enable_profiling = True
            chosen.profile_file_prefix = tempfile.mkdtemp(dir=folder) + "/profile"
            return chosen

        with mock.patch.object(runtime, "_session_options", options):
            model = sr_packs.load(pack, threads=threads)
        sessions = [graph._session.handle for graph in model._graphs.values()]
        work(model)
        since_ns = time.time_ns()
        for _ in range(runs):
            work(model)
        microseconds = Counter()
        nodes = 0
        for session in sessions:
            since = (since_ns - session.get_profiling_start_time_ns()) / 1000
            for event in json.loads(Path(session.end_profiling()).read_text()):
                if event["cat"] == "Node" and event["ts"] >= since and event["args"]["op_name"] not in _WRAPPERS:
                    microseconds[event["args"]["op_name"]] += event["dur"]
                    nodes += 1
    total = microseconds.total()
    shares = ", ".join(
        f"{name} {spent / total:.0%}" for name, spent in microseconds.most_common() if spent > total / 100
    )
    return f"{nodes // runs:,} nodes in {total / runs / 1000:.1f} ms: {shares}"
