"""An estimate that is given as a JSON file: another tool's, or the output of `estimate --json`."""

import json
from pathlib import Path
from typing import Any

import msgspec

from devprof.base import strict
from devprof.base.files import read_limited
from devprof.base.text import decode, listing
from devprof.base.units import MIB, plural
from devprof.engines.interface import Machine
from devprof.engines.prediction import Prediction
from devprof.errors import InputError
from devprof.model import SCHEMA, Buffer, Code, Estimate, Finding, Value


class _StatedBuffer(Value, frozen=True, kw_only=True):
    name: str
    bytes: strict.Count
    kind: str = "scratch"


class _EstimateFile(Value, frozen=True, kw_only=True):
    format: int = strict.FORMAT
    persistent_bytes: strict.Count | None = None
    rss_bytes: strict.Count | None = None
    tolerance_bytes: strict.Count | None = None
    buffers: tuple[_StatedBuffer, ...] = ()


class _PrintedResult(Value, frozen=True, kw_only=True):
    """The part of a printed result that counts here. The rest is left unread, so any release's output will do."""

    target: str | None = None
    threads: int | None = None
    estimate: Estimate | None = None
    buffers: tuple[Buffer, ...] = ()


class _PrintedRun(Value, frozen=True, kw_only=True):
    schema: int
    results: tuple[_PrintedResult, ...]


def _stated(table: Any, path: Path) -> Prediction:
    file = strict.convert(table, _EstimateFile, str(path))
    if file.format != strict.FORMAT or (file.persistent_bytes is None and not file.buffers):
        example = '{"buffers": [{"name": "arena", "bytes": 4096}]}'
        raise InputError(f"{path} is not an estimate of format 1.", f"An example: {example}")
    persistent = file.persistent_bytes
    if persistent is None:
        persistent = sum(buffer.bytes for buffer in file.buffers)
    estimate = Estimate(
        persistent_bytes=persistent,
        resolved_bytes=persistent,
        rss_bytes=file.rss_bytes,
        tolerance_bytes=file.tolerance_bytes,
    )
    buffers = tuple(Buffer(name=item.name, kind=item.kind, estimated_bytes=item.bytes) for item in file.buffers)
    return Prediction(estimate=estimate, buffers=buffers)


def _printed_results(table: Any, path: Path) -> list[_PrintedResult]:
    """Returns the results in devprof's own output that have an estimate. Raises InputError if none has."""
    try:
        run = msgspec.convert(table, _PrintedRun)
    except msgspec.ValidationError as error:
        raise InputError(f"{path} is not what `estimate --json` prints: {error}.", "Make it again.") from error
    if run.schema > SCHEMA:
        raise InputError(f"{path} was written in a newer format.", "Upgrade devprof.")
    if results := [result for result in run.results if result.estimate]:
        return results
    raise InputError(f"{path} is devprof's output, but holds no estimate.", "Give that of an `estimate` that worked.")


def _as_estimated(buffer: Buffer) -> Buffer:
    """Returns a buffer without what a run has measured of it, which would pass for this run's."""
    return Buffer(
        name=buffer.name,
        kind=buffer.kind,
        phase=buffer.phase,
        site=buffer.site,
        type=buffer.type,
        persistent=buffer.persistent,
        estimated_bytes=buffer.estimated_bytes,
    )


def _chosen(results: list[_PrintedResult], path: Path, target: str, machine: Machine) -> _PrintedResult:
    """Returns the result for the target, or for its architecture, or else the only one."""
    for name in (target, machine.arch.name):
        if suitable := [result for result in results if result.target == name]:
            return min(suitable, key=lambda result: result.threads != machine.threads)
    if len(results) > 1:
        targets = listing([str(result.target) for result in results])
        raise InputError(f"{path} has estimates for {targets}, and none for {target}.", "Make it with the same -t.")
    return results[0]


def _printed(result: _PrintedResult, target: str, machine: Machine) -> Prediction:
    assert result.estimate
    others = []
    if result.target not in (target, machine.arch.name):
        others.append(f"{result.target}, not {target}")
    if result.threads != machine.threads and any(buffer.per_thread_bytes for buffer in result.buffers):
        others.append(f"{plural(result.threads or 1, 'thread')}, not {machine.threads}")
    findings = [Finding.of(Code.CONDITIONS_DIFFER, f"The estimate was made for {other}.") for other in others]
    buffers = tuple(_as_estimated(buffer) for buffer in result.buffers if buffer.estimated_bytes is not None)
    return Prediction(estimate=result.estimate, buffers=buffers, findings=tuple(findings))


class StatedEstimator:
    """Gives the figures of an estimate file; of devprof's own output, those for the `target` or its architecture."""

    def __init__(self, path: Path, target: str) -> None:
        try:
            table = json.loads(decode(read_limited(path, 16 * MIB, "estimate file"), path))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The estimate file {path} is not valid JSON: {error}.", "Correct it.") from error
        self._path, self._target = path, target
        self._contents: Prediction | list[_PrintedResult]
        if isinstance(table, dict) and "results" in table:
            self._contents = _printed_results(table, path)
        else:
            self._contents = _stated(table, path)

    def estimate(self, machine: Machine) -> Prediction:
        if isinstance(self._contents, Prediction):
            return self._contents
        return _printed(_chosen(self._contents, self._path, self._target, machine), self._target, machine)
