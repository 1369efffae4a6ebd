"""Whether a job fits in the memory that the kernel will give it, and in its budget.

Each of the two is judged apart, and the result tells of the one that binds.
"""

from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec.structs import replace

from devprof.analysis.fit import supply as margin
from devprof.analysis.fit.supply import Demand, Supply
from devprof.base.units import MIB, size
from devprof.model import Code, Estimate, Finding, Fit, LimitKind, Result
from devprof.model.metrics import BY_BUDGET_ON, Basis, Metric

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.folder import SavedExecution

Verdict = Literal["fits", "does-not-fit", "unknown"]

_GRAVEST_FIRST: tuple[Verdict, ...] = ("does-not-fit", "unknown", "fits")
# A fit is tight within this much of the supply, which moves with whatever else the board does.
_EDGE_FRACTION, _LEAST_EDGE, _MOST_EDGE = 0.05, MIB, 64 * MIB


class Budget(NamedTuple):
    """The most that the user allows of one figure."""

    bytes: int
    on: Metric


class BoardMemory(NamedTuple):
    """The board that a prediction is for. With `files_in_ram`, the program's files are yet to be sent to RAM."""

    supply: Supply | None
    page_bytes: int = 4096
    files_in_ram: bool = False


class _Budgeted(NamedTuple):
    """An amount that may be off by `tolerance` either way. Unless `complete`, the job takes at least this much."""

    bytes: int
    basis: Basis
    complete: bool = True
    tolerance: int = 0


class _Need(NamedTuple):
    """A demand, and how well it is known, as for a `_Budgeted`."""

    demand: Demand
    basis: Basis
    complete: bool = True
    tolerance: int = 0


class _Judgement(NamedTuple):
    fit: Fit
    finding: Finding | None = None


def _unjudged(needed: int | None, available: int | None, basis: Basis, limit: str, kind: LimitKind = "board") -> Fit:
    return Fit(
        verdict="unknown",
        needed_bytes=needed,
        available_bytes=available,
        margin_bytes=None,
        basis=basis,
        limit=limit,
        limit_kind=kind,
    )


def _tight(fit: Fit, message: str) -> _Judgement:
    finding = Finding.of(Code.TIGHT, message, bytes=fit.margin_bytes)
    return _Judgement(replace(fit, tight=True), finding)


def _within_tolerance(fit: Fit, tolerance: int) -> _Judgement:
    message = (
        f"It is too close to call: the prediction of {size(fit.needed_bytes)} may be off by {size(tolerance)}, and "
        f"{fit.limit} is {size(fit.available_bytes)}. Measure it on the board."
    )
    return _tight(replace(fit, verdict="unknown"), message)


def _resolved(estimate: Estimate | None) -> Estimate | None:
    return estimate if estimate and not estimate.unresolved else None


# ---- the budget


def _predicted_figure(result: Result, on: Metric) -> _Budgeted | None:
    estimate = _resolved(result.estimate)
    predicted = on.predict(estimate) if estimate else None
    return None if predicted is None else _Budgeted(predicted.bytes, "predicted", tolerance=predicted.tolerance)


def _measured_figure(result: Result, on: Metric, *, complete: bool) -> _Budgeted | None:
    amount = on.read(result)
    return None if amount is None else _Budgeted(amount, "measured", complete and not on.is_lower_bound(result))


def _over_budget(what: str, amount: int, budget: Budget) -> Finding:
    excess = amount - budget.bytes
    message = f"{what} is {size(amount)}, which is {size(excess)} over the budget of {size(budget.bytes)}."
    return Finding.of(Code.OVER_BUDGET, message, bytes=excess)


def _unchecked(budget: Budget, why: str) -> Finding:
    message = f"The budget of {size(budget.bytes)} could not be checked: {why}."
    return Finding.of(Code.BUDGET_UNCHECKED, message)


