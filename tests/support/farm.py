"""A real labgrid coordinator and exporter on loopback."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.boards import free_port, serving
from support.cli import wait_until


def _tool(name):
    """labgrid has an environment of its own, beside the one that runs the tests."""
    path = shutil.which(name, path=f"{Path(sys.prefix).parent / '.venv-labgrid/bin'}:{os.environ['PATH']}")
    assert path, f"{name} is missing; scripts/test installs it"
    return path


class Labgrid:
    def __init__(self, port):
        self.env = {"LG_COORDINATOR": f"127.0.0.1:{port}", "DEVPROF_LABGRID_CLIENT": _tool("labgrid-client")}

    def client(self, *arguments):
        command = [_tool("labgrid-client"), *arguments]
        return subprocess.run(
            command, env=os.environ | self.env, capture_output=True, text=True, check=True, timeout=60
        ).stdout

    def holder(self, place):
        (line,) = (line for line in self.client("-p", place, "show").splitlines() if line.startswith("  acquired:"))
        return None if line.endswith("None") else line


@contextlib.contextmanager
def labgrid(folder, places):
    """`places` maps each name to its tag and its resources, as YAML."""
    port = free_port()
    (folder / "exporter.yaml").write_text(
        "".join(f"{name}:\n  {resources}\n" for name, (_, resources) in places.items())
    )
    exporter = [
        _tool("labgrid-exporter"),
        "-c",
        f"127.0.0.1:{port}",
        "--hostname",
        "127.0.0.1",
        "-n",
        "lab",
        "exporter.yaml",
    ]
    with (
        serving([_tool("labgrid-coordinator"), "-l", f"127.0.0.1:{port}"], port, cwd=folder),
        serving(exporter, None, cwd=folder),
    ):
        farm = Labgrid(port)
        for name, (tag, _) in places.items():
            for step in (["create"], ["add-match", f"*/{name}/*"], ["set-tags", tag]):
                farm.client("-p", name, *step)
        wait_until(lambda: all(f"lab/{name}/" in farm.client("resources") for name in places))
        yield farm
