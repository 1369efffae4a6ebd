"""Decides what becomes of the options that a resumed run is given: each is applied, refused or noted."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from devprof.base.progress import Progress
from devprof.base.text import listing
from devprof.errors import InputError, ResumeRefused
from devprof.jobs.kinds import procedure_for
from devprof.jobs.masking import mask_saved_output
from devprof.options.commands import Leak, Saving
from devprof.options.measurement import Measurement
from devprof.options.option import options_in
from devprof.options.request import Job, Request
from devprof.runs.schedule import is_finished
from devprof.store import run_folder, variables
from devprof.target import Target, load_target

# The options that may differ in a job that iterates. Any other must stay, since finished iterations depend on it.
_FREE_WHEN_ITERATING = (
    # These decide only how the remaining runs are made.
    Measurement.timeout,
    Measurement.rerun,
    Measurement.find_minimum,
    # The checkpoint's fingerprint judges these by what they come to on the board.
    Measurement.input,
    Measurement.expected,
    Measurement.inputs,
    Measurement.shapes,
    Measurement.settings,
    Measurement.engine_library,
    Measurement.engine_program,
    Measurement.signatures,
    Measurement.threads,
    Measurement.duration,
    Measurement.arguments,
    Measurement.files,
    Measurement.requirements,
    Measurement.deep,
)


def _refusal(message: str) -> ResumeRefused:
    return ResumeRefused(message, f"Give {Saving.resume} alone, or start a new run.")


def _with_saved_figure(given: Request, saved: Request) -> Request:
    """Returns the request with the saved figure in place of the default, which was RSS in earlier releases."""
    return replace(given, budget_on=saved.budget_on) if given.budget_on == Measurement.budget_on.default else given


def _with_saved_budget(given: Request, saved: Request) -> Request:
    """Returns the request with the saved budget where it has left that out. Another budget is refused."""
    if given.budget is None:
        given = replace(given, budget=saved.budget)
    if (given.budget, given.budget_on) != (saved.budget, saved.budget_on):
        raise _refusal("The budget differs from the one that the finished runs were held against.")
    return given


def _changed_options(given: Request, saved: Request) -> list[str]:
    """Returns the names of the options that differ and may not. A file that is gone may be given in its new place."""
    changed = []
    for option in options_in(Measurement):
        old, new = getattr(saved, option.field), getattr(given, option.field)
        has_moved = option.value_type.must_exist and isinstance(old, str) and new and not os.path.exists(old)
        if old != new and option not in _FREE_WHEN_ITERATING and not has_moved:
            changed.append(str(option))
    return changed


def _repeated_request(given: Request, saved: Request) -> Request:
    """Returns the request of a command that was repeated. A job that does not iterate may change only its timeout."""
    given = replace(_with_saved_figure(given, saved), runs=saved.runs, label=saved.label)
    if saved.python_folder is None:  # an earlier release ran Python as any other program
        given = replace(given, python_folder=None)
    if not procedure_for(saved).iterates and replace(given, timeout=saved.timeout) != saved:
        raise _refusal("The options differ from those with which this run began.")
    given = _with_saved_budget(given, saved)
    if bool(saved.inputs) != bool(given.inputs):
        raise _refusal("The inputs differ from those with which this run began.")
    if changed := _changed_options(given, saved):
        raise _refusal(f"These options differ from those with which this run began: {listing(changed)}.")
    return given


def resumed_request(saved: Request, given: Request | None, runs: int | None) -> Request:
    """Returns the request with which a run goes on. More `runs` than it began with extend a leak test."""
    request = saved if given is None else _repeated_request(given, saved)
    runs = runs or (given and given.runs)
    if runs is None or saved.runs is None:
        return request
    if runs < saved.runs:
        raise ResumeRefused(
            f"{Leak.runs}: This leak test has {saved.runs} runs, and cannot be cut to {runs}.",
            f"Give {saved.runs} or more, or leave it out.",
        )
    return replace(request, runs=runs)


def _changed_variables(saved: run_folder.Manifest, given: variables.Environments) -> str | None:
    """Returns the names of the variables that differ from the saved ones, as far as that can be told, if any does."""
    pairs = list(zip(variables.environments(saved.jobs), given, strict=True))
    names = {name for old, new in pairs for name in old.keys() ^ new.keys()}
    if saved.withheld is None:
        names |= {name for old, new in pairs for name in old if old[name] != new.get(name)}
    elif not names and not saved.withheld.matches(given):
        return f"at least one of {_variable_names(saved)}"
    return ", ".join(sorted(names)) or None


def _variable_names(manifest: run_folder.Manifest) -> str:
    return ", ".join(sorted({name for job in manifest.jobs for name in job.request.variables}))


def _has_work_left(folder: run_folder.RunFolder) -> bool:
    command, jobs = folder.manifest.command, folder.manifest.jobs
    return not all(is_finished(command, job, run_folder.saved_result(folder.path / job.folder)) for job in jobs)


def with_environment(folder: run_folder.RunFolder, given: variables.Environments | None) -> run_folder.Manifest:
    """Returns the run's manifest with the values of its environment, which are the `given` ones if there are any."""
    saved = folder.manifest
    again = "the plan" if saved.command == "farm" else f"the whole command, with {Measurement.variables} for each"
    if given is not None:
        if changed := _changed_variables(saved, given):
            raise ResumeRefused(
                f"The variables of the environment have changed since this run began: {changed}.",
                "Give them as they were, or start a new run.",
            )
        return saved.with_values(given)
    if saved.withheld and _has_work_left(folder):
        raise ResumeRefused(
            f"A run folder keeps no values of variables, and this account has none for {_variable_names(saved)}.",
            f"Give {Saving.resume} together with {again}.",
        )
    return saved


