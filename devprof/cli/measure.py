"""The commands that build and run."""

from typing import Any

import click

from devprof.cli import options
from devprof.cli.output import show
from devprof.errors import InputError


@click.command("flash-and-measure", short_help="Build, deploy, run, and say where every byte goes.")
@options.program
@click.option(
    "--deep",
    is_flag=True,
    help="Up to four more passes: a control with the hooks dormant, never-touched memory, and two with guard pages "
    "that find overruns of a project's buffers.",
)
@click.option(
    "--find-minimum", is_flag=True, help="About eight more runs, to find the least memory in which the job ends well."
)
def flash_and_measure(
    targets: tuple[str, ...], out: str | None, resume: str | None, as_json: bool, verbose: bool, **given: Any
) -> int:
    """Build a project or take a model or a program, run it on each target, and reconcile what was announced,
    estimated, allocated and resident.

    \b
    Examples:
      devprof flash-and-measure net.prj -t ssh://root@board.local --input x.npy --expected y.npy
      devprof flash-and-measure detector.tflite -t aarch64-neon --set kernel_mode=builtin
      devprof flash-and-measure ./benchmark -t armv7-neon --budget 64MiB -- --model model.bin
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    request = options.request_from(resuming=resume is not None, **given)
    with showing_progress() as progress:
        run = api.flash_and_measure(request, targets, out=out, resume=resume, progress=progress)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Watch a process that is already running.")
@click.argument("process", metavar="PID | NAME")
@click.option(
    "-t", "--target", shell_complete=options.target_names, help="A name, a TOML file or a URL.  [default: this machine]"
)
@click.option("--duration", type=float, metavar="SECONDS", help="How long to watch it.  [default: 10]")
@options.budget
@options.budget_on
@options.label
@options.out
@options.as_json
@options.verbose
def attach(process: str, target: str | None, as_json: bool, verbose: bool, **given: Any) -> int:
    """Watch a running process and its children, without stopping or changing them: timeline, ledger, growth and
    verdict. Its heap and stacks cannot be seen; for those, start it with flash-and-measure --duration.

    \b
    Example:
      devprof attach camera -t ssh://root@board.local --duration 60
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.attach(process, target, progress=progress, **given)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Test for leaks over repeated runs.")
@options.program
@click.option("--runs", type=int, metavar="N", help="How many runs, or how many the log spans.  [default: 30]")
@click.option(
    "--from-log",
    type=options.PATH,
    metavar="FILE",
    help="Read saved `free` or /proc/meminfo output instead of running.",
)
@click.option("--unit", metavar="UNIT", help="The unit of that log's figures, if it does not show it.")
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
        if runs is None or given["words"] or given["example"] or given["on_board"] or targets or resume:
            raise InputError(
                "--from-log needs --runs, and no program or target.",
                "An example: devprof leak --from-log free.log --runs 30",
            )
        return show(api.leak_from_log(from_log, runs, unit=unit), as_json=as_json, verbose=verbose)
    request = options.request_from(resuming=resume is not None, **given)
    with showing_progress() as progress:
        run = api.leak(request, targets, runs=runs, out=out, resume=resume, progress=progress)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Run a plan on many boards at once.")
@click.argument("plan", type=options.PATH, required=False)
@click.option(
    "--accept",
    is_flag=True,
    help="Make this run the baseline: for the first night, or for growth that is meant.",
)
@options.label
@options.resume
@options.out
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
@options.example
@options.targets
@click.option("--out", type=options.PATH, metavar="DIR", help="Copy the binaries here, in a folder for each target.")
@click.option(
    "--library",
    type=click.Choice(("static", "shared")),
    help="Build the library that an application links, with no hooks.",
)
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


@click.command(short_help="Make a project or a model take less memory, and prove it.")
@click.argument("project", type=options.PATH, required=False, metavar="[PROJECT | MODEL]")
@options.example
@options.targets
@options.model
@click.option("--out", type=options.PATH, required=True, metavar="DIR", help="For the copy, its patch and the report.")
@options.threads
@click.option("--input", type=options.PATH, metavar="X.npy", help="An input for the proof.  [default: a seeded one]")
@click.option(
    "--max-slowdown",
    metavar="SHARE",
    help="How much slower an inference may be.  [default: 5% for a model, any for a project]",
)
@click.option("--timeout", type=float, metavar="SECONDS", help="The limit for one run of a program.  [default: 600]")
@options.as_json
@options.verbose
def shrink(
    project: str | None, example: bool, targets: tuple[str, ...], as_json: bool, verbose: bool, **given: Any
) -> int:
    """Write a copy of PROJECT that gives the same output, bit for bit, in less memory. It is handed over only if
    it passes five checks on every target. Other architectures keep the original code. For MODEL, find the
    engine's settings that take the least memory on each target and give the same output.

    \b
    Examples:
      devprof shrink net.prj -t x86-avx -t armv7-neon --out small
      devprof shrink segmenter.tflite --max-slowdown 100% --out small
    """
    from devprof import api
    from devprof.cli.progress import showing_progress

    with showing_progress() as progress:
        run = api.shrink(options.project_from(project, example), targets, progress=progress, **given)
    return show(run, as_json=as_json, verbose=verbose)


COMMANDS = (flash_and_measure, attach, leak, farm, build, shrink)
