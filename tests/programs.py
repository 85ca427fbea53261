"""Programs that pip does not install. CI has them all; elsewhere, a test that needs a missing one is skipped."""

import os
import shutil

import pytest


def program(*names):
    found = next(filter(None, map(shutil.which, names)), None)
    if not found:
        (pytest.fail if os.environ.get("SR_TEST_ALL_PROGRAMS") else pytest.skip)(f"{names[0]} is not on the path")
    return found
