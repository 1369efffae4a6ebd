"""Converts the fingerprint of a format 1 checkpoint. Unlike other migrations, this needs the job's present files."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace

from devprof.base.text import listing
from devprof.base.units import MIB
from devprof.errors import ResumeRefused
from devprof.model import Result
from devprof.store import run_folder
from devprof.store.checkpoint import Fingerprint

# A run's start is stored in whole seconds.
_CLOCK_STEP = 1


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(MIB):
            yield piece


def data_hash(path: Path) -> str:
    """Returns what format 1 stored for a data file: `cache_key` of its contents, here without holding them all."""
    has_single = any(b"'" in piece for piece in _pieces(path))
    has_double = any(b'"' in piece for piece in _pieces(path))
    # repr chooses its quotes by the whole text. A quote put first makes it choose the same for a piece.
    quote, first = (b'"', b"'") if has_single and not has_double else (b"'", b'"')
    sha256 = hashlib.sha256(b"(b" + quote)
    for piece in _pieces(path):
        sha256.update(repr(first + piece)[3:-1].encode())
    sha256.update(quote + b",)")
    return sha256.hexdigest()[:16]


def with_data_hashes(old: Fingerprint, new: Fingerprint, data_files: Mapping[str, Path]) -> Fingerprint:
    """Gives each data file that has not changed the hash that it has today."""
    same = [name for name, path in data_files.items() if old.inputs.get(name) == data_hash(path)]
    return replace(old, inputs=old.inputs | {name: new.inputs[name] for name in same})


def _is_same_network(earlier: Result, now: Result) -> bool:
    """Says whether two results are of a network with the same layers, built in the same way."""
    if earlier.build is None or now.build is None:
        return False
    if (earlier.build.flags, earlier.build.runtime) != (now.build.flags, now.build.runtime):
        return False
    then = {layer.name: layer.shape for layer in earlier.layers}
    return all(layer.name in then and then[layer.name] == layer.shape for layer in now.layers)


def has_same_source(run: Path, sources: Mapping[str, Path], earlier: Result | None, now: Result) -> bool:
    """Says whether a project is as it was when the `run` began, and refuses to go on if one of its files is newer.

    Format 1 stored only the hash of the binary, hooks included. So all that can tell is the files' times, and the
    layers of the `earlier` result.
    """
    began = run_folder.start_time(run) + _CLOCK_STEP
    if newer := sorted(name for name, path in sources.items() if path.stat().st_mtime > began):
        raise ResumeRefused(
            f"The program has changed since this run began: {listing(newer)}.",
            "Put the files back as they were, with their times, or start a new run without --resume.",
        )
    return earlier is None or _is_same_network(earlier, now)
