"""Farm plans. See docs/farms.md."""

import functools
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from devprof.base import strict
from devprof.errors import InputError
from devprof.model import Value
from devprof.options.commands import Diff, FarmPlan
from devprof.options.measurement import Measurement, Subject
from devprof.options.option import blaming, called_from, options_in
from devprof.options.request import Request, make_request, meminfo_request
from devprof.options.structs import with_fields
from devprof.target import Target, list_targets, load_target

_MOST_JOBS = 10_000
_MEMINFO_KEYS = ("meminfo", "name", "targets", "tags", "duration", "budget", "label")

# Two options have keys of their own below: `threads` may be a list, and `project` may be what is measured.
_OPTIONS = [
    option
    for option in (*options_in(Subject), *options_in(Measurement))
    if option not in (Measurement.threads, Measurement.project)
]


def _option_keys(*, plan_wide: bool) -> list[tuple[str, Any, None]]:
    """Returns the name, type and default of each option's key."""
    return [
        (option.plan_key, option.value_type.in_plan(), None) for option in _OPTIONS if option.plan_wide == plan_wide
    ]


@with_fields(_option_keys(plan_wide=True))
class _SharedKeys(Value, frozen=True, kw_only=True):
    """The keys that a job may have, and that the plan may give for all its jobs."""

    targets: tuple[str, ...] | None = None
    tags: tuple[str, ...] | None = None
    threads: int | tuple[int, ...] | None = None


@with_fields(_option_keys(plan_wide=False))
class _PlannedJob(_SharedKeys, frozen=True, kw_only=True):
    """One `[[job]]` table."""

    name: str | None = None
    project: str | None = None
    model: str | None = None
    program: str | None = None
    meminfo: bool = False


class Plan(_SharedKeys, frozen=True, kw_only=True):
    """A plan file."""

    job: tuple[_PlannedJob, ...] = ()
    retries: int = FarmPlan.retries.default
    baseline: str | None = None
    max_growth: str = Diff.max_growth.default


def _tagged_targets(tags: tuple[str, ...]) -> list[str]:
    """Returns the names of the targets that have an address and all of `tags`."""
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


def _with_plan_defaults(job: _PlannedJob, plan: Plan) -> _PlannedJob:
    # `targets` and `tags` go together, so a job that has either takes neither from the plan.
    keys = set(_SharedKeys.__struct_fields__)
    if job.targets is not None or job.tags is not None:
        keys -= {"targets", "tags"}
    unset = [key for key in keys if getattr(job, key) is None]
    return replace(job, **{key: getattr(plan, key) for key in unset})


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


def _check_meminfo_keys(job: _PlannedJob) -> None:
    """Refuses the keys of a program in a job that reads the whole board."""
    for key in job.__struct_fields__:
        if key not in _MEMINFO_KEYS and getattr(job, key) is not None:
            raise InputError(f"meminfo runs no program, so it has no use for {key}.", "Move that to a job of its own.")


def _requests(job: _PlannedJob, folder: Path) -> list[Request]:
    """Returns a job's request for each of its counts of threads."""
    if job.meminfo:
        request = meminfo_request(*(getattr(job, key) for key in ("duration", "budget", "label")))
        return [replace(request, name=job.name or request.name)]
    keys = {option.keyword: getattr(job, option.plan_key) for option in _OPTIONS}
    given = {keyword: value for keyword, value in keys.items() if value is not None}
    # Beside a program, a project is the one whose library that links.
    linked = job.project if job.program or given.get("on_board") else None
    paths = [path for path in (None if linked else job.project, job.model, job.program) if path]
    if len(paths) + sum(bool(given.get(option.keyword)) for option in options_in(Subject)) != 1:
        raise InputError(
            "It needs exactly one of project, model, program, on_board, example and meminfo.",
            'An example: project = "detector"',
        )
    requests = [
        make_request(paths[0] if paths else None, project=linked, threads=count, folder=folder, **given)
        for count in _thread_counts(job.threads)
    ]
    return [replace(request, name=job.name or request.name) for request in requests]


def _check_count(count: int, path: Path) -> None:
    if count > _MOST_JOBS:
        raise InputError(f"The plan {path} comes to over {_MOST_JOBS:,} jobs.", "Split it.")


def _checked(plan: Plan, folder: Path) -> Plan:
    """Checks the keys that are no option of a job, and makes the path of the baseline absolute."""
    FarmPlan.retries.checked(plan.retries)
    Diff.max_growth.checked(plan.max_growth)
    baseline = FarmPlan.baseline.checked(plan.baseline or None)
    return replace(plan, baseline=baseline and str((folder / baseline.expanduser()).absolute()))


@called_from("plan")
def read_plan(path: Path) -> tuple[Plan, list[tuple[str, Request]]]:
    """Returns the plan, and each of its jobs on each of its targets. Paths start from the plan's folder."""
    plan = strict.convert(strict.read_toml(path, "plan"), Plan, str(path))
    with blaming(str(path)):
        plan = _checked(plan, path.parent)
    if not plan.job:
        raise InputError(f"The plan {path} has no jobs.", 'Add a [[job]] table with, say, project = "detector".')
    _check_count(len(plan.job), path)
    jobs = [_with_plan_defaults(job, plan) for job in plan.job]
    targets_of = functools.cache(functools.partial(_targets, folder=path.parent))
    count = 0
    for number, job in enumerate(jobs, 1):  # before any project is looked at, which takes far longer
        with blaming(f"{path}, job {number}"):
            count += len(targets_of(job.targets, job.tags)) * len(_thread_counts(job.threads))
        _check_count(count, path)
    work: list[tuple[str, Request]] = []
    for number, job in enumerate(jobs, 1):
        with blaming(f"{path}, job {number}"):
            if job.meminfo:
                _check_meminfo_keys(plan.job[number - 1])
            requests = _requests(job, path.parent)
        work += [(target, request) for target in targets_of(job.targets, job.tags) for request in requests]
    return plan, work
