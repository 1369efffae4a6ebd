"""Finds the tables of `free` and /proc/meminfo in a log, in any layout and language.

Translations change every word but no column's place, so a table is known by its arithmetic.
"""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.errors import InputError
from devprof.formats.meminfo import FIELD

_NUMBER = r"\d{1,18}(?:[.,]\d{1,3})?(?:[KMGT]i?B?|B)?"
_MEMORY_LABEL = (
    r"(?:Mem\.?|Speicher|Memoria|Memória|Pamięć|Minne|Пам\.?|Память|BNhớ|内存|記憶體|메모리|Geheugen|"
    r"Bellek)\s*[:\uff1a]"
)
_MEMORY_ROW = re.compile(rf"(?<![\w.]){_MEMORY_LABEL}(.*)")
_ANY_ROW = re.compile(rf"[^\W\d][^\s:\uff1a]{{0,20}}\s?[:\uff1a]((?:\s+{_NUMBER}){{5,7}})\s*$")
# A label's last letter, or what is left of it in a log that is not UTF-8.
_LABEL_END = r"(?:[^\W\d]|[\x01-\x08\ufffd].?)"
# Total, used and free: the row of swap, or one that -l, -t or -v adds.
_SHORT_ROW = re.compile(rf"{_LABEL_END}\.?\s*[:\uff1a]\s*({_NUMBER})\s+({_NUMBER})\s+({_NUMBER})\s*$")
_NOT_SWAP = re.compile(r"\b(?:Low|High|Total|Comm):")
# A kernel's message may come between the rows of a table.
_MOST_LINES_OF_A_TABLE = 10
# The summary line of top has words between its numbers.
_TOP_SUMMARY = re.compile(r"\d\w? +(total|used|free)\b")
_ONE_LINE = re.compile(rf"SwapUse\s+({_NUMBER})\s+CachUse\s+{_NUMBER}\s+MemUse\s+({_NUMBER})\s+MemFree\s+{_NUMBER}")
_COMMAND = re.compile(
    r"(?:[#$>%\]]|^\+?)\s*(?:sudo |LANG=\S+ |LC_ALL=\S+ |/\S*/|(busybox|toybox) "
    r")*free((?:\s+-[-\w]+(?:\s+\d+)?)*)\s*(?:[;|>&].*)?$"
)
# The unit that each flag of `free` asks for, as a power of 1024 or 1000.
_FLAG_POWERS = {
    "b": 0,
    "k": 1,
    "m": 2,
    "g": 3,
    "bytes": 0,
    "kibi": 1,
    "mebi": 2,
    "gibi": 3,
    "kilo": 1,
    "mega": 2,
    "giga": 3,
}
_MOST_TABLES = 100_000
_LONGEST_LINE = 1000
_DOES_NOT_ADD_UP = "this row of `free` does not add up, so it is damaged"


class UsageLayout(enum.Enum):
    """The kinds of table. The value says how memory in use is worked out from each."""

    WITHOUT_CACHE = "used less buffers"
    BUFFERS_AND_CACHED = "used less buffers and cache, plus shared"
    WITHOUT_AVAILABLE = "used plus shared"
    WITH_AVAILABLE = "total less available"
    ONE_LINE = "MemUse"
    MEMINFO = "MemTotal less MemAvailable"
    MEMINFO_WITHOUT_AVAILABLE = "MemTotal less free, buffers and cache, plus Shmem"


class SwapUse(NamedTuple):
    """The swap in use, in its table's own unit, and the step that it is rounded to."""

    used: float
    step: float


class Usage(NamedTuple):
    """Memory in use, as the table at `line` of a log gives it.

    `total` and `used` are in the table's own unit, rounded to `step`. `unit` is in bytes, if the log shows it.
    `used` is of RAM alone. `fields` are those of /proc/meminfo, in KiB.
    """

    line: int
    layout: UsageLayout
    total: float | None
    used: float
    step: float
    unit: float | None
    swap: SwapUse | None = None
    fields: Mapping[str, int] = {}

    @property
    def measure(self) -> str:
        return self.layout.value

    @property
    def is_meminfo(self) -> bool:
        return self.layout in (UsageLayout.MEMINFO, UsageLayout.MEMINFO_WITHOUT_AVAILABLE)

    @property
    def knows_cache(self) -> bool:
        return self.layout is not UsageLayout.WITHOUT_CACHE


