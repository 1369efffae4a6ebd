"""Adds to the result of a model what only its runner and its engine's rows can tell."""

from msgspec.structs import replace

from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.base.units import plural
from devprof.engines.runner_output import RunnerOutput
from devprof.model import Buffer, Code, Finding, Result, RowId

_KIND_OF_BUFFER = {
    RowId.WEIGHTS_COPIED: "weights",
    RowId.ARENA: "activation",
    RowId.TENSORS: "activation",
    RowId.KERNEL_SCRATCH: "scratch",
    RowId.INPUTS_AND_OUTPUTS: "activation",
    RowId.ENGINE_STATE: "table",
}


def _buffers(result: Result, rows: EngineRows) -> tuple[Buffer, ...]:
    """One for each row of the live heap, beside its estimate."""
    if result.rss is None or not result.rss.ledger:
        return result.buffers
    resident, requested = {row.id: row.bytes for row in result.rss.ledger}, rows.requested()
    buffers = {buffer.name: buffer for buffer in result.buffers}
    for row, kind in _KIND_OF_BUFFER.items():
        if row.label in buffers or requested[row]:
            buffer = buffers.get(row.label, Buffer(name=row.label, kind=kind))
            buffers[row.label] = replace(buffer, measured_bytes=requested[row], resident_bytes=resident.get(row, 0))
    return tuple(buffers.values())


def _layer_findings(said: RunnerOutput) -> list[Finding]:
    nodes, operators = said.statistics.get("steady_nodes"), said.statistics.get("operators")
    if not nodes or not operators or nodes >= operators:
        return []
    message = (
        f"XNNPACK runs the {operators} operators in {plural(nodes, 'piece')}, so the layers have no times of their "
        "own. With --set kernel_mode=builtin they do."
    )
    return [Finding.of(Code.LAYERS_NOT_TIMED, message)]


def _table_findings(said: RunnerOutput) -> list[Finding]:
    if not said.statistics.get("still_rising"):
        return []
    message = (
        "Each new input was still reading more of the mapped weights when the run ended. In a long run, RSS may rise "
        "until they are all resident. The kernel can drop them again."
    )
    return [Finding.of(Code.WEIGHTS_STILL_BEING_READ, message)]


def with_engine_figures(result: Result, rows: EngineRows, said: RunnerOutput) -> Result:
    assert result.engine
    version = result.engine.version or said.version or "unknown"
    engine = replace(result.engine, version=version, seconds=said.seconds, statistics=said.statistics)
    result = replace(result, engine=engine, buffers=_buffers(result, rows))
    return result.adding(*_layer_findings(said), *_table_findings(said))
