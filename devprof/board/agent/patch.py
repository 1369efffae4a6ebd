"""Describes a file by the blocks that a board already has, and compresses the rest."""

import itertools
import lzma
import os
import struct
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import IO

from devprof.target.arch import ARM, abi_of

_LITERAL = 0xFFFFFFFF
_SEGMENT_BYTES = 1 << 20
# LZMA's lc, lp and pb. Code does better with the first; arrays of floats and packed weights with the second.
_MODELS = ((2, 1, 1), (0, 2, 2))

# What the agent gives for each block of one of the board's files: its rolling sum and its CRC.
BLOCK_SUMS = struct.Struct("<II")


def block_size(file_bytes: int) -> int:
    if file_bytes < 1 << 19:
        return 1024
    if file_bytes < 1 << 23:
        return 4096
    return 16384


def read_at(file: IO[bytes], offset: int, length: int) -> bytes:
    return os.pread(file.fileno(), length, offset)


def _matches(file: IO[bytes], size: int, sums: bytes, block: int) -> Iterator[tuple[int, int]]:
    """Yields each offset in `file` at which a block of the old file stands, with its offset there.

    They come in order, and do not overlap.
    """
    if not sums or size < block:
        return
    import numpy as np

    wanted, crcs = np.frombuffer(sums, "<u4").reshape(-1, 2).T
    known_crcs, first_blocks = np.unique(crcs, return_index=True)
    free_from = 0
    for base in range(0, size - block + 1, _SEGMENT_BYTES):
        data = read_at(file, base, _SEGMENT_BYTES + block - 1)
        totals = np.cumsum(np.frombuffer(b"\0" + data, np.uint8), dtype=np.uint32)
        running = np.cumsum(totals, dtype=np.uint32)
        weighted = running[block:] - running[:-block] - totals[:-block] * np.uint32(block)
        rolling = weighted << 16 | (totals[block:] - totals[:-block]) & 0xFFFF
        for at in np.flatnonzero(np.isin(rolling, wanted)).tolist():
            if base + at < free_from:
                continue
            crc = zlib.crc32(data[at : at + block])
            index = known_crcs.searchsorted(np.uint32(crc))
            if index < len(known_crcs) and known_crcs[index] == crc:
                yield base + at, int(first_blocks[index]) * block
                free_from = base + at + block


def _steps(file: IO[bytes], size: int, sums: bytes, block: int) -> Iterator[bytes]:
    """Yields the steps of a patch. Each copies a block from the old file, or holds bytes of its own."""
    at = 0
    for start, source in itertools.chain(_matches(file, size, sums, block), [(size, None)]):
        for offset in range(at, start, _SEGMENT_BYTES):
            part = read_at(file, offset, min(start - offset, _SEGMENT_BYTES))
            yield struct.pack("<II", _LITERAL, len(part)) + part
        if source is not None:
            yield struct.pack("<II", source, block)
        at = start + block


def _compressed(segment: bytes, *, thumb: bool) -> bytes:
    def attempt(model: tuple[int, int, int]) -> bytes:
        lc, lp, pb = model
        filters = [{"id": lzma.FILTER_LZMA1, "lc": lc, "lp": lp, "pb": pb, "dict_size": max(4096, len(segment))}]
        properties = (pb * 5 + lp) * 9 + lc
        if thumb:
            filters.insert(0, {"id": lzma.FILTER_ARMTHUMB})
            properties |= 1 << 8
        packed = lzma.compress(segment, lzma.FORMAT_RAW, filters=filters)
        return struct.pack("<III", properties, len(packed), len(segment)) + packed

    with ThreadPoolExecutor() as pool:
        return min(pool.map(attempt, _MODELS), key=len)


def write_patch(file: IO[bytes], size: int, sums: bytes, block: int, patch: IO[bytes]) -> None:
    """Writes a compressed patch that makes `file` from the blocks that have these `sums`.

    The same arguments give the same patch, which is what lets an upload resume.
    """
    abi = abi_of(read_at(file, 0, 40))
    thumb = abi is not None and abi.isa == ARM
    segment = bytearray()
    for step in _steps(file, size, sums, block):
        segment += step
        if len(segment) >= _SEGMENT_BYTES:
            patch.write(_compressed(bytes(segment), thumb=thumb))
            segment.clear()
    if segment:
        patch.write(_compressed(bytes(segment), thumb=thumb))
    patch.flush()
