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
from devprof.base.units import parse_size, unit_bytes
from devprof.engines.model_file.option_parsing import ShapeLike
from devprof.errors import DevprofError, InputError
from devprof.model import BudgetOn, Result, Run
from devprof.options.request import EXAMPLE, Pathlike, Request, attachment_request, make_request
from devprof.runs.interrupted import Interrupted
from devprof.target import Target, add_target, default_target, list_targets, load_target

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
    "reconcile",
    "report",
    "shrink",
    "trust_target",
]

TargetLike = str | Path | Target
Targets = TargetLike | Sequence[TargetLike]
DEFAULT_RUNS = 30


def _run(command: str, results: Iterable[Result]) -> Run:
    return Run(command=command, devprof=__version__, results=tuple(results))


def _path(path: Pathlike | None) -> Path | None:
    return None if path is None else Path(path)


def _listed(targets: Targets) -> Sequence[TargetLike]:
    """A name is a sequence too, of letters."""
    if isinstance(targets, str | os.PathLike | Target):
        return [targets]
    return list(targets)


def _for_each(command: str, targets: Targets, work: Callable[[Target], Result]) -> Run:
    def attempt(target: Target) -> Result:
        try:
            return work(target)
        except DevprofError as error:
            return Result(target=target.name).failing(error, command)

    loaded = [load_target(target) for target in _listed(targets)] or [default_target()]
    return _run(command, map(attempt, loaded))


def _measure(
    command: str,
    request: Request | None,
    targets: Targets,
    out: Pathlike | None,
    resume: Pathlike | None,
    progress: Progress | None,
) -> Run:
    from devprof.runs import start as runs

    if resume is not None:
        if out is not None and os.path.abspath(out) != os.path.abspath(resume):
            raise InputError("A resumed run stays in its own folder.", "Leave out --out.")
        return runs.resume(command, Path(resume), request, _listed(targets), progress or Progress())
    return runs.start(command, request or make_request(), _listed(targets), _path(out), progress or Progress())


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
    budget_on: BudgetOn = "rss",
    out: Pathlike | None = None,
    progress: Progress | None = None,
    label: str | None = None,
) -> Run:
    """Watches a running process, given by its number or name, and its children, for 10 s by default."""
    request = attachment_request(process, duration, budget, budget_on, label)
    return _measure("attach", request, [] if target is None else [target], out, None, progress)


def leak(
    request: Request | None,
    targets: Targets = (),
    *,
    runs: int | None = None,
    out: Pathlike | None = None,
    resume: Pathlike | None = None,
    progress: Progress | None = None,
) -> Run:
    """Runs a program again and again, 30 times by default, and says whether memory leaks."""
    if runs is not None and not 2 <= runs <= 100_000:
        raise InputError(f"A leak test cannot have {runs} runs.", "Give from 2 to 100,000.")
    if runs is None and resume is None:
        runs = DEFAULT_RUNS
    if request:
        request = replace(request, runs=runs)
    return _measure("leak", request, targets, out, resume, progress)


def leak_from_log(log: Pathlike, runs: int, *, unit: str | None = None) -> Run:
    """The leak test on saved `free` or /proc/meminfo output that spans `runs` runs."""
    from devprof.analysis.growth.leak import free_log

    if runs < 1:
        raise InputError(f"A log cannot span {runs} runs.", "Give --runs 1 or more.")
    return _run("leak", [free_log.leak_from_log(Path(log), runs, None if unit is None else unit_bytes(unit))])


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
    from devprof.runs import start as runs

    if resume is not None:
        return runs.resume_farm(Path(resume), _path(plan), progress or Progress(), accept=accept)
    if plan is None:
        raise InputError("No plan was given.", "Give a plan file, or --resume RUN.")
    return runs.start_farm(Path(plan), _path(out), progress or Progress(), label=label, accept=accept)


def estimate(
    project: Pathlike,
    targets: Targets = (),
    *,
    threads: int | None = None,
    budget: int | str | None = None,
    budget_on: BudgetOn = "rss",
    shapes: Mapping[str, ShapeLike] | None = None,
    settings: Mapping[str, object] | None = None,
    engine_library: Pathlike | None = None,
) -> Run:
    """Predicts from a project's source or a model's file alone: no compiler, no engine and no board."""
    from devprof.jobs.configuration import configured
    from devprof.jobs.estimate import estimate_for

    network = engines.open_project(Path(project))
    network = configured(
        network, make_request(project, shapes=shapes, settings=settings, engine_library=engine_library)
    )
    limit = None if budget is None else parse_size(budget)
    return _for_each("estimate", targets, lambda target: estimate_for(network, target, threads, limit, budget_on))


def build(
    project: Pathlike,
    targets: Targets = (),
    *,
    out: Pathlike | None = None,
    progress: Progress | None = None,
    library: Literal["static", "shared"] | None = None,
) -> Run:
    """Cross-builds with the hooks; or a `library`, without them.

    With `out`, each target's binaries are copied to a folder of its name there.
    """
    from devprof.jobs.build import build_for

    if library not in (None, "static", "shared"):
        raise InputError(f"There is no {library!r} kind of library.", "Choose static or shared.")
    network = engines.open_project(Path(project))
    return _for_each(
        "build", targets, lambda target: build_for(network, target, _path(out), library, Task(target.name, progress))
    )


