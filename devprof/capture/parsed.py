"""Parses the streams of one execution into records, in today's form."""

from functools import cached_property

from devprof.capture import older_formats
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.parsing import Records, parse_stream
from devprof.capture.profiles import ProcessStacks, read_profiles
from devprof.capture.records import CodeRecord
from devprof.capture.snapshot import Snapshot, further_snapshots


class ParsedExecution:
    """The records of one execution. Each stream is parsed when it is first needed."""

    def __init__(self, saved: SavedExecution) -> None:
        self._evidence, self._names = saved.evidence, saved.names
        self.first_pid = saved.evidence.ending.pid if saved.evidence.ending else 0

    @cached_property
    def capture(self) -> Capture:
        return Capture(older_formats.with_stack_ids(parse_stream(self._evidence.capture)))

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot.parse(self._evidence.snapshot)

    @cached_property
    def _further_snapshots(self) -> dict[tuple[int, bool], Snapshot]:
        return further_snapshots(self._evidence.further_snapshots)

    def peak_of(self, pid: int) -> Snapshot:
        """Returns the snapshot of a process's peak, which is empty if there is none."""
        if pid == self.first_pid:
            return self.snapshot
        return self._further_snapshots.get((pid, False)) or Snapshot([])

    def end_of(self, pid: int) -> Snapshot | None:
        """Returns the snapshot of a process's end. There is one only if it kept much memory that it had freed."""
        return self._further_snapshots.get((pid, True))

    @cached_property
    def timeline(self) -> Records:
        return Records(parse_stream(self._evidence.timeline))

    @cached_property
    def endings(self) -> Records:
        return Records(parse_stream(self._evidence.endings))

    @cached_property
    def code(self) -> list[CodeRecord]:
        """The executable mappings of the first process, the latest last."""
        return [*self.snapshot.all(CodeRecord), *self.capture.all(CodeRecord)]

    @cached_property
    def stacks(self) -> dict[int, ProcessStacks]:
        """The stacks of each process, by pid. The first process is always there, and comes first."""
        profiles = read_profiles(self._evidence.stacks, self.capture)
        stacks = {pid: ProcessStacks(profile, self._names.calls) for pid, profile in profiles.items()}
        first = stacks.get(self.first_pid)
        if first is None:
            first = older_formats.stacks_from_callers(self.capture, self.snapshot, self.code, self._names)
        return {self.first_pid: first} | stacks

    @cached_property
    def checkpoint_stacks(self) -> ProcessStacks:
        """The stacks that the checkpoints of a leak test refer to.

        Older hooks write the checkpoints even where a script started the program, and so today's wrote a profile.
        """
        older = older_formats.stacks_from_callers(self.capture, Records([]), self.capture.all(CodeRecord), self._names)
        return older if older.table.in_order else self.stacks[self.first_pid]
