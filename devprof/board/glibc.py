"""Which release of glibc a board has. Its symbol versions do not tell: 2.31 added none, and so ends at GLIBC_2.30."""

import re

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.board.agent.client import Agent

# In the banner that the library prints when it is run as a program.
_BEFORE_THE_RELEASE = b" release version "


def glibc_release(agent: Agent, path: str, identity: object) -> str | None:
    """Returns the release, such as `2.31`, of the C library at `path`. It is searched once for each `identity`."""
    cached = cache_dir() / "libraries" / cache_key("release", identity)
    if cached.is_file():
        return cached.read_text()
    release = re.match(rb"\d+(\.\d+)+", agent.find(path, _BEFORE_THE_RELEASE) or b"")
    if release is None:
        return None
    write_atomically(cached, release[0])
    return release[0].decode()
