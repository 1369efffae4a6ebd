"""Chooses the bands that give the lowest peak of live bytes for a few more instructions."""

import bisect
import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from devprof.base.units import KIB
from devprof.engines.blueoil.shrink.planning.bands import Band, make_band, why_not_in_bands
from devprof.engines.blueoil.shrink.planning.costs import added_instructions, instructions
from devprof.engines.blueoil.shrink.planning.outline import Outline
from devprof.engines.blueoil.shrink.planning.slots import Changes, SlotMaker
from devprof.engines.simulation.arena.planner import live_bytes

# The share of an inference's estimated instructions that a plan may add.
BUDGET = 0.035
# With their halo, 18 and 38 rows fill the tiles of a binary convolution.
_ROWS = (256, 192, 128, 96, 80, 64, 48, 38, 32, 24, 20, 18, 16, 12, 8, 6, 4, 2, 1)
_MOST_LAYERS = 12
# Each layer in a band makes the patch longer, so it counts as this share of an inference when plans are compared.
_COST_OF_A_LAYER = 0.002


def is_worth_it(smaller: int, larger: int) -> bool:
    """Whether an arena is so much smaller than another that a longer patch pays."""
    return smaller * 1.05 + 4 * KIB < larger


class _Option(NamedTuple):
    """A band, the most bytes that are alive in it, and the share of an inference that it adds."""

    band: Band
    peak: int
    cost: float


class _Target:
    """The bytes that are alive on one target without bands, and those with one, all times a `weight`."""

    def __init__(self, outline: Outline, changes: Changes, weight: float) -> None:
        self._weight = weight
        self.outline, self._changes, self._config = outline, changes, changes.config(outline)
        self._slots = SlotMaker(outline, changes).slots()
        self._bytes = {slot.name: slot.bytes for slot in self._slots}
        self._instructions = max(1, instructions(outline, outline.config))
        self.live = defaultdict(int, {step: int(weight * live) for step, live in live_bytes(self._slots).items()})

    def held_whole(self, first: int, last: int) -> int:
        """Returns the bytes of the whole tensors that are alive all through a band."""
        earlier = sum(slot.bytes for slot in self._slots if slot.first < first <= slot.last)
        return int(self._weight * (earlier + self._bytes.get(self.outline.operations[last].name, 0)))

    def held_in_rows(self, band: Band) -> int:
        live = live_bytes(SlotMaker(self.outline, self._changes).slots_inside(band))
        return int(self._weight * max(live.values(), default=0))

    def cost(self, band: Band) -> float:
        return added_instructions(self.outline, self._config, band) / self._instructions


