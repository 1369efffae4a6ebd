"""devprof as a library: one function for each command. See docs/python-api.md.

Each returns a `Run`, whose `exit_code` is the command's. What goes wrong on one target is in that
target's result; what stops the whole command raises a `DevprofError`. Nothing here prints.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from devprof import __version__, engines
from devprof.base.progress import Progress, Task
from devprof.errors import DevprofError, InputError, RunFailed
from devprof.model import BudgetOn, Result, Run
from devprof.model.result import Wording, use_wording
from devprof.options import commands, values
from devprof.options.measurement import Measurement, Shapes
from devprof.options.option import checked_argument
from devprof.options.request import EXAMPLE, Request, attachment_request, checked_request, make_request, meminfo_request
from devprof.options.values import Pathlike
from devprof.runs.each_target import on_each_target
from devprof.runs.interrupted import Interrupted
from devprof.target import Target, catalog, default_target, list_targets

if TYPE_CHECKING:
    from devprof.board.providers.virtual.machine import VirtualBoard

__all__ = [
    "EXAMPLE",
    "DevprofError",
    "Interrupted",
    "Progress",
    "Request",
    "Result",
    "Run",
    "RunFailed",
    "Target",
    "accept",
    "add_target",
    "analyse",
    "attach",
    "board_down",
    "board_up",
    "build",
    "check_target",
    "clean",
    "compare",
    "diff",
    "estimate",
    "farm",
    "flash_and_measure",
    "history",
    "leak",
    "leak_from_log",
    "list_targets",
    "load_run",
    "load_target",
    "make_request",
    "meminfo",
    "reconcile",
    "report",
    "shrink",
    "trust_target",
]

TargetLike = str | Path | Target
Targets = TargetLike | Sequence[TargetLike]
DEFAULT_RUNS = commands.Leak.runs.checked(None)


def _wording() -> Wording:
    from devprof.report import brief

    return brief


use_wording(_wording)


def _run(command: str, results: Iterable[Result]) -> Run:
    return Run(command=command, devprof=__version__, results=tuple(results))


def _path(name: str, value: object) -> Path:
    return checked_argument(name, values.path, value)


def _target_like(value: object) -> str | Target:
    if isinstance(value, Target):
        return value
    if not isinstance(value, str | os.PathLike):
        values.refuse(value, "a target", "Give a name, a path, a URL or a Target.")
    return values.text(os.fspath(value))


def _target(target: object) -> Target:
    return catalog.load_target(checked_argument("target", _target_like, target))


def _targets(targets: object) -> list[str | Target]:
    return [checked_argument("targets", _target_like, target) for target in values.listed(targets)]


def _loaded(targets: object) -> list[Target]:
    """Returns the targets, or this machine if there are none."""
    return [catalog.load_target(target) for target in _targets(targets)] or [default_target()]


def _progress(progress: object) -> Progress:
    if not isinstance(progress, Progress | None):
        raise InputError(f"progress: {progress!r:.200} is not a Progress.", "Give an instance of a subclass of it.")
    return Progress() if progress is None else progress


def _for_each(command: str, targets: Targets, work: Callable[[Target], Result]) -> Run:
    """Does the work on each target, or on this machine."""
    return _run(command, on_each_target(command, _loaded(targets), work))


def _folders(out: Pathlike | None, resume: Pathlike | None) -> tuple[Path | None, Path | None]:
    """Returns the checked `out` and `resume`, which may both be given only if they are one folder."""
    new, resumed = commands.Saving.out.checked(out), commands.Saving.resume.checked(resume)
    if new and resumed and os.path.realpath(new) != os.path.realpath(resumed):
        raise InputError("A resumed run stays in its own folder.", f"Leave out {commands.Saving.out}.")
    return new, resumed


def _measure(
    command: str,
    request: Request | None,
    targets: Targets,
    out: Pathlike | None,
    resume: Pathlike | None,
    progress: Progress | None,
    runs: int | None = None,
) -> Run:
    from devprof.runs import start

    request = None if request is None else checked_request(request)
    new, resumed = _folders(out, resume)
    if resumed:
        return start.resume(command, resumed, request, _targets(targets), _progress(progress), runs=runs)
    request = request or make_request()
    if command == "leak":
        request = replace(request, runs=runs or request.runs or DEFAULT_RUNS)
    return start.start(command, request, _targets(targets), new, _progress(progress))


def flash_and_measure(
    request: Request | None,
    targets: Targets = (),
    *,
    out: Pathlike | None = None,
    resume: Pathlike | None = None,
    progress: Progress | None = None,
) -> Run:
    """Builds, deploys, runs and reconciles on each target, and saves the run. `request` may be None with `resume`."""
    return _measure("flash-and-measure", request, targets, out, resume, progress)


def attach(
    process: int | str,
    target: TargetLike | None = None,
    *,
    duration: float | None = None,
    budget: int | str | None = None,
    budget_on: BudgetOn = "total",
    out: Pathlike | None = None,
    progress: Progress | None = None,
    label: str | None = None,
) -> Run:
    """Watches a running process, given by its number or name, and its children, for 10 s by default."""
    request = attachment_request(process, duration, budget, budget_on, label)
    targets = [] if target is None else [checked_argument("target", _target_like, target)]
    return _measure("attach", request, targets, out, None, progress)


def meminfo(
    target: TargetLike | None = None,
    *,
    duration: float | None = None,
    budget: int | str | None = None,
    out: Pathlike | None = None,
    progress: Progress | None = None,
    label: str | None = None,
) -> Run:
    """Says who has the board's memory, and what is left. With a `duration` in seconds, it also names what grows."""
    targets = [] if target is None else [checked_argument("target", _target_like, target)]
    return _measure("meminfo", meminfo_request(duration, budget, label), targets, out, None, progress)


