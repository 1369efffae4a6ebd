"""Finds the buffers of a network that an application links as a library.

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
_LEAST_BUFFER_BYTES = KIB


class _CallSite(NamedTuple):
    """A place in the code that allocates, with its first block. `phase` is None outside the network's set-up."""

    first: FirstBlockRecord
    phase: str | None
    site: Frame | None
    # The most blocks from there that were seen alive together.
    alive: int


class LinkedBuffers(NamedTuple):
    """The buffers of a linked network, estimated and measured.

    Unless `found`, nothing of the network was seen. Unless `all_seen`, some may have been missed, as when one place
    made blocks of several sizes.
    """

    rows: list[Buffer]
    found: bool
    all_seen: bool
    findings: list[Finding]


def _inside_set_up(stack: NamedStack, prediction: Prediction) -> tuple[str | None, tuple[Frame, ...]]:
    """Returns a stack's phase of set-up, and its frames from that function on, since its callers do not matter."""
    for index, frame in enumerate(stack.frames):
        if phase := prediction.set_up_functions.get(frame.function):
            return phase, stack.frames[index:]
    return None, stack.frames


def _live_sites(heap_profile: ProcessHeapProfile) -> list[list[SiteRecord]]:
    """Returns the live sites at each moment of which there is a list."""
    moments = [sites_at(heap_profile.profile, moment) for moment in ("heap", "exit")] if heap_profile.profile else []
    return [*moments, [usage.record for usage in heap_profile.at_rss_peak.values()]]


class _CallSites:
    """The places that have allocated, in the order in which they first did."""

    def __init__(self, capture: Capture, heap_profile: ProcessHeapProfile, prediction: Prediction) -> None:
        self.call_sites: dict[object, _CallSite] = {}
        self.has_mixed_sizes = False
        self._key_of_stack: dict[int | None, object] = {}
        for first in capture.all(FirstBlockRecord):
            block = SiteRecord(moment="", stack=first.stack, bytes=first.bytes, blocks=1, by_new=first.is_array)
            if not first.is_array and heap_profile.namer.is_runtime_internal(block):  # such as OpenMP's team of threads
                continue
            stack = heap_profile.namer.named_by_id(first.stack)
            phase, frames = _inside_set_up(stack, prediction)
            # Without lines, the calls in one function differ only in their addresses.
            calls = heap_profile.namer.innermost_calls(first.stack, len(frames))
            key = self._key_of_stack[first.stack] = (calls, first.bytes)
            site = stack.frames[stack.site] if stack.site is not None else None
            self.call_sites.setdefault(key, _CallSite(first, phase, site, alive=0))
        for records in _live_sites(heap_profile):
            self._count_alive([record for record in records if record.stack in self._key_of_stack])

    def _count_alive(self, records: list[SiteRecord]) -> None:
        alive: Counter[object] = Counter()
        for record in records:
            key = self._key_of_stack[record.stack]
            call_site = self.call_sites[key]
            alive[key] += record.blocks
            if call_site.phase and record.bytes != record.blocks * call_site.first.bytes:
                self.has_mixed_sizes = True
        for key, blocks in alive.items():
            self.call_sites[key] = self.call_sites[key]._replace(alive=max(blocks, self.call_sites[key].alive))


def _same_line(row: Buffer, call_site: _CallSite) -> bool:
    source = call_site.site.source if call_site.site else None
    return bool(row.site and source and f"/{source}".endswith(f"/{row.site}"))


def _same_size(row: Buffer, call_site: _CallSite) -> bool:
    return row.estimated_bytes == call_site.first.bytes


def _pairs(rows: Sequence[Buffer], call_sites: list[_CallSite]) -> dict[int, _CallSite]:
    """Returns the call site of each buffer, by the index of its row.

    The surest evidence is tried first. Both lists are in the order of allocation.
    """
    phases_seen = {call_site.phase for call_site in call_sites}
    matches: list[Callable[[Buffer, _CallSite], bool]] = [
        lambda row, call_site: _same_line(row, call_site) and _same_size(row, call_site),
        lambda row, call_site: row.phase == call_site.phase and _same_size(row, call_site),
        lambda row, call_site: _same_line(row, call_site) and call_site.alive > 0,
        lambda row, call_site: row.phase == call_site.phase and call_site.alive > 0,
        # Static initialisers, and all of a stripped program, have no frame that says whose they are.
        lambda row, call_site: row.phase not in phases_seen and call_site.first.is_array and _same_size(row, call_site),
    ]
    pairs: dict[int, _CallSite] = {}
    free = list(call_sites)
    for match in matches:
        for index, row in enumerate(rows):
            if index in pairs or not row.persistent:
                continue
            if call_site := next((call_site for call_site in free if match(row, call_site)), None):
                pairs[index] = call_site
                free.remove(call_site)
    return pairs


def _unestimated_buffer(call_site: _CallSite) -> Buffer | None:
    """Returns a buffer for a call site in set-up that the estimate lacks, if it kept an array or a large block."""
    first, site = call_site.first, call_site.site
    if not (call_site.phase and call_site.alive and site and (first.is_array or first.bytes >= _LEAST_BUFFER_BYTES)):
        return None
    source = site.source or site.module
    return Buffer(
        name=site.function, phase=call_site.phase, site=source, measured_bytes=first.bytes, address=first.address
    )


_NONE_SEEN = (
    "None of the project's buffers was seen in the first process. Check that the program links this project's "
    "library and gets as far as initialising the network. A script that starts it must do so with exec."
)


def not_found(prediction: Prediction, why: str) -> LinkedBuffers:
    """Returns the estimated buffers alone, with the finding that the network was not found."""
    finding = Finding.of(Code.NETWORK_NOT_FOUND, why)
    return LinkedBuffers(list(prediction.buffers), found=False, all_seen=False, findings=[finding])


def linked_buffers(prediction: Prediction, capture: Capture, heap_profile: ProcessHeapProfile) -> LinkedBuffers:
    """Matches the project's estimated buffers to the blocks that the application allocated."""
    allocated, rows = _CallSites(capture, heap_profile, prediction), list(prediction.buffers)
    call_sites = list(allocated.call_sites.values())
    pairs = _pairs(rows, call_sites)
    has_frames = any(call_site.phase for call_site in call_sites)
    # By their sizes alone, a few may have matched by chance.
    if not has_frames and 2 * len(pairs) <= sum(row.persistent for row in rows):
        return not_found(prediction, _NONE_SEEN)
    for index, call_site in pairs.items():
        rows[index] = replace(rows[index], measured_bytes=call_site.first.bytes, address=call_site.first.address)
    rows += filter(
        None, (_unestimated_buffer(call_site) for call_site in call_sites if call_site not in pairs.values())
    )
    findings = []
    if not has_frames:
        message = "The program has no symbols, so its blocks were matched to the project's buffers by size alone."
        findings.append(Finding.of(Code.BUFFERS_BY_SIZE, message))
    copies = min((call_site.alive for call_site in pairs.values() if call_site.phase and call_site.alive), default=1)
    if copies > 1:
        message = f"{plural(copies, 'network')} were alive at once. The buffers are those of the first."
        findings.append(Finding.of(Code.SEVERAL_NETWORKS, message))
    return LinkedBuffers(rows, found=True, all_seen=not allocated.has_mixed_sizes, findings=findings)
