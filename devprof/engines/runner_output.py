"""The figures that a model's runner prints."""

import re
from typing import NamedTuple

_STATISTIC = re.compile(r"^statistic: (\w{1,60}) (\d{1,18})$", re.MULTILINE)
_RANGE = re.compile(r" ([0-9a-f]{1,16})-([0-9a-f]{1,16})")


class RunnerOutput(NamedTuple):
    """`blank` are the addresses that held only zeros when loading ended."""

    version: str | None
    seconds: float | None
    statistics: dict[str, int]
    blank: tuple[tuple[int, int], ...]
    agreement: str | None
    refusal: str | None


def _after(start: str, output: str, rest: str = ".{1,2000}") -> str | None:
    match = re.search(f"^{start}({rest})", output, re.MULTILINE)
    return match[1] if match else None


def read_runner_output(output: str) -> RunnerOutput:
    seconds = _after("inference: ", output, r"\d{1,9}\.\d+")
    ranges = _RANGE.findall(_after("blank after loading:", output, ".*") or "")
    return RunnerOutput(
        version=_after("engine version: ", output, ".{1,60}"),
        seconds=float(seconds) if seconds else None,
        statistics={name: int(figure) for name, figure in _STATISTIC.findall(output)},
        blank=tuple((int(start, 16), int(end, 16)) for start, end in ranges),
        agreement=_after("outputs (?:agree|differ): ", output),
        refusal=_after("refused: ", output),
    )
