"""The limits that can refuse a job memory while the board still has some: addresses, `ulimit` and strict overcommit."""

import posixpath
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from devprof.analysis.fit.judgement import Chance, Judgement, judged, predicted_over, tight_margin, too_close_to_call
from devprof.base.units import GIB, KIB, MIB, round_up, size
from devprof.capture.headroom import Headroom, ProcessLimits, kernel_version
from devprof.capture.metadata import JobMetadata
from devprof.model import Estimate, LimitKind, Result
from devprof.model.memory import LimitedResource
from devprof.model.verdicts import Figure, Verdict

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.evidence import Evidence
    from devprof.capture.limit_records import LimitRecord

_KINDS: dict[LimitedResource, LimitKind] = {
    LimitedResource.ADDRESSES: "addresses",
    LimitedResource.ULIMIT_ADDRESSES: "ulimit",
    LimitedResource.ULIMIT_DATA: "ulimit",
    LimitedResource.COMMIT: "overcommit",
}
_NAMES = {
    LimitedResource.ADDRESSES: "the address space",
    LimitedResource.ULIMIT_ADDRESSES: "the address space that ulimit -v allows",
    LimitedResource.ULIMIT_DATA: "the data size that ulimit -d allows",
    LimitedResource.COMMIT: "the memory that strict overcommit allows",
}
# Before this release, ulimit -d held only for brk, and malloc went on with mmap.
_DATA_LIMIT_FROM = (4, 7)
# The stack starts at random within this much of the end of a 32-bit address space.
_STACK_RANGE = 16 * MIB
# No large block can use the 128 MiB that the kernel leaves below the stack, nor the 40 MiB in which the program and
# the start of its heap are placed.
_GAPS = _STACK_RANGE + 128 * MIB + 40 * MIB
# The address space of a process on a 32-bit ARM kernel with the usual split.
_USUAL_32_BIT_SPACE = 3 * GIB - 16 * MIB
# malloc asks the kernel for somewhat more than it was asked for.
_ALLOCATOR_SLACK = 256 * KIB
# What a process maps and does not touch: each further thread's stack, parts of its libraries, and malloc's arenas.
_THREAD_STACK, _UNTOUCHED_LIBRARIES, _ARENA_64_BIT = 8 * MIB, 4 * MIB, 64 * MIB


class Ceiling(NamedTuple):
    """The bytes of a resource that a job can have. `name` is for people."""

    resource: LimitedResource
    bytes: int
    name: str
    chances: tuple[Chance, ...] = ()


def _address_space(stack_start: int) -> int:
    """Returns the bytes that a process can map, if its stack starts at this address."""
    if stack_start > 4 * GIB:
        return 1 << stack_start.bit_length()
    return round_up(stack_start, _STACK_RANGE) - _GAPS


def _commit_room(headroom: Headroom | None) -> int | None:
    """Returns the bytes that a new job can commit, or None unless overcommit is strict."""
    if headroom is None or headroom.commit_reserve_bytes is None or "CommitLimit" not in headroom.meminfo:
        return None
    meminfo = headroom.meminfo
    # The kernel checks against a count that lags by up to this much.
    lag = meminfo.get("MemTotal", 0) // 256
    return max(0, meminfo["CommitLimit"] - meminfo.get("Committed_AS", 0) - headroom.commit_reserve_bytes - lag)


def _is_enforced(resource: LimitedResource, release: str) -> bool:
    version = kernel_version(release)
    return resource is not LimitedResource.ULIMIT_DATA or version is None or version >= _DATA_LIMIT_FROM


def limits_of_login(headroom: Headroom, login: ProcessLimits, release: str) -> dict[LimitedResource, int]:
    """Returns the bytes of each limited resource that a program would get from this login."""
    limits = {
        LimitedResource.ADDRESSES: login.stack_start and _address_space(login.stack_start),
        LimitedResource.ULIMIT_ADDRESSES: login.address_bytes,
        LimitedResource.ULIMIT_DATA: login.data_bytes,
        LimitedResource.COMMIT: _commit_room(headroom),
    }
    return {key: amount for key, amount in limits.items() if amount is not None and _is_enforced(key, release)}


def expected_ceilings(known: Mapping[LimitedResource, int], pointer_bytes: int) -> list[Ceiling]:
    """Returns the ceilings for an estimate. A 32-bit system that has not been seen is taken to have the usual split."""
    ceilings = [Ceiling(resource, amount, _NAMES[resource]) for resource, amount in known.items()]
    if LimitedResource.ADDRESSES in known or pointer_bytes > 4:
        return ceilings
    wider = Chance(4 * GIB - _USUAL_32_BIT_SPACE, "whether its kernel is a 64-bit one, which gives more addresses")
    name = "the address space of a 32-bit process"
    return [*ceilings, Ceiling(LimitedResource.ADDRESSES, _address_space(_USUAL_32_BIT_SPACE), name, (wider,))]


