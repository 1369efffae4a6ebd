"""The interface of each kind of job."""

import abc
from pathlib import Path
from typing import ClassVar

from devprof.jobs.context import JobContext
from devprof.model import Result


class Procedure(abc.ABC):
    """What a job does once its program is staged: it gathers evidence in a folder, and concludes from that."""

    # Whether it keeps a checkpoint, from which it goes on after it was cut short.
    iterates: ClassVar[bool] = False

    @abc.abstractmethod
    def perform(self, context: JobContext, folder: Path) -> Result:
        """Runs the program on the board, saves the evidence in `folder`, and returns the result."""

    @abc.abstractmethod
    def conclude(self, folder: Path) -> Result | None:
        """Returns the result, worked out again from `folder` alone, or None if that lacks the evidence for it."""
