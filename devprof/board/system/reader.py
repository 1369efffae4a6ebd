"""Asks a board's shell what the board is, and takes samples of its memory."""

import contextlib
import math
import os
import re
from collections.abc import Iterator

from devprof.base.deadline import uninterrupted
from devprof.base.progress import Task
from devprof.board.agent.bootstrap import ABI_SCRIPT, abi_in
from devprof.board.providers import provider_for
from devprof.board.providers.virtual.identity import identity_in
from devprof.board.system.scripts import END, facts_script, sample_scripts
from devprof.board.transport.shell import Shell
from devprof.errors import BoardError
from devprof.model import Board
from devprof.target import Target

# Some awks give up when a process ends while its file is being read.
_ATTEMPTS = 4
_NEEDS = "meminfo needs /proc, and a shell with awk."


@contextlib.contextmanager
def open_board_shell(target: Target, task: Task) -> Iterator[Shell]:
    """Yields a shell on the target's board. It starts no agent and takes no lock."""
    with contextlib.ExitStack() as shield, contextlib.ExitStack() as stack:
        try:
            provider = provider_for(target)
            reached = provider.acquire(target, task, stack)
            task.stage("connect", "connecting")
            yield stack.enter_context(contextlib.closing(provider.connect(reached, task)))
        finally:
            shield.enter_context(uninterrupted())


def _reply(shell: Shell, script: str) -> str:
    """Returns the whole output of a script, without the line that marks its end."""
    for _ in range(_ATTEMPTS):
        output = shell.slow_query(script).strip()
        if output.endswith(END):
            return output.removesuffix(END)
    raise BoardError(f"The board's memory could not be read; its shell said: {output[-200:]}", _NEEDS)


def describe_board(shell: Shell, target: Target) -> Board:
    """Returns what the board says of itself, apart from its memory."""
    output = _reply(shell, f"{ABI_SCRIPT};{facts_script()}")
    facts, abi = dict(re.findall(r"(?m)^([a-z-]+) (.*\S)", output)), abi_in(output)
    if not all(facts.get(key, "").isdecimal() for key in ("page-kib", "cores")) or facts["page-kib"] == "0":
        raise BoardError(f"Cannot tell what the board is; its shell said: {output.strip()[-200:]}", _NEEDS)
    emulation = target.capabilities.emulation or ("system" if "emulated" in facts else None)
    return Board(
        abi=abi.name if abi else "unknown",
        kernel=facts.get("kernel", ""),
        cores=max(1, int(facts["cores"])),
        page_bytes=1024 << round(math.log2(int(facts["page-kib"]))),
        transport=shell.kind,
        emulation=emulation,
        image=identity_in(facts.get("image", "")),
        huge_pages=facts.get("huge-pages"),
        boot_id=facts.get("boot-id"),
    )


def take_sample(shell: Shell, target: Target) -> str:
    """Returns the text of one sample."""
    host = f"host {os.getpid()}\n" if target.capabilities.runs_on_host else ""
    return host + "".join(_reply(shell, script) for script in sample_scripts())
