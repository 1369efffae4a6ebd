"""An estimate that another tool made, given as a JSON file."""

import json
from pathlib import Path

from devprof.base import strict
from devprof.base.files import read_limited
from devprof.base.text import decode
from devprof.base.units import MIB
from devprof.errors import InputError
from devprof.model import Buffer, Estimate, Result, Value


class _Buffer(Value, frozen=True, kw_only=True):
    name: str
    bytes: strict.Count
    kind: str = "scratch"


class _File(Value, frozen=True, kw_only=True):
    format: int = strict.FORMAT
    persistent_bytes: strict.Count | None = None
    rss_bytes: strict.Count | None = None
    buffers: tuple[_Buffer, ...] = ()


def read_estimate(path: Path) -> Result:
    try:
        table = json.loads(decode(read_limited(path, 16 * MIB, "estimate file")))
    except (ValueError, RecursionError) as error:
        raise InputError(f"The estimate file {path} is not valid JSON: {error}.", "Correct it.") from error
    file = strict.convert(table, _File, str(path))
    total = sum(buffer.bytes for buffer in file.buffers)
    if file.format != strict.FORMAT or (file.persistent_bytes is None and not file.buffers):
        raise InputError(
            f"{path} is not an estimate of format 1.", 'An example: {"buffers": [{"name": "arena", "bytes": 4096}]}'
        )
    persistent = total if file.persistent_bytes is None else file.persistent_bytes
    buffers = tuple(Buffer(name=item.name, kind=item.kind, estimated_bytes=item.bytes) for item in file.buffers)
    return Result(
        estimate=Estimate(persistent_bytes=persistent, resolved_bytes=persistent, rss_bytes=file.rss_bytes),
        buffers=buffers,
    )
