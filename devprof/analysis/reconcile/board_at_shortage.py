"""Works out who had the board's memory from the kernel's report of a shortage."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from devprof.formats.oom_report import BoardCounters, OomReport, Task
from devprof.model import SystemMemory, SystemProcess, SystemRow
from devprof.model.system import SystemKind, adding_up

_ANONYMOUS_LISTS = ("active_anon", "inactive_anon", "isolated_anon")
_FILE_LISTS = ("active_file", "inactive_file", "isolated_file")
_NEEDED_COUNTERS = {"active_anon", "inactive_anon", "active_file", "inactive_file", "mapped", "shmem", "free"}
# The rows that are plain sums of counters. All rows have the names that `meminfo` gives them.
_COUNTED_ROWS: tuple[tuple[SystemKind, str, tuple[str, ...]], ...] = (
    ("kernel", "slab", ("slab_unreclaimable",)),
    ("kernel", "page tables", ("pagetables", "sec_pagetables")),
    ("kernel", "kernel stacks", ("kernel_stack",)),
    ("cache", "the kernel's caches", ("slab_reclaimable", "kernel_misc_reclaimable")),
    ("huge-pages", "huge pages in use", ("huge_in_use",)),
    ("huge-pages", "huge pages set aside", ("huge_free",)),
)


class _UserPages(NamedTuple):
    """The bytes of the pages on the kernel's lists, each under one name. `locked_files` include those on ramfs."""

    anonymous: int
    shmem: int
    locked_files: int
    cache: int


class _MappedPages(NamedTuple):
    """The bytes of each kind of `_UserPages` that some process has mapped."""

    shmem: int
    locked_files: int
    cache: int


def has_counters(board: BoardCounters) -> bool:
    """Says whether the report has the counters by which the board's memory can be split."""
    return board.counters.keys() >= _NEEDED_COUNTERS


def _user_pages(counters: Counter[str]) -> _UserPages:
    """Splits the lists' pages. The anonymous lists hold shared memory too, and the unevictable one every kind."""
    on_file_lists, shmem = sum(counters[name] for name in _FILE_LISTS), counters["shmem"]
    listed = sum(counters[name] for name in _ANONYMOUS_LISTS) + on_file_lists + counters["unevictable"]
    files = on_file_lists
    if "pagecache" in counters:
        files = max(0, counters["pagecache"] - counters["swapcache"] - shmem)
    locked = max(0, min(files - on_file_lists, counters["unevictable"]))
    return _UserPages(max(0, listed - shmem - files), shmem, locked, files - locked)


def _mapped_pages(mapped: int, pages: _UserPages, tasks: Sequence[Task]) -> _MappedPages:
    """Splits the mapped bytes, which the kernel counts as one. By a shortage it has dropped most unmapped cache."""
    known_shmem = min(mapped, pages.shmem, max((task.shmem or 0 for task in tasks), default=0))
    cache = min(mapped - known_shmem, pages.cache)
    shmem = min(mapped - cache, pages.shmem)
    return _MappedPages(shmem, min(mapped - cache - shmem, pages.locked_files), cache)


def _reduced(shares: list[int], spare: Sequence[int], amount: int) -> list[int]:
    """Takes up to `amount` bytes off the shares, in proportion to what each can `spare`."""
    limits = [min(pair) for pair in zip(shares, spare, strict=True)]
    whole, result = sum(limits), []
    amount = max(0, min(amount, whole))
    for share, limit in zip(shares, limits, strict=True):
        taken = amount * limit // whole if limit else 0
        whole, amount = whole - limit, amount - taken
        result.append(share - taken)
    return result


def _copies(tasks: Sequence[Task], shares: list[int]) -> list[int]:
    """Returns the most bytes of each share that can be a fork's copies, among the processes of one name."""
    private = [
        share if task.shmem is None else max(0, (task.rss or 0) - (task.file or 0) - task.shmem)
        for task, share in zip(tasks, shares, strict=True)
    ]
    alike: dict[str, list[int]] = defaultdict(list)
    for task, amount in zip(tasks, private, strict=True):
        alike[task.name].append(amount)
    copied = {name: 1 - max(group) / max(1, sum(group)) for name, group in alike.items()}
    return [round(amount * copied[task.name]) for task, amount in zip(tasks, private, strict=True)]


