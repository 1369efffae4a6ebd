"""Puts every byte of one sample of the board under one label."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from devprof.analysis.system import processes
from devprof.analysis.system.drivers import driver_rows
from devprof.analysis.system.files import page_cache, ram_files, unmapped_ramfs
from devprof.analysis.system.pool import Pool
from devprof.analysis.system.processes import ProcessGroup
from devprof.capture.driver_counters import zram_bytes
from devprof.capture.system_sample import SampledProcess, SystemSample
from devprof.formats.meminfo import available
from devprof.model import Board, SystemMemory, SystemRow
from devprof.model.system import SystemKind, adding_up

# Before this release VmallocUsed is 0, or counts addresses that have no RAM behind them.
_COUNTS_VMALLOC = (5, 3)


class Ledger(NamedTuple):
    """The board's memory in one sample, and the `groups` of processes behind its rows."""

    system: SystemMemory
    groups: list[ProcessGroup]


def _rows(kind: SystemKind, sizes: Mapping[str, int]) -> list[SystemRow]:
    return [SystemRow(kind=kind, name=name, bytes=max(0, held)) for name, held in sizes.items()]


def _shares(sample: SystemSample) -> list[SampledProcess]:
    """Returns every process with its share, and then one that stands for all that this login cannot see."""
    exact = [one for one in sample.processes if one.is_exact]
    unread = [one for one in sample.processes if not one.is_exact]
    anonymous = Pool(sample["AnonPages"] - sum(one.anonymous for one in exact))
    # Mapped counts each page once, but does not tell files from shared memory.
    mapped = sample["Mapped"] - sum(one.files + one.shmem for one in exact)
    shares = list(map(processes.without_drivers, exact))
    cached = page_cache(sample) - sum(one.files for one in shares) - unmapped_ramfs(sample)
    files = Pool(min(cached, mapped - max((one.shmem for one in unread), default=0)))
    for one in processes.estimated(unread, anonymous.left, files.left):
        shares.append(one._replace(anonymous=anonymous.take(one.anonymous), files=files.take(one.files)))
    if not sample.sees_kernel_threads:
        name = "processes that this login cannot see"
        shares.append(SampledProcess(0, 0, name, "", False, anonymous.left, files.left, 0, 0, 0))
    return shares


def _vmalloc(sample: SystemSample, board: Board) -> tuple[int, int]:
    """Returns the bytes of vmalloc that are the kernel's own, without its stacks, and those that are drivers'."""
    release = tuple(map(int, re.findall(r"\d+", board.kernel)[:2]))
    listed = sample.pages.get("vmalloc", 0) * board.page_bytes
    pool = Pool(sample["VmallocUsed"] if release >= _COUNTS_VMALLOC else listed)
    if pool.left >= sample["KernelStack"]:  # else the stacks cannot be in it
        pool.take(sample["KernelStack"])
    if listed:
        drivers = pool.take(sample.pages.get("user-vmalloc", 0) * board.page_bytes)
    else:
        exported = sum(held for exporter, held in sample.dma_bufs.items() if "vmalloc" in exporter)
        drivers = pool.take(max(exported, sum(one.driver for one in sample.processes)))
    return pool.left, drivers


def _kernel_rows(sample: SystemSample, vmalloc: int) -> list[SystemRow]:
    sizes = {
        "slab": sample["Slab"] - sample["SReclaimable"],
        "page tables": sample["PageTables"] + sample["SecPageTables"],
        "kernel stacks": sample["KernelStack"],
        "vmalloc": vmalloc,
        "per-CPU data": sample["Percpu"],
        "zram": zram_bytes(sample.counters),
        "zswap": sample["Zswap"],
    }
    return _rows("kernel", sizes)


def _huge_page_rows(sample: SystemSample) -> list[SystemRow]:
    whole = sample["Hugetlb"] or sample["HugePages_Total"] * sample["Hugepagesize"]
    unused = sample["HugePages_Free"] * sample["Hugepagesize"]
    return _rows("huge-pages", {"huge pages in use": whole - unused, "huge pages set aside": unused})


def _unmapped_swap_cache(sample: SystemSample) -> int:
    """Returns the bytes in RAM that are also in swap, and that no process maps. Only the lists count them once."""
    listed = sample["Active"] + sample["Inactive"] + sample["Unevictable"]
    return Pool(sample["SwapCached"]).take(listed - sample["AnonPages"] - sample["Cached"] - sample["Buffers"])


def _rows_of_unowned(sample: SystemSample, board: Board, unowned: Pool) -> list[SystemRow]:
    """Returns the rows of counters that may overlap with others, or count memory outside MemTotal."""
    balloon = sample["Balloon"] or sample.pages.get("balloon", 0) * board.page_bytes
    lent = unowned.take(balloon) if 2 * unowned.left >= balloon else 0
    sockets = unowned.take(sample.pages.get("sockets", 0) * board.page_bytes)
    return _rows("kernel", {"balloon, lent to the hypervisor": lent, "network buffers": sockets})


def ledger_of(sample: SystemSample, board: Board) -> Ledger:
    """Returns the board's memory as it is without devprof, whose anonymous pages count as free."""
    shares, own = _shares(sample), processes.own_pids(sample)
    others = [one for one in shares if one.pid not in own]
    own_bytes = sum(one.anonymous for one in shares if one.pid in own)
    login = next((one.cgroup for one in shares if one.pid == sample.shell_pid), "")
    groups = processes.grouped(others, login)
    mapped_shmem, mapped_files = sum(one.shmem for one in others), sum(one.files for one in others)
    files = ram_files(sample, mapped_shmem, page_cache(sample) - mapped_files)
    vmalloc, driver_vmalloc = _vmalloc(sample, board)
    swap_cache = _unmapped_swap_cache(sample)
    reclaimable = max(sample["KReclaimable"], sample["SReclaimable"]) + sample["GPUReclaim"]
    free = sample["MemFree"] + sample.pages["per-cpu"] * board.page_bytes
    counted = [*_kernel_rows(sample, vmalloc), *_huge_page_rows(sample)]
    in_lists = sample["AnonPages"] + sample["Cached"] + sample["Buffers"] + swap_cache
    # The signed rest of the kernel's own counters. If processes' shares differ from those, that is unexplained.
    rest = sample["MemTotal"] - free - in_lists - reclaimable - driver_vmalloc - sum(row.bytes for row in counted)
    unowned = Pool(rest)
    counted += _rows_of_unowned(sample, board, unowned)
    cache = {
        "cached files": page_cache(sample) - mapped_files - files.ramfs_bytes + swap_cache,
        "the kernel's caches": reclaimable,
    }
    rows = [
        *(group.row for group in groups),
        *files.rows,
        *counted,
        *driver_rows(sample, board.page_bytes, files.pinned_bytes, unowned.left + driver_vmalloc),
        *_rows("cache", cache),
        *_rows("free", {"free": free + own_bytes}),
    ]
    system = SystemMemory(
        total_bytes=sample["MemTotal"],
        available_bytes=max(0, available(sample.meminfo) or 0) + own_bytes,
        rows=adding_up(rows, sample["MemTotal"]),
        swap_bytes=max(0, sample["SwapTotal"] - sample["SwapFree"] - sample["SwapCached"] + swap_cache),
    )
    return Ledger(system, groups)
