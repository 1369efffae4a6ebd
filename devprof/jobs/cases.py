"""The inputs of a job, each with its expected output."""

import math
import random
import re
import struct
from pathlib import Path
from typing import NamedTuple

from devprof.base.files import file_sha256, read_limited
from devprof.base.folders import cache_key
from devprof.base.text import listing, natural_key
from devprof.base.units import GIB, plural
from devprof.engines.interface import Project, Survey
from devprof.errors import InputError
from devprof.formats import npy
from devprof.runs.request import Request

_ROLES = dict.fromkeys(("input", "inputs", "in"), "input") | dict.fromkeys(
    ("expected", "output", "outputs", "out"), "expected"
)
_MOST_INPUTS = 100_000

Shape = tuple[int, ...] | None


class Case(NamedTuple):
    """With no `input`, a project gets a seeded one and any other program none."""

    name: str
    input: Path | None = None
    expected: Path | None = None

    def fingerprint(self) -> str:
        return cache_key([path and file_sha256(path) for path in (self.input, self.expected)])


def pair_inputs(folder: Path) -> list[Case]:
    """Pairs by name: the word `input` or `expected` in a path gives the role, and the rest is the name."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Use --input for a single file.")
    found: dict[str, dict[str, Path]] = {}
    for path in sorted(folder.rglob("*")):
        relative = path.relative_to(folder)
        if path.suffix.lower() != ".npy" or not path.is_file() or any(part.startswith(".") for part in relative.parts):
            continue
        words = re.findall(r"[A-Za-z]+|[0-9]+|[^A-Za-z0-9]", str(relative)[:-4])
        marks = [index for index, word in enumerate(words) if word.lower() in _ROLES]
        role = _ROLES[words.pop(marks[-1]).lower()] if marks else "input"
        words = [word for word in words if word.lower() not in ("input", "inputs", "expected", "outputs")]
        name = re.sub(r"([-_./ ])[-_./ ]+", r"\1", "".join(words)).strip("-_./ ") or "sample"
        if role in found.setdefault(name, {}):
            raise InputError(f"Both {found[name][role]} and {path} are the {role} of {name!r}.", "Rename one of them.")
        found[name][role] = path
    hint = "Name each pair NAME.input.npy and NAME.expected.npy."
    if not 0 < len(found) <= _MOST_INPUTS:
        raise InputError(
            f"{folder} holds {len(found) or 'no'} .npy inputs; from 1 to {_MOST_INPUTS:,} can be run.", hint
        )
    alone = [
        f"{path.relative_to(folder)} has no {'expected output' if role == 'input' else 'input'}"
        for pair in found.values()
        if len(pair) == 1
        for role, path in pair.items()
    ]
    if alone:
        raise InputError(f"{plural(len(alone), 'file')} without a partner in {folder}: {listing(alone)}.", hint)
    return [
        Case(name, found[name]["input"], found[name]["expected"])
        for name in sorted(found, key=lambda n: (natural_key(n), n))
    ]


def cases_of(request: Request, project: Project | None) -> list[Case]:
    if request.inputs:
        return pair_inputs(Path(request.inputs))
    if request.input:
        return [Case("input", Path(request.input), Path(request.expected) if request.expected else None)]
    sample = project.sample() if project else None
    return [Case("sample", *sample) if sample else Case("seeded")]


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [extent for extent in shape if extent != 1]


def check_tensor(path: Path, shape: Shape, side: str) -> npy.Header:
    header = npy.read_header(path)
    if header.fields != (("", "<f4"),) or (header.fortran_order and len(_squeezed(header.shape)) > 1):
        found = "is in Fortran order" if header.fields == (("", "<f4"),) else f"holds {header.fields[0][1]}"
        raise InputError(
            f"{path} {found}; the network needs float32.", "Save numpy.ascontiguousarray(x, 'float32') instead."
        )
    if shape and _squeezed(header.shape) not in (_squeezed(shape), _squeezed((math.prod(shape),))):
        raise InputError(
            f"{path} has shape {header.shape}, but the network's {side} is {shape}.", "Give an array of that shape."
        )
    if path.stat().st_size - header.offset != 4 * math.prod(header.shape):
        raise InputError(f"{path} does not hold the {header.shape} values that its header states.", "Save it again.")
    return header


def check_cases(cases: list[Case], survey: Survey) -> None:
    for case in cases:
        for path, shape, side in (
            (case.input, survey.input_shape, "input"),
            (case.expected, survey.output_shape, "output"),
        ):
            if path:
                check_tensor(path, shape, side)


def _seeded(shape: tuple[int, ...]) -> bytes:
    """Like an 8-bit image scaled to [0, 1], and the same at every run."""
    levels = [struct.pack("<f", level / 255) for level in range(256)]
    return npy.float32_file(shape, b"".join(map(levels.__getitem__, random.Random(0).randbytes(math.prod(shape)))))


def case_files(case: Case, survey: Survey | None) -> list[bytes]:
    """The contents of the files that the program is given, in the order of its arguments."""
    given = [read_limited(path, 2 * GIB, "input") for path in (case.input, case.expected) if path]
    if survey is None:
        return given
    headers = [npy.parse_header(data, case.name) for data in given]
    files = [
        npy.float32_file(header.shape or (1,), data[header.offset :])
        for header, data in zip(headers, given, strict=True)
    ]
    if not files and survey.input_shape:
        files.append(_seeded(survey.input_shape))
    if len(files) == 1 and survey.output_shape:
        files.append(npy.float32_file(survey.output_shape, bytes(4 * math.prod(survey.output_shape))))
    return files
