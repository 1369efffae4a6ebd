"""Run folders. See docs/formats.md."""

import contextlib
import datetime
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from devprof.base.documents import FillIn, StoredFile, damaged
from devprof.base.folders import state_dir
from devprof.base.locks import locked
from devprof.base.text import listing, slug
from devprof.errors import InputError
from devprof.model import Result, Run, Value
from devprof.options.request import EXAMPLE, Job
from devprof.store import migrations, variables
from devprof.store.masking import masked_result

_BUNDLED_EXAMPLES = re.compile(r"/.*/devprof(/engines/\w+)?/example(?=/)")


class Manifest(Value, frozen=True, kw_only=True):
    """What was asked for, as `run.json` has it. `products` name what else the command leaves in the run's folder.

    A farm's `label` takes the place of its jobs' own. With `accept`, its figures become the baseline.
    With `withheld`, the jobs have only the names of their environment variables.
    """

    command: str
    started: str
    jobs: tuple[Job, ...]
    retries: int = 0
    baseline: str | None = None
    max_growth: str | None = None
    products: tuple[str, ...] = ()
    label: str | None = None
    accept: bool = False
    withheld: variables.Withheld | None = None

    def label_of(self, job: Job) -> str | None:
        return self.label or job.request.label

    @property
    def common_label(self) -> str | None:
        labels = {self.label_of(job) for job in self.jobs}
        return labels.pop() if len(labels) == 1 else None

    @property
    def has_values(self) -> bool:
        """Whether it holds a value of an environment variable. On disk, only that of an earlier release does."""
        return self.withheld is None and any(variables.environments(self.jobs))

    def with_values(self, values: variables.Environments) -> "Manifest":
        return replace(self, jobs=variables.with_values(self.jobs, values), withheld=None)

    def with_private_values(self) -> "Manifest":
        """Returns the manifest with the values that were withheld, if this account on this machine has them."""
        values = self.withheld and self.withheld.load()
        if not values or list(map(set, values)) != list(map(set, variables.environments(self.jobs))):
            return self
        return self.with_values(values)


MANIFEST = StoredFile("run file", Manifest, (migrations.manifest_to_format_2, variables.manifest_to_format_3))
RUN = StoredFile("result file", Run, (FillIn(migrations.run_to_format_2),))
RESULT = StoredFile("result file", Result, (FillIn(migrations.result_to_format_2),))


def load_run(path: Path) -> Run:
    """Opens a run folder, or a file that holds what `--json` printed."""
    file = path / "result.json" if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"{path} is not a run folder: it has no result.json.",
            "Give the folder that devprof named at the end of the run.",
        )
    run = RUN.load(file)
    if not run.command:
        raise InputError(f"{file} is not the result of a devprof command.", "Give the run's own folder.")
    if run.run_dir and (file.parent / "run.json").is_file():  # the folder may have been moved
        return masked_run(replace(run, run_dir=os.path.abspath(file.parent)), file.parent)
    return run


def masked_run(run: Run, path: Path) -> Run:
    """Returns the run in `path` without the values of its environment, which earlier releases left in its output."""
    try:
        manifest = MANIFEST.load(path / "run.json").with_private_values()
    except InputError:  # the results are of use without it
        return run
    if not manifest.has_values:
        return run
    requests = {job.folder: job.request for job in manifest.jobs}
    results = (masked_result(each, requests[each.folder]) if each.folder in requests else each for each in run.results)
    return replace(run, results=tuple(results))


def _moved(path: str) -> str:
    old = _BUNDLED_EXAMPLES.match(path)
    if old is None or os.path.exists(path):
        return path
    return f"{EXAMPLE.parent}{path[old.end() :]}"


def _following_the_example(job: Job) -> Job:
    """Points a job at this installation's example, if that of the one which began it is gone."""
    if job.request.kind == "on-board":
        return job
    paths = {key: getattr(job.request, key) for key in ("path", "input", "expected", "inputs")}
    return replace(job, request=replace(job.request, **{key: path and _moved(path) for key, path in paths.items()}))


