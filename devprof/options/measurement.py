"""The options of a measurement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from devprof.options import values
from devprof.options.option import MEASURING, Option, TypedKeywords
from devprof.options.values import Pathlike

if TYPE_CHECKING:
    from devprof.model import BudgetOn

Shapes = Mapping[str, str | int | Sequence[int]]
_ExistingPath = Option[Pathlike | None, str | None]

_MOST_THREADS = 4096
_WITH_MODELS = (*MEASURING, "estimate")
_WITH_BUDGETS = (*MEASURING, "estimate", "attach")


class Subject(TypedKeywords):
    """The options that name what to measure, in place of a path. A request keeps them as its `kind` and `path`."""

    example: Option[bool, bool] = Option(
        values.FLAG, default=False, help="Use the bundled example project.", commands=(*_WITH_MODELS, "build")
    )
    on_board: Option[str | None, str | None] = Option(
        values.TEXT, default=None, metavar="PATH", help="A program that is installed on the board."
    )


class Measurement(TypedKeywords):
    """The options that say how to measure.

    Each is a flag, a key of a plan, a keyword of `make_request`, and a field of `Request` under its name here.
    """

    __slots__ = ()

    input: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="X.npy",
        help="The network's input; a model's several in a .npz file.  [default: a seeded one]",
        help_in={"shrink": "An input for the proof.  [default: a seeded one]"},
    )
    expected: _ExistingPath = Option(
        values.EXISTING_PATH, default=None, metavar="Y.npy", help="The output that it should give."
    )
    inputs: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="DIR",
        help="Every NAME.input.npy in DIR, with its NAME.expected.npy.",
        commands=("flash-and-measure", "leak"),
    )
    shapes: Option[Shapes | None, dict[str, tuple[int, ...]]] = Option(
        values.SHAPES,
        default=None,
        fallback={},
        flag="--shape",
        plan_key="shape",
        metavar="NAME=1x3x320x320",
        help="The shape of a model's input, or the size of a named dimension; may be repeated.",
        commands=_WITH_MODELS,
    )
    settings: Option[Mapping[str, object] | None, dict[str, str]] = Option(
        values.SETTINGS,
        default=None,
        fallback={},
        flag="--set",
        plan_key="set",
        metavar="KEY=VALUE",
        help="A setting of the model's engine; may be repeated.",
        commands=_WITH_MODELS,
    )
    engine_library: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="FILE",
        help="Your own build of that engine.  [default: the official one]",
        commands=_WITH_MODELS,
    )
    engine_program: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="FILE",
        help="Your build of llama.cpp's llama-completion, for a .gguf file.  [default: the one on the board]",
        commands=_WITH_MODELS,
    )
    signatures: Option[str | Sequence[str], tuple[str, ...]] = Option(
        values.NAMES,
        default=(),
        flag="--signature",
        plan_key="signature",
        metavar="NAME",
        help="A signature of a .tflite file to run; may be repeated.  [default: all]",
        commands=_WITH_MODELS,
    )
    threads: Option[int | None, int | None] = Option(
        values.count(1, _MOST_THREADS),
        default=None,
        metavar="N",
        help=f"Threads for an inference.  [default: the board's cores]  [1<=x<={_MOST_THREADS}]",
        commands=(*_WITH_MODELS, "reconcile"),
        plan_wide=True,
    )
    budget: Option[int | str | None, int | None] = Option(
        values.SIZE,
        default=None,
        metavar="SIZE",
        help="Fail if the job takes more than this, such as 64MiB.",
        commands=(*_WITH_BUDGETS, "meminfo"),
        help_in={"meminfo": "Fail if more than this is in use on the board, such as 200MiB."},
        plan_wide=True,
    )
    budget_on: Option[BudgetOn, BudgetOn] = Option(
        values.BUDGET_FIGURE,
        default="total",
        help="What the budget limits. All but the heap include swap.",
        commands=_WITH_BUDGETS,
        plan_wide=True,
    )
    timeout: Option[float | None, float] = Option(
        values.SECONDS,
        default=None,
        fallback=600.0,
        metavar="SECONDS",
        help="The limit for one run of the program.",
        help_in={"shrink": "The limit for one run of a program."},
        plan_wide=True,
    )
    duration: Option[float | None, float | None] = Option(
        values.SECONDS,
        default=None,
        metavar="SECONDS",
        help="For a service: run for this long, look for growth, and then stop it with SIGTERM.",
        commands=(*MEASURING, "meminfo"),
        help_in={"meminfo": "Watch for this long, and name what grows."},
        plan_wide=True,
    )
    arguments: Option[Sequence[str], tuple[str, ...]] = Option(
        values.ARGUMENTS,
        default=(),
        flag="ARGS",
        plan_key="args",
        help="The program's own arguments.",
        commands=(),  # on the command line they follow `--`
    )
    variables: Option[Mapping[str, str] | None, dict[str, str]] = Option(
        values.VARIABLES,
        default=None,
        fallback={},
        alias="env",
        metavar="NAME[=VALUE]",
        help="An environment variable for the program; a name alone passes yours on. May be repeated.",
    )
    files: Option[Pathlike | Sequence[Pathlike], tuple[str, ...]] = Option(
        values.EXISTING_PATHS,
        default=(),
        flag="--file",
        help="A file or folder for its working folder; may be repeated.",
    )
    requirements: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="FILE",
        help="A Python application's requirements file. pip fetches the target's wheels here, and they are sent along.",
    )
    announce_pattern: Option[str | None, str | None] = Option(
        values.PATTERN,
        default=None,
        metavar="REGEX",
        help="Finds the program's own announcement; group 1 is the number.",
    )
    announce_unit: Option[str, int] = Option(values.UNIT, default="B", metavar="UNIT", help="The unit of that number.")
    announce_sum: Option[bool, bool] = Option(
        values.FLAG, default=False, help="Add up the numbers of all the lines that match."
    )
    rerun: Option[bool | None, bool] = Option(
        values.FLAG,
        default=None,
        fallback=True,
        help="Run a program that fails a second time, without the hooks, to see if they were the cause. The failure "
        "stands.  [default: only a project or a model]",
        plan_wide=True,
    )
    hooks: Option[bool, bool] = Option(
        values.FLAG,
        default=True,
        help="Load the hooks, which see the heap. Without them the program is measured from outside.",
        plan_wide=True,
    )
    project: _ExistingPath = Option(
        values.EXISTING_PATH, default=None, metavar="PROJECT", help="The project whose library the program links."
    )
    estimate_file: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        alias="estimate",
        metavar="FILE",
        help="A JSON estimate for a program that is not a project.",
    )
    deep: Option[bool, bool] = Option(
        values.FLAG,
        default=False,
        help="Up to four more passes: a control with the hooks disabled, never-touched memory, and two with guard "
        "pages that find overruns of a project's buffers.",
        commands=("flash-and-measure",),
        plan_wide=True,
    )
    find_minimum: Option[bool, bool] = Option(
        values.FLAG,
        default=False,
        help="About eight more runs, to find the least memory in which the job ends well.",
        commands=("flash-and-measure",),
        plan_wide=True,
    )
    label: Option[str | None, str | None] = Option(
        values.LABEL,
        default=None,
        metavar="TEXT",
        help="A name for this run in a history, such as a version.",
        commands=(*MEASURING, "attach", "meminfo", "farm"),
        plan_wide=True,
    )


# The options that `shrink` takes with a project or a model. The others are for a program.
FOR_SHRINKING_NETWORKS = (
    Measurement.input,
    Measurement.threads,
    Measurement.timeout,
    Measurement.shapes,
    Measurement.settings,
    Measurement.engine_library,
    Measurement.engine_program,
    Measurement.signatures,
)
