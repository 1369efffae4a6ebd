"""Reads a program's output, or a saved console log, in one pass."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from devprof.analysis.announcement import read_announcement
from devprof.capture.records import MARK, Record, parse_record
from devprof.engines.interface import Dialect
from devprof.model import Announced

_MOST_RECORDS = 200_000
_MOST_INTERRUPTIONS = 50
_KERNEL_MESSAGE = re.compile(r"(?:<\d>)?\[ *\d+\.\d{6}\] (?!.*(?:devprof: |will try to allocate|Comparison: )).*")
# What a terminal program puts before each line.
_TIMESTAMP = re.compile(r"\[[-\d:.+/ TZA-Za-z]{5,35}\] ?|\d[-\d:.+/T ]{7,28}Z? (?:-> )?")
_CRASH = re.compile(
    r"Assertion .* failed|terminate called|Segmentation fault|Illegal instruction|Bus error|^Aborted|core dumped"
)
_OUT_OF_MEMORY = re.compile(r"std::bad_alloc|Out of memory: Kill(?:ed)? process \d+ \(lm_")
_CLUES = (
    "ssertion",
    "terminate c",
    "Segmentation",
    "Illegal ins",
    "Bus error",
    "Aborted",
    "dumped",
    "bad_alloc",
    "Out of mem",
)


@dataclass
class Transcript:
    """Of several runs in one log, the last."""

    records: list[Record] = field(default_factory=list)
    announced: Announced | None = None
    comparison: str | None = None
    details: list[str] = field(default_factory=list)
    rejection: str | None = None
    crash: str | None = None
    out_of_memory: str | None = None
    damaged: int = 0
    runs: int = 1


class _Reader:
    def __init__(self, dialect: Dialect) -> None:
        self._dialect = dialect
        self.transcript = Transcript()

    def _next_run(self) -> None:
        self.transcript = Transcript(runs=self.transcript.runs + 1)

    def read(self, line: str) -> bool:
        """False for a line that holds the start of something and no sound end."""
        dialect, seen = self._dialect, self.transcript
        if MARK in line and (record := parse_record(line)):
            if record.type == "start" and (seen.records or seen.announced or seen.comparison):
                self._next_run()
            if len(self.transcript.records) < _MOST_RECORDS:
                self.transcript.records.append(record)
        elif (match := dialect.announcement.search(line)) and (announced := read_announcement(match, dialect)):
            if seen.announced or seen.comparison:
                self._next_run()
            self.transcript.announced = announced
        elif dialect.comparison and (match := dialect.comparison.search(line)):
            if seen.comparison:
                self._next_run()
            self.transcript.comparison = match[1]
        elif seen.comparison and dialect.comparison_detail and (match := dialect.comparison_detail.search(line)):
            seen.details = [*seen.details, match[0]][:4]
        elif dialect.rejection and (match := dialect.rejection.search(line)):
            seen.rejection = match[0]
        elif any(clue in line for clue in _CLUES):
            seen.out_of_memory = line.strip()[-400:] if _OUT_OF_MEMORY.search(line) else seen.out_of_memory
            seen.crash = seen.crash or (line.strip()[-400:] if _CRASH.search(line) else None)
        else:
            return not re.search(r"devprof: [a-z-]+ [a-z]+=| crc=[0-9a-f]{8}", line) if "=" in line else True
        return True


def read_transcript(lines: Iterable[str], dialect: Dialect) -> Transcript:
    """A kernel message may land in the middle of a line; the two halves are then joined again."""
    reader, start, skipped = _Reader(dialect), "", 0
    for line in lines:
        message = _KERNEL_MESSAGE.search(line) if "] " in line else None
        if message:
            reader.read(message[0])
            before = line[: message.start()]
            start += _TIMESTAMP.sub("", before, count=1) if start and _TIMESTAMP.match(before) else before
            start, skipped = (
                ("", 0)
                if skipped > _MOST_INTERRUPTIONS or _TIMESTAMP.fullmatch(start)
                else (start[-4096:], skipped + 1)
            )
            continue
        if start and (stamp := _TIMESTAMP.match(line)):
            line = line[stamp.end() :]
        whole = start and MARK in line and parse_record(line)
        if whole:
            reader.transcript.damaged += not reader.read(start)
        reader.transcript.damaged += not reader.read(line if whole else start + line)
        start, skipped = "", 0
    reader.read(start)
    return reader.transcript
