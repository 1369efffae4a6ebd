"""The inputs of a job, each with its expected output."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from devprof.base.text import listing, natural_key
from devprof.base.units import plural
from devprof.engines.interface import Case, Feeder
from devprof.errors import InputError
from devprof.options.request import Request

_ROLE_OF_WORD = {
    "input": "input",
    "inputs": "input",
    "in": "input",
    "expected": "expected",
    "output": "expected",
    "outputs": "expected",
    "out": "expected",
}
# Unlike `in`, `out` and `output`, these are no part of a name even where another word gives the role.
_NEVER_IN_A_NAME = ("input", "inputs", "expected", "outputs")
_MOST_INPUTS = 100_000
_HINT = "Name each pair NAME.input.npy and NAME.expected.npy."


def _arrays(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yields the files below `folder` that have one of the suffixes and are not hidden."""
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if path.suffix.lower() in suffixes and path.is_file() and not is_hidden:
            yield path


def _name_and_role(relative: Path) -> tuple[str, str]:
    """Returns the name of the case that a file belongs to, and its role: input or expected.

    The last word such as `input` or `expected` in the path gives the role, and the rest is the name.
    """
    words = re.findall(r"[A-Za-z]+|[0-9]+|[^A-Za-z0-9]", str(relative.with_suffix("")))
    marks = [index for index, word in enumerate(words) if word.lower() in _ROLE_OF_WORD]
    role = _ROLE_OF_WORD[words.pop(marks[-1]).lower()] if marks else "input"
    name = "".join(word for word in words if word.lower() not in _NEVER_IN_A_NAME)
    name = re.sub(r"([-_./ ])[-_./ ]+", r"\1", name).strip("-_./ ")
    return name or "sample", role


def _check_partners(folder: Path, pairs: list[dict[str, Path]]) -> None:
    """Refuses an input without an expected output, and the reverse."""
    unpaired = []
    for pair in pairs:
        if "expected" not in pair:
            unpaired.append(f"{pair['input'].relative_to(folder)} has no expected output")
        elif "input" not in pair:
            unpaired.append(f"{pair['expected'].relative_to(folder)} has no input")
    if unpaired:
        raise InputError(f"{plural(len(unpaired), 'file')} without a partner in {folder}: {listing(unpaired)}.", _HINT)


def pair_inputs(folder: Path, suffixes: tuple[str, ...] = Feeder.suffixes) -> list[Case]:
    """Returns a case for each pair of files below `folder`, in the natural order of their names."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.", "Use --input for a single file.")
    pairs: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in _arrays(folder, suffixes):
        name, role = _name_and_role(path.relative_to(folder))
        if role in pairs[name]:
            raise InputError(f"Both {pairs[name][role]} and {path} are the {role} of {name!r}.", "Rename one of them.")
        pairs[name][role] = path
    if not 0 < len(pairs) <= _MOST_INPUTS:
        count = len(pairs) or "no"
        raise InputError(f"{folder} holds {count} .npy inputs; from 1 to {_MOST_INPUTS:,} can be run.", _HINT)
    _check_partners(folder, list(pairs.values()))
    names = sorted(pairs, key=lambda name: (natural_key(name), name))
    return [Case(name, pairs[name]["input"], pairs[name]["expected"]) for name in names]


def cases_of(request: Request, feeder: Feeder) -> list[Case]:
    """Returns the cases that the request names, or else the engine's default one."""
    if request.inputs:
        return pair_inputs(Path(request.inputs), feeder.suffixes)
    if request.input:
        return [Case("input", Path(request.input), Path(request.expected) if request.expected else None)]
    if request.expected:  # only `shrink` knows what a seeded input should give
        return [Case("seeded", None, Path(request.expected))]
    return [feeder.default_case()]
