"""Gives a model file the options of a request, and refuses them for anything else."""

from pathlib import Path

from devprof.engines.interface import ModelOptions, Network
from devprof.errors import InputError
from devprof.jobs.cases import cases_of
from devprof.options.measurement import Measurement
from devprof.options.request import Request

_FOR_MODELS = (
    Measurement.shapes,
    Measurement.settings,
    Measurement.engine_library,
    Measurement.engine_program,
    Measurement.signatures,
)


def configured(network: Network, request: Request) -> Network:
    """Returns the network with the request's options for a model applied."""
    option = Measurement
    if network.configure is None:
        for given in _FOR_MODELS:
            if getattr(request, given.field):
                raise InputError(f"{given} is for a model file, and {network.name} is none.", "Leave it out.")
        return network
    if request.arguments or request.project:
        raise InputError(
            f"A model takes no arguments, and no {option.project}.",
            f"Give its engine's settings with {option.settings}.",
        )
    options = ModelOptions(
        shapes=request.shapes,
        settings=request.settings,
        library=Path(request.engine_library) if request.engine_library else None,
        program=Path(request.engine_program) if request.engine_program else None,
        signatures=request.signatures,
        files=request.argument_files,
        inputs=tuple(case.input for case in cases_of(request, network.feeder) if case.input),
        until_stopped=request.duration is not None,
        unloads=request.runs is not None,
    )
    return network.configure(options)
