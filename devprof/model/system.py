"""The whole board's memory: who has it, and what is left."""

from collections.abc import Iterable
from typing import Literal

from devprof.model.value import Value

SystemKind = Literal["process", "ram-files", "kernel", "huge-pages", "drivers", "cache", "free"]


class SystemProcess(Value, frozen=True, kw_only=True):
    """One process of a row, with its proportional share of RAM. `name` is the kernel's, of at most 15 bytes."""

    pid: int
    name: str
    bytes: int


class SystemRow(Value, frozen=True, kw_only=True):
    """The bytes of the board's RAM under one label. `name` is for people, and is the same after a restart.

    The row of a service or a program has its `processes`, and its `swap_bytes` lie outside RAM. A row that kept
    growing during a watch has `bytes_per_second`. The `unexplained` row is signed.
    """

    kind: SystemKind
    name: str
    bytes: int
    processes: tuple[SystemProcess, ...] = ()
    swap_bytes: int = 0
    bytes_per_second: float | None = None
    unexplained: bool = False

    @property
    def is_in_use(self) -> bool:
        """Whether the memory is someone's, and not free or cache."""
        return self.kind not in ("cache", "free")


class SystemMemory(Value, frozen=True, kw_only=True):
    """The board's RAM at one moment. The `rows` add up to `total_bytes`, and the last is the unexplained one.

    `available_bytes` is the kernel's estimate of what a new program could have. `swap_bytes` is the swap in use.
    """

    total_bytes: int
    available_bytes: int | None
    rows: tuple[SystemRow, ...] = ()
    swap_bytes: int = 0

    @property
    def in_use_bytes(self) -> int:
        """The RAM that is neither free nor cache, and the swap in use."""
        return sum(row.bytes for row in self.rows if row.is_in_use) + self.swap_bytes

    @property
    def growing_rows(self) -> list[SystemRow]:
        """The rows that kept growing during a watch, the fastest first."""
        return sorted((row for row in self.rows if row.bytes_per_second), key=lambda row: -(row.bytes_per_second or 0))


def adding_up(rows: Iterable[SystemRow], total_bytes: int) -> tuple[SystemRow, ...]:
    """Returns the rows that are not empty, the largest first, and then the signed rest of `total_bytes`."""
    named = sorted((row for row in rows if row.bytes or row.swap_bytes), key=lambda row: -row.bytes)
    rest = total_bytes - sum(row.bytes for row in named)
    return (*named, SystemRow(kind="kernel", name="unexplained", bytes=rest, unexplained=True))
