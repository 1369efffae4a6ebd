"""Gives each resident byte of a snapshot one label.

Every row is found by its own evidence: an address that the hooks recorded, a symbol, or the name or
shape of a mapping. What no row claims stays in `unexplained`.
"""

import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from devprof.analysis.sites import Locator
from devprof.base.units import KIB
from devprof.capture.pages import Claim, Mapping, Resident, read_mappings, resident_stretches
from devprof.capture.records import Record
from devprof.formats import symbols
from devprof.model import Buffer, LedgerRow, Share

GROUPS = ("buffers", "heap", "program", "libraries", "other", "unexplained")
_LARGE_SYMBOL = 64 * KIB


class Owner(NamedTuple):
    group: str
    name: str
    buffer: int | None = None


_OTHER_HEAP = Owner("heap", "other heap")
_ALLOCATOR = Owner("heap", "allocator overhead and freed memory")
_HOOKS = Owner("other", "devprof hooks")
_STACKS = Owner("other", "stacks")
_RANGES = {
    "hooks": _HOOKS,
    "program": Owner("heap", "direct anonymous mappings"),
    "loader": Owner("libraries", "loader and thread-local data"),
}
_BUFFER_ROWS = {"activation": "activations", "named": "named buffers", "temporary": "temporaries", "table": "tables"}


class Subject(NamedTuple):
    """What is known of the program, apart from the snapshot."""

    name: str
    locate: Locator
    buffers: Sequence[Buffer] = ()
    weights: frozenset[str] = frozenset()


class Ledger(NamedTuple):
    total: int
    rows: tuple[LedgerRow, ...]
    resident_by_buffer: dict[int, int]
    anonymous: int
    huge: int
    devices: tuple[Share, ...]
    phase: str | None


