"""Judges the whole of what a process holds at the checkpoints of a leak test, whether or not a site explains it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devprof.analysis.growth.repeats import Checkpoint, Gain
from devprof.base.units import KIB, size
from devprof.capture.leak_records import HoldingsRecord
from devprof.model.growth import Resource
from devprof.model.verdicts import Figure

# A process that gains less with each repeat may only be settling into its allocator's free space.
_LEAST_PROCESS_GAIN = 4 * KIB
# The heap may end this much higher, as when a thread has not yet freed a block.
_HEAP_NOISE = KIB
# One step of this size is an allocator's or a stack's own.
_PROCESS_NOISE = 256 * KIB
# The board's `Shmem` lags by each core's pending count, and has devprof's own files in it.
_SHMEM_NOISE = 256 * KIB
# Fewer new files than this may be any program's.
_FEWEST_FILES = 6
# A thread or a child is still counted for a moment after it has ended.
_STILL_ENDING = 2
# The least that the kernel keeps for one of each, in bytes.
_LEAST_COST: dict[Resource, int] = {"descriptors": 128, "threads": 8 * KIB, "children": KIB, "ram-files": 512}


class Check(NamedTuple):
    """What the process gains with each repeat, to be held against 0: bytes, or the number of a `resource`.

    With `overlaps_sites`, the sites that grow are a part of it.
    """

    gain: Figure
    resource: Resource | None = None
    overlaps_sites: bool = False

    @property
    def bytes_each(self) -> float:
        return self.gain.least * (_LEAST_COST[self.resource] if self.resource else 1)


def _gain(checkpoints: Sequence[Checkpoint], values: Sequence[int | None]) -> Gain | None:
    known = [value for value in values if value is not None]
    return Gain.of(checkpoints, known) if len(known) == len(checkpoints) else None


def _figure(gain: Gain, *, leaks: bool, may_leak: bool, doubt: str) -> Figure:
    if leaks:
        return Figure.exact(gain.each)
    return Figure.unknown(doubt) if may_leak else Figure.exact(0)


def _tracked(checkpoints: Sequence[Checkpoint]) -> Check:
    gain = Gain.of(checkpoints, [checkpoint.tracked_bytes for checkpoint in checkpoints])
    doubt = f"the heap and the mappings rose by {size(gain.late)} in the last half of the repeats"
    figure = _figure(gain, leaks=gain.always_rises, may_leak=gain.late > _HEAP_NOISE, doubt=doubt)
    return Check(figure, overlaps_sites=True)


def _gain_in_use(checkpoints: Sequence[Checkpoint], sizes: Sequence[int | None]) -> Gain | None:
    """Returns the gain of the sizes without the memory that malloc keeps unused, which wanders by megabytes."""
    unused = [checkpoint.holdings.free_heap if checkpoint.holdings else None for checkpoint in checkpoints]
    in_use = [None if one is None or free is None else one - free for one, free in zip(sizes, unused, strict=True)]
    whole, gain = _gain(checkpoints, sizes), _gain(checkpoints, in_use)
    if whole is None or gain is None:
        return whole
    # Unused memory need not be resident, and an arena keeps its addresses when it gives some back.
    return gain._replace(late=min(gain.late, whole.late))


def _is_growth(gain: Gain) -> bool:
    return gain.is_steady and min(gain.rates) >= _LEAST_PROCESS_GAIN


def _pages(checkpoints: Sequence[Checkpoint]) -> Check:
    """Checks the kernel's count of the process. Only addresses show a leak, since a buffer may fill bit by bit."""
    resident = _gain_in_use(checkpoints, [checkpoint.record.resident for checkpoint in checkpoints])
    virtual = _gain_in_use(checkpoints, [checkpoint.record.virtual for checkpoint in checkpoints])
    if resident is None or virtual is None:
        return Check(Figure.unknown("the kernel's figures for the process could not be read"))
    if _is_growth(virtual):
        return Check(Figure.exact(round((resident if _is_growth(resident) else virtual).each)), overlaps_sites=True)
    for name, gain in (("resident memory", resident), ("address space", virtual)):
        if _is_growth(gain) or gain.late > _PROCESS_NOISE:
            return Check(Figure.unknown(f"the process's {name} rose by {size(gain.whole)}, and may go on rising"))
    return Check(Figure.exact(0))


