"""Chooses the kind of job that a request asks for."""

from devprof.jobs.leak import LeakTest
from devprof.jobs.measure import Measurement
from devprof.jobs.procedure import Procedure
from devprof.jobs.sweep import Sweep
from devprof.runs.request import Request


def procedure_for(request: Request) -> Procedure:
    if request.runs:
        return LeakTest(request.runs)
    if request.inputs:
        return Sweep(deep=request.deep)
    return Measurement()
