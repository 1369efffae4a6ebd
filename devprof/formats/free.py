"""Finds the tables of `free` and /proc/meminfo in a log, in any layout and language.

Translations change every word but no column's place, so a table is known by its arithmetic.
"""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from devprof.errors import InputError
from devprof.formats.meminfo import FIELD

_NUMBER = r"\d{1,18}(?:[.,]\d{1,3})?(?:[KMGT]i?B?|B)?"
_MEMORY_LABEL = (
    r"(?:Mem\.?|Speicher|Memoria|Memória|Pamięć|Minne|Пам\.?|Память|BNhớ|内存|記憶體|메모리|Geheugen|"
    r"Bellek)\s*[:\uff1a]"
)
_MEMORY_ROW = re.compile(rf"(?<![\w.]){_MEMORY_LABEL}(.*)")
_ANY_ROW = re.compile(rf"[^\W\d][^\s:\uff1a]{{0,20}}\s?[:\uff1a]((?:\s+{_NUMBER}){{5,7}})\s*$")
_ONE_LINE = re.compile(rf"SwapUse\s+{_NUMBER}\s+CachUse\s+{_NUMBER}\s+MemUse\s+({_NUMBER})\s+MemFree\s+{_NUMBER}")
_COMMAND = re.compile(
    r"(?:[#$>%\]]|^\+?)\s*(?:sudo |LANG=\S+ |LC_ALL=\S+ |/\S*/|(busybox|toybox) "
    r")*free((?:\s+-[-\w]+(?:\s+\d+)?)*)\s*(?:[;|>&].*)?$"
)
_FLAG_UNITS = {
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


class Table(NamedTuple):
    """`values` are in the table's own unit, rounded to `step`. `unit` is in bytes, if the log shows it."""

    line: int
    layout: str
    total: float | None
    used: float
    step: float
    unit: float | None
    measure: str
    knows_cache: bool = True


def _value(word: str, si: bool) -> tuple[float, float]:
    """A number and its rounding step; in bytes if it has a suffix."""
    match = re.fullmatch(r"(\d+)(?:[.,](\d+))?([KMGT]?)(i?)B?", word)
    assert match
    scale = (1000 if si and not match[4] else 1024) ** " KMGT".index(match[3] or " ")
    return float(f"{match[1]}.{match[2] or 0}") * scale, scale / 10 ** len(match[2] or "")


def _command_unit(options: str) -> tuple[float | None, bool]:
    long, short = re.findall(r"--(\w+)", options), "".join(re.findall(r"(?<![-\w])-(\w+)", options))
    si = not {"si", "kilo", "mega", "giga"}.isdisjoint(long)
    powers = [_FLAG_UNITS[flag] for flag in (*short, *long) if flag in _FLAG_UNITS]
    return ((1000 if si else 1024) ** powers[-1] if powers else None), si


def _classify(number: int, row: str, header: str, command: str | None) -> Table:
    words = row.split()
    if not 5 <= len(words) <= 7 or not all(re.fullmatch(_NUMBER, word) for word in words):
        raise InputError(
            f"Line {number}: this row of `free` is damaged, or its columns run together: {row.strip()[:100]}",
            "Mend or delete the table.",
        )
    unit, si = _command_unit(command or "")
    human = any(word[-1] in "KMGTiB" for word in words)
    if not human and any(not word.isdecimal() for word in words):
        raise InputError(
            f"Line {number}: `free` prints no fractions without a unit: {row.strip()[:100]}",
            "Mend or delete the table.",
        )
    values, steps = zip(*(_value(word, si) for word in words), strict=True)
    total, used, free, shared, fifth = values[:5]
    slack = sum(steps) if human else 3

    def adds_up(*parts: float) -> bool:
        return bool(abs(total - sum(parts)) <= slack)

    if len(values) == 5 and adds_up(used, free):
        unit = unit or (1 if header.startswith("\t") or "\t\ttotal" in header else None)
        return Table(
            number,
            "without cache",
            total,
            used - fifth,
            max(steps[1], steps[4]),
            1 if human else unit,
            "used less buffers",
            False,
        )
    modern = len(values) == 7 or (len(values) == 6 and (adds_up(used, free, fifth) or adds_up(used, values[5])))
    old = len(values) == 6 and adds_up(used, free)
    if old and modern and re.search(r"buffers\s+cached|buff/cache", header):
        modern = "buff/cache" in header
        old = not modern
    if old == modern or (len(values) == 7 and not (adds_up(used, free, fifth, values[5]) or adds_up(used, values[6]))):
        problem = "fits two layouts, and its heading does not say which" if old else "does not add up, so it is damaged"
        raise InputError(
            f"Line {number}: this row of `free` {problem}: {row.strip()[:100]}", "Mend or delete the table."
        )
    unit = 1 if human else unit
    if old:
        return Table(
            number,
            "with buffers and cached",
            total,
            used - fifth - values[5] + shared,
            slack if human else 1,
            unit,
            "used less buffers and cache, plus shared",
        )
    if values[-1] == 0:  # BusyBox, on a kernel without MemAvailable
        return Table(number, "with buff/cache", total, used + shared, steps[1], unit, "used plus shared")
    return Table(number, "with available", total, total - values[-1], steps[-1], unit, "total less available")


def _from_meminfo(number: int, fields: dict[str, int]) -> Table:
    if missing := [
        name for name in ("MemFree", "Buffers", "Cached") if name not in fields and "MemAvailable" not in fields
    ]:
        raise InputError(f"Line {number}: this copy of /proc/meminfo lacks {missing[0]}.", "Mend or delete it.")
    total = fields["MemTotal"]
    if "MemAvailable" in fields:
        return Table(number, "meminfo", total, total - fields["MemAvailable"], 1, 1024, "MemTotal less MemAvailable")
    used = total - fields["MemFree"] - fields["Buffers"] - fields["Cached"] + fields.get("Shmem", 0)
    return Table(
        number,
        "meminfo without MemAvailable",
        total,
        used,
        1,
        1024,
        "MemTotal less free, buffers and cache, plus Shmem",
    )


def read_tables(lines: Iterable[str]) -> Iterator[Table]:
    command, previous, count = None, "", 0
    meminfo: tuple[int, dict[str, int]] | None = None
    for number, raw in enumerate(lines, 1):
        line, table = raw.replace("\u00a0", " ").rstrip(), None
        if not line or len(line) > 1000:
            continue
        if "kB" in line and (field := FIELD.search(line)):
            if field[1] == "MemTotal":
                table, meminfo = meminfo and _from_meminfo(*meminfo), (number, {})
            if meminfo:
                meminfo[1].setdefault(field[1], int(field[2]))
        elif "free" in line and (typed := _COMMAND.search(line)):
            command = typed[2] + " -b" * (typed[1] == "toybox" and not typed[2])
        elif "MemUse" in line and (short := _ONE_LINE.search(line)):
            unit, si = _command_unit(command or "")
            used, step = _value(short[1], si)
            table = Table(number, "on one line", None, used, step, unit if short[1].isdecimal() else 1, "MemUse")
        elif ":" in line or "\uff1a" in line:
            row = _MEMORY_ROW.search(line)
            # Not the summary line of top, which has words between its numbers.
            if row and re.match(r"\s*\d", row[1]) and not re.search(r"\d\w? +(total|used|free)\b", row[1]):
                table = _classify(number, row[1], previous, command)
            elif (
                not row
                and (row := _ANY_ROW.search(line))
                and len(previous.split()) >= 5
                and not re.search(r"\s\d+\s", previous)
            ):
                try:
                    table = _classify(number, row[1], previous, command)
                except InputError:
                    table = None  # some other program's numbers
        previous = line
        if table:
            count += 1
            if count > _MOST_TABLES:
                raise InputError(f"The log holds over {_MOST_TABLES:,} tables.", "Cut it down.")
            yield table
    if meminfo:
        yield _from_meminfo(*meminfo)
