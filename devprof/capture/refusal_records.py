"""The records of the memory that a process was refused, by an allocator or by a driver."""

from msgspec import field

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


class DriverRefusalRecord(Record, frozen=True, kw_only=True, tag="driver-refusal"):
    """An ioctl with this `request`, or an mmap of this `size`, for which the driver of a `device` had no memory.

    If V4L2 `got` fewer buffers than were `asked` for, the call did not fail, and the cause may be a limit on their
    number. `stack` is in the profile of this `image` of the process.
    """

    pid: int
    device: str
    request: int
    asked: int
    got: int
    size: int = field(name="bytes")
    image: int
    stack: int
