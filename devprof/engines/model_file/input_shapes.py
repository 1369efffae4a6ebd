"""Resolves the shape of each input, from --shape, from given arrays, and from the model itself."""

from collections.abc import Mapping, Sequence

from devprof.base import strict
from devprof.base.text import listing
from devprof.engines.model_file.description import Shape, TensorSpec
from devprof.errors import InputError

UNNAMED = "?"


def in_words(shape: Sequence[int | str] | None) -> str:
    """Returns a shape as a message shows it."""
    if shape is None:
        return "of any shape"
    if all(isinstance(extent, int) for extent in shape):
        return "x".join(map(str, shape)) or "a single number"
    return f"[{', '.join(map(str, shape))}]"


def _dimension_names(spec: TensorSpec) -> list[str]:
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
    known = {name for spec in specs for name in _dimension_names(spec)}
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


def _filled(spec: TensorSpec, extents: Mapping[str, int]) -> Shape | None:
    if spec.shape is None:
        return None
    filled = [extents.get(extent) if isinstance(extent, str) else extent for extent in spec.shape]
    if None in filled:
        return spec.default_shape
    return tuple(extent for extent in filled if extent is not None)


def _example(spec: TensorSpec) -> str:
    if spec.shape is None:
        return f"--shape {spec.name}=1x3x224x224"
    extents = [str(extent) if isinstance(extent, int) else "N" for extent in spec.shape]
    return f"--shape {spec.name}={'x'.join(extents)}"


def resolve_shapes(specs: Sequence[TensorSpec], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """Returns the shape of every input, or raises InputError if a dimension stays open.

    `given` is by the name of an input or of a dimension.
    """
    extents, shapes, still_open = _named_extents(specs, given), {}, []
    for spec in specs:
        shape = given[spec.name] if spec.name in given else _filled(spec, extents)
        if shape is None:
            still_open.append(spec)
        else:
            shapes[spec.name] = shape
    if not still_open:
        return shapes
    described = [f"{spec.name} is {in_words(spec.shape)}" for spec in still_open]
    hint = f"Give {_example(still_open[0])}, with a number for each N"
    if names := _dimension_names(still_open[0]):
        hint += f", or each dimension by its name, as in --shape {names[0]}=1"
    raise InputError(f"The model has dynamic dimensions: {listing(described, 12)}.", f"{hint}.")
