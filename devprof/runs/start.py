"""Starts or resumes a run of `flash-and-measure`, `leak` or `farm`."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Progress
from devprof.base.text import slug
from devprof.errors import InputError, ResumeRefused
from devprof.jobs.kinds import procedure_for
from devprof.model import Run
from devprof.options.request import Job, Request, checked_label
from devprof.runs.gate import GrowthGate
from devprof.runs.plan import read_plan, target_spec
from devprof.runs.schedule import Scheduler
from devprof.store import run_folder
from devprof.target import Target, default_target, load_target

TargetLike = str | Path | Target


def _spec(target: TargetLike) -> str | Target:
    return target if isinstance(target, Target) else target_spec(str(target))


def _distinct(names: Iterable[str]) -> Iterator[str]:
    """Each name, with a number if it is taken. Case is ignored, as it is by some file systems."""
    taken = {"reports", "earlier", "run.json", "result.json"}
    numbers: dict[str, int] = defaultdict(lambda: 1)
    for name in names:
        option = name
        while option.lower() in taken:
            numbers[name] += 1
            option = f"{name}-{numbers[name]}"
        taken.add(option.lower())
        yield option


def _folder_name(command: str, target: Target, request: Request) -> str:
    name = slug(target.name.split("?")[0][:40])
    if command != "farm":
        return name
    if request.threads:
        name += f"-{request.threads}t"
    return slug(f"{request.name[:30]}-{name}")


def _manifest(command: str, work: Sequence[tuple[str | Target, Request]]) -> run_folder.Manifest:
    target_of = functools.cache(load_target)
    folders = _distinct(_folder_name(command, target_of(spec), request) for spec, request in work)
    jobs = [Job(target=spec, request=request, folder=name) for (spec, request), name in zip(work, folders, strict=True)]
    return run_folder.Manifest(command=command, started=run_folder.time_now(), jobs=tuple(jobs))


def _default_spec() -> str | Target:
    """By name, where this machine is a built-in target."""
    default = default_target()
    return default.name if default.arch == default.name else default


def manifest_for(command: str, request: Request, targets: Sequence[TargetLike]) -> run_folder.Manifest:
    """Of one request on each of the targets, or on this machine."""
    specs = list(dict.fromkeys(map(_spec, targets))) or [_default_spec()]
    return _manifest(command, [(spec, request) for spec in specs])


def start(command: str, request: Request, targets: Sequence[TargetLike], out: Path | None, progress: Progress) -> Run:
    with run_folder.RunFolder.create(out, manifest_for(command, request, targets)) as folder:
        return Scheduler(folder, progress).run()


def _repeated_request(given: Request, saved: Request) -> Request:
    """A job that iterates has a checkpoint to say which changes matter. Any other may change only its time limit.

    The run keeps its label, which a script may have made of the date.
    """
    given = replace(given, runs=given.runs or saved.runs, label=saved.label)
    if not procedure_for(saved).iterates and replace(given, timeout=saved.timeout) != saved:
        raise ResumeRefused("The options differ from those with which this run began.", "Give --resume alone.")
    if given.budget is None:
        given = replace(given, budget=saved.budget, budget_on=saved.budget_on)
    if (given.budget, given.budget_on) != (saved.budget, saved.budget_on):
        raise ResumeRefused(
            "The budget differs from the one that the finished runs were held against.",
            "Give --resume alone, or start a new run.",
        )
    if bool(saved.inputs) != bool(given.inputs):
        raise ResumeRefused("The inputs differ from those with which this run began.", "Give --resume alone.")
    return given


def resume(command: str, path: Path, request: Request | None, targets: Sequence[TargetLike], progress: Progress) -> Run:
    """A `request` and `targets` that are given replace the saved ones; the checkpoint decides if they may."""
    with run_folder.RunFolder.reopen(path, command) as folder:
        jobs = folder.manifest.jobs
        if targets and len(targets) != len(jobs):
            raise InputError(
                f"The run has {len(jobs)} targets, and {len(targets)} were given.",
                "Give all of them, in order, or none.",
            )
        if request:
            request = _repeated_request(request, jobs[0].request)
        specs = [_spec(target) for target in targets] or [job.target for job in jobs]
        changed = [
            replace(job, target=spec, request=request or job.request) for job, spec in zip(jobs, specs, strict=True)
        ]
        folder.manifest = replace(folder.manifest, jobs=tuple(changed))
        run = Scheduler(folder, progress).run()
        if run.complete:
            folder.save_manifest()
        return run


def _farm_manifest(plan_path: Path) -> run_folder.Manifest:
    plan, work = read_plan(plan_path)
    return replace(_manifest("farm", work), retries=plan.retries, baseline=plan.baseline, max_growth=plan.max_growth)


def _run_farm(folder: run_folder.RunFolder, gate: GrowthGate, progress: Progress) -> Run:
    from devprof.report.write import write_all

    gate.keep_baseline(folder.path)
    run = gate.sum_up(Scheduler(folder, progress, gate.review).run())
    folder.save(run)
    write_all(run, folder.path / "reports")
    return run


def start_farm(plan_path: Path, out: Path | None, progress: Progress, *, label: str | None, accept: bool) -> Run:
    manifest = replace(_farm_manifest(plan_path), label=checked_label(label), accept=accept)
    gate = GrowthGate(manifest)
    with run_folder.RunFolder.create(out, manifest) as folder:
        return _run_farm(folder, gate, progress)


def resume_farm(path: Path, plan_path: Path | None, progress: Progress, *, accept: bool) -> Run:
    planned = _farm_manifest(plan_path) if plan_path else None
    with run_folder.RunFolder.reopen(path, "farm") as folder:
        if accept and not folder.manifest.accept:
            raise ResumeRefused(
                "This run began without --accept.", f"Resume it as it is, then run: devprof accept {path}"
            )
        if planned and planned.jobs != folder.manifest.jobs:
            raise ResumeRefused(
                "The plan's jobs have changed since this run began.",
                "Give --resume without the plan, or start a new run.",
            )
        if planned:
            folder.manifest = replace(folder.manifest, baseline=planned.baseline, max_growth=planned.max_growth)
            folder.save_manifest()
        return _run_farm(folder, GrowthGate(folder.manifest, folder.path), progress)
