"""The URL schemes. A new transport is one module with a `Shell`, and one line in `SCHEMES`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from devprof.target.address import Address


def _any_address(address: "Address") -> bool:
    return True


def _names_host(address: "Address") -> bool:
    return bool(address.host) and address.path in ("", "/")


def _names_device(address: "Address") -> bool:
    return bool(address.path) and not address.host


def _names_server(address: "Address") -> bool:
    return bool(address.host and address.port)


def _names_place(address: "Address") -> bool:
    return bool(address.host or address.options)


class Scheme(NamedTuple):
    """A kind of address, and the transport that reaches it.

    `opener` is `module:name`, imported only when it is used. It is called with the target, a `Task` and a
    `PasswordSource`, and returns a `Shell`. It is None where a provider first turns the address into another.
    `options` are the keys allowed after `?`; None allows any.
    """

    opener: str | None
    example: str
    is_complete: Callable[["Address"], bool] = _any_address
    options: tuple[str, ...] | None = ("work_root",)


_LOCAL = "devprof.board.transport.local:connect"
_SSH = "devprof.board.transport.ssh.login:connect"
_SERIAL = "devprof.board.transport.serial.shell:SerialShell"
_SERIAL_OPTIONS = ("baud", "user", "work_root")

SCHEMES: dict[str, Scheme] = {
    "local": Scheme(_LOCAL, "local://"),
    "qemu-user": Scheme(_LOCAL, "qemu-user://"),
    "ssh": Scheme(_SSH, "ssh://root@board.local", _names_host),
    "serial": Scheme(_SERIAL, "serial:///dev/ttyUSB0?baud=115200&user=root", _names_device, _SERIAL_OPTIONS),
    "serial+socket": Scheme(_SERIAL, "serial+socket://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "serial+rfc2217": Scheme(_SERIAL, "serial+rfc2217://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "serial+telnet": Scheme(_SERIAL, "serial+telnet://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "telnet": Scheme(_SERIAL, "telnet://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "virtual": Scheme(None, "virtual://", options=()),
    # Its options are a place's tags.
    "labgrid": Scheme(None, "labgrid://place or labgrid://?board=de10", _names_place, options=None),
}
