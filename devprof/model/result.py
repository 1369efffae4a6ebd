"""The result of one job, and the run that holds the results of one command."""

from collections.abc import Callable, Iterable
from typing import Protocol, get_args

from msgspec.structs import replace

from devprof.errors import DevprofError, RunFailed, Status
from devprof.model.application import Import, LoadedModel, Unreturned
from devprof.model.comparison import Change, Comparison, JobHistory
from devprof.model.execution import Board, Build, Execution, Failure, InputResult, Transfer
from devprof.model.findings import Code, Finding, Severity
from devprof.model.growth import Leak, Mark, SteadyGrowth, TimelinePoint
from devprof.model.memory import Fit, Heap, Holder, JobMemory, Minimum, Process, Rss
from devprof.model.metrics import BudgetOn
from devprof.model.network import Announced, Buffer, EngineUse, Estimate, Largest, Layer
from devprof.model.shrink import Saving, Shrink
from devprof.model.system import SystemMemory
from devprof.model.value import Value

# The version of the keys, for programs that read them. Adding a key does not raise it.
SCHEMA = 1
# The version of what a stored result holds. One that is lower is filled in as it is loaded.
FORMAT = 2

_WORST_FIRST = get_args(Severity)
_MOST_VERDICTS_IN_REPR = 3


class Wording(Protocol):
    """What puts verdicts into words."""

    def verdict_line(self, result: "Result") -> str: ...
    def failures(self, run: "Run", *, strict: bool) -> Iterable[str]: ...


# Reports lie above these classes, so `devprof.api` hands in the function that loads their wording.
_wordings: list[Callable[[], Wording]] = []


def use_wording(load: Callable[[], Wording]) -> None:
    _wordings[:] = [load]


class Result(Value, frozen=True, kw_only=True):
    """All that is known of one program on one target. A command fills the keys that apply to it."""

    target: str | None = None
    program: str | None = None
    threads: int | None = None
    status: Status = "ok"
    error: Failure | None = None
    fit: Fit | None = None
    announced: Announced | None = None
    estimate: Estimate | None = None
    buffers: tuple[Buffer, ...] = ()
    debug_info: str | None = None
    layers: tuple[Layer, ...] = ()
    heap: Heap | None = None
    rss: Rss | None = None
    savings: tuple[Saving, ...] = ()
    transfer: Transfer | None = None
    run: Execution | None = None
    build: Build | None = None
    board: Board | None = None
    inputs: tuple[InputResult, ...] = ()
    leak: Leak | None = None
    comparison: Comparison | None = None
    changes: tuple[Change, ...] = ()
    findings: tuple[Finding, ...] = ()
    folder: str | None = None
    job: JobMemory | None = None
    processes: tuple[Process, ...] = ()
    minimum: Minimum | None = None
    budget_on: BudgetOn | None = None  # None if there was no budget
    owners: tuple[Holder, ...] = ()  # the largest first
    timeline: tuple[TimelinePoint, ...] = ()
    marks: tuple[Mark, ...] = ()
    growth: SteadyGrowth | None = None
    stacks_file: str | None = None  # relative to `folder`
    shrink: Shrink | None = None
    engine: EngineUse | None = None
    label: str | None = None
    commit: str | None = None  # of the git repository in which the project, model or program lay
    uncommitted: bool = False  # whether its tracked files differed from that commit
    history: JobHistory | None = None
    system: SystemMemory | None = None
    imports: tuple[Import, ...] = ()  # the largest first, as are the next two
    models: tuple[LoadedModel, ...] = ()
    unreturned: tuple[Unreturned, ...] = ()
    largest: Largest | None = None  # the other keys are for that value
    shrink_command: str | None = None  # for a shell: it delivers the `savings`, or tries an engine's settings

    def __str__(self) -> str:
        """Returns the verdict's line, as the command prints it."""
        return _wordings[0]().verdict_line(self) if _wordings else f"{self.status}  {self.program} on {self.target}"

    def __repr__(self) -> str:
        return f"<Result {self}>"

    def raise_for_status(self, *, strict: bool = True) -> None:
        """Does what `Run.raise_for_status` does, for this result alone."""
        __tracebackhide__ = True
        Run(results=(self,)).raise_for_status(strict=strict)

    @property
    def exit_code(self) -> int:
        if self.error:
            return self.error.exit_code
        return {"ok": 0, "failed": 1, "build-failed": 3, "unreachable": 4}.get(self.status, 5)

    @property
    def ran_to_end(self) -> bool:
        """Whether nothing cut the job short, though it may have failed a check."""
        return self.error is None and self.status in ("ok", "failed")

    @property
    def is_of_whole_board(self) -> bool:
        """Whether it is a view of the board's memory, and of no job."""
        return self.system is not None and self.job is None and self.run is None

    def has(self, code: Code) -> bool:
        """Says whether there is a finding of this kind."""
        return any(finding.code == code for finding in self.findings)

    def adding(self, *findings: Finding) -> "Result":
        """Returns a copy with more findings, the worst first. An error among them fails a result that was ok."""
        merged = sorted((*self.findings, *findings), key=lambda finding: _WORST_FIRST.index(finding.severity))
        failed = self.status == "ok" and any(finding.severity == "error" for finding in merged)
        return replace(self, findings=tuple(merged), status="failed" if failed else self.status)

    def failing(self, error: DevprofError, stage: str) -> "Result":
        """Returns a copy that keeps what is known so far, with the error that ended the job at this `stage`."""
        failed = replace(self, status=error.status, error=Failure.of(error, stage))
        return failed.adding(Finding(code=str(error.code), severity="error", message=str(error)))


class Run(Value, frozen=True, kw_only=True):
    """The outcome of one command: one result for each target. If not `complete`, it can be resumed."""

    schema: int = SCHEMA
    command: str = ""
    devprof: str = ""
    started: str | None = None
    run_dir: str | None = None
    complete: bool = True
    error: Failure | None = None
    results: tuple[Result, ...] = ()
    label: str | None = None  # if all its jobs have the same
    format: int = FORMAT

    def __str__(self) -> str:
        """Returns each verdict's line, and then any error of the whole command."""
        return "\n".join([*map(str, self.results), *([self.error.message] if self.error else [])])

    def __repr__(self) -> str:
        worst_first = sorted(self.results, key=lambda result: -result.exit_code)
        shown = [repr(result) for result in worst_first[:_MOST_VERDICTS_IN_REPR]]
        if more := len(self.results) - len(shown):
            shown.append(f"{more:,} more")
        return f"<Run {self.command}, exit code {self.exit_code}: {', '.join(shown) or 'no results'}>"

    def raise_for_status(self, *, strict: bool = True) -> None:
        """Raises `RunFailed`, with each failed verdict's line, unless the run is complete and every result is a pass.

        A result that grows, or is not known to fit, is no pass even with the exit code 0. Unless `strict`, only the
        exit code counts.
        """
        __tracebackhide__ = True  # pytest then ends the traceback at the caller's line
        if not _wordings:
            raise RuntimeError("Import devprof.api first.")
        if lines := list(_wordings[0]().failures(self, strict=strict)):
            saved = [f"Saved in {self.run_dir}"] if self.run_dir else []
            raise RunFailed("\n".join([*lines, *saved]), self.exit_code or RunFailed.exit_code)

    @property
    def can_resume(self) -> bool:
        """Whether its command has `--resume`. A watch or a search that was cut short can only begin anew."""
        return self.command not in ("attach", "meminfo", "shrink")

    @property
    def exit_code(self) -> int:
        return max([self.error.exit_code if self.error else 0, *(result.exit_code for result in self.results)])