class BandSearch:
    """Finds the bands for all targets, which share one source and so have the same."""

    def __init__(self, outlines: Sequence[Outline], changes: Changes, budget: float = BUDGET) -> None:
        alone = [1] * len(outlines)
        if len(outlines) > 1:  # each is held against the best for it alone, or the largest would decide for all
            alone = [max(1, BandSearch([outline], changes, budget).lowest_peak) for outline in outlines]
        self._targets = [_Target(one, changes, min(alone) / peak) for one, peak in zip(outlines, alone, strict=True)]
        self._operations, self._changes, self._budget = outlines[0].operations, changes, budget
        steps = range(len(self._operations))
        self._live = [max(target.live[step] for target in self._targets) for step in steps]
        self._obstacles = [self._obstacle(step) for step in steps]
        # No choice of bands gets below this.
        self._floor = max((self._live[step] for step in steps if self._obstacles[step]), default=0)

    def _obstacle(self, step: int) -> str | None:
        layers = [(operation.name, operation.inputs) for operation in self._operations[step : step + 1]]
        for outline in (target.outline for target in self._targets):
            if [(operation.name, operation.inputs) for operation in outline.operations[step : step + 1]] != layers:
                return "the targets differ in it"
            if reason := why_not_in_bands(outline, outline.operations[step], self._changes.moved):
                return reason
        return None

    def why_none(self) -> str:
        """Returns the reason why bands do not lower the peak."""
        step = self._live.index(max(self._live))
        if reason := self._obstacles[step]:
            return f"the peak is at {self._operations[step].name}, and {reason}"
        return f"the arena would be little smaller, for up to {BUDGET:.1%} more instructions"

    def _runs(self) -> Iterator[tuple[int, int]]:
        """Yields the first and last step of each run of layers that could be a band."""
        for first in range(len(self._operations)):
            for last in range(first, min(first + _MOST_LAYERS, len(self._operations))):
                follows = all(target.outline.operations[last].follows_directly for target in self._targets)
                if self._obstacles[last] or (last > first and not follows):
                    break
                if not self._may_spoil_its_input(first, last):
                    yield first, last

    def _may_spoil_its_input(self, first: int, last: int) -> bool:
        """Whether a band would write the caller's output while it reads the input, which may be the same array."""
        return (
            self._changes.writes_to_caller
            and last == len(self._operations) - 1
            and any(operation.has_other_tensors for operation in self._operations[first:])
        )

    def _options(self, first: int, last: int) -> Iterator[_Option]:
        """Yields the bands of a run of layers that lower its peak, from the tallest down."""
        lowest = max(self._live[first : last + 1])
        whole = [target.held_whole(first, last) for target in self._targets]
        height = self._targets[0].outline.outputs[self._operations[last].name].height
        for rows in (rows for rows in _ROWS if rows < height):
            if lowest <= max(self._floor, 1.02 * max(whole)):
                return
            band, *others = (make_band(target.outline, first, last, rows) for target in self._targets)
            if band is None or any(other != band for other in others):
                continue
            cost = max(target.cost(band) for target in self._targets)
            if cost > 3 * self._budget:  # lower bands cost more, but for a little that tiles may save
                return
            if cost <= self._budget:
                peak = max(held + target.held_in_rows(band) for held, target in zip(whole, self._targets, strict=True))
                lowest = min(lowest, peak)
                yield _Option(band, peak, cost)

    @functools.cached_property
    def _ending_at(self) -> dict[int, list[_Option]]:
        """The bands worth weighing, by their last step.

        The fullest steps come first. The lowest peak that one of them can get to is a floor for the rest.
        """
        found: dict[int, list[_Option]] = defaultdict(list)
        runs, seen = list(self._runs()), dict[tuple[int, int], list[_Option]]()
        for step in sorted(range(len(self._live)), key=lambda step: -self._live[step]):
            if self._live[step] <= self._floor:
                break
            around = [(first, last) for first, last in runs if first <= step <= last]
            for first, last in around:
                if (first, last) not in seen:
                    seen[first, last] = list(self._options(first, last))
                    found[last] += seen[first, last]
            peaks = (option.peak for run in around for option in seen[run])
            self._floor = max(self._floor, min([self._live[step], *peaks]))
        return found

    def _cheapest(self, peak: int) -> tuple[_Option, ...] | None:
        """Returns the cheapest bands within the budget with which no step has more live bytes, or None."""
        best: dict[int, tuple[float, tuple[_Option, ...]]] = {-1: (0, ())}
        for step, live in enumerate(self._live):
            ways = [best[step - 1]] if live <= peak and step - 1 in best else []
            for option in self._ending_at[step]:
                if option.peak <= peak and (before := best.get(option.band.first - 1)):
                    cost = option.cost + _COST_OF_A_LAYER * len(option.band.layers)
                    ways.append((before[0] + cost, (*before[1], option)))
            ways = [way for way in ways if sum(option.cost for option in way[1]) <= self._budget]
            if ways:
                best[step] = min(ways, key=lambda way: way[0])
        return best[len(self._live) - 1][1] if len(self._live) - 1 in best else None

    @functools.cached_property
    def _peaks(self) -> list[int]:
        return sorted({*self._live, *(option.peak for options in self._ending_at.values() for option in options)})

    @functools.cached_property
    def lowest_peak(self) -> int:
        return self._peaks[bisect.bisect_left(self._peaks, True, key=lambda peak: self._cheapest(peak) is not None)]

    def bands(self) -> tuple[Band, ...]:
        near_enough = max(peak for peak in self._peaks if not is_worth_it(self.lowest_peak, peak))
        return tuple(option.band for option in self._cheapest(near_enough) or ())
