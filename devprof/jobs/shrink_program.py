"""Finds the environment under which a program takes the least memory, proves it, and hands it over."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from devprof.base.files import write_atomically
from devprof.base.units import size
from devprof.engines.plain import environment
from devprof.engines.setting_search import SettingChange, SettingSearch, Trial, least_gain
from devprof.engines.shrinking import not_shrunk, saves_memory, shrink_check
from devprof.errors import InputError
from devprof.jobs.context import JobContext
from devprof.jobs.environment_trials import EnvironmentTrials, why_it_failed
from devprof.jobs.measure import Measurement, relative_to_job
from devprof.jobs.procedure import Procedure
from devprof.jobs.target_runner import BEFORE
from devprof.model import Code, Finding, Result, Shrink, ShrinkCheck, ShrinkFigures
from devprof.model.verdicts import Figure, judge, worst

ENVIRONMENT_FILE = "settings.env"
_PROOF_RUNS = 3
_NOT_PROVED = (
    "Other inputs and loads were not tried. Files outside its working folder were not compared, nor the middle of an "
    "output of over 2 MiB."
)


def _figures(trial: Trial, seconds: float) -> ShrinkFigures:
    return ShrinkFigures(rss_bytes=trial.rss_bytes, total_bytes=trial.total_bytes, seconds=seconds or None)


class _ProgramShrinker:
    """Searches, proves and hands over the environment on one board. `before` is the program's measurement as given."""

    def __init__(self, context: JobContext, before: Result, slowdown: float) -> None:
        assert before.board
        self._context, self._request, self._before, self._board = context, context.request, before, before.board
        self._slowdown = None if self._why_not_timed() else slowdown
        self._trials = EnvironmentTrials(context, before)
        self._threads = tuple(environment.thread_changes(self._board.cores))
        self._changes = (*environment.ALLOCATOR_CHANGES, *self._threads, *environment.PYTHON_CHANGES)

    def _is_service(self) -> bool:
        return self._before.run is not None and self._before.run.stopped

    def _why_not_timed(self) -> str | None:
        if self._is_service():
            return "a service runs for as long as it is told to"
        return "the times of an emulator are not a board's" if self._board.emulation else None

    def _why_not_tried(self, change: SettingChange) -> str | None:
        request = self._request
        if environment.is_decided(change, request.variables):
            return "--env has decided it"
        if change in environment.ALLOCATOR_CHANGES:
            is_musl = self._board.libc == "musl" and self._context.staged.build.runtime == "board"
            return "musl has no such setting" if is_musl else None
        if change not in self._threads:
            return None
        if request.threads or request.project or "OMP_NUM_THREADS" in request.variables:
            return "the count of threads was given"
        return "it could slow a service down unnoticed" if self._is_service() else None

    def _proof(self, search: SettingSearch) -> tuple[Trial, Trial, tuple[ShrinkCheck, ...]]:
        """Returns the smallest of some new runs as given, the largest of as many with the changes, and the checks.

        The search keeps whatever looked best, so its own runs flatter the choice.
        """
        pairs = [
            (self._trials.measure((), watched=True), self._trials.measure(search.best.changes, watched=True))
            for _ in range(_PROOF_RUNS)
        ]
        given, changed = [old for (old, _), _ in pairs], [new for _, (new, _) in pairs]
        before, after = min(given, key=lambda run: run.bytes), max(changed, key=lambda run: run.memory.most)
        noise = least_gain(before.bytes, self._trials.noise_bytes)
        verdicts = [judge(after.memory, before.bytes - noise)]
        verdicts += [judge(Figure.exact(not saves_memory(old, new)), 0) for (_, old), (_, new) in pairs]
        saving = (
            f"the largest of {_PROOF_RUNS} new runs is below the smallest as given, by more than {size(int(noise))}"
        )
        objections = [run.failure or run.agreement for run in (*given, *changed) if run.failure or run.agreement]
        checks = (
            shrink_check("ending", judge(Figure.exact(len(objections)), 0), next(iter(objections), self._compared())),
            shrink_check("saving", worst(verdicts), after.doubt or saving),
        )
        return before, after, checks

    def _compared(self) -> str:
        repeatable = self._trials.repeatable
        if repeatable.is_silent:
            return "it ends in the same way; it prints and writes nothing that could be compared"
        if repeatable.is_whole and not self._is_service():
            return "it ends in the same way, with the same output and files"
        return "it ends in the same way, and every part of its output and files that is repeatable is the same"

    def _findings(self) -> list[Finding]:
        reason = self._why_not_timed()
        message = f"--max-slowdown was not applied, since {reason}. Check its speed before you ship these settings."
        return [Finding.of(Code.SLOWDOWN_NOT_CHECKED, message)] if reason else []

    def _handed_over(self, shrink: Shrink, variables: dict[str, str], folder: Path) -> Result:
        """Measures as the user would with these variables, and writes their file if that goes well."""
        request = replace(self._request, variables={**self._request.variables, **variables})
        result = Measurement().perform(dataclasses.replace(self._context, request=request), folder)
        if result.error:
            return result
        if failure := why_it_failed(result):
            return not_shrunk(result, shrink, f"The chosen settings failed in their last run. {failure}")
        file = folder / ENVIRONMENT_FILE
        write_atomically(file, "".join(f"{name}={value}\n" for name, value in variables.items()).encode())
        shrink = replace(
            shrink, project=request.path, settings=variables, folder=str(folder), environment_file=str(file)
        )
        return replace(result, shrink=shrink).adding(*self._findings())

    def shrink(self, folder: Path) -> Result:
        start = self._trials.start(timed=self._slowdown is not None)
        if start.failure or not start.total_bytes:
            failure = start.failure or "Its total could not be measured"
            return not_shrunk(self._before, Shrink(), f"It must run again and again as it is. {failure}.")
        untried = {change.name: why for change in self._changes if (why := self._why_not_tried(change))}
        search = SettingSearch(self._trials, start, self._slowdown, "a run", self._trials.noise_bytes)
        search.run([change for change in self._changes if change.name not in untried])
        search.drop_needless()
        shrink = search.described(Shrink(before=_figures(start, search.best.seconds_before)), self._changes, untried)
        # A program's output is never allowed to change, so there is nothing to offer.
        shrink = replace(shrink, offers=())
        if not search.best.changes:
            return not_shrunk(self._before, shrink, search.why_nothing_was_taken())
        before, after, checks = self._proof(search)
        shrink = replace(shrink, checks=checks, not_proved=_NOT_PROVED)
        if failed := next((check for check in checks if not check.passed), None):
            message = f"In new runs, the best settings failed the check `{failed.name}`. Try again on a quiet board."
            return not_shrunk(self._before, shrink, message)
        search.settle(before.bytes, after.bytes)
        best, shrink = search.best, replace(search.described(shrink, self._changes, untried), offers=())
        shrink = replace(shrink, before=_figures(before, best.seconds_before), after=_figures(after, best.seconds))
        return self._handed_over(shrink, dict(best.settings), folder)


class ShrinkProgram(Procedure):
    """Measures a program, searches for its best environment within a `slowdown`, and measures it under that."""

    def __init__(self, slowdown: float) -> None:
        self._slowdown = slowdown

    def perform(self, context: JobContext, folder: Path) -> Result:
        if context.metadata.under_qemu_user:
            raise InputError("Under qemu-user, a program's memory cannot be measured.", "Use a virtual board.")
        before = relative_to_job(folder, folder / BEFORE, Measurement().perform(context, folder / BEFORE))
        if before.error:
            return before
        if why_it_failed(before):
            return not_shrunk(
                before, Shrink(), "The program must first end well as it is. Mend it, or use a larger board."
            )
        return _ProgramShrinker(context, before, self._slowdown).shrink(folder)

    def conclude(self, folder: Path) -> Result | None:
        return None  # the trials leave only their figures
