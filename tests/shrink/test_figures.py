"""The figures that `shrink` reports, and the saving that it demands of a model's settings."""

import pytest

from devprof.engines.shrinking import saves_memory, shrink_figures
from devprof.model import JobMemory, Result, ShrinkFigures

MIB = 1 << 20


def measured(rss, total=None, swap=0, complete=True):
    sizes = {"rss_bytes": rss * MIB, "total_bytes": total and total * MIB, "swap_bytes": swap * MIB}
    return Result(job=JobMemory(**sizes, complete=complete))


def test_a_lower_bound_is_reported_only_for_the_original():
    whole, cut_short = measured(8, 9), measured(8, 9, complete=False)
    figures = ShrinkFigures(rss_bytes=8 * MIB, total_bytes=9 * MIB)
    assert shrink_figures(whole, None, before=False) == shrink_figures(cut_short, None, before=True) == figures
    assert shrink_figures(cut_short, None, before=False) == ShrinkFigures()


@pytest.mark.parametrize(
    ("after", "saves"),
    [
        (measured(40, 41), True),
        (measured(40), True),
        (measured(50, 51), False),
        (measured(40, 90), False),
        (measured(40, swap=20), False),
        (measured(40, 41, complete=False), False),
        (Result(), False),
    ],
)
def test_memory_that_moved_elsewhere_or_was_not_seen_is_no_saving(after, saves):
    assert saves_memory(measured(50, 51), after) is saves
