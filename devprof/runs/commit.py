"""The git commit that a job's project, model or program lies in."""

import os
import shutil
from pathlib import Path
from typing import NamedTuple

from devprof.base.tools import run_tool
from devprof.errors import BuildError
from devprof.options.request import EXAMPLE, Request

# With these options git writes nothing into the repository, and starts no file monitor there.
_STATUS = ("--no-optional-locks", "-c", "core.fsmonitor=false", "status", "--porcelain=v2", "--branch", "-uno")
# A git hook has these set, and they would name its repository in place of the project's.
_OTHER_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
_HEAD = "# branch.oid "
_SECONDS = 20


class Checkout(NamedTuple):
    """The state of a git work tree. `uncommitted` says that tracked files differ from the commit."""

    commit: str | None = None
    uncommitted: bool = False


def _checkout(path: Path) -> Checkout:
    folder = path if path.is_dir() else path.parent
    git = shutil.which("git")
    if git is None or not any(os.path.exists(parent / ".git") for parent in (folder, *folder.parents)):
        return Checkout()
    environment = {name: value for name, value in os.environ.items() if name not in _OTHER_REPOSITORY}
    try:
        lines = run_tool([git, *_STATUS], cwd=folder, env=environment, seconds=_SECONDS).stdout.splitlines()
    except BuildError:
        return Checkout()
    commit = next((line.removeprefix(_HEAD) for line in lines if line.startswith(_HEAD)), None)
    if commit in (None, "(initial)"):
        return Checkout()
    return Checkout(commit, uncommitted=any(line.startswith(("1 ", "2 ", "u ")) for line in lines))


def checkout_of(request: Request) -> Checkout:
    """Returns the commit of what is measured, or else of the project that it links.

    Whatever stops git leaves the commit unknown.
    """
    paths = [request.project] if request.project else []
    if request.kind in ("project", "elf") and Path(request.path) != EXAMPLE:
        paths.insert(0, request.path)
    if request.python_folder:
        paths.insert(0, request.python_folder)
    for path in paths:
        checkout = _checkout(Path(os.path.realpath(path)))
        if checkout.commit:
            return checkout
    return Checkout()
