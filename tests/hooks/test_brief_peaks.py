"""A process runs on while the monitor reads it, on a made-up /proc. Its peak counts once, however they meet."""

import ctypes
import itertools
import mmap
import os
import re
import shutil
import subprocess

import pytest
from support.programs import MIB

pytestmark = pytest.mark.compiler

PAGES_IN_MIB = MIB // mmap.PAGESIZE
# Above the kernel's largest pid, so that no real process is meant.
PARENT, CHILD = 5_000_001, 5_000_002
PARENT_MIB, PEAK_MIB = 20, 16
# The child's life: the MiB that it has, and that it has filled so far. With None it is a zombie.
LIFE = ((1, 1), (13, 13), (PEAK_MIB, PEAK_MIB), (9, PEAK_MIB), (8, PEAK_MIB), (None, PEAK_MIB))
IN_ORDER = list(itertools.combinations_with_replacement(LIFE, 4))


def write(path, text):
    path.unlink(missing_ok=True)  # ext4 waits for the disk as it replaces a file's text
    path.write_text(text)


def write_stat(folder, parent, mib, filled, name="stat"):
    """With the name status.stat, it takes the place of the stat as the status is read."""
    fields = dict.fromkeys(range(4, 53), 0)
    fields |= {4: parent, 10: filled * PAGES_IN_MIB, 20: 1, 23: int(mib is not None), 24: (mib or 0) * PAGES_IN_MIB}
    write(folder / name, f"{folder.name} (a) R {' '.join(map(str, fields.values()))}\n")


def write_status(folder, mib, filled):
    figures = {} if mib is None else {"VmHWM": filled << 10, "VmRSS": (mib << 10) + 4, "RssAnon": (mib << 10) + 4}
    write(folder / "status", "".join(f"{key}: {kib} kB\n" for key, kib in figures.items()))


def write_smaps(folder, mib):
    lines = [f"{key}: {((mib or 0) << 10) + 4} kB\n" for key in ("Rss", "Pss", "Anonymous")]
    write(folder / "smaps", "" if mib is None else "".join(["0-10000000 rw-p 00000000 00:00 0\n", *lines]))


def read_child(agent, folder, at_stat, at_status, at_smaps, afterwards):
    """Takes a reading, given the child's states as its stat, its status, its smaps and its stat again are read."""
    write_stat(folder, PARENT, *at_stat)
    write_status(folder, *at_status)
    write_stat(folder, PARENT, *at_status, "status.stat")
    agent.sample_processes((ctypes.c_long * 512)())
    write_smaps(folder, at_smaps[0])
    write_stat(folder, PARENT, *afterwards)
    agent.count_peaks()


def records_of(agent, folder):
    with (folder / "records").open("w") as records:
        agent.write_peaks(records.fileno())
    return (folder / "records").read_text()


def read_job(agent, proc, readings):
    parent, child = proc / str(PARENT), proc / str(CHILD)
    parent.mkdir()
    write_stat(parent, os.getpid(), PARENT_MIB, PARENT_MIB)
    write_status(parent, PARENT_MIB, PARENT_MIB)
    write_smaps(parent, PARENT_MIB)
    agent.sample_processes((ctypes.c_long * 512)())
    agent.count_peaks()
    child.mkdir()
    for reading in readings:
        read_child(agent, child, *reading)


def peaks_in(records):
    """Returns the best estimate of the job's peak in MiB, and the most that it can be."""
    moments = re.findall(r" total moment=\w+ least=\d+ likely=(\d+) most=(\d+)", records)
    return tuple(max(map(int, figures)) / MIB for figures in zip(*moments, strict=True))


@pytest.mark.parametrize(
    "meetings",
    [
        # Only its parent's count of faults tells of a child that is a zombie from the start.
        [[states] for states in IN_ORDER if states[0] != LIFE[-1]],
        [[[LIFE[0]] * 4, states] for states in IN_ORDER],
        [[(a, a, b, b), (c, c, d, d)] for a, b, c, d in IN_ORDER if a != LIFE[-1]],
    ],
    ids=["met for the first time", "met before", "met twice"],
)
def test_a_childs_peak_comes_on_top_of_its_parent_wherever_a_reading_meets_it(agent_library, tmp_path, meetings):
    wrong, truth = [], PARENT_MIB + PEAK_MIB
    for number, readings in enumerate(meetings):
        (proc := tmp_path / f"proc-{number}").mkdir()
        agent = ctypes.CDLL(shutil.copy(agent_library, proc))
        agent.start_monitor(bytes(proc))
        read_job(agent, proc, [*readings, [LIFE[-1]] * 4])
        likely, most = peaks_in(records_of(agent, proc))
        if likely > truth + 0.5 or most < truth - 0.5:
            wrong.append(f"{readings}: likely {likely:.1f}, at most {most:.1f}")
    assert not wrong, "\n".join([f"{len(wrong)} readings:", *wrong])


