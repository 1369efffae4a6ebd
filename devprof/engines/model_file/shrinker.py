"""Finds the settings under which a model takes the least memory on each target, and hands them over."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from devprof.base.files import write_atomically
from devprof.base.units import plural
from devprof.engines.interface import Case
from devprof.engines.model_file import bundle
from devprof.engines.model_file.opened import OpenedModel
from devprof.engines.model_file.trial_runner import COMPARED_INFERENCES, Configuration, TargetTrialRunner
from devprof.engines.setting_search import SettingSearch
from devprof.engines.shrinking import (
    SettingsShrinker,
    Shrinker,
    ShrinkOptions,
    TargetRunner,
    Tuned,
    about_times,
    not_shrunk,
    saves_memory,
    shrink_check,
    shrink_figures,
)
from devprof.errors import InputError
from devprof.model import Code, Finding, Result, Shrink, ShrinkCheck
from devprof.model.verdicts import Figure, judge

_SNIPPET_FILES = {"c": "settings.c", "python": "settings.py"}
_NOT_PROVED = (
    "Other inputs, shapes, thread counts and releases of the engine were not tried, and a converted file may suit "
    "only this CPU."
)
_MADE_UP = "Made-up inputs cannot show what this model's settings save. Give a real one with --input."
_BLANK = (
    "For every input that was tried, the model's outputs are empty or hold one and the same value, which would hide "
    "any change. Give an input that it responds to, with --input."
)


def _wrong_outputs(result: Result) -> Figure:
    if result.run is None or not result.ran_to_end or result.run.output_check == "not-checked":
        return Figure.unknown("no output was compared")
    return Figure.exact(result.run.output_check == "failed")


class _TargetShrinker:
    """Searches, proves and hands over the settings for one target, during one visit."""

    def __init__(self, model: OpenedModel, target: TargetRunner, options: ShrinkOptions) -> None:
        self._model, self._target, self._options, self._scratch = model, target, options, options.scratch
        self._case = Case("input", options.input)
        self._trials = TargetTrialRunner(model, target, self._case, options.scratch)

    def _measured(self, configuration: Configuration, outputs: Path | None, *, before: bool) -> Result:
        """Measures a configuration, and holds it to the `outputs` that the same settings gave in the search."""
        case = self._case
        if outputs:
            case = case._replace(expected=outputs.with_name(f"first-{outputs.name}"))
            bundle.copy_first_inference(outputs, outputs.with_name(f"first-{outputs.name}"))
        tuned = Tuned(configuration.settings, configuration.files)
        return self._target.measure(configuration.path, case, before=before, tuned=tuned)

    def _described(self, search: SettingSearch, shrink: Shrink) -> Shrink:
        changes = self._model.engine.tuning.changes
        return search.described(shrink, changes, {change.name: "--set has decided it" for change in changes})

    def _checks(self, search: SettingSearch, after: Result) -> Iterator[ShrinkCheck]:
        if not search.output_change(search.best):
            agreement = (
                f"on {plural(COMPARED_INFERENCES if self._trials.varies else 1, 'input')}, {search.best.agreement}"
            )
            yield shrink_check("outputs", search.agreement(search.best), agreement)
        if search.differs_from_itself:
            ran = judge(Figure.exact(not after.ran_to_end), 0)
            yield shrink_check("handed-over", ran, "these files and settings run")
        else:
            again = judge(_wrong_outputs(after), 0)
            yield shrink_check("handed-over", again, "these files and settings give their output again")

    def _warnings(self, search: SettingSearch) -> list[Finding]:
        if search.output_change(search.best) or not self._trials.varies:
            return []
        if bundle.distinct_inferences(self._trials.reference) > 1:
            return []
        message = "The output is the same for every input that was tried, so its agreement says little. Give --input."
        return [Finding.of(Code.OUTPUT_DOES_NOT_VARY, message)]

    def _deliver(self, configuration: Configuration, folder: Path) -> tuple[Configuration, dict[str, str]]:
        """Fills the folder with all that the settings need, the model too, and returns the lines that set them."""
        model = self._model.reconfigured(*configuration)
        for name, path in {**model.files, **configuration.files}.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, folder / name)
        settings = model.settings_on_board
        names = [*configuration.files, *(settings[key] for key in model.engine.settings.files(settings))]
        files = {name: folder / name for name in names if (folder / name).exists()}
        tuning, threads = self._model.engine.tuning, self._target.machine.threads
        snippets = {
            language: "\n".join(write(settings, model.path.name, threads))
            for language, write in (("c", tuning.in_c), ("python", tuning.in_python))
        }
        for language, text in snippets.items():
            write_atomically(folder / _SNIPPET_FILES[language], f"{text}\n".encode())
        return Configuration(folder / model.path.name, settings, files), snippets

    def _shrunk(self, search: SettingSearch, shrink: Shrink, before: Result, folder: Path) -> Result:
        outputs = self._scratch / f"chosen{bundle.SUFFIX}"
        if failure := self._trials.run_and_save(search.best.changes, outputs).failure:
            raise InputError(f"The chosen settings failed in a second run: {failure}.", "Run it again.")
        delivered, snippets = self._deliver(self._trials.configure(search.best.changes), folder)
        after = self._measured(delivered, None if search.differs_from_itself else outputs, before=False)
        figures = shrink_figures(after, search.best.seconds or None, before=False)
        shrink = replace(shrink, after=figures, checks=tuple(self._checks(search, after)))
        is_proved = all(check.passed for check in shrink.checks)
        if not is_proved or not saves_memory(before, after):
            shutil.rmtree(folder)
            lacking = "save memory" if is_proved else "give the same output"
            return not_shrunk(after, shrink, f"The chosen settings did not {lacking} in a second run.")
        assert shrink.before.rss_bytes and figures.rss_bytes
        search.settle(shrink.before.rss_bytes, figures.rss_bytes)
        shrink = replace(shrink, project=str(delivered.path), settings=dict(delivered.settings), snippets=snippets)
        shrink = self._described(search, replace(shrink, folder=str(folder)))
        return replace(after, program=self._model.path.stem, shrink=shrink).adding(*self._warnings(search))

    def shrink(self, folder: Path) -> Result:
        """Returns the result for this target. What is handed over goes into `folder`."""
        as_given, start = Configuration(self._model.path, self._model.settings), self._trials.run(())
        if start.failure:
            failed = self._target.measure(as_given.path, self._case, before=False)
            why = f"With the settings as they are, {start.failure}. Shrink it on a like board with more memory."
            return not_shrunk(failed, Shrink(), why)
        slowdown = None if self._target.emulation else self._options.slowdown
        search = SettingSearch(self._trials, start, slowdown, allow_changed_output=self._options.allow_changed_output)
        search.check_repeatable()
        before = self._measured(as_given, None if search.differs_from_itself else self._trials.reference, before=True)
        if before.has(Code.SIZES_FROM_MADE_UP_VALUES):
            return not_shrunk(replace(before, stacks_file=None), Shrink(), _MADE_UP)
        if bundle.is_blank(self._trials.reference):
            return not_shrunk(replace(before, stacks_file=None), Shrink(), _BLANK)
        search.run(self._model.allowed_changes())
        figures = shrink_figures(before, search.best.seconds_before or None, before=True)
        shrink = self._described(
            search, Shrink(before=figures, proved=about_times(self._target), not_proved=_NOT_PROVED)
        )
        if search.best.changes:
            result = self._shrunk(search, shrink, before, folder)
        else:
            result = not_shrunk(replace(before, stacks_file=None), shrink, search.why_nothing_was_taken())
        return result.adding(*search.findings())


def model_shrinker(model: OpenedModel) -> Shrinker:
    return SettingsShrinker(
        model.path.stem, lambda target, options, folder: _TargetShrinker(model, target, options).shrink(folder)
    )
