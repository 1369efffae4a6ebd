"""Chooses the kind of job that a request asks for. Only that one is imported, with its analysis."""

from pathlib import Path

from devprof.jobs.procedure import Procedure
from devprof.model import Result
from devprof.options.request import Request


def procedure_for(request: Request) -> Procedure:
    """Returns the procedure that a request asks for, which is a single measurement unless it says more."""
    if request.max_slowdown is not None:
        from devprof.jobs.shrink_program import ShrinkProgram

        return ShrinkProgram(request.max_slowdown)
    if request.runs:
        from devprof.jobs.leak import LeakTest

        return LeakTest(request.runs)
    if request.find_minimum:
        return _with_minimum(request)
    if request.inputs:
        from devprof.jobs.sweep import Sweep

        return Sweep(deep=request.deep)
    from devprof.jobs.measure import Measurement

    return Measurement()


def conclude(request: Request, folder: Path) -> Result | None:
    """Returns a job's result, worked out again from `folder` alone, or None if that lacks the evidence for it."""
    if request.kind == "board":
        from devprof.analysis.system.result import analyse_board

        return analyse_board(folder)
    return procedure_for(request).conclude(folder)


def _with_minimum(request: Request) -> Procedure:
    from devprof.jobs.measure import Measurement
    from devprof.jobs.minimum import MinimumOfOneInput, MinimumOfSweep
    from devprof.jobs.sweep import Sweep

    if request.inputs:
        return MinimumOfSweep(Sweep(deep=request.deep))
    return MinimumOfOneInput(Measurement())
