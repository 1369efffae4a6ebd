"""Holds devprof's figures for driver_buffers against what that program is known to take."""

import re
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from devprof import api
from devprof.model import JobMemory, Result
from support.drivers import DriverBoard
from support.generated.boards import AARCH64_DRIVERS, ARMV7_DRIVERS, BoardType
from support.generated.buffers import WAYS, Mode, Source, Way
from support.generated.trials import in_mib, summary_of
from support.programs import MIB

BOARDS = (ARMV7_DRIVERS, AARCH64_DRIVERS)
ALLOWED_BYTES = MIB
ALLOWED_RATE_ERROR = 0.1
_LEAK_BYTES_PER_SECOND = 5 * MIB
# Growth is judged only with a duration. A queue of V4L2 has room for 31 steps of a leak, which take longer than this.
_LEAK_SECONDS, LEAK_MIB = 5, 30
_HEAP_MIB = 24


class Use(StrEnum):
    """What the program does with its buffers, as its options."""

    STEADY = "--seconds=0.3"
    SHARED = "--seconds=0.3 --shared"
    BESIDE_HEAP = f"--seconds=0.3 --heap={_HEAP_MIB}"
    SPIKE = "--seconds=0.3 --release=20"
    LEAK = "--seconds=0 --leak"


_MODES = {
    Use.STEADY: tuple(Mode),
    Use.SHARED: (Mode.DMABUF_MAPPED, Mode.DMABUF_SENT),
    Use.BESIDE_HEAP: (Mode.TOUCHED,),
    Use.SPIKE: (Mode.HANDLE, Mode.TOUCHED_FREED),
    Use.LEAK: (Mode.HANDLE, Mode.TOUCHED, Mode.DMABUF),
}


class Case(NamedTuple):
    """One run of the program."""

    way: Way
    use: Use = Use.STEADY
    as_root: bool = True
    mib: int = 32

    @property
    def arguments(self) -> list[str]:
        return [*self.way, str(self.mib), *self.use.split()]

    @property
    def buffer_bytes(self) -> int:
        return self.mib * MIB if self.way.has_pages else 0

    @property
    def held_bytes(self) -> int:
        return self.buffer_bytes + (_HEAP_MIB * MIB if self.use is Use.BESIDE_HEAP else 0)

    def __str__(self) -> str:
        return "-".join([*self.way, self.use.name.lower(), "root" if self.as_root else "user"])


def cases_for(board: BoardType) -> list[Case]:
    """Returns every way that the board has, held steadily, and some for each other use, as root and not."""
    return [
        Case(way, use, as_root, LEAK_MIB if use is Use.LEAK else 32)
        for way in WAYS
        for use, modes in _MODES.items()
        for as_root in (True, False)
        if way.source in board.sources and way.mode in modes and (way.has_pages or use is Use.STEADY)
    ]


def driver_bytes(job: JobMemory) -> int:
    """Returns all that a result gives as drivers', in RSS or outside it."""
    return job.driver_rss_bytes + sum(part.bytes for part in job.outside_rss if part.kind == "drivers")


def _is_drivers_alone(way: Way) -> bool:
    """Says whether the pages have no other right name, as pinned pages and those of an open memfd have."""
    if way.source is Source.UDMABUF:
        return not way.keeps_device_open
    return way.source is not Source.IO_URING


class Outcome(NamedTuple):
    """A case's result, and the total in bytes of the same program when it holds nothing."""

    case: Case
    result: Result
    empty_bytes: int

    @property
    def total_error(self) -> float:
        """The bytes by which the total is too high."""
        total = self.result.job and self.result.job.total_bytes
        return float("inf") if total is None else total - self.empty_bytes - self.case.held_bytes

    @property
    def rate_error(self) -> float:
        """The share by which the rate of a leak is off."""
        growth = self.result.growth
        if not growth or growth.verdict != "grows":
            return float("inf")
        rates = (growth.bytes_per_second, growth.resident_bytes_per_second)
        return max(abs((rate or 0) / _LEAK_BYTES_PER_SECOND - 1) for rate in rates)

    def _wrong_names(self, job: JobMemory) -> list[str]:
        way, size, faults = self.case.way, self.case.buffer_bytes, []
        least = size - ALLOWED_BYTES if _is_drivers_alone(way) else 0
        if not least <= driver_bytes(job) <= size + ALLOWED_BYTES:
            faults.append(f"{in_mib(driver_bytes(job))} is given as drivers', for {in_mib(size)}")
        in_cma = size if way.source is Source.CMA else 0
        if job.cma_bytes is not None and abs(job.cma_bytes - in_cma) > ALLOWED_BYTES:
            faults.append(f"{in_mib(job.cma_bytes)} is given as CMA, for {in_mib(in_cma)}")
        return faults

    @property
    def faults(self) -> list[str]:
        """A sentence for each thing that is wrong."""
        result = self.result
        if not (result.ran_to_end and result.job and result.fit):
            return [f"it was not measured: {summary_of(result)}"]
        faults = self._wrong_names(result.job)
        if abs(self.total_error) > ALLOWED_BYTES:
            faults.append(f"the total is off by {in_mib(self.total_error)}")
        if self.case.use is Use.LEAK and self.rate_error > ALLOWED_RATE_ERROR:
            faults.append(f"the leak of 5 MiB/s is given as {result.growth}")
        if result.fit.verdict != ("does-not-fit" if self.case.held_bytes else "fits"):
            faults.append(f"the verdict is wrong: {summary_of(result)}")
        return faults


class Table:
    """Runs cases on one board. Each run's folder is left in `runs`."""

    def __init__(self, board: DriverBoard, runs: Path) -> None:
        self._board, self._runs = board, runs
        self._empty: dict[tuple[Use, bool], int] = {}

    def measure(self, case: Case, budget: int | None = None) -> Result:
        duration = _LEAK_SECONDS if case.use is Use.LEAK else None
        request = api.make_request(self._board.program, arguments=case.arguments, budget=budget, duration=duration)
        target = self._board.logins.target(as_root=case.as_root)
        (result,) = api.flash_and_measure(request, target, out=self.folder_of(case)).results
        return result

    def folder_of(self, case: Case) -> Path:
        return self._runs / f"{case}-{case.mib}"

    def _empty_bytes(self, case: Case) -> int:
        use = Use.SHARED if case.use is Use.SHARED else Use.STEADY
        if (use, case.as_root) not in self._empty:
            result = self.measure(case._replace(use=use, mib=0))
            assert result.job and result.job.total_bytes, summary_of(result)
            self._empty[use, case.as_root] = result.job.total_bytes
        return self._empty[use, case.as_root]

    def try_case(self, case: Case, budget: int | None = None) -> Outcome:
        """Measures a case. By default its budget is 2 MiB too small, or 2 MiB too large if it holds nothing."""
        empty = self._empty_bytes(case)
        if case.use is Use.LEAK:
            result = self.measure(case, budget or empty + _LEAK_SECONDS * _LEAK_BYTES_PER_SECOND - 3 * MIB)
            leaked = re.search(r"leaked (\d+)", result.run.output if result.run else "")
            return Outcome(case._replace(mib=int(leaked[1])) if leaked else case, result, empty)
        budget = budget or empty + (case.held_bytes - 2 * MIB if case.held_bytes else 2 * MIB)
        return Outcome(case, self.measure(case, budget), empty)
