"""Adds to the result of a model what only its runner and its engine's rows can tell."""

from msgspec.structs import replace

from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.base.units import plural
from devprof.engines.ledger_spec import KIND_OF_HEAP_ROW
from devprof.engines.runner_output import RunnerOutput
from devprof.model import Buffer, Code, Finding, Result


def _buffers(result: Result, rows: EngineRows) -> tuple[Buffer, ...]:
    """One for each row of the live heap, beside its estimate."""
    if result.rss is None or not result.rss.ledger:
        return result.buffers
    resident, requested = {row.name: row.bytes for row in result.rss.ledger}, rows.requested()
    buffers = {buffer.name: buffer for buffer in result.buffers}
    for name, kind in KIND_OF_HEAP_ROW.items():
        if name in buffers or requested[name]:
            buffer = buffers.get(name, Buffer(name=name, kind=kind))
            buffers[name] = replace(buffer, measured_bytes=requested[name], resident_bytes=resident.get(name, 0))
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
