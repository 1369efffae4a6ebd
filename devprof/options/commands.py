"""The options that are no part of a request, in a class for each command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from devprof.options import values
from devprof.options.option import Option
from devprof.report import FORMATS, REPORT_FORMATS

if TYPE_CHECKING:
    from collections.abc import Sequence
    from pathlib import Path

    from devprof.compare.runs.growth import Allowance

    _Path = Option[values.Pathlike | None, Path | None]
    _Size = Option[int | str | None, int | None]
    _Names = Option[str | Sequence[str], tuple[str, ...]]


class Saving:
    """The options of every command that saves a run."""

    out: _Path = Option(
        values.PATH,
        default=None,
        metavar="DIR",
        help="The run's folder.  [default: a new one in devprof's state folder]",
    )
    resume: _Path = Option(values.PATH, default=None, metavar="RUN", help="Continue a run that was cut short.")


class Estimate:
    largest: Option[str | None, str | None] = Option(
        values.TEXT,
        default=None,
        metavar="DIMENSION",
        help="Find the largest value of a dimension that surely fits. Give context, batch, or the name of a dimension "
        "or of an input.",
    )


class Attach:
    duration: Option[float | None, float] = Option(
        values.SECONDS, default=None, fallback=10.0, metavar="SECONDS", help="How long to watch it."
    )


class Leak:
    runs: Option[int | None, int] = Option(
        values.count(2, 100_000),
        default=None,
        fallback=30,
        metavar="N",
        help="How many times to run the program. With --from-log, how many runs the log covers.",
    )
    from_log: _Path = Option(
        values.PATH,
        default=None,
        metavar="FILE",
        help="Read saved `free`, /proc/meminfo or VmRSS lines instead of running.",
    )
    unit: Option[str | None, int | None] = Option(
        values.UNIT,
        default=None,
        metavar="UNIT",
        help="The unit of the figures in the log, if the log does not name it.",
    )


class LeakLog:
    """The option `--runs` beside `--from-log`. A log may span a single run, or more than devprof would make."""

    runs: Option[int, int] = Option(values.count(1, 10**12), default=1, help="How many runs the log spans.")


class Farm:
    accept: Option[bool, bool] = Option(
        values.FLAG, default=False, help="Make this run the baseline. Use it on the first night, or to accept growth."
    )


class Build:
    out: _Path = Option(
        values.PATH, default=None, metavar="DIR", help="Copy the binaries here, in a folder for each target."
    )
    library: Option[str | None, Literal["static", "shared"] | None] = Option(
        values.choice(lambda: ("static", "shared")),
        default=None,
        help="Build the library that an application links, with no hooks.",
    )


class Shrink:
    max_slowdown: Option[str | None, float | None] = Option(
        values.SHARE,
        default=None,
        metavar="SHARE",
        help="How much slower an inference or a run may be.  [default: 5%, and any for a project]",
    )
    allow_changed_output: Option[bool, bool] = Option(
        values.FLAG, default=False, help="For a model, also take settings that change its output."
    )


class Compare:
    sequence: Option[bool, bool] = Option(
        values.FLAG, default=False, help="A and B are the numbered input dumps of a first and a resumed run."
    )
    reference: _Path = Option(
        values.PATH, default=None, metavar="DIR", help="With --sequence: the dumps of one unbroken run."
    )
    project: _Path = Option(values.PATH, default=None, metavar="DIR", help="The project, for the order of its layers.")
    tolerance: Option[float, float] = Option(
        values.TOLERANCE, default=1e-5, help="The error that is allowed. It is relative for values above 1."
    )


class Report:
    format: Option[str, str] = Option(values.choice(lambda: FORMATS), default="text", help="The report's format.")
    output: _Path = Option(
        values.PATH, default=None, metavar="FILE", help="Write the report here instead of to stdout."
    )


class GrowthReport:
    """The format of what `diff` and `history` print."""

    format: Option[str | None, str | None] = Option(
        values.choice(lambda: tuple(entry.name for entry in REPORT_FORMATS if entry.shows_history)),
        default=None,
        help="The report's format.  [default: by the name of FILE, or else text]",
    )


class Diff:
    max_growth: Option[str, Allowance] = Option(
        values.SHARE_OR_SIZE,
        default="5%",
        metavar="SHARE|SIZE",
        help="Fail if a total grows by more than this, such as 2% or 64KiB.",
    )


class History:
    max_growth: Option[str | None, Allowance | None] = Option(
        values.SHARE_OR_SIZE,
        default=None,
        metavar="SHARE|SIZE",
        help="Fail if a total grew by more than this over all the runs, such as 5% or 64KiB.",
    )


class Accept:
    jobs: _Names = Option(
        values.NAMES, default=(), flag="--job", metavar="NAME", help="Only this job; may be repeated.  [default: all]"
    )


class AddTarget:
    extends: Option[str | None, str | None] = Option(
        values.TEXT, default=None, metavar="TARGET", help="A profile to start from."
    )
    tags: _Names = Option(
        values.NAMES, default=(), flag="--tag", help="A tag by which plans can choose it; may be repeated."
    )
    replace: Option[bool, bool] = Option(values.FLAG, default=False, help="Overwrite a target of this name.")


class BoardUp:
    memory: _Size = Option(values.SIZE, default=None, metavar="SIZE", help="Its RAM, such as 128MiB.")
    swap: _Size = Option(values.SIZE, default=None, metavar="SIZE", help="Give it this much swap, on a disk.")


class FarmPlan:
    """The keys that only a plan has. Its `max_growth` is that of `diff`."""

    retries: Option[int, int] = Option(
        values.count(0, 10), default=1, help="How often a job is tried again after its board has failed."
    )
    baseline: _Path = Option(
        values.PATH, default=None, help="A run, or a folder of runs, with which each result is compared."
    )