def leak(
    request: Request | None,
    targets: Targets = (),
    *,
    runs: int | None = None,
    out: Pathlike | None = None,
    resume: Pathlike | None = None,
    progress: Progress | None = None,
) -> Run:
    """Runs a program again and again, 30 times by default, and says whether memory leaks.

    With `resume`, more `runs` than the test began with extend it.
    """
    count = None if runs is None else commands.Leak.runs.checked(runs)
    return _measure("leak", request, targets, out, resume, progress, count)


def leak_from_log(log: Pathlike, runs: int, *, unit: str | None = None) -> Run:
    """Runs the leak test on saved `free`, /proc/meminfo or /proc/PID/status output that spans `runs` runs."""
    from devprof.analysis.growth.leak import log as saved_log

    count, unit_bytes = commands.LeakLog.runs.checked(runs), commands.Leak.unit.checked(unit)
    return _run("leak", [saved_log.leak_from_log(_path("log", log), count, unit_bytes)])


def farm(
    plan: Pathlike | None,
    *,
    out: Pathlike | None = None,
    resume: Pathlike | None = None,
    progress: Progress | None = None,
    label: str | None = None,
    accept: bool = False,
) -> Run:
    """Works through a plan file, boards in parallel, and writes every report format into the run folder.

    With `accept`, growth fails nothing, the baseline may be empty, and later runs are held against this one.
    """
    from devprof.runs.farm import resume_farm, start_farm

    path = None if plan is None else _path("plan", plan)
    new, resumed = _folders(out, resume)
    label, accept = Measurement.label.checked(label), commands.Farm.accept.checked(accept)
    if resumed:
        return resume_farm(resumed, path, _progress(progress), label=label, accept=accept)
    if path is None:
        raise InputError("No plan was given.", f"Give a plan file, or a run's folder with {commands.Saving.resume}.")
    return start_farm(path, new, _progress(progress), label=label, accept=accept)


def estimate(
    project: Pathlike | Sequence[Pathlike],
    targets: Targets = (),
    *,
    threads: int | None = None,
    budget: int | str | None = None,
    budget_on: BudgetOn = "total",
    shapes: Shapes | None = None,
    settings: Mapping[str, object] | None = None,
    engine_library: Pathlike | None = None,
    engine_program: Pathlike | None = None,
    signatures: str | Sequence[str] = (),
    largest: str | None = None,
) -> Run:
    """Predicts from a project's source or a model's file alone: no compiler, no engine and no board.

    Of several, each gets the shapes and settings that it has, and the results go by project and then by target. With
    `largest`, the name of an open dimension, each result is for the largest value of it that surely fits.
    """
    from devprof.runs.estimates import estimate_all

    paths, dimension = (
        [_path("project", path) for path in values.listed(project)],
        commands.Estimate.largest.checked(largest),
    )
    if not paths:
        raise InputError("No project or model was given.", "Give at least one.")
    networks = [engines.open_project(path) for path in paths]
    request = make_request(
        paths[0],
        threads=threads,
        budget=budget,
        budget_on=budget_on,
        shapes=shapes,
        settings=settings,
        engine_library=engine_library,
        engine_program=engine_program,
        signatures=signatures,
    )
    return _run("estimate", estimate_all(paths, networks, request, _loaded(targets), dimension))


