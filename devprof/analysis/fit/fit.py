"""Gives a result its fit: the board's memory and the budget are judged apart, and the one that binds is reported."""

from typing import TYPE_CHECKING

from msgspec.structs import replace

from devprof.analysis.fit.board import BoardMemory, Need, judge_board, predicted_need
from devprof.analysis.fit.budget import Budget, Figure, judge_budget, measured_figure, only_predicted, predicted_figure
from devprof.analysis.fit.demand import measured_demand, page_size
from devprof.analysis.fit.judgement import Judgement
from devprof.analysis.fit.supply import supply_of_run
from devprof.model import Fit, Result
from devprof.model.metrics import BY_BUDGET_ON, Metric

if TYPE_CHECKING:  # `estimate` starts faster without the readers of a run
    from devprof.capture.folder import SavedExecution

_WORST_FIRST = ("does-not-fit", "unknown", "fits")


def _worst_first(fit: Fit) -> tuple[int, int]:
    """Returns a key that sorts fits by their verdict, the worst first, and then by their margin."""
    return _WORST_FIRST.index(fit.verdict), fit.margin_bytes or 0


def _binding(board: Fit, budget: Fit | None) -> Fit:
    """Returns the fit of the limit that binds."""
    if budget is None:
        return board
    # With no figure for the board, as under qemu-user, the budget is the only limit.
    if board.available_bytes is None or budget.verdict == "does-not-fit":
        return budget
    return min(budget, board, key=_worst_first)


def _with_fit(result: Result, need: Need | None, board: Judgement, budget: Judgement | None) -> Result:
    """Returns the result with the fit that binds, the parts of demand and supply, and the findings of both limits."""
    judgements = [budget, board] if budget else [board]
    if result.status == "out-of-memory":
        fit = replace(board.fit, verdict="does-not-fit")
    else:
        fit = _binding(board.fit, budget.fit if budget else None)
    tight = fit.verdict != "does-not-fit" and any(judgement.fit.tight for judgement in judgements)
    fit = replace(fit, gives=board.fit.gives, tight=tight)
    if need:
        demand = need.demand
        fit = replace(fit, needs=demand.parts, firm_bytes=demand.unreclaimable_bytes, droppable_bytes=demand.files)
    # Both may be tight, and then the board's finding is the one that matters.
    findings = {judgement.finding.code: judgement.finding for judgement in judgements if judgement.finding}
    return replace(result, fit=fit).adding(*findings.values())


def with_predicted_fit(result: Result, board: BoardMemory, budget: Budget | None) -> Result:
    """Returns the result with the fit of its estimate."""
    need, on_budget = predicted_need(result, board), None
    if budget:
        on_budget = judge_budget(result, predicted_figure(result, budget.on), budget, "predicted")
    return _with_fit(result, need, judge_board(result, need, board, "predicted"), on_budget)


class _MeasuredRun:
    """The figures of one execution. Where it was cut short, or RSS is unknown, the prediction may say more."""

    def __init__(self, result: Result, saved: "SavedExecution") -> None:
        self._result, self._metadata, self._evidence = result, saved.metadata, saved.evidence
        self.board = BoardMemory(supply_of_run(saved.metadata, saved.evidence), page_size(saved.metadata.board))
        self._complete = result.ran_to_end and result.job is not None and result.job.complete
        # Only under qemu-user does a prediction stand in for a measurement. Elsewhere it can refuse, but not pass.
        self._trusts_prediction = self._complete and saved.metadata.under_qemu_user

    def _knows_swap(self) -> bool:
        if self._result.job and self._result.job.swap_bytes is not None:
            return True
        headroom = self._evidence.headroom
        return headroom is not None and headroom.meminfo.get("SwapTotal") == 0

    def need(self) -> Need | None:
        """Returns the measured need. If that is incomplete, a higher prediction takes its place."""
        from devprof.capture.snapshot import Snapshot

        snapshots = [Snapshot.parse(self._evidence.snapshot)]
        demand = measured_demand(self._result, self._metadata, snapshots, self._evidence.left_in_ram_bytes)
        if demand and self._complete:
            return Need(demand, "measured", self._knows_swap())
        predicted = predicted_need(self._result, self.board)
        if predicted and (demand is None or predicted.demand.total_bytes > demand.total_bytes):
            return predicted._replace(complete=self._trusts_prediction)
        return Need(demand, "measured", complete=False) if demand else None

    def figure(self, on: Metric) -> Figure | None:
        """Returns the measured value of a metric. If that is incomplete, a higher prediction takes its place."""
        measured = measured_figure(
            self._result, on, complete=self._complete and (not on.adds_swap or self._knows_swap())
        )
        if measured and self._complete:
            return measured
        predicted = predicted_figure(self._result, on)
        if predicted and (measured is None or predicted.bytes > measured.bytes):
            return predicted._replace(complete=self._trusts_prediction and not on.needs_hooks)
        return measured


def with_measured_fit(result: Result, saved: "SavedExecution") -> Result:
    """Returns the result with the fit of the execution that it was worked out from."""
    metadata, run = saved.metadata, _MeasuredRun(result, saved)
    need, on_budget = run.need(), None
    if metadata.budget is not None:
        budget = Budget(metadata.budget, BY_BUDGET_ON[metadata.budget_on])
        figure = run.figure(budget.on)
        on_budget = judge_budget(result, figure, budget, "measured")
        spare = on_budget.fit.margin_bytes
        if figure and figure.basis == "predicted" and spare is not None and spare >= 0:
            result = result.adding(only_predicted(budget.on))
    return _with_fit(result, need, judge_board(result, need, run.board, "measured"), on_budget)
