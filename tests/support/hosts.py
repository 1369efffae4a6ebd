"""What the tests do differently on hosts other than Debian 12."""

import platform

from support.cli import devprof


def predict_for_this_host(target, folder, monkeypatch):
    """Checks the target, unless this host has Debian 12's libraries.

    A prediction is for Debian 12's libraries until the target is checked. Other tests must not see the check.
    """
    if platform.libc_ver() != ("glibc", "2.36"):
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        devprof("targets", "check", target)
