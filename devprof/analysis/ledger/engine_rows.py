"""Attributes the memory of a model's process to its engine's rows, such as the arena and the weights."""

import abc
from collections import Counter, defaultdict
from collections.abc import Sequence

from devprof.analysis.ledger.attribution import OTHER_HEAP
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.pages import Owner
from devprof.analysis.ledger.pins import BLOCK_OVERHEAD
from devprof.base import ranges
from devprof.capture.hooks import Capture
from devprof.capture.records import BlockRecord, PhaseRecord, SnapshotPhaseRecord
from devprof.capture.snapshot import Snapshot
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.model import RowId

# As firmware_hooks/runner has them: its functions, the innermost first, and its phases.
_BUFFERS, _STARTING, _LOADING = "allocate_inputs_and_outputs", "start_engine", "load_model"
_PLANNING, _RUNNING = "allocate_tensors", "run_inference"
_FUNCTIONS = (_BUFFERS, _STARTING, _LOADING, _PLANNING, _RUNNING)
_SET_UP_PHASES = ("start-up", "loading")
_INFERENCE_PHASES = ("first inference", "steady inference")


class EngineRows(abc.ABC):
    """The engine's row for each part of one snapshot. What the evidence does not place keeps its usual row."""

    def __init__(self, spec: EngineLedgerSpec, heap_profile: ProcessHeapProfile, snapshot: Snapshot) -> None:
        self._spec, self._heap_profile = spec, heap_profile
        self._blocks: dict[int, list[BlockRecord]] = defaultdict(list)
        for block in snapshot.all(BlockRecord):
            self._blocks[block.stack or 0].append(block)

    @abc.abstractmethod
    def _is_engines_library(self, name: str) -> bool: ...

    @abc.abstractmethod
    def _row_of_large_blocks(self, stack: int) -> RowId | None: ...

    @abc.abstractmethod
    def _small_bytes_by_row(self) -> Counter[RowId]:
        """Returns the bytes of the blocks below a page, by row."""

    @abc.abstractmethod
    def freed(self, allocator_bytes: int) -> dict[Owner, int]:
        """Returns the allocator's bytes that are not the overhead of live blocks, by when they were freed."""

    def _kept_bytes(self, allocator_bytes: int) -> int:
        """Returns the allocator's bytes that are not the overhead of live blocks, or 0 if those are not known."""
        usages = self._heap_profile.at_rss_peak.values()
        blocks = sum(usage.record.blocks for usage in usages if usage.kind == "heap")
        return max(0, allocator_bytes - BLOCK_OVERHEAD * blocks) if usages else 0

    def owner_of(self, owner: Owner) -> Owner:
        """Returns the engine's row for a usual owner, or that owner itself if it has none."""
        if owner.id is RowId.LIBRARY and self._is_engines_library(owner.subject):
            return Owner(RowId.ENGINE_CODE)
        if owner.id is RowId.MAPPED_FILE and owner.subject in self._spec.weight_files:
            return Owner(RowId.WEIGHTS_MAPPED)
        if owner.id.group == "heap" and isinstance(owner.part, int) and (row := self._row_of_large_blocks(owner.part)):
            return Owner(row)
        return owner

    def small_blocks(self) -> dict[Owner, int]:
        """Returns the bytes of the blocks below a page, by owner."""
        return {Owner(row): size for row, size in self._small_bytes_by_row().items()}

    def requested(self) -> Counter[RowId]:
        """Returns the bytes that the blocks of each row were requested with."""
        sizes = self._small_bytes_by_row()
        for stack, blocks in self._blocks.items():
            owner = self.owner_of(OTHER_HEAP._replace(part=stack))
            sizes[owner.id] += sum(block.bytes for block in blocks)
        return sizes


class RunnerRows(EngineRows):
    """The rows of an engine in devprof's runner. `zero_ranges` are the addresses that held only zeros after loading.

    The engines' libraries have no symbols. So a block is told by the runner's function in its stack, which gives its
    phase; by its size; and by whether it held only zeros after loading.
    """

    def __init__(
        self,
        spec: EngineLedgerSpec,
        heap_profile: ProcessHeapProfile,
        snapshot: Snapshot,
        capture: Capture,
        zero_ranges: Sequence[tuple[int, int]],
    ) -> None:
        super().__init__(spec, heap_profile, snapshot)
        self._zero_ranges = zero_ranges
        self._phases = {record.name: record for record in capture.all(PhaseRecord)}
        moment = snapshot.last(SnapshotPhaseRecord)
        self._phase = moment.phase if moment else None

    def _is_engines_library(self, name: str) -> bool:
        return name == self._spec.library

    def _function_of(self, stack: int) -> str | None:
        """Returns the runner's function in a stack. A worker thread's stack has none, nor has one that was cut."""
        functions = {frame.function for frame in self._heap_profile.namer.named_by_id(stack).frames}
        return next((function for function in _FUNCTIONS if function in functions), None)

    def _was_untouched_after_loading(self, stack: int) -> bool:
        """Says whether most of a stack's blocks held only zeros after loading, and so are for an inference to fill."""
        extents = [(block.address, block.address + block.bytes) for block in self._blocks[stack]]
        return 2 * ranges.length(ranges.intersection(extents, self._zero_ranges)) > ranges.length(extents)

    def _row_of_large_blocks(self, stack: int) -> RowId | None:
        function = self._function_of(stack)
        if function == _BUFFERS:
            return RowId.INPUTS_AND_OUTPUTS
        if function == _STARTING:
            return RowId.ENGINE_STATE
        if function == _RUNNING:
            return self._spec.while_running
        if function is None:
            return None
        if self._was_untouched_after_loading(stack):
            has_arena = self._spec.while_running != RowId.TENSORS
            return RowId.ARENA if has_arena else RowId.ENGINE_STATE
        return RowId.WEIGHTS_COPIED if function == _LOADING else RowId.KERNEL_SCRATCH

    def _small_bytes_by_row(self) -> Counter[RowId]:
        """Returns the bytes of the blocks below a page, by row.

        Those of stacks that are not known count as far as the phases' own figures show them to be from set-up.
        """
        by_row: Counter[RowId] = Counter()
        unattributed = from_set_up = 0
        for stack, usage in self._heap_profile.at_rss_peak.items():
            function = self._function_of(stack) if usage.kind == "heap" else None
            if function is None:
                unattributed += usage.small_bytes
            elif function == _BUFFERS:
                by_row[RowId.INPUTS_AND_OUTPUTS] += usage.small_bytes
            else:
                by_row[RowId.ENGINE_STATE] += usage.small_bytes
            if function not in (None, _RUNNING):
                from_set_up += usage.record.bytes
        if self._phase in _SET_UP_PHASES:
            by_row[RowId.ENGINE_STATE] += unattributed
        elif loading := self._phases.get("loading"):
            by_row[RowId.ENGINE_STATE] += max(0, min(unattributed, loading.live - from_set_up))
        return by_row

    def freed(self, allocator_bytes: int) -> dict[Owner, int]:
        kept = self._kept_bytes(allocator_bytes)
        later = 0
        if self._phase not in _SET_UP_PHASES:
            drops = [record.peak - record.live for name, record in self._phases.items() if name in _INFERENCE_PHASES]
            later = min(kept, max(drops, default=0))
        return {Owner(RowId.FREED_AFTER_LOADING): kept - later, Owner(RowId.FREED_DURING_INFERENCE): later}
