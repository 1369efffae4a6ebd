"""Puts together what the agent and the hooks have seen of how each process of a job ended."""

import posixpath
import signal
from collections import defaultdict
from typing import NamedTuple

from devprof.capture.ending_records import EndingRecord, StoppingRecord
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import KillRecord, ProcessRecord

# Death by one of these is a crash. firmware_hooks/common/ending_record.h has the same list.
FAULT_SIGNALS = frozenset(
    {signal.SIGILL, signal.SIGTRAP, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV, signal.SIGSYS}
)


class ProcessEnding(NamedTuple):
    """How one process ended. `status` is as wait gives it, and None if no one saw it. `pid` is 0 if it is not known.

    `record` has the figures of a process that the monitor has listed, and `fault` the place of its crash. No process of
    the job took the status of an `orphan`. It is `intended` if the job sent the signal, or if devprof stopped the job.
    """

    pid: int
    command: str
    status: int | None
    record: ProcessRecord | None
    fault: EndingRecord | None
    orphan: bool
    intended: bool

    @property
    def signal(self) -> int | None:
        return (self.status or 0) & 0x7F or None

    @property
    def exit_status(self) -> int | None:
        return None if self.status is None or self.signal else self.status >> 8 & 0xFF

    @property
    def crashed(self) -> bool:
        return self.signal in FAULT_SIGNALS

    @property
    def name(self) -> str:
        return posixpath.basename(self.command) or "a process"

    @property
    def name_and_pid(self) -> str:
        return f"{self.name} (pid {self.pid})" if self.pid else self.name


class _Account(NamedTuple):
    """A record, and whether devprof's own signals can be the reason for what it says."""

    record: EndingRecord
    by_devprof: bool


def _accounts(parsed: ParsedExecution) -> dict[int, list[_Account]]:
    """Returns the accounts of each pid, in the order in which they were written."""
    # The monitor sends SIGTERM, SIGKILL, or the one and then the other.
    killed_after = len(parsed.endings.all(StoppingRecord)) if parsed.timeline.all(KillRecord) else None
    accounts, stops = defaultdict(list), 0
    for record in parsed.endings.in_order:
        stops += isinstance(record, StoppingRecord)
        if isinstance(record, EndingRecord) and not record.sent:
            by_devprof = stops == killed_after if record.status == signal.SIGKILL else stops > 0
            accounts[record.pid].append(_Account(record, by_devprof))
    return accounts


def _ending(
    pid: int, accounts: list[_Account], record: ProcessRecord | None, sent: set[tuple[int, int]]
) -> ProcessEnding:
    """Returns the ending that some accounts give. They differ if the pid was used again, and then a crash counts."""
    told = [account.record for account in accounts]
    worst = max(accounts, key=lambda account: account.record.status & 0x7F in FAULT_SIGNALS, default=None)
    status = worst.record.status if worst else None
    commands = [*(each.command for each in told), record.command if record else None]
    return ProcessEnding(
        pid=pid,
        command=next(filter(None, commands), ""),
        status=status,
        record=record,
        fault=next((each for each in told if each.path), None),
        orphan=any(each.orphan for each in told),
        intended=worst is not None and (worst.by_devprof or (pid, status) in sent or (0, status) in sent),
    )


def process_endings(parsed: ParsedExecution) -> list[ProcessEnding]:
    """Returns the ending of each process that is known to have ended, the first process among them."""
    accounts = _accounts(parsed)
    records = {record.pid: record for record in parsed.capture.all(ProcessRecord) if not record.running}
    sent = {(record.pid, record.status) for record in parsed.endings.all(EndingRecord) if record.sent}
    nameless = [_ending(0, [account], None, sent) for account in accounts.pop(0, [])]
    named = [
        _ending(pid, accounts.get(pid, []), records.get(pid), sent) for pid in dict.fromkeys([*accounts, *records])
    ]
    # system and pclose give no pid, so theirs may be an ending that another witness has seen too.
    seen = {ending.signal for ending in named}
    return named + [ending for ending in nameless if ending.signal not in seen]
