"""The order of shrinking: plan, write a copy, prove it on every target, and leave out what fails until all pass."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.files import write_atomically
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning import savings
from devprof.engines.blueoil.shrink.planning.advice import refuse_unmended_overruns
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.planning.plan import Exclusion, ShrinkPlan, TargetPlan, make_plan
from devprof.engines.blueoil.shrink.proof.blame import blame
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed, coverage
from devprof.engines.blueoil.shrink.proof.trial import TargetTrial
from devprof.engines.blueoil.shrink.rewriting.checksums import require_the_check
from devprof.engines.blueoil.shrink.rewriting.copy import patch_for, write_copy
from devprof.engines.blueoil.shrink.rewriting.pointers import with_steady_pointers
from devprof.engines.blueoil.shrink.rewriting.rewrite import rewrite
from devprof.engines.interface import Feeder
from devprof.engines.shrinking import ShrinkOptions, TargetRunner
from devprof.model import ArenaSlot, Code, Finding, Result, Shrink

_MOST_COPIES = 10


def _arena_slots(plan: TargetPlan) -> tuple[ArenaSlot, ...]:
    return tuple(
        ArenaSlot(
            name=slot.name,
            kind="activation" if slot.name in plan.outline.outputs else "scratch",
            offset=plan.layout.offsets[slot.name],
            bytes=slot.bytes,
            first_step=slot.first,
            last_step=min(slot.last, len(plan.outline.operations) - 1),
            shares=slot.shares,
        )
        for slot in plan.layout.slots
    )


def _findings(plan: ShrinkPlan, trial: TargetTrial) -> list[Finding]:
    found = []
    for exclusion in plan.exclusions:
        what = (
            f"The step {exclusion.step} was"
            if exclusion.step
            else f"The change of {', '.join(sorted(exclusion.buffers))} was"
        )
        message = f"{what} dropped, since {exclusion.reason}."
        found.append(Finding.of(Code.STEP_DROPPED, message))
    for overrun in savings.predicted_overruns(trial.outline):
        message = f"The original overruns {overrun.buffer.name} in the layer {overrun.layer}. The copy does not."
        found.append(Finding.of(Code.OVERRUN_MENDED, message, buffers=(overrun.buffer.name,)))
    if trial.after_figures.seconds is None:
        message = "An inference could not be timed, since other work kept it from the target's cores."
        found.append(Finding.of(Code.NOT_TIMED, message))
    return found


def _shrunk(plan: ShrinkPlan, trial: TargetTrial, project: Path, patch: Path) -> Result:
    target = plan.target(trial.outline)
    proved, not_proved = coverage(trial.outline, banded=bool(plan.changes.bands))
    shrink = Shrink(
        project=str(project),
        patch=str(patch),
        before=trial.before_figures,
        after=trial.after_figures,
        steps=savings.steps_of(plan, target),
        checks=tuple(trial.checks),
        left=savings.what_is_left(plan, target),
        proved=f"{proved} {trial.libraries.proved}".strip(),
        not_proved=f"{not_proved} {trial.libraries.not_proved}".strip(),
        arena=_arena_slots(target),
        layers=tuple(operation.name for operation in trial.outline.operations),
    )
    return replace(trial.measured_copy(), shrink=shrink).adding(*_findings(plan, trial))


def _refused(runner: TargetRunner, name: str, reason: CannotShrink, trials: Sequence[TargetTrial]) -> Result:
    shrink = Shrink()
    for trial in trials:
        if trial.runner is runner:
            shrink = Shrink(before=trial.before_figures, checks=tuple(trial.checks))
    result = Result(target=runner.name, program=name, threads=runner.machine.threads, shrink=shrink)
    return result.adding(Finding.of(Code.NOT_SHRUNK, str(reason)))


def _worthwhile_plan(trials: Sequence[TargetTrial], exclusions: Sequence[Exclusion]) -> ShrinkPlan:
    """Returns the plan for all targets. Raises CannotShrink if it gains nothing, or leaves an overrun."""
    plan = make_plan([trial.outline for trial in trials], exclusions)
    for target in plan.targets:
        refuse_unmended_overruns(target)
    first = plan.targets[0]
    if not any(savings.saved_bytes(target) > 0 or savings.mends_an_overrun(target) for target in plan.targets):
        left = " ".join(savings.what_is_left(plan, first))
        raise CannotShrink(f"No change that devprof can prove would save memory. {left}".strip())
    return plan


def _first_exclusion(plan: ShrinkPlan, copy: BlueoilProject, trials: Sequence[TargetTrial]) -> Exclusion | None:
    """Proves the copy on each target. Returns what the first failed check rules out, or None if all pass."""
    for trial in trials:
        try:
            trial.prove(plan, copy)
        except CheckFailed as failure:
            exclusion = blame(plan.target(trial.outline), failure)
            if exclusion is None or len(plan.exclusions) + 1 >= _MOST_COPIES:
                raise CannotShrink(
                    f"No copy passed the proof on {trial.runner.name}. In the last, {failure}."
                ) from None
            trial.runner.task.note(f"Trying again with less, since {exclusion.reason}.")
            return exclusion
    return None


class ProjectShrinker:
    """Shrinks a Blueoil project by rewriting its source."""

    usual_slowdown: float | None = None

    def __init__(self, project: BlueoilProject, feeder: Feeder) -> None:
        self._project, self._feeder = project, feeder

    def products(self) -> tuple[str, ...]:
        name = self._project.root.name
        return name, name.removesuffix(".prj") + ".patch"

    def _proved_copy(self, trials: Sequence[TargetTrial], draft: Path) -> tuple[ShrinkPlan, dict[str, bytes]]:
        exclusions: list[Exclusion] = []
        while True:
            plan = with_steady_pointers(_worthwhile_plan(trials, exclusions))
            changed = rewrite(plan)
            write_copy(self._project.root, draft, changed)
            copy = BlueoilProject(draft, self._project.name)
            for trial in trials:
                require_the_check(copy, trial.variant)
            exclusion = _first_exclusion(plan, copy, trials)
            if exclusion is None:
                return plan, changed
            exclusions.append(exclusion)

    def shrink(self, runners: Sequence[TargetRunner], options: ShrinkOptions) -> list[Result]:
        """Shrinks the project for these targets, and returns a result for each.

        The copy is made among the scratch files, and is moved into `out` only once it has passed.
        """
        copy, patch = (options.out / name for name in self.products())
        draft = options.scratch / "draft" / copy.name
        trials: list[TargetTrial] = []
        try:
            for number, runner in enumerate(runners):
                runner.task.stage("estimate", "planning")
                scratch = options.scratch / str(number)
                trials.append(TargetTrial(self._project, self._feeder, runner, scratch, options.input))
            plan, changed = self._proved_copy(trials, draft)
            write_atomically(patch, patch_for(self._project.root, changed))
            draft.rename(copy)
            results = [_shrunk(plan, trial, copy, patch) for trial in trials]
        except CannotShrink as reason:
            results = [_refused(runner, self._project.name, reason, trials) for runner in runners]
        # After an error they stay, with the log that it names.
        for trial in trials:
            trial.clean_up()
        return results