def _without_figure(result: Result, budget: Budget, basis: Basis) -> _Judgement:
    """What was really allocated may still show that the budget is broken, though never that it is kept."""
    fit = _unjudged(None, budget.bytes, basis, "the budget", "budget")
    heap = result.job.heap_bytes if result.job else None
    if heap is not None and heap > budget.bytes:
        return _Judgement(fit, _over_budget("The peak heap", heap, budget))
    return _Judgement(fit, _unchecked(budget, f"the {budget.on.in_words} could not be {basis}"))


def _figure_in_words(result: Result, figure: _Budgeted, on: Metric) -> str:
    name = on.in_words
    if figure.basis == "predicted":
        return f"Predicted {name}"
    if on.adds_swap and result.job and result.job.swap_bytes:
        return f"The {name}, with {size(result.job.swap_bytes)} in swap,"
    return f"The {name}"


def _against_budget(result: Result, figure: _Budgeted, budget: Budget) -> _Judgement:
    spare = budget.bytes - figure.bytes
    fit = _unjudged(figure.bytes, budget.bytes, figure.basis, "the budget", "budget")
    if spare >= 0 and not figure.complete:
        return _Judgement(fit, _unchecked(budget, "the job was not watched to its end"))
    fit = replace(fit, margin_bytes=spare)
    if spare < 0:
        finding = _over_budget(_figure_in_words(result, figure, budget.on), figure.bytes, budget)
        if -spare <= figure.tolerance:
            return _Judgement(replace(fit, tight=True), finding)
        return _Judgement(replace(fit, verdict="does-not-fit"), finding)
    if spare < figure.tolerance:
        return _within_tolerance(fit, figure.tolerance)
    fit = replace(fit, verdict="fits")
    if spare < budget.on.budget_edge:
        return _tight(fit, f"It is within {size(spare)} of the budget, and RSS differs by that much between runs.")
    return _Judgement(fit)


# ---- the kernel


def _edge(supply: Supply) -> int:
    return min(max(round(supply.total_bytes * _EDGE_FRACTION), _LEAST_EDGE), _MOST_EDGE)


def _weighed(need: _Need, supply: Supply, page_bytes: int) -> Fit:
    """The two sides and their difference, with no verdict yet."""
    needed = need.demand.total_bytes
    if (spare := supply.total_bytes - needed) > 0:
        supply = supply.adding("page tables for the margin", margin.usable_part(spare, page_bytes) - spare)
    fit = _unjudged(needed, supply.total_bytes, need.basis, supply.name)
    return replace(fit, margin_bytes=supply.total_bytes - needed, gives=supply.parts)


def _with_room(fit: Fit, demand: Demand, supply: Supply) -> _Judgement:
    """Of a job whose whole demand is met."""
    fit = replace(fit, verdict="fits")
    if supply.total_bytes - demand.firm_bytes >= _edge(supply):
        return _Judgement(fit)
    message = (
        f"It is tight: {size(fit.margin_bytes)} is left, and {size(demand.firm_bytes)} of its memory is firm, which "
        "the kernel cannot drop. If the board is busier, the program may be killed."
    )
    return _tight(fit, message)


def _finished_regardless(need: _Need, supply: Supply, swap_bytes: int, page_bytes: int) -> _Judgement:
    """The kernel has the last word: a job that it let finish fits, but with nothing to spare."""
    demand, beyond = need.demand, need.demand.total_bytes - supply.total_bytes
    source = "swap, as far as this run used it" if swap_bytes else "what this run got beyond that"
    fit = replace(_weighed(need, supply.adding(source, beyond), page_bytes), verdict="fits")
    if swap_bytes:
        message = f"It finished only with {size(swap_bytes)} in swap, and needs {size(beyond)} more to do without."
        return _tight(fit, message)
    if supply.total_bytes - demand.firm_bytes >= _edge(supply):
        message = (
            f"Its files fill the memory. Only {size(demand.firm_bytes)} is firm; the kernel drops the "
            f"{size(demand.files)} from files as it must, and reads them again, which takes time."
        )
        return _Judgement(fit, Finding.of(Code.FILES_FILL_MEMORY, message))
    message = (
        f"It is tight: it finished, but took {size(beyond)} more than the kernel is sure to give. Another run may be "
        "killed."
    )
    return _tight(fit, message)


