"""Resolves the shape of each input, from --shape, from given arrays, and from the model itself."""

import re
from collections.abc import Mapping, Sequence

from devprof.base import strict
from devprof.base.text import listing
from devprof.engines.model_file.description import Shape, TensorSpec
from devprof.errors import InputError

UNNAMED = "?"
# What exporters call a first dimension that the user has not named, or has named as a batch.
_MEANINGLESS_NAME = re.compile(r"[?]?|-1|n|b|bs|none|s[0-9]+|unk_.*|.*dynamic.*|.*dim_?0", re.IGNORECASE)


def in_words(shape: Sequence[int | str] | None) -> str:
    """Returns a shape as a message shows it."""
    if shape is None:
        return "of any shape"
    if all(isinstance(extent, int) for extent in shape):
        return "x".join(map(str, shape)) or "a single number"
    return f"[{', '.join(map(str, shape))}]"


def dimension_names(spec: TensorSpec) -> list[str]:
    return [extent for extent in spec.shape or () if isinstance(extent, str) and extent != UNNAMED]


def check_suits(spec: TensorSpec, shape: Shape, source: str) -> None:
    """Raises InputError unless an input can have this shape. `source` says where the shape is from."""
    if spec.shape is None:
        return
    suits = len(shape) == len(spec.shape) and all(
        isinstance(declared, str) or declared == extent for declared, extent in zip(spec.shape, shape, strict=True)
    )
    if not suits:
        raise InputError(
            f"The input {spec.name} is {in_words(spec.shape)}, but {source} is {in_words(shape)}.",
            "Give every dimension, in that order; only the open ones can be chosen.",
        )


def _named_extents(specs: Sequence[TensorSpec], given: Mapping[str, Shape]) -> dict[str, int]:
    """Returns the extents of the named dimensions that are given alone, or as part of an input's shape."""
    by_name = {spec.name: spec for spec in specs}
    known = {name for spec in specs for name in dimension_names(spec)}
    extents: dict[str, int] = {}
    for name, shape in given.items():
        if spec := by_name.get(name):
            check_suits(spec, shape, "its --shape")
            pairs = zip(spec.shape or (), shape, strict=False)
            extents |= {declared: extent for declared, extent in pairs if isinstance(declared, str)}
        elif name in known and len(shape) == 1:
            extents[name] = shape[0]
        elif name in known:
            raise InputError(f"{name} is one dimension, and cannot be {in_words(shape)}.", "Give it one number.")
        else:
            hint = f"{strict.suggest(name, [*by_name, *known])} Its inputs are {listing(list(by_name), 20)}."
            raise InputError(f"The model has no input or dimension named {name!r}.", hint.strip())
    extents.pop(UNNAMED, None)
    return extents


def is_batch(shape: Sequence[int | str], axis: int) -> bool:
    """Returns whether a dimension is an open batch. firmware_hooks/runner/inputs.c has the same rule.

    A first dimension with a name such as `length` or `points` is none, and 1 would flatter it.
    """
    name = shape[axis]
    if not isinstance(name, str):
        return False
    return "batch" in name.lower() or (axis == 0 and len(shape) > 1 and bool(_MEANINGLESS_NAME.fullmatch(name)))


def _filled(spec: TensorSpec, extents: Mapping[str, int]) -> Shape | None:
    if spec.shape is None:
        return None
    filled = [extents.get(extent) if isinstance(extent, str) else extent for extent in spec.shape]
    if None in filled and spec.default_shape:
        return spec.default_shape
    filled = [1 if extent is None and is_batch(spec.shape, axis) else extent for axis, extent in enumerate(filled)]
    return None if None in filled else tuple(extent for extent in filled if extent is not None)


def with_open_batch(specs: Sequence[TensorSpec], given: Mapping[str, Shape]) -> list[TensorSpec]:
    """Returns the inputs that have a dimension which `given` leaves open, and which is therefore assumed."""
    extents = _named_extents(specs, given)
    return [
        spec
        for spec in specs
        if spec.name not in given and any(isinstance(name, str) and name not in extents for name in spec.shape or ())
    ]


def example_option(spec: TensorSpec) -> str:
    """Returns the --shape for an input, with N for each open dimension."""
    if spec.shape is None:
        return f"--shape {spec.name}=1x3x224x224"
    extents = [str(extent) if isinstance(extent, int) else "N" for extent in spec.shape]
    return f"--shape {spec.name}={'x'.join(extents)}"


def resolve_shapes(specs: Sequence[TensorSpec], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Returns the shape of every input, or raises InputError if a dimension stays open.

    `given` is by the name of an input or of a dimension. An open batch is 1.
    """
    batches = (spec.shape[0] for spec in specs if spec.shape and is_batch(spec.shape, 0))
    extents = {str(name): 1 for name in batches if name != UNNAMED} | _named_extents(specs, given)
    shapes, still_open = {}, []
    for spec in specs:
        shape = given[spec.name] if spec.name in given else _filled(spec, extents)
        if shape is None:
            still_open.append(spec)
        else:
            shapes[spec.name] = shape
    if not still_open:
        return shapes
    described = [f"{spec.name} is {in_words(spec.shape)}" for spec in still_open]
    hint = f"Give {example_option(still_open[0])}, with a number for each N"
    if names := [name for name in dimension_names(still_open[0]) if name not in extents]:
        hint += f", or each dimension by its name, as in --shape {names[0]}=1"
    raise InputError(f"The model has dynamic dimensions: {listing(described, 12)}.", f"{hint}.")
