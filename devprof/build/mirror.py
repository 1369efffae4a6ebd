"""Keeps a private copy of a project up to date, and deletes the objects that a change has outdated.

Older Makefiles do not track headers, so the compiler's own dependency lists decide.
"""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.base.folders import cache_key

DEPENDENCIES = ".devprof-deps"
_SOURCE_ENDINGS = (".cpp", ".cc", ".cxx", ".c", ".S")


def _signature(source: Path | bytes) -> str:
    if isinstance(source, bytes):
        return cache_key(source)
    status = source.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_ino}"


def _contents(source: Path | bytes) -> bytes:
    return source if isinstance(source, bytes) else source.read_bytes()


def _dependencies(listing: Path) -> set[str]:
    words = re.findall(r"(?:\\.|[^\s\\])+", os.fsdecode(listing.read_bytes()).replace("\\\n", " "))
    return {os.path.normpath(re.sub(r"\\(.)", r"\1", word.rstrip(":"))) for word in words}


def _delete_outdated(copy: Path, changed: set[str], *, everything: bool) -> None:
    for listing in copy.rglob("*" + DEPENDENCIES):
        if everything or not changed.isdisjoint(_dependencies(listing)):
            listing.with_name(listing.name.removesuffix(DEPENDENCIES)).unlink(missing_ok=True)


def synchronise(copy: Path, sources: Mapping[str, Path | bytes], products: list[Path]) -> None:
    """Makes `copy` hold `sources`. If anything changes, `products` are deleted first."""
    manifest = copy.with_name("manifest.json")
    try:
        known: dict[str, str] = json.loads(manifest.read_bytes())
    except (OSError, ValueError):
        known = {}
    wanted = {name: _signature(source) for name, source in sources.items()}
    if wanted == known:
        return
    changed = {name for name in known if name not in wanted}
    for name, source in sources.items():
        path = copy / name
        if known.get(name) != wanted[name] and not (path.is_file() and path.read_bytes() == _contents(source)):
            changed.add(name)
    if changed:
        for product in products:
            product.unlink(missing_ok=True)
        # A new header may hide one of the same name.
        headers = {os.path.basename(name) for name in known if not name.endswith(_SOURCE_ENDINGS)}
        hides = any(name not in known and os.path.basename(name) in headers for name in changed)
        rules = any(re.search(r"(?i)makefile$|\.mk$", name) for name in changed)
        _delete_outdated(copy, changed, everything=hides or rules)
    for name in changed:
        if name not in sources:
            (copy / name).unlink(missing_ok=True)
        else:
            source = sources[name]
            executable = isinstance(source, Path) and source.stat().st_mode & 0o100
            write_atomically(copy / name, _contents(source), 0o777 if executable else 0o666)
    write_atomically(manifest, json.dumps(wanted).encode())
