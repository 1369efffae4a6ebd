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
from devprof.engines.model_file.trial_runner import COMPARED_INFERENCES, Configuration, TargetTrialRunner
from devprof.engines.setting_search import AGREES, USUAL_SLOWDOWN, SettingSearch, as_tried
from devprof.engines.shrinking import (
    ShrinkOptions,
    TargetRunner,
    Tuned,
    not_shrunk,
    saves_memory,
    shrink_check,
    shrink_figures,
)
from devprof.errors import InputError
from devprof.model import Code, Finding, Result, Shrink, ShrinkCheck, ShrinkStep
from devprof.model.verdicts import Figure, judge

_SNIPPET_FILES = {"c": "settings.c", "python": "settings.py"}
_NOT_PROVED = (
    "Other inputs, shapes, thread counts and releases of the engine were not tried, and a converted file may suit "
    "only this CPU."
)


def _wrong_outputs(result: Result) -> Figure:
    if result.run is None or not result.ran_to_end or result.run.output_check == "not-checked":
        return Figure.unknown("no output was compared")
    return Figure.exact(result.run.output_check == "failed")


class _TargetShrinker:
    """Searches, proves and hands over the settings for one target, during one visit."""

    def __init__(self, model: OpenedModel, target: TargetRunner, options: ShrinkOptions, scratch: Path) -> None:
        self._model, self._target, self._options, self._scratch = model, target, options, scratch
        self._case = Case("input", options.input)
        self._trials = TargetTrialRunner(model, target, self._case, scratch)

    def _measured(self, configuration: Configuration, outputs: Path, *, before: bool) -> Result:
        """Measures a configuration, and holds it to the `outputs` that the same settings gave in the search."""
        expected = outputs.with_name(f"first-{outputs.name}")
        bundle.copy_first_inference(outputs, expected)
        tuned = Tuned(configuration.settings, configuration.files)
        return self._target.measure(
            configuration.path, self._case._replace(expected=expected), before=before, tuned=tuned
        )

    def _steps(self, search: SettingSearch) -> tuple[ShrinkStep, ...]:
        changes = self._model.engine.tuning.changes
        return search.steps(changes, {change.name: "--set has decided it" for change in changes})

    def _checks(self, search: SettingSearch, after: Result) -> tuple[ShrinkCheck, ...]:
        best, inputs = search.best, plural(COMPARED_INFERENCES, "input")
        agreement = f"on {inputs}, {best.agreement}"
        if search.noise_trial and (best.deviation or 0) > AGREES:
            agreement += f"; but with the old settings and the least noise in the input, {search.noise_trial.agreement}"
        again = judge(_wrong_outputs(after), 0)
        return (
            shrink_check("outputs", search.agreement(best), agreement),
            shrink_check("handed-over", again, "these files and settings give that output again"),
        )

    def _warnings(self, search: SettingSearch) -> list[Finding]:
        if (search.best.deviation or 0) > AGREES:
            message = (
                "The kernels round differently, and this model's output changes with that, though no more than with "
                "the least noise in its input. Check its accuracy on your own data before you ship it."
            )
            return [Finding.of(Code.AGREES_WITHIN_NOISE, message)]
        if bundle.distinct_inferences(self._trials.reference) > 1:
            return []
        message = "The output is the same for every input that was tried, so its agreement says little. Give --input."
        return [Finding.of(Code.OUTPUT_DOES_NOT_VARY, message)]

    def _deliver(self, configuration: Configuration, folder: Path) -> tuple[Configuration, dict[str, str]]:
        folder.mkdir(parents=True)
        files = {name: Path(shutil.move(path, folder / name)) for name, path in configuration.files.items()}
        delivered = Configuration(files.get(configuration.path.name, configuration.path), configuration.settings, files)
        tuning, threads = self._model.engine.tuning, self._target.machine.threads
        snippets = {
            language: "\n".join(write(delivered.settings, delivered.path.name, threads))
            for language, write in (("c", tuning.in_c), ("python", tuning.in_python))
        }
        for language, text in snippets.items():
            write_atomically(folder / _SNIPPET_FILES[language], f"{text}\n".encode())
        return delivered, snippets

    def _times_were_taken(self) -> str:
        if self._target.emulation:
            return f"Times were taken under emulation on {self._target.name}, and played no part in the choice."
        return f"Times were taken on {self._target.name}."

    def _shrunk(self, search: SettingSearch, shrink: Shrink, before: Result, folder: Path) -> Result:
        outputs = self._scratch / f"chosen{bundle.SUFFIX}"
        if failure := self._trials.run_and_save(search.best.changes, outputs).failure:
            raise InputError(f"The chosen settings failed in a second run: {failure}.", "Run it again.")
        delivered, snippets = self._deliver(self._trials.configure(search.best.changes), folder)
        after = self._measured(delivered, outputs, before=False)
        figures = shrink_figures(after, search.best.seconds, before=False)
        shrink = replace(shrink, after=figures, checks=self._checks(search, after))
        is_proved = all(check.passed for check in shrink.checks)
        if not is_proved or not saves_memory(before, after):
            shutil.rmtree(folder)
            lacking = "save memory" if is_proved else "give the same output"
            return not_shrunk(after, shrink, f"The chosen settings did not {lacking} in a second run.")
        shrink = replace(shrink, project=str(delivered.path), settings=dict(delivered.settings), snippets=snippets)
        return replace(after, program=self._model.path.stem, shrink=replace(shrink, folder=str(folder)))

    def shrink(self, folder: Path) -> Result:
        """Returns the result for this target. What is handed over goes into `folder`."""
        as_given, start = Configuration(self._model.path, self._model.settings), self._trials.run(())
        if start.failure:
            failed = self._target.measure(as_given.path, self._case, before=False)
            why = f"With the settings as they are, {start.failure}. Shrink it on a like board with more memory."
            return not_shrunk(failed, Shrink(), why)
        before = self._measured(as_given, self._trials.reference, before=True)
        if bundle.is_blank(self._trials.reference):
            why = (
                "For every input that was tried, the model's outputs are empty or hold one and the same value, which "
                "would hide any change. Give an input that it responds to, with --input."
            )
            return not_shrunk(replace(before, stacks_file=None), Shrink(), why)
        search = SettingSearch(self._trials, start, None if self._target.emulation else self._options.slowdown)
        search.run(self._model.allowed_changes())
        shrink = Shrink(
            before=shrink_figures(before, search.best.seconds_before, before=True),
            steps=self._steps(search),
            tried=(as_tried(search.start, "start"), *search.tried),
            proved=self._times_were_taken(),
            not_proved=_NOT_PROVED,
        )
        if not search.best.changes:
            return not_shrunk(replace(before, stacks_file=None), shrink, search.why_nothing_was_taken())
        return self._shrunk(search, shrink, before, folder).adding(*self._warnings(search))


class ModelShrinker:
    """Shrinks a model by changing its engine's settings."""

    usual_slowdown: float | None = USUAL_SLOWDOWN

    def __init__(self, model: OpenedModel) -> None:
        self._model = model

    def products(self) -> tuple[str, ...]:
        return (f"{slug(self._model.path.stem)}.shrunk",)

    def shrink(self, targets: Sequence[TargetRunner], options: ShrinkOptions) -> list[Result]:
        """Returns a result for each target. Each has its own folder, since its CPU decides what is best."""
        results, (product,) = [], self.products()
        for number, target in enumerate(targets):
            folder = options.out / product / slug(target.name.split("?")[0])
            if folder.exists():
                folder = folder.with_name(f"{folder.name}-{number + 1}")
            with target.visit():
                if target.emulation == "user":
                    raise InputError("Under qemu-user, a model's RSS cannot be measured.", "Use a virtual board.")
                scratch = options.scratch / str(number)
                results.append(_TargetShrinker(self._model, target, options, scratch).shrink(folder))
        return results
