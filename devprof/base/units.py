"""Sizes as people write and read them."""

import re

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
    whole, _, decimals = match[1].partition(".")
    denominator: int = 10 ** len(decimals)
    return int(whole + decimals) * unit_bytes(match[2]) // denominator


def size(count: float | None, *, signed: bool = False) -> str:
    """Formats a count of bytes in binary units, to three or four digits."""
    if count is None:
        return "unknown"
    return _sign(count, plus=signed) + _magnitude(abs(count))


def _sign(count: float, *, plus: bool) -> str:
    if count < 0:
        return "-"
    if plus and count:
        return "+"
    return ""


def _magnitude(amount: float) -> str:
    for unit, scale in (("GiB", GIB), ("MiB", MIB), ("KiB", KIB)):
        value = amount / scale
        if value >= 10:
            return f"{value:.1f} {unit}"
        if value >= 1:
            return f"{value:.2f} {unit}"
    return f"{amount:.0f} B"


def exact(count: int | None) -> str:
    """Formats a count of bytes to the byte."""
    if count is None:
        return "unknown"
    return f"{count:,} B"


def duration(seconds: float | None) -> str:
    """Formats a time in seconds, milliseconds or microseconds."""
    if seconds is None:
        return "unknown"
    if seconds >= 1:
        return f"{seconds:.1f} s"
    if seconds >= 1e-3:
        return f"{seconds * 1e3:.2f} ms"
    return f"{seconds * 1e6:.0f} µs"


def plural(count: int, noun: str) -> str:
    """Formats a count with its noun, as in `2 passes`."""
    if count == 1:
        return f"{count:,} {noun}"
    if noun.endswith("s"):
        return f"{count:,} {noun}es"
    return f"{count:,} {noun}s"


def long_duration(seconds: float) -> str:
    """Formats a time roughly, in the largest unit of which there are two or more."""
    for unit, length in (("years", 365 * 86400), ("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {unit}"
    return f"{seconds:.0f} s"


def parse_percent(text: str) -> float | None:
    """Returns the share that a text such as `5%` stands for, or None if it is no percentage."""
    match = re.fullmatch(r"\s*(\d{1,6}(?:\.\d{1,6})?)\s*%\s*", text)
    return float(match[1]) / 100 if match else None