def predicted_use(resource: LimitedResource, estimate: Estimate, threads: int, pointer_bytes: int) -> Figure:
    """Returns the bytes of a resource that the estimate implies. Memory counts here whether it is touched or not."""
    rss, tolerance = estimate.rss_bytes or 0, estimate.tolerance_bytes or 0
    anonymous = rss if estimate.anonymous_bytes is None else estimate.anonymous_bytes
    allocated = max(anonymous, (estimate.persistent_bytes or 0) + (estimate.temporary_bytes or 0))
    data = allocated + (threads - 1) * _THREAD_STACK + _ALLOCATOR_SLACK
    # An allocator or an engine's arena may reserve room that it never hands out.
    reserved = allocated // 16 + _UNTOUCHED_LIBRARIES
    if resource in (LimitedResource.ULIMIT_DATA, LimitedResource.COMMIT):
        return Figure(data, allocated - tolerance, data + tolerance + reserved)
    files = rss - anonymous
    arenas = threads * _ARENA_64_BIT if pointer_bytes > 4 and threads > 1 else 0
    mapped = data + files + _UNTOUCHED_LIBRARIES
    return Figure(mapped, allocated + files - tolerance, mapped + tolerance + reserved + files + arenas)


def judge_predicted_use(use: Figure, ceiling: Ceiling) -> Judgement:
    """Judges a prediction against a ceiling."""
    judgement = judged(use, "predicted", ceiling.bytes, ceiling.name, _KINDS[ceiling.resource])
    if judgement.verdict is Verdict.FAIL:
        return predicted_over(judgement, use, ceiling.chances)
    return judgement if judgement.verdict is Verdict.PASS else too_close_to_call(judgement, use)


class Use(NamedTuple):
    """The most bytes that a measured job had of a resource, and the ceiling on it."""

    bytes: int
    ceiling: Ceiling


def _use_by_process(record: "LimitRecord", resource: LimitedResource, limit: int, result: Result | None) -> Use:
    name = _NAMES[resource]
    if resource is LimitedResource.ADDRESSES:
        limit = _address_space(limit)
        name = "the 32-bit address space" if limit < 4 * GIB else name
    processes = result.processes if result and len(result.processes) > 1 else ()
    if command := next((process.command for process in processes if process.pid == record.pid), None):
        name += f" for {posixpath.basename(command)}"
    return Use(record.used, Ceiling(resource, limit, name))


def measured_uses(metadata: JobMetadata, evidence: "Evidence", result: Result | None = None) -> list[Use]:
    """Returns the job's use of each limited resource. For a limit on each process, it is that with the least room."""
    from devprof.capture.limit_records import LimitRecord
    from devprof.capture.parsing import Records, parse_records

    if metadata.under_qemu_user:  # the figures are the emulator's
        return []
    lines = (line for line in evidence.capture.splitlines() if " limit on=" in line)
    records = {record.resource: record for record in Records(parse_records(lines)).all(LimitRecord)}
    release = metadata.board.kernel if metadata.board else ""
    uses = [
        _use_by_process(record, resource, record.limit, result)
        for resource in LimitedResource
        if (record := records.get(resource)) and record.limit and _is_enforced(resource, release)
    ]
    if evidence.headroom and (room := _commit_room(evidence.headroom)) is not None:
        commit = records.get(LimitedResource.COMMIT)
        rise = commit.used - evidence.headroom.meminfo.get("Committed_AS", 0) if commit else 0
        # Another program that ends meanwhile hides a part of the rise.
        touched = result.job.anonymous_bytes if result and result.job and not metadata.attached else 0
        uses.append(
            Use(max(0, rise, touched or 0), Ceiling(LimitedResource.COMMIT, room, _NAMES[LimitedResource.COMMIT]))
        )
    return uses


def judge_measured_use(use: Use, cut_short: str | None) -> Judgement:
    """Judges a use against its ceiling. `cut_short` says why the job may need more than it was seen to take.

    The kernel has the last word: what it gave was within the limit, if with nothing to spare.
    """
    ceiling = use.ceiling
    need = Figure.exact(min(use.bytes + _ALLOCATOR_SLACK, ceiling.bytes))
    if cut_short:
        need = need.as_lower_bound(cut_short)
    judgement = judged(need, "measured", ceiling.bytes, ceiling.name, _KINDS[ceiling.resource])
    margin = judgement.fit.margin_bytes
    if margin is None or margin >= tight_margin(ceiling.bytes):
        return judgement
    return judgement.as_tight(f"It is tight: {size(margin)} is left of {ceiling.name}. An allocation may be refused.")
