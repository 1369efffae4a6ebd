"""Target URLs."""

import os
import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from devprof.base.strict import suggest
from devprof.base.text import without_password
from devprof.errors import InputError
from devprof.target.schemes import SCHEMES

_ADB_PORT = 5555


class Address(NamedTuple):
    """A target's URL in parts, with percent signs decoded. A device's serial is its `host`."""

    scheme: str
    host: str = ""
    port: int | None = None
    user: str | None = None
    path: str = ""
    options: tuple[tuple[str, str], ...] = ()

    def option(self, name: str) -> str | None:
        return dict(self.options).get(name)

    @property
    def baud(self) -> int:
        return int(self.option("baud") or 115200)


def url_host(host: str) -> str:
    """A host as it stands in a URL, where an IPv6 address has brackets."""
    return f"[{host}]" if ":" in host else host


def _serial_address(url: str) -> Address | None:
    """Splits the URL of a scheme that names a device by its serial. None for any other."""
    name, found, rest = url.strip().partition("://")
    scheme = SCHEMES.get(name.lower())
    if not found or scheme is None or scheme.serial_variable is None:
        return None
    # Boards without a serial of their own may have a row of question marks.
    written, *query = re.split(r"\?(?=\w+=)", rest, maxsplit=1)
    serial = unquote(written.removesuffix("/")) or os.environ.get(scheme.serial_variable, "")
    if not serial.isprintable():
        raise InputError(f"{url!r}: the serial holds a control character.", "`adb devices` lists the serials.")
    if re.fullmatch(r"(\d{1,3}\.){3}\d{1,3}|\[.*:.*\]", serial):
        serial += f":{_ADB_PORT}"
    address = Address(name.lower(), serial, options=tuple(parse_qsl("".join(query), keep_blank_values=True)))
    _check_options(address, url)
    return address


def canonical_url(url: str) -> str:
    """Returns the same URL for all the ways of writing a device's serial, and any other URL as it is."""
    address = _serial_address(url)
    if address is None:
        return url
    return f"{address.scheme}://{quote(address.host)}?{urlencode(address.options)}"


def parse_address(url: str) -> Address:
    """Splits a target's URL.

    Raises InputError for one that is unknown, incomplete or unsafe, or that holds a password.
    """
    shown = without_password(url)
    if shown != url:
        raise InputError(
            f"The URL {shown} holds a password, which other users could read in the process list.",
            "Leave it out and set DEVPROF_PASSWORD.",
        )
    if address := _serial_address(url):
        return address
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError as error:
        raise InputError(f"{url} is not a valid URL: {error}.", "An example: ssh://root@board.local:22") from error
    if parts.scheme not in SCHEMES:
        raise InputError(f"{url!r} does not start with a known scheme.", suggest(parts.scheme, SCHEMES))
    options = tuple(parse_qsl(parts.query, keep_blank_values=True))
    # Not `hostname`, which lowers the case of SSH aliases and place names.
    host_and_port = parts.netloc.rpartition("@")[2]
    host = unquote(re.sub(r":\d*$", "", host_and_port).strip("[]"))
    user = unquote(parts.username or "") or dict(options).get("user")
    address = Address(parts.scheme, host, port, user, unquote(parts.path), options)
    _check_options(address, url)
    _check_place(address, url)
    return address


def _check_options(address: Address, url: str) -> None:
    allowed = SCHEMES[address.scheme].options
    for key, _ in address.options:
        if allowed is not None and key not in allowed:
            hint = suggest(key, allowed) if allowed else "Remove it."
            raise InputError(f"{url}: unknown option {key!r}.", hint)
    baud = address.option("baud")
    if baud and not re.fullmatch(r"[1-9][0-9]{2,7}", baud):
        raise InputError(f"{url}: the baud rate is not a usable number.", "An example: ?baud=115200")


def _check_place(address: Address, url: str) -> None:
    if any(re.search(r"^-|[\s\x00-\x1f]", word) for word in (address.host, address.user or "")):
        raise InputError(f"{url}: the host or user starts with a dash or holds a space.", "Correct the URL.")
    scheme = SCHEMES[address.scheme]
    if not scheme.is_complete(address):
        raise InputError(f"{url} is not a complete address.", f"An example: {scheme.example}")
