"""Lists the largest owners of a job's memory, over all its processes. They add up to its total."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import takewhile

from msgspec.structs import replace

from devprof.analysis.ledger.accounting import Amount
from devprof.analysis.ledger.drivers import owners_outside_rss
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.pages import Owner
from devprof.analysis.ledger.process_owners import Tally
from devprof.analysis.ledger.processes import ProcessMemory
from devprof.analysis.ledger.ranking import (
    amount_of,
    function_and_file,
    place_of,
    ranked,
    requested_owners,
    site_owner,
    with_inserted,
)
from devprof.analysis.ledger.refusals import failed_by_itself
from devprof.base.units import size
from devprof.model import Holder, JobMemory, Result, RowId
from devprof.model.memory import ALL_OF_RSS

# A smaller site says little of its process.
_LEAST_SHARE_OF_PROCESS = 0.1
# A process's ledger stands for the job's peak if the process had this share of it then.
_LEAST_SHARE_OF_OWN_PEAK = 0.8
# Where the owners are more than the total, those that say least give way first.
_GIVING_WAY = (("process",), ("row",), ("import", "model", "site", "mapping", "buffer", "driver"))


def _outside_rss(job: JobMemory, processes: Sequence[ProcessMemory]) -> list[Holder]:
    """Returns the owners of all that is in the total and not in RSS."""
    sites = [site for process in processes if process.heap_profile for site in process.heap_profile.device_sites()]
    rows = {part.name: part.bytes for part in job.outside_rss if part.kind != "drivers"} | {"in swap": job.swap_bytes}
    others = [Holder(name=name, kind="row", bytes=amount, outside_rss=True) for name, amount in rows.items() if amount]
    return owners_outside_rss(job.outside_rss, sites) + others


def _process_owner(memory: ProcessMemory, resident: int) -> Holder:
    """Returns a whole process as an owner, with its largest site if that explains much of it."""
    process = memory.process
    source, site = None, next(iter(memory.heap_profile.heap_sites(1) if memory.heap_profile else ()), None)
    if site and site.function and site.bytes >= _LEAST_SHARE_OF_PROCESS * (process.peak_rss_bytes or 0):
        source = f"{size(site.bytes)} in {function_and_file(site)}"
    return Holder(name=memory.name, kind="process", bytes=resident, source=source)


def _new_parts(memory: ProcessMemory, files: Counter[Owner], *, has_parent: bool) -> dict[Owner, Amount]:
    """Returns the parts of a process's ledger without the pages that earlier processes have.

    `files` has the most that those have of each file, and is raised.
    """
    assert memory.ledger
    parts, earlier = {}, files.copy()
    for owner, amount in memory.ledger.parts.items():
        anonymous = amount.anonymous - (amount.shared_anonymous if has_parent and owner.part is None else 0)
        file = owner._replace(part=None) if owner.subject else owner._replace(subject=memory.program)
        # One device has many buffers, and only a shared one can be another process's too.
        counted = min(earlier[file], amount.from_files, amount.shared if owner.id is RowId.DRIVER else amount.total)
        earlier[file] -= counted
        files[file] += amount.from_files - counted
        parts[owner] = Amount(anonymous + amount.from_files - counted, anonymous)
    return parts


def _within(owners: Sequence[Holder], most: int) -> list[Holder]:
    """Returns the owners cut down to `most` bytes in all, each kind in proportion."""
    sizes = [owner.bytes or 0 for owner in owners]
    for kinds in _GIVING_WAY:
        chosen = [index for index, owner in enumerate(owners) if owner.kind in kinds and sizes[index]]
        left = sum(sizes[index] for index in chosen)
        excess = min(left, max(0, sum(sizes) - most))
        for index in chosen:
            cut = excess * sizes[index] // left
            left, excess = left - sizes[index], excess - cut
            sizes[index] -= cut
    return [owner if owner.bytes is None else replace(owner, bytes=n) for owner, n in zip(owners, sizes, strict=True)]


def _inside_rss(result: Result, processes: Iterable[ProcessMemory], resident: int, *, was_killed: bool) -> Tally:
    """Returns the owners of the processes as they were at the job's peak, when it had so many `resident` bytes."""
    tally, files, has_parent = Tally(result, was_killed=was_killed), Counter[Owner](), False
    for memory in processes:
        then = resident if len(result.processes) < 2 else memory.rss_at_job_peak
        if memory.ledger and then >= _LEAST_SHARE_OF_OWN_PEAK * memory.rss_in_snapshot:
            tally.add_process(memory, _new_parts(memory, files, has_parent=has_parent and memory.is_fork))
            has_parent = True
        elif then:
            tally.add(_process_owner(memory, then))
    return tally


def with_refused_request(result: Result, heap_profile: ProcessHeapProfile) -> Result:
    """Adds a process's last refused allocation to what its site asked for, and ranks the site as if it had got it."""
    site = heap_profile.last_refusal()
    if site is None or not site.function:
        return result
    same = (owner for owner in result.owners if (owner.name, owner.source) == (site.function, place_of(site)))
    asker = next(same, site_owner(site, None, 0))
    others = [owner for owner in result.owners if owner is not asker]
    wanted = (asker.requested_bytes or 0) + site.bytes
    asker = replace(asker, requested_bytes=wanted)
    ahead = list(takewhile(lambda owner: owner.kind != "rest" and amount_of(owner) > wanted, others))
    return replace(result, owners=(*ahead, asker, *others[len(ahead) :]))


def _with_ranked_owners(result: Result, processes: Sequence[ProcessMemory], *, was_killed: bool) -> Result:
    job = result.job or JobMemory()
    total = job.total_bytes or job.peak_bytes or 0
    outside = _within(_outside_rss(job, processes), total)
    resident = total - sum(owner.bytes or 0 for owner in outside)
    if len(processes) < 2 and not processes[0].ledger:
        whole = [Holder(name=ALL_OF_RSS, kind="row", bytes=resident), *outside] if job.total_bytes else []
        return replace(result, owners=with_inserted(ranked(requested_owners(result)), whole))
    tally = _inside_rss(result, processes, resident, was_killed=was_killed)
    inside = _within(tally.holders(), resident)
    label = "filled after the last snapshot" if was_killed else RowId.UNEXPLAINED.label
    rest = Holder(name=label, kind="row", bytes=resident - sum(owner.bytes or 0 for owner in inside))
    owners = ranked([*inside, rest, *outside], filled_later=rest if was_killed else None)
    return replace(result, owners=owners, imports=tally.imports(), models=tally.models())


def with_owners(result: Result, processes: Sequence[ProcessMemory], *, was_killed: bool) -> Result:
    """Fills in the `owners`, `imports` and `models` of a measured result. The job's first process comes first."""
    result = _with_ranked_owners(result, processes, was_killed=was_killed)
    if result.run and failed_by_itself(result.run.exit_status, result.run.signal) and processes[0].heap_profile:
        return with_refused_request(result, processes[0].heap_profile)
    return result
