"""Text from consoles, logs and people: decoding it, and making it safe to show."""

import codecs
import json
import re
from collections.abc import Iterator
from pathlib import Path

from devprof.errors import InputError

MAX_LINE = 65536
_CHUNK_BYTES = 1 << 20

_ESCAPES = re.compile(
    r"\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"  # OSC
    r"|\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]"  # CSI
    r"|\x1b[()][0-9A-B]|\x1b[78=>cDEM]"
)
# Control characters, those that reorder text, and those that XML forbids.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")


def strip_escapes(text: str) -> str:
    """Removes a terminal's escape codes."""
    if "\x1b" not in text:
        return text
    return _ESCAPES.sub("", text)


def printable(text: str) -> str:
    """Defuses control characters and LAVA signals, which would act on whatever shows the text."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")).replace("<LAVA_", "< LAVA_")


def one_line(text: str, limit: int = 2000) -> str:
    """Printable text on one line, of at most `limit` characters."""
    shown = printable(text).replace("\n", " ").replace("\t", " ")
    if len(shown) > limit:
        return shown[: limit - 3] + "..."
    return shown


def without_password(url: str) -> str:
    """A URL that may be shown, even if it was typed with a password."""
    url = re.sub(r"(://[^:/@]*):.*@", r"\1@", url)
    return re.sub(r"(?i)([?&]pass\w*=)[^&]*", r"\1...", url)


def _encoding(start: bytes) -> str:
    """UTF-8, UTF-16 or UTF-32, with a mark or without, as the first four bytes show.

    Not a statistical detector: charset-normalizer and chardet take some clean files for another encoding, silently.
    """
    return json.detect_encoding(start)


def decode_output(data: bytes) -> str:
    """What a board or a tool printed. It never fails: a byte that is not UTF-8 becomes U+FFFD."""
    return data.decode("utf-8", "replace")


def decode(data: bytes, origin: str | Path, errors: str = "strict") -> str:
    """The text of a file that a person saved, in Unicode or Windows-1252, with plain line ends.

    Unless `errors` is "replace", a file that is neither throughout is an InputError, which names it by `origin`.
    """
    encoding = _encoding(data)
    if encoding == "utf-8" and data.decode(encoding, "ignore").isascii():
        encoding = "cp1252"  # no character needs UTF-8, so any byte beyond ASCII stands alone
    try:
        return _plain_line_ends(data.decode(encoding, errors))
    except UnicodeDecodeError as error:
        raise _unreadable(error, origin) from error


def _plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unreadable(error: UnicodeDecodeError, origin: str | Path) -> InputError:
    encoding = "Windows-1252" if error.encoding == "charmap" else error.encoding.upper()
    before = error.object[: error.start].decode(encoding, "replace")
    line = _plain_line_ends(before).count("\n") + 1
    message = (
        f"{origin} is damaged or mixes encodings: it looks like {encoding}, "
        f"but the byte 0x{error.object[error.start]:02X} on line {line} is not."
    )
    return InputError(message, "Retype that character, and save the file as UTF-8.")


def _log_encoding(start: bytes) -> str:
    """A console log may begin with stray NULs, which look like a wide encoding. Its line ends then disagree."""
    encoding = _encoding(start)
    if encoding in _MARKED_ENCODINGS or 2 * start.count("\n".encode(encoding)) > start.count(b"\n"):
        return encoding
    return "utf-8"


def _log_chunks(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            chunk = file.read(_CHUNK_BYTES)
            decoder = codecs.getincrementaldecoder(_log_encoding(chunk))("replace")
            while chunk:
                yield decoder.decode(chunk)
                chunk = file.read(_CHUNK_BYTES)
    except OSError as error:
        raise InputError(f"Cannot read the log {path}: {error.strerror}.", "Check the path.") from error


def log_lines(path: Path) -> Iterator[str]:
    """The lines of a console log of any size, streamed, without escape codes or NULs.

    Damaged bytes become U+FFFD, and a line keeps its last MAX_LINE characters.
    """
    rest = ""
    for chunk in _log_chunks(path):
        text = (rest + chunk).replace("\0", "").replace("\u00a0", " ")
        *lines, rest = re.sub(r"\r+\n?", "\n", strip_escapes(text.rstrip("\r"))).split("\n")
        rest = rest[-MAX_LINE:]
        if text.endswith("\r"):  # a line feed may follow in the next chunk
            rest += "\r"
        for line in lines:
            yield line[-MAX_LINE:]
    yield rest.rstrip("\r")


def slug(name: str) -> str:
    """A safe file name."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:80] or "unnamed"


def natural_key(name: str) -> list[tuple[int, str]]:
    """Sorts `in2` before `in10`."""
    key = []
    for part in re.split(r"(\d{1,18})", name.lower()):
        if part.isdecimal():
            key.append((int(part), ""))
        else:
            key.append((-1, part))
    return key


def listing(names: list[str], most: int = 8) -> str:
    """The first `most` names, and how many more there are."""
    shown = ", ".join(names[:most])
    if len(names) > most:
        return f"{shown} and {len(names) - most} more"
    return shown
