"""Finds the settings under which llama.cpp takes the least memory for a model, and hands them over as its flags."""

import functools
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.files import write_atomically
from devprof.base.units import size
from devprof.engines.interface import Case
from devprof.engines.llama.build import PROGRAMS
from devprof.engines.llama.command import settings_among
from devprof.engines.llama.header import model_name
from devprof.engines.llama.model import OpenedModel
from devprof.engines.llama.settings import GENERATED_TOKENS
from devprof.engines.llama_log import read_llama_log
from devprof.engines.setting_search import AGREES, SettingChange, SettingSearch, Trial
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
from devprof.model import Result, RowId, Shrink
from devprof.model.metrics import PEAK_RSS

_SCRIPT = "settings.sh"
_NOT_PROVED = "Other prompts, thread counts and builds of llama.cpp were not tried."
CHANGES = (
    SettingChange("no-mmap", "weights", {"mmap": "false"}, "The file is read, so a repacked weight is not mapped too"),
    SettingChange("no-repack", "weights", {"repack": "false"}, "The kernels work on the file's own layout"),
    SettingChange("flash-attention", "attention", {"flash_attention": "true"}, "Attention keeps no table of scores"),
    SettingChange("ubatch-128", "ubatch", {"ubatch": "128"}, "The prompt is taken 128 tokens at a time"),
    SettingChange("ubatch-32", "ubatch", {"ubatch": "32"}, "The prompt is taken 32 tokens at a time"),
    SettingChange(
        "cache-q8_0",
        "cache",
        {"cache_type": "q8_0"},
        "The KV cache has 8 bits for each value, and not 16",
        changes_output="the KV cache is rounded to 8 bits",
    ),
)


class _Trials:
    """Measures the model under other settings. The first trial has no changes, and its text is the reference."""

    def __init__(self, model: OpenedModel, target: TargetRunner) -> None:
        self._model, self._target = model, target
        self._reference: str | None = None

    def _settings(self, changes: Sequence[SettingChange]) -> dict[str, str]:
        return self._model.settings | {key: value for change in changes for key, value in change.settings.items()}

    def measure(self, changes: tuple[SettingChange, ...], *, before: bool = False) -> tuple[Result, Trial]:
        names, settings = " + ".join(change.name for change in changes), self._settings(changes)
        self._target.task.stage("run", f"trying {names or 'the settings as they are'}")
        result = self._target.measure(self._model.path, Case("seeded"), before=before, tuned=Tuned(settings, {}))
        log, peak = read_llama_log(result.run.output if result.run else ""), PEAK_RSS.figure(result)
        if not result.ran_to_end or peak.value is None or peak.is_lower_bound:
            return result, Trial(changes, settings, failure=f"it did not run to its end ({result.status})")
        if before:
            self._reference = log.text
        trial = Trial(changes, settings, round(peak.value), log.seconds or 0, deviation=None)
        if not log.text or not self._reference:
            return result, trial
        if log.text == self._reference:
            agreement = f"the {GENERATED_TOKENS} likeliest tokens are the same"
            return result, trial._replace(deviation=0, agreement=agreement)
        agreement = f"it goes on with {log.text[:200]!r}, and not with {self._reference[:200]!r}"
        return result, trial._replace(deviation=AGREES + 1, agreement=agreement)

    def run(self, changes: tuple[SettingChange, ...]) -> Trial:
        try:
            return self.measure(changes)[1]
        except InputError as error:
            return Trial(changes, self._settings(changes), failure=f"it was refused: {error.message}")

    def timed_run(self, changes: tuple[SettingChange, ...]) -> Trial:
        return self.run(changes)


def _left(model: OpenedModel, result: Result) -> tuple[str, ...]:
    """Says what the context costs. Only the user knows how long it must be, so it is never changed."""
    cache = sum(row.bytes for row in (result.rss.ledger if result.rss else ()) if row.id is RowId.KV_CACHE)
    whose = "yours" if "context" in model.settings else "the model's own"
    advice = "A shorter one takes less: give --set context=N."
    return (f"The context is {whose}, and its KV cache takes {size(cache)}. {advice}",) if cache else ()


def _hand_over(model: OpenedModel, after: Result, shrink: Shrink, folder: Path) -> Shrink:
    assert after.run
    ran = [Path(process.command).name for process in after.processes]
    installed = next((name for name in PROGRAMS if name in ran), PROGRAMS[0])
    program = model.options.program.name if model.options.program else installed
    flags = shlex.join(settings_among(after.run.arguments))
    snippet = f'{shlex.quote(program)} --model {shlex.quote(model.parts[0].path.name)} {flags} "$@"'
    folder.mkdir(parents=True)
    write_atomically(folder / _SCRIPT, f"#!/bin/sh\nexec {snippet}\n".encode(), 0o777)
    return replace(shrink, project=str(model.path), snippets={"sh": snippet}, folder=str(folder))


def _shrink(model: OpenedModel, target: TargetRunner, options: ShrinkOptions, folder: Path) -> Result:
    trials = _Trials(model, target)
    before, start = trials.measure((), before=True)
    as_it_was = replace(before, stacks_file=None)
    if start.failure:
        why = f"With the settings as they are, {start.failure}. Give a shorter context with --set context=N."
        return not_shrunk(as_it_was, Shrink(), why)
    slowdown = None if target.emulation else options.slowdown
    search = SettingSearch(trials, start, slowdown, "a prompt", allow_changed_output=options.allow_changed_output)
    search.check_repeatable()
    settled = {change.group for change in CHANGES if change.settings.keys() & model.settings.keys()}
    if model.run_settings(model.build(target.machine)).flash_attention:
        settled.add("attention")
    search.run([change for change in CHANGES if change.group not in settled])
    untried = {change.name: "it is on already, or --set has decided it" for change in CHANGES}
    figures = shrink_figures(before, search.best.seconds_before or None, before=True)
    shrink = Shrink(before=figures, left=_left(model, before), proved=about_times(target), not_proved=_NOT_PROVED)
    if not search.best.changes:
        shrink = search.described(shrink, CHANGES, untried)
        return not_shrunk(as_it_was, shrink, search.why_nothing_was_taken()).adding(*search.findings())
    after, again = trials.measure(search.best.changes)
    compared = shrink_check("outputs", search.agreement(again), again.agreement)
    checks = () if search.output_change(search.best) else (compared,)
    shrink = replace(shrink, after=shrink_figures(after, search.best.seconds or None, before=False), checks=checks)
    if again.failure or not all(check.passed for check in checks) or not saves_memory(before, after):
        why = "The chosen settings did not give the same text in less memory in a second run."
        return not_shrunk(after, search.described(shrink, CHANGES, untried), why)
    search.settle(start.rss_bytes, again.rss_bytes)
    shrink = replace(shrink, settings=dict(again.settings), left=_left(model, after))
    shrink = search.described(_hand_over(model, after, shrink, folder), CHANGES, untried)
    return replace(after, shrink=shrink).adding(*search.findings())


def llama_shrinker(model: OpenedModel) -> Shrinker:
    return SettingsShrinker(model_name(model.path), functools.partial(_shrink, model))
