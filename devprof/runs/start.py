"""Starts or resumes a run of `flash-and-measure`, `leak` or `farm`."""

import datetime
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Progress
from devprof.base.text import slug
from devprof.errors import InputError, ResumeRefused
from devprof.model import Finding, Result, Run
from devprof.runs import store
from devprof.runs.plan import read_plan, target_spec
from devprof.runs.request import Job, Request
from devprof.runs.schedule import Scheduler
from devprof.target import Target, default_target, load_target

TargetLike = str | Path | Target


def _spec(target: TargetLike) -> str | Target:
    return target if isinstance(target, Target) else target_spec(str(target))


def _manifest(command: str, work: Sequence[tuple[str | Target, Request]]) -> store.Manifest:
    jobs, taken = [], {"reports", "earlier", "run.json", "result.json"}
    for spec, request in work:
        name = slug(load_target(spec).name.split("?")[0][:40])
        if command == "farm":
            name = slug(f"{request.name[:30]}-{name}" + (f"-{request.threads}t" if request.threads else ""))
        folder = next(
            option for n in range(1, len(work) + 9) if (option := name + f"-{n}" * (n > 1)).lower() not in taken
        )
        taken.add(folder.lower())
        jobs.append(Job(target=spec, request=request, folder=folder))
    started = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    return store.Manifest(command=command, started=started, jobs=tuple(jobs))


def start(command: str, request: Request, targets: Sequence[TargetLike], out: Path | None, progress: Progress) -> Run:
    default = default_target()
    specs = list(dict.fromkeys(map(_spec, targets))) or [default.name if default.arch == default.name else default]
    with store.RunFolder.create(out, _manifest(command, [(spec, request) for spec in specs])) as folder:
        return Scheduler(folder, progress).run()


def resume(command: str, path: Path, request: Request | None, targets: Sequence[TargetLike], progress: Progress) -> Run:
    """A `request` and `targets` that are given replace the saved ones; the checkpoint decides if they may."""
    with store.RunFolder.reopen(path, command) as folder:
        jobs = folder.manifest.jobs
        if targets and len(targets) != len(jobs):
            raise InputError(
                f"The run has {len(jobs)} targets, and {len(targets)} were given.",
                "Give all of them, in order, or none.",
            )
        if request:
            saved = jobs[0].request
            request = replace(request, runs=request.runs or saved.runs)
            if not (saved.inputs or saved.runs) and replace(request, timeout=saved.timeout) != saved:
                raise ResumeRefused("The options differ from those with which this run began.", "Give --resume alone.")
            if bool(saved.inputs) != bool(request.inputs):
                raise ResumeRefused("The inputs differ from those with which this run began.", "Give --resume alone.")
        specs = [_spec(target) for target in targets] or [job.target for job in jobs]
        changed = [
            replace(job, target=spec, request=request or job.request) for job, spec in zip(jobs, specs, strict=True)
        ]
        folder.manifest = replace(folder.manifest, jobs=tuple(changed))
        run = Scheduler(folder, progress).run()
        if run.complete:
            folder.save_manifest()
        return run


def _against_baseline(manifest: store.Manifest) -> Callable[[Result], Result]:
    from devprof.compare.growth import Allowance, compare_results, counterpart

    allowance = Allowance.parse(manifest.max_growth or "5%")
    baseline = store.load_run(Path(manifest.baseline)) if manifest.baseline else None

    def review(result: Result) -> Result:
        if baseline is None or result.error:
            return result
        if (old := counterpart(result, baseline.results, alone=False)) is None:
            return result.adding(
                Finding(code="no-baseline", message="The baseline has no result for this program and target.")
            )
        changes, findings = compare_results(old, result, allowance)
        return replace(result, changes=changes).adding(*findings)

    return review


def farm(plan_path: Path | None, out: Path | None, resumed: Path | None, progress: Progress) -> Run:
    from devprof.report.write import write_all

    manifest = None
    if plan_path:
        plan, work = read_plan(plan_path)
        manifest = replace(
            _manifest("farm", work), retries=plan.retries, baseline=plan.baseline, max_growth=plan.max_growth
        )
        review = _against_baseline(manifest)  # before an earlier run in `out`, which may be the baseline, moves aside
    if resumed:
        opening = store.RunFolder.reopen(resumed, "farm")
    elif manifest:
        opening = store.RunFolder.create(out, manifest)
    else:
        raise InputError("No plan was given.", "Give a plan file, or --resume RUN.")
    with opening as folder:
        if manifest is None:
            review = _against_baseline(folder.manifest)
        elif manifest.jobs != folder.manifest.jobs:
            raise ResumeRefused(
                "The plan's jobs have changed since this run began.",
                "Give --resume without the plan, or start a new run.",
            )
        run = Scheduler(folder, progress, review).run()
        write_all(run, folder.path / "reports")
        return run
