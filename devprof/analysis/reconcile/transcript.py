"""Reads a program's output, or a saved console log, in one pass."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal, InvalidOperation
from typing import NamedTuple

from devprof.base.text import has_any
from devprof.capture.evidence import Evidence
from devprof.capture.kept_output import WHOLE_BYTES, keywords_of, mismatch_keywords
from devprof.capture.parsing import parse_record
from devprof.capture.records import MARK, EndRecord, MalformedRecord, Record, StartRecord
from devprof.engines.output_patterns import OutputPatterns
from devprof.model import Announced
from devprof.model.verdicts import Figure, OutputWord, judge

_MOST_RECORDS = 200_000
_MOST_INTERRUPTIONS = 50
_MOST_DETAILS = 4
_MOST_REASONS = 3
_KERNEL_STAMP = re.compile(r"(?:<\d>)?\[ *\d+\.\d{6}\] ")
# What a terminal program puts before each line.
_TIMESTAMP = re.compile(r"\[[-\d:.+/ TZA-Za-z]{5,35}\] ?|\d[-\d:.+/T ]{7,28}Z? (?:-> )?")
_HALF_A_RECORD = re.compile(r"devprof: [a-z-]+ [a-z]+=| crc=[0-9a-f]{8}")
_CRASH = re.compile(
    r"Assertion .* failed|terminate called|Segmentation fault|Illegal instruction|Bus error|^Aborted|core dumped"
)
# How a shell, or systemd, tells of SIGKILL.
_KILLED = re.compile(r"(?:^ *|\] |\]\+ +|: +\d+ )Killed(?:\s*$|  )|code=killed, status=9/KILL")
_PROMPT = re.compile(r"[#$] +(\S.*)")
# A line with none of these tells of no failure, and searching for them is much quicker.
_FAILURE_KEYWORDS = (
    "ssertion",
    "terminate c",
    "Segmentation",
    "Illegal ins",
    "Bus error",
    "Aborted",
    "dumped",
    "bad_alloc",
)


class LoggedRun(NamedTuple):
    """A run of the program that begins at `first_line` of a saved log, after the shell's `command`, if that is shown.

    The log shows that no kill up to `safe_until_line` can have ended it, which is infinite if it ran to its end.
    """

    first_line: int
    command: str
    safe_until_line: float


@dataclass
class Transcript:
    """The records, announcement and verdicts that one run printed; of several runs in one log, the last.

    The program gave its own verdict on its output in `comparisons` lines, of which `mismatches` say that it is wrong,
    and `details` is what it added. `announced` is the last of `announcements` lines, or their sum. `reasons` are the
    first errors that its engine logged. If `is_cut`, the middle of the output was not kept whole, and the last two
    fields say which kinds of line may have been lost there. A saved log has all its runs in `logged_runs`.
    """

    records: list[Record] = field(default_factory=list)
    announced: Announced | None = None
    announcements: int = 0
    comparisons: int = 0
    mismatches: int = 0
    details: list[str] = field(default_factory=list)
    rejection: str | None = None
    reasons: list[str] = field(default_factory=list)
    crash: str | None = None
    out_of_memory: str | None = None
    damaged_lines: int = 0
    runs: int = 1
    earlier_wrong_outputs: int = 0
    is_cut: bool = False
    may_lack_mismatches: bool = False
    may_lack_announcements: bool = False
    logged_runs: list[LoggedRun] = field(default_factory=list)

    @property
    def output_check(self) -> OutputWord | None:
        """The verdict on the output, or None if the program printed none. A later success does not undo a failure."""
        if not self.comparisons:
            return None
        mismatches = Figure.exact(self.mismatches)
        if self.may_lack_mismatches:
            mismatches = mismatches.as_lower_bound("the output was cut")
        return judge(mismatches, 0).in_output_check


def _written_number(text: str, patterns: OutputPatterns) -> Decimal | None:
    """Parses a printed number, or returns None.

    A comma is a decimal point, unless the digits are grouped in threes by a program that may do that.
    """
    if patterns.digits is None and re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?", text):
        text = text.replace(",", "")
    try:
        number = Decimal(text.replace(",", "."))
    except InvalidOperation:
        return None
    if not number.is_finite() or abs(number.adjusted()) > 30:
        return None
    return number


def _rounding_bytes(number: Decimal, patterns: OutputPatterns) -> int:
    """Returns the most that rounding can have changed a printed number, in bytes: half a step of its last digit."""
    if not number:
        return 0
    last_digit = number.adjusted() - patterns.digits + 1 if patterns.digits else int(number.as_tuple().exponent)
    half_step = Decimal(10) ** last_digit * patterns.unit / 2
    if half_step <= Decimal("0.5"):
        return 0
    return math.ceil(half_step)


def _compiled(pattern: str | None) -> re.Pattern[str]:
    """Compiles a pattern. For None, it returns one that matches nothing."""
    return re.compile(r"\A(?!)" if pattern is None else pattern)


class _LineReader:
    """Fills a transcript. With `several_runs`, a line that a run prints only once begins the next run."""

    def __init__(self, patterns: OutputPatterns, *, several_runs: bool) -> None:
        self._patterns, self._several_runs = patterns, several_runs
        self._announcement = _compiled(patterns.announcement)
        self._comparison = _compiled(patterns.comparison)
        self._comparison_detail = _compiled(patterns.comparison_detail)
        self._rejection = _compiled(patterns.rejection)
        self._rejection_reason = _compiled(patterns.rejection_reason)
        self._command = ""
        self.line_number = 0
        self.transcript = Transcript()

    def is_program_output(self, text: str) -> bool:
        return MARK in text or bool(self._announcement.search(text) or self._comparison.search(text))

    def _next_run(self) -> None:
        if not self._several_runs:
            return
        ended = self.transcript
        wrong = ended.earlier_wrong_outputs
        if ended.output_check == "failed":
            wrong += 1
        self.transcript = Transcript(runs=ended.runs + 1, earlier_wrong_outputs=wrong, logged_runs=ended.logged_runs)

    def _saw_program(self, safe_until_line: float = 0) -> None:
        """Notes a line of the program's own in a saved log, and up to which line no kill can have ended the run."""
        if not self._several_runs:
            return
        runs = self.transcript.logged_runs
        if len(runs) < self.transcript.runs:
            runs.append(LoggedRun(self.line_number, self._command, 0))
        if safe_until_line > runs[-1].safe_until_line:
            runs[-1] = runs[-1]._replace(safe_until_line=safe_until_line)

    def _saw_death(self) -> None:
        """Notes that a process has died, so that a kill is likely to be the run's, whatever that printed before."""
        if runs := self.transcript.logged_runs:
            runs[-1] = runs[-1]._replace(safe_until_line=0)

    def _read_record(self, line: str) -> bool:
        record, transcript = parse_record(line), self.transcript
        if record is None:
            return False
        if isinstance(record, StartRecord) and (transcript.records or transcript.announced or transcript.output_check):
            self._next_run()
        if isinstance(record, MalformedRecord):
            self.transcript.damaged_lines += 1
        elif len(self.transcript.records) < _MOST_RECORDS:
            self.transcript.records.append(record)
        self._saw_program(math.inf if isinstance(record, EndRecord) else 0)
        return True

    def _read_announcement(self, line: str) -> bool:
        match = self._announcement.search(line)
        if match is None:
            return False
        number = _written_number((match[1] or "").strip(), self._patterns)
        if number is None:
            return False
        if self.transcript.announced or self.transcript.output_check:
            self._next_run()
        transcript = self.transcript
        amount, tolerance = round(number * self._patterns.unit), _rounding_bytes(number, self._patterns)
        if transcript.announced and self._patterns.announcement_summed:
            amount += transcript.announced.bytes
            tolerance += transcript.announced.tolerance_bytes
        transcript.announced = Announced(
            bytes=amount, origin="program", tolerance_bytes=tolerance, line=line.strip()[:300]
        )
        transcript.announcements += 1
        self._saw_program()
        return True

    def _read_comparison(self, line: str) -> bool:
        matches = list(self._comparison.finditer(line))
        for match in matches:
            if self.transcript.comparisons:
                self._next_run()
            is_wrong, detail = match["failed"] is not None, match.groupdict().get("detail")
            if detail and (is_wrong or not self.transcript.mismatches):
                self.transcript.details = [detail]
            if self._several_runs:  # a program that has died gives no verdict, so that was an earlier run
                self.transcript.crash = self.transcript.out_of_memory = None
            self.transcript.comparisons += 1
            self.transcript.mismatches += is_wrong
            # The hooks print a last record. Without them, the verdict is the last that a run is known to print.
            has_hooks = any(isinstance(record, StartRecord) for record in self.transcript.records[:1])
            self._saw_program(self.line_number if has_hooks else math.inf)
        if matches:
            return True
        transcript = self.transcript
        if transcript.comparisons and (more := self._comparison_detail.search(line)):
            transcript.details = [*transcript.details, more[0]][:_MOST_DETAILS]
            return True
        return False

    def _read_failure(self, line: str) -> bool:
        transcript = self.transcript
        if match := self._rejection.search(line):
            transcript.rejection = match[0]
            return True
        if (match := self._rejection_reason.search(line)) and match[1] not in transcript.reasons:
            transcript.reasons = [*transcript.reasons, match[1]][:_MOST_REASONS]
        if self._several_runs and "illed" in line and _KILLED.search(line):
            transcript.crash = line.strip()[-400:]
            self._saw_death()
        if not has_any(line, _FAILURE_KEYWORDS):
            return False
        if "std::bad_alloc" in line:
            transcript.out_of_memory = line.strip()[-400:]
        if transcript.crash is None and _CRASH.search(line):
            transcript.crash = line.strip()[-400:]
        return True

    def read(self, line: str) -> bool:
        """Reads a line into the transcript, and returns whether it meant anything."""
        is_record = MARK in line and self._read_record(line)
        if is_record:
            line = line[: line.rfind(MARK)]  # the program may have left a line unfinished
        # One line may hold several of these, and none may hide another.
        return any([is_record, self._read_announcement(line), self._read_comparison(line), self._read_failure(line)])

    def read_whole(self, line: str) -> None:
        """Reads a line to which nothing more will be joined, so that half a record in it is damage."""
        if ("# " in line or "$ " in line) and (prompt := _PROMPT.search(line)):
            self._command = prompt[1][:400]
        if not self.read(line) and "=" in line and _HALF_A_RECORD.search(line):
            self.transcript.damaged_lines += 1