def load_manifest(path: Path) -> Manifest:
    file = path / "run.json"
    if not file.is_file():
        raise InputError(f"{path} is not a run's own folder: it has no run.json.", "Give the run's folder.")
    manifest = MANIFEST.load(file)
    if any(job.folder != slug(job.folder) for job in manifest.jobs):
        raise InputError(f"{file} names a folder outside the run.", "Start a new run.")
    return replace(manifest, jobs=tuple(map(_following_the_example, manifest.jobs)))


def time_now() -> str:
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def start_time(path: Path) -> float:
    """Returns when the run in this folder began, in seconds since the epoch."""
    try:
        return datetime.datetime.fromisoformat(load_manifest(path).started).timestamp()
    except ValueError as error:
        raise damaged(path / "run.json", error) from error


def save_result(folder: Path, result: Result) -> None:
    RESULT.save(folder / "job.json", result, durable=True)


def saved_result(folder: Path) -> Result | None:
    if not (folder / "job.json").is_file():
        return None
    return RESULT.load(folder / "job.json")


class RunFolder:
    """The folder of a run that is under way, which this process has locked.

    Its `manifest` has the values of the environment, if they are known. The one on disk never gets them.
    """

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest.with_private_values()
        self.withheld = manifest.withheld

    def save(self, run: Run) -> None:
        RUN.save(self.path / "result.json", run, durable=True)

    def save_manifest(self) -> None:
        manifest = self.manifest
        if manifest.has_values:
            values = variables.environments(manifest.jobs)
            self.withheld = self.withheld or variables.Withheld.of(values)
            self.withheld.save(values)
            manifest = replace(manifest, jobs=variables.without_values(manifest.jobs), withheld=self.withheld)
        MANIFEST.save(self.path / "run.json", manifest, durable=True)

    @classmethod
    @contextlib.contextmanager
    def create(cls, out: Path | None, manifest: Manifest) -> Iterator["RunFolder"]:
        """Makes and locks a run's folder. An earlier run in `out` moves to `out/earlier/`."""
        if out is None:
            (runs := state_dir() / "runs").mkdir(parents=True, exist_ok=True)
            name = slug(manifest.jobs[0].request.name) if manifest.command != "farm" else "farm"
            out = Path(tempfile.mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-", dir=runs))
        folder = cls(Path(os.path.abspath(out)), manifest)
        with locked(folder.path / ".lock", 0):
            folder._set_aside()
            folder.save_manifest()
            yield folder

    def _set_aside(self) -> None:
        ours = {"run.json", "result.json", "reports"}
        if (self.path / "run.json").exists():
            earlier = MANIFEST.load(self.path / "run.json")
            (self.path / "earlier").mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(prefix=slug(earlier.started) + "-", dir=self.path / "earlier"))
            products = {path.name for path in self.path.iterdir()}.intersection(earlier.products)
            for name in sorted(ours | products | {slug(job.folder) for job in earlier.jobs}):
                with contextlib.suppress(FileNotFoundError):
                    (self.path / name).rename(aside / name)
            if earlier.has_values:
                RunFolder(aside, earlier).save_manifest()
        needed = {*ours, *self.manifest.products, *(job.folder for job in self.manifest.jobs)}
        if taken := sorted(name for name in needed if (self.path / name).exists()):
            raise InputError(
                f"{self.path} already holds {listing(taken)}, which a run would overwrite.", "Choose another --out."
            )

    @classmethod
    @contextlib.contextmanager
    def reopen(cls, path: Path, command: str) -> Iterator["RunFolder"]:
        manifest = load_manifest(path)
        if manifest.command != command:
            raise InputError(f"{path} is a run of `devprof {manifest.command}`.", "Resume it with that command.")
        with locked(path / ".lock", 2):
            yield cls(Path(os.path.abspath(path)), manifest)
