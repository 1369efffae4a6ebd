"""Describes the processes of a job, other than its first, that crashed or failed in the background."""

import posixpath
import signal
from collections import defaultdict
from collections.abc import Sequence

from devprof.analysis.faults.process_endings import ProcessEnding
from devprof.analysis.stacks.sites import SiteNamer
from devprof.base.text import listing
from devprof.base.units import MIB, plural
from devprof.capture.ending_records import EndingRecord
from devprof.capture.names import Names
from devprof.capture.records import CodeRecord, ProcessRecord
from devprof.model import Code, Finding

_MOST_NAMED = 4
# A helper such as grep or test, whose status is only an answer, has much less anonymous memory than this.
_WORKING_BYTES = MIB
# A fork of one of these runs a part of a script, and is no daemon.
_SHELLS = frozenset({"sh", "ash", "bash", "dash", "hush", "busybox"})
# A process that the job kills as it leaves is gone within this time.
_DYING_MS = 500


def _signal_name(number: int | None) -> str:
    return next((known.name for known in signal.Signals if known == number), f"signal {number}")


def _place(fault: EndingRecord | None, names: Names) -> str:
    """Returns words that say where a fault was, or nothing."""
    if fault is None or fault.path is None:
        return ""
    # A namer takes return addresses, which lie after their instruction.
    site = SiteNamer([CodeRecord(start=1, size=1, offset=fault.offset, path=fault.path)], names).site(2)
    return f" in {site.function} at {site.source}" if site.source else f" in {site.function}"


def crashes_finding(others: Sequence[ProcessEnding], names: Names) -> Finding | None:
    """Returns the error that names the processes that died of a fault. Those that died alike are told of together."""
    alike: dict[tuple[str, str], list[ProcessEnding]] = defaultdict(list)
    for ending in others:
        if ending.crashed:
            alike[ending.name, _signal_name(ending.signal) + _place(ending.fault, names)].append(ending)
    if not alike:
        return None
    clauses = [
        f"{first.name_and_pid} died of {how}" + (f", and so did {len(more):,} more like it" if more else "")
        for (_, how), (first, *more) in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]
    count = plural(sum(map(len, alike.values())), "process")
    return Finding.of(Code.PROCESS_CRASHED, f"{count} of the job crashed: {'; '.join(clauses[:_MOST_NAMED])}.")


def _how(ending: ProcessEnding) -> str:
    if ending.signal:
        return f"{ending.name_and_pid} was ended by {_signal_name(ending.signal)}"
    return f"{ending.name_and_pid} exited with status {ending.exit_status}"


def _ms_after(record: ProcessRecord, others: Sequence[ProcessRecord]) -> int:
    """Returns by how many milliseconds a process outlived all the others, or 0."""
    if any(other.ended_ms is None for other in others):
        return 0
    return max(0, (record.ended_ms or 0) - max((other.ended_ms or 0 for other in others), default=0))


def _ended_the_job(ending: ProcessEnding, first: ProcessRecord, processes: Sequence[ProcessRecord]) -> bool:
    """Says whether an orphan's failure is the job's, since it carried on the program's work, as a daemon does."""
    record = ending.record
    if record is None:
        return False
    if ending.signal:
        was_alone = _ms_after(record, [other for other in processes if other is not record]) > _DYING_MS
        return was_alone and ending.signal in (signal.SIGKILL, signal.SIGTERM)
    is_fork = record.command == first.command and posixpath.basename(first.command) not in _SHELLS
    return _ms_after(record, [first]) > 0 and (is_fork or record.anonymous >= _WORKING_BYTES)


def background_finding(
    others: Sequence[ProcessEnding], first_pid: int, processes: Sequence[ProcessRecord], *, ended_early: bool
) -> Finding | None:
    """Returns a finding for the orphans that failed without a crash, since nothing in the job can have noticed that.

    `ended_early` says that a service was over before its duration, which such a failure then explains.
    """
    failed = [
        ending
        for ending in others
        if ending.orphan
        and ending.status
        and not (ending.crashed or ending.intended or ending.signal == signal.SIGPIPE)
    ]
    if not failed:
        return None
    first = next((process for process in processes if process.pid == first_pid), None)
    if decisive := [ending for ending in failed if ended_early or (first and _ended_the_job(ending, first, processes))]:
        message = f"The job went on in the background, and failed there: {listing(list(map(_how, decisive)), 4)}."
        return Finding.of(Code.BACKGROUND_FAILED, message)
    message = f"In the background, {listing(list(map(_how, failed)), _MOST_NAMED)}. Nothing in the job waited for it."
    return Finding.of(Code.BACKGROUND_FAILED, message, severity="warning")
