"""The report that Linux prints when it runs short of memory, from 3.0 on. Any of its lines may be missing or cut."""

import contextlib
import re
from collections.abc import Iterator, Mapping
from typing import Literal, NamedTuple

from devprof.base.units import KIB

# The OOM killer was called, the page allocator refused a request, or CMA did.
Cause = Literal["oom-killer", "pages", "cma"]

# How the line of a kill begins. A supervisor's "Killed process" has neither the reason before it nor the sizes after.
KILLED = r"(?:[Mm]emory(?: \(\w+\))?: Killed process |Killed process (?=.{0,90}total-vm))"

_PAGE_SIZES = tuple(KIB << shift for shift in range(2, 9))
_COUNT = r"(\d{1,15})(?!\d)"
# The lines that name the victim, the surest first. Before 5.1, "Kill process" names one whose child may die instead.
_VICTIMS = tuple(
    re.compile(pattern, re.MULTILINE)
    for pattern in (
        rf"{KILLED}(?P<pid>\d{{1,9}})(?:, UID \d+,)? \((?P<name>.{{0,64}}?)(?:\)(?=[ ,.]|$)|$)(?P<rest>.*)",
        r"Kill process (?P<pid>\d{1,9}) \((?P<name>.{0,64}?)\)(?= |$)(?P<rest>)",
        r"oom-kill:.*,task=(?P<name>.{0,64}?),pid= *(?P<pid>\d{1,9}),(?P<rest>)",
        r"lowmemorykiller: Kill(?:ing)? '(?P<name>.{0,64}?)' \((?P<pid>\d{1,9})\)(?P<rest>)",
        r"oom_reaper: reaped process (?P<pid>\d{1,9}) \((?P<name>.{0,64}?)\),(?P<rest>)",
    )
)
_IN_KIB = re.compile(rf"([a-z_-]{{1,30}}): ?{_COUNT}kB")
_IN_PAGES = re.compile(r"([a-z_]{1,30}):(\d{1,15})(?=\s|$)")
# The board's counters come first in Mem-Info, and end where the figures of a node or zone begin.
_COUNTERS = re.compile(r"active_anon:\d+ inactive_anon:\d+\s.*?(?=:\d+kB|\Z)", re.DOTALL)
# Each line of counters has one of these. Another program's line among them may well say "free:3".
_MARKS_OF_COUNTERS = {
    *("active_anon", "active_file", "unevictable", "slab_reclaimable", "pagetables", "sec_pagetables"),
    *("kernel_misc_reclaimable", "free_pcp", "free_cma"),
}
_ZONE = re.compile(rf"\b(?:DMA|DMA32|Normal|HighMem|Movable|CMA) free:{_COUNT}kB(.*)")
_TASK_HEADING = re.compile(r"\[ *pid *\]\s+(uid\s+tgid\s+total_vm\s+rss\b.*?)\s+name\b")
# Every kernel's rows begin with pid, uid, tgid, total_vm and rss.
_TASK = re.compile(rf"\[ *{_COUNT}\]((?:[ \t]+-?\d{{1,15}}(?!\S)){{5,12}})(.*)")
_COLUMNS_WITHOUT_HEADING = ("uid", "tgid", "total_vm", "rss")
_HUGE_PAGES = re.compile(rf"hugepages_total={_COUNT} hugepages_free={_COUNT} \S+ hugepages_size={_COUNT}kB")
_CGROUP_NAME = re.compile(r"(?:oom_memcg=|result of limit of |Memory cgroup stats for )(/[^\s,]*?):?(?=[\s,]|$)")
_OF_A_CGROUP = re.compile(r"Memory cgroup (?:out of memory|stats)|CONSTRAINT_MEMCG|result of limit of|memory: usage \d")


class Task(NamedTuple):
    """A process and its resident bytes. Only some reports tell `file` and `shmem`, which are parts of `rss`."""

    pid: int
    name: str
    rss: int | None = None
    file: int | None = None
    shmem: int | None = None
    swap: int = 0


class BoardCounters(NamedTuple):
    """The whole board's figures in bytes: its MemTotal, the size of CMA, and the `counters` by the kernel's names.

    These are from other lines of the report: pagecache, swapcache, swapped, kernel_stack, huge_in_use and huge_free.
    """

    total: int
    cma: int
    counters: Mapping[str, int]


class Cgroup(NamedTuple):
    """A memory cgroup that has reached its limit, which is in bytes."""

    name: str | None
    limit: int | None


