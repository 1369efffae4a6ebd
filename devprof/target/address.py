"""Target URLs."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from devprof.base.strict import suggest
from devprof.errors import InputError

_SERIAL_OPTIONS = ("baud", "user", "work_root")
# None allows any option: for labgrid they are tags.
_SCHEMES: dict[str, tuple[str, ...] | None] = {
    "local": ("work_root",),
    "qemu-user": ("work_root",),
    "virtual": (),
    "ssh": ("work_root",),
    "serial": _SERIAL_OPTIONS,
    "serial+socket": _SERIAL_OPTIONS,
    "serial+rfc2217": _SERIAL_OPTIONS,
    "labgrid": None,
}


class Address(NamedTuple):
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


def without_password(url: str) -> str:
    """A URL that may be shown, even if it was typed with a password."""
    url = re.sub(r"(://[^:/@]*):.*@", r"\1@", url)
    return re.sub(r"(?i)([?&]pass\w*=)[^&]*", r"\1...", url)


def parse_address(url: str) -> Address:
    shown = without_password(url)
    if shown != url:
        raise InputError(
            f"The URL {shown} holds a password, which other users could read in the process list.",
            "Leave it out and set DEVPROF_PASSWORD.",
        )
    try:
        parts = urlsplit(url.strip())
        port = parts.port
    except ValueError as error:
        raise InputError(f"{url} is not a valid URL: {error}.", "An example: ssh://root@board.local:22") from error
    if parts.scheme not in _SCHEMES:
        raise InputError(f"{url!r} does not start with a known scheme.", suggest(parts.scheme, _SCHEMES))
    options = tuple(parse_qsl(parts.query, keep_blank_values=True))
    allowed = _SCHEMES[parts.scheme]
    for key, _ in options:
        if allowed is not None and key not in allowed:
            raise InputError(f"{url}: unknown option {key!r}.", suggest(key, allowed) if allowed else "Remove it.")
    # Not `hostname`, which lowers the case of SSH aliases and place names.
    host = unquote(re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).strip("[]"))
    user = unquote(parts.username) if parts.username else dict(options).get("user")
    address = Address(parts.scheme, host, port, user, unquote(parts.path), options)
    _check(address, url)
    return address


def _check(address: Address, url: str) -> None:
    if not re.fullmatch(r"[1-9][0-9]{2,7}", address.option("baud") or "115200"):
        raise InputError(f"{url}: the baud rate is not a usable number.", "An example: ?baud=115200")
    if any(re.search(r"^-|[\s\x00-\x1f]", word) for word in (address.host, address.user or "")):
        raise InputError(f"{url}: the host or user starts with a dash or holds a space.", "Correct the URL.")
    complete, example = {
        "ssh": (address.host and address.path in ("", "/"), "ssh://root@board.local"),
        "serial": (address.path and not address.host, "serial:///dev/ttyUSB0?baud=115200&user=root"),
        "serial+socket": (address.host and address.port, "serial+socket://console.local:7001"),
        "serial+rfc2217": (address.host and address.port, "serial+rfc2217://console.local:7001"),
        "labgrid": (address.host or address.options, "labgrid://place or labgrid://?board=de10"),
    }.get(address.scheme, (True, ""))
    if not complete:
        raise InputError(f"{url} is not a complete address.", f"An example: {example}")
