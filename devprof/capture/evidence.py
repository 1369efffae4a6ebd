"""What one execution on a board leaves behind, before any of it is interpreted."""

from typing import NamedTuple

from devprof.errors import BoardError
from devprof.model import Value


class Ending(NamedTuple):
    """`exec_errno` is set if the program never started, and `write_errno` if its output could not be kept."""

    pid: int
    exit_status: int | None
    signal: int | None
    timed_out: bool
    seconds: float
    max_rss_bytes: int
    exec_errno: int = 0
    write_errno: int = 0
    output_bytes: int = 0


class Evidence(NamedTuple):
    """With no `ending`, the board was lost in mid-run, and `lost` says how."""

    ending: Ending | None
    output: str = ""
    capture: str = ""
    snapshot: str = ""
    console: str = ""
    available_bytes: int | None = None
    oom_kills: int = 0
    disk_full: bool = False
    lost: BoardError | None = None


class Sample(Value, frozen=True, kw_only=True):
    """The board's memory at one moment. `strays` are processes that the program left; `own_bytes` is devprof's."""

    seconds: float
    meminfo: dict[str, int]
    per_cpu_free_bytes: int = 0
    strays: int = 0
    stray_bytes: int = 0
    own_bytes: int = 0


class Reading(Value, frozen=True, kw_only=True):
    """A line of the leak test's checkpoint. `kind` is idle-start, idle, start (of a session) or run."""

    kind: str
    boot_id: str | None
    sample: Sample
