"""Keeps a private copy of a project up to date, and deletes the objects that a change has outdated.

Older Makefiles do not track headers, so the compiler's own dependency lists decide.
"""

import filecmp
import json
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.base.folders import cache_key

DEPENDENCIES = ".devprof-deps"
_MANIFEST = "manifest.json"
_SOURCE_ENDINGS = (".cpp", ".cc", ".cxx", ".c", ".S")


def _signature(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return cache_key(source)
    status = source.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _holds(path: Path, source: Path | bytes) -> bool:
    if not path.is_file():
        return False
    if isinstance(source, bytes):
        return path.read_bytes() == source
    filecmp.clear_cache()  # it would go by size and time
    return filecmp.cmp(path, source, shallow=False)


def _write(path: Path, source: Path | bytes) -> None:
    """Writes one file of the copy. A copy that a kill cuts short is made again, since the manifest is written last."""
    if isinstance(source, bytes):
        write_atomically(path, source)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    shutil.copyfile(source, path)
    if source.stat().st_mode & 0o100:
        path.chmod(path.stat().st_mode | 0o100)


def _dependencies(listing: Path) -> set[str]:
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(listing.read_bytes()).replace("\\\n", " "))
    return {os.path.normpath(re.sub(r"\\(.)", r"\1", word.rstrip(":"))) for word in words}


def _delete_outdated(copy: Path, changed: set[str], *, everything: bool) -> None:
    for listing in copy.rglob("*" + DEPENDENCIES):
        if everything or not changed.isdisjoint(_dependencies(listing)):
            listing.with_name(listing.name.removesuffix(DEPENDENCIES)).unlink(missing_ok=True)


def _outdates_everything(changed: set[str], known: Mapping[str, str]) -> bool:
    """Whether the rules have changed, or a new header may hide one of the same name."""
    if any(re.search(r"(?i)makefile$|\.mk$", name) for name in changed):
        return True
    headers = {os.path.basename(name) for name in known if not name.endswith(_SOURCE_ENDINGS)}
    return any(os.path.basename(name) in headers for name in changed - known.keys())


def _read_manifest(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (OSError, ValueError):
        return {}


def duplicate(copy: Path, destination: Path) -> None:
    """Copies a private copy with its objects, their times and its manifest."""
    shutil.copytree(copy, destination)
    shutil.copyfile(copy.with_name(_MANIFEST), destination.with_name(_MANIFEST))


def make_folders(copy: Path, root: Path) -> None:
    """Gives `copy` the folders of the project at `root`, since a Makefile may write into one that holds no source."""
    for folder, inner, names in os.walk(root):
        is_a_run = {"run.json", "result.json"} <= set(names)
        inner[:] = [name for name in inner if not name.startswith(".git") and not is_a_run]
        place = copy / os.path.relpath(folder, root)
        if not is_a_run and not place.exists():
            place.mkdir(parents=True)


def synchronise(copy: Path, sources: Mapping[str, Path | bytes], products: list[Path]) -> None:
    """Makes `copy` hold `sources`. If anything changes, `products` are deleted first."""
    manifest = copy.with_name(_MANIFEST)
    known = _read_manifest(manifest)
    wanted = {name: _signature(source) for name, source in sources.items()}
    if wanted == known:
        return
    removed = known.keys() - wanted.keys()
    suspect = [name for name in sources if known.get(name) != wanted[name]]
    edited = {name for name in suspect if not _holds(copy / name, sources[name])}
    if changed := removed | edited:
        for product in products:
            product.unlink(missing_ok=True)
        _delete_outdated(copy, changed, everything=_outdates_everything(changed, known))
    for name in removed:
        (copy / name).unlink(missing_ok=True)
    for name in edited:
        _write(copy / name, sources[name])
    write_atomically(manifest, json.dumps(wanted).encode())