class _FreeFlags(NamedTuple):
    """What the command asked for: a unit in bytes, and whether K is 1000."""

    unit: int | None = None
    si: bool = False


class _Rounded(NamedTuple):
    """A number as it was printed, and the step that it is rounded to; in bytes if it had a suffix."""

    value: float
    step: float


def _read_flags(program: str | None, options: str) -> _FreeFlags:
    if program == "toybox" and not options:
        return _FreeFlags(unit=1)
    long = re.findall(r"--(\w+)", options)
    short = "".join(re.findall(r"(?<![-\w])-(\w+)", options))
    si = not {"si", "kilo", "mega", "giga"}.isdisjoint(long)
    powers = [_FLAG_POWERS[flag] for flag in (*short, *long) if flag in _FLAG_POWERS]
    if not powers:
        return _FreeFlags(None, si)
    base = 1000 if si else 1024
    return _FreeFlags(base ** powers[-1], si)


def _read_number(word: str, *, si: bool) -> _Rounded:
    match = re.fullmatch(r"(\d+)(?:[.,](\d+))?([KMGT])?(i?)B?", word)
    assert match
    whole, fraction, prefix, binary = match.groups(default="")
    scale = 1
    if prefix:
        base = 1000 if si and not binary else 1024
        scale = base ** ("KMGT".index(prefix) + 1)
    return _Rounded(float(f"{whole}.{fraction}") * scale, scale / 10 ** len(fraction))


class _MemoryRow:
    """The numbers in the memory row of `free`. They start with total, used, free and shared, and end in one of:

    - buffers
    - buffers, cached
    - buff/cache, available
    - buffers, cache, available
    """

    def __init__(self, line: int, text: str, heading: str, flags: _FreeFlags) -> None:
        self._line = line
        self._text = text
        self._heading = heading
        words = text.split()
        if not 5 <= len(words) <= 7 or not all(re.fullmatch(_NUMBER, word) for word in words):
            raise self._refusal("this row of `free` is damaged, or its columns run together")
        has_suffixes = any(word[-1] in "KMGTiB" for word in words)
        if not has_suffixes and not all(map(str.isdecimal, words)):
            raise self._refusal("`free` prints no fractions without a unit")
        self._numbers = [_read_number(word, si=flags.si) for word in words]
        self._has_suffixes = has_suffixes
        self._unit = flags.unit
        # How far rounding may keep the columns from adding up.
        self._slack = 3.0
        if has_suffixes:
            self._unit = 1
            self._slack = sum(number.step for number in self._numbers)

    def usage(self) -> Usage:
        if len(self._numbers) == 5:
            return self._without_cache()
        if len(self._numbers) == 7:
            return self._wide()
        return self._six_columns()

    def _refusal(self, problem: str) -> InputError:
        return InputError(f"Line {self._line}: {problem}: {self._text.strip()[:100]}", "Mend or delete the table.")

    def _adds_up(self, *parts: _Rounded) -> bool:
        return abs(self._numbers[0].value - sum(part.value for part in parts)) <= self._slack

    def _usage(self, layout: UsageLayout, used: float, step: float) -> Usage:
        return Usage(self._line, layout, self._numbers[0].value, used, step, self._unit)

    def _without_cache(self) -> Usage:
        _, used, free, _, buffers = self._numbers
        if not self._adds_up(used, free):
            raise self._refusal(_DOES_NOT_ADD_UP)
        usage = self._usage(UsageLayout.WITHOUT_CACHE, used.value - buffers.value, max(used.step, buffers.step))
        # Toybox, which counts in bytes, indents its heading with tabs.
        is_toybox = self._heading.startswith("\t") or "\t\ttotal" in self._heading
        if usage.unit is None and is_toybox:
            return usage._replace(unit=1)
        return usage

    def _wide(self) -> Usage:
        _, used, free, _, buffers, cache, available = self._numbers
        if not (self._adds_up(used, free, buffers, cache) or self._adds_up(used, available)):
            raise self._refusal(_DOES_NOT_ADD_UP)
        return self._with_available()

    def _six_columns(self) -> Usage:
        _, used, free, _, fifth, sixth = self._numbers
        fits_cached = self._adds_up(used, free)
        fits_available = self._adds_up(used, free, fifth) or self._adds_up(used, sixth)
        if fits_cached and fits_available:
            return self._by_heading()
        if fits_cached:
            return self._with_cached()
        if fits_available:
            return self._with_available()
        raise self._refusal(_DOES_NOT_ADD_UP)

    def _by_heading(self) -> Usage:
        if "buff/cache" in self._heading:
            return self._with_available()
        if re.search(r"buffers\s+cached", self._heading):
            return self._with_cached()
        raise self._refusal("this row of `free` fits two layouts, and its heading does not say which")

    def _with_cached(self) -> Usage:
        _, used, _, shared, buffers, cached = (number.value for number in self._numbers)
        step = self._slack if self._has_suffixes else 1
        return self._usage(UsageLayout.BUFFERS_AND_CACHED, used - buffers - cached + shared, step)

    def _with_available(self) -> Usage:
        total, used, _, shared, *_, available = self._numbers
        if available.value == 0:  # BusyBox, on a kernel without MemAvailable
            return self._usage(UsageLayout.WITHOUT_AVAILABLE, used.value + shared.value, used.step)
        return self._usage(UsageLayout.WITH_AVAILABLE, total.value - available.value, available.step)


