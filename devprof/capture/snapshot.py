"""The snapshot of a process's memory at its peak."""

import bisect
import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import NamedTuple

import msgspec

from devprof.capture.names import is_shared_library
from devprof.capture.parsing import Records, parse_stream
from devprof.capture.records import (
    BlockRecord,
    ImageRecord,
    MalformedRecord,
    MapRecord,
    PagesRecord,
    Record,
    SnapshotOfRecord,
    SnapshotPhaseRecord,
    SnapshotRecord,
)

_PAGE_RUN = re.compile(r"(\d{1,12})([nazfs])")


class PageRun(NamedTuple):
    """A run of consecutive pages in the same state.

    `state` is n for absent; a or z for anonymous, exclusive or not; f or s for from a file, exclusive or not.
    """

    pages: int
    state: str


@dataclass(frozen=True)
class MemoryMapping:
    """One entry of smaps. `runs` describe its pages from the start, and are empty if pagemap could not be read."""

    start: int
    end: int
    mode: str
    path: str
    rss: int
    anonymous: int
    shared: int
    huge: int
    device: bool
    has_inserted_pages: bool = False
    is_cached_file: bool = False
    runs: list[PageRun] = field(default_factory=list)

    @property
    def is_inaccessible(self) -> bool:
        return self.mode.startswith("---")


def _without_deleted_mark(path: str) -> str:
    return path.removesuffix(" (deleted)")


def image_name(image: ImageRecord) -> str:
    """Returns the name of a loaded ELF file, without its folder."""
    return posixpath.basename(_without_deleted_mark(image.path))


def program_name(images: Sequence[ImageRecord], expected: str) -> str | None:
    """Returns the name of the image that is the program. After exec it may differ from the `expected` one."""
    names = [image_name(image) for image in images]
    if expected in names:
        return expected
    return next((name for name in names if not is_shared_library(name)), None)


def _mapping(record: MapRecord) -> MemoryMapping:
    return MemoryMapping(
        start=record.start,
        end=record.start + record.size,
        mode=record.mode,
        path=_without_deleted_mark(record.path),
        rss=record.rss,
        anonymous=record.anonymous,
        shared=record.shared,
        huge=record.huge,
        device=record.device,
        has_inserted_pages=record.inserted,
        is_cached_file=record.cached,
    )


def _with_later_pages(mapping: MemoryMapping, page: int) -> MemoryMapping:
    """Adds to a mapping the pages that the running program filled between the reading of smaps and that of pagemap."""
    grown = page * sum(run.pages for run in mapping.runs if run.state == "a") - mapping.anonymous
    if grown <= 0 or mapping.rss + grown > mapping.end - mapping.start:
        return mapping
    return replace(mapping, rss=mapping.rss + grown, anonymous=mapping.anonymous + grown)


class Snapshot(Records):
    """The mappings and the live blocks of a process at one moment, both in the order of their addresses.

    `closing` is its last record, which a snapshot that was cut short lacks. `impossible_blocks` counts those that were
    left out for being larger than all the mappings together. They come from a program that has written over the hooks'
    table.
    """

    def __init__(self, records: Sequence[Record]) -> None:
        super().__init__(records)
        mapped, blocks = sum(record.size for record in self.all(MapRecord)), self.all(BlockRecord)
        possible = sorted((block for block in blocks if block.bytes <= mapped), key=attrgetter("address"))
        self._by_type[BlockRecord], self.impossible_blocks = possible, len(blocks) - len(possible)
        self.closing = records[-1] if records and isinstance(records[-1], SnapshotRecord) else None
        self.mappings: list[MemoryMapping] = []
        for record in records:
            if type(record) is MapRecord:
                self.mappings.append(_mapping(record))
            elif type(record) is PagesRecord and self.mappings:
                runs = _PAGE_RUN.findall(record.runs)
                self.mappings[-1].runs.extend(PageRun(int(count), state) for count, state in runs)
        self._adds_up = self.closing is not None and self.closing.rss == self._total()
        if self.closing and self._adds_up:
            self.mappings = [_with_later_pages(mapping, self.closing.page_bytes) for mapping in self.mappings]
            self.closing = msgspec.structs.replace(self.closing, rss=self._total())

    def _total(self) -> int:
        return sum(mapping.rss for mapping in self.mappings)

    @classmethod
    def parse(cls, text: str) -> "Snapshot":
        return cls(parse_stream(text))

    def mapping_at(self, address: int) -> MemoryMapping | None:
        """Returns the mapping in which an address lies."""
        index = bisect.bisect_right(self.mappings, address, key=lambda mapping: mapping.start)
        return self.mappings[index - 1] if index and address < self.mappings[index - 1].end else None

    @property
    def inherited_heap(self) -> int | None:
        """The bytes of heap that a fork has from its parent. None for a process that is no fork."""
        moment = self.last(SnapshotPhaseRecord)
        return moment.inherited if moment else None

    @property
    def swap_bytes(self) -> int:
        """The bytes of the mappings that were in swap."""
        return sum(record.swap for record in self.all(MapRecord))

    @property
    def is_whole(self) -> bool:
        """Whether every record could be read, and the mappings add up to the total that the writer counted."""
        if self.closing is None or not self.closing.page_bytes or not self.mappings or self.all(MalformedRecord):
            return False
        return self._adds_up


def further_snapshots(text: str) -> dict[tuple[int, bool], Snapshot]:
    """Returns the whole snapshots in a stream of several, by their pid and by whether each is the last."""
    parts: dict[tuple[int, bool], list[Record]] = {}
    records: list[Record] = []
    for record in parse_stream(text):
        if isinstance(record, SnapshotOfRecord):
            records = parts[record.pid, record.is_last] = []
        else:
            records.append(record)
    return {key: snapshot for key, part in parts.items() if (snapshot := Snapshot(part)).is_whole}
