"""Says what an engine predicts for a target, without connecting to it."""

import os

from msgspec.structs import replace

from devprof.analysis.fit.board import BoardMemory
from devprof.analysis.fit.budget import Budget
from devprof.analysis.fit.fit import with_predicted_fit
from devprof.analysis.fit.supply import Supply, supply_of, supply_of_profile
from devprof.analysis.ledger.ranking import with_owners_from_figures
from devprof.analysis.savings import with_savings
from devprof.capture.metadata import JobMetadata
from devprof.engines.interface import Machine, Network
from devprof.jobs.machine import require_machine
from devprof.model import BudgetOn, Code, Finding, Result
from devprof.model.metrics import BY_BUDGET_ON
from devprof.target import Target


def _board_memory(target: Target, machine: Machine) -> BoardMemory:
    if target.available_memory is None and target.capabilities.is_this_machine:
        from devprof.board.headroom import host_headroom

        supply = supply_of(host_headroom(), os.uname().release, "this machine's available memory")
        return BoardMemory(supply, os.sysconf("SC_PAGESIZE"))
    baseline = machine.baseline
    if baseline and baseline.gives:
        supply = Supply(baseline.limit, baseline.gives, baseline.swap_bytes)
        return BoardMemory(supply, baseline.page_bytes, baseline.work_in_ram)
    return BoardMemory(supply_of_profile(target))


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
    return with_savings(with_predicted_fit(result, _board_memory(target, machine), allowed))
