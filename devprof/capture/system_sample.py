"""One sample of the whole board, as the programs in board/system/ print it. See docs/formats.md."""

import contextlib
import urllib.parse
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from devprof.base.documents import MOST_BYTES, damaged
from devprof.base.files import read_limited, write_atomically
from devprof.base.text import decode_output
from devprof.base.units import KIB

_FOLDER = "samples"
# The file system of a System V segment, which has no device of its own.
SYSTEM_V = "sysv"


class SampledProcess(NamedTuple):
    """One process's memory in bytes: its proportional share if `is_exact`, and else its RSS.

    `driver` is the part of `files` or `shmem` that is a driver's buffers. The pid 0 stands for many small processes.
    """

    pid: int
    parent: int
    name: str
    cgroup: str
    is_exact: bool
    anonymous: int
    files: int
    shmem: int
    driver: int
    swap: int


class RamMount(NamedTuple):
    """A file system in RAM, and the bytes that it holds."""

    device: str
    is_ramfs: bool
    bytes: int
    path: str


class RamFile(NamedTuple):
    """A file in RAM, or several deleted ones of one name. The `name` of a System V segment is its key."""

    device: str
    inodes: tuple[str, ...]
    bytes: int
    name: str


@dataclass
class SystemSample:
    """The facts of one sample. Sizes are bytes, but those in `pages`; `seconds` is the board's uptime."""

    seconds: float = 0
    meminfo: dict[str, int] = field(default_factory=dict)
    processes: list[SampledProcess] = field(default_factory=list)
    # The shell that took the sample, devprof itself if it runs on the board, and the agents of other jobs.
    shell_pid: int = 0
    host_pid: int = 0
    agent_pids: list[int] = field(default_factory=list)
    is_root: bool = False
    sees_kernel_threads: bool = False
    mounts: list[RamMount] = field(default_factory=list)
    files: list[RamFile] = field(default_factory=list)
    # What processes have of each file in RAM, by device and inode.
    mapped: Counter[tuple[str, str]] = field(default_factory=Counter)
    dma_bufs: Counter[str] = field(default_factory=Counter)
    device_mappings: Counter[str] = field(default_factory=Counter)
    drm_clients: Counter[str] = field(default_factory=Counter)
    # The lines of each of the drivers' files, by its path.
    counters: dict[str, list[str]] = field(default_factory=dict)
    pages: dict[str, int] = field(default_factory=dict)

    def __getitem__(self, name: str) -> int:
        """Returns a field of /proc/meminfo in bytes. One that is 0 is not sent."""
        return self.meminfo.get(name, 0)


def _text(words: list[str]) -> str:
    return urllib.parse.unquote(words[0]) if words else ""


def _bytes(kib: str) -> int:
    return int(kib) * KIB


def _read_process_line(sample: SystemSample, cgroups: dict[str, str], words: list[str]) -> None:
    match words:
        case ["cgroup", number, path]:
            cgroups[number] = _text([path])
        case ["p", pid, anonymous, files, shmem, driver, swap, source, cgroup, parent, *name]:
            sizes = map(_bytes, (anonymous, files, shmem, driver, swap))
            identity = int(pid), int(parent), _text(name), cgroups.get(cgroup, "")
            sample.processes.append(SampledProcess(*identity, source == "pss", *sizes))
        case ["shell", pid]:
            sample.shell_pid = int(pid)
        case ["host", pid]:
            sample.host_pid = int(pid)
        case ["agent", pid]:
            sample.agent_pids.append(int(pid))
        case ["uid", uid]:
            sample.is_root = uid == "0"
        case ["kernel-threads"]:
            sample.sees_kernel_threads = True


def _read_file_line(sample: SystemSample, words: list[str]) -> None:
    match words:
        case ["mount", device, kind, kib, path]:
            sample.mounts.append(RamMount(device, kind == "ramfs", _bytes(kib), _text([path])))
        case ["file", key, kib, name]:
            device, _, inode = key.partition(":")
            sample.files.append(RamFile(device, (inode,), _bytes(kib), _text([name])))
        case ["deleted", kib, device, name, *inodes]:
            sample.files.append(RamFile(device, tuple(inodes), _bytes(kib), _text([name])))
        case ["mapped", key, kib]:
            device, _, inode = key.partition(":")
            sample.mapped[device, inode] += _bytes(kib)


def _read_board_line(sample: SystemSample, words: list[str]) -> None:
    match words:
        case ["uptime", seconds]:
            sample.seconds = float(seconds)
        case ["meminfo", name, value]:
            sample.meminfo[name.removesuffix(":")] = int(value) if name.startswith("HugePages_") else _bytes(value)
        case ["pages", name, count]:
            sample.pages[name] = int(count)
        case ["dma-buf", kib, *exporter]:
            sample.dma_bufs[_text(exporter)] += _bytes(kib)
        case ["device", kib, path]:
            sample.device_mappings[_text([path])] += _bytes(kib)
        case ["drm", kib, *driver]:
            sample.drm_clients[_text(driver)] += _bytes(kib)
        case ["counter", path]:
            sample.counters[_text([path])] = []
        case ["line", line] if sample.counters:
            next(reversed(sample.counters.values())).append(_text([line]))


def parse_sample(text: str) -> SystemSample:
    """Returns the facts in a sample's text. Any other line, such as a shell's complaint, is passed over."""
    sample = SystemSample()
    cgroups: dict[str, str] = {}
    for words in map(str.split, text.splitlines()):
        with contextlib.suppress(ValueError):
            _read_process_line(sample, cgroups, words)
            _read_file_line(sample, words)
            _read_board_line(sample, words)
    return sample


def is_whole(sample: SystemSample) -> bool:
    """Says whether a sample has the kernel's totals, without which nothing can be said."""
    return sample["MemTotal"] > 0 and "MemFree" in sample.meminfo and "per-cpu" in sample.pages


def _sample_files(folder: Path) -> list[Path]:
    return sorted((folder / _FOLDER).glob("*.txt"))


def remove_samples(folder: Path) -> None:
    for path in _sample_files(folder):
        path.unlink()


def save_sample(folder: Path, number: int, text: str) -> None:
    write_atomically(folder / _FOLDER / f"{number:05}.txt", text.encode())


def load_samples(folder: Path) -> Iterator[SystemSample]:
    """Yields the samples in a job's folder, the oldest first."""
    for path in _sample_files(folder):
        sample = parse_sample(decode_output(read_limited(path, MOST_BYTES, "sample")))
        if not is_whole(sample):
            raise damaged(path, "it lacks the kernel's totals")
        yield sample
