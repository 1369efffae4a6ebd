"""The route to a place's board: which of its resources to use, and through which proxy."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from devprof.board.providers.labgrid.listing import Resource
from devprof.board.providers.labgrid.selector import CONSOLE, SERVICE, resource_kinds
from devprof.errors import BoardError
from devprof.target import Address
from devprof.target.address import url_host


class Route(NamedTuple):
    """How a place's board is reached. `url` is its SSH server or its console, as the proxy sees it if there is one.

    `proxies` are destinations for ssh, of which the first that lets us in is used. `interface` is the proxy's, for an
    address that holds on that one alone. `key_name` names the host key where each exporter has addresses of its own.
    """

    url: str
    password: str | None = None
    proxies: tuple[str, ...] = ()
    interface: str | None = None
    key_name: str | None = None
    is_console: bool = False


def _choose(resources: Sequence[Resource], kind: str) -> Resource | None:
    """Returns the best resource of a kind. As in labgrid, one called `default` comes before the others."""
    of_kind = [resource for resource in resources if resource.kind == kind]
    return min(of_kind, key=lambda resource: (not resource.available, resource.name != "default"), default=None)


def _exporter(resource: Resource) -> tuple[str | None, bool]:
    """Returns the host of the resource's exporter, and whether the resource can be reached only from there."""
    extra = resource.params.get("extra") or {}
    return extra.get("proxy"), bool(extra.get("proxy") and extra.get("proxy_required"))


def _ssh_route(service: Resource, user: str, lab_proxy: str | None) -> Route:
    host, _, interface = str(service.params["address"]).partition("%")
    port = service.params.get("port") or 22
    route = Route(f"ssh://{quote(user, safe='')}@{url_host(host)}:{port}", interface=interface or None)
    exporter, is_isolated = _exporter(service)
    if exporter and is_isolated:
        parts = filter(None, [exporter, interface, f"{url_host(host)}:{port}"])
        return route._replace(proxies=(exporter,), key_name="/".join(parts).lower())
    if lab_proxy:
        # Under LG_PROXY, labgrid goes through the exporter for SSH. Not everyone can log in there.
        return route._replace(proxies=tuple(dict.fromkeys([exporter or lab_proxy, lab_proxy])))
    return route


def _serial_route(console: Resource, user: str, lab_proxy: str | None) -> Route:
    host, port = str(console.params["host"]), console.params["port"]
    if "//" in host or host.count(":") == 1 or host.startswith("["):
        parts = urlsplit(host if "//" in host else f"//{host}")
        host, port = parts.hostname or "", parts.port or port
    scheme = "serial+socket" if console.params.get("protocol") == "raw" else "serial+rfc2217"
    query = urlencode({"baud": console.params.get("speed") or 115200, "user": user})
    url = f"{scheme}://{url_host(host)}:{port}?{query}"
    exporter, is_isolated = _exporter(console)
    proxy = exporter if is_isolated else lab_proxy
    return Route(url, proxies=(proxy,) if proxy else (), is_console=True)


def has_ssh(resources: Sequence[Resource]) -> bool:
    return _choose(resources, SERVICE) is not None


def find_route(place: str, resources: Sequence[Resource], address: Address, lab_proxy: str | None) -> Route:
    """Chooses the route to a place's board. `address` is the labgrid URL, and `lab_proxy` the value of LG_PROXY."""
    service, console = _choose(resources, SERVICE), _choose(resources, CONSOLE)
    account = service.params if service else {}
    user = address.option("user") or account.get("username") or "root"
    kinds = resource_kinds(address)
    try:
        if service and SERVICE in kinds:
            route = _ssh_route(service, user, lab_proxy)
        elif console and CONSOLE in kinds:
            if not console.available or console.params["port"] is None:
                message = f"The serial port of the labgrid place {place} is not available."
                raise BoardError(message, "Check that its adapter is plugged in to the exporter.")
            route = _serial_route(console, user, lab_proxy)
        else:
            message = f"The labgrid place {place} has no {' or '.join(kinds)}."
            raise BoardError(message, "Check that its exporter is running.")
    except (KeyError, ValueError) as error:
        message = f"The labgrid place {place} has a resource with no usable address ({error})."
        raise BoardError(message, "Correct its exporter's configuration.") from error
    return route._replace(password=account.get("password") or None)
