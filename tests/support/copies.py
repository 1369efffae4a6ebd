"""Copies of devprof itself, for tests that change its code."""

import shutil
from pathlib import Path

REPOSITORY = Path(__file__).parents[2]


def copy_of_devprof(folder):
    """Copies devprof as a checkout, so that it runs with `folder` as PYTHONPATH or as the working folder."""
    for name in ("devprof", "firmware_hooks", "targets"):
        shutil.copytree(REPOSITORY / name, folder / name)
    return folder
