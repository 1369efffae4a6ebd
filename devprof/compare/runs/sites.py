"""Finds the functions that hold more or less memory in one result than in another."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from devprof.model import Buffer, Change, Result, Site
from devprof.model.metrics import PEAK_HEAP
from devprof.model.stacks import combined_error

# Addresses shift from build to build, so all the code that has only an address is compared as one.
WITHOUT_SYMBOLS = "code without symbols"
_ADDRESS = re.compile(r"\+0x[0-9a-f]+$")
# The compiler's copies of a function, which come and go with its other decisions.
_CLONE = re.compile(r"( \[clone [^\]]*\]|\.(constprop|isra|part|cold|lto_priv)(\.\d+)?)+$")


class _Unlisted(NamedTuple):
    """The most bytes that the sites which were cut from a result's lists can hold: each, and all together."""

    each: int
    together: int

    def at_most(self, sites: int) -> int:
        return min(self.together, self.each * max(0, sites))


def _site_lists(result: Result) -> list[tuple[Site, ...]]:
    if result.heap is None:
        return []
    others = [process.sites for process in result.processes[1:]]
    return [sites for sites in (result.heap.sites, result.heap.mappings, *others) if sites]


def _can_be_compared(old: Result, new: Result) -> bool:
    """Says whether both results name their sites alike. One without stacks names them by the direct caller."""
    if old.stacks_file and new.stacks_file:
        return old.heap is not None and new.heap is not None
    if old.stacks_file or new.stacks_file:
        return False
    return bool(_site_lists(old) and _site_lists(new))


def _unlisted(result: Result) -> _Unlisted:
    each, together = 0, 0
    for sites in _site_lists(result):
        remainder = sum(site.bytes for site in sites if site.function is None)
        listed = [site.bytes for site in sites if site.function]
        each = max(each, min([remainder, *listed]))
        together += remainder
    return _Unlisted(each, together)


def _listed_sites(result: Result) -> list[Site]:
    return [site for sites in _site_lists(result) for site in sites if site.function]


@functools.lru_cache(maxsize=10_000)
def _from_the_end(source: str) -> tuple[str, ...]:
    return PurePosixPath(source).parts[::-1]


def _buffers_and_their_sites(result: Result) -> Iterator[tuple[Buffer, Site]]:
    """Pairs each buffer with the site on its line. One of the two may give the file with more of its folders."""
    by_line = defaultdict(list)
    for site in _listed_sites(result):
        if theirs := _from_the_end(site.source or ""):
            by_line[theirs[0]].append((theirs, site))
    for buffer in result.buffers:
        if ours := _from_the_end(buffer.site or ""):
            for theirs, site in by_line.get(ours[0], ()):
                if ours[: len(theirs)] == theirs[: len(ours)]:
                    yield buffer, site


def _sites_beside_buffers(result: Result) -> list[Site]:
    of_buffers = {site.source for _, site in _buffers_and_their_sites(result)}
    return [site for site in _listed_sites(result) if site.source not in of_buffers]


def _has_only_an_address(site: Site) -> bool:
    return _ADDRESS.search(site.function or "") is not None


def _stripped_modules(sites: Sequence[Site]) -> set[str | None]:
    named = {site.module for site in sites if not _has_only_an_address(site)}
    return {site.module for site in sites} - named


def _by_function(sites: Sequence[Site], stripped: set[str | None]) -> dict[str, list[Site]]:
    functions = defaultdict(list)
    for site in sites:
        name = _CLONE.sub("", site.function or "")
        if _has_only_an_address(site) or site.module in stripped:
            name = WITHOUT_SYMBOLS
        functions[name].append(site)
    return functions


def _line_that_grew(before: Sequence[Site], after: Sequence[Site]) -> str | None:
    """Returns the line that grew most, or else the largest. One that holds what another held has only moved."""
    unmatched = list(before)
    changed = []
    for site in sorted(after, key=lambda site: site not in before):
        twins = [other for other in unmatched if other.bytes == site.bytes]
        if twins:
            unmatched.remove(twins[0])
        else:
            changed.append(site)
    held = {site.source: site.bytes for site in unmatched}
    if grown := [site for site in changed if site.bytes > held.get(site.source, 0)]:
        return max(grown, key=lambda site: site.bytes - held.get(site.source, 0)).source
    return max(changed or after or before, key=lambda site: site.bytes).source


def _function_changes(old: Result, new: Result) -> Iterator[Change]:
    """Yields each function's change. Where a list was cut, that is only as much as is certain."""
    old_sites, new_sites = _sites_beside_buffers(old), _sites_beside_buffers(new)
    stripped = _stripped_modules(old_sites) | _stripped_modules(new_sites)
    old_functions, new_functions = _by_function(old_sites, stripped), _by_function(new_sites, stripped)
    old_unlisted, new_unlisted = _unlisted(old), _unlisted(new)
    for name in {**new_functions, **old_functions}:
        before, after = old_functions.get(name, []), new_functions.get(name, [])
        then, now = sum(site.bytes for site in before), sum(site.bytes for site in after)
        grew = now > then
        if grew:
            then = min(now, then + old_unlisted.at_most(len(after) - len(before)))
        else:
            now = min(then, now + new_unlisted.at_most(len(before) - len(after)))
        if abs(now - then) > PEAK_HEAP.noise.bytes + combined_error(site.error_bytes for site in (*before, *after)):
            source = None if name == WITHOUT_SYMBOLS else _line_that_grew(before, after)
            yield Change(scope="site", name=name, old_bytes=then, new_bytes=now, grew=grew, source=source)


def _gains_without_a_line(buffer_changes: Sequence[Change], old: Result, new: Result) -> list[int]:
    """Returns the gains of the buffers that no site's line stands for, such as those that a program names."""
    placed = {buffer.name for result in (old, new) for buffer, _ in _buffers_and_their_sites(result)}
    return [change.gain for change in buffer_changes if change.name not in placed]


def site_changes(old: Result, new: Result, buffer_changes: Sequence[Change]) -> Iterator[Change]:
    """Yields a change for each function that moved beyond the noise, unless one of `buffer_changes` says the same."""
    if not _can_be_compared(old, new):
        return
    told = _gains_without_a_line(buffer_changes, old, new)
    for change in _function_changes(old, new):
        if change.gain in told:
            told.remove(change.gain)
        else:
            yield change
