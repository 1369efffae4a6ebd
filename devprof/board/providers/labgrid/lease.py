"""What a job holds in a lab, and the record by which a later job releases it. An acquired place never lapses."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

import msgspec

from devprof.base.deadline import uninterrupted
from devprof.base.files import write_atomically
from devprof.base.folders import state_dir
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.board.providers.labgrid.client import LabgridClient, lab_user, lab_variables
from devprof.errors import DevprofError


class _LeaseRecord(msgspec.Struct):
    variables: dict[str, str]
    name: str = ""
    token: str = ""


def _folder() -> Path:
    return state_dir() / "labgrid"


class Lease:
    """A job's hold on a labgrid place.

    `name` is the place that it has tried to acquire, and `token` its reservation. Either may be empty. Each job has a
    user name of its own, so that it can only ever release what it acquired itself.
    """

    def __init__(self, path: Path, client: LabgridClient, name: str = "", token: str = "") -> None:
        self._path = path
        self.client, self.name, self.token = client, name, token

    def save(self) -> None:
        record = _LeaseRecord(self.client.variables, self.name, self.token)
        write_atomically(self._path, msgspec.json.encode(record), durable=True)

    def cancel_reservation(self) -> None:
        """Cancels the reservation, if there is one. One that is left lapses within a minute."""
        if self.token:
            self.client.run("cancel-reservation", self.token)
            self.token = ""

    def release(self) -> None:
        """Releases the place and the reservation.

        Raises BoardError, and keeps the record, if the place may still be held.
        """
        if self.name and not self.client.run(f"--place={self.name}", "release").succeeded:
            # It was never acquired, or was taken away; or `name` is an alias, which may since mean another place.
            for place in self.client.places():
                if place.is_held_by(self.client.user):
                    self.client.require(f"--place={place.name}", "release")
        self.cancel_reservation()
        self._path.unlink(missing_ok=True)


def _release_orphan(path: Path, *, in_any_lab: bool) -> None:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=_LeaseRecord)
        client = LabgridClient(record.variables)
    except (msgspec.DecodeError, UnicodeError, KeyError):
        path.unlink()  # it says nothing of any place
        return
    if in_any_lab or record.variables.get("LG_COORDINATOR") == os.environ.get("LG_COORDINATOR"):
        Lease(path, client, record.name, record.token).release()


def release_orphans(*, in_any_lab: bool) -> None:
    """Releases what this user's killed jobs have left. A living job has the lock beside its record."""
    for path in _folder().glob("*.json"):
        lock = path.with_suffix(".lock")
        with contextlib.suppress(OSError, DevprofError), locked(lock, 0):
            try:
                _release_orphan(path, in_any_lab=in_any_lab)
            finally:
                lock.unlink(missing_ok=True)


@contextlib.contextmanager
def new_lease(task: Task) -> Iterator[Lease]:
    """Yields an empty lease. Leaving the block releases all that it has come to hold."""
    job = secrets.token_hex(4)
    path = _folder() / f"{job}.json"
    lease = Lease(path, LabgridClient(lab_variables(f"{lab_user()}-devprof-{job}")))
    with locked(path.with_suffix(".lock")):
        try:
            yield lease
        finally:
            try:
                with uninterrupted():
                    lease.release()
            except DevprofError as error:
                task.note(f"The labgrid place may still be held; the next labgrid job releases it. {error.message}")
            finally:
                path.with_suffix(".lock").unlink(missing_ok=True)
