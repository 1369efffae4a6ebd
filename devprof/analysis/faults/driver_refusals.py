"""Tells whether a driver refused a job memory, and whether that was for lack of CMA. docs/fit.md has the rules."""

import enum
import re
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.faults.process_endings import ProcessEnding
from devprof.analysis.fit.cma import CmaSupply, cma_supply
from devprof.analysis.fit.demand import held_by_drivers
from devprof.analysis.ledger.ranking import name_with_source, place_of
from devprof.analysis.ledger.refusals import process_in_words, went_without_memory
from devprof.analysis.stacks.sites import SiteNamer
from devprof.analysis.stacks.stack_namer import StackNamer
from devprof.base.units import MIB, exact, plural, size
from devprof.capture.folder import SavedExecution
from devprof.capture.headroom import CmaFailures
from devprof.capture.parsed import ParsedExecution
from devprof.capture.records import ProcessRecord
from devprof.capture.refusal_records import DriverRefusalRecord
from devprof.model import Code, Finding, JobMemory, Result

_CMA_HEAP = re.compile(r"/dev/dma_heap/.*(cma|reserved).*")
# After this line of the kernel's log a driver may still get its buffer elsewhere. The other lines are drivers' own.
_LINE_OF_CMA_ITSELF = "alloc failed"
# A job that holds this share of what CMA can give is likely to be the one that was refused more.
_NEARLY_FULL = 0.75
# A job for which drivers hold this much outside CMA may have got there what CMA could not give.
_LEAST_FALLBACK = MIB


class _Outcome(enum.Enum):
    """What the evidence shows. With `CMA_EXHAUSTED`, a request failed there and the job seems to be unharmed."""

    OUT_OF_CMA = enum.auto()
    PROBABLY_OUT_OF_CMA = enum.auto()
    FAILED_OF_REFUSAL = enum.auto()
    REFUSED = enum.auto()
    MAYBE_REFUSED = enum.auto()
    CMA_EXHAUSTED = enum.auto()


class _Signs(NamedTuple):
    """The evidence of one run. `refusal` is what the hooks saw, and `unwatched` says that some process had none."""

    refusal: DriverRefusalRecord | None
    kernel: CmaFailures
    supply: CmaSupply | None
    job: JobMemory
    failed: bool
    unwatched: bool

    @property
    def in_cma(self) -> int:
        return self.job.cma_bytes or 0

    @property
    def is_nearly_full(self) -> bool:
        return self.supply is not None and self.in_cma > _NEARLY_FULL * self.supply.available_bytes

    @property
    def kernel_saw_failure(self) -> bool:
        return bool(self.kernel.count or self.kernel.lines)

    @property
    def driver_gave_up(self) -> bool:
        return any(_LINE_OF_CMA_ITSELF not in line for line in self.kernel.lines)


def _outcome_of_refusal(signs: _Signs, refusal: DriverRefusalRecord) -> _Outcome:
    """Returns the outcome where a call has failed with ENOMEM."""
    if signs.kernel_saw_failure or _CMA_HEAP.fullmatch(refusal.device):
        return _Outcome.OUT_OF_CMA
    if signs.kernel.count is None and signs.is_nearly_full:
        return _Outcome.PROBABLY_OUT_OF_CMA
    return _Outcome.FAILED_OF_REFUSAL if signs.failed else _Outcome.REFUSED


def _outcome_of_kernels_word(signs: _Signs) -> _Outcome:
    """Returns the outcome where CMA has failed a request, which may be another program's or be served elsewhere.

    The hooks do not see a call that bypasses the C library, so their silence clears only a job that holds no CMA.
    """
    fell_back = held_by_drivers(signs.job) - signs.in_cma >= _LEAST_FALLBACK and not signs.driver_gave_up
    if signs.failed and signs.unwatched:
        return _Outcome.PROBABLY_OUT_OF_CMA
    if fell_back:
        return _Outcome.CMA_EXHAUSTED
    if signs.refusal:
        return _Outcome.OUT_OF_CMA
    if signs.in_cma and (signs.failed or signs.driver_gave_up or signs.is_nearly_full):
        return _Outcome.PROBABLY_OUT_OF_CMA
    return _Outcome.MAYBE_REFUSED if signs.in_cma or signs.unwatched else _Outcome.CMA_EXHAUSTED


def _outcome(signs: _Signs) -> _Outcome | None:
    if signs.refusal and not signs.refusal.got:
        return _outcome_of_refusal(signs, signs.refusal)
    if signs.kernel_saw_failure:
        return _outcome_of_kernels_word(signs)
    if signs.kernel.count is None and signs.is_nearly_full and (signs.refusal or (signs.failed and signs.unwatched)):
        return _Outcome.PROBABLY_OUT_OF_CMA
    return None


def _is_bare_bad_alloc(result: Result, saved: SavedExecution, parsed: ParsedExecution) -> bool:
    """Says whether the job is out of memory by its own word alone, as after a bad_alloc for a driver's refusal."""
    has_cause = saved.evidence.oom_kills or went_without_memory(parsed.capture, parsed.first_pid)
    return result.status == "out-of-memory" and not has_cause and "std::bad_alloc" in saved.evidence.output


