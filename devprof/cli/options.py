"""Options that several commands share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

import click

from devprof.errors import InputError

if TYPE_CHECKING:
    from devprof.options.request import Request

F = TypeVar("F", bound=Callable[..., Any])

PATH = click.Path(readable=False)


def target_names(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from devprof.target import list_targets

    return [name for name in list_targets() if name.startswith(typed)]


as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object on stdout.")
verbose = click.option("-v", "--verbose", is_flag=True, help="Show every table: layers, phases and the setting too.")
example = click.option("--example", is_flag=True, help="Use the bundled example project.")
threads = click.option(
    "--threads",
    type=click.IntRange(1, 4096),
    metavar="N",
    help="Threads for an inference.  [default: the board's cores]",
)
budget = click.option("--budget", metavar="SIZE", help="Fail if the job takes more than this, such as 64MiB.")
budget_on = click.option(
    "--budget-on",
    type=click.Choice(("rss", "anonymous", "heap")),
    default="rss",
    show_default=True,
    help="What the budget limits. The first two include swap.",
)
out = click.option(
    "--out", type=PATH, metavar="DIR", help="The run's folder.  [default: a new one in devprof's state folder]"
)
output = click.option("-o", "--output", type=PATH, metavar="FILE", help="Write the report here instead of to stdout.")
label = click.option("--label", metavar="TEXT", help="A name for this run in a history, such as a version.")
resume = click.option("--resume", type=PATH, metavar="RUN", help="Go on with a run that was cut short.")
targets = click.option(
    "-t",
    "--target",
    "targets",
    multiple=True,
    shell_complete=target_names,
    help="A name, a TOML file or a URL; may be repeated.  [default: this machine]",
)


def _pairs(context: click.Context, parameter: click.Parameter, typed: tuple[str, ...]) -> dict[str, str]:
    from devprof.engines.model_file.option_parsing import split_pairs

    return split_pairs(typed, parameter.opts[0], parameter.metavar or "")


_MODEL = (
    click.option(
        "--shape",
        "shapes",
        multiple=True,
        callback=_pairs,
        metavar="NAME=1x3x320x320",
        help="The shape of a model's input, or the size of a named dimension; may be repeated.",
    ),
    click.option(
        "--set",
        "settings",
        multiple=True,
        callback=_pairs,
        metavar="KEY=VALUE",
        help="A setting of the model's engine; may be repeated.",
    ),
    click.option(
        "--engine-library", type=PATH, metavar="FILE", help="Your own build of that engine.  [default: its makers']"
    ),
)

_PROGRAM = (
    click.argument("words", nargs=-1, type=PATH, metavar="[PROJECT | MODEL | PROGRAM] [-- ARGS]"),
    example,
    click.option("--on-board", metavar="PATH", help="A program that is installed on the board."),
    targets,
    click.option(
        "--input",
        type=PATH,
        metavar="X.npy",
        help="The network's input; a model's several in a .npz file.  [default: a seeded one]",
    ),
    click.option("--expected", type=PATH, metavar="Y.npy", help="The output that it should give."),
    click.option("--inputs", type=PATH, metavar="DIR", help="Every NAME.input.npy in DIR, with its NAME.expected.npy."),
    *_MODEL,
    threads,
    budget,
    budget_on,
    click.option(
        "--timeout", type=float, metavar="SECONDS", help="The limit for one run of the program.  [default: 600]"
    ),
    click.option(
        "--duration",
        type=float,
        metavar="SECONDS",
        help="For a service: run for this long, look for growth, and then stop it with SIGTERM.",
    ),
    click.option(
        "--env", multiple=True, metavar="NAME=VALUE", help="An environment variable for the program; may be repeated."
    ),
    click.option(
        "--file", "files", type=PATH, multiple=True, help="A file or folder for its working folder; may be repeated."
    ),
    click.option(
        "--announce-pattern", metavar="REGEX", help="Finds the program's own announcement; group 1 is the number."
    ),
    click.option("--announce-unit", default="B", show_default=True, metavar="UNIT", help="The unit of that number."),
    click.option("--announce-sum", is_flag=True, help="Add up the numbers of all the lines that match."),
    click.option(
        "--rerun/--no-rerun",
        default=True,
        show_default=True,
        help="Run a program that fails a second time, without the hooks, to see if they were the cause.",
    ),
    click.option("--project", type=PATH, metavar="PROJECT", help="The project whose library the program links."),
    click.option("--estimate", type=PATH, metavar="FILE", help="A JSON estimate for a program that is not a project."),
    label,
    out,
    resume,
    as_json,
    verbose,
)


def program(command: F) -> F:
    """Gives a command the options that say what to run, and where."""
    for option in reversed(_PROGRAM):
        command = option(command)
    return command


def model(command: F) -> F:
    """Gives a command the options that only a model file takes."""
    for option in reversed(_MODEL):
        command = option(command)
    return command


def _program_path(words: tuple[str, ...], arguments: list[str]) -> str | None:
    """The one word before the program's own `arguments`, with which click ends `words`."""
    paths = words[: len(words) - len(arguments)]
    if len(paths) > 1:
        raise InputError(f"Unexpected argument {paths[1]!r}.", "Put the program's own arguments after `--`.")
    return next(iter(paths), None)


def _variables(pairs: tuple[str, ...]) -> dict[str, str]:
    variables = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputError(f"--env {pair} has no value.", "Write NAME=VALUE.")
        variables[name] = value
    return variables


def _any_given(options: dict[str, Any]) -> bool:
    context = click.get_current_context()
    return any(context.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT for name in options)


def request_from(words: tuple[str, ...], env: tuple[str, ...], *, resuming: bool, **options: Any) -> "Request | None":
    """The request that the `program` options make; None when a run is resumed with its own."""
    from devprof.options.request import make_request

    arguments: list[str] = click.get_current_context().obj or []
    path = _program_path(words, arguments)
    names_a_program = path is not None or options["example"] or options["on_board"]
    if names_a_program or not resuming:
        return make_request(path, arguments=arguments, env=_variables(env), **options)
    if arguments or env or _any_given(options):
        raise InputError("A resumed run keeps its own options.", "Give --resume alone, or repeat the whole command.")
    return None


def project_from(project: str | None, use_example: bool) -> str:
    """The folder of the one project that was named."""
    from devprof.options.request import EXAMPLE

    both = project is not None and use_example
    neither = project is None and not use_example
    if both or neither:
        raise InputError("Name exactly one project.", "Give a project folder, a model file or --example.")
    return project or str(EXAMPLE)
