"""The monitor's records of the limits that can refuse a job memory while the board still has some."""

from msgspec import field

from devprof.capture.records import Record


class LimitRecord(Record, frozen=True, kw_only=True, tag="limit"):
    """The most bytes of a resource that a process `used`, without the hooks'. The last record of a resource counts.

    For `addresses`, `limit` is the address at which the process's stack starts. For `commit`, `used` is the whole
    board's highest Committed_AS, and there is no limit or process.
    """

    resource: str = field(name="on")
    used: int
    limit: int | None = None
    pid: int | None = None
