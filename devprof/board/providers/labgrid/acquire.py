"""Waits for a place, and acquires it."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from devprof.base.deadline import Deadline, pause, uninterrupted
from devprof.base.progress import Task
from devprof.base.text import listing
from devprof.board.providers.labgrid.client import lab_user
from devprof.board.providers.labgrid.lease import Lease, new_lease, release_orphans
from devprof.board.providers.labgrid.listing import Place
from devprof.board.providers.labgrid.selector import check_address, select_places, tags_of
from devprof.errors import BoardError
from devprof.target import Target

# A refusal with no cause to be seen may be due to a holder who came and went between two looks.
_MOST_REFUSALS = 3
# How long to stay in the queue before looking at the places again.
_ROUND_SECONDS = 10
# What an exporter gives as the holder of a resource that has failed.
_BROKEN = "<broken>"


def _wait_reason(place: Place) -> str:
    """Returns why a place cannot be acquired now."""
    if place.is_held_by(lab_user()):
        return f"{place.name} is held by you ({place.holder}) outside devprof"
    if place.holder:
        return f"{place.name} is held by {place.holder}"
    if place.reservation:
        return f"{place.name} is held by the reservation {place.reservation}"
    return f"{place.name} has not been allocated yet"


class _PlaceAcquirer:
    """Acquires a place for one job. While it waits it has a reservation, and so a turn in the coordinator's queue."""

    def __init__(self, lease: Lease, target: Target, task: Task) -> None:
        self._lease, self._client, self._task = lease, lease.client, task
        self._address = target.address
        self._deadline = Deadline(target.lock_timeout)
        self._refusals = 0
        self._is_queued = False
        self._last_reason = ""

    def acquire(self) -> None:
        """Returns once the place is held. Each round acts on what the coordinator has at that moment."""
        while True:
            places = select_places(self._address, self._client.places())
            if any(place.is_held_by(self._client.user) for place in places):
                return  # only the answer to `acquire` was lost
            if place := next(filter(self._may_acquire, places), None):
                if self._try_to_acquire(place):
                    return
            elif not self._is_queued:
                self._reserve(places)
            else:
                self._wait(listing(list(map(_wait_reason, places)), 3))

    def _may_acquire(self, place: Place) -> bool:
        if place.holder:
            return False
        if place.reservation:
            return place.reservation == self._lease.token
        return bool(self._address.host)  # among tags, the coordinator chooses

    def _try_to_acquire(self, place: Place) -> bool:
        self._lease.name = place.name
        self._lease.save()
        with uninterrupted():  # or the coordinator might grant it after the release
            output = self._client.run(f"--place={place.name}", "acquire")
        if output.succeeded:
            return True
        resources = self._client.resources(place.name)
        if taken := [resource for resource in resources if resource.place not in (None, place.name, _BROKEN)]:
            self._refusals = 0
            self._wait(f"the {taken[0].name} of {place.name} is held by the place {taken[0].place}")
            return False
        self._refusals += 1
        if self._refusals >= _MOST_REFUSALS:
            message = f"Cannot acquire the labgrid place {place.name}: {output.error_line}"
            raise BoardError(message, "Check that its exporters are running.")
        return False

    def _reserve(self, places: Sequence[Place]) -> None:
        """Joins the queue, afresh if an earlier reservation has lapsed."""
        self._lease.cancel_reservation()
        self._refusals = 0
        tags = [f"name={places[0].name}"] if self._address.host else tags_of(self._address)
        self._is_queued = True
        if any(tag.count("=") > 1 for tag in tags):
            return  # labgrid cannot reserve a place with such a name, so the job can only keep looking
        token = re.search(r"LG_TOKEN=(\w+)", self._client.require("reserve", "--shell", *tags))
        if token is None:
            raise BoardError("labgrid-client gave no token for the reservation.", "Use labgrid 25 or 26.")
        self._lease.token = token[1]
        self._lease.save()

    def _wait(self, reason: str) -> None:
        if self._deadline.passed:
            message = f"No labgrid place came free in {self._deadline.seconds:g} s: {reason}."
            raise BoardError(message, "Release it, try later, or raise lock_timeout.")
        if reason != self._last_reason:
            self._task.note(f"Waiting for a labgrid place: {reason}.")
            self._last_reason = reason
        release_orphans(in_any_lab=False)  # the job in the way may have been killed meanwhile
        shortest = Deadline(1)
        if self._lease.token:
            # `wait` keeps the reservation from lapsing. It ends by itself once that has been served, or is gone.
            with contextlib.suppress(BoardError):
                self._client.run("wait", self._lease.token, seconds=min(_ROUND_SECONDS, self._deadline.remaining + 1))
                self._is_queued = False
        pause(shortest.remaining)


@contextlib.contextmanager
def acquire_place(target: Target, task: Task) -> Iterator[Lease]:
    """Holds the target's place, or one with its tags, for the length of the block."""
    check_address(target.address)
    task.stage("connect", "acquiring a labgrid place")
    release_orphans(in_any_lab=True)
    with new_lease(task) as lease:
        _PlaceAcquirer(lease, target, task).acquire()
        # Were it cancelled after the release, the next in the queue would wait for the coordinator's next round.
        lease.cancel_reservation()
        yield lease
