"""Checks against the kernels of four boards that the margin which devprof promises is really there."""

from collections.abc import Iterator

from support.boards import virtual_board
from support.filling import COMPILERS, Filler, Way

from benchmarks.common import Row, Setting

_MEASURED_KIB = 30_000
_RUNS = 20


def _survival(name: str, filler: Filler, promise: int, way: Way, heap_kib: int = 0) -> Row:
    survived = filler.survivals(promise, _RUNS, way, heap_kib)
    detail = f"{survived} of {_RUNS}, at {promise:,} KiB"
    return Row(f"{name}: runs that survive", survived / _RUNS, detail, at_least=1)


def _on_one_board(board: str, filler: Filler, whole_kib: int) -> Iterator[Row]:
    promises = {way: filler.promise(_MEASURED_KIB, way) for way in Way}
    for way, promise in promises.items():
        yield (survival := _survival(f"{board}, {way}", filler, promise, way))
        if way is not Way.HEAP:
            yield _survival(f"{board}, heap and then {way}", filler, promises[Way.HEAP], way, _MEASURED_KIB)
        truth = filler.truth(promise if survival.ratio else _MEASURED_KIB, whole_kib, way)
        detail = f"{promise:,} KiB promised, {truth:,} KiB survived"
        # One margin holds for every way to take it. Pipes get the least, since they cannot lie in CMA.
        most = 0.1 if way is Way.PIPES else None
        yield Row(f"{board}, {way}: shortfall, to memory", (truth - promise) / whole_kib, detail, at_most=most)


def promised_margin(setting: Setting) -> Iterator[Row]:
    """Yields how many runs survive the promised margin, and how far the promise falls short of the truth.

    Each promise comes from one measured run, which fills the heap, pipes or a memfd. The margin is then taken in the
    same way, and that of the heap also in the two others. Those runs, and those that find the truth, are unprofiled.
    """
    for mebibytes in (128, 256):
        for kind in COMPILERS:
            with virtual_board(setting.folder, kind, f"{mebibytes}MiB") as board:
                filler = Filler(board, kind, setting.folder)
                yield from _on_one_board(f"{kind}, {mebibytes} MiB", filler, mebibytes * 1024)
