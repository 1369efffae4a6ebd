"""The agent's frames: '#', the escaped body and its CRC-32, '#'."""

import re
import zlib

_CONTROL = re.compile(rb"[\x00-\x1f\x7f]")
_ESCAPED = re.compile(rb"=(.)", re.DOTALL)
_KERNEL_STAMP = re.compile(rb"\[ *\d+\.\d+\]")
_PRINTABLE = re.compile(rb"[ -~\t\r\x1b]*")
_LARGEST = 80_000


def encode(body: bytes) -> bytes:
    data = body + zlib.crc32(body).to_bytes(4, "little")
    for special in b"=#\r\n":
        data = data.replace(bytes([special]), bytes([ord("="), special ^ 0x40]))
    # Short frames are the ones that could reach a shell, where control characters act.
    if len(body) < 64:
        data = _CONTROL.sub(lambda match: bytes([ord("="), match[0][0] ^ 0x40]), data)
    return b"#" + data + b"#"


class Decoder:
    """Splits a stream into sound frames and whatever else was on the line."""

    def __init__(self) -> None:
        self._pending = b""

    def feed(self, data: bytes) -> tuple[list[bytes], bytes]:
        *parts, self._pending = (self._pending + data).split(b"#")
        frames, other = [], b""
        for part in filter(None, parts):
            body = _ESCAPED.sub(lambda match: bytes([match[1][0] ^ 0x40]), part)
            if len(body) >= 7 and zlib.crc32(body[:-4]) == int.from_bytes(body[-4:], "little"):
                frames.append(body[:-4])
            else:
                other += part + b"#"
        # No frame holds a line end, so all up to the last one is console text.
        end = len(self._pending) if len(self._pending) > _LARGEST else self._pending.rfind(b"\n") + 1
        other, self._pending = other + self._pending[:end], self._pending[end:]
        return frames, other


def console_lines(other: bytes) -> list[bytes]:
    """The lines of plain text in what was no sound frame. The rest may be a damaged frame, with a user's data in it."""
    lines = []
    for line in other.split(b"\n")[:-1]:
        if stamp := _KERNEL_STAMP.search(line):
            lines.append(line[stamp.start() :] + b"\n")
        elif _PRINTABLE.fullmatch(line):
            lines.append(line + b"\n")
    return lines
