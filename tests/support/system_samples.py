"""Made-up samples of a whole board, in the text that its shell prints. Sizes are KiB."""

from devprof.analysis.system.rows import ledger_of
from devprof.capture.system_sample import parse_sample
from devprof.model import Board

BOARD = Board(abi="aarch64", kernel="6.1.0", cores=4, page_bytes=4096)
TOTAL = 1_000_000
# The fields that are no part of another.
_PARTS = ("AnonPages", "Cached", "Buffers", "Slab", "PageTables", "VmallocUsed", "Percpu", "Hugetlb")


def process(pid, name, anonymous=0, files=0, shmem=0, *, driver=0, swap=0, parent=1, cgroup=0, exact=True):
    return f"p {pid} {anonymous} {files} {shmem} {driver} {swap} {'pss' if exact else 'rss'} {cgroup} {parent} {name}"


def sample_text(*lines, unowned=0, seconds=0, hidden=False, **meminfo):
    """Returns a sample in which all is free that is neither `unowned` nor in a field of `meminfo`."""
    free = TOTAL - unowned - sum(meminfo.get(name, 0) for name in _PARTS)
    fields = {"MemTotal": TOTAL, "MemFree": free} | meminfo
    head = [f"uptime {seconds}", "uid 0", "pages per-cpu 0", *([] if hidden else ["kernel-threads"])]
    return "\n".join([*head, *(f"meminfo {name}: {kib}" for name, kib in fields.items()), *lines]) + "\n"


def system_of(*lines, board=BOARD, **keys):
    system = ledger_of(parse_sample(sample_text(*lines, **keys)), board).system
    assert sum(row.bytes for row in system.rows) == system.total_bytes
    return system


def sizes(system, *kinds):
    """Returns the KiB of the rows of these kinds by name, with the unexplained row unless it is 0."""
    return {row.name: row.bytes // 1024 for row in system.rows if row.bytes and (row.kind in kinds or row.unexplained)}
