"""The commands that build and run."""

from typing import Any

import click

from devprof.cli import options
from devprof.cli.output import show
from devprof.errors import InputError
from devprof.options import commands


@click.command("flash-and-measure", short_help="Build, deploy, run, and say where every byte goes.")
@options.program
@options.targets
@options.of_measurement("flash-and-measure")
@options.declared_in(commands.Saving)
@options.as_json
@options.verbose
def flash_and_measure(
    targets: tuple[str, ...], out: str | None, resume: str | None, as_json: bool, verbose: bool, **given: Any
) -> int:
    """Run a project, a model or a program on each target, and say whether it fits and where its memory goes. A
    project is cross-built first, and the figure that it announces is checked against the estimate and the kernel.

    \b
    Examples:
      devprof flash-and-measure net.prj -t ssh://root@board.local --input x.npy --expected y.npy
      devprof flash-and-measure detector.tflite -t aarch64-neon --set kernel_mode=builtin
      devprof flash-and-measure ./benchmark -t armv7-neon --budget 64MiB -- --model model.bin
      devprof flash-and-measure app.py --requirements requirements.txt -t aarch64-neon
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    request = options.request_from(resuming=resume is not None, **given)
    with showing_progress() as progress:
        run = api.flash_and_measure(request, targets, out=out, resume=resume, progress=progress)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Watch a process that is already running.")
@click.argument("process", metavar="PID | NAME")
@options.target
@options.declared_in(commands.Attach)
@options.of_measurement("attach")
@options.flag(commands.Saving.out)
@options.as_json
@options.verbose
def attach(process: str, target: str | None, as_json: bool, verbose: bool, **given: Any) -> int:
    """Watch a running process and its children, without stopping or changing them, and say what they take and whether
    that grows. To see its heap and call stacks too, start it with flash-and-measure --duration instead.

    \b
    Example:
      devprof attach camera -t ssh://root@board.local --duration 60
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.attach(process, target, progress=progress, **given)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Say who has the board's memory, and what is left.")
@options.target
@options.of_measurement("meminfo")
@options.flag(commands.Saving.out)
@options.as_json
@options.verbose
def meminfo(target: str | None, as_json: bool, verbose: bool, **given: Any) -> int:
    """Show how the board's RAM is divided among processes, files in RAM, the kernel, drivers, cache and free memory.
    It needs only a shell on the board, and changes nothing there.

    \b
    Examples:
      devprof meminfo -t ssh://root@board.local
      devprof meminfo -t ssh://root@board.local --duration 60 --out runs/v1.4
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.meminfo(target, progress=progress, **given)
    return show(run, as_json=as_json, verbose=verbose)


def _log_runs(runs: int | None, words: tuple[str, ...]) -> int:
    """Returns the number of runs that a saved log spans, and refuses what only a test that runs could use."""
    hint = "An example: devprof leak --from-log free.log --runs 30"
    if unused := [*words, *options.typed_flags(besides=("from_log", "runs", "unit"))]:
        raise InputError(f"--from-log runs nothing, so it has no use for {unused[0]}.", hint)
    if runs is None:
        raise InputError("--from-log needs --runs.", hint)
    return runs


@click.command(short_help="Test for leaks over repeated runs.")
@options.program
@options.targets
@options.of_measurement("leak")
@options.declared_in(commands.Leak)
@options.declared_in(commands.Saving)
@options.as_json
@options.verbose
def leak(
    targets: tuple[str, ...],
    out: str | None,
    resume: str | None,
    as_json: bool,
    verbose: bool,
    runs: int | None,
    from_log: str | None,
    unit: str | None,
    **given: Any,
) -> int:
    """Run a program many times, and say whether memory leaks and where it goes.

    \b
    Examples:
      devprof leak net.prj -t armv7-neon
      devprof leak --from-log free.log --runs 30
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    if from_log is not None:
        run = api.leak_from_log(from_log, _log_runs(runs, given["words"]), unit=unit)
        return show(run, as_json=as_json, verbose=verbose)
    if unit is not None:
        raise InputError("--unit is the unit of a saved log.", "Add --from-log, or leave it out.")
    request = options.request_from(resuming=resume is not None, **given)
    with showing_progress() as progress:
        run = api.leak(request, targets, runs=runs, out=out, resume=resume, progress=progress)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Run a plan on many boards at once.")
@click.argument("plan", type=options.PATH, required=False)
@options.declared_in(commands.Farm)
@options.of_measurement("farm")
@options.declared_in(commands.Saving)
@options.as_json
@options.verbose
def farm(plan: str | None, as_json: bool, verbose: bool, **given: Any) -> int:
    """Run every job of PLAN, a TOML file, with the boards in parallel, and write all reports.

    \b
    Example:
      devprof farm nightly.toml --out runs/tonight
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.farm(plan, progress=progress, **given)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Cross-build a project with the hooks.")
@click.argument("project", type=options.PATH, required=False)
@options.targets
@options.of_measurement("build")
@options.declared_in(commands.Build)
@options.as_json
def build(project: str | None, example: bool, targets: tuple[str, ...], as_json: bool, **given: Any) -> int:
    """Cross-build PROJECT with the hooks, in a private copy, and hand over the binaries.

    \b
    Example:
      devprof build net.prj -t de10-nano --out binaries
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.build(options.project_from(project, example), targets, progress=progress, **given)
    return show(run, as_json=as_json)


@click.command(short_help="Make a project, model or program take less memory, and prove it.")
@click.argument("path", type=options.PATH, required=False, metavar="[PROJECT | MODEL | PROGRAM]")
@click.argument("rest", type=options.PATH, nargs=-1, metavar="[-- ARGS]")
@options.targets
@options.single(
    "--out", type=options.PATH, required=True, metavar="DIR", help="The folder for the copy or the settings."
)
@options.of_measurement("shrink")
@options.declared_in(commands.Shrink)
@options.as_json
@options.verbose
def shrink(
    path: str | None,
    rest: tuple[str, ...],
    targets: tuple[str, ...],
    out: str,
    max_slowdown: str | None,
    allow_changed_output: bool,
    as_json: bool,
    verbose: bool,
    **given: Any,
) -> int:
    """For PROJECT, write a copy that gives the same output, bit for bit, in less memory. The copy is checked on every
    target, and keeps the original code for other architectures. For MODEL, find the engine's settings that take the
    least memory and give the same output. For PROGRAM, find the environment variables that save memory: malloc's
    settings, and the thread counts of OpenMP and BLAS.

    \b
    Examples:
      devprof shrink net.prj -t x86-avx -t armv7-neon --out small
      devprof shrink segmenter.tflite --max-slowdown 100% --out small
      devprof shrink ./server --out small -- --config server.toml
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    request = options.request_from(() if path is None else (path, *rest), resuming=False, **given)
    assert request
    with showing_progress() as progress:
        run = api.shrink(
            request,
            targets,
            out=out,
            max_slowdown=max_slowdown,
            allow_changed_output=allow_changed_output,
            progress=progress,
        )
    return show(run, as_json=as_json, verbose=verbose)


COMMANDS = (flash_and_measure, attach, meminfo, leak, farm, build, shrink)