def test_pages_of_files_that_a_spoilt_reading_has_missed_are_in_the_bounds(agent, tmp_path):
    read_job(agent, tmp_path, [[LIFE[0]] * 4])
    write(tmp_path / f"{CHILD}/status", "VmHWM: 9220 kB\nVmRSS: 9220 kB\nRssAnon: 1028 kB\n")
    agent.sample_processes((ctypes.c_long * 512)())
    write_stat(tmp_path / str(CHILD), PARENT, None, 1)
    agent.count_peaks()
    assert peaks_in(records_of(agent, tmp_path))[1] == pytest.approx(PARENT_MIB + 9, abs=0.5)


def test_what_a_child_fills_between_its_stat_and_its_status_is_in_the_bounds(agent, tmp_path):
    read_job(agent, tmp_path, [[LIFE[0]] * 4])
    write_stat(tmp_path / str(CHILD), PARENT, 13, 13)
    write_status(tmp_path / str(CHILD), PEAK_MIB, PEAK_MIB)
    write_stat(tmp_path / str(CHILD), PARENT, PEAK_MIB, PEAK_MIB, "status.stat")
    agent.sample_processes((ctypes.c_long * 512)())
    agent.count_peaks_in_a_hurry()
    read_child(agent, tmp_path / str(CHILD), *[(0, PEAK_MIB)] * 4)
    assert peaks_in(records_of(agent, tmp_path))[1] == pytest.approx(PARENT_MIB + PEAK_MIB, abs=0.5)


def write_counters(proc, **pages):
    counters = {"nr_free_pages": 9000, "pgalloc_normal": 1, "pgfree": 1} | pages
    write(proc / "vmstat", "".join(f"{name} {count}\n" for name, count in counters.items()))


def test_what_the_kernel_gains_meanwhile_takes_nothing_off_a_brief_peak_of_rss(agent, tmp_path):
    write(tmp_path / "loadavg", "0 0 0 2/9 0\n")
    write_counters(tmp_path)
    read_job(agent, tmp_path, [[LIFE[0]] * 4])
    agent.attribution_update()
    write_counters(tmp_path, pgalloc_normal=3 * PAGES_IN_MIB)
    agent.attribution_update()
    read_child(agent, tmp_path / str(CHILD), *[(0, PEAK_MIB)] * 4)
    records = records_of(agent, tmp_path)
    assert peaks_in(records) == pytest.approx([PARENT_MIB + PEAK_MIB] * 2, abs=0.5)
    assert int(re.findall(r" moment=most .* beyond=(\d+)", records)[0]) == pytest.approx(3 * MIB, abs=MIB / 8)


def test_a_memfd_that_becomes_pinned_pages_during_a_reading_counts_once(agent, tmp_path):
    with open(os.memfd_create("frame"), "wb") as memfd:
        os.posix_fallocate(memfd.fileno(), 0, 4 * MIB)
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[memfd.fileno()]) as holder:
            folder = tmp_path / str(holder.pid)
            (folder / "fd" / str(memfd.fileno())).mkdir(parents=True)
            write_stat(folder, os.getpid(), 0, 0)
            write_status(folder, 0, 0)
            write_smaps(folder, 0)
            write(folder / "smaps", (folder / "smaps").read_text() + "10000000-10001000 rw-s 0 00:0b 9 /dmabuf:\n")
            (tmp_path / "2").mkdir()  # a kernel thread, which shows that no other program is hidden
            write(tmp_path / "2/stat", f"2 (kthreadd) S 0 0 0 0 0 {0x200000}\n")
            write(tmp_path / "loadavg", "0 0 0 2/9 0\n")
            write_counters(tmp_path)
            agent.sample_processes((ctypes.c_long * 512)())
            agent.attribution_update()
            write_counters(tmp_path, pgalloc_normal=4 * PAGES_IN_MIB, nr_inactive_anon=4 * PAGES_IN_MIB)
            agent.count_peaks()
    shares = re.findall(r" share moment=most pool=\S+ least=\d+ likely=\d+ most=(\d+)", records_of(agent, tmp_path))
    assert sum(map(int, shares)) == pytest.approx(4 * MIB, abs=MIB / 8)
