"""Holds devprof's figures against every way in which a program can hold the buffers of real drivers."""

from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from support.driver_table import ALLOWED_BYTES, ALLOWED_RATE_ERROR, BOARDS, Outcome, Table, Use, cases_for
from support.drivers import board_with_drivers
from support.generated.boards import BoardType
from support.generated.trials import in_mib

from benchmarks.common import Row, Setting


def _try_on_one_board(board: BoardType, setting: Setting) -> list[Outcome]:
    (folder := setting.folder / f"{board.name}-table").mkdir()
    outcomes = []
    with board_with_drivers(board, folder) as booted:
        table = Table(booted, setting.keep / board.name if setting.keep else folder)
        for case in cases_for(board):
            outcomes.append(outcome := table.try_case(case))
            if outcome.faults:
                print(f"{board.name}, {case}", *outcome.faults, sep="\n    ", flush=True)
    return outcomes


def _rows(name: str, outcomes: list[Outcome]) -> Iterator[Row]:
    worst = max(outcomes, key=lambda outcome: abs(outcome.total_error))
    detail = f"{in_mib(worst.total_error)}, {worst.case}"
    yield Row(f"{name}: the total's worst error, to 1 MiB", abs(worst.total_error) / ALLOWED_BYTES, detail, at_most=1)
    leaks = [outcome for outcome in outcomes if outcome.case.use is Use.LEAK]
    worst = max(leaks, key=lambda outcome: outcome.rate_error)
    yield Row("  the worst error of a leak's rate", worst.rate_error, str(worst.case), at_most=ALLOWED_RATE_ERROR)
    wrong = sum(bool(outcome.faults) for outcome in outcomes)
    yield Row("  cases with any fault", wrong / len(outcomes), f"{wrong} of {len(outcomes)}", at_most=0)


def held_buffers(setting: Setting) -> Iterator[Row]:
    """Yields the worst errors on each board. Each case that has a fault is printed as it ends."""
    with ProcessPoolExecutor(setting.boards) as pool:
        for board, outcomes in zip(BOARDS, pool.map(_try_on_one_board, BOARDS, [setting] * len(BOARDS)), strict=True):
            yield from _rows(board.name, outcomes)
