"""The timeline and steady growth, from series whose shape is known."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evidence import analyse, codes_of, sealed

from devprof.analysis.growth.timeline import shown_timeline
from devprof.capture.evidence import Ending
from devprof.capture.names import CodeName, Names
from devprof.model import JobMemory, TimelinePoint


@given(st.lists(st.integers(1, 1 << 40), min_size=1, max_size=30), st.integers(1, 80), st.integers(-5000, 5000))
def test_a_timeline_has_at_most_500_points_and_the_peak(values, repeats, error):
    values = [value + index for index in range(repeats) for value in values]
    points = [TimelinePoint(seconds=at, rss_bytes=v, anonymous_bytes=v, heap_bytes=None) for at, v in enumerate(values)]
    peak = max(1, max(values) + error)
    shown = shown_timeline(points, JobMemory(rss_bytes=peak, anonymous_bytes=max(values)))
    assert len(shown) == min(500, len(values)) and sorted(shown, key=lambda point: point.seconds) == list(shown)
    assert (max(p.rss_bytes for p in shown), max(p.anonymous_bytes for p in shown)) == (peak, max(values))


def test_a_site_grows_across_its_stacks_and_a_stack_that_is_listed_late_is_no_gain():
    """Stacks 1 and 4 are one, in two shards. 2 and 3 are old and level, and the first samples had no room for them."""
    timeline = "clock ns=0\n"
    for second in range(11):
        stack, held = (1, second) if second <= 5 else (2, second - 5)
        timeline += f"point ms={second * 1000} rss=9000000 anon=8000000 heap={7000000 + 4000 * second}\n"
        timeline += f"census ms={second * 1000}\nchanges pid=7 image=1 stacks={3 if stack == 1 else 4}\n"
        timeline += f"site moment=now stack={4 if stack == 2 else 1} bytes={4000 * held} blocks={4 * held} new=0\n"
        if second in (6, 8):
            timeline += f"site moment=now stack={second // 2 - 1} bytes=3000000 blocks=1 new=0\n"
    stacks = """
        profile pid=7 image=1 peak=7040000 mapped=0 shortened=0 overflowed=0
        file id=1 build= path=/bin/net
        stack id=1 kind=0 calls=1:10
        stack id=2 kind=0 calls=1:20
        stack id=3 kind=0 calls=1:20
        stack id=4 kind=0 calls= joins=1 shared=1
        profile-end
    """
    calls = {0x10: CodeName(address=0xF, function="log"), 0x20: CodeName(address=0x1F, function="load")}
    result = analyse(
        timeline=sealed(timeline + "stop ms=10000"),
        stacks=sealed(stacks),
        names=Names(calls={"/bin/net": calls}),
        ending=Ending(pid=7, exit_status=None, signal=15, timed_out=True),
        duration=10,
    )
    (site,) = result.growth.sites
    assert (site.site.function, site.bytes_per_second, site.bytes_each) == ("log", 4000, 1000)
    assert (result.status, result.growth.verdict) == ("ok", "grows") and "stopped" in codes_of(result)


@pytest.mark.parametrize(
    ("rate", "census", "verdict"), [(1000, 1, "grows"), (0, 1, "no-growth"), (1000, 0, "inconclusive")]
)
def test_the_heap_is_followed_by_its_stacks_once_a_child_has_no_hooks(rate, census, verdict):
    timeline = "clock ns=0\n"
    for tick in range(101):
        held = 5000 + rate * tick
        timeline += f"point ms={tick * 100} rss=9000000 anon=8000000{f' heap={held}' if tick < 35 else ''}\n"
        if census and tick % 10 == 0:
            timeline += f"census ms={tick * 100}\nchanges pid=7 image=1 stacks=1\n"
            timeline += f"site moment=now stack=1 bytes={held} blocks={tick} new=0\n"
    stacks = "profile pid=7 image=1 peak=0 mapped=0 shortened=0 overflowed=0\nprofile-end"
    stopped = Ending(pid=7, exit_status=None, signal=15, timed_out=True)
    growth = analyse(
        timeline=sealed(timeline + "stop ms=10000"), stacks=sealed(stacks), ending=stopped, duration=10
    ).growth
    assert growth.verdict == verdict
    assert verdict != "grows" or growth.bytes_per_second == pytest.approx(10 * rate, rel=0.05)


def test_a_slow_reading_that_is_written_after_later_ones_hides_no_growth():
    moments = [*range(0, 10001, 100), 9000]
    points = [f"point ms={ms} rss=9000000 anon=8000000 total={9000000 + 1000 * ms}\n" for ms in moments]
    stopped = Ending(pid=7, exit_status=None, signal=15, timed_out=True)
    result = analyse(timeline=sealed(f"clock ns=0\n{''.join(points)}stop ms=10000"), ending=stopped, duration=10)
    assert result.growth.verdict == "grows"
