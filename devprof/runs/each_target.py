"""Does one piece of work on each of several targets."""

from collections.abc import Callable, Sequence

from devprof.errors import DevprofError
from devprof.model import Result
from devprof.target import Target


def on_each_target(
    command: str, targets: Sequence[Target], work: Callable[[Target], Result], program: str | None = None
) -> list[Result]:
    """Returns a result for each target. An error on one target becomes its result."""

    def attempt(target: Target) -> Result:
        try:
            return work(target)
        except DevprofError as error:
            return Result(target=target.name, program=program).failing(error, command)

    return list(map(attempt, targets))