def _too_large(fit: Fit, demand: Demand, supply: Supply) -> _Judgement:
    """Of a prediction that is clearly over the supply."""
    missing = demand.total_bytes - supply.total_bytes
    message = f"It needs {size(demand.total_bytes)}, which is {size(missing)} more than {supply.name}."
    if demand.firm_bytes <= supply.total_bytes:
        return _tight(fit, f"{message} It may run, slowly, as the kernel can drop {size(demand.files)} from files.")
    if demand.firm_bytes <= supply.total_bytes + supply.unsure_bytes:
        return _tight(fit, f"{message} The board may have that much more, or swap for it. Measure it there.")
    finding = Finding.of(Code.DOES_NOT_FIT, message, bytes=missing)
    return _Judgement(replace(fit, verdict="does-not-fit"), finding)


def _against_supply(result: Result, need: _Need | None, board: BoardMemory, basis: Basis) -> _Judgement:
    supply = board.supply
    if supply is None:
        needed, basis = (need.demand.total_bytes, need.basis) if need else (None, basis)
        return _Judgement(_unjudged(needed, None, basis, "the board's available memory"))
    if need is None:
        return _Judgement(replace(_unjudged(None, supply.total_bytes, basis, supply.name), gives=supply.parts))
    fit, spare = _weighed(need, supply, board.page_bytes), supply.total_bytes - need.demand.total_bytes
    if spare >= 0 and not need.complete:
        return _Judgement(replace(fit, margin_bytes=None))
    if result.status == "out-of-memory":
        return _Judgement(fit)
    if abs(spare) < need.tolerance:
        return _within_tolerance(fit, need.tolerance)
    if spare >= 0:
        return _with_room(fit, need.demand, supply)
    if need.basis == "predicted":
        return _too_large(fit, need.demand, supply)
    if not need.complete:
        return _Judgement(fit)
    swap_bytes = result.job.swap_bytes if result.job else None
    return _finished_regardless(need, supply, swap_bytes or 0, board.page_bytes)


def _predicted_need(result: Result, board: BoardMemory) -> _Need | None:
    estimate = _resolved(result.estimate)
    if estimate is None or estimate.rss_bytes is None:
        return None
    demand = margin.predicted_demand(
        estimate.rss_bytes, estimate.anonymous_bytes, board.page_bytes, files_in_ram=board.files_in_ram
    )
    return _Need(demand, "predicted", tolerance=estimate.tolerance_bytes or 0)


# ---- both


def _gravity(fit: Fit) -> tuple[int, int]:
    return _GRAVEST_FIRST.index(fit.verdict), fit.margin_bytes or 0


def _binding(kernel: Fit, budget: Fit | None) -> Fit:
    if budget is None:
        return kernel
    # With no figure for the board, as under qemu-user, the budget is the only limit.
    if kernel.available_bytes is None or budget.verdict == "does-not-fit":
        return budget
    return min(budget, kernel, key=_gravity)


def _concluded(result: Result, need: _Need | None, kernel: _Judgement, budget: _Judgement | None) -> Result:
    judgements = [budget, kernel] if budget else [kernel]
    if result.status == "out-of-memory":
        fit = replace(kernel.fit, verdict="does-not-fit")
    else:
        fit = _binding(kernel.fit, budget.fit if budget else None)
    tight = fit.verdict != "does-not-fit" and any(judgement.fit.tight for judgement in judgements)
    fit = replace(fit, gives=kernel.fit.gives, tight=tight)
    if need:
        demand = need.demand
        fit = replace(fit, needs=demand.parts, firm_bytes=demand.firm_bytes, droppable_bytes=demand.files)
    # Both may be tight, and then the kernel's finding is the one that matters.
    findings = {judgement.finding.code: judgement.finding for judgement in judgements if judgement.finding}
    return replace(result, fit=fit).adding(*findings.values())


