"""An estimate that another tool made, given as a JSON file."""

import json
from pathlib import Path

from devprof.base import strict
from devprof.base.files import read_limited
from devprof.base.text import decode
from devprof.base.units import MIB
from devprof.engines.forecast import Forecast
from devprof.engines.interface import Machine
from devprof.errors import InputError
from devprof.model import Buffer, Estimate, Value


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


class StatedEstimator:
    """Gives the figures of an estimate file, whatever the machine."""

    def __init__(self, path: Path) -> None:
        try:
            table = json.loads(decode(read_limited(path, 16 * MIB, "estimate file"), path))
        except (ValueError, RecursionError) as error:
            raise InputError(f"The estimate file {path} is not valid JSON: {error}.", "Correct it.") from error
        self._file = file = strict.convert(table, _EstimateFile, str(path))
        if file.format != strict.FORMAT or (file.persistent_bytes is None and not file.buffers):
            example = '{"buffers": [{"name": "arena", "bytes": 4096}]}'
            raise InputError(f"{path} is not an estimate of format 1.", f"An example: {example}")

    def estimate(self, machine: Machine) -> Forecast:
        file = self._file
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
        return Forecast(estimate=estimate, buffers=buffers)
