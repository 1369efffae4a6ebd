"""Finds the first layer at which two folders of dumps stop agreeing."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from devprof.base.text import listing, natural_key
from devprof.compare.dumps.arrays import Array, is_record, load_array
from devprof.errors import InputError
from devprof.formats import npy
from devprof.model import Code, Comparison, Difference, Finding, Result
from devprof.model.comparison import DUMP_ORDER
from devprof.model.verdicts import Figure, Verdict, judge

_PIECE = 1 << 16


def _layer_name(path: Path) -> str:
    """Returns the name of a dump's layer. A record dump's file name adds the number of the output, in one digit."""
    layer, output = path.stem[:-1], path.stem[-1:]
    if not (is_record(npy.read_header(path)) and layer and output.isdecimal()):
        return path.stem
    if output == "0":
        return layer
    return f"{layer}:{output}"


def _holds_dumps(folder: Path) -> bool:
    return any(folder.glob("*.npy"))


def _dump_folders(folder: Path) -> list[Path]:
    # The arrays at the top of a project are its inputs.
    if _holds_dumps(folder) and not (folder / "Makefile").exists():
        return [folder]
    candidates = [folder / "debug", *sorted(folder.glob("*/debug"))]
    return list(filter(_holds_dumps, candidates))


def find_dumps(folder: Path) -> tuple[Path, dict[str, Path]]:
    """Returns the folder of the dumps, and each by its stem. `folder` may be a run, a job in a run, or a project."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give two folders of .npy dumps, or two runs.")
    places = _dump_folders(folder)
    if not places:
        raise InputError(f"{folder} holds no .npy dumps.", "Generate the project with its debug option, and run it.")
    if len(places) > 1:
        choices = listing([str(place.parent) for place in places])
        raise InputError(f"{folder} holds the dumps of several targets.", f"Give one of: {choices}")
    (place,) = places
    return place, {path.stem: path for path in place.glob("*.npy") if path.is_file()}


def _pieces(a: Array, b: Array) -> Iterator[tuple[int, Array, Array]]:
    """Yields flat parts of both arrays, with their start. Working copies of whole arrays would be 12 times as large."""
    for start in range(0, a.size, _PIECE):
        yield start, a.flat[start : start + _PIECE], b.flat[start : start + _PIECE]


def _index(array: Array, position: int) -> tuple[int, ...]:
    return tuple(int(axis) for axis in np.unravel_index(position, array.shape))


def _lone_nans(name: str, a: Array, b: Array) -> Difference | None:
    """Returns the difference that a NaN on one side only makes, if there is one."""
    lone = np.isnan(a) != np.isnan(b)
    if not lone.any():
        return None
    index = _index(a, int(lone.argmax()))
    side = "A" if np.isnan(a[index]) else "B"
    detail = f"{int(lone.sum()):,} NaN on one side only, the first at {list(index)} in {side}"
    return Difference(name=name, verdict="nan", detail=detail, index=index)


def _is_integral(array: Array) -> bool:
    return array.dtype.kind in "biu"


class _WorstValue(NamedTuple):
    """The first value of a piece that has the largest error, among those that differ if any do."""

    differing_in_piece: int
    error: float
    position: int


def _worst_value(start: int, a: Array, b: Array, tolerance: float) -> _WorstValue:
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        error = np.where((x == y) | np.isnan(x), 0.0, np.abs(x - y))
        if _is_integral(a) and _is_integral(b):
            differing = a != b
        else:
            allowed = tolerance * np.maximum(1, np.maximum(np.abs(x), np.abs(y)))
            differing = np.isinf(error) | (error > allowed)
    # Two large integers can differ and still be the same float, so an error of 0 must outrank the values that agree.
    ranks = np.where(differing, error, -1) if differing.any() else error
    at = int(ranks.argmax())
    return _WorstValue(int(differing.sum()), float(error[at]), start + at)


def _compare_values(name: str, a: Array, b: Array, tolerance: float) -> Difference:
    """Compares two arrays of one shape, which have any NaN in the same places."""
    candidates = [_worst_value(*piece, tolerance) for piece in _pieces(a, b)]
    worst = max(candidates, key=lambda value: (value.differing_in_piece > 0, value.error))
    index, differing = _index(a, worst.position), sum(value.differing_in_piece for value in candidates)
    verdict = judge(Figure.exact(differing), 0).in_comparison
    if not differing:
        detail = "NaN in the same places of both" if np.isnan(a).any() else ""
        return Difference(name=name, verdict=verdict, detail=detail, max_error=worst.error, index=index)
    largest = worst.error if np.isfinite(worst.error) else None
    detail = (
        f"{differing:,} of {a.size:,} values differ; the largest error is {worst.error:.3g} at "
        f"{list(index)} ({float(a[index]):.7g} against {float(b[index]):.7g})"
    )
    return Difference(name=name, verdict=verdict, detail=detail, max_error=largest, index=index)


