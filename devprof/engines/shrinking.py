"""The interface between an engine's shrinker and the targets on which it tries its changes."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, Protocol

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.base.text import slug
from devprof.engines.setting_search import USUAL_SLOWDOWN
from devprof.errors import InputError
from devprof.model import Code, Finding, Result, Shrink, ShrinkCheck, ShrinkFigures
from devprof.model.metrics import PEAK_HEAP, PEAK_RSS, TOTAL, Metric
from devprof.model.verdicts import Verdict, judge

if TYPE_CHECKING:
    from devprof.engines.interface import Case, Machine, Preparer


def shrink_check(name: str, verdict: Verdict, detail: str) -> ShrinkCheck:
    """Returns a check as the result shows it. One without a verdict has not passed."""
    return ShrinkCheck(name=name, passed=verdict is Verdict.PASS, detail=detail)


def shrink_figures(result: Result | None, seconds: float | None, *, before: bool) -> ShrinkFigures:
    """Returns the figures of a measurement. A lower bound from after the change would overstate the saving.

    An emulator's time is left out: a change that is quicker there may be many times slower on the board.
    """
    if result and result.board and result.board.emulation:
        seconds = None
    if result is None or result.job is None:
        return ShrinkFigures(seconds=seconds)

    def if_sure(metric: Metric, amount: int | None) -> int | None:
        return amount if before or not metric.figure(result).is_lower_bound else None

    return ShrinkFigures(
        heap_bytes=if_sure(PEAK_HEAP, result.job.heap_bytes),
        rss_bytes=if_sure(PEAK_RSS, result.job.rss_bytes),
        total_bytes=if_sure(TOTAL, result.job.total_bytes),
        seconds=seconds,
    )


def saves_memory(before: Result, after: Result) -> bool:
    """Says whether RSS has surely fallen, and the total has not surely risen.

    A busy board leaves the total in doubt, and it moves in larger steps than RSS.
    """
    rss, total = (metric.figure(after).minus(metric.figure(before)) for metric in (PEAK_RSS, TOTAL))
    total_noise = TOTAL.noise.of(after, TOTAL.read(after) or 0)
    return judge(rss, -1) is Verdict.PASS and judge(total, total_noise) is not Verdict.FAIL


def not_shrunk(result: Result, shrink: Shrink, why: str) -> Result:
    """Returns the result, failed since nothing is handed over."""
    return replace(result, shrink=shrink).adding(Finding.of(Code.NOT_SHRUNK, why))


class ProgramRun(NamedTuple):
    """The output of one run of a program. `how_it_ended` goes on from its name, as in "exited with 0"."""

    output: str
    how_it_ended: str


class Tuned(NamedTuple):
    """A model's settings in place of the user's, and the files that those or the model name, by that name."""

    settings: Mapping[str, str]
    files: Mapping[str, Path]


class TargetRunner(Protocol):
    """Runs programs on one target.

    Its methods work during a `visit`, and raise a DevprofError if the build or the board fails.
    """

    name: str
    machine: "Machine"
    task: Task

    @property
    def emulation(self) -> str | None:
        """The kind of emulation, as in `Board.emulation`, or None on real hardware. It is known during a visit."""

    def visit(self) -> AbstractContextManager[None]:
        """Connects to the board, and holds its lock from the first program that runs there to the visit's end.

        Two targets may be the same board, so there is one visit at a time.
        """

    def stage(self, preparer: "Preparer", libraries: Sequence[Path] = ()) -> None:
        """Makes a program ready for this board, with the shared `libraries` that it loads.

        That may compile. So a visit stages all its programs before it runs the first, while the board is still free.
        """

    def run(
        self,
        preparer: "Preparer",
        files: Mapping[str, Path],
        variables: Mapping[str, str],
        arguments: Sequence[str] = (),
    ) -> ProgramRun:
        """Runs a program unmeasured, with `files` in its working folder, and `arguments` after its own."""

    def has_left(self, name: str) -> bool:
        """Says whether the last program left a file of this name in its working folder."""

    def fetch(self, name: str, destination: Path) -> None:
        """Copies a file that the last program left in its working folder."""

    def measure(self, network: Path, case: "Case", *, before: bool, tuned: Tuned | None = None) -> Result:
        """Measures as `flash-and-measure` does, and keeps the evidence: as that from `before`, or from after."""


class ShrinkOptions(NamedTuple):
    """The folders and the user's options for shrinking.

    What is handed over goes into `out`. `scratch` is on the same disk, and is removed. `input` is the user's.
    `slowdown` is the share by which an inference may take longer. With `allow_changed_output`, a model's settings
    need not keep its output.
    """

    out: Path
    scratch: Path
    input: Path | None = None
    slowdown: float | None = None
    allow_changed_output: bool = False


class Shrinker(Protocol):
    """Makes a network take less memory, and proves that it still gives the same output."""

    # The slowdown that is allowed unless the user says otherwise. None leaves the time unchecked.
    usual_slowdown: float | None

    def products(self) -> tuple[str, ...]:
        """Returns the names of the files and folders that it leaves in `out`."""

    def shrink(self, runners: Sequence[TargetRunner], options: ShrinkOptions) -> list[Result]:
        """Shrinks the network, and returns a result for each target, with its `shrink`.

        Nothing is left in `out` for a target unless it has passed there.
        """


class SettingsShrinker:
    """Shrinks a model by its engine's settings. Each target has its own folder, since its CPU decides what is best.

    `shrink_on` works during a visit to one target, and hands over into the folder that it is given.
    """

    usual_slowdown: float | None = USUAL_SLOWDOWN

    def __init__(self, name: str, shrink_on: Callable[[TargetRunner, ShrinkOptions, Path], Result]) -> None:
        self._product, self._shrink_on = f"{slug(name)}.shrunk", shrink_on

    def products(self) -> tuple[str, ...]:
        return (self._product,)

    def shrink(self, runners: Sequence[TargetRunner], options: ShrinkOptions) -> list[Result]:
        results = []
        for number, target in enumerate(runners):
            folder = options.out / self._product / slug(target.name.split("?")[0])
            if folder.exists():
                folder = folder.with_name(f"{folder.name}-{number + 1}")
            with target.visit():
                if target.emulation == "user":
                    raise InputError("Under qemu-user, a model's RSS cannot be measured.", "Use a virtual board.")
                results.append(self._shrink_on(target, options._replace(scratch=options.scratch / str(number)), folder))
        return results


def about_times(target: TargetRunner) -> str:
    """Returns a sentence on where the times of a search were taken."""
    if target.emulation:
        return f"{target.name} is emulated, so nothing was timed. Check the speed on the board itself."
    return f"Times were taken on {target.name}."