def build(
    project: Pathlike,
    targets: Targets = (),
    *,
    out: Pathlike | None = None,
    progress: Progress | None = None,
    library: Literal["static", "shared"] | None = None,
) -> Run:
    """Cross-builds a project with the hooks, or its `library` without them.

    With `out`, each target's binaries are copied to a folder of its name there.
    """
    from devprof.jobs.build import build_for

    folder, kind = commands.Build.out.checked(out), commands.Build.library.checked(library)
    network, listener = engines.open_project(_path("project", project)), _progress(progress)
    return _for_each(
        "build", targets, lambda target: build_for(network, target, folder, kind, Task(target.name, listener))
    )


def shrink(
    project: Pathlike | Request,
    targets: Targets = (),
    *,
    out: Pathlike,
    threads: int | None = None,
    input: Pathlike | None = None,
    max_slowdown: str | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    shapes: Shapes | None = None,
    settings: Mapping[str, object] | None = None,
    engine_library: Pathlike | None = None,
    allow_changed_output: bool = False,
) -> Run:
    """Writes a copy of a project that takes less memory into `out`, once it has passed the proof on every target.

    For a model, it writes the settings that take the least on each target, and any files that those need. For a
    program, it writes the environment that does; a request in place of the path gives its arguments and options.
    """
    from devprof.runs import shrink as runs

    folder, slowdown = _path("out", out), commands.Shrink.max_slowdown.checked(max_slowdown)
    if not isinstance(project, Request):
        request = make_request(
            _path("project", project),
            input=input,
            threads=threads,
            timeout=timeout,
            shapes=shapes,
            settings=settings,
            engine_library=engine_library,
        )
    elif any(value is not None for value in (input, threads, timeout, shapes, settings, engine_library)):
        raise InputError("A request has its own options.", "Give them to make_request.")
    else:
        request = checked_request(project)
    if Path(request.path) == EXAMPLE:
        request = replace(request, name="example")
    may_change = commands.Shrink.allow_changed_output.checked(allow_changed_output)
    return runs.shrink(
        request, _targets(targets), folder, slowdown, _progress(progress), allow_changed_output=may_change
    )


def reconcile(
    log: Pathlike, project: Pathlike | None = None, target: TargetLike | None = None, *, threads: int | None = None
) -> Run:
    """Reconciles a saved console log, with the project's estimate if the project is given."""
    from devprof.jobs.saved_log import reconcile_saved_log
    from devprof.runs.suggestions import with_commands

    folder, loaded = None if project is None else _path("project", project), None if target is None else _target(target)
    result = reconcile_saved_log(_path("log", log), folder, loaded, Measurement.threads.checked(threads))
    if folder and result.savings and result.target:  # if none was given, it is the built-in target that was assumed
        result = with_commands(result, make_request(folder, threads=threads), loaded or _target(result.target))
    return _run("reconcile", [result])


def compare(
    a: Pathlike,
    b: Pathlike,
    *,
    sequence: bool = False,
    reference: Pathlike | None = None,
    project: Pathlike | None = None,
    tolerance: float = 1e-5,
) -> Run:
    """Compares two folders of layer dumps, or two runs; with `sequence`, the inputs of a first and a resumed run."""
    from devprof.compare.dumps.layers import compare_dumps, find_dumps
    from devprof.compare.dumps.sequence import compare_sequences, read_streams
    from devprof.jobs.dump_order import execution_order

    option = commands.Compare
    first, second = _path("a", a), _path("b", b)
    unbroken, network = option.reference.checked(reference), option.project.checked(project)
    tolerance = option.tolerance.checked(tolerance)
    if option.sequence.checked(sequence):
        order = None if unbroken is None else read_streams(unbroken)
        return _run("compare", [compare_sequences(read_streams(first), read_streams(second), order)])
    if unbroken is not None:
        raise InputError(f"{option.reference} belongs to a comparison of sequences.", f"Add {option.sequence}.")
    (folder_a, dumps_a), (folder_b, dumps_b) = find_dumps(first), find_dumps(second)
    return _run("compare", [compare_dumps(dumps_a, dumps_b, execution_order(network, [folder_a, folder_b]), tolerance)])


def load_run(run: Pathlike) -> Run:
    """Opens a run folder, or a file that holds the output of `--json`."""
    from devprof.store import run_folder

    return run_folder.load_run(_path("run", run))


def analyse(run: Pathlike) -> Run:
    """Works out a run folder's results again from the evidence in it. The folder is not changed."""
    from devprof.runs.reanalysis import analyse_run

    return analyse_run(_path("run", run))


