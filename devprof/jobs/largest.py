"""Finds the largest value of a model's open dimension whose estimate surely fits a target."""

import functools
from collections.abc import Callable

from msgspec.structs import replace

from devprof.engines.choices import Dimension
from devprof.engines.interface import Network
from devprof.errors import InputError
from devprof.jobs.configuration import configured
from devprof.jobs.estimate import estimate_for
from devprof.model import Largest, Result
from devprof.options.request import Request
from devprof.target import Target

# The search ends within one part in so many of the answer. A prediction is no closer than that.
_PRECISION = 32
# It grows by this factor until it has passed the answer.
_GROWTH = 8
# The coarsest step that a model's sizes are taken to come in.
_COARSEST_STEP = 512

Attempt = Callable[[int], Result | InputError]


def _is_sized(outcome: Result | InputError) -> bool:
    return isinstance(outcome, Result) and outcome.estimate is not None and outcome.estimate.rss_bytes is not None


def _surely_fits(outcome: Result | InputError) -> bool:
    fit = outcome.fit if isinstance(outcome, Result) else None
    return fit is not None and fit.verdict == "fits" and not fit.tight


def _first_sized(attempt: Attempt, dimension: Dimension, start: int) -> int:
    """Returns the first value at which the model can be sized, doubling from `start`. If none is near, that is `start`.

    A network that halves its input five times takes only multiples of 32, and one that pools needs a few pixels.
    """
    value = start
    while not _is_sized(attempt(value)):
        value *= 2
        if value > min(dimension.most, _COARSEST_STEP):
            return start
    return value


def roundest_between(low: int, high: int) -> int:
    """Returns the number between two others that the largest power of two divides, or `low` if there is none."""
    shift = max(0, (low ^ (high - 1)).bit_length() - 1)
    return (high - 1) >> shift << shift


def _search(attempt: Attempt, dimension: Dimension, fitting: int) -> tuple[int, int | None]:
    """Returns the largest value that was seen to fit, and the next that was not, if the model has one.

    The values are as round as they can be, since many models take only multiples of a power of two.
    """
    too_large = None
    while too_large is None and fitting < dimension.most:
        value = _first_sized(attempt, dimension, min(fitting * _GROWTH, dimension.most))
        fitting, too_large = (value, None) if _surely_fits(attempt(value)) else (fitting, value)
    while too_large is not None and (too_large - fitting) * _PRECISION > fitting:
        value = roundest_between(fitting // dimension.step, -(-too_large // dimension.step)) * dimension.step
        if value <= fitting:
            break
        fitting, too_large = (value, too_large) if _surely_fits(attempt(value)) else (fitting, value)
    return fitting, too_large


def largest_for(network: Network, request: Request, target: Target, name: str, dimension: Dimension) -> Result:
    """Returns the estimate at the largest value that surely fits, or else at the smallest."""

    @functools.cache
    def attempt(value: int) -> Result | InputError:
        sizing = dimension.sizing(value)
        sized = replace(request, shapes=dict(sizing.shapes), settings={**request.settings, **sizing.settings})
        try:
            return estimate_for(configured(network, sized), target, request.threads, request.budget, request.budget_on)
        except InputError as error:
            return error

    value, too_large = _first_sized(attempt, dimension, dimension.step), None
    if fits := _surely_fits(attempt(value)):
        value, too_large = _search(attempt, dimension, value)
    result = attempt(value)
    if isinstance(result, InputError):
        raise result
    if result.fit and result.fit.needed_bytes is not None and result.fit.available_bytes is None:
        raise InputError(f"The memory of {target.name} is not known.", "Give --budget, or set `memory` in its file.")
    by_model = fits and (too_large is None or not _is_sized(attempt(too_large)))
    return replace(
        result, largest=Largest(name=name, value=value if fits else 0, limited_by="model" if by_model else "memory")
    )
