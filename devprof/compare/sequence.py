"""Tells whether a resumed run went on with the next input, from the numbered dumps of both runs."""

import hashlib
import re
from pathlib import Path
from typing import Literal, NamedTuple

from devprof.base.files import file_sha256
from devprof.base.text import listing, natural_key
from devprof.base.units import plural
from devprof.compare.arrays import load_array
from devprof.errors import InputError
from devprof.model import Comparison, Finding, Result

Streams = dict[str, list[str]]


class _Outcome(NamedTuple):
    """`offset` is where the second run started, less where it should have."""

    verdict: Literal["replayed", "continued", "skipped"]
    offset: int
    message: str


def _content(path: Path) -> str:
    if path.suffix != ".npy":
        return file_sha256(path)
    array = load_array(path)
    return hashlib.sha256(array.astype("float64").tobytes()).hexdigest()


def read_streams(folder: Path) -> Streams:
    """Files whose names differ only in their numbers form one stream, such as the images or the labels."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give the folders of numbered dumps.")
    streams: Streams = {}
    for path in sorted(folder.rglob("*"), key=lambda path: natural_key(str(path))):
        relative = path.relative_to(folder)
        if path.is_file() and re.search(r"\d", str(relative.with_suffix(""))) and not path.name.startswith("."):
            streams.setdefault(re.sub(r"\d+", "#", str(relative)), []).append(_content(path))
    if not streams:
        raise InputError(f"{folder} holds no numbered files.", "Name the dumps in order, such as 0.npy, 1.npy.")
    if len(streams) > 2 and all(len(items) == 1 for items in streams.values()):  # such as 0-cat.png, 1-dog.png
        return {"#": [items[0] for items in streams.values()]}
    return streams


def _period(items: list[str]) -> int | None:
    """The length of the data set, if the first run clearly went round it."""
    for period in range(2, len(items) - 1):
        if items[period] == items[0] and items[period:] == items[:-period] and len(set(items[period:])) > 1:
            return period
    return None


def _following(items: list[str], order: list[str], start: int) -> int:
    """How many of `items` follow `order` from `start`, going round at its end."""
    return next((i for i, item in enumerate(items) if item != order[(start + i) % len(order)]), len(items))


def _with_reference(first: list[str], second: list[str], order: list[str]) -> _Outcome:
    def locate(items: list[str], near: int, which: str) -> tuple[int, int]:
        starts = [index for index, item in enumerate(order) if item == items[0]]
        if not starts:
            raise InputError(
                f"The first dump of the {which} run is not in the reference.",
                "Give the dumps of one whole, unbroken run.",
            )
        return max(
            ((start, _following(items, order, start)) for start in starts),
            key=lambda pair: (pair[1], pair[0] == near, -pair[0]),
        )

    start, length = locate(first, 0, "first")
    if length < len(first):
        raise InputError(
            f"The first run leaves the reference order at its input {length + 1}.",
            "Give the reference of this very run.",
        )
    due = (start + len(first)) % len(order)
    actual, length = locate(second, due, "resumed")
    offset, where = actual - due, "at its start"
    if offset == 0 and length < len(second):
        due = (due + length) % len(order)
        offset, where = locate(second[length:], due, "rest of the resumed")[0] - due, f"after {plural(length, 'input')}"
    if offset == 0:
        return _Outcome("continued", 0, "went on with exactly the next input")
    if offset > 0:
        return _Outcome("skipped", offset, f"skipped {plural(offset, 'input')} {where}")
    return _Outcome(
        "replayed",
        offset,
        f"went back by {plural(-offset, 'input')}" + (", to the very start" if actual == start else ""),
    )


def _without_reference(first: list[str], second: list[str]) -> _Outcome:
    if len(set(first + second)) == 1:
        raise InputError("All the dumps are the same, so their order cannot be told.", "Dump inputs that differ.")
    distinct = len(set(first)) == len(first)
    for start in (index for index, item in enumerate(first) if item == second[0]):
        overlap = first[start : start + len(second)]
        # With few possible values, as with labels, a short overlap happens by chance.
        if overlap == second[: len(overlap)] and (distinct or start == 0 or len(overlap) >= 8):
            back = len(first) - start
            return _Outcome(
                "replayed", -back, "replayed from the start" if start == 0 else f"went back by {plural(back, 'input')}"
            )
    again = len(set(first) & set(second)) * distinct
    note = f", though {again} of them had come before" if again else ""
    return _Outcome(
        "continued", 0, f"went on with new inputs{note}; only --reference can show whether any were skipped"
    )


def compare_sequences(first: Streams, second: Streams, reference: Streams | None) -> Result:
    sides = [first, second, *([reference] if reference else [])]
    if all(len(side) == 1 for side in sides):
        sides = [{"#": next(iter(side.values()))} for side in sides]
    if odd := sorted({name for side in sides for name in side if not all(name in other for other in sides)}):
        raise InputError(
            f"The folders do not hold the same series of files: only some have {listing(odd)}.", "Name the dumps alike."
        )
    outcomes = {}
    for name, items in sides[0].items():
        order = (
            sides[2][name]
            if reference
            else items[:period]
            if (period := _period(items)) and set(sides[1][name]) <= set(items)
            else None
        )
        outcomes[name] = (
            _with_reference(items, sides[1][name], order) if order else _without_reference(items, sides[1][name])
        )
    worst = min(outcomes.values(), key=lambda outcome: ("replayed", "skipped", "continued").index(outcome.verdict))
    findings = [
        Finding(
            code=f"sequence-{outcome.verdict}",
            severity="info" if outcome.verdict == "continued" else "error",
            message=f"The resumed run {outcome.message}" + (f" ({name})." if len(outcomes) > 1 else "."),
        )
        for name, outcome in outcomes.items()
    ]
    if len({outcome.offset for outcome in outcomes.values()}) > 1:
        findings.append(
            Finding(
                code="streams-drifted",
                severity="error",
                message="The series of files are no longer aligned with each other.",
            )
        )
    return Result(comparison=Comparison(verdict=worst.verdict, offset=worst.offset, order="number")).adding(*findings)
