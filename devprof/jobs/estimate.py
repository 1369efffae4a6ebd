"""Says what an engine predicts for a target, without connecting to it."""

from pathlib import Path

from devprof.analysis.fit import Limit, with_predicted_fit
from devprof.analysis.savings import with_savings
from devprof.capture.facts import Facts
from devprof.engines.interface import Machine, Network
from devprof.formats.meminfo import available, parse_meminfo
from devprof.jobs.machine import require_machine
from devprof.model import BudgetOn, Finding, Result
from devprof.target import Target


def _limit(target: Target, machine: Machine) -> Limit:
    if target.available_memory is None and target.scheme == "local":
        return Limit(available(parse_meminfo(Path("/proc/meminfo").read_text())), "this machine's available memory")
    if machine.baseline and machine.baseline.available_bytes:
        return Limit(machine.baseline.available_bytes, "the memory available at the last check")
    if target.available_memory is not None:
        return Limit(target.available_bytes, "the profile's available memory")
    return Limit(target.memory_bytes, "the board's whole memory")


def forecast_facts(network: Network, target: Target, machine: Machine) -> Facts:
    assert network.estimator
    return Facts(
        target=target.name,
        program=network.name,
        threads=machine.threads,
        dialect=network.dialect,
        forecast=network.estimator.estimate(machine),
    )


def estimate_for(
    network: Network, target: Target, threads: int | None, budget: int | None, budget_on: BudgetOn
) -> Result:
    machine = require_machine(target, threads)
    result = forecast_facts(network, target, machine).as_result()
    if not threads and not machine.cores:
        message = "The target does not say how many cores it has, so this is for one thread. Give --threads."
        result = result.adding(Finding(code="threads-assumed", severity="warning", message=message))
    return with_savings(with_predicted_fit(result, _limit(target, machine), budget))
