"""Text from consoles, logs and people: decoding it, and making it safe to show."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from devprof.errors import InputError

MAX_LINE = 65536

_ESCAPES = re.compile(
    r"\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"  # OSC
    r"|\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]"  # CSI
    r"|\x1b[()][0-9A-B]|\x1b[78=>cDEM]"
)
# Control characters, those that reorder text, and those that XML forbids.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def strip_escapes(text: str) -> str:
    return _ESCAPES.sub("", text) if "\x1b" in text else text


def printable(text: str) -> str:
    """Defuses control characters and LAVA signals, which would act on whatever shows the text."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")).replace("<LAVA_", "< LAVA_")


def one_line(text: str, limit: int = 2000) -> str:
    shown = printable(text).replace("\n", " ").replace("\t", " ")
    return shown if len(shown) <= limit else shown[: limit - 3] + "..."


def guess_encoding(start: bytes) -> str:
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) // 3 and min(even, odd) < len(start) // 8:
        return "utf-16-le" if odd > even else "utf-16-be"
    return "utf-8"


def decode(data: bytes) -> str:
    """Decodes a file that a person saved, as UTF-8, UTF-16 or Windows-1252, with plain line ends."""
    try:
        text = data.decode(guess_encoding(data[:4096]))
    except UnicodeDecodeError:
        text = data.decode("cp1252", "replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def log_lines(path: Path) -> Iterator[str]:
    """Streams a console log of any size, encoding and line ends, without its escape codes."""
    try:
        with path.open("rb") as file:
            chunk = file.read(1 << 20)
            decoder = codecs.getincrementaldecoder(guess_encoding(chunk[:4096]))("replace")
            rest = ""
            while chunk:
                text = (rest + decoder.decode(chunk)).replace("\0", "").replace("\u00a0", " ")
                whole = text.rstrip("\r")  # a line feed may follow in the next chunk
                *lines, rest = re.sub(r"\r+\n?", "\n", strip_escapes(whole)).split("\n")
                rest = rest[-MAX_LINE:] + text[len(whole) :][:1]
                yield from (line[-MAX_LINE:] for line in lines)
                chunk = file.read(1 << 20)
            yield rest.rstrip("\r")
    except OSError as error:
        raise InputError(f"Cannot read the log {path}: {error.strerror}.", "Check the path.") from error


def slug(name: str) -> str:
    """A safe file name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:80] or "unnamed"


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts `in2` before `in10`."""
    return [(int(part), "") if part.isdecimal() else (-1, part) for part in re.split(r"(\d{1,18})", name.lower())]


def listing(names: list[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")