def _count(resource: Resource, gain: Gain | None, noise: int) -> Check:
    if gain is None:
        return Check(Figure.unknown(f"the process's {resource} could not be counted"))
    doubt = f"the process's {resource} rose by {gain.late} in the last half of the repeats"
    leaks = gain.is_steady and gain.whole > 2 * noise
    return Check(_figure(gain, leaks=leaks, may_leak=gain.late > noise, doubt=doubt), resource)


def _ram_files(gain: Gain | None) -> Check:
    """Checks the board's files in RAM. They are the process's own if their number follows the repeats exactly."""
    if gain is None:
        return Check(Figure.unknown("the files in RAM could not be counted"))
    rises = gain.is_steady and gain.whole >= _FEWEST_FILES
    doubt = f"the board gained {gain.whole} files in RAM, which may be another program's"
    return Check(_figure(gain, leaks=rises and len(set(gain.rates)) == 1, may_leak=rises, doubt=doubt), "ram-files")


def _open_ram_files(gain: Gain | None) -> Check:
    """Checks the bytes of the memfds and other files in RAM that the process has open."""
    if gain is None:
        return Check(Figure.unknown("the process's open files could not be read"))
    doubt = f"open files in RAM rose by {size(gain.late)} in the last half of the repeats"
    figure = _figure(gain, leaks=gain.always_rises, may_leak=gain.late > 0, doubt=doubt)
    return Check(figure, overlaps_sites=True)


def _without_own_writes(holdings: Sequence[HoldingsRecord]) -> Iterator[int | None]:
    """Yields the board's `Shmem` at each checkpoint in bytes, less what writing the earlier ones added."""
    own = 0
    for one in holdings:
        if one.shmem_before is None or one.shmem_after is None:
            yield None
        else:
            yield one.shmem_before - own
            own += one.shmem_after - one.shmem_before


def _shared_memory(gain: Gain | None, outside_gain: int) -> Check:
    """Checks the board's `Shmem`. It is the process's own as far as the job's total outside RSS rose too."""
    if gain is None:
        return Check(Figure.unknown("the board's shared memory could not be read"))
    rises = gain.is_steady and gain.whole > _SHMEM_NOISE
    doubt = f"shared memory and files in RAM rose by {size(gain.whole)}, which may be another program's"
    figure = _figure(gain, leaks=rises and outside_gain >= gain.whole / 2, may_leak=rises, doubt=doubt)
    return Check(figure, overlaps_sites=True)


def checks_of(checkpoints: Sequence[Checkpoint], outside_gain: int, *, emulated: bool) -> Iterator[Check]:
    """Yields each check of one kind of work.

    `outside_gain` is the bytes by which the repeats raised the job's total outside RSS. If `emulated`, the kernel's
    count of pages is qemu-user's.
    """
    yield _tracked(checkpoints)
    if not emulated:
        yield _pages(checkpoints)
    holdings = [checkpoint.holdings for checkpoint in checkpoints if checkpoint.holdings]
    if len(holdings) < len(checkpoints):
        yield Check(Figure.unknown("the hooks did not record descriptors, threads and files in RAM"))
        return
    yield _count("descriptors", _gain(checkpoints, [one.descriptors for one in holdings]), 0)
    yield _count("threads", _gain(checkpoints, [one.threads for one in holdings]), _STILL_ENDING)
    if children := _gain(checkpoints, [one.children for one in holdings]):  # many kernels do not list them
        yield _count("children", children, _STILL_ENDING)
    yield _open_ram_files(_gain(checkpoints, [one.open_ram_file_bytes for one in holdings]))
    yield _ram_files(_gain(checkpoints, [one.ram_files for one in holdings]))
    yield _shared_memory(_gain(checkpoints, list(_without_own_writes(holdings))), outside_gain)
