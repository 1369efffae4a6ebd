"""Finds the first layer at which two folders of dumps stop agreeing."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from devprof.base.text import listing, natural_key
from devprof.compare.arrays import Array, is_record, load_array
from devprof.errors import InputError
from devprof.formats import npy
from devprof.model import Comparison, Difference, Finding, Result


def _layer_name(path: Path) -> str:
    """A record dump is named after its layer and the number of the output."""
    if is_record(npy.read_header(path)) and path.stem[-1:].isdecimal() and len(path.stem) > 1:
        return path.stem[:-1] + ("" if path.stem[-1] == "0" else f":{path.stem[-1]}")
    return path.stem


def find_dumps(folder: Path) -> tuple[Path, dict[str, Path]]:
    """`folder` may also be a run, one target's folder in a run, or a project."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Give two folders of .npy dumps, or two runs.")
    places = [folder] if any(folder.glob("*.npy")) and not (folder / "Makefile").exists() else []
    places = places or [
        place for place in (folder / "debug", *sorted(folder.glob("*/debug"))) if any(place.glob("*.npy"))
    ]
    if not places:
        raise InputError(f"{folder} holds no .npy dumps.", "Generate the project with its debug option, and run it.")
    if len(places) > 1:
        raise InputError(
            f"{folder} holds the dumps of several targets.",
            f"Give one of: {listing([str(place.parent) for place in places])}",
        )
    return places[0], {path.stem: path for path in places[0].glob("*.npy") if path.is_file()}


def _where(flat: int, array: Array) -> tuple[int, ...]:
    return tuple(int(axis) for axis in np.unravel_index(flat, array.shape))


def compare_arrays(name: str, a: Array, b: Array, tolerance: float) -> Difference:
    """Values agree within `tolerance` times the larger of 1 and their size; integers must be equal."""
    if a.shape != b.shape:
        if a.size != b.size or 1 not in (a.ndim, b.ndim):  # a flat dump has no shape to differ in
            return Difference(name=name, verdict="shape-mismatch", detail=f"shape {a.shape} against {b.shape}")
        a, b = (a.reshape(b.shape), b) if a.ndim == 1 else (a, b.reshape(a.shape))
    if not a.size:
        return Difference(name=name, verdict="same", max_error=0.0)
    with np.errstate(all="ignore"):
        x, y = a.astype(np.float64), b.astype(np.float64)
        if (lone := np.isnan(x) != np.isnan(y)).any():
            index = _where(int(lone.argmax()), a)
            detail = (
                f"{int(lone.sum()):,} NaN on one side only, the first at {list(index)} in "
                f"{'A' if np.isnan(x[index]) else 'B'}"
            )
            return Difference(name=name, verdict="nan", detail=detail, index=index)
        error = np.where((x == y) | np.isnan(x), 0.0, np.abs(x - y))
        whole = a.dtype.kind in "biu" and b.dtype.kind in "biu"
        beyond = (
            a != b if whole else np.isinf(error) | (error > tolerance * np.maximum(1, np.maximum(np.abs(x), np.abs(y))))
        )
    index = _where(int(np.where(beyond, error + 1, 0).argmax() if beyond.any() else error.argmax()), a)
    largest = float(error[index]) if np.isfinite(error[index]) else None
    if beyond.any():
        detail = (
            f"{int(beyond.sum()):,} of {a.size:,} values differ; the largest error is {error[index]:.3g} at "
            f"{list(index)} ({x[index]:.7g} against {y[index]:.7g})"
        )
        return Difference(name=name, verdict="differs", detail=detail, max_error=largest, index=index)
    return Difference(
        name=name,
        verdict="same",
        detail="NaN in the same places of both" * bool(np.isnan(x).any()),
        max_error=largest,
        index=index,
    )


def compare_dumps(a: dict[str, Path], b: dict[str, Path], order: Sequence[str], tolerance: float) -> Result:
    """`order` names the layers as they are executed; without it they go by name."""
    names = {stem: _layer_name(path) for stem, path in (b | a).items()}
    positions = {name: index for index, name in enumerate(order)}

    def position(stem: str) -> int:
        name = names[stem].partition(":")[0]
        # A view is named after its layer and, in later releases, its output.
        return positions.get(
            name, next((index for view, index in positions.items() if view.rpartition("_")[0] == name), len(positions))
        )

    layers = []
    for stem in sorted(names, key=lambda stem: (position(stem), natural_key(stem))):
        if stem in a and stem in b:
            layers.append(compare_arrays(names[stem], load_array(a[stem]), load_array(b[stem]), tolerance))
        else:
            layers.append(
                Difference(name=names[stem], verdict="missing", detail=f"missing from {'B' if stem in a else 'A'}")
            )
    first = next((layer for layer in layers if layer.verdict != "same"), None)
    findings = []
    if first:
        count = sum(layer.verdict != "same" for layer in layers)
        message = (
            f"The first difference is in {first.name}: {first.detail}. In all, {count} of {len(layers)} layers differ."
        )
        findings.append(Finding(code="dumps-differ", severity="error", message=message))
    if first and not order:
        findings.append(
            Finding(
                code="order-unknown",
                message="The order of execution is not known, so the layers go by name. Give --project.",
            )
        )
    if both := [layer.name for layer in layers if layer.verdict == "same" and layer.detail]:
        findings.append(Finding(code="nan", severity="warning", message=f"Both sides hold NaN in {listing(both)}."))
    comparison = Comparison(
        verdict="differs" if first else "same",
        first_difference=first.name if first else None,
        order="execution" if order else "name",
        layers=tuple(layers),
    )
    return Result(comparison=comparison).adding(*findings)
