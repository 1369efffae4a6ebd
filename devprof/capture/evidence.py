"""The evidence that one execution on a board leaves behind, before any of it is interpreted."""

from typing import Literal

from devprof.capture.headroom import CmaFailures, Headroom
from devprof.errors import LinkLost
from devprof.model import Value


class Ending(Value, frozen=True, kw_only=True):
    """The way in which a process ended, as the kernel told the agent.

    `exec_errno` is set if the program never started, and `write_errno` if its output could not be kept. From the middle
    of a long output, the lines with the `lost_keywords` were not all kept; if that is None, no line was.
    """

    pid: int
    exit_status: int | None
    signal: int | None = None
    timed_out: bool = False
    seconds: float = 0.0
    max_rss_bytes: int = 0
    exec_errno: int = 0
    write_errno: int = 0
    output_bytes: int = 0
    lost_keywords: tuple[str, ...] | None = None


class Loss(Value, frozen=True, kw_only=True):
    """The error with which the board was lost in mid-run, in a form that can be stored."""

    message: str
    hint: str
    code: str

    @classmethod
    def of(cls, error: LinkLost) -> "Loss":
        return cls(message=error.message, hint=error.hint, code=error.code)

    def as_error(self) -> LinkLost:
        return LinkLost(self.message, self.hint, self.code)


class Evidence(Value, frozen=True, kw_only=True, omit_defaults=True):
    """Everything that came back from one execution.

    With no `ending`, the board was `lost` before the program ended. `available_bytes` and `headroom` are the board's
    memory just before the start, and `oom_kills` the kernel's kills since then.
    """

    ending: Ending | None
    output: str = ""
    capture: str = ""
    snapshot: str = ""
    further_snapshots: str = ""
    console: str = ""
    stacks: str = ""
    timeline: str = ""
    endings: str = ""
    available_bytes: int | None = None
    oom_kills: int = 0
    disk_full: bool = False
    lost: Loss | None = None
    headroom: Headroom | None = None
    # The growth of the files in RAM (tmpfs) over the run.
    left_in_ram_bytes: int = 0
    # None on a board without CMA.
    cma_failures: CmaFailures | None = None
    # The user cut the run short.
    interrupted: bool = False


class Sample(Value, frozen=True, kw_only=True):
    """The board's memory at one moment, in bytes.

    `strays` are processes that the program left running, and `own_bytes` is devprof's own memory.
    """

    seconds: float
    meminfo: dict[str, int]
    per_cpu_free_bytes: int = 0
    strays: int = 0
    stray_bytes: int = 0
    own_bytes: int = 0
    # The RAM in which zram holds what was swapped out.
    compressed_bytes: int = 0


ReadingKind = Literal["idle-start", "idle", "start", "run"]


class Reading(Value, frozen=True, kw_only=True):
    """A line of the leak test's checkpoint. Each series of `idle` or `run` readings begins with its own start."""

    kind: ReadingKind
    boot_id: str | None
    sample: Sample
