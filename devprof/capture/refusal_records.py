"""The record of the allocations that a process was refused. The agent's monitor writes it."""

from devprof.capture.records import Record


class RefusalsRecord(Record, frozen=True, kw_only=True, tag="refusals"):
    """The number of allocations that one process was refused, with the bytes of the `largest` and of the `last`.

    Those of an `absurd` size, which no board has, are counted apart from those that it `needed`, and are the largest
    only if there is no other. Both counts are 0 for a process that only searched for the most that it could have.
    """

    pid: int
    needed: int
    absurd: int
    largest: int
    last: int

    @property
    def count(self) -> int:
        return self.needed + self.absurd
