"""A child without hooks runs on while the monitor reads it, on a made-up /proc. Its peak counts, however they meet."""

import ctypes
import itertools
import mmap
import os
import re
import shutil

import pytest
from support.programs import MIB

pytestmark = pytest.mark.compiler

PAGES_IN_MIB = MIB // mmap.PAGESIZE
# Above the kernel's largest pid, so that no real process is meant.
PARENT, CHILD = 5_000_001, 5_000_002
PARENT_MIB, PEAK_MIB = 20, 16
# The child's life: the MiB that it has, and that it has filled so far. With None it is a zombie.
LIFE = ((1, 1), (13, 13), (PEAK_MIB, PEAK_MIB), (9, PEAK_MIB), (None, PEAK_MIB))


def write(path, text):
    path.unlink(missing_ok=True)  # ext4 waits for the disk as it replaces a file's text
    path.write_text(text)


def write_stat(folder, parent, mib, filled):
    fields = dict.fromkeys(range(4, 53), 0)
    fields |= {4: parent, 10: filled * PAGES_IN_MIB, 20: 1, 23: int(mib is not None), 24: (mib or 0) * PAGES_IN_MIB}
    write(folder / "stat", f"{folder.name} (a) S {' '.join(map(str, fields.values()))}\n")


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
    agent.sample_processes((ctypes.c_long * 512)())
    write_smaps(folder, at_smaps[0])
    write_stat(folder, PARENT, *afterwards)
    agent.count_peaks()


def peak_mib(agent, proc, readings):
    """Returns the best estimate of the job's peak, and the most that it can be."""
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
    with (proc / "records").open("w") as records:
        agent.write_peaks(records.fileno())
    moments = re.findall(r" total moment=\w+ least=\d+ likely=(\d+) most=(\d+)", (proc / "records").read_text())
    return tuple(max(map(int, figures)) / MIB for figures in zip(*moments, strict=True))


@pytest.mark.parametrize("first", [[], [LIFE[0]]], ids=["met for the first time", "met before"])
def test_a_childs_peak_comes_on_top_of_its_parent_wherever_a_reading_meets_it(agent_library, tmp_path, first):
    wrong, truth = [], PARENT_MIB + PEAK_MIB
    for number, reading in enumerate(itertools.combinations_with_replacement(LIFE, 4)):
        if reading[0] == LIFE[-1] and not first:  # only its parent's count of faults tells of such a child
            continue
        (proc := tmp_path / f"proc-{number}").mkdir()
        agent = ctypes.CDLL(shutil.copy(agent_library, proc))
        agent.start_monitor(bytes(proc))
        likely, most = peak_mib(agent, proc, [*([state] * 4 for state in first), reading, [LIFE[-1]] * 4])
        if likely > truth + 0.5 or most < truth - 0.5:
            wrong.append(f"{reading}: likely {likely:.1f}, at most {most:.1f}")
    assert not wrong, "\n".join([f"{len(wrong)} readings:", *wrong])
