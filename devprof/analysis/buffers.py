"""Pairs the buffers and layers of the estimate, the debug-info string and the allocator."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from devprof.analysis.sites import Sites
from devprof.base.text import listing
from devprof.base.units import exact
from devprof.capture.hooks import Block, Capture
from devprof.capture.records import Record
from devprof.model import Buffer, Finding, Layer

T = TypeVar("T")

_PHASES = ("static", "construct", "init", "main", "run")


def _pair(
    rows: Sequence[Buffer], items: list[T], keys: Iterable[tuple[Callable[[Buffer], object], Callable[[T], object]]]
) -> tuple[dict[int, T], list[T]]:
    """Gives each item to a row, by the first kind of key under which one is free. Returns the rest too."""
    paired: dict[int, T] = {}
    for row_key, item_key in keys:
        free: dict[object, deque[int]] = defaultdict(deque)
        for index, row in enumerate(rows):
            if index not in paired:
                free[row_key(row)].append(index)
        rest = []
        for item in items:
            if free.get(key := item_key(item)):
                paired[free[key].popleft()] = item
            else:
                rest.append(item)
        items = rest
    return paired, items


def _with_announced(rows: list[Buffer], info: list[Record]) -> list[Buffer]:
    stated = [record for record in info if record.type == "buffer"]
    paired, rest = _pair(
        rows,
        stated,
        [
            (lambda row: (row.persistent, row.site, row.name), lambda r: (True, r.text("site"), r.text("name"))),
            (lambda row: (row.persistent, row.site), lambda r: (True, r.text("site"))),
            (lambda row: (row.persistent, row.name), lambda r: (True, r.text("name"))),
        ],
    )
    rows = [
        replace(row, announced_bytes=paired[i].number("bytes")) if i in paired else row for i, row in enumerate(rows)
    ]
    return rows + [
        Buffer(
            name=r.text("name"),
            kind=r.text("kind"),
            phase=r.text("phase"),
            site=r.text("site"),
            type=r.text("type"),
            announced_bytes=r.number("bytes"),
        )
        for r in rest
    ]


def _measured_blocks(capture: Capture) -> list[Block]:
    """Persistent blocks one by one, and temporaries at their largest for each site."""
    largest: dict[object, Block] = {}
    for block in capture.blocks:
        key = id(block) if block.persistent or block.named else (block.site, block.phase)
        if key not in largest or block.bytes > largest[key].bytes:
            largest[key] = block
    return list(largest.values())


def _untagged_blocks(capture: Capture, sites: Sites) -> list[Block]:
    """What the program's own code kept from set-up without the hooks' being told its name."""
    named = {block.address for block in capture.blocks if block.named}
    first_census = {r.number("at"): r for r in capture.all("untagged") if r.number("at") not in named}
    records = [record for record in first_census.values() if not sites.is_runtime(record)]
    return [
        Block(
            site.function or "unnamed",
            "scratch",
            record.text("phase"),
            site.source,
            site.bytes,
            record.number("at"),
            True,
        )
        for record, site in zip(records, sites.name(records), strict=True)
    ]


def merge_buffers(
    estimated: Sequence[Buffer], capture: Capture, info: list[Record], sites: Sites, *, is_project: bool
) -> list[Buffer]:
    rows = _with_announced(list(estimated), info)
    paired, rest = _pair(
        rows,
        _measured_blocks(capture),
        [
            (lambda row: (row.persistent, row.site, row.name), lambda b: (b.persistent, b.site, b.name)),
            (lambda row: (row.persistent, row.site), lambda b: (b.persistent, b.site or "")),
            (lambda row: row.name, lambda b: b.name),
        ],
    )
    if is_project or estimated:
        unmeasured = [
            row if index not in paired and row.persistent else replace(row, phase="") for index, row in enumerate(rows)
        ]
        by_size, unknown = _pair(
            unmeasured,
            _untagged_blocks(capture, sites),
            [
                (lambda row: (row.phase, row.estimated_bytes), lambda b: (b.phase, b.bytes)),
                (lambda row: (row.phase, row.site), lambda b: (b.phase, b.site or "")),
                (lambda row: (row.phase, row.estimated_bytes), lambda b: (b.phase, None)),
            ],
        )
        paired |= by_size
        rest += unknown if is_project else []
    for block in rest:
        paired[len(rows)] = block
        kind = block.kind if block.persistent or block.named else "temporary"
        rows.append(Buffer(name=block.name, kind=kind, phase=block.phase, site=block.site, persistent=block.persistent))
    for index, block in paired.items():
        phase = block.phase if block.named else rows[index].phase
        rows[index] = replace(rows[index], measured_bytes=block.bytes, address=block.address, phase=phase)
    return sorted(rows, key=lambda row: _PHASES.index(row.phase if row.phase in _PHASES else "main"))


def mismatch_findings(
    rows: Sequence[Buffer], unresolved: set[str], *, all_seen: bool, exhaustive: bool
) -> list[Finding]:
    """`all_seen`: a buffer that was not measured was not allocated. `exhaustive`: the estimate claims to list all."""
    wrong: list[tuple[Buffer, str]] = []
    difference = 0
    for row in rows:
        seen = row.measured_bytes if row.measured_bytes is not None or all_seen else row.announced_bytes
        if not row.persistent or row.site in unresolved or seen == row.estimated_bytes:
            continue
        if (
            row.estimated_bytes is None
            and exhaustive
            and row.kind != "named"
            and not (unresolved and row.announced_bytes is None)
        ):
            wrong.append(
                (row, f"{row.name} ({row.site or 'no source line'}) takes {exact(seen)} and is not in the estimate")
            )
        elif seen is None and all_seen and row.estimated_bytes:
            wrong.append((row, f"{row.name} is estimated at {exact(row.estimated_bytes)} and was never allocated"))
        elif seen is not None and row.estimated_bytes is not None:
            wrong.append((row, f"{row.name} is estimated at {exact(row.estimated_bytes)} and takes {exact(seen)}"))
        else:
            continue
        difference += (seen or 0) - (row.estimated_bytes or 0)
    if not wrong:
        return []
    message = f"The estimate is wrong: {listing([text for _, text in wrong], 4)}."
    names = tuple(row.name for row, _ in wrong)
    return [Finding(code="estimate-mismatch", severity="error", message=message, bytes=difference, buffers=names)]


def merge_layers(estimated: Sequence[Layer], capture: Capture, info: list[Record]) -> tuple[Layer, ...]:
    """The sizes that the target's compiler computed replace those of the estimate."""
    layers = {layer.name: layer for layer in estimated}
    for record in info:
        if record.type == "layer":
            name, reused = record.text("name"), record.text("reuses")
            known = layers.get(name) or Layer(
                name=name, type=record.text("type"), buffer=reused or record.text("owns"), reuses=bool(reused)
            )
            layers[name] = replace(known, output_bytes=record.number("bytes"))
    steps: dict[str, list[Record]] = defaultdict(list)
    for record in capture.all("step"):
        steps[record.text("layer")].append(record)
    for name, records in steps.items():
        layers[name] = replace(
            layers.get(name) or Layer(name=name),
            seconds=sum(record.number("ns") for record in records) / len(records) / 1e9,
            allocations=max(record.number("count") for record in records),
            temporary_bytes=max(record.number("extra") for record in records),
        )
    return tuple(layers.values())
