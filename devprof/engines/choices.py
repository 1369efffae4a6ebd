"""What a user can choose for a model, by name."""

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

Shapes = Mapping[str, tuple[int, ...]]


class Sizing(NamedTuple):
    """The shapes and the settings that give a dimension one value."""

    shapes: Shapes = {}
    settings: Mapping[str, str] = {}


class Dimension(NamedTuple):
    """A size that a model leaves open. Its values are the multiples of `step`, up to `most`."""

    sizing: Callable[[int], Sizing]
    most: int
    step: int = 1


class Choices(NamedTuple):
    """The options that one model has, so that a command on several gives each its own.

    `dimension` takes a name and the shapes that the user has given, and raises InputError if the model has no such
    dimension. An engine that `is_program` takes --engine-program, and any other takes --engine-library.
    """

    has_setting: Callable[[str], bool]
    dimension: Callable[[str, Shapes], Dimension]
    shapes: Collection[str] = ()
    signatures: Collection[str] = ()
    is_program: bool = False
