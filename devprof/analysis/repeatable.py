"""Learns what a program does alike in every run, and holds other runs to that.

Programs print times, addresses and process ids, and threads print in any order. So a run is taken apart into traits,
and only those count that were the same in all the runs as given.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

_WORD_WITH_DIGIT = re.compile(r"(?<![\w.])[\w.]*\d[\w.]*")
_LONGEST_QUOTE = 80


class Behaviour(NamedTuple):
    """What one run did. `ending` is in words that follow "it", and `files` are the digests of those that it wrote."""

    ending: str
    output: str
    files: Mapping[str, bytes] = {}


class _Trait(NamedTuple):
    """One thing that a run can do differently. `subject` is a file's name, or a line with # for each number."""

    kind: str
    subject: str = ""
    position: int = 0


def _form(line: str) -> str:
    return _WORD_WITH_DIGIT.sub("#", line)


def _output_traits(lines: Sequence[str]) -> dict[_Trait, Hashable]:
    forms = list(map(_form, lines))
    numbers: dict[str, list[list[str]]] = defaultdict(list)
    for form, line in zip(forms, lines, strict=True):
        numbers[form].append(_WORD_WITH_DIGIT.findall(line))
    traits: dict[_Trait, Hashable] = {}
    for form, rows in numbers.items():
        traits[_Trait("count", form)] = len(rows)
        for position, column in enumerate(zip(*rows, strict=False)):
            traits[_Trait("numbers", form, position)] = tuple(sorted(column))
            traits[_Trait("order of numbers", form, position)] = column
    return traits | {_Trait("lines"): len(lines), _Trait("order of lines"): tuple(forms)}


def _traits(run: Behaviour, first_lines: int | None) -> dict[_Trait, Hashable]:
    lines = run.output.splitlines()
    traits: dict[_Trait, Hashable] = {_Trait("ending"): run.ending, **_output_traits(lines[:first_lines])}
    traits[_Trait("kinds of lines")] = frozenset(map(_form, lines))
    traits[_Trait("files")] = frozenset(run.files)
    if first_lines is None:
        traits |= {_Trait("file", name): digest for name, digest in run.files.items()}
        traits[_Trait("output")] = run.output
    return traits


def _in_words(trait: _Trait, run: Behaviour) -> str:
    if trait.kind == "ending":
        return f"it {run.ending}"
    if trait.kind == "file":
        return f"it wrote another {trait.subject}"
    if trait.kind == "files":
        return "it wrote other files"
    if not trait.subject:
        return "it printed other lines"
    return f"in the line `{trait.subject[:_LONGEST_QUOTE]}`"


class Repeatable:
    """The traits that all of a program's `runs` share.

    How far a service gets is chance. So of its output only the first half and the kinds of lines count, and of its
    files only the names.
    """

    def __init__(self, runs: Sequence[Behaviour], *, is_service: bool) -> None:
        shortest = min(len(run.output.splitlines()) for run in runs)
        self._first_lines = (shortest + 1) // 2 if is_service else None
        first, *others = (_traits(run, self._first_lines) for run in runs)
        self._shared = {trait: value for trait, value in first.items() if all(o.get(trait) == value for o in others)}
        self.is_whole = all(run == runs[0] for run in runs)
        self.is_silent = not any(run.output or run.files for run in runs)

    def difference(self, run: Behaviour) -> str | None:
        """Returns the first way in which a run departs from those traits, or None."""
        traits = _traits(run, self._first_lines)
        return next(
            (_in_words(trait, run) for trait, value in self._shared.items() if traits.get(trait) != value), None
        )
