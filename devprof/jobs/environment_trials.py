"""Runs a staged program without the hooks, under one environment after another."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from devprof.analysis.execution import analyse_execution
from devprof.analysis.faults.unhooked_rerun import WITHOUT_HOOKS
from devprof.analysis.repeatable import Behaviour, Repeatable
from devprof.board.agent.client import FOLDER
from devprof.board.execute import BoardProcess
from devprof.capture.folder import SavedExecution
from devprof.capture.names import Names
from devprof.engines.plain.environment import variables_for
from devprof.engines.setting_search import SettingChange, Trial
from devprof.errors import DiskFull
from devprof.jobs.context import JobContext, RunMode, launch_of, send
from devprof.jobs.target_runner import how_it_ended
from devprof.model import Result
from devprof.model.metrics import TOTAL

_FIRST_RUNS = 3
# A run that takes this many times as long as those with no changes, and this many seconds more, is taken to hang.
_HANG_FACTOR, _HANG_SECONDS = 20, 30
# Far beyond what the search excuses as noise.
_DIFFERS = 1_000_000


def why_it_failed(result: Result) -> str | None:
    """Returns the message of a failure of the program's own, or None. A budget is no concern of the program's."""
    if not result.ran_to_end:
        return next((finding.message for finding in result.findings if finding.severity == "error"), result.status)
    if result.run and result.run.output_check == "failed":
        return "Its own comparison failed."
    return None


def _doubt(result: Result) -> str:
    if result.growth and result.growth.verdict == "grows":
        return "it was still growing when it was stopped"
    figure = TOTAL.figure(result)
    return figure.doubt if figure.is_lower_bound else ""


def _sure_total(result: Result) -> int:
    """Returns the bytes that are surely the job's. On a busy board, the rest of its total moves with other programs."""
    return int(max(0, TOTAL.figure(result).least))


class EnvironmentTrials:
    """The `TrialRunner` of a program, which has been `measured` as it is.

    Every run with no changes adds to what is known to vary from run to run, in the memory and in the output.
    """

    # It is known from the first run on, which must have no changes.
    repeatable: Repeatable

    def __init__(self, context: JobContext, measured: Result) -> None:
        self._context, self._measured, self._timeout_factor = context, measured, 1.0
        self._behaviours: list[Behaviour] = []
        self._totals: list[int] = []
        self._seconds: list[float] = []

    @property
    def noise_bytes(self) -> int:
        """How far the total moves by chance: as any program's does, or as it has in the runs with no changes."""
        return max(TOTAL.noise.of(self._measured, min(self._totals)), max(self._totals) - min(self._totals))

    def _learn(self, behaviour: Behaviour) -> None:
        if behaviour not in self._behaviours:
            self._behaviours.append(behaviour)
            self.repeatable = Repeatable(self._behaviours, is_service=self._context.request.duration is not None)

    def _written_files(self, sent: Collection[str]) -> dict[str, bytes]:
        """Returns the digest of each file that the program has made in its working folder."""
        agent, folder = self._context.session.agent, f"{self._context.session.folder}/run/"
        sizes = {
            folder + name: length
            for name, length in agent.walk(folder.rstrip("/")).items()
            if length != FOLDER and f"run/{name}" not in sent and "__pycache__/" not in name
        }
        return {path.removeprefix(folder): found[1] for path, found in agent.digests(sizes).items() if found}

    def _execute(self, variables: Mapping[str, str], *, watched: bool) -> tuple[Result, Behaviour]:
        context = self._context
        (sent,) = send(context, context.cases[:1])  # the last run may have changed its files
        context.session.task.current = "run"
        mode = RunMode(
            hooks_disabled=True,
            watched=watched,
            followed=True,
            variables=variables,
            timeout_factor=self._timeout_factor,
        )
        evidence = BoardProcess(context.session, launch_of(context, sent, mode)).run(context.boot_id)
        if evidence.lost:
            raise evidence.lost.as_error()
        if evidence.disk_full:
            raise DiskFull("The board's disk filled up during a run.", "Free some space, or set work_root.")
        context.session.agent.kill_all()
        result = analyse_execution(SavedExecution(replace(sent.metadata, unhooked=WITHOUT_HOOKS), evidence, Names()))
        files = self._written_files({*sent.metadata.uploads, *context.staged.links})
        return result, Behaviour(how_it_ended(evidence), evidence.output, files)

    def measure(self, changes: tuple[SettingChange, ...], *, watched: bool) -> tuple[Trial, Result]:
        """Runs the program once. If `watched`, it stops at each system call, which takes time and misses no peak."""
        names = " + ".join(change.name for change in changes)
        self._context.session.task.stage("run", f"{'trying' if watched else 'timing'} {names or 'it as it is'}")
        variables = variables_for(changes, self._context.request.variables)
        result, behaviour = self._execute(variables, watched=watched)
        if failure := why_it_failed(result):
            return Trial(changes, variables, failure=failure.removesuffix(".")), result
        seconds = (result.run and result.run.seconds) or 0
        if not changes:
            self._learn(behaviour)
            self._seconds.append(seconds)
            self._totals += [_sure_total(result)] if watched else []
        if self.repeatable.difference(behaviour):
            self.timed_run(())  # what it prints may have changed by itself since, as the minute does in a log
        difference = self.repeatable.difference(behaviour)
        trial = Trial(
            changes,
            variables,
            rss_bytes=(result.job and result.job.peak_bytes) or 0,
            total_bytes=_sure_total(result),
            seconds=0 if watched else seconds,
            deviation=_DIFFERS if difference else 0,
            agreement=difference or "",
            doubt=_doubt(result) if watched else "",
        )
        return trial, result

    def run(self, changes: tuple[SettingChange, ...]) -> Trial:
        return self.measure(changes, watched=True)[0]

    def timed_run(self, changes: tuple[SettingChange, ...]) -> Trial:
        """Returns a run's time; with no changes, the quickest of all so far, since a slow one would excuse a change."""
        trial = self.measure(changes, watched=False)[0]
        return trial if changes else trial._replace(seconds=min(self._seconds))

    def start(self, *, timed: bool) -> Trial:
        """Runs the program as it is a few times. Returns a run that failed, or else the smallest."""
        runs = [self.run(()) for _ in range(_FIRST_RUNS)]
        smallest = min(runs, key=lambda run: (not run.failure, run.bytes))
        if smallest.failure:
            return smallest
        patience = _HANG_FACTOR * max(self._seconds) + _HANG_SECONDS
        self._timeout_factor = min(1, patience / self._context.request.timeout)
        return smallest._replace(seconds=self.timed_run(()).seconds) if timed else smallest