def _signs(result: Result, saved: SavedExecution, parsed: ParsedExecution, endings: Sequence[ProcessEnding]) -> _Signs:
    metadata, evidence, _ = saved
    # A call that failed comes before one that only got fewer buffers.
    refusal = min(parsed.endings.all(DriverRefusalRecord), key=lambda record: record.got > 0, default=None)
    refused_failed = refusal is not None and any(
        ending.pid == refusal.pid != parsed.first_pid and ending.exit_status and not ending.intended
        for ending in endings
    )
    lacks_hooks = any(process.replaced or not process.hooked for process in parsed.capture.all(ProcessRecord))
    return _Signs(
        refusal=refusal,
        kernel=evidence.cma_failures or CmaFailures(),
        supply=cma_supply(metadata, evidence, result),
        job=result.job or JobMemory(),
        failed=result.status == "crashed" or refused_failed or _is_bare_bad_alloc(result, saved, parsed),
        unwatched=bool(metadata.unhooked) or metadata.attached or lacks_hooks,
    )


def _caller(refusal: DriverRefusalRecord, saved: SavedExecution, parsed: ParsedExecution) -> str:
    """Returns words that name the function and the process that were refused, as far as they are known."""
    words, stacks = "", parsed.stacks.get(refusal.pid)
    if stacks and stacks.profile and stacks.profile.header.image == refusal.image:
        site = StackNamer(stacks, SiteNamer(parsed.code, saved.names)).named_by_id(refusal.stack).as_site(0, 1)
        words = f" for {name_with_source(site.function, place_of(site))}" if site.function else ""
    return words if refusal.pid == parsed.first_pid else f"{words} in {process_in_words(parsed.capture, refusal.pid)}"


def _what_was_seen(signs: _Signs, saved: SavedExecution, parsed: ParsedExecution) -> str:
    """Returns sentences on what the hooks have seen, or else on what the kernel tells."""
    if refusal := signs.refusal:
        driver, caller = f"The driver of {refusal.device or 'a device'}", _caller(refusal, saved, parsed)
        if refusal.got:
            return f"{driver} made only {refusal.got} of {plural(refusal.asked, 'buffer')}{caller}."
        what = f"a mapping of {exact(refusal.size)}" if refusal.size else f"memory, in the ioctl {refusal.request:#x},"
        return f"{driver} refused {what}{caller}".rstrip(",") + "."
    if signs.kernel.lines:
        line = re.sub(r"^(<\d+>)?(\[.*?\] ?)?", "", signs.kernel.lines[-1])
        return f'The kernel says: "{line}".'
    if signs.kernel.count:
        return f"The kernel counted {plural(signs.kernel.count, 'request')} that CMA could not serve."
    return "It failed with CMA nearly full."


def _cma_in_words(signs: _Signs) -> str:
    """Returns sentences on who had the CMA, and on what to do."""
    advice = "Take fewer or smaller buffers, or reserve more with cma= on the kernel's command line."
    if signs.supply is None:
        return advice
    message = f"The board has {size(signs.supply.total_bytes)} of CMA"
    if signs.job.cma_bytes is not None:
        message += f", of which drivers held {size(signs.in_cma)} for the job"
    if signs.supply.others_bytes >= MIB:
        message += f"; up to {size(signs.supply.others_bytes)} was taken before it began"
    return f"{message}. {advice}"


def _findings(outcome: _Outcome, signs: _Signs, seen: str) -> list[Finding]:
    match outcome:
        case _Outcome.OUT_OF_CMA | _Outcome.PROBABLY_OUT_OF_CMA:
            ran = "ran" if outcome is _Outcome.OUT_OF_CMA else "probably ran"
            error = Finding.of(Code.OUT_OF_MEMORY, f"The job {ran} out of memory in CMA. {seen}")
            return [error, Finding.of(Code.OUT_OF_CMA, _cma_in_words(signs))]
        case _Outcome.FAILED_OF_REFUSAL:
            held = f"Drivers held {size(held_by_drivers(signs.job))} for the job. A driver may have a limit of its own."
            error = Finding.of(Code.OUT_OF_MEMORY, f"The job ran out of memory. {seen}")
            return [error, Finding.of(Code.DRIVER_REFUSED, held)]
        case _Outcome.REFUSED:
            message = f"{seen} The job took less memory than it wanted, so its figures are lower bounds."
            return [Finding.of(Code.ALLOCATION_REFUSED, message)]
        case _Outcome.MAYBE_REFUSED:
            message = f"{seen} The job may have been refused a buffer in CMA, so its figures are lower bounds."
            return [Finding.of(Code.ALLOCATION_REFUSED, message)]
        case _Outcome.CMA_EXHAUSTED:
            message = f"{seen} The driver took other memory in place of CMA, or the request was another program's."
            return [Finding.of(Code.CMA_EXHAUSTED, message)]


def with_driver_refusals(
    result: Result, saved: SavedExecution, parsed: ParsedExecution, endings: Sequence[ProcessEnding]
) -> Result:
    """Returns a diagnosed result with what drivers refused the job. Where that explains a failure, it is the cause."""
    signs = _signs(result, saved, parsed, endings)
    outcome = _outcome(signs)
    if outcome is None:
        return result
    findings = _findings(outcome, signs, _what_was_seen(signs, saved, parsed))
    if result.job and outcome is not _Outcome.CMA_EXHAUSTED:
        result = replace(result, job=replace(result.job, complete=False))
    if findings[0].code != Code.OUT_OF_MEMORY or result.error:
        return result.adding(*findings)
    earlier = result.findings
    if _is_bare_bad_alloc(result, saved, parsed):
        earlier = tuple(finding for finding in earlier if finding.code != Code.OUT_OF_MEMORY)
    return replace(result, status="out-of-memory", findings=(*findings, *earlier))
