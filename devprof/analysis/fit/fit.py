"""Gives a result its fit: each limit is judged apart, and the one that binds is reported."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from devprof.analysis.fit.board import judge_board
from devprof.analysis.fit.budget import Budget, judge_budget, only_predicted, predicted_figure
from devprof.analysis.fit.cma import judge_cma
from devprof.analysis.fit.demand import Demand, measured_demand, predicted_demand
from devprof.analysis.fit.judgement import Judgement, resolved_estimate, why_cut_short
from devprof.analysis.fit.limits import (
    expected_ceilings,
    judge_measured_use,
    judge_predicted_use,
    measured_uses,
    predicted_use,
)
from devprof.analysis.fit.long_prompt import allowing_for_long_prompt, long_prompt_findings
from devprof.analysis.fit.supply import Supply, board_supply
from devprof.model import Code, Result
from devprof.model.memory import Limit, LimitedResource
from devprof.model.metrics import BY_BUDGET_ON, PEAK_HEAP, PEAK_RSS, TOTAL, Basis, Metric
from devprof.model.verdicts import Figure, Verdict
from devprof.target.arch import ARCHES

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.folder import SavedExecution


class ExpectedBoard(NamedTuple):
    """The board that an estimate is judged for. `limits` are those that are known of it, in bytes.

    With `files_in_ram`, the program's files are yet to be sent to a folder in RAM.
    """

    supply: Supply | None
    limits: Mapping[LimitedResource, int] = {}
    pointer_bytes: int = 8
    files_in_ram: bool = False


def _by_room(judgement: Judgement) -> float:
    return -math.inf if judgement.room is None else judgement.room


def _binding(result: Result, board: Judgement, others: Sequence[Judgement], budget: Judgement | None) -> Judgement:
    """Returns the judgement of the limit that binds: that with the worst verdict, and then with the least room."""
    if result.status == "out-of-memory":
        known = [judgement for judgement in (board, *others) if judgement.room is not None]
        if result.has(Code.OUT_OF_CMA):
            known = [judgement for judgement in others if judgement.fit.limit_kind == "cma"]
        return min(known, key=_by_room, default=board)._replace(verdict=Verdict.FAIL)
    candidates = [board, *others]
    if budget:
        if budget.verdict is Verdict.FAIL:
            return budget
        # With no figure for the board, as under qemu-user, the budget stands for its memory.
        candidates = [budget, *(others if board.fit.available_bytes is None else candidates)]
    return min(candidates, key=lambda judgement: (judgement.verdict.value, _by_room(judgement)))


def _as_limits(judgements: Sequence[Judgement]) -> tuple[Limit, ...]:
    return tuple(
        Limit(kind=fit.limit_kind, name=fit.limit, needed_bytes=fit.needed_bytes, available_bytes=fit.available_bytes)
        for _, fit, _ in judgements
        if fit.needed_bytes is not None and fit.available_bytes is not None
    )


def _with_fit(
    result: Result, demand: Demand | None, board: Judgement, others: Sequence[Judgement], budget: Judgement | None
) -> Result:
    """Returns the result with the fit that binds, the parts of demand and supply, and the findings of all limits."""
    beside_board = [budget, *others] if budget else [*others]
    judgements, binding = [*beside_board, board], _binding(result, board, others, budget)
    if result.status == "out-of-memory":  # the kernel has had the last word
        judgements = [budget] if budget else []
    tight = binding.verdict is not Verdict.FAIL and any(judgement.fit.tight for judgement in judgements)
    fit = replace(
        binding.fit, verdict=binding.verdict.in_fit, gives=board.fit.gives, limits=_as_limits(beside_board), tight=tight
    )
    if demand:
        fit = replace(fit, needs=demand.parts, firm_bytes=demand.unreclaimable_bytes, droppable_bytes=demand.files)
    # Of several findings of one kind, that of the limit that binds is kept.
    judgements.sort(key=lambda judgement: judgement is binding)
    findings = {judgement.finding.code: judgement.finding for judgement in judgements if judgement.finding}
    return replace(result, fit=fit).adding(*findings.values(), *long_prompt_findings(result))


def _predicted_limits(result: Result, board: ExpectedBoard) -> list[Judgement]:
    estimate = resolved_estimate(result)
    if estimate is None or estimate.rss_bytes is None:
        return []
    return [
        judge_predicted_use(
            predicted_use(ceiling.resource, estimate, result.threads or 1, board.pointer_bytes), ceiling
        )
        for ceiling in expected_ceilings(board.limits, board.pointer_bytes)
    ]


def _on_board(result: Result, demand: Demand | None, need: Figure, basis: Basis, supply: Supply | None) -> Judgement:
    return allowing_for_long_prompt(judge_board(result, demand, need, basis, supply), need, result)


def _on_budget(result: Result, figure: Figure, basis: Basis, budget: Budget) -> Judgement:
    judgement = judge_budget(result, figure, basis, budget)
    # The heap has the whole compute buffer from the start.
    return judgement if budget.on is PEAK_HEAP else allowing_for_long_prompt(judgement, figure, result)


def with_predicted_fit(result: Result, board: ExpectedBoard, budget: Budget | None) -> Result:
    """Returns the result with the fit of its estimate."""
    demand = predicted_demand(resolved_estimate(result), files_in_ram=board.files_in_ram)
    on_board = _on_board(result, demand, predicted_figure(result, TOTAL), "predicted", board.supply)
    on_budget = _on_budget(result, predicted_figure(result, budget.on), "predicted", budget) if budget else None
    return _with_fit(result, demand, on_board, _predicted_limits(result, board), on_budget)


class _MeasuredRun:
    """The figures of one execution. Where it was cut short, or RSS is unknown, the prediction may say more."""

    def __init__(self, result: Result, saved: "SavedExecution") -> None:
        self._result, self._metadata, self._evidence = result, saved.metadata, saved.evidence
        self._cut_short = why_cut_short(result)

    def _knows_swap(self) -> bool:
        if self._result.job and self._result.job.swap_bytes is not None:
            return True
        headroom = self._evidence.headroom
        return headroom is not None and headroom.meminfo.get("SwapTotal") == 0

    def _best(self, measured: Figure, on: Metric) -> tuple[Figure, Basis]:
        """Returns a measured figure with the run's doubts. If it is unknown or was cut short, a higher prediction."""
        if measured.value is not None and self._cut_short:
            measured = measured.as_lower_bound(self._cut_short)
        elif measured.value is not None:
            knows_all = not on.adds_swap or self._knows_swap()
            return measured if knows_all else measured.as_lower_bound("what it had in swap is not known"), "measured"
        predicted = predicted_figure(self._result, on)
        if predicted.value is None or (measured.value is not None and predicted.value <= measured.value):
            return measured, "measured"
        # Only under qemu-user does a prediction stand in for a measurement. Elsewhere it can refuse, but not pass.
        if self._cut_short or on.needs_hooks or not self._metadata.under_qemu_user:
            predicted = predicted.as_lower_bound(self._cut_short or measured.doubt)
        elif (heap := self._result.heap) and heap.peak_bytes + (heap.mapped_peak_bytes or 0) > predicted.most:
            predicted = predicted.as_lower_bound("the program asked for more than was predicted")
        return predicted, "predicted"

    def on_board(self) -> tuple[Demand | None, Judgement]:
        """Returns the job's demand, and the judgement of the board's memory."""
        result, need = self._result, Figure.unknown("its memory could not be measured")
        if demand := measured_demand(result, self._metadata, self._evidence):
            need = Figure.exact(demand.total_bytes)
            if (job := result.job) and job.total_bytes is not None and (bounds := job.total_bounds):
                left_out = job.total_bytes - demand.total_bytes
                need = Figure(need.value, bounds.least_bytes - left_out, bounds.most_bytes - left_out, bounds.reason)
        need, basis = self._best(need, TOTAL)
        if basis == "predicted":
            demand = predicted_demand(resolved_estimate(result), files_in_ram=False)
        supply = board_supply(self._metadata, self._evidence, result)
        return demand, _on_board(result, demand, need, basis, supply)

    def on_other_limits(self) -> list[Judgement]:
        """Returns the judgements of the address space, of `ulimit`, of strict overcommit and of CMA."""
        metadata = self._metadata
        if metadata.under_qemu_user and metadata.compiled_for and not self._cut_short:
            pointer_bytes = ARCHES[metadata.compiled_for].isa.pointer_bytes
            return _predicted_limits(self._result, ExpectedBoard(None, pointer_bytes=pointer_bytes))
        uses = measured_uses(metadata, self._evidence, self._result)
        judgements = [judge_measured_use(use, self._cut_short) for use in uses]
        on_cma = judge_cma(metadata, self._evidence, self._result, self._cut_short)
        return [*judgements, on_cma] if on_cma else judgements

    def on_budget(self, budget: Budget) -> Judgement:
        """Returns the judgement of the budget. Without a total, RSS can break a budget on it, but not keep it."""
        figure, rss = budget.on.figure(self._result), PEAK_RSS.figure(self._result)
        if budget.on is TOTAL and figure.value is None and rss.value is not None:
            figure = rss.as_lower_bound("only the RSS of this run is known, which `--budget-on rss` would check")
        return _on_budget(self._result, *self._best(figure, budget.on), budget)


def with_measured_fit(result: Result, saved: "SavedExecution") -> Result:
    """Returns the result with the fit of the execution that it was worked out from."""
    metadata, run, on_budget = saved.metadata, _MeasuredRun(result, saved), None
    if metadata.budget is not None:
        budget = Budget(metadata.budget, BY_BUDGET_ON[metadata.budget_on])
        on_budget = run.on_budget(budget)
        if on_budget.fit.basis == "predicted" and on_budget.verdict is Verdict.PASS:
            result = result.adding(only_predicted(budget.on))
    return _with_fit(result, *run.on_board(), run.on_other_limits(), on_budget)
