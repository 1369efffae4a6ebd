"""Settles the shape of each input, from --shape, from given arrays, and from the model itself."""

from collections.abc import Mapping, Sequence

from devprof.base import strict
from devprof.base.text import listing
from devprof.engines.model_file.description import Port, Shape
from devprof.errors import InputError

UNNAMED = "?"


def in_words(shape: Sequence[int | str] | None) -> str:
    if shape is None:
        return "of any shape"
    if all(isinstance(extent, int) for extent in shape):
        return "x".join(map(str, shape)) or "a single number"
    return f"[{', '.join(map(str, shape))}]"


def _dimension_names(port: Port) -> list[str]:
    return [extent for extent in port.shape or () if isinstance(extent, str) and extent != UNNAMED]


def check_suits(port: Port, shape: Shape, source: str) -> None:
    """`source` says where the shape is from."""
    if port.shape is None:
        return
    suits = len(shape) == len(port.shape) and all(
        isinstance(declared, str) or declared == extent for declared, extent in zip(port.shape, shape, strict=True)
    )
    if not suits:
        raise InputError(
            f"The input {port.name} is {in_words(port.shape)}, but {source} is {in_words(shape)}.",
            "Give every dimension, in that order; only the open ones can be chosen.",
        )


def _named_extents(ports: Sequence[Port], given: Mapping[str, Shape]) -> dict[str, int]:
    """Dimensions that are given by name, or as a part of some input's shape."""
    by_name = {port.name: port for port in ports}
    known = {name for port in ports for name in _dimension_names(port)}
    extents: dict[str, int] = {}
    for name, shape in given.items():
        if port := by_name.get(name):
            check_suits(port, shape, "its --shape")
            pairs = zip(port.shape or (), shape, strict=False)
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


def _filled(port: Port, extents: Mapping[str, int]) -> Shape | None:
    if port.shape is None:
        return None
    filled = [extents.get(extent) if isinstance(extent, str) else extent for extent in port.shape]
    if None in filled:
        return port.default_shape
    return tuple(extent for extent in filled if extent is not None)


def _example(port: Port) -> str:
    if port.shape is None:
        return f"--shape {port.name}=1x3x224x224"
    extents = [str(extent) if isinstance(extent, int) else "N" for extent in port.shape]
    return f"--shape {port.name}={'x'.join(extents)}"


def settled_shapes(ports: Sequence[Port], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """`given` is by the name of an input or of a dimension. Raises InputError if any dimension stays open."""
    extents, shapes, still_open = _named_extents(ports, given), {}, []
    for port in ports:
        shape = given[port.name] if port.name in given else _filled(port, extents)
        if shape is None:
            still_open.append(port)
        else:
            shapes[port.name] = shape
    if not still_open:
        return shapes
    described = [f"{port.name} is {in_words(port.shape)}" for port in still_open]
    hint = f"Give {_example(still_open[0])}, with a number for each N"
    if names := _dimension_names(still_open[0]):
        hint += f", or each dimension by its name, as in --shape {names[0]}=1"
    raise InputError(f"The model has dynamic dimensions: {listing(described, 12)}.", f"{hint}.")
