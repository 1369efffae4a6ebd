"""What the hooks recorded in one execution."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from devprof.capture.records import Record
from devprof.model import Heap, Phase

SET_UP = ("static", "construct", "init")


@dataclasses.dataclass
class Block:
    """A buffer that the allocator really handed out, or a range that the program named."""

    name: str
    kind: str
    phase: str
    site: str | None
    bytes: int
    address: int
    persistent: bool
    named: bool = False


class Capture:
    """If the program replaced itself with exec, only its last image counts."""

    def __init__(self, records: Iterable[Record]) -> None:
        self.records: list[Record] = []
        self.images = 0
        for record in records:
            if record.type == "start":
                self.records, self.images = [], self.images + 1
            self.records.append(record)
        self._by_type: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            self._by_type[record.type].append(record)
        self.end = self.last("end")
        self.blocks = self._blocks()

    def all(self, kind: str) -> list[Record]:
        return self._by_type.get(kind, [])

    def last(self, kind: str) -> Record | None:
        return next(reversed(self.all(kind)), None)

    def finished(self, phase: str) -> bool:
        return any(record.text("name") == phase for record in self.all("phase"))

    def _blocks(self) -> list[Block]:
        blocks: list[Block] = []
        live: dict[int, Block] = {}
        named: dict[str, Block] = {}
        initialised = False
        for record in self.records:
            address, phase = record.number("at"), record.text("phase")
            if record.type == "alloc":
                persistent = phase in SET_UP and not initialised
                live[address] = Block(
                    record.text("name"),
                    record.text("kind"),
                    phase,
                    record.text("site"),
                    record.number("bytes"),
                    address,
                    persistent,
                )
                blocks.append(live[address])
            elif record.type == "named":
                name = record.text("name")
                if name not in named or record.number("bytes") >= named[name].bytes:
                    named[name] = Block(
                        name, "named", phase, None, record.number("bytes"), address, phase != "run", named=True
                    )
            elif record.type == "free" and address in live and not initialised:
                live.pop(address).persistent = False
            elif record.type == "phase" and record.text("name") == "init":
                initialised = True
        return blocks + list(named.values())

    def phases(self) -> tuple[Phase, ...]:
        """A phase that is entered several times is given once, with its highest figures."""
        merged: dict[str, list[Record]] = defaultdict(list)
        for record in self.all("phase"):
            merged[record.text("name")].append(record)
        resident: dict[str, int] = {}
        for record in self.all("rss"):
            resident[record.text("phase")] = max(record.number("bytes"), resident.get(record.text("phase"), 0))
        return tuple(
            Phase(
                name=name,
                heap_bytes=max(record.number("live") for record in records),
                peak_heap_bytes=max(record.number("peak") for record in records),
                allocations=sum(record.number("count") for record in records),
                requested_bytes=sum(record.number("requested") for record in records),
                rss_bytes=resident.get(name),
            )
            for name, records in merged.items()
        )

    def heap(self) -> Heap | None:
        """None unless the hooks counted everything up to some point."""
        phases = self.phases()
        if self.end and not self.end.number("overflowed"):
            end = self.end
            return Heap(
                peak_bytes=end.number("peak"),
                allocations=end.number("count"),
                mapped_peak_bytes=end.number("mapped"),
                phases=phases,
            )
        if self.end or not phases:
            return None
        held = sum(block.bytes for block in self.blocks if block.persistent and not block.named)
        return Heap(peak_bytes=max(held, *(phase.peak_heap_bytes for phase in phases)), complete=False, phases=phases)

    def debug_info(self) -> list[Record]:
        """The records of the debug-info string, if it is whole."""
        lines = [
            record for record in self.records if record.type in ("debug-info", "buffer", "layer", "debug-info-end")
        ]
        start = max((index for index, record in enumerate(lines) if record.type == "debug-info"), default=len(lines))
        lines = lines[start:]
        whole = (
            lines
            and lines[-1].type == "debug-info-end"
            and len(lines) == lines[-1].number("buffers") + lines[-1].number("layers") + 2
        )
        return lines if whole and lines[0].number("version") == 1 else []