def withhold_stored_values(folder: run_folder.RunFolder) -> None:
    """Takes the values of the environment out of a folder in which an earlier release has left them."""
    if folder.withheld or not folder.manifest.has_values:
        return
    for job in folder.manifest.jobs:
        mask_saved_output(folder.path / job.folder, job.request)
    folder.save_manifest()


def with_targets(folder: run_folder.RunFolder, targets: Sequence[str | Target]) -> list[Job]:
    """Returns the run's jobs on `targets`, or on their own if none are given. A finished job cannot move."""
    jobs = folder.manifest.jobs
    if not targets:
        return list(jobs)
    if len(targets) != len(jobs):
        raise InputError(
            f"The run has {len(jobs)} targets, and {len(targets)} were given.", "Give all of them, in order, or none."
        )
    for job, target in zip(jobs, targets, strict=True):
        saved = run_folder.saved_result(folder.path / job.folder)
        if saved and is_finished(folder.manifest.command, job, saved) and load_target(target).name != saved.target:
            raise ResumeRefused(
                f"The job on {saved.target} is finished, so nothing would be measured on {load_target(target).name}.",
                "Give its own target again, or start a new run.",
            )
    return [replace(job, target=target) for job, target in zip(jobs, targets, strict=True)]


def note_kept_label(folder: run_folder.RunFolder, given: str | None, progress: Progress) -> None:
    """Tells the user that another label is not taken. It is no error, since a script may have made it of the date."""
    if given and given != folder.manifest.common_label:
        progress.note(folder.path.name, f"A resumed run keeps its label, so {Measurement.label} is not applied.")


def replanned(folder: run_folder.RunFolder, planned: run_folder.Manifest, progress: Progress) -> run_folder.Manifest:
    """Returns the manifest of a farm that is resumed with its plan, in which the baseline and retries may change."""
    saved = folder.manifest
    hint = f"Give {Saving.resume} without the plan, or start a new run."
    pairs = zip(planned.jobs, saved.jobs, strict=False)
    jobs = [replace(new, request=_with_saved_figure(new.request, old.request)) for new, old in pairs]
    if len(planned.jobs) != len(saved.jobs) or variables.without_values(jobs) != variables.without_values(saved.jobs):
        raise ResumeRefused("The plan's jobs have changed since this run began.", hint)
    saved = with_environment(folder, variables.environments(planned.jobs))
    if saved.baseline and planned.max_growth != saved.max_growth:
        raise ResumeRefused("The plan's max_growth differs from the one that finished jobs were held against.", hint)
    if planned.baseline != saved.baseline:
        progress.note(folder.path.name, "The plan's baseline has changed. Finished jobs are not compared again.")
    return replace(saved, baseline=planned.baseline, max_growth=planned.max_growth, retries=planned.retries)