class _MeminfoCopy(NamedTuple):
    """The fields, in KiB, of the copy of /proc/meminfo that starts at `line`."""

    line: int
    fields: dict[str, int]

    def usage(self) -> Usage:
        return self._in_ram()._replace(swap=self._swap(), fields=self.fields)

    def _swap(self) -> SwapUse | None:
        fields = self.fields
        if "SwapTotal" not in fields or "SwapFree" not in fields:
            return None
        return SwapUse(fields["SwapTotal"] - fields["SwapFree"] - fields.get("SwapCached", 0), step=1)

    def _in_ram(self) -> Usage:
        fields = self.fields
        total = fields["MemTotal"]
        if "MemAvailable" in fields:
            return Usage(self.line, UsageLayout.MEMINFO, total, total - fields["MemAvailable"], step=1, unit=KIB)
        for name in ("MemFree", "Buffers", "Cached"):
            if name not in fields:
                raise InputError(f"Line {self.line}: this copy of /proc/meminfo lacks {name}.", "Mend or delete it.")
        used = total - fields["MemFree"] - fields["Buffers"] - fields["Cached"] + fields.get("Shmem", 0)
        return Usage(self.line, UsageLayout.MEMINFO_WITHOUT_AVAILABLE, total, used, step=1, unit=KIB)


class _ShortRow(NamedTuple):
    """A row of `free` that has only a total and its two parts."""

    total: _Rounded
    used: _Rounded
    free: _Rounded

    @property
    def slack(self) -> float:
        return sum(number.step for number in self)


class _FreeTable:
    """A table of `free` whose memory row has been read, and whose further rows may still come."""

    def __init__(self, memory: Usage) -> None:
        self._memory = memory
        self._rows: list[_ShortRow] = []

    def add(self, number: int, line: str, *, si: bool) -> None:
        match = _SHORT_ROW.search(line)
        if match is None or _NOT_SWAP.search(line) or number > self._memory.line + _MOST_LINES_OF_A_TABLE:
            return
        row = _ShortRow(*(_read_number(word, si=si) for word in match.groups()))
        if abs(row.total.value - row.used.value - row.free.value) <= row.slack:
            self._rows.append(row)

    def _starts_with_low_and_high(self) -> bool:
        """Whether the first rows are those of low and high memory. In any language, they add up to the total."""
        if len(self._rows) < 3:
            return False
        low, high, *_ = self._rows
        missing = (self._memory.total or 0) - low.total.value - high.total.value
        return low.total.value > 0 and abs(missing) <= low.slack + high.slack

    def usage(self) -> Usage:
        rows = self._rows[2:] if self._starts_with_low_and_high() else self._rows
        if not rows:
            return self._memory
        return self._memory._replace(swap=SwapUse(rows[0].used.value, rows[0].used.step))


