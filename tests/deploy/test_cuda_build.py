"""`pip install ./deploy/cuda` gives the same code as `pip install .`, with another ONNX Runtime wheel."""

import email
import re
import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.samples import ROOT

CUDA_PROJECT = ROOT / "deploy/cuda"


def build_wheel(project_directory, output_directory):
    """Returns the contents of the installed files by path, and the core metadata."""
    (path,) = WheelBuilder(str(project_directory)).build(directory=str(output_directory), versions=["standard"])
    with zipfile.ZipFile(path) as wheel:
        files = {re.sub(r".*\.dist-info", "dist-info", name): wheel.read(name) for name in wheel.namelist()}
    installed_files = {name: data for name, data in files.items() if name.startswith("sr_") or "entry_points" in name}
    return installed_files, email.message_from_bytes(files["dist-info/METADATA"])


def test_wheels_differ_only_in_onnx_runtime(tmp_path):
    cpu_files, cpu_metadata = build_wheel(ROOT, tmp_path)
    cuda_files, cuda_metadata = build_wheel(CUDA_PROJECT, tmp_path)
    assert cuda_files == cpu_files
    assert {"sr_providers/devices.py", "dist-info/entry_points.txt"} <= cuda_files.keys()
    assert (cuda_metadata["Name"], cuda_metadata["Version"]) == ("sr-onnx", cpu_metadata["Version"] + "+cuda")

    cpu_requirements, cuda_requirements = (set(each.get_all("Requires-Dist")) for each in (cpu_metadata, cuda_metadata))
    (cpu_runtime,) = cpu_requirements - cuda_requirements
    assert cuda_requirements - cpu_requirements == {cpu_runtime.replace("onnxruntime", "onnxruntime-gpu[cuda,cudnn]")}


@pytest.mark.parametrize("system", ["x86_64-manylinux_2_31", "x86_64-pc-windows-msvc"])
def test_cuda_build_resolves_to_one_onnx_runtime_with_its_libraries(system):
    command = [sys.executable, "-m", "uv", "pip", "compile", "--quiet", "--no-annotate", f"--python-platform={system}"]
    command += [f"--extra={name}" for name in ("learn", "milvus", "ray", "redis", "video")]
    output = subprocess.check_output([*command, CUDA_PROJECT / "pyproject.toml"], text=True)
    packages = re.findall(r"^([\w-]+)==", output, re.MULTILINE)
    assert [name for name in packages if name.startswith("onnxruntime")] == ["onnxruntime-gpu"]
    assert {"nvidia-cuda-runtime", "nvidia-cublas", "nvidia-cudnn-cu13"} <= set(packages)
