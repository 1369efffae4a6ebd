"""The evidence of a search for the minimum: what the kernel counted in each run under a limit."""

from pathlib import Path

from devprof.base.documents import StoredFile
from devprof.model import Value


class CgroupCounts(Value, frozen=True, kw_only=True):
    """The kernel's counters for a cgroup, since it was made.

    `stat` is its memory.stat. `limit_hits` is how often it had to make room, and `peak_bytes` is None on a kernel that
    keeps no peak.
    """

    version: int
    page_bytes: int
    stat: dict[str, int]
    oom_kills: int
    limit_hits: int
    peak_bytes: int | None = None


class LimitedRun(Value, frozen=True, kw_only=True):
    """One run in a cgroup of its own. `cold` says that the board's cache of files was emptied just before it."""

    limit_bytes: int | None
    counts: CgroupCounts
    cold: bool
    # Some of its processes were still running at the time limit.
    overran: bool = False


class Search(Value, frozen=True, kw_only=True):
    """The runs of a search, in order; the first has no limit. `obstacle` says why the board allows none.

    `ram_file_bytes` is what the job's own files take in a folder in RAM.
    """

    runs: tuple[LimitedRun, ...] = ()
    obstacle: str | None = None
    ram_file_bytes: int = 0


SEARCH = StoredFile("file of trials", Search)


def search_path(job_folder: Path) -> Path:
    """Returns the path of the stored search. That file is written last, and so marks the search as whole."""
    return job_folder / "minimum" / "search.json"


def run_path(job_folder: Path, index: int) -> Path:
    """Returns the execution folder of one of the search's runs."""
    return job_folder / "minimum" / str(index)