class _UsageScanner:
    """Reads a log line by line, and keeps what a later line needs: the command, the heading and any open table."""

    def __init__(self) -> None:
        self._flags = _FreeFlags()
        self._previous_line = ""
        self._meminfo: _MeminfoCopy | None = None
        self._table: _FreeTable | None = None

    def feed(self, number: int, line: str) -> Usage | None:
        """The table that this line completes, if any."""
        heading, self._previous_line = self._previous_line, line
        # Most lines of a long log are none of these, so a cheap test comes before each pattern.
        if "kB" in line and (field := FIELD.search(line)):
            return self._meminfo_field(number, field[1], int(field[2]))
        if "free" in line and (command := _COMMAND.search(line)):
            self._flags = _read_flags(command[1], command[2])
            return None
        if "MemUse" in line and (short := _ONE_LINE.search(line)):
            return self._one_line(number, short[1], short[2])
        if ":" in line or "\uff1a" in line:
            return self._row_of_free(number, line, heading)
        return None

    def finish_table(self) -> Usage | None:
        """Returns the open table of `free`, which ends only where the next one starts, or with the log."""
        if self._table is None:
            return None
        return self._table.usage()

    def _row_of_free(self, number: int, line: str, heading: str) -> Usage | None:
        if memory := self._labelled_row(number, line, heading):
            finished, self._table = self.finish_table(), _FreeTable(memory)
            return finished
        if self._table is not None:
            self._table.add(number, line, si=self._flags.si)
        return None

    def finish_meminfo(self) -> Usage | None:
        """Returns the open copy of /proc/meminfo, which ends only where the next one starts, or with the log."""
        if self._meminfo is None:
            return None
        return self._meminfo.usage()

    def _meminfo_field(self, number: int, name: str, value: int) -> Usage | None:
        finished = None
        if name == "MemTotal":
            finished = self.finish_meminfo()
            self._meminfo = _MeminfoCopy(number, {})
        if self._meminfo is not None:
            self._meminfo.fields.setdefault(name, value)
        return finished

    def _one_line(self, number: int, swap_word: str, word: str) -> Usage:
        used, swap = _read_number(word, si=self._flags.si), _read_number(swap_word, si=self._flags.si)
        unit = self._flags.unit if word.isdecimal() else 1
        return Usage(number, UsageLayout.ONE_LINE, None, used.value, used.step, unit, SwapUse(*swap))

    def _labelled_row(self, number: int, line: str, heading: str) -> Usage | None:
        row = _MEMORY_ROW.search(line)
        if row is None:
            return self._row_in_another_language(number, line, heading)
        if not re.match(r"\s*\d", row[1]) or _TOP_SUMMARY.search(row[1]):
            return None
        return _MemoryRow(number, row[1], heading, self._flags).usage()

    def _row_in_another_language(self, number: int, line: str, heading: str) -> Usage | None:
        """Reads a memory row of any label, if it stands under a heading of words and adds up."""
        row = _ANY_ROW.search(line)
        if row is None or len(heading.split()) < 5 or re.search(r"\s\d+\s", heading):
            return None
        try:
            return _MemoryRow(number, row[1], heading, self._flags).usage()
        except InputError:
            return None  # some other program's numbers


def read_usages(lines: Iterable[str]) -> Iterator[Usage]:
    """Yields the memory in use according to each table of a log. A damaged table is an `InputError`."""
    scanner = _UsageScanner()
    count = 0
    for number, raw in enumerate(lines, 1):
        line = raw.replace("\u00a0", " ").rstrip()
        if not line or len(line) > _LONGEST_LINE:
            continue
        if usage := scanner.feed(number, line):
            count += 1
            if count > _MOST_TABLES:
                raise InputError(f"The log holds over {_MOST_TABLES:,} tables.", "Cut it down.")
            yield usage
    yield from filter(None, (scanner.finish_table(), scanner.finish_meminfo()))