def compare_arrays(name: str, a: Array, b: Array, tolerance: float) -> Difference:
    """Compares two arrays. Values agree within `tolerance` times the larger of 1 and their size; integers exactly."""
    if a.size == b.size:  # a flat dump has no shape to differ in
        if a.ndim == 1:
            a = a.reshape(b.shape)
        elif b.ndim == 1:
            b = b.reshape(a.shape)
    if a.shape != b.shape:
        return Difference(name=name, verdict="shape-mismatch", detail=f"shape {a.shape} against {b.shape}")
    if not a.size:
        return Difference(name=name, verdict="missing", detail="empty on both sides")
    return _lone_nans(name, a, b) or _compare_values(name, a, b, tolerance)


def _position(name: str, positions: dict[str, int]) -> int:
    """Returns a layer's place in the order of execution. One that is not known comes last."""
    layer = name.partition(":")[0]
    if layer in positions:
        return positions[layer]
    # A view is named after its layer and, in later releases, its output.
    for view, position in positions.items():
        if view.rpartition("_")[0] == layer:
            return position
    return len(positions)


def _never_dumped(order: Sequence[str], last: int, dumps: Iterable[Path]) -> list[Difference]:
    """Returns the layers that a run lists after the one at `last`, as when both sides broke off there."""
    if not any((folder / DUMP_ORDER).is_file() for folder in {path.parent for path in dumps}):
        return []  # the order may have layers that are never dumped
    return [Difference(name=name, verdict="missing", detail="missing from both") for name in order[last + 1 :]]


def _comparison_result(layers: list[Difference], numbers: int, *, in_execution_order: bool) -> Result:
    """Returns the verdict on all layers, in which so many `numbers` were compared."""
    order = "execution" if in_execution_order else "name"
    differing = [layer for layer in layers if layer.verdict != "same"]
    count = Figure.exact(len(differing))
    verdict = judge(count if numbers else count.as_lower_bound("no number was compared"), 0)
    comparison = Comparison(verdict=verdict.in_comparison, order=order, layers=tuple(layers))
    if verdict is Verdict.PASS:
        return Result(comparison=comparison)
    if verdict is Verdict.UNKNOWN:
        message = "The dumps hold no number that could be compared. Look at the input, and dump them again."
        return Result(comparison=comparison).adding(Finding.of(Code.NOTHING_TO_COMPARE, message))
    first = differing[0]
    message = (
        f"The first difference is in {first.name}: {first.detail}. "
        f"In all, {len(differing)} of {len(layers)} layers differ."
    )
    findings = [Finding.of(Code.DUMPS_DIFFER, message)]
    if not in_execution_order:
        message = "The order of execution is not known, so the layers go by name. Give --project."
        findings.append(Finding.of(Code.ORDER_UNKNOWN, message))
    return Result(comparison=replace(comparison, first_difference=first.name)).adding(*findings)


def compare_dumps(a: dict[str, Path], b: dict[str, Path], order: Sequence[str], tolerance: float) -> Result:
    """Compares each layer. `order` names the layers as they are executed; without it they go by name."""
    names = {stem: _layer_name(path) for stem, path in (b | a).items()}
    positions = {name: index for index, name in enumerate(order)}
    layers = []
    nan_on_both_sides = []
    numbers = 0
    for stem in sorted(names, key=lambda stem: (_position(names[stem], positions), natural_key(stem))):
        name = names[stem]
        if stem not in a:
            layers.append(Difference(name=name, verdict="missing", detail="missing from A"))
        elif stem not in b:
            layers.append(Difference(name=name, verdict="missing", detail="missing from B"))
        else:
            values = load_array(a[stem])
            layer = compare_arrays(name, values, load_array(b[stem]), tolerance)
            layers.append(layer)
            nans = int(np.count_nonzero(np.isnan(values)))
            numbers += values.size - nans
            if layer.verdict == "same" and nans:
                nan_on_both_sides.append(name)
    last = max((_position(name, positions) for name in names.values()), default=-1)
    layers += _never_dumped(order, last, (*a.values(), *b.values()))
    result = _comparison_result(layers, numbers, in_execution_order=bool(order))
    if nan_on_both_sides:
        message = f"Both sides hold NaN in {listing(nan_on_both_sides)}."
        return result.adding(Finding.of(Code.NAN, message))
    return result
