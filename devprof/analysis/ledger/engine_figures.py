"""Adds to the result of a model what only its runner and its engine's rows can tell."""

from collections.abc import Iterator

from msgspec.structs import replace

from devprof.analysis.ledger.engine_rows import EngineRows
from devprof.base.units import plural
from devprof.engines.ledger_spec import KIND_OF_HEAP_ROW
from devprof.engines.runner_output import RunnerOutput
from devprof.model import Buffer, Code, Finding, Result


def _buffers(result: Result, rows: EngineRows) -> tuple[Buffer, ...]:
    """Returns a buffer for each row of the live heap, with its measured bytes beside its estimate."""
    if result.rss is None or not result.rss.ledger:
        return result.buffers
    resident, requested = {row.id: row.bytes for row in result.rss.ledger}, rows.requested()
    buffers = {buffer.name: buffer for buffer in result.buffers}
    for row, kind in KIND_OF_HEAP_ROW.items():
        if row.label in buffers or requested[row]:
            buffer = buffers.get(row.label, Buffer(name=row.label, kind=kind))
            buffers[row.label] = replace(buffer, measured_bytes=requested[row], resident_bytes=resident.get(row, 0))
    return tuple(buffers.values())


def _layer_findings(runner_output: RunnerOutput) -> list[Finding]:
    nodes, operators = runner_output.statistics.get("steady_nodes"), runner_output.statistics.get("operators")
    if not nodes or not operators or nodes >= operators:
        return []
    message = (
        f"XNNPACK runs the {operators} operators in {plural(nodes, 'piece')}, so the layers have no times of their "
        "own. With --set kernel_mode=builtin they do."
    )
    return [Finding.of(Code.LAYERS_NOT_TIMED, message)]


def _input_findings(result: Result, runner_output: RunnerOutput) -> Iterator[Finding]:
    """Yields what the runner had to assume for a model that the host could not read."""
    statistics = runner_output.statistics
    if statistics.get("batch_assumed"):
        yield Finding.of(Code.BATCH_ASSUMED, "The batch is open, and is taken as 1. For another, give --shape.")
    if result.estimate or not statistics.get("seeded_inputs"):
        return
    if statistics.get("output_size_varies"):
        cause = "The size of the model's outputs changed with the values of its inputs, which were made up."
    elif statistics.get("seeded_discrete_inputs"):
        cause = "The model takes integers or strings, which were made up. Its graph was not read, so they may be sizes."
    else:
        return
    message = f"{cause} So this run gives no verdict. Give the largest real input with --input."
    yield Finding.of(Code.SIZES_FROM_MADE_UP_VALUES, message)


def with_engine_figures(result: Result, rows: EngineRows, runner_output: RunnerOutput) -> Result:
    """Adds the engine's version, time and statistics, and the measured size of each of its buffers."""
    assert result.engine
    version = result.engine.version or runner_output.version or "unknown"
    engine = replace(result.engine, version=version, seconds=runner_output.seconds, statistics=runner_output.statistics)
    result = replace(result, engine=engine, buffers=_buffers(result, rows))
    if result.job and runner_output.statistics.get("heap_still_rising"):
        result = replace(result, job=replace(result.job, complete=False))
    return result.adding(*_layer_findings(runner_output), *_input_findings(result, runner_output))
