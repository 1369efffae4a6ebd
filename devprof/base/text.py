"""Text from consoles, logs and people: decoding it, and making it safe to show."""

import codecs
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from devprof.errors import InputError

MAX_LINE = 65536
_CHUNK_BYTES = 1 << 20
_BATCH_LINES = 256

_ESCAPES = re.compile(
    r"\x1b\][^\x07\x1b\n]{0,2048}(?:\x07|\x1b\\)"  # OSC
    r"|\x1b\[[0-?]{0,64}[ -/]{0,8}[@-~]"  # CSI
    r"|\x1b[()][0-9A-B]|\x1b[78=>cDEM]"
)
# Control characters, those that reorder text, and those that XML forbids.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def strip_escapes(text: str) -> str:
    """Removes a terminal's escape codes."""
    if "\x1b" not in text:
        return text
    return _ESCAPES.sub("", text)


def printable(text: str) -> str:
    """Defuses control characters and LAVA signals, which would act on whatever shows the text."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")).replace("<LAVA_", "< LAVA_")


def one_line(text: str, limit: int = 2000) -> str:
    """Returns printable text on one line, of at most `limit` characters."""
    shown = printable(text).replace("\n", " ").replace("\t", " ")
    if len(shown) > limit:
        return shown[: limit - 3] + "..."
    return shown


def without_password(url: str) -> str:
    """Returns a URL that may be shown, even if it was typed with a password."""
    url = re.sub(r"(://[^:/@]*):.*@", r"\1@", url)
    return re.sub(r"(?i)([?&]pass\w*=)[^&]*", r"\1...", url)


def decode_output(data: bytes) -> str:
    """Decodes what a board or a tool printed. It never fails: a byte that is not UTF-8 becomes U+FFFD."""
    return data.decode("utf-8", "replace")


def decode(data: bytes, origin: str | Path, errors: str = "strict") -> str:
    """Returns the text of a file that a person saved in UTF-8, UTF-16 or UTF-32, with plain line ends.

    Unless `errors` is "replace", any other byte is an InputError, which names the file by `origin`.
    """
    # Not a statistical detector: charset-normalizer and chardet take some clean files for another encoding, silently.
    try:
        return _plain_line_ends(data.decode(json.detect_encoding(data), errors))
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, "replace")
        raise encoding_error(origin, _plain_line_ends(before)) from error


def _plain_line_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def encoding_error(origin: str | Path, before: str) -> InputError:
    """Returns the error for a character that could not be decoded, which follows the text `before`."""
    line = before.count("\n") + 1
    message = f"{origin} has a character on line {line} that is damaged, or in an encoding such as Windows-1252."
    return InputError(message, "Check that character, and save the file as UTF-8.")


def _log_chunks(path: Path) -> Iterator[str]:
    try:
        with path.open("rb") as file:
            chunk = file.read(_CHUNK_BYTES)
            # Only a byte-order mark counts, since a console's stray NULs would look like UTF-16.
            decoder = codecs.getincrementaldecoder(json.detect_encoding(chunk[:4].replace(b"\0", b" ")))("replace")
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


def feeding(lines: Iterable[str], *readers: Callable[[int, list[str]], None]) -> Iterator[str]:
    """Yields the lines, and gives the readers each batch of them with the number of its first.

    A log may be a pipe, which can be read only once. A reader can pass over a whole batch much faster than its lines.
    """
    rest, number = iter(lines), 1
    while batch := list(itertools.islice(rest, _BATCH_LINES)):
        for read in readers:
            read(number, batch)
        yield from batch
        number += len(batch)


def has_any(text: str, keywords: Iterable[str]) -> bool:
    """Says whether any of the keywords is in a text. That is much quicker to tell than whether a pattern matches."""
    return any(map(text.__contains__, keywords))


def slug(name: str) -> str:
    """Returns a safe file name for `name`."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", name).strip("-.")[:80] or "unnamed"


def natural_key(name: str) -> list[tuple[int, str]]:
    """Returns a key that sorts `in2` before `in10`."""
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
