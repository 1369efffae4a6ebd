"""Turns a process's stacks into frames with names, and chooses the frame that names each site."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from devprof.analysis.stacks import frame_filter, python_code
from devprof.analysis.stacks.sites import Caller, SiteNamer
from devprof.capture.names import CodeName, is_hooks_library
from devprof.capture.profiles import Call, ProcessStacks, PythonCall
from devprof.capture.records import SiteRecord
from devprof.model import Frame, Site

LEFT_OUT = Frame(function="[outer frames left out]")
# A function of at most this many bytes may be a wrapper that its name does not give away.
_SMALL_FUNCTION_BYTES = 200
_MOST_WRAPPERS_DEEP = 3
# What starts a program or a thread, in a static link.
_START_ROUTINES = ("_start", "__libc_start", "__clone", "clone", "start_thread", "thread_start", "__libc_csu_init")


class _FrameInfo(NamedTuple):
    """A frame, with what is known of its function. `address` tells two calls on one line apart."""

    frame: Frame
    address: int
    has_name: bool = True
    is_small: bool = False
    names_site: bool = False


class NamedStack(NamedTuple):
    """A call stack whose frames have names, the outermost first.

    `site` is the index of the frame that names it, and None if there are no frames. `device` is what it mapped.
    """

    frames: tuple[Frame, ...]
    site: int | None
    device: str | None = None

    def as_site(self, size: int, blocks: int, error: int = 0) -> Site:
        frame = None if self.site is None else self.frames[self.site]
        return Site(
            function=frame and frame.function,
            source=frame and frame.source,
            module=frame and frame.module,
            bytes=size,
            blocks=blocks,
            device=self.device,
            error_bytes=error,
        )


def _is_instrumentation(function: str | None) -> bool:
    """Says whether a function is one of those that devprof writes into a project's private copy."""
    return function is not None and function.startswith("devprof_")


@functools.lru_cache(maxsize=1 << 14)
def _frames_at(name: CodeName, module: str) -> list[_FrameInfo]:
    """Returns the frames at one instruction: the functions that were inlined there, innermost first, then its own."""
    if name.in_hooks:
        return []
    if name.function is None:
        return [_FrameInfo(Frame(function=f"{module}+{name.address:#x}", module=module), name.address, has_name=False)]
    infos = [
        _FrameInfo(Frame(function=inlined.function, source=inlined.source, module=module), name.address, is_small=True)
        for inlined in name.frames[:-1]
        if inlined.function and not _is_instrumentation(inlined.function)
    ]
    source = name.frames[-1].source if name.frames else None
    is_small = name.extent is not None and name.extent[1] - name.extent[0] <= _SMALL_FUNCTION_BYTES
    if not _is_instrumentation(name.function):
        frame = Frame(function=name.function, source=source, module=module)
        infos.append(_FrameInfo(frame, name.address, is_small=is_small))
    return infos


def _tail_calling_frame(caller: Caller, inner: Caller | None) -> list[_FrameInfo]:
    """Returns the frame that a tail call removed: the function that `caller` called, if `inner` is in another."""
    callee = caller.name.callee if caller.name else None
    if callee is None:
        return []
    inside = inner.name if inner and inner.module == caller.module else None
    if inside and (inside.function == callee.function or (inside.extent and inside.extent == callee.extent)):
        return []
    return _frames_at(callee, caller.module)[-1:]


def _is_start_routine(info: _FrameInfo) -> bool:
    return frame_filter.is_runtime(info.frame) or info.frame.function.startswith(_START_ROUTINES)


def _without_start_routines(infos: list[_FrameInfo]) -> list[_FrameInfo]:
    """Drops the frames outside `main`, or outside the function of a thread.

    The program's entry point has no name once it is stripped.
    """
    outermost = len(infos)
    if outermost > 1 and not infos[-1].has_name and frame_filter.is_runtime(infos[-2].frame):
        outermost -= 1
    while outermost and _is_start_routine(infos[outermost - 1]):
        outermost -= 1
    return infos[:outermost] or infos


def _frames_of(callers: Sequence[Caller | None]) -> list[_FrameInfo]:
    """Returns the frames of a stack, innermost first, without the hooks' own."""
    infos: list[_FrameInfo] = []
    inner = None
    for caller in callers:
        if caller is None:
            return [*infos, _FrameInfo(LEFT_OUT, 0, has_name=False)]
        if not is_hooks_library(caller.module):
            infos += _tail_calling_frame(caller, inner)
            infos += _frames_at(caller.name or CodeName(address=caller.offset), caller.module)
        inner = caller
    return _without_start_routines(infos)


