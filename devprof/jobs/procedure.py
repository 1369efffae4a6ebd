"""What each kind of job offers."""

import abc
from pathlib import Path
from typing import ClassVar

from devprof.jobs.context import JobContext
from devprof.model import Result


class Procedure(abc.ABC):
    """What a job does once its program is staged: it gathers evidence in a folder, and concludes from that."""

    # It keeps a checkpoint, from which it goes on after it was cut short.
    iterates: ClassVar[bool] = False

    @abc.abstractmethod
    def perform(self, context: JobContext, folder: Path) -> Result: ...

    @abc.abstractmethod
    def conclude(self, folder: Path) -> Result | None:
        """The result, worked out again from `folder` alone. None if that does not hold the evidence for it."""
