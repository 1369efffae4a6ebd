"""Holds a job's demand against the memory that the board's kernel will give it."""

from msgspec.structs import replace

from devprof.analysis.fit.demand import Demand
from devprof.analysis.fit.judgement import Chance, Judgement, judged, predicted_over, tight_margin, too_close_to_call
from devprof.analysis.fit.supply import Supply
from devprof.base.units import size
from devprof.model import Code, Result
from devprof.model.metrics import Basis
from devprof.model.verdicts import Figure, Verdict, judge

# What the kernel needs to keep track of memory, to its size. Pipes cost the most: 2.6 KiB for each 64 KiB.
_BOOKKEEPING = 1 / 24
_UNMOVABLE_IN_CMA = "CMA, which kernel memory such as pipes cannot use"


def _with_drivers_in_cma(demand: Demand, supply: Supply) -> Supply:
    """Returns the supply once drivers have their part of CMA. They can also have what programs are not sure to get."""
    stranded = min(max(0, demand.cma - supply.cma_bytes), supply.stranded_cma_bytes)
    supply = supply.adding("CMA that only drivers are sure to get", stranded)
    supply = supply.adding("CMA, which no cgroup counts", min(demand.cma, supply.beyond_cgroup_bytes))
    return supply._replace(cma_bytes=max(0, supply.cma_bytes - demand.cma))


def _supply_for(demand: Demand, need: Figure, supply: Supply) -> Supply:
    """Returns the supply as it is for this job.

    Memory that the board lost to the job or to another program is gone either way, but is not charged to the job.
    """
    supply = supply.adding("huge pages that were reserved beforehand", min(demand.huge_pages, supply.pool_bytes))
    supply = _with_drivers_in_cma(demand, supply)
    supply = supply.adding(_UNMOVABLE_IN_CMA, -min(demand.unmovable_bytes, supply.cma_bytes))
    if need.is_lower_bound or need.most <= demand.total_bytes:
        return supply
    return supply.adding("taken meanwhile, by this job or by other programs", demand.total_bytes - round(need.most))


def _with_safe_margin(demand: Demand, supply: Supply) -> Supply:
    """Returns the supply less what it would cost to take the whole margin as the dearest kind of memory.

    That is the kernel's own, which cannot lie in CMA. The kernel keeps at most half of the free memory there.
    """
    spare = max(0, supply.total_bytes - demand.total_bytes)
    in_cma = min(max(0, supply.cma_bytes - demand.unmovable_bytes), spare // 2)
    supply = supply.adding(_UNMOVABLE_IN_CMA, -in_cma)
    return supply.adding("the kernel's bookkeeping for the margin", -round((spare - in_cma) * _BOOKKEEPING))


def _against(need: Figure, basis: Basis, supply: Supply) -> Judgement:
    judgement = judged(need, basis, supply.total_bytes, supply.name, "board")
    return judgement._replace(fit=replace(judgement.fit, gives=supply.parts))


def _is_tight(demand: Demand, supply: Supply) -> bool:
    return supply.total_bytes - demand.unreclaimable_bytes < tight_margin(supply.total_bytes)


def _within_supply(demand: Demand, basis: Basis, supply: Supply) -> Judgement:
    """Judges a job whose whole demand is known to be met."""
    judgement = _against(Figure.exact(demand.total_bytes), basis, _with_safe_margin(demand, supply))
    if not _is_tight(demand, supply):
        return judgement
    return judgement.as_tight(
        f"It is tight: {size(judgement.fit.margin_bytes)} is left, and {size(demand.unreclaimable_bytes)} of its "
        "memory is unreclaimable. If the board is busier, the program may be killed."
    )


def _finished_over_supply(demand: Demand, need: Figure, supply: Supply, swap_bytes: int) -> Judgement:
    """Judges a job that finished although it took more than the supply, or may have.

    The kernel has the last word, so the job fits, but with nothing to spare.
    """
    beyond = demand.total_bytes - supply.total_bytes
    source = "swap, as far as this run used it" if swap_bytes else "what this run got beyond that"
    judgement = _against(Figure.exact(demand.total_bytes), "measured", supply.adding(source, beyond))
    if swap_bytes:
        return judgement.as_tight(
            f"It finished only with {size(swap_bytes)} in swap, and needs {size(beyond)} more to do without."
        )
    if not _is_tight(demand, supply):
        message = (
            f"Its files fill the memory. Only {size(demand.unreclaimable_bytes)} is unreclaimable; the kernel drops "
            f"the {size(demand.files)} from files as it must, and reads them again, which takes time."
        )
        return judgement.with_finding(Code.FILES_FILL_MEMORY, message)
    took = f"took {size(beyond)} more than the kernel is sure to give"
    if need.doubt:
        took = f"may have taken {size(beyond)} more than the kernel is sure to give: {need.doubt}"
    return judgement.as_tight(f"It is tight: it finished, but {took}. Another run may be killed.")


def _judge_measured(result: Result, demand: Demand, need: Figure, supply: Supply) -> Judgement:
    supply = _supply_for(demand, need, supply)
    if need.is_lower_bound:
        # A job that was cut short for another reason did get this much, so not even a need over the supply fails.
        return _against(need._replace(least=0), "measured", supply)
    if judge(Figure.exact(demand.total_bytes), supply.total_bytes) is Verdict.PASS:
        return _within_supply(demand, "measured", supply)
    return _finished_over_supply(demand, need, supply, (result.job and result.job.swap_bytes) or 0)


def _judge_predicted(demand: Demand, need: Figure, supply: Supply) -> Judgement:
    supply = _supply_for(demand, Figure.exact(demand.total_bytes), supply)
    judgement = _against(need, "predicted", supply)
    if judgement.verdict is Verdict.PASS:
        return _within_supply(demand, "predicted", supply)
    if judgement.verdict is Verdict.FAIL:
        dropping = Chance(demand.files, "whether it can bear to have its files dropped and read again")
        return predicted_over(judgement, need, [*supply.chances, dropping])
    return judgement if judgement.fit.margin_bytes is None else too_close_to_call(judgement, need)


def judge_board(result: Result, demand: Demand | None, need: Figure, basis: Basis, supply: Supply | None) -> Judgement:
    """Judges a demand against the board's memory. `need` is the demand's total, with its doubt."""
    if supply is None:
        return judged(need, basis, None, "the board's available memory", "board")
    if demand is None:
        return _against(need, basis, supply)
    if basis == "measured":
        return _judge_measured(result, demand, need, supply)
    return _judge_predicted(demand, need, supply)
