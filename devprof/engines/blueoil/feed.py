"""The debug binary's two arguments: an input and an expected output, as float32 .npy files."""

import math
import random
import shutil
import struct
from pathlib import Path

from devprof.base.files import write_file, writing
from devprof.engines.interface import Case, Feed, Feeder
from devprof.engines.prediction import Prediction
from devprof.errors import InputError
from devprof.formats import npy

Shape = tuple[int, ...]


def _squeezed(shape: Shape) -> list[int]:
    return [extent for extent in shape if extent != 1]


def _check_tensor(path: Path, shape: Shape | None, side: str) -> None:
    header = npy.read_header(path)
    cure = "Save numpy.ascontiguousarray(x, 'float32') instead."
    if header.fields != (("", "<f4"),):
        raise InputError(f"{path} holds {header.fields[0][1]}; the network needs float32.", cure)
    if header.fortran_order and len(_squeezed(header.shape)) > 1:
        raise InputError(f"{path} is in Fortran order; the network needs float32.", cure)
    if shape and _squeezed(header.shape) not in (_squeezed(shape), _squeezed((math.prod(shape),))):
        raise InputError(
            f"{path} has shape {header.shape}, but the network's {side} is {shape}.", "Give an array of that shape."
        )
    if path.stat().st_size - header.offset != 4 * math.prod(header.shape):
        raise InputError(f"{path} does not hold the {header.shape} values that its header states.", "Save it again.")


def _copy_with_plain_header(source: Path, destination: Path) -> None:
    header = npy.read_header(source)
    with source.open("rb") as given, writing(destination) as copy:
        copy.write(npy.float32_header(header.shape or (1,)))
        given.seek(header.offset)
        shutil.copyfileobj(given, copy)


def _seeded(shape: Shape) -> bytes:
    """Returns a .npy file like an 8-bit image scaled to [0, 1], which is the same at every run."""
    levels = [struct.pack("<f", level / 255) for level in range(256)]
    pixels = random.Random(0).randbytes(math.prod(shape))
    # A byte of each float at a time: joining them one by one would take 90 bytes for each.
    floats = bytearray(4 * len(pixels))
    for place in range(4):
        floats[place::4] = pixels.translate(bytes(level[place] for level in levels))
    return npy.float32_header(shape) + floats


def _zeros(shape: Shape) -> bytes:
    return npy.float32_header(shape) + bytes(4 * math.prod(shape))


class TensorFeeder(Feeder):
    """Writes the debug binary's two files. Those that the user left out become a seeded input and zeros."""

    def __init__(self, root: Path) -> None:
        self._sample = (root / "sample/input.npy", root / "sample/expected.npy")

    def default_case(self) -> Case:
        if all(path.is_file() for path in self._sample):
            return Case("sample", *self._sample)
        return super().default_case()

    def check(self, case: Case, prediction: Prediction) -> None:
        if case.input:
            _check_tensor(case.input, prediction.input_shape, "input")
        if case.expected:
            _check_tensor(case.expected, prediction.output_shape, "output")

    def feed(self, case: Case, prediction: Prediction | None, scratch: Path) -> Feed:
        assert prediction
        given, expected = scratch / "input.npy", scratch / "expected.npy"
        if case.input:
            _copy_with_plain_header(case.input, given)
        elif prediction.input_shape:
            write_file(given, _seeded(prediction.input_shape))
        else:
            return Feed((), checked=False)
        if case.expected:
            _copy_with_plain_header(case.expected, expected)
        elif prediction.output_shape:
            write_file(expected, _zeros(prediction.output_shape))
        else:
            return Feed((given,), checked=False)
        return Feed((given, expected), checked=case.expected is not None)