class _Accounts:
    def __init__(self, records: list[Record], subject: Subject, page: int) -> None:
        self.subject, self.page = subject, page
        self.records: dict[str, list[Record]] = defaultdict(list)
        for record in records:
            self.records[record.type].append(record)
        self.mappings = read_mappings(records)
        self.hooked = bool(self.records["moment"])
        self.resident = Resident(stretch for mapping in self.mappings for stretch in resident_stretches(mapping, page))
        # Bytes, and how many of them are anonymous and shared.
        self.totals: dict[Owner, list[int]] = defaultdict(lambda: [0, 0, 0])

    def credit(self, owner: Owner, *amounts: int) -> None:
        self.totals[owner] = [total + amount for total, amount in zip(self.totals[owner], amounts, strict=True)]

    def claim(self, claims: Iterable[Claim]) -> None:
        for owner, stretch in self.resident.take(claims):
            assert isinstance(owner, Owner)
            size = stretch.end - stretch.start
            self.credit(owner, size, size * stretch.anonymous, size * stretch.shared)

    def ranges(self, owner: str) -> Iterator[Claim]:
        for record in self.records["range"]:
            if record.text("owner") == owner:
                yield Claim(record.number("start"), record.number("start") + record.number("size"), _RANGES[owner])

    def _buffer(self, index: int) -> Owner:
        return Owner("buffers", _BUFFER_ROWS.get(self.subject.buffers[index].kind, "scratch"), index)

    def named_buffers(self) -> Iterator[Claim]:
        """The smallest first, since one may lie inside another."""
        for index, buffer in sorted(enumerate(self.subject.buffers), key=lambda item: item[1].measured_bytes or 0):
            if buffer.address is not None and buffer.site is None:
                yield Claim(buffer.address, buffer.address + (buffer.measured_bytes or 0), self._buffer(index))

    def blocks(self) -> Iterator[Claim]:
        rows = {(b.address, b.measured_bytes): index for index, b in enumerate(self.subject.buffers) if b.site}
        for record in self.records["block"]:
            address, size = record.number("at"), record.number("bytes")
            stranger = Owner("buffers", "temporaries") if record.number("tagged") else _OTHER_HEAP
            index = rows.get((address, size))
            yield Claim(address, address + size, stranger if index is None else self._buffer(index))

    def resident_by_buffer(self) -> dict[int, int]:
        """Unlike the ledger's rows, this gives a byte to every buffer in which it lies."""
        return {
            owner.buffer: self.resident.within(start, end)
            for start, end, owner in (*self.named_buffers(), *self.blocks())
            if isinstance(owner, Owner) and owner.buffer is not None
        }

    def images(self) -> Iterator[list[Claim]]:
        """Rounds of claims on the program and its libraries, the most specific first."""
        images = self.records["image"]
        names = [posixpath.basename(image.text("path").removesuffix(" (deleted)")) for image in images]
        program = self.subject.name if self.subject.name in names else next((n for n in names if ".so" not in n), None)
        whole = []
        for image, name in zip(images, names, strict=True):
            start, end = image.number("start"), -(-image.number("end") // self.page) * self.page
            if name == program:
                yield from self._program(image, start, end)
            owner = _HOOKS if name.startswith("devprof-hooks") else Owner("libraries", name)
            whole.append(Claim(start, end, Owner("program", "program static data") if name == program else owner))
        yield whole

    def _program(self, image: Record, start: int, end: int) -> Iterator[list[Claim]]:
        file, bias = self.subject.locate(image.text("path")), image.number("bias")
        layout = symbols.layout_of(file) if file else None
        code = Owner("program", "program code")
        if layout is None or not layout.code:
            yield [Claim(m.start, m.end, code) for m in self.mappings if start <= m.start < end and "x" in m.mode]
            return
        yield [Claim(bias + section.start, bias + section.end, _HOOKS) for section in layout.hooks]
        weights = self.subject.weights
        candidates = [
            s
            for s in layout.objects
            if s.end - s.start >= _LARGE_SYMBOL or (weights and _plain_name(s.name) in weights)
        ]
        large = [symbol for symbol in candidates if _plain_name(symbol.name) not in weights]
        readable = dict(zip(large, symbols.demangle([symbol.name for symbol in large]), strict=True))
        yield [
            Claim(
                bias + s.start,
                bias + s.end,
                Owner("program", f"static {_short(readable[s])}" if s in readable else "weights"),
            )
            for s in candidates
        ]
        yield [Claim(bias + section.start, bias + section.end, code) for section in layout.code]

    def allocator(self) -> Iterator[Claim]:
        """The brk heap, the pages around each block, and glibc's arenas: aligned, with their unused part barred."""
        for record in self.records["block"]:
            start, end = record.number("at") - 16, record.number("at") + record.number("bytes") + 8
            yield Claim(start // self.page * self.page, -(-end // self.page) * self.page, _ALLOCATOR)
        span = 1 << (26 if self.mappings and self.mappings[-1].end > 1 << 32 else 20)
        for mapping, following in itertools.pairwise([*self.mappings, self.mappings[-1]]):
            barred = following.start == mapping.end and following.mode.startswith("---") and following.end % span == 0
            arena = not mapping.path and mapping.start % span == 0 and (barred or mapping.end % span == 0)
            if mapping.path == "[heap]" or arena:
                yield Claim(mapping.start, mapping.end, _ALLOCATOR if self.hooked else Owner("heap", "malloc heap"))

    def stacks(self) -> Iterator[Claim]:
        """A thread's stack is the unnamed mapping just above a small guard."""
        for below, mapping in itertools.pairwise([self.mappings[0], *self.mappings]):
            guard = (
                below.mode.startswith("---")
                and not below.path
                and below.end == mapping.start
                and below.end - below.start <= 128 * KIB
            )
            if mapping.path.startswith("[stack") or (guard and not mapping.path):
                yield Claim(mapping.start, mapping.end, _STACKS)

    def by_name(self, mapping: Mapping) -> Owner | None:
        """What a mapping is, from smaps alone."""
        name = posixpath.basename(mapping.path)
        if mapping.path.startswith(("/dev/shm", "/dev/zero", "/memfd:", "/SYSV")):
            return Owner("other", "shared memory")
        if mapping.path.startswith("/"):
            return Owner("libraries", name) if ".so" in name else Owner("other", f"mapped file {name}")
        if mapping.path.startswith("[") and not mapping.path.startswith(("[anon", "[heap", "[stack")):
            return Owner("other", "kernel pages")
        if mapping.runs and self.hooked:
            return None
        return (
            _STACKS
            if mapping.path.startswith("[stack")
            else Owner("heap", "malloc heap" if mapping.path == "[heap]" else "anonymous mappings")
        )

    def settle(self) -> None:
        self.claim(self.ranges("hooks"))
        for claim in itertools.islice(self.named_buffers(), 2000):
            self.claim([claim])
        self.claim(self.blocks())
        for claims in self.images():
            self.claim(claims)
        for ranges in (self.ranges("program"), self.allocator(), self.ranges("loader"), self.stacks()):
            self.claim(ranges)
        holding = {record.number("map") for record in self.records["small"]}
        self.claim(Claim(m.start, m.end, _ALLOCATOR) for m in self.mappings if m.start in holding)
        self.claim(Claim(m.start, m.end, owner) for m in self.mappings if (owner := self.by_name(m)))
        for mapping in self.mappings:
            if not mapping.runs and mapping.rss and (owner := self.by_name(mapping)):
                self.credit(owner, mapping.rss, mapping.anonymous, mapping.shared)
        # Small blocks come as one sum; they lie in the pages that the allocator was given above.
        small = min(sum(record.number("bytes") for record in self.records["small"]), self.totals[_ALLOCATOR][1])
        self.credit(_ALLOCATOR, -small, -small, 0)
        self.credit(_OTHER_HEAP, small, small, 0)


def _plain_name(symbol: str) -> str:
    """The last identifier of a mangled variable name."""
    name, rest = symbol, symbol.removeprefix("_Z") if symbol.startswith("_Z") else ""
    while rest := rest.lstrip("NLE"):
        digits = "".join(itertools.takewhile(str.isdecimal, rest))
        if not digits:
            break
        name, rest = rest[len(digits) :][: int(digits)], rest[len(digits) + int(digits) :]
    return name


def _short(name: str) -> str:
    """Without template arguments and parameters."""
    kept, depth = "", 0
    for character in name.replace("(anonymous namespace)::", ""):
        depth += character in "<("
        kept += character * (depth == 0)
        depth -= character in ">)"
    return kept.rpartition(" ")[2]


def _row(name: str, group: str, size: int, anonymous: int, shared: int) -> LedgerRow:
    return LedgerRow(
        name=name,
        group=group,
        bytes=size,
        anonymous_bytes=anonymous,
        file_bytes=size - anonymous,
        private_bytes=size - shared,
        shared_bytes=shared,
    )


def make_ledger(records: list[Record], subject: Subject, at_least: int = 0) -> Ledger | None:
    """None unless the snapshot is whole. A peak known to be `at_least` higher adds to `unexplained`."""
    if not records or records[-1].type != "snapshot":
        return None
    accounts = _Accounts(records, subject, records[-1].number("page") or 4096)
    mappings = accounts.mappings
    if not mappings or sum(mapping.rss for mapping in mappings) != records[-1].number("rss"):
        return None
    accounts.settle()
    merged: dict[tuple[str, str], list[int]] = defaultdict(lambda: [0, 0, 0])
    for owner, amounts in accounts.totals.items():
        merged[owner[:2]] = [a + b for a, b in zip(merged[owner[:2]], amounts, strict=True)]
    rows = [_row(name, group, *amounts) for (group, name), amounts in merged.items() if amounts[0]]
    rows.sort(key=lambda row: (GROUPS.index(row.group), -row.bytes))
    total, anonymous = max(at_least, records[-1].number("rss")), sum(mapping.anonymous for mapping in mappings)
    left = (total - sum(row.bytes for row in rows), anonymous - sum(row.anonymous_bytes for row in rows))
    return Ledger(
        total=total,
        rows=(*rows, _row("unexplained", "unexplained", *left, 0)),
        resident_by_buffer=accounts.resident_by_buffer(),
        anonymous=anonymous,
        huge=sum(mapping.huge for mapping in mappings),
        devices=tuple(
            Share(name=m.path, bytes=m.end - m.start) for m in mappings if m.device and m.path.startswith("/")
        ),
        phase=next((record.text("phase") for record in accounts.records["moment"]), None),
    )
