"""`python -m benchmarks.cuda` on the CPU provider, so that it works when it meets a GPU."""

import os
import subprocess
import sys

from tests.samples import ROOT, shared_file


def test_benchmark_runs_offline_on_the_cpu_at_tiny_sizes():
    shared_file("d3/config.json")
    command = [sys.executable, "-m", "benchmarks.cuda", "--device=cpu", "--tiny", "--runs=1", "--threads=1"]
    environment = os.environ | {"HF_HUB_OFFLINE": "1"}
    report = subprocess.run(command, cwd=ROOT, env=environment, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = [line.strip("| ").split(" | ") for line in report.splitlines() if line.startswith("|")]
    errors = [float(row[2].removesuffix("%")) for row in rows if row[1] == "float32"]
    assert len(errors) == 15 and max(errors) < 100
    assert len([row for row in rows if row[-1].endswith("x")]) == 4
