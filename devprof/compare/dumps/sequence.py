"""Tells whether a resumed run went on with the next input, from the numbered dumps of both runs."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from devprof.base.files import file_sha256
from devprof.base.text import listing, natural_key
from devprof.base.units import plural
from devprof.compare.dumps.arrays import load_array
from devprof.errors import InputError
from devprof.model import Code, Comparison, Finding, Result

# The digest of each dump, in order, under the pattern of its stream's file names.
Streams = dict[str, list[str]]

_WORST_FIRST = ("replayed", "skipped", "continued")
# With few possible values, as with labels, a shorter overlap happens by chance.
_LEAST_OVERLAP = 8
_EMPTY = hashlib.sha256().hexdigest()


class _Resumption(NamedTuple):
    """How one stream went on. `offset` is where the second run started, less where it should have."""

    verdict: Literal["replayed", "continued", "skipped"]
    offset: int
    message: str


class _Alignment(NamedTuple):
    """Where dumps start in the reference order, and how many of them follow it from there."""

    start: int
    length: int


def _content(path: Path) -> str:
    if path.suffix != ".npy":
        return file_sha256(path)
    array = load_array(path)
    return hashlib.sha256(array.astype("float64").tobytes()).hexdigest()


def _is_numbered(relative: Path) -> bool:
    return not relative.name.startswith(".") and re.search(r"\d", str(relative.with_suffix(""))) is not None


def read_streams(folder: Path) -> Streams:
    """Reads a folder's streams, such as images and labels. Files whose names differ only in numbers form one."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give the folders of numbered dumps.")
    streams: Streams = {}
    for path in sorted(folder.rglob("*"), key=lambda path: natural_key(str(path))):
        relative = path.relative_to(folder)
        if path.is_file() and _is_numbered(relative):
            pattern = re.sub(r"\d+", "#", str(relative))
            streams.setdefault(pattern, []).append(_content(path))
    if not streams:
        raise InputError(f"{folder} holds no numbered files.", "Name the dumps in order, such as 0.npy, 1.npy.")
    if all(item == _EMPTY for items in streams.values() for item in items):
        raise InputError(f"Every numbered file in {folder} is empty.", "Dump the inputs again.")
    if len(streams) > 2 and all(len(items) == 1 for items in streams.values()):  # such as 0-cat.png, 1-dog.png
        return {"#": [items[0] for items in streams.values()]}
    return streams


def _period(items: list[str]) -> int | None:
    """Returns the length of the data set, if the first run clearly went round it."""
    for period in range(2, len(items) - 1):
        if items[period] == items[0] and items[period:] == items[:-period] and len(set(items[period:])) > 1:
            return period
    return None


def _following(items: list[str], order: list[str], start: int) -> int:
    """Counts the `items` that follow `order` from `start`, going round at its end."""
    for index, item in enumerate(items):
        if item != order[(start + index) % len(order)]:
            return index
    return len(items)


def _align(items: list[str], order: list[str], due: int, which: str) -> _Alignment:
    """Finds the longest alignment of `items` with `order`; among equals the one at `due`, or else the first."""
    alignments = [
        _Alignment(start, _following(items, order, start)) for start, item in enumerate(order) if item == items[0]
    ]
    if not alignments:
        message = f"The first dump of the {which} run is not in the reference."
        raise InputError(message, "Give the dumps of one whole, unbroken run.")
    return max(alignments, key=lambda found: (found.length, found.start == due, -found.start))


def _with_reference(first: list[str], second: list[str], order: list[str]) -> _Resumption:
    before = _align(first, order, 0, "first")
    if before.length < len(first):
        message = f"The first run leaves the reference order at its input {before.length + 1}."
        raise InputError(message, "Give the reference of this very run.")
    due = (before.start + len(first)) % len(order)
    resumed = _align(second, order, due, "resumed")
    offset = resumed.start - due
    where = "at its start"
    if offset == 0 and resumed.length < len(second):
        due = (due + resumed.length) % len(order)
        rest = _align(second[resumed.length :], order, due, "rest of the resumed")
        offset = rest.start - due
        where = f"after {plural(resumed.length, 'input')}"
    if offset == 0:
        return _Resumption("continued", 0, "went on with exactly the next input")
    if offset > 0:
        return _Resumption("skipped", offset, f"skipped {plural(offset, 'input')} {where}")
    message = f"went back by {plural(-offset, 'input')}"
    if resumed.start == before.start:
        message += ", to the very start"
    return _Resumption("replayed", offset, message)


