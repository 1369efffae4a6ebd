"""Starts the agent at once on a board that an earlier session has identified.

Asking a slow board's shell what it is takes longer than all the agent's own answers. What the host has cached is only a
guess: the board checks it, and a wrong one leads back to `bootstrap`.
"""

import contextlib
import posixpath
from collections.abc import Callable
from typing import NamedTuple

import msgspec

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.board.agent.bootstrap import FIRST_ROOT, ROOT_FILE, agent_name
from devprof.board.agent.client import Agent
from devprof.board.transport.shell import CommandShell, quote_for_script
from devprof.errors import BuildError
from devprof.target.arch import Abi, Isa, abi_of

_ELF_HEADER_BYTES = 40


class CachedIdentity(NamedTuple):
    """What a board was, and its work folder, which lay in the first of its roots."""

    abi: Abi
    folder: str


class IdentityCache:
    """The cached identity of the board at one address. Virtual boards share theirs, so `arch` counts too."""

    def __init__(self, url: str | None, work_root: str | None, arch: str | None = None) -> None:
        self._work_root = work_root
        self._file = cache_dir() / "identities" / cache_key(url, work_root, arch)

    def save(self, cached: CachedIdentity) -> None:
        with contextlib.suppress(OSError, UnicodeError):
            write_atomically(self._file, msgspec.json.encode(cached))

    def _condition(self, folder: str) -> str:
        """Returns a script that tests that the folder is ours alone, and in the root where others look for the lock."""
        root = f"r={FIRST_ROOT};read r x 2>&- <{ROOT_FILE};"
        if self._work_root:
            root = f"r={quote_for_script(self._work_root)};"
        there = f'd="${{r%/}}"/{quote_for_script(posixpath.basename(folder))};'
        return f'{root}{there}[ "$d" = {quote_for_script(folder)} -a -O "$d" -a ! -L "$d" ]'

    def start_agent(
        self, shell: CommandShell, agent_for: Callable[[Isa], bytes]
    ) -> tuple[Agent, CachedIdentity] | None:
        """Starts the agent in the cached folder.

        Returns None unless the board is as it was, and has the present agent.
        """
        try:
            cached = msgspec.json.decode(self._file.read_bytes(), type=CachedIdentity)
            if cached.abi.isa is None:
                return None
            path = f"{cached.folder}/{agent_name(agent_for(cached.abi.isa))}"
        except (OSError, msgspec.DecodeError, BuildError):
            return None
        channel = shell.start_agent_if(self._condition(cached.folder), path)
        if channel is None:
            return None
        with contextlib.ExitStack() as stack:
            agent = stack.enter_context(contextlib.closing(Agent(channel, shell.rate)))
            if abi_of(agent.read("/bin/sh", _ELF_HEADER_BYTES) or b"") != cached.abi:
                return None
            stack.pop_all()
        return agent, cached
