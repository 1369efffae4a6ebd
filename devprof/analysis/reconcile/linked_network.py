"""The buffers of a network that an application links as a library.

The library is as it is shipped, with no calls of the hooks in it. So its buffers are known by their stacks.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.stacks.stack_namer import NamedStack
from devprof.base.units import KIB, plural
from devprof.capture.hooks import Capture
from devprof.capture.profiles import sites_at
from devprof.capture.records import FirstBlockRecord, SiteRecord
from devprof.engines.prediction import Prediction
from devprof.model import Buffer, Code, Finding, Frame

# A smaller block that set-up keeps is a buffer only if it comes from new[].
_NOTICED_FROM = KIB


class _Origin(NamedTuple):
    """The first block from one place in the code. Its `phase` is None unless that lies in the network's set-up."""

    first: FirstBlockRecord
    phase: str | None
    site: Frame | None
    # The most blocks from there that were seen alive together.
    alive: int


class LinkedBuffers(NamedTuple):
    """Unless `found`, nothing of the network was seen. If not `all_seen`, one place made blocks of several sizes."""

    rows: list[Buffer]
    found: bool
    all_seen: bool
    findings: list[Finding]


def _inside_set_up(stack: NamedStack, prediction: Prediction) -> tuple[str | None, tuple[Frame, ...]]:
    """The phase, and the frames that tell the place: who called the network's set-up does not matter."""
    for index, frame in enumerate(stack.frames):
        if phase := prediction.set_up_functions.get(frame.function):
            return phase, stack.frames[index:]
    return None, stack.frames


def _seen_alive(holdings: ProcessHeapProfile) -> list[list[SiteRecord]]:
    """At each moment of which there is a list."""
    moments = [sites_at(holdings.profile, moment) for moment in ("heap", "exit")] if holdings.profile else []
    return [*moments, [held.record for held in holdings.at_rss_peak.values()]]


class _Places:
    """The places that have allocated, in the order in which they first did."""

    def __init__(self, capture: Capture, holdings: ProcessHeapProfile, prediction: Prediction) -> None:
        self.origins: dict[object, _Origin] = {}
        self.has_mixed_sizes = False
        self._key_of_stack: dict[int | None, object] = {}
        for first in capture.all(FirstBlockRecord):
            block = SiteRecord(moment="", stack=first.stack, bytes=first.bytes, blocks=1, by_new=first.is_array)
            if not first.is_array and holdings.namer.is_runtimes_own(block):  # such as OpenMP's team of threads
                continue
            stack = holdings.namer.named_by_id(first.stack)
            phase, frames = _inside_set_up(stack, prediction)
            # Without lines, the calls in one function differ only in their addresses.
            key = self._key_of_stack[first.stack] = (holdings.namer.calls_inside(first.stack, len(frames)), first.bytes)
            site = stack.frames[stack.site] if stack.site is not None else None
            self.origins.setdefault(key, _Origin(first, phase, site, alive=0))
        for records in _seen_alive(holdings):
            self._count_alive([record for record in records if record.stack in self._key_of_stack])

    def _count_alive(self, records: list[SiteRecord]) -> None:
        alive: Counter[object] = Counter()
        for record in records:
            key = self._key_of_stack[record.stack]
            origin = self.origins[key]
            alive[key] += record.blocks
            if origin.phase and record.bytes != record.blocks * origin.first.bytes:
                self.has_mixed_sizes = True
        for key, blocks in alive.items():
            self.origins[key] = self.origins[key]._replace(alive=max(blocks, self.origins[key].alive))


def _same_line(row: Buffer, origin: _Origin) -> bool:
    source = origin.site.source if origin.site else None
    return bool(row.site and source and f"/{source}".endswith(f"/{row.site}"))


def _same_size(row: Buffer, origin: _Origin) -> bool:
    return row.estimated_bytes == origin.first.bytes


def _pairs(rows: Sequence[Buffer], origins: list[_Origin]) -> dict[int, _Origin]:
    """By the index of the row, from the surest evidence to the least. Both are in the order of allocation."""
    phases_seen = {origin.phase for origin in origins}
    matches: list[Callable[[Buffer, _Origin], bool]] = [
        lambda row, made: _same_line(row, made) and _same_size(row, made),
        lambda row, made: row.phase == made.phase and _same_size(row, made),
        lambda row, made: _same_line(row, made) and made.alive > 0,
        lambda row, made: row.phase == made.phase and made.alive > 0,
        # Static initialisers, and all of a stripped program, have no frame that says whose they are.
        lambda row, made: row.phase not in phases_seen and made.first.is_array and _same_size(row, made),
    ]
    pairs: dict[int, _Origin] = {}
    free = list(origins)
    for match in matches:
        for index, row in enumerate(rows):
            if index in pairs or not row.persistent:
                continue
            if made := next((made for made in free if match(row, made)), None):
                pairs[index] = made
                free.remove(made)
    return pairs


def _unforeseen(origin: _Origin) -> Buffer | None:
    first, site = origin.first, origin.site
    if not (origin.phase and origin.alive and site and (first.is_array or first.bytes >= _NOTICED_FROM)):
        return None
    source = site.source or site.module
    return Buffer(
        name=site.function, phase=origin.phase, site=source, measured_bytes=first.bytes, address=first.address
    )


_NONE_SEEN = (
    "None of the project's buffers was seen in the first process. Check that the program links this project's "
    "library and gets as far as initialising the network. A script that starts it must do so with exec."
)


def not_found(prediction: Prediction, why: str) -> LinkedBuffers:
    """Returns the estimated buffers alone, with the finding that the network was not found."""
    finding = Finding.of(Code.NETWORK_NOT_FOUND, why)
    return LinkedBuffers(list(prediction.buffers), found=False, all_seen=False, findings=[finding])


def linked_buffers(prediction: Prediction, capture: Capture, holdings: ProcessHeapProfile) -> LinkedBuffers:
    places, rows = _Places(capture, holdings, prediction), list(prediction.buffers)
    origins = list(places.origins.values())
    pairs = _pairs(rows, origins)
    has_frames = any(origin.phase for origin in origins)
    # By their sizes alone, a few may have matched by chance.
    if not has_frames and 2 * len(pairs) <= sum(row.persistent for row in rows):
        return not_found(prediction, _NONE_SEEN)
    for index, made in pairs.items():
        rows[index] = replace(rows[index], measured_bytes=made.first.bytes, address=made.first.address)
    rows += filter(None, (_unforeseen(made) for made in origins if made not in pairs.values()))
    findings = []
    if not has_frames:
        message = "The program has no symbols, so its blocks were matched to the project's buffers by size alone."
        findings.append(Finding.of(Code.BUFFERS_BY_SIZE, message))
    copies = min((made.alive for made in pairs.values() if made.phase and made.alive), default=1)
    if copies > 1:
        message = f"{plural(copies, 'network')} were alive at once. The buffers are those of the first."
        findings.append(Finding.of(Code.SEVERAL_NETWORKS, message))
    return LinkedBuffers(rows, found=True, all_seen=not places.has_mixed_sizes, findings=findings)
