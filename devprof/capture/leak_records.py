"""What is recorded only to find leaks."""

from msgspec import field

from devprof.capture.records import Record

# A field that is added to the meminfo of a `Sample`: the bytes of the pool of huge pages that are not in use.
FREE_HUGE_PAGES = "FreeHugePages"


class HoldingsRecord(Record, frozen=True, kw_only=True, tag="holdings"):
    """The last line of a checkpoint: what the process holds besides its own pages. What could not be read is None.

    `ram_files` counts the whole board's files in RAM and System V segments. `shmem_before` and `shmem_after` are the
    board's `Shmem` in bytes, around the writing of the checkpoint. `free_heap` is the bytes that malloc keeps unused.
    """

    descriptors: int | None = None
    open_ram_file_bytes: int | None = field(name="held", default=None)
    threads: int | None = None
    children: int | None = None
    ram_files: int | None = field(name="files", default=None)
    shmem_before: int | None = field(name="before", default=None)
    shmem_after: int | None = field(name="after", default=None)
    free_heap: int | None = field(name="unused", default=None)


class DescriptorCountRecord(Record, frozen=True, kw_only=True, tag="descriptors"):
    """The number of the job's open descriptors at one moment of the timeline, in the processes that could be read."""

    ms: int
    count: int
