"""Measures as usual, and then searches under a cgroup's limit for the least memory that will do."""

import shutil
from pathlib import Path

from devprof.analysis.fit.judgement import failure_in
from devprof.analysis.minimum.outcome import highest_input, is_thrashing, outcome_without_limit, trials_of
from devprof.analysis.minimum.result import not_found, with_minimum
from devprof.analysis.minimum.search import expected_range, next_limit
from devprof.base.deadline import Deadline, pause
from devprof.base.units import size
from devprof.board.agent.client import FOLDER
from devprof.board.cgroup import Cgroup, NoCgroup, empty_file_cache, own_cgroup
from devprof.board.execute import BoardProcess
from devprof.capture.folder import ExecutionFolder
from devprof.capture.names import Names
from devprof.capture.trials import SEARCH, CgroupCounts, LimitedRun, Search, run_path, search_path
from devprof.engines.interface import Case
from devprof.errors import BoardError, DiskFull
from devprof.jobs.context import JobContext, RunMode, launch_of, send
from devprof.jobs.procedure import Procedure
from devprof.model import Code, Result
from devprof.model.metrics import MADE_UP_VALUES

_USE_A_VIRTUAL_BOARD = "A virtual board has one: use -t armv7-neon or -t aarch64-neon."
_POLL_SECONDS = 0.2


class _Searcher:
    """Runs the job under one limit after another, with its hooks disabled and its RSS unwatched."""

    def __init__(self, context: JobContext, case: Case, cgroup: Cgroup, folder: Path) -> None:
        self._context, self._case, self._cgroup, self._folder = context, case, cgroup, folder
        self._runs: list[LimitedRun] = []
        # The counts at which the present run was cut short.
        self._last_counts: CgroupCounts | None = None

    def _kill_if_failing(self) -> None:
        """Kills the job if it thrashes or has lost a process, after which it could take hours or wait for ever."""
        if self._last_counts:
            return
        counts = self._cgroup.counts()
        unlimited = self._runs[0].counts if self._runs else counts
        if counts.oom_kills or is_thrashing(counts, unlimited):
            self._last_counts = counts
            self._context.session.agent.kill_all()

    def _outlives(self, deadline: Deadline) -> bool:
        """Waits for the processes that went into the background. Returns whether some are still there."""
        while not self._cgroup.is_empty():
            if deadline.passed:
                return True
            self._kill_if_failing()
            pause(_POLL_SECONDS)
        return False

    def _run(self, limit_bytes: int | None) -> None:
        context, folder = self._context, ExecutionFolder(run_path(self._folder, len(self._runs)))
        (sent,) = send(context, [self._case])  # the last run may have changed its files
        limit = "no limit" if limit_bytes is None else f"a limit of {size(limit_bytes)}"
        context.session.task.stage("run", f"finding the minimum: running with {limit}")
        launch = launch_of(context, sent, RunMode(hooks_disabled=True, followed=True, launcher=self._cgroup.launcher))
        folder.begin(sent.metadata)
        self._last_counts = None
        with self._cgroup.made(limit_bytes):
            cold = empty_file_cache(context.session)
            deadline = Deadline(launch.seconds)
            evidence = BoardProcess(context.session, launch, folder.keep).run(context.boot_id, self._kill_if_failing)
            folder.finish(evidence, Names())
            if evidence.lost:
                raise evidence.lost.as_error()
            if evidence.disk_full:
                raise DiskFull("The board's disk filled up during a run.", "Free some space, or set work_root.")
            overran = self._outlives(deadline)
            counts = self._last_counts or self._cgroup.counts()
        self._runs.append(LimitedRun(limit_bytes=limit_bytes, counts=counts, cold=cold, overran=overran))

    def search(self, measured: Result) -> tuple[LimitedRun, ...]:
        """Makes the runs of the search, and returns them.

        The first has no limit. It shows how much of its files the job reads when it reads each once.
        """
        self._run(None)
        if outcome_without_limit(measured, self._runs[0], self._folder) == "ok":
            expected = expected_range(measured, self._runs[0].counts)
            while limit := next_limit(trials_of(self._runs, self._folder), expected):
                self._run(limit)
        return tuple(self._runs)


def _ram_file_bytes(context: JobContext) -> int:
    """Returns the bytes that the program and its data take where they were sent, if that is RAM, and else 0."""
    if context.metadata.board is None or not context.metadata.board.work_in_ram:
        return 0
    folder, staged = context.session.folder, context.staged
    sizes = {path: file.size for path, file in staged.files.items() if f"{folder}/{path}" != staged.preload}
    sizes |= {f"run/{path}": length for path, length in context.session.agent.walk(f"{folder}/run").items()}
    return sum(length for length in sizes.values() if length != FOLDER)


def _search(context: JobContext, measured: Result, folder: Path) -> Search:
    if context.metadata.under_qemu_user:
        return Search(obstacle=f"qemu-user has no kernel whose cgroup could limit the job. {_USE_A_VIRTUAL_BOARD}")
    together = context.network.feeder.together(context.cases) if measured.inputs else None
    case = together or context.cases[highest_input(measured) if measured.inputs else 0]
    context.session.task.stage("run", "finding the minimum: making a cgroup")
    try:
        with own_cgroup(context.session) as cgroup:
            runs = _Searcher(context, case, cgroup, folder).search(measured)
    except NoCgroup as reason:
        return Search(obstacle=f"it takes a cgroup, and on this board {reason}. {_USE_A_VIRTUAL_BOARD}")
    return Search(runs=runs, ram_file_bytes=_ram_file_bytes(context))


def _is_searchable(measured: Result) -> bool:
    return measured.ran_to_end and not failure_in(measured) and not measured.has(Code.SIZES_FROM_MADE_UP_VALUES)


def _unsearchable(measured: Result) -> Result:
    """Returns the result of a measurement in which the job failed."""
    if measured.error:
        return measured
    if measured.has(Code.SIZES_FROM_MADE_UP_VALUES):
        return not_found(measured, f"{MADE_UP_VALUES}.")
    return not_found(measured, "the job must first run to its end without a limit, and without a failure.")


class MinimumOfOneInput(Procedure):
    """Performs a measurement, and then the search for the minimum."""

    def __init__(self, measurement: Procedure) -> None:
        self._measurement = measurement

    def perform(self, context: JobContext, folder: Path) -> Result:
        measured = self._measurement.perform(context, folder)
        shutil.rmtree(search_path(folder).parent, ignore_errors=True)  # an earlier attempt's would pass for this one's
        if not _is_searchable(measured):
            return _unsearchable(measured)
        try:
            search = _search(context, measured, folder)
        except BoardError as error:
            return measured.failing(error, context.session.task.current)
        SEARCH.save(search_path(folder), search)
        return with_minimum(measured, search, folder)

    def conclude(self, folder: Path) -> Result | None:
        measured = self._measurement.conclude(folder)
        if measured is None:
            return None
        if not _is_searchable(measured):
            return _unsearchable(measured)
        if not search_path(folder).is_file():
            return None
        return with_minimum(measured, SEARCH.load(search_path(folder)), folder)


class MinimumOfSweep(MinimumOfOneInput):
    """Performs a sweep, and then the search, which resuming repeats.

    It is on all the inputs in one process if they were run so, and else on the one with the highest peak.
    """

    iterates = True
