"""Checks against the kernels of four boards that the margin which devprof promises is really there."""

from collections.abc import Iterator

from support.boards import virtual_board
from support.filling import COMPILERS, Filler

from benchmarks.common import Row, Setting

_MEASURED_KIB = 30_000
_RUNS = 20


def promised_margin(setting: Setting) -> Iterator[Row]:
    """Yields how many runs survive the promised margin, and how far the promise falls short of the truth.

    The promise comes from one measured run. The runs that take it, and those that find the truth, are unprofiled.
    """
    for mebibytes in (128, 256):
        for kind in COMPILERS:
            name, whole = f"{kind}, {mebibytes} MiB", mebibytes * 1024
            with virtual_board(setting.folder, kind, f"{mebibytes}MiB") as board:
                filler = Filler(board, kind, setting.folder)
                promise = filler.promise(_MEASURED_KIB)
                survived = filler.survivals(promise, _RUNS)
                detail = f"{survived} of {_RUNS}, at {promise:,} KiB"
                yield Row(f"{name}: runs that survive the margin", survived / _RUNS, detail, at_least=1)
                truth = filler.truth(promise if survived else _MEASURED_KIB, whole)
            detail = f"{promise:,} KiB promised, {truth:,} KiB survived"
            yield Row(f"{name}: promise's shortfall, to memory", (truth - promise) / whole, detail, at_most=0.1)
