"""Remembers the fallback that a login needed, so that the next does not begin with the same failed connection.

From OpenSSH 9.8 on, a server turns a host away after four of those in quick succession, even if a login follows each.
"""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.board.transport.ssh.route import Hop
from devprof.errors import DevprofError

_REMEMBERED_SECONDS = 3600


class Fallback:
    """Remembers for an hour that one route, with one set of credentials, needed the fallback login `name`.

    The next connection then skips the attempt that fails. No secret is stored.
    """

    def __init__(self, name: str, route: Sequence[Hop]) -> None:
        hops = [
            (str(hop), hop.endpoint.settings, hop.target.ssh.identity_file, hop.passwords.known is None, hop.accept_key)
            for hop in route
        ]
        self._mark = cache_dir() / "ssh" / f"fallback-{cache_key(name, hops, os.environ.get('SSH_AUTH_SOCK'))}"
        self.was_needed = False
        with contextlib.suppress(OSError):
            self.was_needed = 0 <= time.time() - self._mark.stat().st_mtime < _REMEMBERED_SECONDS

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        """Records the outcome of the fallback login in the block.

        If it fails, the next login starts from the beginning.
        """
        try:
            yield
        except DevprofError:
            with contextlib.suppress(OSError):
                self._mark.unlink()
            raise
        if not self.was_needed:
            with contextlib.suppress(OSError):
                write_atomically(self._mark, b"")
