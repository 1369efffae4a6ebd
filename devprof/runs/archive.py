"""Finds the runs in a folder of many, puts them in order, and marks one as accepted."""

import datetime
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof import __version__
from devprof.base.documents import StoredFile, damaged
from devprof.base.strict import suggest
from devprof.base.text import natural_key
from devprof.compare.runs.growth import is_complete, named_like
from devprof.compare.runs.series import StoredRun
from devprof.errors import InputError
from devprof.model import Code, Finding, Result, Run, Value
from devprof.store import run_folder

# The commands whose results have figures to follow.
_MEASURING = ("flash-and-measure", "farm", "attach", "leak", "estimate")
# As in runs/2026/12/29.
_DEEPEST = 4
_ACCEPTED = "accepted.json"


class _Acceptance(Value, frozen=True, kw_only=True):
    """The contents of `accepted.json`, in the folder of a job whose figures were accepted `at` that time."""

    at: str


_ACCEPTANCE = StoredFile("mark of acceptance", _Acceptance)


def is_one_run(path: Path) -> bool:
    """Says whether a path is a run's own folder, or a file that `--json` printed."""
    if path.is_dir():
        return (path / "result.json").is_file()
    return path.exists()


def _runs_in(path: Path, depth: int = 0) -> Iterator[Path]:
    """Yields the runs at or below a path. A run comes after those that it has set aside."""
    if is_one_run(path):
        earlier = sorted(path.glob("earlier/*/result.json"), key=os.path.getmtime)
        yield from (*(file.parent for file in earlier), path)
    elif depth < _DEEPEST and path.is_dir():
        for inner in sorted(path.iterdir(), key=lambda inner: natural_key(inner.name)):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from _runs_in(inner, depth + 1)


def _for_comparing(result: Result) -> Result:
    """Drops the bulky parts of a result that no comparison reads, since a year of runs is held at once."""
    return replace(
        result,
        run=result.run and replace(result.run, output=""),
        heap=result.heap and replace(result.heap, phases=(), at_exit=()),
        board=result.board and replace(result.board, cpu_features=(), libraries={}),
        **dict.fromkeys(("fit", "debug_info", "leak", "growth")),
        **dict.fromkeys(("layers", "timeline", "marks", "owners", "savings", "inputs", "changes"), ()),
    )


def _stored_run(path: Path) -> StoredRun:
    run = run_folder.load_run(path)
    folder = path if path.is_dir() else path.parent
    jobs = [result.folder for result in run.results if result.folder]
    accepted = frozenset(job for job in jobs if os.path.exists(os.path.join(folder, job, _ACCEPTED)))
    return StoredRun(str(path), run.command, run.started, tuple(map(_for_comparing, run.results)), accepted)


def _readable_run(path: Path, given: Sequence[Path]) -> StoredRun:
    """Loads one run of a series. One that cannot be read is never passed over, since it may be the baseline."""
    try:
        return _stored_run(path)
    except InputError as error:
        if path in given:
            raise
        raise InputError(error.message, f"{error.hint} To go on without that run, move {path} elsewhere.") from error


def _start_time(run: StoredRun) -> float:
    try:
        return datetime.datetime.fromisoformat(run.started or "").timestamp()
    except (ValueError, OverflowError) as error:
        raise damaged(Path(run.path), f"it began at {run.started!r}") from error


def load_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Loads the measurements among the runs in `paths`, by date; or in the order given, if one has no date."""
    folders: dict[str, Path] = {}
    for path in paths:
        for run in _runs_in(path):
            folders.setdefault(os.path.realpath(run / "result.json" if run.is_dir() else run), run)
    found = (_readable_run(run, paths) for run in folders.values())
    runs = [run for run in found if run.command in _MEASURING and run.results]
    if all(run.started for run in runs):
        runs.sort(key=_start_time)
    return runs


def given_runs(paths: Sequence[Path]) -> list[StoredRun]:
    """Loads the runs in paths that a user typed: each must exist, and there must be a measurement."""
    hint = "Give run folders, or the folder that holds them."
    if not paths:
        raise InputError("No run was given.", hint)
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist.", hint)
    runs = load_runs(paths)
    if not runs:
        raise InputError(f"There is no measurement in {paths[0] if len(paths) == 1 else 'these folders'}.", hint)
    return runs


def mark_accepted(job_folder: Path) -> None:
    _ACCEPTANCE.save(job_folder / _ACCEPTED, _Acceptance(at=run_folder.time_now()), durable=True)


def _accept(result: Result, folder: Path) -> Result:
    if not is_complete(result):
        message = "It was not measured to its end, so its baseline stays as it was."
        return named_like(result).adding(Finding.of(Code.NOT_ACCEPTED, message))
    mark_accepted(folder)
    return named_like(result).adding(Finding.of(Code.ACCEPTED, "Later runs are held against this one."))


def accept(path: Path, names: Sequence[str]) -> Run:
    """Marks the jobs of a run, or of the latest in a folder of runs. `names` picks some, by their name or folder."""
    run = given_runs([path])[-1]
    folder = Path(run.path)
    own_folders = {job.folder for job in run_folder.load_manifest(folder).jobs}
    results = [result for result in run.results if result.folder in own_folders]
    known = {name for result in results for name in (result.program, result.folder) if name}
    for name in names:
        if name not in known:
            raise InputError(f"{folder} has no job named {name!r}.", suggest(name, known))
    chosen = [result for result in results if not names or result.program in names or result.folder in names]
    accepted = tuple(_accept(result, folder / str(result.folder)) for result in chosen)
    return Run(command="accept", devprof=__version__, run_dir=os.path.abspath(folder), results=accepted)
