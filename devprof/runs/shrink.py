"""A run of `shrink`. A network's targets are taken in turn, since one copy must pass on them all."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from devprof import __version__
from devprof.base.progress import Progress, Task
from devprof.base.units import duration
from devprof.engines.setting_search import USUAL_SLOWDOWN
from devprof.engines.shrinking import Shrinker, ShrinkOptions
from devprof.errors import DevprofError, InputError, from_os_error
from devprof.jobs.job import open_request
from devprof.jobs.target_runner import BoardRunner
from devprof.model import Code, Finding, Result, Run
from devprof.options import commands
from devprof.options.measurement import FOR_SHRINKING_NETWORKS, Measurement
from devprof.options.option import Option, options_in
from devprof.options.request import Request
from devprof.report.write import write_report
from devprof.runs.overwriting import SHRINK_REPORT
from devprof.runs.schedule import Scheduler
from devprof.runs.start import TargetLike, manifest_for
from devprof.store import run_folder
from devprof.target import load_target


class _TargetTracker(Progress):
    """Progress that is passed on, and remembers the target last worked on, to which an error then belongs."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self.target: str | None = None

    def stage(self, target: str, text: str) -> None:
        self.target = target
        self._progress.stage(target, text)

    def advance(self, target: str, done: int, total: int, unit: str) -> None:
        self._progress.advance(target, done, total, unit)

    def note(self, target: str, text: str) -> None:
        self._progress.note(target, text)

    def ask_password(self, prompt: str) -> str | None:
        return self._progress.ask_password(prompt)

    def confirm(self, question: str) -> bool | None:
        return self._progress.confirm(question)


def _check_out_folder(network: Path, out: Path) -> None:
    network, out = network.resolve(), out.resolve()
    if out.is_relative_to(network):
        raise InputError(f"{out} lies in the project, which devprof never changes.", "Choose another --out.")
    if network.is_dir() and network.is_relative_to(out / network.name):
        raise InputError(f"The copy would take the place of {network} itself.", "Choose another --out.")


def _results(
    shrinker: Shrinker, request: Request, options: ShrinkOptions, folder: run_folder.RunFolder, progress: Progress
) -> list[Result]:
    """Runs the shrinker, and returns a result for each target; after an error, only that of the target at fault."""
    jobs, latest = folder.manifest.jobs, _TargetTracker(progress)
    tasks = [Task(load_target(job.target).name, latest) for job in jobs]
    try:
        runners = []
        for job, task in zip(jobs, tasks, strict=True):
            latest.target = task.target
            runners.append(BoardRunner(request, load_target(job.target), task, folder.path / job.folder))
        results = shrinker.shrink(runners, options)
        return [replace(result, folder=job.folder) for result, job in zip(results, jobs, strict=True)]
    except (DevprofError, OSError) as error:
        job, task = next((job, task) for job, task in zip(jobs, tasks, strict=True) if task.target == latest.target)
        cause = from_os_error(error) if isinstance(error, OSError) else error
        return [Result(target=task.target, program=request.name, folder=job.folder).failing(cause, task.current)]
    finally:
        shutil.rmtree(options.scratch, ignore_errors=True)


def _held_to_slowdown(result: Result, allowed: float | None) -> Result:
    """Returns the result, failed if an inference became slower by more than the `allowed` fraction."""
    if allowed is None or result.shrink is None or result.shrink.project is None:
        return result
    if result.board and result.board.emulation:
        message = "--max-slowdown was not applied, since the times of an emulator are not a board's."
        return result.adding(Finding.of(Code.SLOWDOWN_NOT_CHECKED, message))
    before, after = result.shrink.before.seconds, result.shrink.after.seconds
    if before is None or after is None:
        message = "--max-slowdown was not applied, since an inference could not be timed."
        return result.adding(Finding.of(Code.SLOWDOWN_NOT_CHECKED, message))
    if after <= before * (1 + allowed):
        return result
    times = f"An inference takes {duration(after)}, against {duration(before)} before"
    message = f"{times}; {allowed * 100:g}% more is allowed."
    return result.adding(Finding.of(Code.TOO_SLOW, message))


def _refuse_options(request: Request, options: Iterable[Option[Any, Any]], what: str) -> None:
    for option in options:
        if getattr(request, option.field) != option.checked(option.default):
            raise InputError(f"{option} has no part in shrinking {what}.", "Leave it out.")


def _shrink_program(
    request: Request, targets: Sequence[TargetLike], out: Path, max_slowdown: float | None, progress: Progress
) -> Run:
    """Searches on each target by itself, as a job like any other."""
    _refuse_options(request, (Measurement.inputs, Measurement.deep, Measurement.find_minimum), "a program")
    request = replace(request, max_slowdown=USUAL_SLOWDOWN if max_slowdown is None else max_slowdown)
    manifest = replace(manifest_for("shrink", request, targets), products=(SHRINK_REPORT,))
    with run_folder.RunFolder.create(out, manifest) as folder:
        run = Scheduler(folder, progress).run()
        write_report(run, "html", folder.path / SHRINK_REPORT)
        return run


def shrink(
    request: Request,
    targets: Sequence[TargetLike],
    out: Path,
    max_slowdown: float | None,
    progress: Progress,
    *,
    allow_changed_output: bool = False,
) -> Run:
    """Shrinks a project, a model or a program into `out`, and saves the run there. `max_slowdown` is a fraction."""
    network = open_request(request)
    if allow_changed_output and network.configure is None:
        raise InputError(f"{commands.Shrink.allow_changed_output} is for a model file.", "Leave it out.")
    if network.shrinker is None:
        return _shrink_program(request, targets, out, max_slowdown, progress)
    others = [option for option in options_in(Measurement) if option not in FOR_SHRINKING_NETWORKS]
    _refuse_options(request, others, "a project or a model")
    _check_out_folder(Path(request.path), out)
    shrinker = network.shrinker()
    if any(Path(request.path).resolve().is_relative_to(out.resolve() / name) for name in shrinker.products()):
        raise InputError(f"The result would take the place of {request.path} itself.", "Choose another --out.")
    allowed = shrinker.usual_slowdown if max_slowdown is None else max_slowdown
    manifest = replace(manifest_for("shrink", request, targets), products=(*shrinker.products(), SHRINK_REPORT))
    with run_folder.RunFolder.create(out, manifest) as folder:
        given = Path(request.input) if request.input else None
        options = ShrinkOptions(folder.path, folder.path / ".scratch", given, allowed, allow_changed_output)
        results = _results(shrinker, request, options, folder, progress)
        results = [_held_to_slowdown(result, allowed) for result in results]
        for result in results:
            assert result.folder and result.target
            run_folder.save_result(folder.path / result.folder, result)
            progress.finish(result.target, f"{request.name}: {result.status}")
        run = Run(
            command="shrink",
            devprof=__version__,
            started=manifest.started,
            run_dir=str(folder.path),
            results=tuple(results),
        )
        folder.save(run)
        write_report(run, "html", folder.path / SHRINK_REPORT)
        return run
