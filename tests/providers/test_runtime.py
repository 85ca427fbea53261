import os
import subprocess
import sys

import pytest

from sr_providers import usable_cores, usable_memory

V1 = "sys/fs/cgroup/cpu,cpuacct"


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("cgroup", "files", "cores"),
    [
        ("0::/", {"sys/fs/cgroup/cpu.max": "max 100000"}, 8),
        ("0::/", {"sys/fs/cgroup/cpu.max": "150000 100000"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "20000 100000"}, 1),
        ("0::/", {"sys/fs/cgroup/cpu.max": "1600000 100000"}, 8),
        ("0::/a/b", {"sys/fs/cgroup/a/cpu.max": "300000 100000", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, 3),
        ("2:cpu,cpuacct:/x", {f"{V1}/cpu.cfs_quota_us": "200000\n", f"{V1}/cpu.cfs_period_us": "100000\n"}, 2),
        ("2:cpu,cpuacct:/", {f"{V1}/cpu.cfs_quota_us": "-1\n", f"{V1}/cpu.cfs_period_us": "100000\n"}, 8),
        ("", {}, 8),
    ],
)
def test_the_budget_is_the_smaller_of_affinity_and_quota(tmp_path, monkeypatch, cgroup, files, cores):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    write(tmp_path, files | {"proc/self/cgroup": cgroup})
    count, origin = usable_cores(tmp_path)
    assert (count, "quota" in origin) == (cores, cores < 8)


@pytest.mark.parametrize(
    ("cgroup", "files", "limited"),
    [
        ("0::/a", {"sys/fs/cgroup/memory.max": "1048576", "sys/fs/cgroup/a/memory.max": "max"}, True),
        ("4:memory:/a", {"sys/fs/cgroup/memory/a/memory.limit_in_bytes": "1048576"}, True),
        ("4:memory:/", {"sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712"}, False),
    ],
)
def test_memory_is_the_smaller_of_the_machines_and_the_cgroups(tmp_path, cgroup, files, limited):
    write(tmp_path, files | {"proc/self/cgroup": cgroup})
    size, origin = usable_memory(tmp_path)
    assert (size == 2**20, "cgroup" in origin) == (limited, limited)


def test_the_server_imports_no_exporter_and_turns_telemetry_off():
    code = (
        "import os, sys, sr_service.api.app, sr_service.cli.serve; "
        "print(os.environ['ORT_DISABLE_TELEMETRY'], {'torch', 'onnx', 'huggingface_hub'} & set(sys.modules))"
    )
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", code], env=env, text=True) == "1 set()\n"