def _shares(tasks: Sequence[Task], held: int, mapped: _MappedPages) -> list[int]:
    """Returns each task's share of the `held` bytes that all have together.

    RSS counts a shared page in every process. The excess comes off the pages that are likeliest to be shared: those of
    files, known shared memory, a fork's copies, any other mapped pages, and only then all alike.
    """
    shares = [task.rss or 0 for task in tasks]
    files = mapped.cache + mapped.locked_files
    # Before 6.8 only the victim's pages of files are given, and they are the best guess at the others'.
    likely_files = min([files, *(task.file for task in tasks if task.file is not None)])

    def reduce(spare: Sequence[int], *, kept: int = 0) -> list[int]:
        return _reduced(shares, spare, min(sum(shares) - held, sum(spare) - kept))

    shares = reduce([likely_files if task.file is None else task.file for task in tasks], kept=files)
    shares = reduce([task.shmem or 0 for task in tasks], kept=mapped.shmem)
    shares = reduce(_copies(tasks, shares))
    shares = reduce([sum(mapped) - likely_files if task.file is None else 0 for task in tasks])
    return reduce(shares)


def _process_rows(tasks: Sequence[Task], shares: Sequence[int]) -> list[SystemRow]:
    """Returns a row for the processes of each name."""
    members: dict[str, list[SystemProcess]] = defaultdict(list)
    swapped: Counter[str] = Counter()
    for share, task in sorted(zip(shares, tasks, strict=True), key=lambda pair: -pair[0]):
        members[task.name].append(SystemProcess(pid=task.pid, name=task.name, bytes=share))
        # Forks share their pages in swap too.
        swapped[task.name] = max(swapped[task.name], task.swap)
    return [
        SystemRow(
            kind="process",
            name=name,
            bytes=sum(process.bytes for process in processes),
            processes=tuple(processes),
            swap_bytes=swapped[name],
        )
        for name, processes in members.items()
    ]


def _tasks(report: OomReport) -> list[Task]:
    """Returns the table's tasks, with the victim as the line of its kill gives it, which is in more detail."""
    victim = report.victim
    if victim is None or victim.rss is None:
        return list(report.tasks)
    return [*(task for task in report.tasks if task.pid != victim.pid), victim]


def _drivers_in_cma(report: OomReport, board: BoardCounters, pages: _UserPages) -> int:
    """Returns the bytes that drivers surely held in CMA. Programs' pages may lie there too, but no others."""
    if report.cma_bytes is not None and report.cma_free_bytes is not None:
        return report.cma_bytes - report.cma_free_bytes
    if "free_cma" not in board.counters:
        return 0
    return board.cma - board.counters["free_cma"] - board.counters.get("free_pcp", 0) - sum(pages)


def _other_rows(counters: Mapping[str, int], pages: _UserPages, mapped: _MappedPages) -> list[SystemRow]:
    return [
        *(
            SystemRow(kind=kind, name=name, bytes=sum(counters[counter] for counter in names))
            for kind, name, names in _COUNTED_ROWS
        ),
        SystemRow(kind="ram-files", name="other shared memory", bytes=pages.shmem - mapped.shmem),
        SystemRow(
            kind="ram-files", name="other files that cannot leave RAM", bytes=pages.locked_files - mapped.locked_files
        ),
        SystemRow(kind="cache", name="cached files", bytes=pages.cache - mapped.cache),
        SystemRow(
            kind="free", name="free", bytes=max(0, counters["free"] - counters["free_cma"]) + counters["free_pcp"]
        ),
        SystemRow(kind="free", name="free in CMA", bytes=counters["free_cma"]),
    ]


def _rows_by_counters(report: OomReport, board: BoardCounters) -> list[SystemRow]:
    counters, tasks = Counter(board.counters), _tasks(report)
    pages = _user_pages(counters)
    mapped = _mapped_pages(counters["mapped"], pages, tasks)
    held = pages.anonymous + sum(mapped)
    shares = _shares(tasks, held, mapped)
    rows = [
        *_process_rows(tasks, shares),
        SystemRow(kind="process", name="other processes" if tasks else "all processes", bytes=held - sum(shares)),
        *_other_rows(counters, pages, mapped),
    ]
    in_cma = min(_drivers_in_cma(report, board, pages), board.total - sum(row.bytes for row in rows))
    return [*rows, SystemRow(kind="drivers", name="other buffers in CMA", bytes=max(0, in_cma))]


def system_of(report: OomReport) -> SystemMemory | None:
    """Returns the board's memory at the time of a report, or None if that lacks the board's total."""
    board = report.board
    if board is None:
        return None
    if has_counters(board):
        rows = _rows_by_counters(report, board)
    else:
        tasks = _tasks(report)
        rows = _process_rows(tasks, _shares(tasks, board.total, _MappedPages(0, 0, 0)))
    return SystemMemory(
        total_bytes=board.total,
        available_bytes=None,
        rows=adding_up(rows, board.total),
        swap_bytes=board.counters.get("swapped", 0),
    )
