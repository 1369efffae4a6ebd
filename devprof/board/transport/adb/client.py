"""Runs the host's `adb`, and reads its list of devices."""

import enum
import os
import re
from typing import NamedTuple

from devprof.base.text import one_line
from devprof.base.tools import find_tool, run_tool
from devprof.errors import BoardError, BuildError
from devprof.target import Target

# A server that has to start waits some seconds for USB devices.
_LISTING_SECONDS = 20
# The serial may hold spaces, and a state may be followed by an explanation.
_DEVICE_LINE = re.compile(
    r"(?P<serial>[^*].*(?<=\S))\s+(?P<state>device|offline|unauthorized|authorizing|connecting|no permissions"
    r"|host|recovery|rescue|sideload|bootloader|detached|unknown)(?P<details>[\s;].*|)"
)


class State(enum.Enum):
    """What adb can do with a device."""

    READY = enum.auto()
    OFFLINE = enum.auto()
    UNAUTHORIZED = enum.auto()
    NO_PERMISSIONS = enum.auto()


# Any other is as good as offline. Some vendors' adbd calls itself a host, or a recovery system.
_STATES = {
    "device": State.READY,
    "host": State.READY,
    "recovery": State.READY,
    "unauthorized": State.UNAUTHORIZED,
    "authorizing": State.UNAUTHORIZED,
    "no permissions": State.NO_PERMISSIONS,
}


class Device(NamedTuple):
    """A line of `adb devices -l`. `port` is a USB device's place, such as `usb:1-1.2`."""

    serial: str
    state: State
    port: str | None = None


def parse_devices(listing: str) -> list[Device]:
    """Returns the devices in the output of `adb devices -l`."""
    devices = []
    for line in listing.rpartition("List of devices attached")[2].splitlines():
        if found := _DEVICE_LINE.fullmatch(line):
            port = re.search(r" (usb:\S+)", found["details"])
            state = _STATES.get(found["state"], State.OFFLINE)
            devices.append(Device(found["serial"], state, port[1] if port else None))
    return devices


class Adb:
    """The host's `adb`. Its server is started if need be, and left running, since other programs share it."""

    def __init__(self, target: Target) -> None:
        self.program = find_tool("adb", "adb")
        # The server keeps its environment long after devprof has ended. A trace would mix with the board's output.
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if "PASSWORD" not in name and name not in (target.password_env, "ADB_TRACE")
        }

    def run(self, *arguments: str, seconds: float) -> str | None:
        """Returns all that a command printed, or None if it did not end in time."""
        try:
            return run_tool([self.program, *arguments], seconds=seconds, env=self.environment).stdout
        except BuildError as error:
            if isinstance(error.__cause__, OSError):
                raise
            return None

    def _listing(self) -> str:
        listing = self.run("devices", "-l", seconds=_LISTING_SECONDS)
        if listing is None:
            raise BoardError(f"adb's server has not answered for {_LISTING_SECONDS} s.", "Stop it, and try again.")
        return listing

    def devices(self) -> list[Device]:
        """Returns the devices that the server knows."""
        for _ in range(2):  # of two clients that start the server at once, one fails
            listing = self._listing()
            if "List of devices attached" in listing:
                return parse_devices(listing)
        raise BoardError(
            f"adb cannot list its devices. It said: {one_line(listing[-300:].strip())}",
            "Run `adb devices` to see why.",
        )
