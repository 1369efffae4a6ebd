"""Attributes the memory of llama.cpp to its own rows, and sets its log beside the estimate and the hooks.

The log only names blocks: each figure in the ledger is the hooks' and the kernel's.
"""

import re
from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from devprof.analysis.ledger.engine_figures import with_engine_figures
from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.analysis.ledger.heap_profile import ProcessHeapProfile
from devprof.analysis.ledger.pages import Owner
from devprof.base.units import KIB, MIB, size
from devprof.capture.snapshot import Snapshot
from devprof.engines.ledger_spec import EngineLedgerSpec
from devprof.engines.llama_log import ROUNDING_BYTES, AnnouncedBuffer, LlamaLog
from devprof.engines.runner_output import read_runner_output
from devprof.model import Announced, Buffer, Code, Finding, Result, RowId

_OWN_LIBRARY = re.compile(r"lib(ggml|llama|mtmd)")
# Words in the names of the functions that make each row's blocks, where the build has names.
_FUNCTIONS = {
    RowId.KV_CACHE: re.compile(r"llama_kv_cache|llama_memory"),
    RowId.COMPUTE_BUFFER: re.compile(r"sched_reserve|gallocr"),
    RowId.WEIGHTS_COPIED: re.compile(r"load_tensors"),
    RowId.INPUTS_AND_OUTPUTS: re.compile(r"output_reserve"),
    RowId.VOCABULARY: re.compile(r"llama_vocab"),
    RowId.KERNEL_SCRATCH: re.compile(r"graph_compute"),
}
# The hooks list no smaller block by itself.
_LEAST_BLOCK = 64 * KIB
# The estimate has these rows by the same arithmetic as llama.cpp, but for alignment.
_EXACT_ROWS = (RowId.KV_CACHE, RowId.WEIGHTS_COPIED)
_SLACK_BYTES, _SLACK_SHARE = MIB, 0.01
_ADVICE = {RowId.WEIGHTS_COPIED: " Which weights are repacked depends on the build: give it with --engine-program."}


class LlamaRows(EngineRows):
    """llama.cpp's row for each part of one snapshot. `unmatched` are the logged buffers that no block was found for."""

    def __init__(
        self, spec: EngineLedgerSpec, heap_profile: ProcessHeapProfile, snapshot: Snapshot, log: LlamaLog
    ) -> None:
        super().__init__(spec, heap_profile, snapshot)
        self.log, self.prompt_tokens, self._logged_rows = log, spec.prompt_tokens, dict[int, RowId]()
        free = [block for blocks in self._blocks.values() for block in blocks if block.stack]
        self.unmatched: list[AnnouncedBuffer] = []
        for buffer in log.buffers:
            alike = [block for block in free if abs(block.bytes - buffer.bytes) <= ROUNDING_BYTES]
            alike.sort(key=lambda block: not self._is_in(block.stack or 0, buffer.row))
            if alike:
                free.remove(alike[0])
                self._logged_rows[alike[0].stack or 0] = buffer.row
            else:
                self.unmatched.append(buffer)

    def _is_in(self, stack: int, row: RowId) -> bool:
        frames = self._heap_profile.namer.named_by_id(stack).frames
        return any(_FUNCTIONS[row].search(frame.function or "") for frame in frames)

    def _row_by_name(self, stack: int) -> RowId | None:
        if not stack:
            return None
        named = (row for row in (RowId.VOCABULARY, RowId.KERNEL_SCRATCH) if self._is_in(stack, row))
        return next(named, RowId.ENGINE_STATE)

    def _is_engines_library(self, name: str) -> bool:
        return _OWN_LIBRARY.match(name) is not None

    def _row_of_large_blocks(self, stack: int) -> RowId | None:
        if stack in self._logged_rows:
            return self._logged_rows[stack]
        # Where the log has no word for a large buffer, as when it is turned off, the build's own names may.
        is_large = any(block.bytes >= MIB for block in self._blocks[stack])
        rows = (row for row in _FUNCTIONS if is_large and not self.log.buffers and self._is_in(stack, row))
        return next(rows, self._row_by_name(stack))

    def _small_bytes_by_row(self) -> Counter[RowId]:
        by_row: Counter[RowId] = Counter()
        for stack, usage in self._heap_profile.at_rss_peak.items():
            if usage.kind == "heap" and (row := self._row_by_name(stack)):
                by_row[row] += usage.small_bytes
        return by_row

    def freed(self, allocator_bytes: int) -> dict[Owner, int]:
        return {Owner(RowId.FREED_AFTER_LOADING): self._kept_bytes(allocator_bytes)}


