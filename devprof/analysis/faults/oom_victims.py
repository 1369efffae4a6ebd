"""Tells which processes of a job the kernel killed for lack of memory, and which of its kills were other programs'."""

import re
import signal
from collections.abc import Sequence

from devprof.analysis.faults.process_endings import ProcessEnding
from devprof.base.text import listing
from devprof.base.units import plural, size
from devprof.capture.evidence import Evidence
from devprof.model import Code, Finding

_KILL = re.compile(r"Killed process (\d+) (.*)")
# The kernel keeps this much of a process's name.
_NAME_LENGTH = 15
# The agent gives this to a job's processes.
_ADJUSTMENT = "oom_score_adj:1000"


def _logged_kills(evidence: Evidence) -> dict[int, str]:
    """Returns what the kernel's log says of each process that it killed, by pid."""
    return {int(pid): rest for pid, rest in _KILL.findall(evidence.console)}


def unnamed_kills(evidence: Evidence, name: str) -> int:
    """Returns how many of the kernel's kills may be of a process with this name, although the log lacks its pid.

    The log may be closed to the login. In a container it has other pids than the job sees.
    """
    logged = _logged_kills(evidence).values()
    alike = sum(rest.startswith(f"({name[:_NAME_LENGTH]})") or _ADJUSTMENT in rest for rest in logged)
    return min(evidence.oom_kills, max(0, evidence.oom_kills - len(logged)) + alike)


def _rss(ending: ProcessEnding) -> int:
    return ending.record.rss if ending.record else 0


def _likely_victims(evidence: Evidence, others: Sequence[ProcessEnding]) -> list[ProcessEnding]:
    """Returns the processes that the kernel's count of kills points to. The job's processes are its first choice."""
    killed = [ending for ending in others if ending.signal == signal.SIGKILL and not ending.intended]
    suspects = [ending for ending in killed if unnamed_kills(evidence, ending.name)]
    if not suspects and evidence.oom_kills > len(_logged_kills(evidence)):
        unseen = [ending for ending in others if ending.status is None and _rss(ending)]
        suspects = [ending for ending in unseen if ending.record and not ending.record.finished]
    return sorted(suspects, key=_rss, reverse=True)[: evidence.oom_kills]


def _described(victim: ProcessEnding) -> str:
    return f"{victim.name} (pid {victim.pid}, at {size(_rss(victim))})" if _rss(victim) else victim.name_and_pid


def victims_finding(evidence: Evidence, others: Sequence[ProcessEnding]) -> Finding | None:
    """Returns the error if the kernel killed any of these processes for lack of memory."""
    logged = _logged_kills(evidence)
    victims = [ending for ending in others if ending.pid in logged]
    verb = "killed" if victims else "probably killed"
    victims = victims or _likely_victims(evidence, others)
    if not victims:
        return None
    message = (
        f"The kernel {verb} {plural(len(victims), 'process')} of the job for lack of memory: "
        f"{listing([_described(victim) for victim in victims], 4)}. "
        f"The board had {size(evidence.available_bytes)} available at the start."
    )
    return Finding.of(Code.OUT_OF_MEMORY, message)