class StackNamer:
    """Names the stacks of one process. `devices` has the device of each that mapped one, by its id.

    Python's files are named from the `script_folder` on.
    """

    def __init__(self, stacks: ProcessStacks, site_namer: SiteNamer, script_folder: str = "") -> None:
        self.python_calls, self._script_folder = stacks.table.python_calls, script_folder
        self._calls, self._names, self._site_namer = stacks.table.calls, stacks.names, site_namer
        self.devices = stacks.profile.devices if stacks.profile else {}
        # Most calls are in many stacks, and several steps of the analysis ask for each stack.
        self._caller = functools.cache(self._find_caller)
        self._frames = functools.cache(self._find_frames)
        self.named_by_id = functools.cache(self._name_stack)
        self._wrappers: set[str] = set()
        # It takes whole stacks to see who calls a function.
        sites = stacks.profile.all(SiteRecord) if stacks.profile else []
        for _ in range(_MOST_WRAPPERS_DEEP):
            if not (more := self._more_wrappers(sites)):
                break
            self._wrappers |= more

    def _find_caller(self, call: Call) -> Caller | None:
        file, address = call
        if file is None:
            return None
        return Caller(posixpath.basename(file.path), address, self._names.get(file.path, {}).get(address))

    def callers(self, stack: int | None) -> list[Caller | None]:
        """Returns the calls of a stack, innermost first. None stands for outer frames that were left out."""
        return list(map(self._caller, self._calls.get(stack or 0, ())))

    def _with_python_frames(self, native: list[_FrameInfo], calls: Sequence[PythonCall]) -> list[_FrameInfo]:
        calls = python_code.without_comprehensions(calls)
        site = python_code.site_among(calls)
        python = [
            _FrameInfo(python_code.frame_of(call, self._script_folder), call.line, names_site=index == site)
            for index, call in enumerate(calls)
        ]
        is_cut = bool(native) and native[-1].frame is LEFT_OUT
        return [*native[:-1], *python, native[-1]] if is_cut else [*native, *python]

    def _find_frames(self, stack: int | None) -> list[_FrameInfo]:
        infos = _frames_of(self.callers(stack))
        calls = self.python_calls.get(stack or 0)
        return self._with_python_frames(infos, calls) if calls else infos

    def _is_wrapper(self, info: _FrameInfo) -> bool:
        return info.frame.function in self._wrappers or frame_filter.is_wrapper_name(info.frame.function)

    def _more_wrappers(self, records: Iterable[SiteRecord]) -> set[str]:
        """Finds wrappers by their behaviour: small functions whose blocks have another size for each caller."""
        sizes: dict[str, dict[int, int]] = defaultdict(dict)
        for record in records:
            infos = [
                info for info in self._frames(record.stack)[: 2 * _MOST_WRAPPERS_DEEP] if not self._is_wrapper(info)
            ]
            if len(infos) > 1 and infos[0].is_small and record.blocks and not frame_filter.is_skipped(infos[0].frame):
                sizes[infos[0].frame.function].setdefault(infos[1].address, record.bytes // record.blocks)
        return {function for function, by_caller in sizes.items() if len(set(by_caller.values())) > 1}

    def _is_informative(self, info: _FrameInfo) -> bool:
        return info.frame is not LEFT_OUT and not self._is_wrapper(info) and not frame_filter.is_skipped(info.frame)

    def _site_frame(self, infos: list[_FrameInfo]) -> int:
        """Returns the index of the innermost frame that has a name and is not skipped, or else of the next best."""
        choices: tuple[Callable[[_FrameInfo], bool], ...] = (
            lambda info: info.names_site,
            lambda info: info.has_name and self._is_informative(info),
            self._is_informative,
            lambda info: info.frame is not LEFT_OUT and not frame_filter.is_runtime(info.frame),
        )
        return next((index for qualifies in choices for index, info in enumerate(infos) if qualifies(info)), 0)

    def _name_stack(self, stack: int | None) -> NamedStack:
        """Returns the named frames of a stack. One that is not in the table has none."""
        infos = self._frames(stack)
        if not infos:
            return NamedStack((), None)
        frames = tuple(info.frame for info in reversed(infos))
        return NamedStack(frames, len(infos) - 1 - self._site_frame(infos), self.devices.get(stack or 0))

    def innermost_calls(self, stack: int, frames: int) -> tuple[tuple[Frame, int], ...]:
        """Returns so many of a stack's innermost frames, each with its address."""
        infos = self._frames(stack)
        return tuple((info.frame, info.address) for info in infos[:frames])

    def site(self, record: SiteRecord) -> Site:
        return self.named_by_id(record.stack).as_site(record.bytes, record.blocks, record.error)

    def is_called_by_runtime(self, stack: int) -> bool:
        """Says whether a stack's innermost frame lies in a library of the C, C++ or OpenMP runtime."""
        return any(frame_filter.is_runtime(info.frame) for info in self._frames(stack)[:1])

    def is_runtime_internal(self, record: SiteRecord) -> bool:
        """Says whether a runtime keeps these blocks for itself, and did not allocate them for the program."""
        innermost = next(map(self._caller, self._calls.get(record.stack or 0, ())), None)
        return not record.is_remainder and self._site_namer.is_runtime_internal(innermost, record)
