"""Asks a board's kernel which requests its CMA could not serve during a run."""

from devprof.board.agent.client import Agent
from devprof.capture.headroom import CmaFailures, Headroom
from devprof.formats.kernel_log import tells_of_cma_failure

# So much of the log's end marks the place at which the run began. A UART would take long over all of it.
_MARKER_BYTES = 400
_MOST_LINES = 8


class CmaWatch:
    """Notes where the kernel's count and its log stand before a run. A board without CMA is asked nothing."""

    def __init__(self, agent: Agent, headroom: Headroom) -> None:
        self._agent, self._has_cma = agent, bool(headroom.meminfo.get("CmaTotal"))
        self._earlier = self._count() if self._has_cma else None
        self._marker = agent.kernel_log(_MARKER_BYTES) if self._has_cma else ""

    def _count(self) -> int | None:
        return self._agent.field("/proc/vmstat", "cma_alloc_fail ")

    def failures(self) -> CmaFailures | None:
        """Returns the failures since then, or None on a board without CMA."""
        if not self._has_cma:
            return None
        now = self._count()
        count = None if now is None or self._earlier is None else now - self._earlier
        # A request for more than all of CMA is not counted, though its driver may log it.
        if self._agent.kernel_log(_MARKER_BYTES) == self._marker and not count:
            return CmaFailures(count=count)
        log = self._agent.kernel_log()
        new = log.rpartition(self._marker)[2] if self._marker else log
        lines = [line[:200] for line in new.splitlines() if tells_of_cma_failure(line)]
        return CmaFailures(count=count, lines=tuple(lines[-_MOST_LINES:]))
