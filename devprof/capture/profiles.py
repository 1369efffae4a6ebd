"""The profile of each process: its stacks, and what they held."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from devprof.capture.parsing import Records, parse_records
from devprof.capture.records import (
    FileRecord,
    ProfileEndRecord,
    ProfileRecord,
    Record,
    SiteRecord,
    StackRecord,
)

_CALL = re.compile(r"(\d{1,5}):([0-9a-f]{1,12})")
_FIRST_KIND_OF_MAPPING = 3
_MOST_FRAMES = 256


class Call(NamedTuple):
    """A return address, as the file itself counts addresses. With no `file` it stands for frames that were left out."""

    file: FileRecord | None
    address: int


class Profile(Records):
    """The records of one process, from its `header` on."""

    def __init__(self, header: ProfileRecord, records: Sequence[Record]) -> None:
        super().__init__(records)
        self.header = header
        self._mappings = {stack.id for stack in self.all(StackRecord) if stack.kind >= _FIRST_KIND_OF_MAPPING}
        # By the id of the stack, innermost first.
        self.calls: dict[int, tuple[Call, ...]] = {}
        files = {file.id: file for file in self.all(FileRecord)}
        for stack in self.all(StackRecord):
            own = tuple(Call(files.get(int(file)), int(address, 16)) for file, address in _CALL.findall(stack.calls))
            joined = self.calls.get(stack.joins or 0, ())
            self.calls[stack.id] = (own + joined[max(0, len(joined) - stack.shared) :])[:_MOST_FRAMES]

    def is_mapping(self, stack: int) -> bool:
        return stack in self._mappings


def sites_at(records: Records, moment: str) -> list[SiteRecord]:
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
    """By process number. The monitor writes them; a first process that could not share its own writes it itself."""
    records = [*capture.in_order, *parse_records(stacks.splitlines())]
    return {profile.header.pid: profile for profile in _whole_profiles(records)}
