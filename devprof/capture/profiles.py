"""Reads the heap profile of each process: its call stacks, and what they held."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from devprof.capture.names import CodeName, is_python_interpreter, is_runtime_library
from devprof.capture.parsing import Records, parse_stream
from devprof.capture.records import (
    DeviceRecord,
    FileRecord,
    NameRecord,
    ProfileEndRecord,
    ProfileRecord,
    Record,
    SiteRecord,
    StackRecord,
)

_CALL = re.compile(r"(\d{1,5}):([0-9a-f]{1,12})")
_MOST_FRAMES = 512
# A frame with one of these in place of a file has a name's id as its address, and below that a number.
_PYTHON_FRAME, _MODEL_FRAME, _NUMBER_BITS = 65534, 65533, 24


class Call(NamedTuple):
    """A return address, in the address space of its ELF file.

    With no `file`, it stands for frames that were left out.
    """

    file: FileRecord | None
    address: int


class PythonCall(NamedTuple):
    """A line of a Python function. With no `file`, it is the import of the module that `name` gives."""

    name: str
    file: str | None
    line: int


# What the interpreter allocates for itself while it runs no Python code, as when it starts.
INTERPRETER = PythonCall("the Python interpreter", "<>", 0)


class ModelTie(NamedTuple):
    """The model that a thread worked for when it allocated. With `is_file`, the block has the size of its file."""

    path: str
    is_file: bool


class StackTable(Records):
    """The sites of one process, and the frames of each of their stacks, by its id and innermost first.

    A stack's `python_calls` lie outside its `calls`.
    """

    def __init__(self, records: Iterable[Record], calls: Mapping[int, tuple[Call, ...]]) -> None:
        super().__init__(records)
        self.calls = calls
        self.python_calls: dict[int, tuple[PythonCall, ...]] = {}
        self.models: dict[int, ModelTie] = {}


def _frames_by_stack(records: Records) -> dict[int, tuple[Call | PythonCall | ModelTie, ...]]:
    files = {record.id: record for record in records.all(FileRecord)}
    names = {record.id: record for record in records.all(NameRecord)}

    @functools.cache
    def frame(written: tuple[str, str]) -> Call | PythonCall | ModelTie:
        file, address = int(written[0]), int(written[1], 16)
        name, number = names.get(address >> _NUMBER_BITS), address % (1 << _NUMBER_BITS)
        if file == _PYTHON_FRAME and name:
            return PythonCall(name.text, name.file, number)
        if file == _MODEL_FRAME and name:
            return ModelTie(name.text, is_file=bool(number))
        return Call(files.get(file), address)

    frames: dict[int, tuple[Call | PythonCall | ModelTie, ...]] = {}
    for stack in records.all(StackRecord):
        own = tuple(map(frame, _CALL.findall(stack.calls)))
        joined = frames.get(stack.joins or 0, ())
        frames[stack.id] = (own + joined[max(0, len(joined) - stack.shared) :])[:_MOST_FRAMES]
    return frames


def _is_the_interpreters(calls: Iterable[Call]) -> bool:
    paths = (call.file.path for call in calls if call.file)
    return is_python_interpreter(next((path for path in paths if not is_runtime_library(path)), ""))


class Profile(StackTable):
    """The table of a process whose whole call stacks were recorded. Its `header` has the process's totals.

    `devices` has the device of each stack that mapped one, by the stack's id.
    """

    def __init__(self, header: ProfileRecord, records: Sequence[Record]) -> None:
        calls: dict[int, tuple[Call, ...]] = {}
        super().__init__(records, calls)
        self.header = header
        for number, frames in _frames_by_stack(self).items():
            calls[number] = tuple(frame for frame in frames if isinstance(frame, Call))
            if len(calls[number]) < len(frames):
                self.python_calls[number] = tuple(frame for frame in frames if isinstance(frame, PythonCall))
            if header.has_python and not self.python_calls.get(number) and _is_the_interpreters(calls[number]):
                calls[number], self.python_calls[number] = (), (INTERPRETER,)
            if frames and isinstance(frames[0], ModelTie):
                self.models[number] = frames[0]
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


@functools.lru_cache(maxsize=1)
def _profiles_in(stacks: str) -> tuple[Profile, ...]:
    """Returns the profiles of a stream, which is read once to look up its names and then to analyse it."""
    return tuple(_whole_profiles(parse_stream(stacks)))


def read_profiles(stacks: str, capture: Records) -> dict[int, Profile]:
    """Returns each whole profile, by pid.

    The monitor writes them to `stacks`. A first process that could not share its profile writes it to `capture` itself.
    """
    return {profile.header.pid: profile for profile in (*_whole_profiles(capture.in_order), *_profiles_in(stacks))}
