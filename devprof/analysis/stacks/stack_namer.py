"""Turns a process's stacks into frames with names, and chooses the frame that names each site."""

import functools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from devprof.analysis.stacks import frame_filter
from devprof.analysis.stacks.sites import Caller, SiteNamer
from devprof.capture.names import CodeName, is_hooks_library
from devprof.capture.profiles import ProcessStacks
from devprof.capture.records import SiteRecord
from devprof.model import Frame, Site

LEFT_OUT = Frame(function="[outer frames left out]")
# A function of at most this many bytes may be a wrapper that its name does not give away.
_THIN_BYTES = 200
_MOST_WRAPPERS_DEEP = 3
# What starts a program or a thread, in a static link.
_STARTERS = ("_start", "__libc_start", "__clone", "clone", "start_thread", "thread_start", "__libc_csu_init")


class _Step(NamedTuple):
    """A frame, with what is known of its function. `address` tells two calls on one line apart."""

    frame: Frame
    address: int
    has_name: bool = True
    is_thin: bool = False


class NamedStack(NamedTuple):
    """`frames` begin with the outermost. `site` is the index of the one that names it, and None if there are none."""

    frames: tuple[Frame, ...]
    site: int | None

    def as_site(self, size: int, blocks: int) -> Site:
        if self.site is None:
            return Site(function=None, source=None, module=None, bytes=size, blocks=blocks)
        frame = self.frames[self.site]
        return Site(function=frame.function, source=frame.source, module=frame.module, bytes=size, blocks=blocks)


def _is_devprofs(function: str | None) -> bool:
    """The calls that are written into a project's private copy."""
    return function is not None and function.startswith("devprof_")


@functools.lru_cache(maxsize=1 << 14)
def _steps_at(name: CodeName, module: str) -> list[_Step]:
    """Innermost first: the functions that were inlined there, and then the one that holds the instruction."""
    if name.in_hooks:
        return []
    if name.function is None:
        return [_Step(Frame(function=f"{module}+{name.address:#x}", module=module), name.address, has_name=False)]
    steps = [
        _Step(Frame(function=inlined.function, source=inlined.source, module=module), name.address, is_thin=True)
        for inlined in name.frames[:-1]
        if inlined.function and not _is_devprofs(inlined.function)
    ]
    source = name.frames[-1].source if name.frames else None
    is_thin = name.extent is not None and name.extent[1] - name.extent[0] <= _THIN_BYTES
    if not _is_devprofs(name.function):
        steps.append(_Step(Frame(function=name.function, source=source, module=module), name.address, True, is_thin))
    return steps


def _tail_caller(caller: Caller, inner: Caller | None) -> list[_Step]:
    """The function that `caller` called, if the frame inside it is another's: it ended by jumping on."""
    callee = caller.name.callee if caller.name else None
    if callee is None:
        return []
    inside = inner.name if inner and inner.module == caller.module else None
    if inside and (inside.function == callee.function or (inside.extent and inside.extent == callee.extent)):
        return []
    return _steps_at(callee, caller.module)[-1:]


def _is_starter(step: _Step) -> bool:
    return frame_filter.is_runtime(step.frame) or step.frame.function.startswith(_STARTERS)


def _without_starters(steps: list[_Step]) -> list[_Step]:
    """Up to `main`, or to the function of a thread. The program's entry point has no name once it is stripped."""
    outermost = len(steps)
    if outermost > 1 and not steps[-1].has_name and frame_filter.is_runtime(steps[-2].frame):
        outermost -= 1
    while outermost and _is_starter(steps[outermost - 1]):
        outermost -= 1
    return steps[:outermost] or steps


def _steps_of(callers: Sequence[Caller | None]) -> list[_Step]:
    steps: list[_Step] = []
    inner = None
    for caller in callers:
        if caller is None:
            return [*steps, _Step(LEFT_OUT, 0, has_name=False)]
        if not is_hooks_library(caller.module):
            steps += _tail_caller(caller, inner)
            steps += _steps_at(caller.name or CodeName(address=caller.offset), caller.module)
        inner = caller
    return _without_starters(steps)


