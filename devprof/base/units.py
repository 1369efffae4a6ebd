"""Sizes as people write and read them."""

import re
from fractions import Fraction

from devprof.errors import InputError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30

# MB is 2^20 bytes here, as it is in the announcement, in /proc and on a board's data sheet.
_SCALES = {"": 1, "k": KIB, "m": MIB, "g": GIB, "t": 1 << 40}


def round_up(count: int, step: int) -> int:
    return -(-count // step) * step


def unit_bytes(unit: str) -> int:
    """The bytes in one B, K, KB, KiB, M, ..., all of them binary."""
    match = re.fullmatch(r"(?:([kmgt])i?)?(?:b|bytes?)?", unit.strip().lower())
    if not match:
        raise InputError(f"{unit!r} is not a unit of size.", "Use B, KiB, MiB or GiB.")
    return _SCALES[match[1] or ""]


def parse_size(text: str | int) -> int:
    """Reads `4096`, `64MiB` or `1.5 G` as bytes."""
    match = re.fullmatch(r"\s*([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-zA-Z]*)\s*", str(text))
    if not match or ("." in match[1] and unit_bytes(match[2]) == 1):
        raise InputError(f"{text!r} is not a size.", "Write a number and a unit, such as 64MiB or 1.5GiB.")
    return int(Fraction(match[1]) * unit_bytes(match[2]))


def size(count: float | None, *, signed: bool = False) -> str:
    """A size in binary units, to three or four digits."""
    if count is None:
        return "unknown"
    sign = "-" if count < 0 else "+" if signed and count else ""
    amount = abs(count)
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        if amount >= scale:
            value = amount / scale
            return f"{sign}{value:.{2 if value < 10 else 1}f} {unit}"
    return f"{sign}{amount:.0f} B"


def exact(count: int | None) -> str:
    """A size to the byte."""
    return "unknown" if count is None else f"{count:,} B"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "unknown"
    if seconds >= 1:
        return f"{seconds:.1f} s"
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def plural(count: int, noun: str) -> str:
    ending = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
