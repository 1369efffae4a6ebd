"""A valid log of a known growth gives that growth, in every layout and unit."""

import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from devprof import api

pytestmark = pytest.mark.slow

KIB, MIB = 1 << 10, 1 << 20
HEADING = "total used free shared"


class Memory(NamedTuple):
    """A machine at one moment, in the log's unit. `used` is without buffers and cache."""

    total: int
    used: int
    cached: int
    buffers: int = 9
    shared: int = 5

    @property
    def free(self):
        return self.total - self.used - self.buffers - self.cached

    @property
    def available(self):
        return self.total - self.used - 7


def table(heading, *values):
    return f"{heading}\nMem: {' '.join(map(str, values))}\nSwap: 0 0 0\n"


def with_cached(m):
    return table(f"{HEADING} buffers cached", m.total, m.total - m.free, m.free, m.shared, m.buffers, m.cached)


def modern(m, used, available):
    return table(f"{HEADING} buff/cache available", m.total, used, m.free, m.shared, m.buffers + m.cached, available)


def wide(m):
    heading = f"{HEADING} buffers cache available"
    return table(heading, m.total, m.used, m.free, m.shared, m.buffers, m.cached, m.available)


def old_meminfo(m):
    return f"MemTotal: {m.total} kB\nMemFree: {m.free} kB\nBuffers: {m.buffers} kB\nCached: {m.cached} kB\n"


FREE = {
    "procps 3.3.9": with_cached,
    "procps 3.3.17": lambda m: modern(m, m.used, m.available),
    "procps 4": lambda m: modern(m, m.total - m.available, m.available),
    "wide": wide,
    "no available": lambda m: modern(m, m.used, 0),
    "translated": lambda m: modern(m, m.used, m.available).replace("Mem:", "Muisti:"),
    "one line": lambda m: f"SwapUse 0 CachUse {m.cached} MemUse {m.used} MemFree {m.free}\n",
}
MEMINFO = {"old": old_meminfo, "new": lambda m: old_meminfo(m) + f"MemAvailable: {m.available} kB\n"}
UNITS = {"-b": 1, "-k": KIB, "-m": MIB, "--kilo": 1000, "--mega": 1000**2}


class History(NamedTuple):
    """Memory that gains `growth` MiB from one snapshot to the next, `spacing` runs later, while the cache wanders."""

    total: int
    start: int
    growth: int
    spacing: int
    caches: list[int]

    def snapshots(self, unit):
        scale = MIB // unit
        for index, cached in enumerate(self.caches):
            yield Memory(self.total * scale, (self.start + self.growth * index) * scale, cached * scale)

    def read(self, log, **options):
        runs = self.spacing * (len(self.caches) - 1)
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "log")).write_text(log)
            leak = api.leak_from_log(path, runs, **options).results[0].leak
        assert leak.runs == runs
        return leak

    def check(self, log, unit_bytes, **options):
        leak = self.read(log, **options)
        expected = self.growth * (MIB // unit_bytes) * unit_bytes / self.spacing
        assert leak.bytes_per_run == pytest.approx(expected, abs=0.501)
        assert leak.verdict == ("leak" if self.growth > 0 else "no-leak")


HISTORIES = st.builds(
    History,
    total=st.integers(2000, 60_000),
    start=st.integers(200, 400),
    growth=st.just(0) | st.integers(2, 100) | st.integers(-20, -1),
    spacing=st.integers(1, 30),
    caches=st.lists(st.integers(20, 700), min_size=2, max_size=8),
)


@pytest.mark.parametrize("layout", FREE)
@pytest.mark.parametrize("flag", UNITS)
@settings(max_examples=15)
@given(history=HISTORIES)
def test_free_with_its_command(layout, flag, history):
    log = "".join(f"$ free {flag}\n{FREE[layout](memory)}done\n" for memory in history.snapshots(UNITS[flag]))
    history.check(log, UNITS[flag])


@pytest.mark.parametrize("layout", FREE)
@settings(max_examples=25)
@given(history=HISTORIES, unit=st.sampled_from([(1, "B"), (KIB, "KiB"), (MIB, "MiB"), (KIB, None)]))
def test_free_with_its_unit_given_or_assumed(layout, history, unit):
    unit_bytes, name = unit
    history.check("".join(map(FREE[layout], history.snapshots(unit_bytes))), unit_bytes, unit=name)


@pytest.mark.parametrize("layout", MEMINFO)
@settings(max_examples=25)
@given(history=HISTORIES, unit=st.sampled_from([None, "MiB"]))
def test_meminfo_names_its_own_unit(layout, history, unit):
    history.check("".join(map(MEMINFO[layout], history.snapshots(KIB))), KIB, unit=unit)


@settings(max_examples=25)
@given(history=HISTORIES)
def test_free_with_suffixes(history):
    def human(m):
        values = (m.total, m.used, m.free, m.shared, m.buffers + m.cached, m.available)
        return table(f"{HEADING} buff/cache available", *(f"{value}Mi" for value in values))

    history.check("".join(map(human, history.snapshots(MIB))), MIB)


@settings(max_examples=25)
@given(history=HISTORIES, command=st.sampled_from(["", "$ toybox free\n"]))
def test_toybox_counts_bytes_and_cannot_tell_a_leak_from_the_cache(history, command):
    def toybox(m):
        return command + table(f"\t\t{HEADING} buffers", m.total, m.used, m.total - m.used, m.shared, m.buffers)

    leak = history.read("".join(map(toybox, history.snapshots(1))))
    assert leak.bytes_per_run == pytest.approx(history.growth * MIB / history.spacing, abs=0.501)
    assert leak.verdict == ("inconclusive" if history.growth > 0 else "no-leak")