def _differences(buffers: tuple[Buffer, ...], result: Result, rows: LlamaRows) -> Iterator[Finding]:
    by_name = {buffer.name: buffer for buffer in buffers}
    is_estimated = result.estimate is not None and not result.estimate.unresolved
    for row in _EXACT_ROWS if is_estimated else ():
        buffer = by_name.get(row.label, Buffer(name=row.label))
        logged, estimated = buffer.announced_bytes or 0, buffer.estimated_bytes or 0
        if abs(logged - estimated) > _SLACK_BYTES + _SLACK_SHARE * logged:
            message = f"llama.cpp logs {size(logged)} of {row.label}, and the estimate has {size(estimated)}."
            yield Finding.of(
                Code.LOG_DIFFERS, message + _ADVICE.get(row, ""), bytes=logged - estimated, buffers=(row.label,)
            )
    # RSS may peak while the model loads, before the context has its buffers.
    has_context = any(row.id is RowId.KV_CACHE for row in (result.rss.ledger if result.rss else ()))
    for unseen in rows.unmatched if has_context else ():
        if unseen.bytes >= _LEAST_BLOCK:
            message = (
                f"llama.cpp logs {size(unseen.bytes)} of {unseen.row.label}, and the hooks saw no block of that size."
            )
            yield Finding.of(Code.LOG_DIFFERS, message, bytes=unseen.bytes, buffers=(unseen.row.label,))


def _with_announcement(result: Result, rows: LlamaRows) -> Result:
    logged: Counter[str] = Counter()
    for announced in rows.log.buffers:
        logged[announced.row.label] += announced.bytes
    if not logged:
        return result
    buffers = {name: Buffer(name=name) for name in logged} | {buffer.name: buffer for buffer in result.buffers}
    compared = tuple(replace(buffer, announced_bytes=logged.get(name)) for name, buffer in buffers.items())
    total = Announced(bytes=logged.total(), origin="program", tolerance_bytes=ROUNDING_BYTES * len(rows.log.buffers))
    result = replace(result, buffers=compared, announced=result.announced or total)
    # A run that was cut short has logged only some of its buffers.
    return result.adding(*_differences(compared, result, rows)) if rows.log.prompt_tokens else result


def _with_prompt_checked(result: Result, wanted: int | None, log: LlamaLog) -> Result:
    """Marks the figures as lower bounds unless the log shows the whole prompt. A short one touches far less."""
    run = result.run
    # A run that is stopped logs no figures, but text shows that the prompt was done.
    is_done = (log.prompt_tokens or 0) >= (wanted or 0) or bool(run and run.stopped and log.text)
    if is_done or result.job is None:
        return result
    result = replace(result, job=replace(result.job, complete=False))
    if run is None or not (run.stopped or run.exit_status == 0):
        return result
    shown = f"only {log.prompt_tokens:,} of the {wanted:,} tokens" if log.prompt_tokens else "no word"
    return result.adding(
        Finding.of(Code.PROMPT_NOT_RUN, f"The log has {shown} of the prompt, so the job may need more.")
    )


def with_llama_figures(result: Result, rows: LlamaRows) -> Result:
    """Adds llama.cpp's time, and each of its buffers as it was logged and measured."""
    log = rows.log
    statistics = {} if log.prompt_tokens is None else {"prompt_tokens": log.prompt_tokens}
    figures = read_runner_output("")._replace(seconds=log.seconds, statistics=statistics)
    result = _with_announcement(with_engine_figures(result, rows, figures), rows)
    return _with_prompt_checked(result, rows.prompt_tokens, log)
