"""Reads the heap profile of each process: its call stacks, and what they held."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from devprof.capture.names import CodeName
from devprof.capture.parsing import Records, parse_records
from devprof.capture.records import (
    DeviceRecord,
    FileRecord,
    ProfileEndRecord,
    ProfileRecord,
    Record,
    SiteRecord,
    StackRecord,
)

_CALL = re.compile(r"(\d{1,5}):([0-9a-f]{1,12})")
_MOST_FRAMES = 256


class Call(NamedTuple):
    """A return address, in the address space of its ELF file.

    With no `file`, it stands for frames that were left out.
    """

    file: FileRecord | None
    address: int


class StackTable(Records):
    """The sites of one process, and the `calls` of each of their stacks, by its id and innermost first."""

    def __init__(self, records: Iterable[Record], calls: Mapping[int, tuple[Call, ...]]) -> None:
        super().__init__(records)
        self.calls = calls


def _calls_by_stack(records: Sequence[Record]) -> dict[int, tuple[Call, ...]]:
    files = {record.id: record for record in records if isinstance(record, FileRecord)}
    calls: dict[int, tuple[Call, ...]] = {}
    for stack in (record for record in records if isinstance(record, StackRecord)):
        own = tuple(Call(files.get(int(file)), int(address, 16)) for file, address in _CALL.findall(stack.calls))
        joined = calls.get(stack.joins or 0, ())
        calls[stack.id] = (own + joined[max(0, len(joined) - stack.shared) :])[:_MOST_FRAMES]
    return calls


class Profile(StackTable):
    """The table of a process whose whole call stacks were recorded. Its `header` has the process's totals.

    `devices` has the device of each stack that mapped one, by the stack's id.
    """

    def __init__(self, header: ProfileRecord, records: Sequence[Record]) -> None:
        super().__init__(records, _calls_by_stack(records))
        self.header = header
        paths = {device.id: device.path for device in self.all(DeviceRecord)}
        self.devices = {
            stack.id: paths.get(stack.device, "other devices")
            for stack in self.all(StackRecord)
            if stack.device is not None
        }


class ProcessStacks(NamedTuple):
    """The stacks of one process, and the names of their calls, by the file's path and the call's address."""

    table: StackTable
    names: Mapping[str, Mapping[int, CodeName]]

    @property
    def profile(self) -> Profile | None:
        """The table, if it has whole call stacks."""
        return self.table if isinstance(self.table, Profile) else None


def sites_at(records: Records, moment: str) -> list[SiteRecord]:
    """Returns the sites of one moment, such as `heap`, `peak` or `exit`."""
    return [record for record in records.all(SiteRecord) if record.moment == moment]


def _whole_profiles(records: Iterable[Record]) -> Iterator[Profile]:
    header, body = None, list[Record]()
    for record in records:
        if isinstance(record, ProfileRecord):
            header, body = record, []
        elif isinstance(record, ProfileEndRecord) and header:
            yield Profile(header, body)
            header, body = None, []
        else:
            body.append(record)


def read_profiles(stacks: str, capture: Records) -> dict[int, Profile]:
    """Returns each whole profile, by pid.

    The monitor writes them to `stacks`. A first process that could not share its profile writes it to `capture` itself.
    """
    records = [*capture.in_order, *parse_records(stacks.splitlines())]
    return {profile.header.pid: profile for profile in _whole_profiles(records)}
