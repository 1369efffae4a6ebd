"""Selects the places and the kinds of resource that a `labgrid://` URL asks for."""

from collections.abc import Sequence

from devprof.base.strict import suggest
from devprof.board.providers.labgrid.client import lab_user
from devprof.board.providers.labgrid.listing import Place, find_place, places_with_tags
from devprof.errors import InputError
from devprof.target import Address

_OWN_OPTIONS = ("transport", "user", "work_root")
SERVICE, CONSOLE = "NetworkService", "NetworkSerialPort"
# The kind of resource that each value of the option `transport` asks for.
_TRANSPORTS = {"ssh": SERVICE, "serial": CONSOLE}


def tags_of(address: Address) -> list[str]:
    return [f"{key}={value}" for key, value in address.options if key not in _OWN_OPTIONS]


def resource_kinds(address: Address) -> list[str]:
    """Returns the kinds of resource through which a checked address allows the board to be reached."""
    transport = address.option("transport")
    return [_TRANSPORTS[transport]] if transport else [SERVICE, CONSOLE]


def check_address(address: Address) -> None:
    if not address.host and not tags_of(address):
        raise InputError("The labgrid URL names neither a place nor a tag.", "An example: labgrid://?board=de10")
    if (transport := address.option("transport")) and transport not in _TRANSPORTS:
        raise InputError(f"A labgrid place has no transport {transport!r}.", suggest(transport, _TRANSPORTS))


def select_places(address: Address, places: Sequence[Place]) -> list[Place]:
    """Returns the place that the address names, or all that have its tags."""
    if address.host:
        return [find_place(places, address.host, lab_user())]
    return places_with_tags(places, tags_of(address))