class _LineJoiner:
    """Joins the two halves of a line that a kernel message has interrupted."""

    def __init__(self, reader: _LineReader) -> None:
        self._reader = reader
        self._first_half = ""
        self._interruptions = 0

    def _kernel_message_at(self, line: str) -> int | None:
        """Returns the index at which a kernel message starts in a line, if one does.

        Some terminal programs stamp every line as the kernel does, the program's own too.
        """
        for stamp in _KERNEL_STAMP.finditer(line):
            if not self._reader.is_program_output(line[stamp.end() :]):
                return stamp.start()
        return None

    def _unstamped(self, text: str) -> str:
        """Removes the timestamp from the second half of a line, since it must not end up in the middle."""
        stamp = _TIMESTAMP.match(text) if self._first_half else None
        return text[stamp.end() :] if stamp else text

    def _hold(self, text: str) -> None:
        held = self._first_half + self._unstamped(text)
        if self._interruptions > _MOST_INTERRUPTIONS or _TIMESTAMP.fullmatch(held):
            self._first_half, self._interruptions = "", 0
        else:
            self._first_half = held[-4096:]
            self._interruptions += 1

    def add(self, line: str) -> None:
        if "] " in line and (start := self._kernel_message_at(line)) is not None:
            self._reader.read(line[start:])
            self._hold(line[:start])
            return
        if self._first_half:
            line = self._unstamped(line)
            if parse_record(line):  # a line of its own, so the first half has no second
                self._reader.read_whole(self._first_half)
            else:
                line = self._first_half + line
        self._reader.read_whole(line)
        self._first_half, self._interruptions = "", 0

    def finish(self) -> None:
        self._reader.read(self._first_half)