class StackNamer:
    """Names the stacks of one process."""

    def __init__(self, stacks: ProcessStacks, site_namer: SiteNamer) -> None:
        self._calls, self._names, self._site_namer = stacks.table.calls, stacks.names, site_namer
        self._steps: dict[int | None, list[_Step]] = {}
        self._wrappers: set[str] = set()
        # It takes whole stacks to see who calls a function.
        sites = stacks.profile.all(SiteRecord) if stacks.profile else []
        for _ in range(_MOST_WRAPPERS_DEEP):
            self._wrappers |= self._more_wrappers(sites)

    def callers(self, stack: int | None) -> list[Caller | None]:
        """Innermost first. None stands for outer frames that were left out."""
        callers: list[Caller | None] = []
        for file, address in self._calls.get(stack or 0, ()):
            if file is None:
                callers.append(None)
            else:
                name = self._names.get(file.path, {}).get(address)
                callers.append(Caller(posixpath.basename(file.path), address, name))
        return callers

    def _steps_for(self, stack: int | None) -> list[_Step]:
        if stack not in self._steps:
            self._steps[stack] = _steps_of(self.callers(stack))
        return self._steps[stack]

    def _is_wrapper(self, step: _Step) -> bool:
        return step.frame.function in self._wrappers or frame_filter.is_wrapper_name(step.frame.function)

    def _more_wrappers(self, records: Iterable[SiteRecord]) -> set[str]:
        """Small functions that call malloc themselves, and whose blocks have another size for each of their callers."""
        sizes: dict[str, dict[int, int]] = defaultdict(dict)
        for record in records:
            steps = [
                step for step in self._steps_for(record.stack)[: 2 * _MOST_WRAPPERS_DEEP] if not self._is_wrapper(step)
            ]
            if len(steps) > 1 and steps[0].is_thin and record.blocks and not frame_filter.is_plumbing(steps[0].frame):
                sizes[steps[0].frame.function].setdefault(steps[1].address, record.bytes // record.blocks)
        return {function for function, by_caller in sizes.items() if len(set(by_caller.values())) > 1}

    def _says_something(self, step: _Step) -> bool:
        return step.frame is not LEFT_OUT and not self._is_wrapper(step) and not frame_filter.is_plumbing(step.frame)

    def _telling_step(self, steps: list[_Step]) -> int:
        """The innermost that has a name and is no plumbing; or else the best that there is."""
        choices: tuple[Callable[[_Step], bool], ...] = (
            lambda step: step.has_name and self._says_something(step),
            self._says_something,
            lambda step: step.frame is not LEFT_OUT and not frame_filter.is_runtime(step.frame),
        )
        return next((index for suits in choices for index, step in enumerate(steps) if suits(step)), 0)

    def named_by_id(self, stack: int | None) -> NamedStack:
        steps = self._steps_for(stack)
        if not steps:
            return NamedStack((), None)
        return NamedStack(tuple(step.frame for step in reversed(steps)), len(steps) - 1 - self._telling_step(steps))

    def calls_inside(self, stack: int, frames: int) -> tuple[tuple[Frame, int], ...]:
        """So many of a stack's innermost frames, each with its address."""
        steps = self._steps_for(stack)
        return tuple((step.frame, step.address) for step in steps[:frames])

    def site(self, record: SiteRecord) -> Site:
        return self.named_by_id(record.stack).as_site(record.bytes, record.blocks)

    def is_runtimes_own(self, record: SiteRecord) -> bool:
        """Whether a runtime keeps these blocks for itself, and did not allocate them at the program's request."""
        innermost = next(iter(self.callers(record.stack)), None)
        return not record.is_remainder and self._site_namer.is_runtimes_own(innermost, record)
