"""Lists the files of a project."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from devprof.engines.blueoil.project.products import built_files
from devprof.errors import InputError

_MOST_FILES = 100_000
# Samples, models, dumps, and what Python and the debug binary leave behind.
_DATA = re.compile(r"\.(npy|pb|pyc|diff)$")


def _walk(folder: Path, prefix: str, above: frozenset[str]) -> Iterator[tuple[str, Path]]:
    real = os.path.realpath(folder)
    try:
        entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    except OSError:
        return
    if real in above or {"run.json", "result.json"} <= {entry.name for entry in entries}:
        return
    for entry in entries:
        if os.path.isfile(entry):
            yield prefix + entry.name, folder / entry.name
    for entry in entries:
        if not entry.name.startswith(".") and os.path.isdir(entry):
            yield from _walk(folder / entry.name, f"{prefix}{entry.name}/", above | {real})


def project_files(root: Path) -> dict[str, Path]:
    """Returns the files that a build may read or write, by name: all but data, hidden folders and run folders.

    Data counts too if the Makefile has its suffix. Links are followed, unless they lead to a folder that they lie in.
    """
    makefile = root / "Makefile"
    rules = makefile.read_bytes().decode("latin-1") if makefile.is_file() else ""
    found = {}
    for name, path in _walk(root, "", frozenset(map(str, root.resolve().parents))):
        data = _DATA.search(name)
        if data is None or data[0] in rules:
            found[name] = path
        if len(found) > _MOST_FILES:
            raise InputError(f"{root} holds over {_MOST_FILES:,} files.", "Move data sets out of the project.")
    return found


def source_files(root: Path) -> dict[str, Path]:
    """Returns the files that a build may need, by name, without those that the project's own build makes."""
    files = project_files(root)
    built = built_files(files)
    return {name: path for name, path in files.items() if name not in built}
