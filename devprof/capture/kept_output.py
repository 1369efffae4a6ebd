"""What the agent keeps of a long output: its start, its end, and the lines between that have a keyword.

The agent cannot match regular expressions, so each pattern is reduced to words without which it cannot match.
firmware_hooks/agent/output.c has the same sizes.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from devprof.base.units import KIB, MIB
from devprof.capture.records import MARK
from devprof.engines.output_patterns import OutputPatterns

# An output of up to this size is kept whole.
WHOLE_BYTES = 2 * MIB + 16 * KIB
_MOST_KEYWORDS = 16
MOST_KEPT_BYTES = WHOLE_BYTES + _MOST_KEYWORDS * 272 * KIB
# Every line has this keyword.
_ANY_LINE = ("",)
_MOST_ALTERNATIVES = 2
_KEYWORD = re.compile(r"[ -~]{1,31}")
# The starts of the lines that engines/runner_output.py reads, but for those that the runner prints last.
_RUNNER_KEYWORDS = ("engine version: ", "blank after loading:", "layer: ")


def _parsed(pattern: str) -> Any:
    """Returns the syntax tree of a pattern, for which `re` has no public function."""
    return re._parser.parse(pattern)  # type: ignore[attr-defined]


def _choices(sequence: Any) -> Iterator[tuple[str, ...]]:
    """Yields sets of keywords. Whatever matches the sequence has a keyword of each set."""
    text = "".join(chr(value) if operator.name == "LITERAL" else "\n" for operator, value in sequence)
    yield from ((keyword,) for keyword in _KEYWORD.findall(text))
    for operator, value in sequence:
        if (operator.name == "SUBPATTERN" and not value[1] & re.IGNORECASE) or operator.name == "ASSERT":
            yield from _choices(value[-1])
        elif operator.name == "BRANCH":
            yield tuple(keyword for branch in value[-1] for keyword in _rarest(_choices(branch)))


def _rarest(choices: Iterable[tuple[str, ...]]) -> tuple[str, ...]:
    """Returns the set whose shortest keyword is longest."""
    few = [choice for choice in choices if len(choice) <= _MOST_ALTERNATIVES]
    return max(few, key=lambda choice: min(map(len, choice)), default=_ANY_LINE)


def keywords_of(pattern: str | None) -> tuple[str, ...]:
    """Returns keywords, one of which is in every line that the pattern matches."""
    if pattern is None:
        return ()
    tree = _parsed(pattern)
    return _ANY_LINE if tree.state.flags & re.IGNORECASE else _rarest(_choices(tree))


def _groups(sequence: Any) -> Iterator[Any]:
    """Yields each group of a syntax tree, as its number, its flags and its own sequence."""
    for operator, value in sequence:
        if operator.name == "SUBPATTERN":
            yield value
            yield from _groups(value[-1])
        elif operator.name == "BRANCH":
            for branch in value[-1]:
                yield from _groups(branch)


def mismatch_keywords(patterns: OutputPatterns) -> tuple[str, ...]:
    """Returns keywords, one of which is in every failed comparison. Those that succeed do not use up their room."""
    if patterns.comparison is None:
        return ()
    tree = _parsed(patterns.comparison)
    failed = [group[-1] for group in _groups(tree) if group[0] == tree.state.groupdict["failed"]]
    if not failed or tree.state.flags & re.IGNORECASE:
        return keywords_of(patterns.comparison)
    return _rarest(_choices(failed[0]))


def keywords_to_keep(patterns: OutputPatterns, *, of_runner: bool) -> tuple[str, ...]:
    """Returns the keywords of all the lines that devprof reads from a program's output, or from a model's runner's."""
    keywords = [MARK, *mismatch_keywords(patterns), *(_RUNNER_KEYWORDS if of_runner else ())]
    for pattern in (
        patterns.comparison,
        patterns.comparison_detail,
        patterns.announcement,
        patterns.rejection,
        patterns.rejection_reason,
    ):
        keywords += keywords_of(pattern)
    return tuple(dict.fromkeys(keywords))