def _budget_judgement(result: Result, figure: _Budgeted | None, budget: Budget, basis: Basis) -> _Judgement:
    if figure is None:
        return _without_figure(result, budget, basis)
    return _against_budget(result, figure, budget)


def with_predicted_fit(result: Result, board: BoardMemory, budget: Budget | None) -> Result:
    need, on_budget = _predicted_need(result, board), None
    if budget:
        on_budget = _budget_judgement(result, _predicted_figure(result, budget.on), budget, "predicted")
    return _concluded(result, need, _against_supply(result, need, board, "predicted"), on_budget)


class _Observed:
    """The figures of one execution. Where it was cut short, or RSS is unknown, the prediction may say more."""

    def __init__(self, result: Result, saved: "SavedExecution") -> None:
        self._result, self._facts, self._evidence = result, saved.metadata, saved.evidence
        self.board = BoardMemory(
            margin.supply_of_run(saved.metadata, saved.evidence), margin.page_size(saved.metadata.board)
        )
        self._complete = result.status in ("ok", "failed") and result.job is not None and result.job.complete
        # Only under qemu-user does a prediction stand in for a measurement. Elsewhere it can refuse, but not pass.
        self._trusts_prediction = self._complete and saved.metadata.under_qemu_user

    def _knows_swap(self) -> bool:
        if self._result.job and self._result.job.swap_bytes is not None:
            return True
        headroom = self._evidence.headroom
        return headroom is not None and headroom.meminfo.get("SwapTotal") == 0

    def need(self) -> _Need | None:
        from devprof.capture.snapshot import Snapshot

        snapshots = [Snapshot.parse(self._evidence.snapshot)]
        demand = margin.measured_demand(self._result, self._facts, snapshots, self._evidence.left_in_ram_bytes)
        if demand and self._complete:
            return _Need(demand, "measured", self._knows_swap())
        predicted = _predicted_need(self._result, self.board)
        if predicted and (demand is None or predicted.demand.total_bytes > demand.total_bytes):
            return predicted._replace(complete=self._trusts_prediction)
        return _Need(demand, "measured", complete=False) if demand else None

    def figure(self, on: Metric) -> _Budgeted | None:
        measured = _measured_figure(
            self._result, on, complete=self._complete and (not on.adds_swap or self._knows_swap())
        )
        if measured and self._complete:
            return measured
        predicted = _predicted_figure(self._result, on)
        if predicted and (measured is None or predicted.bytes > measured.bytes):
            return predicted._replace(complete=self._trusts_prediction and not on.needs_hooks)
        return measured


def with_measured_fit(result: Result, saved: "SavedExecution") -> Result:
    metadata, run = saved.metadata, _Observed(result, saved)
    need, on_budget = run.need(), None
    if metadata.budget is not None:
        budget = Budget(metadata.budget, BY_BUDGET_ON[metadata.budget_on])
        figure = run.figure(budget.on)
        on_budget = _budget_judgement(result, figure, budget, "measured")
        if figure and figure.basis == "predicted" and on_budget.fit.margin_bytes is not None:
            result = _noting_prediction(result, on_budget.fit.margin_bytes)
    return _concluded(result, need, _against_supply(result, need, run.board, "measured"), on_budget)


def _noting_prediction(result: Result, spare: int) -> Result:
    if spare < 0:
        return result
    message = "RSS was not measured, so the budget was held against the prediction, and is not assured."
    return result.adding(Finding.of(Code.BUDGET_UNCHECKED, message, severity="warning"))
