"""Finds the open dimensions of a model's inputs that a name stands for."""

from collections.abc import Collection, Sequence
from typing import TypeVar

from devprof.base.text import listing
from devprof.engines.choices import Choices, Dimension, Shapes, Sizing
from devprof.engines.model_file.description import TensorSpec
from devprof.engines.model_file.input_shapes import UNNAMED, dimension_names, is_batch, resolve_shapes
from devprof.engines.model_file.opened import OpenedModel
from devprof.errors import InputError

Extent = TypeVar("Extent")

_BATCH = "batch"
_MOST = 1 << 24


def _axes(spec: TensorSpec, name: str, given: Shapes) -> set[int]:
    """Returns the axes of an input that a name stands for.

    That is a dimension's own name; `batch`; or the input's, for all its open dimensions but the batch and those given.
    """
    shape = spec.shape or ()
    open_axes = [axis for axis, extent in enumerate(shape) if isinstance(extent, str)]
    if name == spec.name and name not in dimension_names(spec):
        return {axis for axis in open_axes if not is_batch(shape, axis) and shape[axis] not in given}
    return {axis for axis in open_axes if shape[axis] == name != UNNAMED or (name == _BATCH and is_batch(shape, axis))}


def _unknown(name: str, specs: Sequence[TensorSpec]) -> InputError:
    names = {named for spec in specs for named in dimension_names(spec)}
    names |= {word for spec in specs for word in (_BATCH, spec.name) if _axes(spec, word, {})}
    hint = f"Give {listing(sorted(names), 12)}." if names else "All its inputs have a fixed shape; export it again."
    return InputError(f"The model has no open dimension named {name!r}.", hint)


def _with(shape: Sequence[Extent], axes: Collection[int], value: int) -> tuple[Extent | int, ...]:
    return tuple(value if axis in axes else extent for axis, extent in enumerate(shape))


def _dimension(specs: Sequence[TensorSpec], names: str, given: Shapes) -> Dimension:
    """Returns the dimension of one name, or of several that have commas between them and grow together."""
    axes: dict[str, set[int]] = {spec.name: set() for spec in specs}
    for name in (part.strip() for part in names.split(",")):
        if not any(found := [_axes(spec, name, given) for spec in specs]):
            raise _unknown(name, specs)
        for spec, own in zip(specs, found, strict=True):
            axes[spec.name] |= own
    # An input that shares a dimension with a chosen one grows with it.
    chosen = {str(spec.shape[axis]) for spec in specs if spec.shape for axis in axes[spec.name]} - {UNNAMED}
    if both := chosen & given.keys():
        raise InputError(f"{listing(sorted(both))} is given by --shape, and is to be searched.", "Leave out one.")
    for spec in specs:
        axes[spec.name] |= {axis for axis, extent in enumerate(spec.shape or ()) if extent in chosen}
    at_one = [spec._replace(shape=spec.shape and _with(spec.shape, axes[spec.name], 1)) for spec in specs]
    shapes = resolve_shapes(at_one, {name: _with(shape, axes.get(name, ()), 1) for name, shape in given.items()})

    def sizing(value: int) -> Sizing:
        return Sizing({name: _with(shape, axes[name], value) for name, shape in shapes.items()})

    return Dimension(sizing, _MOST)


def choices_of(model: OpenedModel) -> Choices:
    specs = model.description.inputs if model.description else ()
    return Choices(
        has_setting=model.engine.settings.has,
        dimension=lambda name, given: _dimension(specs, name, given),
        shapes={name for spec in specs for name in (spec.name, *dimension_names(spec))},
        signatures={spec.signature for spec in specs},
    )
