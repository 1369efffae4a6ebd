"""A real labgrid coordinator and its exporters on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from support.boards import free_port, serving
from support.cli import wait_until

_ENVIRONMENTS = {25: ".venv-labgrid25", 26: ".venv-labgrid"}


def _tool(name, release):
    """Returns the path of one of labgrid's programs, which has an environment of its own beside the tests'."""
    path = shutil.which(name, path=Path(sys.prefix).parent / _ENVIRONMENTS[release] / "bin")
    assert path, f"{name} {release} is missing; scripts/test installs it"
    return path


class Labgrid:
    def __init__(self, port, release):
        self._client = _tool("labgrid-client", release)
        self.env = {"LG_COORDINATOR": f"127.0.0.1:{port}", "DEVPROF_LABGRID_CLIENT": self._client, "LG_PROXY": ""}

    def client(self, *arguments, user="admin"):
        env = os.environ | self.env | {"LG_USERNAME": user}
        return subprocess.run(
            [self._client, *arguments], env=env, capture_output=True, text=True, check=True, timeout=60
        ).stdout

    def holder(self, place):
        (line,) = (line for line in self.client("-p", place, "show").splitlines() if line.startswith("  acquired:"))
        return None if line.endswith("None") else line


def place(group, *, aliases=(), **tags):
    """A place that has all the resources of a group."""
    match = {"exporter": "*", "group": group, "cls": "*", "name": None, "rename": None}
    return {"aliases": list(aliases), "tags": tags, "matches": [match]}


@contextlib.contextmanager
def running_lab(folder, places, groups, isolated_groups=None, release=26):
    """Runs a coordinator and its exporters during the block.

    Each group is a name with its resources, as YAML. An exporter gives this machine's name as its proxy.
    """
    port = free_port()
    (folder / "places.yaml").write_text(json.dumps(places))
    with contextlib.ExitStack() as stack:
        coordinator = [_tool("labgrid-coordinator", release), "-l", f"127.0.0.1:{port}"]
        stack.enter_context(serving(coordinator, port, cwd=folder))
        expected = []
        for name, exported, options in (("lab", groups, []), ("island", isolated_groups, ["--isolated"])):
            if exported:
                (folder / f"{name}.yaml").write_text("".join(f"{key}:\n  {text}\n" for key, text in exported.items()))
                options += ["-c", f"127.0.0.1:{port}", "--hostname", "127.0.0.1", "-n", name, f"{name}.yaml"]
                stack.enter_context(serving([_tool("labgrid-exporter", release), *options], None, cwd=folder))
                expected += [f"{name}/{group}/" for group in exported]
        farm = Labgrid(port, release)
        wait_until(lambda: all(map(farm.client("resources").__contains__, expected)))
        yield farm


def labgrid(folder, places):
    """Runs a lab in which `places` maps each name to its tag and its resources, as YAML."""
    tagged = {name: place(name, **dict([tag.split("=")])) for name, (tag, _) in places.items()}
    return running_lab(folder, tagged, {name: resources for name, (_, resources) in places.items()})
