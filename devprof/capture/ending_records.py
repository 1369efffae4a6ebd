"""The records of how a job's processes ended. The agent and the hooks of every process write them."""

from devprof.capture.records import Record


class EndingRecord(Record, frozen=True, kw_only=True, tag="ending"):
    """One witness's account of how a process ended. `status` is as wait gives it, and `pid` is 0 if it is not known.

    No process of the job was there to take the status of an `orphan`. If `sent`, the job has only sent this signal to
    the process, or with a `pid` of 0 to a group. The instruction that faulted lies at `offset` in the file `path`.
    """

    pid: int
    status: int
    orphan: bool = False
    sent: bool = False
    command: str | None = None
    path: str | None = None
    offset: int = 0


class StoppingRecord(Record, frozen=True, kw_only=True, tag="stopping"):
    """The monitor is about to send the job a signal of its own."""