def report(run: Run | Pathlike, format: str = "text", *, output: Pathlike | None = None) -> str:
    """Returns the report; with `output`, writes it there instead and returns the path of what to open.

    An `output` that would overwrite what a run has stored is refused.
    """
    from devprof.report import write
    from devprof.runs.overwriting import refuse_overwriting

    format, path = commands.Report.format.checked(format), commands.Report.output.checked(output)
    loaded = run if isinstance(run, Run) else load_run(run)
    if path is None:
        return write.render(loaded, format)
    checked_argument(str(commands.Report.output), refuse_overwriting, path)
    return str(write.write_report(loaded, format, path))


def diff(old: Run | Pathlike, new: Run | Pathlike, *, max_growth: str = "5%") -> Run:
    """Says what grew, and fails if a total grew by more than `max_growth`, a share or a size.

    `old` may be a folder of runs, as a farm's baseline may.
    """
    from devprof.compare.runs.growth import diff_runs
    from devprof.runs.baseline import open_baseline

    allowance = commands.Diff.max_growth.checked(max_growth)
    after = new if isinstance(new, Run) else load_run(_path("new", new))
    programs = {result.program for result in after.results}
    before = old if isinstance(old, Run) else open_baseline(_path("old", old), programs, before=after.run_dir)
    if before is None:
        raise InputError(f"There is no earlier run at {old}.", "Give a run's folder, or the folder that holds them.")
    return _run("diff", diff_runs(before, after, allowance))


def history(runs: Pathlike | Iterable[Pathlike], *, max_growth: str | None = None) -> Run:
    """Follows each job through runs, or folders of them. With `max_growth`, it fails on growth over the whole span."""
    from devprof.compare.runs.history import histories
    from devprof.runs.archive import given_runs

    allowance = commands.History.max_growth.checked(max_growth)
    return _run("history", histories(given_runs([_path("runs", run) for run in values.listed(runs)]), allowance))


def accept(run: Pathlike, jobs: str | Sequence[str] = ()) -> Run:
    """Accepts the figures of a run, or of the latest in a folder of runs: growth counts from there on."""
    from devprof.runs import archive

    return archive.accept(_path("run", run), commands.Accept.jobs.checked(jobs))


def load_target(spec: TargetLike, folder: Pathlike = Path()) -> Target:
    """Loads a target from its name, its TOML file (relative to `folder`) or its URL."""
    return catalog.load_target(checked_argument("spec", _target_like, spec), _path("folder", folder))


def add_target(
    name: str, url: str, *, extends: str | None = None, tags: str | Sequence[str] = (), replace: bool = False
) -> Path:
    """Saves a target under a name, and returns its file."""
    return catalog.add_target(
        checked_argument("name", values.text, name),
        checked_argument("url", values.text, url),
        extends=commands.AddTarget.extends.checked(extends),
        tags=commands.AddTarget.tags.checked(tags),
        replace=commands.AddTarget.replace.checked(replace),
    )


def check_target(target: TargetLike, *, progress: Progress | None = None) -> Run:
    """Examines a board, and measures the empty program from which `estimate` starts."""
    from devprof.jobs import check

    return _run("targets check", [check.check_target(_target(target), _progress(progress))])


def trust_target(target: TargetLike, *, progress: Progress | None = None) -> None:
    """Accepts the SSH host key that the board has now."""
    from devprof.jobs import trust

    loaded = _target(target)
    trust.trust_target(loaded, Task(loaded.name, _progress(progress)))


def board_up(
    target: TargetLike,
    *,
    memory: int | str | None = None,
    swap: int | str | None = None,
    progress: Progress | None = None,
) -> "VirtualBoard":
    """Starts a virtual board that stays up. It has `ssh`, `serial_socket`, `user` and `password`."""
    from devprof.board.providers.virtual import machine as virtual
    from devprof.board.session import forget_host_key

    loaded = _target(target)
    memory_bytes, swap_bytes = commands.BoardUp.memory.checked(memory), commands.BoardUp.swap.checked(swap)
    board = virtual.start(loaded, memory_bytes, Task(loaded.name, _progress(progress)), swap=swap_bytes)
    forget_host_key(board.port)
    return board


def board_down(target: TargetLike) -> bool:
    """Stops a virtual board, and returns whether it was up."""
    from devprof.board.providers.virtual import machine as virtual
    from devprof.board.session import forget_host_key

    if board := virtual.stop(_target(target).name):
        forget_host_key(board.port)
    return board is not None


def clean(targets: Targets = (), *, progress: Progress | None = None) -> Run:
    """Empties each target's work folder; with no target, the host's caches."""
    from devprof.jobs.clean import clean_host, clean_target

    named, listener = _targets(targets), _progress(progress)
    if not named:
        return _run("clean", [clean_host()])
    return _for_each("clean", named, lambda target: clean_target(target, listener))