def shrink(
    project: Pathlike,
    targets: Targets = (),
    *,
    out: Pathlike,
    threads: int | None = None,
    input: Pathlike | None = None,
    max_slowdown: str | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    shapes: Mapping[str, ShapeLike] | None = None,
    settings: Mapping[str, object] | None = None,
    engine_library: Pathlike | None = None,
) -> Run:
    """Writes a copy of a project that takes less memory into `out`, once it has passed the proof on every target.

    For a model, it writes the settings that take the least on each target, and any files that those need.
    """
    from devprof.runs import shrink as runs

    request = make_request(
        project,
        input=input,
        threads=threads,
        timeout=timeout,
        shapes=shapes,
        settings=settings,
        engine_library=engine_library,
    )
    if Path(request.path) == EXAMPLE:
        request = replace(request, name="example")
    return runs.shrink(request, _listed(targets), Path(out), max_slowdown, progress or Progress())


def reconcile(
    log: Pathlike, project: Pathlike | None = None, target: TargetLike | None = None, *, threads: int | None = None
) -> Run:
    """Reconciles a saved console log, with the project's estimate if the project is given."""
    from devprof.jobs.saved_log import reconcile_saved_log

    return _run(
        "reconcile",
        [reconcile_saved_log(Path(log), _path(project), None if target is None else load_target(target), threads)],
    )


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

    if sequence:
        order = None if reference is None else read_streams(Path(reference))
        return _run("compare", [compare_sequences(read_streams(Path(a)), read_streams(Path(b)), order)])
    if reference is not None:
        raise InputError("A reference order belongs to a comparison of sequences.", "Add --sequence.")
    if not tolerance >= 0:
        raise InputError(f"A tolerance of {tolerance} cannot be right.", "Give 0 or more.")
    (folder_a, dumps_a), (folder_b, dumps_b) = find_dumps(Path(a)), find_dumps(Path(b))
    return _run(
        "compare", [compare_dumps(dumps_a, dumps_b, execution_order(_path(project), [folder_a, folder_b]), tolerance)]
    )


def load_run(run: Pathlike) -> Run:
    """Opens a run folder, or a file that holds the output of `--json`."""
    from devprof.store import run_folder

    return run_folder.load_run(Path(run))


def analyse(run: Pathlike) -> Run:
    """Works out a run folder's results again from the evidence in it. The folder is not changed."""
    from devprof.runs.reanalysis import analyse_run

    return analyse_run(Path(run))


def report(run: Run | Pathlike, format: str = "text", *, output: Pathlike | None = None) -> str:
    """Returns the report; with `output`, writes it there instead and returns the path of what to open."""
    from devprof.report import write

    loaded = run if isinstance(run, Run) else load_run(run)
    return write.render(loaded, format) if output is None else str(write.write_report(loaded, format, Path(output)))


def diff(old: Run | Pathlike, new: Run | Pathlike, *, max_growth: str = "5%") -> Run:
    """Says what grew, and fails if a total grew by more than `max_growth`, a share or a size.

    `old` may be a folder of runs, as a farm's baseline may.
    """
    from devprof.compare.runs.growth import Allowance, diff_runs
    from devprof.runs.baseline import open_baseline

    after = new if isinstance(new, Run) else load_run(new)
    programs = {result.program for result in after.results}
    before = old if isinstance(old, Run) else open_baseline(Path(old), programs, before=after.run_dir)
    if before is None:
        raise InputError(f"There is no earlier run at {old}.", "Give a run's folder, or the folder that holds them.")
    return _run("diff", diff_runs(before, after, Allowance.parse(max_growth)))


def history(runs: Pathlike | Iterable[Pathlike], *, max_growth: str | None = None) -> Run:
    """Follows each job through runs, or folders of them. With `max_growth`, it fails on growth over the whole span."""
    from devprof.compare.runs.growth import Allowance
    from devprof.compare.runs.history import histories
    from devprof.runs.archive import given_runs

    allowance = None if max_growth is None else Allowance.parse(max_growth)
    paths = [runs] if isinstance(runs, str | os.PathLike) else runs
    return _run("history", histories(given_runs([Path(path) for path in paths]), allowance))


def accept(run: Pathlike, jobs: str | Sequence[str] = ()) -> Run:
    """Accepts the figures of a run, or of the latest in a folder of runs: growth counts from there on."""
    from devprof.runs import archive

    return archive.accept(Path(run), [jobs] if isinstance(jobs, str) else jobs)


def check_target(target: TargetLike, *, progress: Progress | None = None) -> Run:
    """Examines a board, and measures the empty program from which `estimate` starts."""
    from devprof.jobs import check

    return _run("targets check", [check.check_target(load_target(target), progress or Progress())])


def trust_target(target: TargetLike, *, progress: Progress | None = None) -> None:
    """Accepts the SSH host key that the board has now."""
    from devprof.jobs import trust

    loaded = load_target(target)
    trust.trust_target(loaded, Task(loaded.name, progress))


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

    loaded = load_target(target)
    memory_bytes = None if memory is None else parse_size(memory)
    swap_bytes = None if swap is None else parse_size(swap)
    board = virtual.start(loaded, memory_bytes, Task(loaded.name, progress), swap=swap_bytes)
    forget_host_key(board.port)
    return board


def board_down(target: TargetLike) -> bool:
    """Stops a virtual board, and returns whether it was up."""
    from devprof.board.providers.virtual import machine as virtual
    from devprof.board.session import forget_host_key

    if board := virtual.stop(load_target(target).name):
        forget_host_key(board.port)
    return board is not None


def clean(targets: Targets = (), *, progress: Progress | None = None) -> Run:
    """Empties each target's work folder; with no target, the host's caches."""
    from devprof.jobs.clean import clean_host, clean_target

    if not _listed(targets):
        return _run("clean", [clean_host()])
    return _for_each("clean", targets, lambda target: clean_target(target, progress or Progress()))
