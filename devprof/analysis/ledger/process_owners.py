"""Gives the parts of processes' ledgers to owners in the user's words: buffers, models, imports and sites."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from devprof.analysis.ledger.accounting import Amount
from devprof.analysis.ledger.attribution import ALLOCATOR, HOOKS, OTHER_HEAP, PYTHON_ARENAS, PYTHON_OBJECTS
from devprof.analysis.ledger.drivers import driver_owner
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile, largest_sites
from devprof.analysis.ledger.pages import Owner
from devprof.analysis.ledger.pins import BLOCK_OVERHEAD, OBJECT_OVERHEAD, LiveBlocks
from devprof.analysis.ledger.processes import ProcessMemory
from devprof.analysis.ledger.ranking import MOST_OWNERS, buffer_owner, name_with_source, place_of, site_owner
from devprof.analysis.ledger.stack_usage import StackUsage
from devprof.analysis.stacks import models, python_code
from devprof.base.ranges import RangeSet
from devprof.base.units import plural
from devprof.capture.records import ImageRecord, RangeRecord
from devprof.capture.snapshot import image_name
from devprof.model import Holder, Import, LoadedModel, Result, RowId, Site

_IMPORT = "import "
_NAMED_BY_PATH = (RowId.DRIVER, RowId.MAPPED_FILE)


@dataclass
class _Held:
    """What one owner has. `lines` are those that took it, each with its bytes."""

    resident: int | None = None
    from_files: int = 0
    requested: int | None = None
    lines: Counter[str] = field(default_factory=Counter)
    processes: set[str] = field(default_factory=set)

    @property
    def line(self) -> str | None:
        return max(self.lines, key=lambda line: self.lines[line], default=None)


def _import_owner(package: str, line: str | None = None) -> Holder:
    return Holder(name=_IMPORT + package, kind="import", bytes=0, source=line)


def _model_owner(path: str, line: str | None = None) -> Holder:
    return Holder(name=path, kind="model", bytes=0, source=line)


def _import_of(stack: int, heap_profile: ProcessHeapProfile) -> Holder | None:
    calls = heap_profile.namer.python_calls.get(stack)
    if not calls or not (package := python_code.import_among(calls)):
        return None
    named = heap_profile.namer.named_by_id(stack)
    return _import_owner(package, named.as_site(0, 0).source if any(map(python_code.is_own, calls)) else None)


def _library_owners(memory: ProcessMemory) -> dict[Owner, Holder]:
    """Returns the import that each library is part of: the package that it lies in, or else the one that loaded it."""
    loaded_by = {record.start: record.stack for record in memory.snapshot.all(RangeRecord) if record.owner == "library"}
    owners = {}
    for image in memory.snapshot.all(ImageRecord):
        stack, package = loaded_by.get(image.bias), python_code.installed_package(image.path)
        owner = _import_of(stack, memory.heap_profile) if stack and memory.heap_profile else None
        if owner := owner or (_import_owner(package) if package else None):
            owners[Owner(RowId.LIBRARY, image_name(image))] = owner
    return owners


class Tally:
    """The owners of a job's resident memory, each summed over its stacks and its processes."""

    def __init__(self, result: Result, *, was_killed: bool) -> None:
        self._result, self._was_killed = result, was_killed
        self._buffers = {buffer.name: buffer for buffer in result.buffers}
        # By the owner without its figures. An import and a model are the same from any line.
        self._held: dict[Holder, _Held] = defaultdict(_Held)
        self._process: str | None = None

    def _entry(self, owner: Holder) -> _Held:
        source = None if owner.kind in ("import", "model") else owner.source
        held = self._held[replace(owner, bytes=0, requested_bytes=None, source=source)]
        if self._process and len(self._result.processes) > 1:
            held.processes.add(self._process)
        return held

    def add(self, owner: Holder, from_files: int = 0) -> None:
        held = self._entry(owner)
        held.resident = (held.resident or 0) + (owner.bytes or 0)
        held.from_files += from_files
        if owner.requested_bytes is not None:
            held.requested = (held.requested or 0) + owner.requested_bytes
        if owner.source:
            held.lines[owner.source] += owner.bytes or 0

    def _application_owner(self, stack: int, heap_profile: ProcessHeapProfile) -> Holder | None:
        """Returns the model or the import that a stack works for. A model's runner has rows of its own."""
        tie = heap_profile.profile.models.get(stack) if heap_profile.profile and not self._result.engine else None
        if tie and (path := models.model_of(named := heap_profile.namer.named_by_id(stack), tie)):
            return _model_owner(path, models.loading_line(named))
        return _import_of(stack, heap_profile)

    def _add_stacks(
        self, heap_profile: ProcessHeapProfile, parts: Mapping[Owner, Amount], rows: Counter[Owner]
    ) -> None:
        """Adds each stack that has a name, and takes its bytes off the `rows`."""

        def take(row: Owner, most: int) -> int:
            taken = max(0, min(most, left[row]))
            left[row] -= taken
            rows[row] -= taken
            return taken

        def overhead(usage: StackUsage) -> int:
            if usage.record.sampled:
                return take(PYTHON_ARENAS, OBJECT_OVERHEAD * usage.record.blocks)
            return take(ALLOCATOR, BLOCK_OVERHEAD * usage.record.blocks) if usage.kind == "heap" else 0

        left = Counter({owner: amount.total for owner, amount in parts.items() if owner.part is None})
        large = {owner.part: owner for owner in parts if isinstance(owner.part, int) and owner.id not in _NAMED_BY_PATH}
        for stack, usage in heap_profile.at_rss_peak.items():
            site = heap_profile.namer.site(usage.record)
            if not site.function:
                continue
            resident = take(PYTHON_OBJECTS if usage.record.sampled else OTHER_HEAP, usage.small_bytes)
            if part := large.get(stack):
                resident += parts[part].total
                rows[part._replace(part=None)] -= parts[part].total
            if not resident:
                continue
            if owner := self._application_owner(stack, heap_profile):
                self.add(replace(owner, bytes=resident + overhead(usage)))
            else:
                self.add(site_owner(site, resident, site.bytes, is_mapping=usage.kind == "mapping"))

    def _add_freed_by_loading(self, memory: ProcessMemory, rows: Counter[Owner]) -> None:
        """Gives each model the freed memory that its blocks pin. Loading frees no more than the model holds."""
        assert memory.heap_profile and memory.ledger
        extents = [(mapping.start, mapping.end) for mapping in memory.snapshot.mappings if mapping.anonymous]
        pinned: Counter[Holder] = Counter()
        for stack, size in (
            LiveBlocks(memory.snapshot).pinned(RangeSet(memory.ledger.unused[ALLOCATOR]), extents).items()
        ):
            if (owner := self._application_owner(stack, memory.heap_profile)) and owner.kind == "model":
                pinned[_model_owner(owner.name)] += size
        for owner, size in pinned.items():
            freed = min(size, rows[ALLOCATOR], self._entry(owner).resident or 0)
            rows[ALLOCATOR] -= freed
            self.add(replace(owner, bytes=freed))

    def _raise_to(self, sites: Iterable[Site], *, is_mapping: bool) -> None:
        """Raises the requested bytes to those of `sites`. A killed program may have grown since the snapshot."""
        loading = {
            line for owner, held in self._held.items() if owner.kind in ("import", "model") for line in held.lines
        }
        for site in largest_sites(sites, MOST_OWNERS):
            if site.function and site.source not in loading:
                held = self._entry(site_owner(site, None, 0, is_mapping=is_mapping))
                held.requested = max(held.requested or 0, site.bytes)

    def _row_owner(self, row: Owner, amount: int, memory: ProcessMemory) -> Holder:
        """Returns a row of the ledger as an owner.

        The allocator keeps what is freed, so RSS may peak after the heap has. Its row then says whose that was.
        """
        owner, heap_profile = Holder(name=row.name, kind="row", bytes=amount), memory.heap_profile
        if row != ALLOCATOR or heap_profile is None or not heap_profile.at_rss_peak:
            return owner
        still_held = sum(usage.record.bytes for usage in heap_profile.at_rss_peak.values() if usage.kind == "heap")
        for largest in heap_profile.heap_sites(1):
            if largest.function and largest.bytes - still_held > amount / 2:
                source = f"mostly freed from {name_with_source(largest.function, place_of(largest))}"
                return replace(owner, source=source)
        return owner

    def add_process(self, memory: ProcessMemory, parts: Mapping[Owner, Amount]) -> None:
        """Adds these parts of a process's ledger. Each goes to its buffer or its stack, if that has a name."""
        self._process, heap_profile = memory.name, memory.heap_profile
        rows, from_files = Counter[Owner](), Counter[Owner]()
        for owner, amount in parts.items():
            if isinstance(owner.part, str):
                self.add(buffer_owner(self._buffers[owner.part], amount.total))
            elif owner.id is RowId.DRIVER:
                site = heap_profile.namer.named_by_id(owner.part or 0).as_site(0, 0) if heap_profile else None
                self.add(driver_owner(owner.name, amount.total, site, outside_rss=False))
            elif model := self._model_that_mapped(owner, heap_profile):
                self.add(replace(model, bytes=amount.total), amount.from_files)
            elif owner != HOOKS:
                rows[owner._replace(part=None)] += amount.total
                from_files[owner._replace(part=None)] += amount.from_files
        if heap_profile:
            self._add_stacks(heap_profile, parts, rows)
            if heap_profile.profile and heap_profile.profile.models:
                self._add_freed_by_loading(memory, rows)
            if self._was_killed and not self._buffers:
                self._raise_to(heap_profile.sites_at_exit(), is_mapping=False)
                self._raise_to(heap_profile.mappings_at_exit(), is_mapping=True)
        files = _library_owners(memory)
        for row, size in rows.items():
            owner_of_row = replace(files[row], bytes=size) if row in files else self._row_owner(row, size, memory)
            self.add(owner_of_row, from_files[row])
        self._process = None

    def _model_that_mapped(self, part: Owner, heap_profile: ProcessHeapProfile | None) -> Holder | None:
        """Returns the model whose file, external weights or cache a part of the ledger is."""
        if part.id is not RowId.MAPPED_FILE or not isinstance(part.part, int) or heap_profile is None:
            return None
        owner = self._application_owner(part.part, heap_profile)
        return owner if owner and owner.kind == "model" else None

    def holders(self) -> list[Holder]:
        holders = []
        for owner, held in self._held.items():
            count = len(held.processes)
            holder = replace(
                owner,
                name=f"model {posixpath.basename(owner.name)}" if owner.kind == "model" else owner.name,
                bytes=held.resident,
                requested_bytes=held.requested,
                source=owner.source or held.line,
                process=plural(count, "process") if count > 1 else next(iter(held.processes), None),
            )
            holders.append(holder)
        return holders

    def _largest(self, kind: str) -> list[tuple[str, int, _Held]]:
        found = [(owner.name, held.resident or 0, held) for owner, held in self._held.items() if owner.kind == kind]
        return sorted((item for item in found if item[1]), key=lambda item: -item[1])

    def imports(self) -> tuple[Import, ...]:
        return tuple(
            Import(name=name.removeprefix(_IMPORT), bytes=size, file_bytes=held.from_files, source=held.line)
            for name, size, held in self._largest("import")
        )

    def models(self) -> tuple[LoadedModel, ...]:
        return tuple(
            LoadedModel(
                path=path, engine=models.engine_of(path), bytes=size, file_bytes=held.from_files, source=held.line
            )
            for path, size, held in self._largest("model")
        )
