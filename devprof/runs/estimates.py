"""Estimates several projects and models on several targets. Each gets those of the options that it has."""

import functools
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.parallel import in_parallel
from devprof.engines.choices import Dimension
from devprof.engines.interface import Network
from devprof.errors import InputError
from devprof.jobs.configuration import configured
from devprof.jobs.estimate import estimate_for
from devprof.model import Result
from devprof.options.commands import Estimate
from devprof.options.measurement import Measurement
from devprof.options.request import Request, make_request
from devprof.runs.each_target import on_each_target
from devprof.runs.suggestions import with_commands
from devprof.target import Target


def _own_options(network: Network, request: Request) -> Request:
    if network.choices is None:
        return replace(request, shapes={}, settings={}, signatures=(), engine_library=None, engine_program=None)
    if not _given(request):  # the model is then read only once, by the process that estimates it
        return request
    choices = network.choices()
    return replace(
        request,
        shapes={name: shape for name, shape in request.shapes.items() if name in choices.shapes},
        settings={key: value for key, value in request.settings.items() if choices.has_setting(key)},
        signatures=tuple(name for name in request.signatures if name in choices.signatures),
        engine_library=None if choices.is_program else request.engine_library,
        engine_program=request.engine_program if choices.is_program else None,
    )


def _given(request: Request) -> list[str]:
    """Returns each option for a model that a request has, as the user would name it."""
    option = Measurement
    named = (
        (option.shapes, request.shapes),
        (option.settings, request.settings),
        (option.signatures, request.signatures),
    )
    builds = ((option.engine_library, request.engine_library), (option.engine_program, request.engine_program))
    return [f"{flag} {name}" for flag, names in named for name in names] + [str(flag) for flag, path in builds if path]


def _requests(networks: Sequence[Network], request: Request) -> list[Request]:
    """Returns a request for each network. An option that none of them has is refused."""
    if len(networks) == 1:
        return [request]
    requests = [_own_options(network, request) for network in networks]
    taken = {option for own in requests for option in _given(own)}
    for option in _given(request):
        if option not in taken:
            raise InputError(f"{option} suits none of these models.", "Estimate one alone to see what it takes.")
    return requests


def _dimensions(networks: Sequence[Network], requests: Sequence[Request], name: str) -> list[Dimension | None]:
    """Returns each network's dimension of this name, if it has one. At least one must."""
    found: list[Dimension | None] = []
    errors = []
    for network, request in zip(networks, requests, strict=True):
        try:
            found.append(network.choices().dimension(name, request.shapes) if network.choices else None)
        except InputError as error:
            found.append(None)
            errors.append(error)
    if not any(found):
        fixed = InputError(f"{Estimate.largest} is for a model file: a project's sizes are fixed.", "Leave it out.")
        raise errors[0] if errors else fixed
    return found


def estimate_all(
    paths: Sequence[Path], networks: Sequence[Network], request: Request, targets: Sequence[Target], largest: str | None
) -> list[Result]:
    """Returns a result for each network, opened from `paths`, on each target. `largest` names a dimension to search."""
    requests, subjects = _requests(networks, request), map(make_request, paths)
    networks = list(map(configured, networks, requests))
    dimensions = _dimensions(networks, requests, largest) if largest is not None else [None] * len(networks)
    works = []
    for network, own, dimension in zip(networks, requests, dimensions, strict=True):
        estimate = functools.partial(
            estimate_for, network, threads=own.threads, budget=own.budget, budget_on=own.budget_on
        )
        if largest and dimension:
            from devprof.jobs.largest import largest_for

            estimate = functools.partial(largest_for, network, own, name=largest, dimension=dimension)
        works.append(functools.partial(on_each_target, "estimate", targets, estimate, network.name))
    return [
        with_commands(result, replace(own, kind=subject.kind, path=subject.path, name=subject.name), target)
        for own, subject, results in zip(requests, subjects, in_parallel(works), strict=True)
        for target, result in zip(targets, results, strict=True)
    ]