def read_transcript(lines: Iterable[str], patterns: OutputPatterns, *, several_runs: bool = False) -> Transcript:
    """Returns the transcript of some lines. A saved log may hold `several_runs`, of which the last is given."""
    reader = _LineReader(patterns, several_runs=several_runs)
    joiner = _LineJoiner(reader)
    for number, line in enumerate(lines, 1):
        reader.line_number = number
        joiner.add(line)
    joiner.finish()
    return reader.transcript


def transcript_of(evidence: Evidence, patterns: OutputPatterns) -> Transcript:
    """Returns the transcript of what the program printed in one execution."""
    reader = _LineReader(patterns, several_runs=False)
    for line in evidence.output.splitlines():  # it came through a pipe, in which the kernel interrupts no line
        reader.read_whole(line)
    transcript, ending = reader.transcript, evidence.ending
    if ending is None or (ending.output_bytes <= WHOLE_BYTES and not ending.write_errno):
        return transcript
    lost = None if ending.write_errno else ending.lost_keywords

    def may_lack(keywords: tuple[str, ...]) -> bool:
        return lost is None or any(keyword in lost for keyword in keywords)

    transcript.is_cut = True
    transcript.may_lack_mismatches = may_lack(keywords_of(patterns.comparison)) and may_lack(
        mismatch_keywords(patterns)
    )
    transcript.may_lack_announcements = may_lack(keywords_of(patterns.announcement))
    return transcript
