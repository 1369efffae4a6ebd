"""The board of a place."""

import contextlib
import os
from collections.abc import Sequence
from urllib.parse import quote

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.board.providers.labgrid.client import LabgridClient, lab_user, lab_variables
from devprof.board.providers.labgrid.listing import Resource
from devprof.board.providers.labgrid.proxy import LabProxy
from devprof.board.providers.labgrid.route import Route, find_route, has_ssh
from devprof.board.providers.labgrid.selector import SERVICE, check_address, resource_kinds, select_places
from devprof.board.transport import open_shell
from devprof.board.transport.shell import Shell
from devprof.errors import InputError
from devprof.target import Target


class PlaceBoard:
    """Connects to the board of the place `name`. `close` ends the connection to its proxy, if it has one."""

    def __init__(self, client: LabgridClient, name: str) -> None:
        self._client, self._name = client, name
        self.proxy: LabProxy | None = None

    def power_cycle(self) -> bool:
        """Cycles the board's power. Returns False if the place has no power control."""
        return self._client.run(f"--place={self._name}", "power", "cycle", seconds=120).succeeded

    def _prepare(self, target: Target, resources: Sequence[Resource]) -> tuple[Route, Target]:
        """Returns the route to the board, and the target with the board's own address."""
        route = find_route(self._name, resources, target.address, os.environ.get("LG_PROXY"))
        # An error tells the user to give this to `targets trust`, so it has to lead to this very place.
        origin = f"labgrid://{quote(self._name, safe='')}"
        if target.file and target.address.host:
            origin = target.file
        return route, replace(target, url=route.url, file=origin)

    def _through_proxy(self, route: Route, reached: Target, task: Task) -> LabProxy:
        """Logs in to the proxy, anew each time, since an earlier connection may be what has failed."""
        self.close()
        self.proxy = LabProxy(route, reached, task)
        return self.proxy

    def connect(self, target: Target, task: Task) -> Shell:
        route, reached = self._prepare(target, self._client.resources(self._name))
        if route.proxies:
            return self._through_proxy(route, reached, task).connect()
        return open_shell(reached, task, route.password)

    def trust(self, target: Target, task: Task) -> None:
        from devprof.board.transport.ssh.login import trust_host_key

        resources = self._client.resources(self._name)
        if SERVICE not in resource_kinds(target.address) or (resources and not has_ssh(resources)):
            message = f"The labgrid place {self._name} is not reached over SSH."
            raise InputError(message, "A console has no host key, so there is nothing to trust.")
        route, reached = self._prepare(target, resources)
        if route.proxies:
            self._through_proxy(route, reached, task).trust()
        else:
            trust_host_key(reached, task)

    def close(self) -> None:
        if self.proxy:
            self.proxy.close()


def trust_place(target: Target, task: Task) -> None:
    """Accepts the host key of a place's board. That disturbs nobody, so the place is not acquired, and may be busy."""
    check_address(target.address)
    client = LabgridClient(lab_variables(lab_user()))
    place, *others = select_places(target.address, client.places())
    if others:
        message = f"{len(others) + 1} labgrid places have these tags, each with a host key of its own."
        raise InputError(message, f"Name the one that was reflashed, as in labgrid://{place.name}")
    with contextlib.closing(PlaceBoard(client, place.name)) as board:
        board.trust(target, task)
