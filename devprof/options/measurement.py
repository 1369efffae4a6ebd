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
        help="The network's input. For a model with several inputs, give a .npz file.  "
        "[default: repeatable made-up data]",
        help_in={"shrink": "An input on which the outputs are compared.  [default: repeatable made-up data]"},
    )
    expected: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="Y.npy",
        help="The output that the network should give for that input.",
    )
    inputs: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="DIR",
        help="Run every NAME.input.npy in DIR, and check the output against NAME.expected.npy.",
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
        help="Your own build of the engine's library.  [default: the official one]",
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
        help=f"The number of threads for an inference, up to {_MOST_THREADS}.  [default: the board's cores]",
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
        help="The figure that the budget limits. Each includes swap, except for heap.",
        commands=_WITH_BUDGETS,
        plan_wide=True,
    )
    timeout: Option[float | None, float] = Option(
        values.SECONDS,
        default=None,
        fallback=600.0,
        metavar="SECONDS",
        help="The time that one run of the program may take.",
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
        help="An environment variable for the program. A name alone passes on your shell's value. May be repeated.",
    )
    files: Option[Pathlike | Sequence[Pathlike], tuple[str, ...]] = Option(
        values.EXISTING_PATHS,
        default=(),
        flag="--file",
        help="A file or folder to copy into the program's working folder; may be repeated.",
    )
    requirements: _ExistingPath = Option(
        values.EXISTING_PATH,
        default=None,
        metavar="FILE",
        help="A Python application's requirements file. pip fetches wheels for the target, and devprof sends them.",
    )
    announce_pattern: Option[str | None, str | None] = Option(
        values.PATTERN,
        default=None,
        metavar="REGEX",
        help="Matches the line in which the program says how much it will allocate. Group 1 is the number.",
    )
    announce_unit: Option[str, int] = Option(
        values.UNIT, default="B", metavar="UNIT", help="The unit of the announced number."
    )
    announce_sum: Option[bool, bool] = Option(
        values.FLAG, default=False, help="Add up the numbers of all the lines that match."
    )
    rerun: Option[bool | None, bool] = Option(
        values.FLAG,
        default=None,
        fallback=True,
        help="If the program fails, run it again without the hooks, to see if they were the cause. The job still "
        "fails.  [default: only a project or a model]",
        plan_wide=True,
    )
    hooks: Option[bool, bool] = Option(
        values.FLAG,
        default=True,
        help="Load devprof's hooks into the program, to see its heap. Without them it is measured from outside.",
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
        help="Run up to four more times: to check that the hooks do not change RSS, to find memory that is never "
        "touched, and to find overruns of a project's buffers.",
        commands=("flash-and-measure",),
        plan_wide=True,
    )
    find_minimum: Option[bool, bool] = Option(
        values.FLAG,
        default=False,
        help="Run about eight more times under memory limits, to find the least in which the job succeeds.",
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
