"""Converts the evidence of earlier releases to today's form. No other code knows how old an execution is.

The hooks of the first release write no profile, and `devprof build` linked them into programs that are
still measured. Their `site` records give a `caller` in place of a `stack`: the return address of the call of malloc,
or 0 for the rest of a list that was cut. In a leak test it may instead be the number of a stack, whose return
addresses are in `frame` records, innermost first.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from devprof.capture.metadata import JobMetadata
from devprof.capture.names import Names, calling_instruction
from devprof.capture.parsing import Records
from devprof.capture.profiles import Call, ProcessStacks, StackTable, sites_at
from devprof.capture.records import MARK, CodeRecord, FileRecord, Record, SiteRecord, UnknownRecord
from devprof.model.rows import BY_LABEL

_CALLER = re.compile(r" caller=(0x[0-9a-f]{1,16}) ")
_FRAME = re.compile(rf"{MARK}frame stack=(\d{{1,20}}) caller=(0x[0-9a-f]{{1,16}}) ")


def metadata_to_format_2(metadata: JobMetadata) -> JobMetadata:
    """Migrates a job's metadata from format 1 to 2, in which the parts of an estimate have ids."""
    if metadata.prediction is None:
        return metadata
    estimate = metadata.prediction.estimate
    parts = tuple(replace(part, id=BY_LABEL.get(part.name)) for part in estimate.rss_parts)
    return replace(metadata, prediction=replace(metadata.prediction, estimate=replace(estimate, rss_parts=parts)))


def _converted(record: Record) -> SiteRecord | None:
    """Returns a site that gives a `caller` with that as the id of its stack, and None for any other record."""
    if isinstance(record, SiteRecord) and (caller := _CALLER.search(record.line)):
        return replace(record, stack=int(caller[1], 16))
    return None


def with_stack_ids(records: Iterable[Record]) -> list[Record]:
    """Returns the records, with each site's `caller` as the id of its stack."""
    return [_converted(record) or record for record in records]


def _sites_with_callers(sites: Iterable[SiteRecord]) -> list[SiteRecord]:
    return list(filter(None, map(_converted, sites)))


def return_addresses(records: Records) -> dict[int, list[int]]:
    """Returns the return addresses of each stack that a site gives as a `caller`, innermost first."""
    frames: dict[int, list[int]] = defaultdict(list)
    for record in records.all(UnknownRecord):
        if frame := _FRAME.match(record.line):
            frames[int(frame[1])].append(int(frame[2], 16))
    stacks = [site.stack for site in _sites_with_callers(records.all(SiteRecord)) if site.stack]
    return {stack: frames.get(stack, [stack]) for stack in stacks}


def _calls(addresses: Iterable[int], code: Sequence[CodeRecord]) -> tuple[Call, ...]:
    places = filter(None, (calling_instruction(address, code) for address in addresses))
    return tuple(Call(FileRecord(id=0, build_id="", path=place.path), place.offset) for place in places)


def stacks_from_callers(capture: Records, snapshot: Records, code: Sequence[CodeRecord], names: Names) -> ProcessStacks:
    """Returns the stacks of a process whose hooks wrote callers. The table is empty for any other process.

    Those hooks list the sites at the peak of RSS only, which stand in for the sites at the heap's own peak.
    """
    at_peak = [replace(site, moment="heap") for site in sites_at(snapshot, "peak")]
    sites = _sites_with_callers([*at_peak, *capture.all(SiteRecord)])
    addresses = return_addresses(Records([*sites, *capture.all(UnknownRecord)]))
    calls = {stack: _calls(its_addresses, code) for stack, its_addresses in addresses.items()}
    return ProcessStacks(StackTable(sites, calls), names.code)