class OomReport(NamedTuple):
    """One time that the kernel ran short of memory, which it told at `line` of a log.

    `page_bytes` is None if nothing shows the size of a page, so that the figures rest on 4 KiB. `request_bytes` is the
    request that could not be met. `cma_free_bytes` and `cma_bytes` are of the area of CMA that refused it.
    """

    cause: Cause
    line: int
    page_bytes: int | None = None
    victim: Task | None = None
    tasks: tuple[Task, ...] = ()
    board: BoardCounters | None = None
    cgroup: Cgroup | None = None
    request_bytes: int | None = None
    cma_free_bytes: int | None = None
    cma_bytes: int | None = None


class _TableRow(NamedTuple):
    """A row of the table of tasks, with its figures by their columns' names."""

    pid: int
    name: str
    columns: dict[str, int]


def _number(pattern: str, text: str) -> int | None:
    """Returns the number at the `#` of a pattern, or None if the text lacks it."""
    match = re.search(pattern.replace("#", rf"(?<!\d){_COUNT}"), text)
    return int(match[match.lastindex or 0]) if match else None


def _fields_in_kib(text: str) -> dict[str, int]:
    """Returns the bytes of each `name:NkB`."""
    return {name: int(value) * KIB for name, value in _IN_KIB.findall(text)}


def _table(text: str) -> list[_TableRow]:
    """Returns the rows of the table of tasks, one for each process."""
    heading = _TASK_HEADING.search(text)
    names = heading[1].split() if heading else _COLUMNS_WITHOUT_HEADING
    rows: dict[int, _TableRow] = {}
    for pid, figures, rest in _TASK.findall(text, heading.end() if heading else 0):
        words = figures.split()
        # A name may begin with a number, so only the heading tells where it starts.
        name = " ".join([*(words[len(names) :] if heading else ()), *rest.split()])
        columns = dict(zip(names, map(int, words), strict=False))
        if min(columns[column] for column in _COLUMNS_WITHOUT_HEADING) >= 0:
            rows.setdefault(columns["tgid"], _TableRow(int(pid), name[:64] or f"pid {pid}", columns))
    return list(rows.values())


def _task(row: _TableRow, page: int) -> Task:
    pages = {name: max(0, count) * page for name, count in row.columns.items()}
    return Task(
        row.pid, row.name, pages["rss"], pages.get("rss_file"), pages.get("rss_shmem"), pages.get("swapents", 0)
    )


def _line_of_victim(text: str) -> re.Match[str] | None:
    """Returns the surest line that names the victim."""
    return next(filter(None, (pattern.search(text) for pattern in _VICTIMS)), None)


def _victim(match: re.Match[str], tasks: tuple[Task, ...]) -> Task:
    """Returns the victim, with the figures of the line of its kill, or else those of the table."""
    pid, held = int(match["pid"]), _fields_in_kib(match["rest"])
    listed = next((task for task in tasks if task.pid == pid), Task(pid, match["name"]))
    if "anon-rss" not in held or ("file-rss" not in held and listed.rss is not None):
        return listed
    file, shmem = held.get("file-rss"), held.get("shmem-rss")
    return listed._replace(rss=held["anon-rss"] + (file or 0) + (shmem or 0), file=file, shmem=shmem)


def _zones(text: str) -> list[dict[str, int]]:
    return [{"free": int(free) * KIB} | _fields_in_kib(rest) for free, rest in _ZONE.findall(text)]


def _counters_in_pages(text: str) -> dict[str, int]:
    block = _COUNTERS.search(text)
    counters: dict[str, int] = {}
    for line in block[0].split("\n") if block else ():
        found = {name: int(pages) for name, pages in _IN_PAGES.findall(line)}
        if not _MARKS_OF_COUNTERS.isdisjoint(found):
            counters = found | counters
    for name, pattern in (("pagecache", "# total pagecache pages"), ("swapcache", "# pages in swap cache")):
        if (pages := _number(pattern, text)) is not None:
            counters[name] = pages
    return counters


def _page_ratios(text: str, table: list[_TableRow], victim: re.Match[str] | None) -> Iterator[float]:
    """Yields the bytes of a page by each figure that the report gives both in pages and in KiB, the surest first."""
    yield (_number(r"[A-Za-z2]: \d+\*#kB", text) or 0) * KIB
    if victim:
        addresses = _fields_in_kib(victim["rest"]).get("total-vm", 0)
        yield from (addresses / (row.columns["total_vm"] or 1) for row in table if row.pid == int(victim["pid"]))
    counters, zones = _counters_in_pages(text), _zones(text)
    with contextlib.suppress(KeyError, ZeroDivisionError):
        in_pages = counters["active_anon"] + counters["inactive_anon"]
        yield sum(zone["active_anon"] + zone["inactive_anon"] for zone in zones) / in_pages


