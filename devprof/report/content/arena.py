"""The picture of a shrunk copy's arena: where each slot lies, from the first layer to the last."""

from devprof.base.units import size
from devprof.model import ArenaSlot, Shrink
from devprof.report.document.charts import ArenaPicture, Patch
from devprof.report.document.prose import plain

# In percent of the picture. A thinner one would vanish under its own outline.
_THINNEST_SLOT = 1.2
_TEXT_ROWS = 8
_MOST_TEXT_COLUMNS = 90
_SYMBOLS = {"activation": "#", "scratch": "+"}


def _shown_slots(shrink: Shrink) -> list[ArenaSlot]:
    """Returns the slots to draw. Scratch that is a layer's own input or output would only hide that."""
    return [slot for slot in shrink.arena if slot.kind == "activation" or not slot.shares]


def _extent(shrink: Shrink) -> tuple[int, int]:
    """Returns the number of steps, and the arena's bytes."""
    steps = max(len(shrink.layers), *(slot.last_step + 1 for slot in shrink.arena))
    return steps, max(slot.offset + slot.bytes for slot in shrink.arena) or 1


def picture(shrink: Shrink | None) -> ArenaPicture | None:
    """Returns the arena as a page draws it, or None if there is none."""
    if shrink is None or not shrink.arena or not shrink.layers:
        return None
    steps, total = _extent(shrink)
    patches = []
    for slot in _shown_slots(shrink):
        height = max(_THINNEST_SLOT, 100 * slot.bytes / total)
        tip = f"{slot.name}: {size(slot.bytes)} at {slot.offset:,}, steps {slot.first_step} to {slot.last_step}"
        patch = Patch(
            x=round(100 * slot.first_step / steps, 2),
            y=round(max(0, 100 - 100 * slot.offset / total - height), 2),
            width=round(100 * (slot.last_step - slot.first_step + 1) / steps, 2),
            height=round(height, 2),
            kind=slot.kind,
            tip=plain(tip),
        )
        patches.append(patch)
    return ArenaPicture(patches, size(total), plain(shrink.layers[0], 60), plain(shrink.layers[-1], 60))


def lines(shrink: Shrink | None) -> list[str]:
    """Draws the arena in characters. Each stands for the middle of its cell, or in the lowest row for offset 0."""
    if shrink is None or not shrink.arena:
        return []
    steps, total = _extent(shrink)
    columns = min(_MOST_TEXT_COLUMNS, 2 * steps)
    grid = [["."] * columns for _ in range(_TEXT_ROWS)]
    middles = [0, *((2 * row + 1) * total // (2 * _TEXT_ROWS) for row in range(1, _TEXT_ROWS))]
    for slot in _shown_slots(shrink):
        for row, offset in enumerate(middles):
            if slot.offset <= offset < slot.offset + slot.bytes:
                start, end = slot.first_step * columns // steps, (slot.last_step + 1) * columns // steps
                grid[row][start:end] = _SYMBOLS[slot.kind] * (end - start)
    labels = ["0 B", *[""] * (_TEXT_ROWS - 2), size(total)]
    bottom_up = [f"{label:>10}  {''.join(cells)}" for label, cells in zip(labels, grid, strict=True)]
    return [*reversed(bottom_up), f"{'':>10}  from the first layer to the last; # activations, + scratch, . free"]
