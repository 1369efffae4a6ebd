"""The figures that a model's runner prints."""

import re
from typing import NamedTuple

from devprof.model import Layer

_STATISTIC = re.compile(r"^statistic: (\w{1,60}) (\d{1,18})$", re.MULTILINE)
_LAYER = re.compile(r"^layer: (\d{1,15}) us, (\d{1,18}) B, ([^,\n]{1,100}), (.{0,300})", re.MULTILINE)
_RANGE = re.compile(r" ([0-9a-f]{1,16})-([0-9a-f]{1,16})")


class RunnerOutput(NamedTuple):
    """The figures of one run of the runner. `blank` are the addresses that held only zeros when loading ended."""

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
    """Returns the figures in a runner's output. One that it did not print is None, or empty."""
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


def profiled_layers(output: str) -> tuple[Layer, ...]:
    """Returns the nodes of the graph as the engine has optimised it, in the order in which they ran."""
    return tuple(
        Layer(name=name, type=operator, output_bytes=int(size), first_step=step, seconds=int(microseconds) / 1e6)
        for step, (microseconds, size, operator, name) in enumerate(_LAYER.findall(output))
    )
