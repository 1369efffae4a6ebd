"""Finds Debian's archive, whatever this host's own packages come from."""

import os
import platform
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from devprof.base.tools import find_tool, make_environment, run_tool
from devprof.errors import BuildError, InputError

DEFAULT_RELEASE = "bookworm"
ALTERNATIVES_HINT = "Or set DEVPROF_APT_SOURCES to a sources.list for a mirror of Debian, or use a -user target."
_MOVING_NAMES = ("oldoldstable", "oldstable", "stable", "testing", "unstable", "sid")


def board_release(chosen: str | None = None) -> str:
    """Returns the code name of a board's Debian release, if its file has not `chosen` one. It is never the host's."""
    release = chosen or os.environ.get("DEVPROF_DEBIAN_RELEASE") or DEFAULT_RELEASE
    if not re.fullmatch(r"[a-z]+", release) or release in _MOVING_NAMES:
        origin = "The target's `release`" if chosen else "DEVPROF_DEBIAN_RELEASE"
        raise InputError(
            f"{origin} is {release!r}, which is not the code name of one release.",
            "Use bullseye for Debian 11, bookworm for Debian 12, or trixie for Debian 13.",
        )
    return release


def _debian_release_of_host() -> str | None:
    try:
        system = platform.freedesktop_os_release()
    except OSError:
        return None
    return system.get("VERSION_CODENAME") if system["ID"] == "debian" else None


def _mirrors_of_host() -> list[str]:
    """Returns the mirrors from which a Debian host gets its own release.

    Behind a firewall, no others may be in reach.
    """
    release = _debian_release_of_host()
    if release is None:
        return []
    listing = [find_tool("apt-get", "apt"), "indextargets", "--no-release-info", "--format", "mirror $(REPO_URI)"]
    done = run_tool([*listing, f"Release: {release}", "Component: main"], seconds=60, env=make_environment(os.environ))
    return re.findall(r"^mirror (\S+)$", done.stdout, re.MULTILINE)


def _default_mirror(mmdebstrap: str) -> str:
    """Returns mmdebstrap's mirror, by having it lay out a system with no packages, which takes no network."""
    # With no package there is no script to run outside a chroot and no signature to check.
    options = ["--variant=extract", "--mode=chrootless", "--skip=update,check/chrootless,check/signed-by"]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch, "root")
        done = run_tool([mmdebstrap, *options, DEFAULT_RELEASE, root], seconds=120, env=make_environment(os.environ))
        sources = "".join(path.read_text() for path in sorted(root.glob("etc/apt/sources.list*")) if path.is_file())
    if found := re.search(rf"^deb .*?(\S+) {DEFAULT_RELEASE} main$", sources, re.MULTILINE):
        return found[1]
    raise BuildError(
        f"mmdebstrap did not say where Debian's archive is: {done.stdout.strip()[-300:]}",
        f"Install it anew. {ALTERNATIVES_HINT}",
    )


def debian_mirrors() -> Iterator[str]:
    """Yields at least one address that may have Debian's archive, the nearest first. Only a signature can tell."""
    own = list(dict.fromkeys(address.rstrip("/") for address in _mirrors_of_host()))
    yield from own
    if mmdebstrap := shutil.which("mmdebstrap"):
        if (usual := _default_mirror(mmdebstrap)) not in own:
            yield usual
    elif not own:
        raise BuildError(
            "This machine's apt sources are not Debian's, and mmdebstrap, which knows Debian's, is not installed.",
            f"Run: apt-get install mmdebstrap debian-archive-keyring. {ALTERNATIVES_HINT}",
        )
