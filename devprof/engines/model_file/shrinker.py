"""Finds the settings under which a model takes the least memory on each target, and hands them over."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.files import write_atomically
from devprof.base.text import slug
from devprof.base.units import plural
from devprof.engines.interface import Case
from devprof.engines.model_file import bundle
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.model_file.search import AGREES, SettingSearch, as_tried
from devprof.engines.model_file.trial_runner import COMPARED_INFERENCES, Arrangement, LabRig
from devprof.engines.shrinking import ShrinkOptions, TargetRunner, Tuned
from devprof.errors import InputError
from devprof.model import Code, Finding, Result, Shrink, ShrinkCheck, ShrinkFigures, ShrinkStep

_SNIPPET_FILES = {"c": "settings.c", "python": "settings.py"}
_NOT_PROVED = (
    "Other inputs, shapes, thread counts and releases of the engine were not tried, and a converted file may suit "
    "only this CPU."
)


def _figures(result: Result, seconds: float) -> ShrinkFigures:
    job = result.job
    return ShrinkFigures(heap_bytes=job and job.heap_bytes, rss_bytes=job and job.rss_bytes, seconds=seconds)


def _not_shrunk(result: Result, shrink: Shrink, why: str) -> Result:
    return replace(result, shrink=shrink).adding(Finding.of(Code.NOT_SHRUNK, why))


def _why_nothing_was_taken(search: SettingSearch) -> str:
    if any(tried.outcome == "too-slow" for tried in search.tried):
        return "Every setting that saves memory is slower than is allowed. Raise --max-slowdown."
    return "None of the settings that were tried saves memory and gives the same output."


class _OnOneTarget:
    """All of it happens during one visit."""

    def __init__(self, model: OpenedModel, lab: TargetRunner, workshop: ShrinkOptions, scratch: Path) -> None:
        self._model, self._lab, self._workshop, self._scratch = model, lab, workshop, scratch
        self._case = Case("input", workshop.input)
        self._rig = LabRig(model, lab, self._case, scratch)

    def _measured(self, arrangement: Arrangement, outputs: Path, *, before: bool) -> Result:
        """It is held to the `outputs` that the same settings gave in the search."""
        expected = outputs.with_name(f"first-{outputs.name}")
        bundle.copy_first_inference(outputs, expected)
        tuned = Tuned(arrangement.settings, arrangement.made)
        return self._lab.measure(arrangement.path, self._case._replace(expected=expected), before=before, tuned=tuned)

    def _steps(self, search: SettingSearch) -> tuple[ShrinkStep, ...]:
        steps = []
        for move in self._model.engine.tuning.moves:
            step = ShrinkStep(name=move.name, bytes=search.gains.get(move.name, 0), description=move.description)
            if move.name not in search.gains:
                step = replace(step, not_taken=search.verdicts.get(move.name, "--set has decided it"))
            steps.append(step)
        return tuple(steps)

    def _checks(self, search: SettingSearch, after: Result) -> tuple[ShrinkCheck, ...]:
        best, inputs = search.best, plural(COMPARED_INFERENCES, "input")
        agreement = f"on {inputs}, {best.agreement}"
        if search.noise and best.deviation > AGREES:
            agreement += f"; but with the old settings and the least noise in the input, {search.noise.agreement}"
        passed = after.run is not None and after.run.output_check == "passed"
        return (
            ShrinkCheck(name="outputs", passed=True, detail=agreement),
            ShrinkCheck(name="handed-over", passed=passed, detail="these files and settings give that output again"),
        )

    def _doubts(self, search: SettingSearch) -> list[Finding]:
        if search.best.deviation > AGREES:
            message = (
                "The kernels round differently, and this model's output changes with that, though no more than with "
                "the least noise in its input. Check its accuracy on your own data before you ship it."
            )
            return [Finding.of(Code.AGREES_WITHIN_NOISE, message)]
        if bundle.distinct_inferences(self._rig.reference) > 1:
            return []
        message = "The output is the same for every input that was tried, so its agreement says little. Give --input."
        return [Finding.of(Code.OUTPUT_DOES_NOT_VARY, message)]

    def _handed_over(self, arrangement: Arrangement, folder: Path) -> tuple[Arrangement, dict[str, str]]:
        folder.mkdir(parents=True)
        made = {name: Path(shutil.move(path, folder / name)) for name, path in arrangement.made.items()}
        handed = Arrangement(made.get(arrangement.path.name, arrangement.path), arrangement.settings, made)
        snippets = self._model.engine.tuning.snippets(handed.settings, handed.path.name, self._lab.machine.threads)
        for language, text in snippets.items():
            write_atomically(folder / _SNIPPET_FILES[language], f"{text}\n".encode())
        return handed, snippets

    def _times_were_taken(self) -> str:
        if self._lab.emulation:
            return f"Times were taken under emulation on {self._lab.name}, and played no part in the choice."
        return f"Times were taken on {self._lab.name}."

    def _shrunk(self, search: SettingSearch, shrink: Shrink, folder: Path) -> Result:
        outputs = self._scratch / f"chosen{bundle.SUFFIX}"
        if failure := self._rig.saving(search.best.moves, outputs).failure:
            raise InputError(f"The chosen settings failed in a second run: {failure}.", "Run it again.")
        handed, snippets = self._handed_over(self._rig.arrange(search.best.moves), folder)
        after = self._measured(handed, outputs, before=False)
        shrink = replace(shrink, after=_figures(after, search.best.seconds), checks=self._checks(search, after))
        if not all(check.passed for check in shrink.checks):
            shutil.rmtree(folder)
            return _not_shrunk(after, shrink, "The chosen settings did not give the same output in a second run.")
        shrink = replace(shrink, project=str(handed.path), settings=dict(handed.settings), snippets=snippets)
        return replace(after, program=self._model.path.stem, shrink=replace(shrink, folder=str(folder)))

    def shrink(self, folder: Path) -> Result:
        as_given, start = Arrangement(self._model.path, self._model.settings), self._rig.attempt(())
        if start.failure:
            failed = self._lab.measure(as_given.path, self._case, before=False)
            why = f"With the settings as they are, {start.failure}. Shrink it on a like board with more memory."
            return _not_shrunk(failed, Shrink(), why)
        before = self._measured(as_given, self._rig.reference, before=True)
        search = SettingSearch(self._rig, start, None if self._lab.emulation else self._workshop.slowdown)
        search.run(self._model.open_moves())
        shrink = Shrink(
            before=_figures(before, search.best.seconds_before),
            steps=self._steps(search),
            tried=(as_tried(search.start, "start"), *search.tried),
            proved=self._times_were_taken(),
            not_proved=_NOT_PROVED,
        )
        if not search.best.moves:
            return _not_shrunk(replace(before, stacks_file=None), shrink, _why_nothing_was_taken(search))
        return self._shrunk(search, shrink, folder).adding(*self._doubts(search))


class ModelShrinker:
    usual_slowdown: float | None = 0.05

    def __init__(self, model: OpenedModel) -> None:
        self._model = model

    def products(self) -> tuple[str, ...]:
        return (f"{slug(self._model.path.stem)}.shrunk",)

    def shrink(self, labs: Sequence[TargetRunner], workshop: ShrinkOptions) -> list[Result]:
        """Each target gets a folder of its own, since what is best and what is converted depend on its CPU."""
        results, (product,) = [], self.products()
        for number, lab in enumerate(labs):
            folder = workshop.out / product / slug(lab.name.split("?")[0])
            if folder.exists():
                folder = folder.with_name(f"{folder.name}-{number + 1}")
            with lab.visit():
                if lab.emulation == "user":
                    raise InputError("Under qemu-user, a model's RSS cannot be measured.", "Use a virtual board.")
                results.append(_OnOneTarget(self._model, lab, workshop, workshop.scratch / str(number)).shrink(folder))
        return results
