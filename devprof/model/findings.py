"""The catalogue of findings."""

from typing import Literal

from devprof.model.value import Value


class Finding(Value, frozen=True, kw_only=True):
    """Something worth knowing. One of severity `error` fails the run."""

    code: str
    message: str
    severity: Literal["info", "warning", "error"] = "info"
    bytes: int | None = None
    buffers: tuple[str, ...] = ()
