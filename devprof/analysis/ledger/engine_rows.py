"""Puts the ledger of a model's runner in its engine's words.

The engines' libraries have no symbols. So a block is told by the runner's function in its stack, which gives its
phase; by its size; and by whether it was still blank after loading.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

from devprof.analysis.ledger.attribution import OTHER_HEAP
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.pages import Owner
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
# What glibc adds to a block, on average.
_BLOCK_OVERHEAD = 16


def _row_id(stored: str) -> RowId:
    return next(row for row in RowId if stored in (row, row.label))


class EngineRows:
    """The engine's row for each part of one snapshot. What the evidence does not place keeps its usual row."""

    def __init__(
        self,
        words: EngineLedgerSpec,
        holdings: ProcessHeapProfile,
        snapshot: Snapshot,
        capture: Capture,
        blank: Sequence[tuple[int, int]],
    ) -> None:
        self._terms, self._holdings, self._blank = words, holdings, blank
        self._while_running = _row_id(words.while_running)
        self._phases = {record.name: record for record in capture.all(PhaseRecord)}
        moment = snapshot.last(SnapshotPhaseRecord)
        self._phase = moment.phase if moment else None
        self._blocks: dict[int, list[BlockRecord]] = defaultdict(list)
        for block in snapshot.all(BlockRecord):
            self._blocks[block.stack or 0].append(block)

    def _function_of(self, stack: int) -> str | None:
        """None for a worker thread's stack, and for one that was cut short or left out."""
        functions = {frame.function for frame in self._holdings.namer.named_by_id(stack).frames}
        return next((function for function in _FUNCTIONS if function in functions), None)

    def _waited_for_an_inference(self, stack: int) -> bool:
        extents = [(block.address, block.address + block.bytes) for block in self._blocks[stack]]
        return 2 * ranges.length(ranges.intersection(extents, self._blank)) > ranges.length(extents)

    def _row_of_large_blocks(self, stack: int) -> RowId | None:
        function = self._function_of(stack)
        if function == _BUFFERS:
            return RowId.INPUTS_AND_OUTPUTS
        if function == _STARTING:
            return RowId.ENGINE_STATE
        if function == _RUNNING:
            return self._while_running
        if function is None:
            return None
        if self._waited_for_an_inference(stack):
            has_arena = self._while_running != RowId.TENSORS
            return RowId.ARENA if has_arena else RowId.ENGINE_STATE
        return RowId.WEIGHTS_COPIED if function == _LOADING else RowId.KERNEL_SCRATCH

    def owner_of(self, owner: Owner) -> Owner:
        if owner.id is RowId.LIBRARY and owner.subject == self._terms.library:
            return Owner(RowId.ENGINE_CODE)
        if owner.id is RowId.MAPPED_FILE and owner.subject in self._terms.weight_files:
            return Owner(RowId.WEIGHTS_MAPPED)
        if owner.id.group == "heap" and isinstance(owner.part, int) and (row := self._row_of_large_blocks(owner.part)):
            return Owner(row)
        return owner

    def _small_bytes_by_row(self) -> Counter[RowId]:
        """Those of stacks that are not known count as far as the phases' own figures show them to be from set-up."""
        placed: Counter[RowId] = Counter()
        unplaced = from_set_up = 0
        for stack, held in self._holdings.at_rss_peak.items():
            function = self._function_of(stack) if held.kind == "heap" else None
            if function is None:
                unplaced += held.small_bytes
            elif function == _BUFFERS:
                placed[RowId.INPUTS_AND_OUTPUTS] += held.small_bytes
            else:
                placed[RowId.ENGINE_STATE] += held.small_bytes
            if function not in (None, _RUNNING):
                from_set_up += held.record.bytes
        if self._phase in _SET_UP_PHASES:
            placed[RowId.ENGINE_STATE] += unplaced
        elif loading := self._phases.get("loading"):
            placed[RowId.ENGINE_STATE] += max(0, min(unplaced, loading.live - from_set_up))
        return placed

    def small_blocks(self) -> dict[Owner, int]:
        """How much of the blocks below a page goes to each row."""
        return {Owner(row): size for row, size in self._small_bytes_by_row().items()}

    def freed(self, unclaimed: int) -> dict[Owner, int]:
        """Of the allocator's `unclaimed` bytes, those that are not the overhead of live blocks."""
        blocks = sum(held.record.blocks for held in self._holdings.at_rss_peak.values() if held.kind == "heap")
        kept = max(0, unclaimed - _BLOCK_OVERHEAD * blocks)
        if not self._holdings.at_rss_peak:
            return {}
        later = 0
        if self._phase not in _SET_UP_PHASES:
            drops = [record.peak - record.live for name, record in self._phases.items() if name in _INFERENCE_PHASES]
            later = min(kept, max(drops, default=0))
        return {Owner(RowId.FREED_AFTER_LOADING): kept - later, Owner(RowId.FREED_DURING_INFERENCE): later}

    def requested(self) -> Counter[RowId]:
        """What the blocks of each row were asked for with."""
        sizes = self._small_bytes_by_row()
        for stack, blocks in self._blocks.items():
            owner = self.owner_of(OTHER_HEAP._replace(part=stack))
            sizes[owner.id] += sum(block.bytes for block in blocks)
        return sizes
