"""Hides the values of a program's environment in what it printed, and in the messages that quote that."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from devprof.model import Result
from devprof.options.request import Request

_SECRET_NAME = re.compile(
    r"(?i)(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|KEY|(^|_)(PASS|PW|PIN|OTP|AUTH))$"
)
# Ordinary output is full of these: a short word, and a number with or without a unit.
_ORDINARY = re.compile(r".{0,5}|[A-Za-z]{6,7}|[-+]?[\d.,]{1,12} ?[A-Za-z%]{0,3}")
_SHORTEST_SECRET = 4


def _parts_to_hide(name: str, value: str) -> Iterator[str]:
    """Yields the texts that give a variable's value away. Each line counts alone, as a terminal changes line ends."""
    is_secret = bool(_SECRET_NAME.search(name))
    if is_secret and 0 < len(value) < _SHORTEST_SECRET:
        yield f"{name}={value}"
    for line in map(str.strip, value.splitlines()):
        if (is_secret and len(line) >= _SHORTEST_SECRET) or not _ORDINARY.fullmatch(line):
            yield line


def texts_to_hide(request: Request) -> list[str]:
    """Returns the texts to mask, the longest first. One that is in the program's path or arguments is public anyway."""
    public = "\0".join((request.path, request.name, *request.arguments))
    parts = {part for name, value in request.variables.items() for part in _parts_to_hide(name, value)}
    return sorted((part for part in parts if part not in public), key=lambda part: (-len(part), part))


def _masked(text: str, hidden: Iterable[str]) -> str:
    for part in hidden:
        text = text.replace(part, "*" * len(part))
    return text


def masked_result(result: Result, request: Request) -> Result:
    """Returns the result of a request with no value of its environment in the output or in a message."""
    hidden = texts_to_hide(request)
    if not hidden:
        return result
    run, error, announced = result.run, result.error, result.announced
    return replace(
        result,
        run=run and replace(run, output=_masked(run.output, hidden)),
        announced=announced and replace(announced, line=announced.line and _masked(announced.line, hidden)),
        error=error and replace(error, message=_masked(error.message, hidden), hint=_masked(error.hint, hidden)),
        findings=tuple(replace(finding, message=_masked(finding.message, hidden)) for finding in result.findings),
    )
