"""How to install an optional part of sr-onnx, for the errors that say that one is missing."""

import re


def install_command(extra: str) -> str:
    """It names the extra's own packages, so it works whether sr-onnx came from a clone, a wheel or a URL."""
    from importlib import metadata  # It is slow to import, and a start does without it.

    try:
        requirements = metadata.requires("sr-onnx") or []
    except metadata.PackageNotFoundError:  # The code is being run from a clone, with no install.
        return f'pip install ".[{extra}]"'
    of_the_extra = re.compile(rf"""(.+); extra == ['"]{extra}['"]""")
    packages = [found[1] for found in map(of_the_extra.fullmatch, requirements) if found]
    # Double quotes are the ones that Windows' shell takes too.
    return "pip install " + " ".join(f'"{package}"' for package in packages)
