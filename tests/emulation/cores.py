"""The emulated processors, and the Python that runs on each."""

import os
import subprocess
import sys
import tomllib
from dataclasses import dataclass
from functools import cache

from tests.environments import get_lock_file
from tests.samples import ROOT

PROGRAMS = ("qemu-aarch64", "qemu-x86_64", "micromamba")

_ARM = ROOT / ".venvs/aarch64"
_VERSION = f"{sys.version_info.major}.{sys.version_info.minor}"
_ARMV8 = "fp asimd aes pmull sha1 sha2 crc32 cpuid"
_ARMV8_2 = f"{_ARMV8} atomics fphp asimdhp asimdrdm lrcpc dcpop asimddp"


@dataclass(frozen=True)
class Core:
    name: str  # As QEMU's `-cpu` takes it.
    has: str  # An extension that it must show, by NumPy's name.
    lacks: str
    arm_part: str | None = None
    arm_features: str = ""

    def obstacle(self):
        """Why this core cannot be checked here, if so. A host may need its OpenBLAS setting, so it is left alone."""
        kernels = os.environ.get("OPENBLAS_CORETYPE")
        if kernels and not self.arm_part:
            return f"OPENBLAS_CORETYPE={kernels} keeps NumPy from choosing kernels that {self.name} can run"
        return None

    def python(self, *qemu_flags):
        """The command that starts Python on this core, with the checkout's sources on its path."""
        project = tomllib.loads((ROOT / "pyproject.toml").read_text())
        packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]
        path = [ROOT, *dict.fromkeys((ROOT / package).parent for package in packages)]
        if self.arm_part:
            emulator = ["qemu-aarch64", "-L", str(self._system_root())]
            interpreter = str(_ARM / f"python/bin/python{_VERSION}")
            path.append(_ARM / "site")
        else:
            emulator = ["qemu-x86_64"]
            interpreter = sys.executable
        # Compiling under emulation is slow, so bytecode is kept.
        variables = ["-U", "PYTHONDONTWRITEBYTECODE", "-E", f"PYTHONPATH={os.pathsep.join(map(str, path))}"]
        return [*emulator, "-cpu", self.name, *qemu_flags, *variables, interpreter]

    def _system_root(self):
        """QEMU looks here before the host's root. ONNX Runtime crashes on the host's /proc/cpuinfo."""
        _install_arm_python()
        root = _ARM / self.name
        (root / "proc").mkdir(parents=True, exist_ok=True)
        (root / "usr").mkdir(exist_ok=True)
        for folder in ("lib", "lib64", "usr/lib64"):
            (root / folder).unlink(missing_ok=True)
            (root / folder).symlink_to(_ARM / "python/aarch64-conda-linux-gnu/sysroot/lib64")
        fields = (
            f"Features\t: {self.arm_features}\nCPU implementer\t: 0x41\nCPU architecture: 8\n"
            f"CPU variant\t: 0x0\nCPU part\t: {self.arm_part}\nCPU revision\t: 1\n\n"
        )
        (root / "proc/cpuinfo").write_text("".join(f"processor\t: {n}\n{fields}" for n in range(os.cpu_count())))
        return root


A72 = Core("cortex-a72", "ASIMD", "ASIMDDP", "0xd08", _ARMV8)  # Raspberry Pi 4.
A76 = Core("cortex-a76", "ASIMDDP", "SVE", "0xd0b", _ARMV8_2)  # Raspberry Pi 5.
WESTMERE = Core("Westmere", "SSE42", "AVX")  # It stands for an Atom or a Celeron without AVX.
CORES = {core.name: core for core in (A72, A76, WESTMERE)}


@cache
def _install_arm_python():
    """It is kept for the next run, which installs only what pyproject.toml has gained."""
    if not (_ARM / f"python/bin/python{_VERSION}").exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--platform", "linux-aarch64", "-c", "conda-forge"]
        # llguidance's wheel needs glibc 2.31, and 2.34 is conda-forge's next.
        packages = [f"python={_VERSION}", "sysroot_linux-aarch64=2.34", "libstdcxx"]
        subprocess.run([*create, "--prefix", _ARM / "python", *packages], check=True)
    install = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    wheels = ["--python-platform", "aarch64-manylinux_2_31", "--only-binary", ":all:", "--compile-bytecode"]
    requirements = ["--requirements", ROOT / "pyproject.toml", "--constraints", get_lock_file("test")]
    subprocess.run([*install, *wheels, "--target", _ARM / "site", *requirements], check=True)
