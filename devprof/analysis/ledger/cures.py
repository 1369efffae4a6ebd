"""Words the cure for each cause of memory that is freed and not given back."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from devprof.analysis.ledger.heap_profile import largest_sites
from devprof.analysis.ledger.processes import ProcessMemory
from devprof.analysis.ledger.ranking import name_with_source, place_of
from devprof.base.text import listing
from devprof.base.units import MIB, plural, size
from devprof.capture.records import ImageRecord
from devprof.capture.snapshot import image_name
from devprof.model import Code, Finding, Result, Unreturned
from devprof.model.application import Cause

_LEAST_BYTES, _LEAST_SHARE = 2 * MIB, 0.05
_GLIBC = re.compile(r"libc(\.so\.6|-2\.)")
_OTHER_ALLOCATOR = re.compile(r"lib(je|tc|mi)malloc")
_TRIM = "malloc_trim(0)"
_OF_ANY_ALLOCATOR = (
    "Allocate what lives long before what lives shortly, or do the short-lived work in a process that ends."
)
_CURES: dict[Cause, str] = {
    "thread-arena": (
        "glibc gives threads arenas of their own, and each keeps the most that it ever held. With MALLOC_ARENA_MAX=1 "
        f"in the environment they share one. {_TRIM} after the work gives back the holes in them."
    ),
    "heap-top": (
        "Once glibc has freed a large block, it keeps up to twice that size. With MALLOC_TRIM_THRESHOLD_=131072 in the "
        f"environment it does not, and {_TRIM} gives it back at once."
    ),
    "holes": (
        f"glibc gives back only what lies above all live blocks. {_TRIM} after the work gives back the holes' whole "
        "pages, and with MALLOC_MMAP_THRESHOLD_=131072 in the environment large blocks leave none."
    ),
    "python-arenas": f"Python gives an arena back only when all its objects are gone. {_OF_ANY_ALLOCATOR}",
}


def _uses_glibc(memory: ProcessMemory) -> bool:
    names = [image_name(image) for image in memory.snapshot.all(ImageRecord)]
    return any(map(_GLIBC.match, names)) and not any(map(_OTHER_ALLOCATOR.match, names))


def _what_is_kept(group: Sequence[Unreturned]) -> str:
    first, amount = group[0], size(sum(one.bytes for one in group))
    where = {
        "thread-arena": f"in {plural(len(group), 'arena')} of threads",
        "heap-top": "at the top of the heap",
        "holes": "in holes between live blocks",
        "python-arenas": "in Python's arenas",
    }[first.cause]
    pins = largest_sites((site for one in group for site in one.pinned_by), 2)
    names = [name_with_source(site.function, place_of(site)) for site in pins if site.function]
    pinned = f", pinned by what {listing(names)} allocated" if names else ""
    return f"At the {first.moment}, {amount} was freed and still resident {where}{pinned}."


def cure_findings(result: Result, processes: Mapping[int, ProcessMemory]) -> Iterator[Finding]:
    """Yields a finding for each cause that keeps a notable part of the job's memory."""
    groups: dict[Cause, list[Unreturned]] = defaultdict(list)
    for one in result.unreturned:
        groups[one.cause].append(one)
    least = max(_LEAST_BYTES, _LEAST_SHARE * ((result.job and result.job.rss_bytes) or 0))
    for cause, group in groups.items():
        kept = sum(one.bytes for one in group)
        if cause not in _CURES or kept < least:
            continue
        cure = _OF_ANY_ALLOCATOR
        if cause == "python-arenas":
            cure = _CURES[cause]
        elif _uses_glibc(processes[group[0].pid]):
            cure = f"{_CURES[cause]} devprof shrink tries the settings."
        yield Finding.of(Code.NOT_GIVEN_BACK, f"{_what_is_kept(group)} {cure}", bytes=kept)
