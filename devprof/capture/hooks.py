"""The records that the hooks wrote in one execution."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from devprof.capture.parsing import Records, parse_stream
from devprof.capture.records import (
    BufferRecord,
    DebugInfoEndRecord,
    DebugInfoRecord,
    EndRecord,
    LayerRecord,
    PhaseRecord,
    Record,
    StartRecord,
)


def _last_image(records: Sequence[Record]) -> Sequence[Record]:
    starts = [index for index, record in enumerate(records) if isinstance(record, StartRecord)]
    return records[max(starts, default=0) :]


class Capture(Records):
    """The records of a job's first process, with the agent's totals.

    If the process replaced itself with exec, only its last image counts. `images` is the number that it had.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        super().__init__(_last_image(records))
        self.images = sum(isinstance(record, StartRecord) for record in records)
        self.end = self.last(EndRecord)

    @classmethod
    def parse(cls, text: str) -> "Capture":
        return cls(parse_stream(text))

    def finished(self, phase: str) -> bool:
        """Says whether the program got to the end of a phase."""
        return any(record.name == phase for record in self.all(PhaseRecord))


class DebugInfo(NamedTuple):
    """A whole debug-info string: the buffers and layers, as the target's compiler sized them."""

    text: str
    buffers: list[BufferRecord]
    layers: list[LayerRecord]
    end: DebugInfoEndRecord


def read_debug_info(records: Iterable[Record]) -> DebugInfo | None:
    """Returns the last debug-info string among `records`, if it is whole and of a known version."""
    lines: list[Record] = []
    for record in records:
        if isinstance(record, DebugInfoRecord):
            lines = [record]
        elif isinstance(record, BufferRecord | LayerRecord | DebugInfoEndRecord):
            lines.append(record)
    if not lines:
        return None
    first, end = lines[0], lines[-1]
    if not isinstance(first, DebugInfoRecord) or first.version != 1 or not isinstance(end, DebugInfoEndRecord):
        return None
    if len(lines) != end.buffers + end.layers + 2:
        return None
    found = Records(lines)
    text = "".join(record.line + "\n" for record in lines)
    return DebugInfo(text, found.all(BufferRecord), found.all(LayerRecord), end)