def _page_bytes(ratios: Iterator[float]) -> int | None:
    """Returns the size of a page. Figures move while the report is printed, so a ratio may be a little off."""
    return next((size for ratio in ratios for size in _PAGE_SIZES if 0.9 < ratio / size < 1.1), None)


def _total(text: str, page: int, free: int | None) -> int | None:
    """Returns the bytes of MemTotal, or None if the report does not tell."""
    ram, zones = _number("# pages (?:of )?RAM", text), _zones(text)
    managed = sum(zone["managed"] for zone in zones) if all("managed" in zone for zone in zones) else 0
    if ram is None:
        # Newer kernels leave out the zones that the request could not use.
        has_all_zones = "lowmem_reserve" in text and free and sum(zone["free"] for zone in zones) > 0.9 * free
        return managed if managed and has_all_zones and re.search(r"\d\*\d+kB", text) else None
    # From 3.19 to 4.2, the count of reserved pages is short by all of CMA, and may have wrapped around.
    if managed and sum(zone.get("present", 0) for zone in zones) == ram * page:
        return managed
    reserved = _number("# (?:pages reserved|reserved pages)", text) or 0
    return (ram - reserved if reserved < ram else ram) * page


def _board(text: str, page: int) -> BoardCounters | None:
    counters = {name: pages * page for name, pages in _counters_in_pages(text).items()}
    total = _total(text, page, counters.get("free"))
    if not total:
        return None
    # The nodes have the stacks from 5.9 on, and before that the zones.
    counters["kernel_stack"] = sum(map(int, re.findall(rf"(?:kernel|shadow_call)_stack:{_COUNT}kB", text))) * KIB
    pools = [(int(count), int(free), int(kib) * KIB) for count, free, kib in _HUGE_PAGES.findall(text)]
    counters["huge_in_use"] = sum(max(0, count - free) * each for count, free, each in pools)
    counters["huge_free"] = sum(free * each for _, free, each in pools)
    swap, free_swap = _number("Total swap = #kB", text), _number("Free swap += #kB", text)
    if swap and free_swap is not None:
        counters["swapped"] = max(0, (swap - free_swap) * KIB - counters.get("swapcache", 0))
    return BoardCounters(total, (_number("# pages cma reserved", text) or 0) * page, counters)


def _cgroup(text: str) -> Cgroup | None:
    if not _OF_A_CGROUP.search(text):
        return None
    name, limit = _CGROUP_NAME.search(text), _number(r"memory: usage \d+kB, limit #kB", text)
    return Cgroup(name[1][:200] if name else None, None if limit is None else limit * KIB)


def _request_bytes(first_line: str, page: int) -> int | None:
    if pages := _number("req-size: # pages", first_line):
        return pages * page
    order = _number(r"order[:=]#", first_line)
    return page << order if order is not None and order < 32 else _number("(?:of|with) size #", first_line)


def parse_report(cause: Cause, line: int, text: str) -> OomReport:
    """Returns all that the text of one report tells. Other programs' lines may be mixed in."""
    first_line, *_ = text.partition("\n")
    # rsyslog writes #012 for a line's end within one message.
    start, *copies = re.split(r"Mem-[Ii]nfo", text.replace("#012", "\n"))
    # A second Mem-Info is another moment's. The one that counts is next to the kill, or to the line of the refusal.
    is_kill = cause == "oom-killer"
    text = "".join((copies[-1:] or [start]) if is_kill else [start, *copies[:1]])
    table = _table(text) if is_kill else []
    victim = _line_of_victim(text) if is_kill else None
    known_page = _page_bytes(_page_ratios(text, table, victim))
    page = known_page or _PAGE_SIZES[0]

    def in_bytes(pages: int | None) -> int | None:
        return None if pages is None else pages * page

    tasks, cgroup = tuple(_task(row, page) for row in table), _cgroup(text) if is_kill else None
    return OomReport(
        cause,
        line,
        page_bytes=known_page,
        victim=_victim(victim, tasks) if victim else None,
        tasks=tasks,
        board=None if cgroup else _board(text, page),
        cgroup=cgroup,
        request_bytes=_request_bytes(first_line, page),
        cma_free_bytes=in_bytes(_number(r"=> # free of \d+ total pages", text)),
        cma_bytes=in_bytes(_number("free of # total pages", text)),
    )
