"""Finds the device that an `adb://` address stands for, and waits until it runs commands."""

import re
from collections.abc import Sequence
from urllib.parse import quote

from devprof.base.deadline import Deadline, pause
from devprof.base.text import listing, one_line
from devprof.board.transport.adb.client import Adb, Device, State
from devprof.errors import AccessError, BoardError, DevprofError, InputError

_NETWORK_ADDRESS = re.compile(r"(?!usb:)([A-Za-z0-9][\w.-]*|\[[\w:.%]+\]):\d{1,5}", re.ASCII)
_NO_SERIAL = "(no serial number)"
_POLL_SECONDS = 0.25
# A connection that another program has only just made is offline for a moment too.
_STALE_SECONDS = 2
# Each command gets this long, however near the deadline is.
_LEAST_SECONDS = 3


def _name_among(device: Device, devices: Sequence[Device]) -> str:
    """Returns the name by which adb knows this device alone. Many images give every board the same serial."""
    is_unique = device.serial != _NO_SERIAL and [other.serial for other in devices].count(device.serial) == 1
    return device.serial if is_unique else device.port or device.serial


def _urls(chosen: Sequence[Device], devices: Sequence[Device]) -> str:
    return listing([f"adb://{quote(_name_among(device, devices), safe=':[]')}" for device in chosen], most=20)


def _choose(devices: Sequence[Device], serial: str) -> Device | None:
    """Returns the device with a serial or at a USB port, or without either the only one. None if there is none."""
    matching = [device for device in devices if not serial or serial in (device.serial, device.port)]
    if len(matching) > 1:
        which = f" with the serial {serial}" if serial else ""
        raise InputError(
            f"adb has {len(matching)} devices{which}: {_urls(matching, devices)}.",
            "Give one of these as the target, or set ANDROID_SERIAL.",
        )
    return next(iter(matching), None)


def _absent(serial: str, devices: Sequence[Device]) -> BoardError:
    if devices:
        return BoardError(f"adb has no device {serial}, only {_urls(devices, devices)}.", "Check the serial.")
    return BoardError(
        f"adb has no device {serial}".strip() + ".",
        "Check the cable, and that the board runs adbd. For one on the network, give adb://HOST:PORT.",
    )


def _not_ready(device: Device, seconds: float) -> DevprofError:
    if device.state is State.UNAUTHORIZED:
        return AccessError(
            f"The adb device {device.serial} is unauthorized: it has not accepted this machine's key.",
            "Confirm the key on the board, or add ~/.android/adbkey.pub to its adb_keys.",
        )
    if device.state is State.NO_PERMISSIONS:
        return AccessError(
            f"This user has no permissions for the USB port of the adb device {device.serial}.",
            "Add a udev rule for it, join the group plugdev, and plug it in again.",
        )
    return BoardError(
        f"The adb device {device.serial} is still offline after {seconds:g} s.",
        "Check that the board is up and runs adbd, then plug it in again or run `adb reconnect offline`.",
    )


class DeviceWait:
    """One wait for a device, of at most about `seconds`. An empty `serial` stands for the only device."""

    def __init__(self, adb: Adb, serial: str, seconds: float) -> None:
        self._adb, self._serial = adb, serial
        self.deadline, self._stale = Deadline(seconds), Deadline(_STALE_SECONDS)
        self._may_connect = bool(_NETWORK_ADDRESS.fullmatch(serial))

    def run(self, *arguments: str) -> str | None:
        """Returns what an adb command printed, or None if the time ran out."""
        return self._adb.run(*arguments, seconds=max(self.deadline.remaining, _LEAST_SECONDS))

    def _connect(self, *, anew: bool) -> list[Device]:
        """Has the server connect to the board's address, and returns the devices that it then has."""
        self._may_connect = False
        if anew:
            self.run("disconnect", self._serial)
        said = self.run("connect", self._serial)
        devices = self._adb.devices()
        if not _choose(devices, self._serial):
            why = "There was no answer." if said is None else f"It said: {one_line(said[-200:].strip())}"
            raise BoardError(
                f"adb cannot connect to {self._serial}. {why}",
                "Check that the board is up, and its adbd listens there.",
            )
        return devices

    def ready_name(self) -> str:
        """Waits until adb lists the device as ready, and returns the name to give to `adb -s`."""
        while True:
            devices = self._adb.devices()
            device = _choose(devices, self._serial)
            # After the board has rebooted, the server may keep the dead connection for a long time.
            is_stale = device is not None and device.state is State.OFFLINE and self._stale.passed
            if self._may_connect and (device is None or is_stale):
                devices = self._connect(anew=is_stale)
                device = _choose(devices, self._serial)
            if device is None:
                raise _absent(self._serial, devices)
            if device.state is State.READY:
                return _name_among(device, devices)
            if device.state is State.NO_PERMISSIONS or self.deadline.passed:
                raise _not_ready(device, self.deadline.seconds)
            pause(_POLL_SECONDS)
