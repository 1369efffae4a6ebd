"""Lists the files of a project."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from devprof.errors import InputError

_PRODUCTS = re.compile(r"\.(o|d|elf|pyc|diff|npy|pb)$|^lib(dlk)?_\w+\.(a|so)$")
_MOST_FILES = 100_000


def all_files(root: Path) -> Iterator[tuple[str, Path]]:
    """Yields the name and path of every file but those of hidden folders and run folders.

    Links are followed, each folder once.
    """
    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited or {"run.json", "result.json"} <= set(names):
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        inside, parent = os.path.relpath(folder, root), Path(folder)
        prefix = "" if inside == "." else inside + "/"
        for name in sorted(names):
            path = parent / name
            if os.path.isfile(path):
                yield prefix + name, path


def source_files(root: Path) -> dict[str, Path]:
    """Returns a project's files by name, without its data and the products of builds."""
    found = {}
    for name, path in all_files(root):
        if not _PRODUCTS.search(path.name):
            found[name] = path
        if len(found) > _MOST_FILES:
            raise InputError(f"{root} holds over {_MOST_FILES:,} files.", "Move data sets out of the project.")
    return found
