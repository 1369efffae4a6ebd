"""Says what an engine predicts for a target, without connecting to it."""

import os

from msgspec.structs import replace

from devprof.analysis.fit.budget import Budget
from devprof.analysis.fit.fit import ExpectedBoard, with_predicted_fit
from devprof.analysis.fit.limits import limits_of_login
from devprof.analysis.fit.supply import supply_of, supply_of_check, supply_of_profile
from devprof.analysis.ledger.ranking import with_owners_from_figures
from devprof.analysis.savings import with_savings
from devprof.capture.metadata import JobMetadata
from devprof.engines.interface import Machine, Network
from devprof.jobs.machine import require_machine
from devprof.model import BudgetOn, Code, Finding, Result
from devprof.model.metrics import BY_BUDGET_ON
from devprof.target import Target


def _this_machine(target: Target, pointer_bytes: int) -> ExpectedBoard:
    from devprof.board.headroom import host_headroom, host_process_limits

    headroom, release = host_headroom(), os.uname().release
    supply = supply_of(headroom, release, "this machine's available memory")
    return ExpectedBoard(supply, limits_of_login(headroom, host_process_limits(), release), pointer_bytes)


def _expected_board(target: Target, machine: Machine) -> ExpectedBoard:
    baseline, pointer_bytes = machine.baseline, machine.arch.isa.pointer_bytes
    if target.available_memory is None and target.capabilities.is_this_machine:
        return _this_machine(target, pointer_bytes)
    if baseline and baseline.gives:
        return ExpectedBoard(supply_of_check(baseline), baseline.limits, pointer_bytes, baseline.work_in_ram)
    return ExpectedBoard(supply_of_profile(target), pointer_bytes=pointer_bytes)


def estimated_metadata(network: Network, target: Target, machine: Machine) -> JobMetadata:
    assert network.estimator
    return JobMetadata(
        target=target.name,
        program=network.name,
        threads=machine.threads,
        patterns=network.patterns,
        ledger_spec=network.ledger_spec() if network.ledger_spec else None,
        prediction=network.estimator.estimate(machine),
    )


def estimate_for(
    network: Network, target: Target, threads: int | None, budget: int | None, budget_on: BudgetOn
) -> Result:
    machine = require_machine(target, threads)
    result = with_owners_from_figures(estimated_metadata(network, target, machine).as_result())
    if not threads and not machine.cores:
        message = "The target does not say how many cores it has, so this is for one thread. Give --threads."
        result = result.adding(Finding.of(Code.THREADS_ASSUMED, message))
    allowed = None
    if budget is not None:
        result, allowed = replace(result, budget_on=budget_on), Budget(budget, BY_BUDGET_ON[budget_on])
    return with_savings(with_predicted_fit(result, _expected_board(target, machine), allowed))
