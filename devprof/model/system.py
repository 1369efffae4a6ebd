"""The whole board's memory: who has it, and what is left."""

from typing import Literal

from devprof.model.value import Value

SystemKind = Literal["process", "ram-files", "kernel", "huge-pages", "drivers", "cache", "free"]


class SystemRow(Value, frozen=True, kw_only=True):
    """The bytes of the board's RAM under one label. `name` is for people."""

    kind: SystemKind
    name: str
    bytes: int


class SystemMemory(Value, frozen=True, kw_only=True):
    """The board's RAM at one moment. The `rows` add up to `total_bytes`."""

    total_bytes: int
    available_bytes: int | None
    rows: tuple[SystemRow, ...] = ()
