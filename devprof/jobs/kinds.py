"""Chooses the kind of job that a request asks for."""

from devprof.jobs.leak import LeakTest
from devprof.jobs.measure import Measurement
from devprof.jobs.minimum import MinimumOfOneInput, MinimumOfSweep
from devprof.jobs.procedure import Procedure
from devprof.jobs.sweep import Sweep
from devprof.runs.request import Request


def procedure_for(request: Request) -> Procedure:
    if request.runs:
        return LeakTest(request.runs)
    if request.inputs and request.find_minimum:
        return MinimumOfSweep(Sweep(deep=request.deep))
    if request.inputs:
        return Sweep(deep=request.deep)
    if request.find_minimum:
        return MinimumOfOneInput(Measurement())
    return Measurement()
