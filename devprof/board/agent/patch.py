"""Describes a file by the blocks that a board already has, and compresses the rest."""

import lzma
import struct
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from devprof.target.arch import ARM, abi_of

_LITERAL = 0xFFFFFFFF
_SEGMENT_BYTES = 1 << 20
# LZMA's lc, lp and pb. Code does better with the first; arrays of floats and packed weights with the second.
_MODELS = ((2, 1, 1), (0, 2, 2))

# The rolling sum and the CRC of each block of the board's file.
Sums = list[tuple[int, int]]


def block_size(file_bytes: int) -> int:
    return 1024 if file_bytes < 1 << 19 else 4096 if file_bytes < 1 << 23 else 16384


def _matches(data: bytes, sums: Sums, block: int) -> Iterator[tuple[int, int]]:
    """Offsets in `data`, in order and apart, at which a block of the old file stands, with its offset there."""
    if not sums or len(data) < block:
        return
    import numpy as np

    old = {crc: index * block for index, (_, crc) in reversed(list(enumerate(sums)))}
    wanted = np.array([rolling for rolling, _ in sums], np.uint32)
    free_from = 0
    for base in range(0, len(data) - block + 1, _SEGMENT_BYTES):
        values = np.frombuffer(b"\0" + data[base : base + _SEGMENT_BYTES + block - 1], np.uint8)
        totals = np.cumsum(values, dtype=np.uint32)
        running = np.cumsum(totals, dtype=np.uint32)
        weighted = running[block:] - running[:-block] - totals[:-block] * np.uint32(block)
        rolling = weighted << 16 | (totals[block:] - totals[:-block]) & 0xFFFF
        for at in (np.flatnonzero(np.isin(rolling, wanted)) + base).tolist():
            if at >= free_from and (source := old.get(zlib.crc32(data[at : at + block]))) is not None:
                yield at, source
                free_from = at + block


def _steps(data: bytes, sums: Sums, block: int) -> Iterator[bytes]:
    at = 0
    for start, source in [*_matches(data, sums, block), (len(data), None)]:
        for offset in range(at, start, _SEGMENT_BYTES):
            part = data[offset : min(start, offset + _SEGMENT_BYTES)]
            yield struct.pack("<II", _LITERAL, len(part)) + part
        if source is not None:
            yield struct.pack("<II", source, block)
        at = start + block


def _compressed(segment: bytes, thumb: bool) -> bytes:
    def attempt(model: tuple[int, int, int]) -> bytes:
        lc, lp, pb = model
        settings = {"id": lzma.FILTER_LZMA1, "lc": lc, "lp": lp, "pb": pb, "dict_size": max(4096, len(segment))}
        packed = lzma.compress(segment, lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_ARMTHUMB}] * thumb + [settings])
        return struct.pack("<III", thumb << 8 | (pb * 5 + lp) * 9 + lc, len(packed), len(segment)) + packed

    with ThreadPoolExecutor() as pool:
        return min(pool.map(attempt, _MODELS), key=len)


def make_patch(data: bytes, sums: Sums, block: int) -> bytes:
    """The same arguments give the same patch, which is what lets an upload resume."""
    segments = [bytearray()]
    for step in _steps(data, sums, block):
        if len(segments[-1]) >= _SEGMENT_BYTES:
            segments.append(bytearray())
        segments[-1] += step
    abi = abi_of(data[:40])
    return b"".join(_compressed(bytes(segment), abi is not None and abi.isa == ARM) for segment in segments if segment)
