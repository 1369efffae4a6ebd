"""Starts or resumes a run of `flash-and-measure`, `attach` or `leak`."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Progress
from devprof.base.text import slug
from devprof.model import Run
from devprof.options.request import Job, Request
from devprof.runs import resuming
from devprof.runs.plan import target_spec
from devprof.runs.schedule import Scheduler
from devprof.store import run_folder
from devprof.target import Target, default_target, load_target

TargetLike = str | Path | Target


def _spec(target: TargetLike) -> str | Target:
    return target if isinstance(target, Target) else target_spec(str(target))


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Yields each name, with a number if it is taken. Case is ignored, as it is by some file systems."""
    taken = {"reports", "earlier", "run.json", "result.json"}
    numbers: dict[str, int] = defaultdict(lambda: 1)
    for name in names:
        candidate = name
        while candidate.lower() in taken:
            numbers[name] += 1
            candidate = f"{name}-{numbers[name]}"
        taken.add(candidate.lower())
        yield candidate


def _folder_name(command: str, target: Target, request: Request) -> str:
    name = slug(target.name.split("?")[0][:40])
    if command != "farm":
        return name
    if request.threads:
        name += f"-{request.threads}t"
    return slug(f"{request.name[:30]}-{name}")


def manifest_of(command: str, work: Sequence[tuple[str | Target, Request]]) -> run_folder.Manifest:
    """Returns the manifest of some requests, each with its target."""
    target_of = functools.cache(load_target)
    folders = _distinct(_folder_name(command, target_of(spec), request) for spec, request in work)
    jobs = [Job(target=spec, request=request, folder=name) for (spec, request), name in zip(work, folders, strict=True)]
    return run_folder.Manifest(command=command, started=run_folder.time_now(), jobs=tuple(jobs))


def _default_spec() -> str | Target:
    """Returns this machine as a job stores it: by name, if it is a built-in target."""
    default = default_target()
    return default.name if default.arch == default.name else default


def manifest_for(command: str, request: Request, targets: Sequence[TargetLike]) -> run_folder.Manifest:
    """Returns the manifest of one request on each of the targets, or on this machine."""
    specs = list(dict.fromkeys(map(_spec, targets))) or [_default_spec()]
    return manifest_of(command, [(spec, request) for spec in specs])


def start(command: str, request: Request, targets: Sequence[TargetLike], out: Path | None, progress: Progress) -> Run:
    """Runs one request on each of the targets, and saves the run in `out` or in a new folder."""
    with run_folder.RunFolder.create(out, manifest_for(command, request, targets)) as folder:
        return Scheduler(folder, progress).run()


def resume(
    command: str,
    path: Path,
    request: Request | None,
    targets: Sequence[TargetLike],
    progress: Progress,
    *,
    runs: int | None = None,
) -> Run:
    """Goes on with a saved run. A given `request`, `targets` and `runs` replace the saved ones, if they may."""
    with run_folder.RunFolder.reopen(path, command) as folder:
        given = request and [request.variables] * len(folder.manifest.jobs)
        folder.manifest = resuming.with_environment(folder, given)
        jobs = resuming.with_targets(folder, [_spec(target) for target in targets])
        resumed = resuming.resumed_request(jobs[0].request, request, runs)
        resuming.note_kept_label(folder, request and request.label, progress)
        resuming.withhold_stored_values(folder)
        folder.manifest = replace(folder.manifest, jobs=tuple(replace(job, request=resumed) for job in jobs))
        run = Scheduler(folder, progress).run()
        if run.complete:
            folder.save_manifest()
        return run