def _all_distinct(items: list[str]) -> bool:
    return len(set(items)) == len(items)


def _replay_start(first: list[str], second: list[str]) -> int | None:
    """Returns the place in `first` from which `second` repeats it, if that cannot be chance."""
    distinct = _all_distinct(first)
    for start, item in enumerate(first):
        if item != second[0]:
            continue
        overlap = first[start : start + len(second)]
        beyond_chance = distinct or start == 0 or len(overlap) >= _LEAST_OVERLAP
        if beyond_chance and overlap == second[: len(overlap)]:
            return start
    return None


def _without_reference(first: list[str], second: list[str]) -> _Resumption:
    if len(set(first + second)) == 1:
        raise InputError("All the dumps are the same, so their order cannot be told.", "Dump inputs that differ.")
    start = _replay_start(first, second)
    if start == 0:
        return _Resumption("replayed", -len(first), "replayed from the start")
    if start is not None:
        back = len(first) - start
        return _Resumption("replayed", -back, f"went back by {plural(back, 'input')}")
    message = "went on with new inputs"
    repeated = set(first) & set(second)
    if repeated and _all_distinct(first):
        message += f", though {len(repeated)} of them had come before"
    return _Resumption("continued", 0, f"{message}; only --reference can show whether any were skipped")


def _resumption(first: list[str], second: list[str], reference: list[str] | None) -> _Resumption:
    """Judges one stream. A first run that went round its data set is its own reference."""
    if reference:
        return _with_reference(first, second, reference)
    period = _period(first)
    if period and set(second) <= set(first):
        return _with_reference(first, second, first[:period])
    return _without_reference(first, second)


def _named_alike(folders: list[Streams]) -> list[Streams]:
    """Returns the folders' streams under names that all share. Lone streams match whatever their names."""
    if all(len(streams) == 1 for streams in folders):
        return [{"#": items} for streams in folders for items in streams.values()]
    names = [set(streams) for streams in folders]
    if odd := set.union(*names) - set.intersection(*names):
        message = f"The folders do not hold the same series of files: only some have {listing(sorted(odd))}."
        raise InputError(message, "Name the dumps alike.")
    return folders


_CODES = {"continued": Code.SEQUENCE_CONTINUED, "replayed": Code.SEQUENCE_REPLAYED, "skipped": Code.SEQUENCE_SKIPPED}


def _findings(resumptions: dict[str, _Resumption]) -> Iterator[Finding]:
    for name, resumption in resumptions.items():
        message = f"The resumed run {resumption.message}"
        if len(resumptions) > 1:
            message += f" ({name})"
        yield Finding.of(_CODES[resumption.verdict], f"{message}.")
    offsets = {resumption.offset for resumption in resumptions.values()}
    if len(offsets) > 1:
        message = "The series of files are no longer aligned with each other."
        yield Finding.of(Code.STREAMS_DRIFTED, message)


def compare_sequences(first: Streams, second: Streams, reference: Streams | None) -> Result:
    """Judges how `second` went on from `first`, by its worst stream. `reference` is one unbroken run's dumps."""
    if reference:
        first, second, reference = _named_alike([first, second, reference])
    else:
        first, second = _named_alike([first, second])
        reference = {}
    resumptions = {name: _resumption(first[name], second[name], reference.get(name)) for name in first}
    worst = min(resumptions.values(), key=lambda resumption: _WORST_FIRST.index(resumption.verdict))
    comparison = Comparison(verdict=worst.verdict, offset=worst.offset, order="number")
    return Result(comparison=comparison).adding(*_findings(resumptions))
