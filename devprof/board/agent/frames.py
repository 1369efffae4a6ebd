"""The agent's frames: '#', the escaped body and its CRC-32, '#'."""

import re
import zlib

_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_ESCAPED = re.compile(rb"=(.)", re.DOTALL)
_UNESCAPED = {bytes([byte]): bytes([byte ^ 0x40]) for byte in range(256)}
_KERNEL_STAMP = re.compile(rb"\[ *\d+\.\d+\]")
_PRINTABLE = re.compile(rb"[ -~\t\r\x1b]*")
_LARGEST = 80_000


def _escape(byte: int) -> bytes:
    return bytes([ord("="), byte ^ 0x40])


def encode(body: bytes) -> bytes:
    data = body + zlib.crc32(body).to_bytes(4, "little")
    for special in b"=#\r\n":
        data = data.replace(bytes([special]), _escape(special))
    # Short frames are the ones that could reach a shell, where control characters act.
    if len(body) < 64:
        data = _CONTROL.sub(lambda match: _escape(match[0][0]), data)
    return b"#" + data + b"#"


def _valid_body(part: bytes) -> bytes | None:
    """Returns the body of what stood between two '#'; None if it is no frame, or a damaged one."""
    pieces = _ESCAPED.split(part)
    pieces[1::2] = map(_UNESCAPED.__getitem__, pieces[1::2])
    data = b"".join(pieces)
    body, checksum = data[:-4], data[-4:]
    if len(body) >= 3 and zlib.crc32(body) == int.from_bytes(checksum, "little"):
        return body
    return None


class Decoder:
    """Splits a stream into valid frames and whatever else was on the line."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> tuple[list[bytes], bytes]:
        """The bodies of the frames that `data` completes, and the bytes that are now known to be none."""
        *parts, self._pending = (self._pending + data).split(b"#")
        frames, other = [], b""
        for part in filter(None, parts):
            if body := _valid_body(part):
                frames.append(body)
            else:
                other += part + b"#"
        return frames, other + self._take_console_text()

    def _take_console_text(self) -> bytes:
        """Removes and returns the pending bytes up to the last line end, which no frame can hold."""
        end = self._pending.rfind(b"\n") + 1
        if len(self._pending) > _LARGEST:
            end = len(self._pending)
        text, self._pending = self._pending[:end], self._pending[end:]
        return text


def console_lines(other: bytes) -> list[bytes]:
    """Returns the lines of plain text among the bytes that were no valid frame.

    The rest may be a damaged frame, with a user's data in it.
    """
    lines = []
    for line in other.split(b"\n")[:-1]:
        if stamp := _KERNEL_STAMP.search(line):
            lines.append(line[stamp.start() :] + b"\n")
        elif _PRINTABLE.fullmatch(line):
            lines.append(line + b"\n")
    return lines
