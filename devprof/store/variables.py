"""Keeps the values of a run's environment variables out of its folder, in a file that only the user can read."""

import contextlib
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from devprof.base.documents import JsonObject
from devprof.base.files import write_atomically
from devprof.base.folders import state_dir
from devprof.model import Value
from devprof.options.request import Job

# The variables of each job of a run, in the order of the jobs.
Environments = Sequence[dict[str, str]]

_WITHHELD = "***"
_KEPT_SECONDS = 90 * 24 * 3600


class Withheld(Value, frozen=True, kw_only=True):
    """What a run's folder keeps in place of the values. `key` is random, and names the private file.

    `check` notices a changed value where that file is not at hand. Whatever can do that can also test a guess, so it
    is slow to work out, covers all values at once, and has only 16 bits: one wrong guess in 65,536 passes too.
    """

    key: Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{32}\Z")]
    check: str

    @classmethod
    def of(cls, values: Environments, key: str | None = None) -> "Withheld":
        key = key or os.urandom(16).hex()
        text = ascii([sorted(variables.items()) for variables in values])
        return cls(key=key, check=hashlib.scrypt(text.encode(), salt=key.encode(), n=1 << 14, r=8, p=1, dklen=2).hex())

    def matches(self, values: Environments) -> bool:
        return Withheld.of(values, self.key) == self

    @property
    def _path(self) -> Path:
        return state_dir() / "variables" / f"{self.key}.json"

    def save(self, values: Environments) -> None:
        """Writes the private file, and removes those of long ago. If that fails, only resuming needs the values."""
        with contextlib.suppress(OSError):
            self._path.parent.mkdir(0o700, parents=True, exist_ok=True)
            pairs = [{name: os.fsencode(value) for name, value in variables.items()} for variables in values]
            write_atomically(self._path, msgspec.json.encode(pairs), 0o600, durable=True)
            for file in self._path.parent.iterdir():
                if time.time() - file.stat().st_mtime > _KEPT_SECONDS:
                    file.unlink()

    def load(self) -> Environments | None:
        """Returns the values in the private file, or None if this account on this machine does not have it."""
        try:
            saved = msgspec.json.decode(self._path.read_bytes(), type=list[dict[str, bytes]])
        except (OSError, msgspec.DecodeError):
            return None
        return [{name: os.fsdecode(value) for name, value in variables.items()} for variables in saved]


def environments(jobs: Sequence[Job]) -> Environments:
    return [job.request.variables for job in jobs]


def with_values(jobs: Sequence[Job], values: Environments) -> tuple[Job, ...]:
    pairs = zip(jobs, values, strict=True)
    return tuple(replace(job, request=replace(job.request, variables=variables)) for job, variables in pairs)


def without_values(jobs: Sequence[Job]) -> tuple[Job, ...]:
    return with_values(jobs, [dict.fromkeys(variables, _WITHHELD) for variables in environments(jobs)])


def manifest_to_format_3(manifest: JsonObject) -> JsonObject:
    """Migrates run.json from format 2 to 3. It has no `withheld`, which says that its values are the real ones."""
    return manifest
