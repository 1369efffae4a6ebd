"""The code of each earlier release, from the repository's history."""

import io
import subprocess
import tarfile
from pathlib import Path

FIRST, SECOND = RELEASES = ("0d009ab", "c6919f7")


def extract(release, folder):
    command = ["git", "archive", release, "devprof", "firmware_hooks", "targets"]
    archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert archive.returncode == 0, f"these tests need commit {release}: git fetch --unshallow"
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
