"""Holds a job's demand against the memory that the board's kernel will give it."""

from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.fit.demand import Demand, predicted_demand, usable_part
from devprof.analysis.fit.judgement import Judgement, resolved_estimate, tight_fit, too_close_to_call, unjudged
from devprof.analysis.fit.supply import Supply
from devprof.base.units import MIB, size
from devprof.model import Code, Finding, Fit, Result
from devprof.model.metrics import Basis

# A fit is tight within this much of the supply, which moves with whatever else the board does.
_TIGHT_FRACTION, _LEAST_TIGHT, _MOST_TIGHT = 0.05, MIB, 64 * MIB


class BoardMemory(NamedTuple):
    """The memory of the board that a job is judged for.

    With `files_in_ram`, the program's files are yet to be sent to a folder in RAM.
    """

    supply: Supply | None
    page_bytes: int = 4096
    files_in_ram: bool = False


class Need(NamedTuple):
    """A job's demand, which may be off by `tolerance` bytes either way.

    Unless it is `complete`, it is only a lower bound.
    """

    demand: Demand
    basis: Basis
    complete: bool = True
    tolerance: int = 0


def _tight_margin(supply: Supply) -> int:
    """Returns the bytes that must be left beside the unreclaimable memory, for a fit not to be tight."""
    return min(max(round(supply.total_bytes * _TIGHT_FRACTION), _LEAST_TIGHT), _MOST_TIGHT)


def _with_margin(need: Need, supply: Supply, page_bytes: int) -> Fit:
    """Returns a fit that has the demand, the supply and their difference, but no verdict yet."""
    needed = need.demand.total_bytes
    if (spare := supply.total_bytes - needed) > 0:
        supply = supply.adding("page tables for the margin", usable_part(spare, page_bytes) - spare)
    fit = unjudged(needed, supply.total_bytes, need.basis, supply.name)
    return replace(fit, margin_bytes=supply.total_bytes - needed, gives=supply.parts)


def _within_supply(fit: Fit, demand: Demand, supply: Supply) -> Judgement:
    """Judges a job whose whole demand is met."""
    fit = replace(fit, verdict="fits")
    if supply.total_bytes - demand.unreclaimable_bytes >= _tight_margin(supply):
        return Judgement(fit)
    message = (
        f"It is tight: {size(fit.margin_bytes)} is left, and {size(demand.unreclaimable_bytes)} of its memory is "
        "unreclaimable. If the board is busier, the program may be killed."
    )
    return tight_fit(fit, message)


def _finished_over_supply(need: Need, supply: Supply, swap_bytes: int, page_bytes: int) -> Judgement:
    """Judges a job that finished although it took more than the supply.

    The kernel has the last word, so the job fits, but with nothing to spare.
    """
    demand, beyond = need.demand, need.demand.total_bytes - supply.total_bytes
    source = "swap, as far as this run used it" if swap_bytes else "what this run got beyond that"
    fit = replace(_with_margin(need, supply.adding(source, beyond), page_bytes), verdict="fits")
    if swap_bytes:
        message = f"It finished only with {size(swap_bytes)} in swap, and needs {size(beyond)} more to do without."
        return tight_fit(fit, message)
    if supply.total_bytes - demand.unreclaimable_bytes >= _tight_margin(supply):
        message = (
            f"Its files fill the memory. Only {size(demand.unreclaimable_bytes)} is unreclaimable; the kernel drops "
            f"the {size(demand.files)} from files as it must, and reads them again, which takes time."
        )
        return Judgement(fit, Finding.of(Code.FILES_FILL_MEMORY, message))
    message = (
        f"It is tight: it finished, but took {size(beyond)} more than the kernel is sure to give. Another run may be "
        "killed."
    )
    return tight_fit(fit, message)


def _predicted_over_supply(fit: Fit, demand: Demand, supply: Supply) -> Judgement:
    """Judges a prediction that is over the supply by more than its tolerance."""
    missing = demand.total_bytes - supply.total_bytes
    message = f"It needs {size(demand.total_bytes)}, which is {size(missing)} more than {supply.name}."
    if demand.unreclaimable_bytes <= supply.total_bytes:
        return tight_fit(fit, f"{message} It may run, slowly, as the kernel can drop {size(demand.files)} from files.")
    if demand.unreclaimable_bytes <= supply.total_bytes + supply.unsure_bytes:
        return tight_fit(fit, f"{message} The board may have that much more, or swap for it. Measure it there.")
    finding = Finding.of(Code.DOES_NOT_FIT, message, bytes=missing)
    return Judgement(replace(fit, verdict="does-not-fit"), finding)


def judge_board(result: Result, need: Need | None, board: BoardMemory, basis: Basis) -> Judgement:
    """Judges a need against the board's memory. `basis` says how a need that is None was to be obtained."""
    supply = board.supply
    if supply is None:
        needed, basis = (need.demand.total_bytes, need.basis) if need else (None, basis)
        return Judgement(unjudged(needed, None, basis, "the board's available memory"))
    if need is None:
        return Judgement(replace(unjudged(None, supply.total_bytes, basis, supply.name), gives=supply.parts))
    fit, spare = _with_margin(need, supply, board.page_bytes), supply.total_bytes - need.demand.total_bytes
    if spare >= 0 and not need.complete:
        return Judgement(replace(fit, margin_bytes=None))
    if result.status == "out-of-memory":
        return Judgement(fit)
    if abs(spare) < need.tolerance:
        return too_close_to_call(fit, need.tolerance)
    if spare >= 0:
        return _within_supply(fit, need.demand, supply)
    if need.basis == "predicted":
        return _predicted_over_supply(fit, need.demand, supply)
    if not need.complete:
        return Judgement(fit)
    swap_bytes = result.job.swap_bytes if result.job else None
    return _finished_over_supply(need, supply, swap_bytes or 0, board.page_bytes)


def predicted_need(result: Result, board: BoardMemory) -> Need | None:
    """Returns the need that the estimate predicts on this board, or None if it predicts no RSS."""
    estimate = resolved_estimate(result)
    if estimate is None or estimate.rss_bytes is None:
        return None
    demand = predicted_demand(
        estimate.rss_bytes, estimate.anonymous_bytes, board.page_bytes, files_in_ram=board.files_in_ram
    )
    return Need(demand, "predicted", tolerance=estimate.tolerance_bytes or 0)
