"""Where a direct call goes. A function that ends in a tail call leaves no frame, but its caller's call names it."""

import struct

# So many bytes before a return address hold any direct call.
CALL_BYTES = 5


def _signed(value: int, bits: int) -> int:
    sign = 1 << (bits - 1)
    return (value & (sign - 1)) - (value & sign)


def _x86(code: bytes, after: int) -> int | None:
    opcode, distance = struct.unpack("<Bi", code)
    return after + distance if opcode == 0xE8 else None


def _aarch64(code: bytes, after: int) -> int | None:
    (word,) = struct.unpack("<xI", code)
    return after - 4 + 4 * _signed(word, 26) if word >> 26 == 0b100101 else None


def _thumb(code: bytes, after: int) -> int | None:
    high, low = struct.unpack("<xHH", code)
    if high >> 11 != 0b11110 or low >> 14 != 0b11:
        return None
    sign = high >> 10 & 1
    first, second = 1 ^ sign ^ (low >> 13 & 1), 1 ^ sign ^ (low >> 11 & 1)
    distance = 2 * _signed(sign << 23 | first << 22 | second << 21 | (high & 0x3FF) << 11 | low & 0x7FF, 24)
    stays_in_thumb = low & 0x1000
    return (after if stays_in_thumb else after & ~3) + distance


def _arm(code: bytes, after: int) -> int | None:
    if after & 1:
        return _thumb(code, after - 1)
    (word,) = struct.unpack("<xI", code)
    target: int = after + 4 + 4 * _signed(word, 24)
    if word >> 25 == 0b1111101:  # blx, to Thumb code
        return target + 2 * int(word >> 24 & 1)
    return target if word >> 24 & 0xF == 0xB else None


_DECODERS = {"EM_X86_64": _x86, "EM_AARCH64": _aarch64, "EM_ARM": _arm}


def end_of_call(machine: str, return_address: int) -> int:
    """Returns the address at which a call ends. On ARM the low bit of a return address marks Thumb code."""
    return return_address & ~1 if machine == "EM_ARM" else return_address


def called_address(machine: str, code: bytes, return_address: int) -> int | None:
    """Returns the address that a direct call goes to, or None for a call through a pointer.

    `code` is the `CALL_BYTES` before the end of the call.
    """
    if machine not in _DECODERS or len(code) != CALL_BYTES:
        return None
    return _DECODERS[machine](code, return_address)
