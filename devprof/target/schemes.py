"""The URL schemes. A new transport is one module with a `Shell`, and one line in `SCHEMES`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, NamedTuple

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
    """A kind of address: the code that reaches it, and what is known of its boards before any connection.

    Code is named as `module:name`, and imported only when it is used. What only a connection can tell is stated by
    the `Shell`.
    """

    # Is called with the target, a `Task` and a `PasswordSource`, and returns a `Shell`. None if a provider connects.
    opener: str | None
    example: str
    is_complete: Callable[["Address"], bool] = _any_address
    # The keys that are allowed after `?`. None allows any.
    options: tuple[str, ...] | None = ("work_root",)
    # The `Provider` that starts or leases the board.
    provider: str | None = None
    # Is called with the target and a `Task`, and accepts the board's host key. None if there is no key to accept.
    trust: str | None = None
    # Programs run on devprof's own machine, among its files and processes.
    runs_on_host: bool = False
    # What QEMU emulates: a whole board, or one program's instructions.
    emulation: Literal["system", "user"] | None = None
    # A connection is quick and keeps nobody waiting, so it can come before a build and show a dead board at once.
    connects_cheaply: bool = False
    # Is set if the address is a device's serial, which may hold any character. The variable gives one that is left out.
    serial_variable: str | None = None

    @property
    def is_this_machine(self) -> bool:
        """Whether the target has this machine's own CPU and memory."""
        return self.runs_on_host and self.emulation is None


_LOCAL = "devprof.board.transport.local:connect"
_SSH = "devprof.board.transport.ssh.login:connect"
_SSH_TRUST = "devprof.board.transport.ssh.login:trust_host_key"
_SERIAL = "devprof.board.transport.serial.shell:SerialShell"
_SERIAL_OPTIONS = ("baud", "user", "work_root")
_ADB = "devprof.board.transport.adb.shell:connect"
_VIRTUAL = "devprof.board.providers.virtual.provider:VirtualProvider"
_LABGRID = "devprof.board.providers.labgrid.provider:LabgridProvider"
_LABGRID_TRUST = "devprof.board.providers.labgrid.board:trust_place"

# Stands in for the scheme of a board profile, which has no address.
NO_SCHEME = Scheme(None, "")

SCHEMES: dict[str, Scheme] = {
    "local": Scheme(_LOCAL, "local://", runs_on_host=True),
    "qemu-user": Scheme(_LOCAL, "qemu-user://", runs_on_host=True, emulation="user"),
    "ssh": Scheme(_SSH, "ssh://root@board.local", _names_host, trust=_SSH_TRUST, connects_cheaply=True),
    "serial": Scheme(_SERIAL, "serial:///dev/ttyUSB0?baud=115200&user=root", _names_device, _SERIAL_OPTIONS),
    "serial+socket": Scheme(_SERIAL, "serial+socket://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "serial+rfc2217": Scheme(_SERIAL, "serial+rfc2217://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "serial+telnet": Scheme(_SERIAL, "serial+telnet://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "telnet": Scheme(_SERIAL, "telnet://console.local:7001", _names_server, _SERIAL_OPTIONS),
    "adb": Scheme(_ADB, "adb:// or adb://SERIAL", connects_cheaply=True, serial_variable="ANDROID_SERIAL"),
    "virtual": Scheme(None, "virtual://", options=(), provider=_VIRTUAL, emulation="system"),
    # Its options are a place's tags.
    "labgrid": Scheme(
        None,
        "labgrid://place or labgrid://?board=de10",
        _names_place,
        options=None,
        provider=_LABGRID,
        trust=_LABGRID_TRUST,
    ),
}
