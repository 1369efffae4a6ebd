"""The commands that need no board."""

from typing import Any

import click

from devprof.cli import options
from devprof.cli.output import say, show
from devprof.errors import InputError
from devprof.options import commands


@click.command(short_help="Predict the memory from a project's source or a model's file alone.")
@click.argument("projects", type=options.PATH, nargs=-1, metavar="[PROJECT | MODEL]...")
@options.targets
@options.declared_in(commands.Estimate)
@options.of_measurement("estimate")
@options.as_json
@options.verbose
def estimate(
    projects: tuple[str, ...], example: bool, targets: tuple[str, ...], as_json: bool, verbose: bool, **given: Any
) -> int:
    """Predict the memory that PROJECT or MODEL will take, with no compiler, engine or board. With several of them, or
    with several targets, one table says what fits where.

    \b
    Examples:
      devprof estimate net.prj -t de10-nano
      devprof estimate detector.onnx --shape image=1x3x320x320 -t raspberry-pi-4
      devprof estimate small.gguf large.gguf --set context=4096 -t raspberry-pi-5 -t rk3566
      devprof estimate small.gguf -t raspberry-pi-5 --largest context
    """
    from devprof import api

    if not projects and not example:
        raise InputError("Name a project or a model.", "Give a project folder, a model file or --example.")
    run = api.estimate([*projects, api.EXAMPLE] if example else projects, targets, **given)
    return show(run, as_json=as_json, verbose=verbose)


@click.command(short_help="Reconcile a saved console log.")
@click.argument("project", type=options.PATH, required=False)
@options.single(
    "--log", type=options.PATH, required=True, metavar="FILE", help="The saved output of the binary or the kernel."
)
@options.single("-t", "--target", shell_complete=options.target_names, help="The target that the log is from.")
@options.of_measurement("reconcile")
@options.as_json
@options.verbose
def reconcile(as_json: bool, verbose: bool, **given: Any) -> int:
    """Check what a binary printed against PROJECT's estimate, or explain the kernel's report of a kill.

    \b
    Examples:
      devprof reconcile net.prj --log minicom.cap -t de10-nano
      devprof reconcile --log dmesg.txt
    """
    from devprof import api

    return show(api.reconcile(**given), as_json=as_json, verbose=verbose)


@click.command(short_help="Find the layer at which two runs stop agreeing.")
@click.argument("a", type=options.PATH)
@click.argument("b", type=options.PATH)
@options.declared_in(commands.Compare)
@options.as_json
@options.verbose
def compare(as_json: bool, verbose: bool, **given: Any) -> int:
    """Compare two folders of layer dumps, or two runs of a debug project.

    \b
    Examples:
      devprof compare runs/arm runs/x86
      devprof compare first/ resumed/ --sequence
    """
    from devprof import api

    return show(api.compare(**given), as_json=as_json, verbose=verbose)


@click.command(short_help="Work out a saved run's results again from its evidence.")
@click.argument("run", type=options.PATH)
@options.as_json
@options.verbose
def analyse(run: str, as_json: bool, verbose: bool) -> int:
    """Work out the results of RUN again, from its folder alone and with this version of devprof.

    \b
    Example:
      devprof analyse runs/tonight --json >again.json
    """
    from devprof import api

    return show(api.analyse(run), as_json=as_json, verbose=verbose)


@click.command(short_help="Make a report from a saved run.")
@click.argument("run", type=options.PATH)
@options.flag(commands.Report.format)
@options.flag(commands.Report.output, "-o")
def report(run: str, format: str, output: str | None) -> None:
    """Make a report from RUN, a run folder. With several targets, HTML is an index with a page for each beside it.

    \b
    Examples:
      devprof report runs/tonight --format html -o report.html
      devprof report runs/tonight --format folded | flamegraph.pl >heap.svg
    """
    from devprof import api

    made = api.report(run, format, output=output)
    say(f"Wrote {made}" if output else made, error=bool(output))


COMMANDS = (estimate, reconcile, compare, analyse, report)
