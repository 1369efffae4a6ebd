"""Farm plans. See docs/farms.md."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec

from devprof.base import strict
from devprof.engines.model_file.option_parsing import split_pairs
from devprof.errors import InputError
from devprof.model import BudgetOn, Value
from devprof.options.request import Request, make_request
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
    budget_on: BudgetOn | None = None
    rerun: bool | None = None
    find_minimum: bool | None = None
    duration: float | None = None
    label: str | None = None


class _PlannedJob(_Shared, frozen=True, kw_only=True):
    name: str | None = None
    project: str | None = None
    model: str | None = None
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
    announce_sum: bool = False
    estimate: str | None = None
    # Each is a table, or a list of NAME=VALUE.
    shape: dict[str, str | int | tuple[int, ...]] | tuple[str, ...] = ()
    set: dict[str, Any] | tuple[str, ...] = ()
    engine_library: str | None = None


class Plan(_Shared, frozen=True, kw_only=True):
    job: tuple[_PlannedJob, ...] = ()
    retries: Annotated[int, msgspec.Meta(ge=0, le=10)] = 1
    baseline: str | None = None
    max_growth: str = "5%"


def _tagged_targets(tags: tuple[str, ...]) -> list[str]:
    """The names of the targets that have an address and all of `tags`."""
    usable: dict[str, Target] = {}
    for name, found in list_targets().items():
        if not isinstance(found, Target):
            raise InputError(f"Cannot tell which targets have the tags. {found.message}", found.hint)
        if found.url:
            usable[name] = found
    if tagged := [name for name, target in usable.items() if set(tags) <= set(target.tags)]:
        return tagged
    known = {tag for target in usable.values() for tag in target.tags}
    raise InputError(f"No target has the tags {', '.join(tags)}.", strict.suggest(tags[0], known))


def _targets(names: tuple[str, ...] | None, tags: tuple[str, ...] | None, folder: Path) -> list[str]:
    specs = [target_spec(spec, folder) for spec in names or ()]
    for spec in specs:
        _ = load_target(spec).address  # a profile has none
    if tags:
        specs += _tagged_targets(tags)
    if not specs:
        raise InputError("It has no target.", 'Add targets = ["x86-avx"], or tags.')
    return list(dict.fromkeys(specs))


def _with_plans_defaults(job: _PlannedJob, plan: Plan) -> _PlannedJob:
    # `targets` and `tags` go together, so a job that has either takes neither from the plan.
    keys = set(_Shared.__struct_fields__)
    if job.targets is not None or job.tags is not None:
        keys -= {"targets", "tags"}
    unset = [key for key in keys if getattr(job, key) is None]
    return msgspec.structs.replace(job, **{key: getattr(plan, key) for key in unset})


def _thread_counts(threads: int | tuple[int, ...] | None) -> list[int | None]:
    if not isinstance(threads, tuple):
        return [threads]
    if not threads:
        raise InputError("Its list of threads is empty.", "Leave the key out to use all of the board's cores.")
    return list(dict.fromkeys(threads))


def target_spec(spec: str, folder: Path = Path()) -> str:
    """Makes the path of a target file absolute, so that a run can be resumed from anywhere."""
    is_file = "://" not in spec and (spec.lower().endswith(".toml") or "/" in spec)
    return str((folder / Path(spec).expanduser()).absolute()) if is_file else spec


def _requests(job: _PlannedJob, folder: Path) -> list[Request]:
    # Beside a program, a project is the one whose library that links.
    linked = job.project if job.program or job.on_board else None
    if sum(map(bool, (job.project and not linked, job.model, job.program, job.on_board, job.example))) != 1:
        raise InputError(
            "It needs exactly one of project, model, program, on_board and example.", 'An example: project = "detector"'
        )
    requests = [
        make_request(
            job.program if linked else job.project or job.model or job.program,
            project=linked,
            example=job.example,
            on_board=job.on_board,
            input=job.input,
            expected=job.expected,
            inputs=job.inputs,
            threads=count,
            budget=job.budget,
            timeout=job.timeout,
            deep=bool(job.deep),
            arguments=job.args,
            env=job.env,
            files=job.files,
            announce_pattern=job.announce_pattern,
            announce_unit=job.announce_unit,
            estimate=job.estimate,
            budget_on=job.budget_on or "rss",
            rerun=job.rerun is not False,
            find_minimum=bool(job.find_minimum),
            announce_sum=job.announce_sum,
            duration=job.duration,
            folder=folder,
            shapes=job.shape if isinstance(job.shape, dict) else split_pairs(job.shape, "shape", "NAME=1x3x320x320"),
            settings=job.set if isinstance(job.set, dict) else split_pairs(job.set, "set", "KEY=VALUE"),
            engine_library=job.engine_library,
            label=job.label,
        )
        for count in _thread_counts(job.threads)
    ]
    return [msgspec.structs.replace(request, name=job.name or request.name) for request in requests]


@contextlib.contextmanager
def _blaming(path: Path, number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, job {number}: {error.message}", error.hint) from error


def _check_count(count: int, path: Path) -> None:
    if count > _MOST_JOBS:
        raise InputError(f"The plan {path} comes to over {_MOST_JOBS:,} jobs.", "Split it.")


def read_plan(path: Path) -> tuple[Plan, list[tuple[str, Request]]]:
    """The plan, and each of its jobs on each of its targets. Paths start from the plan's folder."""
    plan = strict.convert(strict.read_toml(path, "plan"), Plan, str(path))
    if not plan.job:
        raise InputError(f"The plan {path} has no jobs.", 'Add a [[job]] table with, say, project = "detector".')
    _check_count(len(plan.job), path)
    jobs = [_with_plans_defaults(job, plan) for job in plan.job]
    targets_of = functools.cache(functools.partial(_targets, folder=path.parent))
    count = 0
    for number, job in enumerate(jobs, 1):  # before any project is looked at, which takes far longer
        with _blaming(path, number):
            count += len(targets_of(job.targets, job.tags)) * len(_thread_counts(job.threads))
        _check_count(count, path)
    work: list[tuple[str, Request]] = []
    for number, job in enumerate(jobs, 1):
        with _blaming(path, number):
            requests = _requests(job, path.parent)
        work += [(target, request) for target in targets_of(job.targets, job.tags) for request in requests]
    baseline = plan.baseline and str((path.parent / Path(plan.baseline).expanduser()).absolute())
    return msgspec.structs.replace(plan, baseline=baseline), work
