"""Farm plans. See docs/farms.md."""

from pathlib import Path
from typing import Annotated

import msgspec

from devprof.base import strict
from devprof.errors import InputError
from devprof.model import Value
from devprof.runs.request import Request, make_request
from devprof.target import Target, list_targets, load_target

_MOST_JOBS = 10_000


class _Shared(Value, frozen=True, kw_only=True):
    """Keys that a job may have, and that the plan may give for all its jobs."""

    targets: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    threads: int | tuple[int, ...] | None = None
    budget: str | int | None = None
    timeout: float | None = None
    deep: bool | None = None


class _Job(_Shared, frozen=True, kw_only=True):
    name: str | None = None
    project: str | None = None
    program: str | None = None
    on_board: str | None = None
    example: bool = False
    input: str | None = None
    expected: str | None = None
    inputs: str | None = None
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    files: tuple[str, ...] = ()
    announce_pattern: str | None = None
    announce_unit: str = "B"
    estimate: str | None = None


class Plan(_Shared, frozen=True, kw_only=True):
    job: tuple[_Job, ...] = ()
    retries: Annotated[int, msgspec.Meta(ge=0, le=10)] = 1
    baseline: str | None = None
    max_growth: str = "5%"


def _targets(job: _Job, plan: Plan, folder: Path) -> list[str]:
    source = job if job.targets is not None or job.tags is not None else plan
    specs = [target_spec(spec, folder) for spec in source.targets or ()]
    for spec in specs:
        _ = load_target(spec).address
    if source.tags:
        named = list_targets()
        if broken := [found for found in named.values() if not isinstance(found, Target)]:
            raise InputError(f"Cannot tell which targets have the tags. {broken[0].message}", broken[0].hint)
        usable = {name: found for name, found in named.items() if isinstance(found, Target) and found.url}
        tagged = [name for name, target in usable.items() if set(source.tags) <= set(target.tags)]
        if not tagged:
            known = {tag for target in usable.values() for tag in target.tags}
            raise InputError(f"No target has the tags {', '.join(source.tags)}.", strict.suggest(source.tags[0], known))
        specs += tagged
    if not specs:
        raise InputError("It has no target.", 'Add targets = ["x86-avx"], or tags.')
    return list(dict.fromkeys(specs))


def target_spec(spec: str, folder: Path = Path()) -> str:
    """Makes the path of a target file absolute, so that a run can be resumed from anywhere."""
    is_file = "://" not in spec and (spec.lower().endswith(".toml") or "/" in spec)
    return str((folder / Path(spec).expanduser()).absolute()) if is_file else spec


def _requests(job: _Job, plan: Plan, folder: Path) -> list[Request]:
    if sum(map(bool, (job.project, job.program, job.on_board, job.example))) != 1:
        raise InputError(
            "It needs exactly one of project, program, on_board and example.", 'An example: project = "net.prj"'
        )
    threads = job.threads if job.threads is not None else plan.threads
    budget = job.budget if job.budget is not None else plan.budget
    if threads == ():
        raise InputError("Its list of threads is empty.", "Leave the key out to use all of the board's cores.")
    requests = [
        make_request(
            job.project or job.program,
            example=job.example,
            on_board=job.on_board,
            input=job.input,
            expected=job.expected,
            inputs=job.inputs,
            threads=count,
            budget=budget,
            timeout=job.timeout if job.timeout is not None else plan.timeout,
            deep=bool(job.deep if job.deep is not None else plan.deep),
            arguments=job.args,
            env=job.env,
            files=job.files,
            announce_pattern=job.announce_pattern,
            announce_unit=job.announce_unit,
            estimate=job.estimate,
            folder=folder,
        )
        for count in (dict.fromkeys(threads) if isinstance(threads, tuple) else [threads])
    ]
    return [msgspec.structs.replace(request, name=job.name or request.name) for request in requests]


def read_plan(path: Path) -> tuple[Plan, list[tuple[str, Request]]]:
    """The plan, and each of its jobs on each of its targets. Paths start from the plan's folder."""
    plan = strict.convert(strict.read_toml(path, "plan"), Plan, str(path))
    if not plan.job:
        raise InputError(f"The plan {path} has no jobs.", 'Add a [[job]] table with, say, project = "net.prj".')
    work: list[tuple[str, Request]] = []
    for number, job in enumerate(plan.job, 1):
        try:
            requests = _requests(job, plan, path.parent)
            work += [(target, request) for target in _targets(job, plan, path.parent) for request in requests]
        except InputError as error:
            raise InputError(f"{path}, job {number}: {error.message}", error.hint) from error
        if len(work) > _MOST_JOBS:
            raise InputError(f"The plan {path} comes to over {_MOST_JOBS:,} jobs.", "Split it.")
    baseline = plan.baseline and str((path.parent / Path(plan.baseline).expanduser()).absolute())
    return msgspec.structs.replace(plan, baseline=baseline), work
