"""Finds out what the board is, chooses a work folder, and starts the agent there."""

import hashlib
import re
import secrets
from typing import NamedTuple

from devprof.base.progress import Task
from devprof.board.agent.client import Agent
from devprof.board.transport.shell import Shell, quote_for_script
from devprof.errors import BoardError, InputError
from devprof.target.arch import Abi, abi_of

FIRST_ROOT = "/tmp"
_USUAL_ROOTS = f'{FIRST_ROOT} /var/tmp "$HOME" /dev/shm /run'
# A board's image may name a folder that comes before those, as a virtual board names one on its disk.
ROOT_FILE = "/etc/devprof-root"
# Prints the ELF header of /bin/sh in octal.
ABI_SCRIPT = "dd if=/bin/sh bs=40 count=1 2>&-|(od -v -b||hexdump -v -b)"


class Identity(NamedTuple):
    """What a board's shell tells of it.

    `roots` are the writable candidates for the work folder's parent; `agents` the paths of those installed.
    """

    abi: Abi
    uid: str
    roots: list[str]
    agents: list[str]


def _identity_script(work_root: str | None) -> str:
    """Returns a script that prints the ELF header of /bin/sh in octal, then `uid`, `root` and `agent` lines."""
    script = f'{ABI_SCRIPT};while read k u x&&[ $k != Uid: ];do :;done</proc/self/status;echo "uid $u";'
    roots = f"$(cat {ROOT_FILE} 2>&-) {_USUAL_ROOTS}"
    if work_root:
        roots = quote_for_script(work_root)
        script += f"mkdir -p {roots};"
    return script + (
        f'for r in {roots};do [ -d "$r" -a -w "$r" ]&&echo "root $r";d=$r/devprof-$u;'
        'for a in "$d"/agent-*;do [ -O "$d" -a ! -L "$d" -a -x "$a" ]&&echo "agent $a";done;done'
    )


def _dumped_bytes(output: str) -> bytes:
    """The bytes that `od -b` or `hexdump -b` shows."""
    rows = re.findall(r"^[0-9a-f]{7} (.*)", output, re.MULTILINE)
    return bytes(int(value, 8) for value in " ".join(rows).split() if re.fullmatch("[0-3][0-7]{2}", value))


def abi_in(output: str) -> Abi | None:
    """Returns the ABI in the output of `ABI_SCRIPT`, or None if it has none."""
    return abi_of(_dumped_bytes(output))


def identify(shell: Shell, work_root: str | None) -> Identity:
    """Asks a board's shell for its ABI, the login's user id, the writable folders and the agents in them.

    The ABI is that of /bin/sh: `uname` describes the kernel, which may be 64-bit under a 32-bit system.
    """
    output = shell.query(_identity_script(work_root))
    abi = abi_in(output)
    uid = re.search(r"^uid (\d+)", output, re.MULTILINE)
    if abi is None or uid is None:
        message = f"Cannot tell what the board is; its shell said: {output.strip()[:300]}"
        raise BoardError(message, "It needs /proc, dd and od.")
    roots = re.findall(r"^root (/.*)", output, re.MULTILINE)
    if not roots:
        message = f"The login cannot write to {work_root or _USUAL_ROOTS}."
        raise BoardError(message, "Set work_root to a folder that it can write to.")
    agents = re.findall(r"^agent (/.*)", output, re.MULTILINE)
    return Identity(abi, uid[1], list(dict.fromkeys(roots)), agents)


def _choose_folder(shell: Shell, identity: Identity) -> str:
    """Makes the work folder in the first root from which a program can be run, and returns its path."""
    for root in identity.roots:
        folder = f"{root.rstrip('/')}/devprof-{identity.uid}"
        output = shell.query(
            f'd={quote_for_script(folder)};mkdir -p "$d"&&[ -O "$d" -a ! -L "$d" ]&&chmod 700 "$d"&&t=$d/test$$&&'
            'echo "exit 0">"$t"&&chmod 700 "$t"&&"$t"&&echo usable;rm -f "$t"'
        )
        if "usable" in output.split():
            return folder
    raise BoardError(
        f"No program can be run from {', '.join(identity.roots)}: each is full, mounted noexec or someone else's.",
        "Set work_root to a folder that allows execution.",
    )


def refuse_old_arm(shell: Shell) -> None:
    """Raises InputError if the board's CPU is older than ARMv7.

    Call it only once the agent has failed: a toolchain of the user's own may build one that runs.
    """
    # Not "CPU architecture" in cpuinfo, which is 7 on the ARMv6 of a Raspberry Pi Zero.
    cpu = shell.query('uname -m;while read -r l&&[ "$l" ];do echo "$l";done</proc/cpuinfo')
    if old := re.search(r"^armv([3-6])\w*$|\(v([3-6])[lb]\)$", cpu, re.MULTILINE):
        raise InputError(
            f"The board's CPU is ARMv{old[1] or old[2]}, and devprof needs ARMv7 or later.",
            "Use a newer board. `devprof estimate -t armv7-neon` gives 32-bit figures without one.",
        )


def _install(shell: Shell, program: bytes, folder: str, name: str) -> str:
    """Sends the agent, and returns its path.

    It gets its name only once it has run, so that no later session finds half of one.
    """
    path, draft = f"{folder}/{name}", f"{folder}/new-{secrets.token_hex(4)}"
    shell.put(draft, program)
    names = f"d={quote_for_script(draft)};p={quote_for_script(path)};"
    output = shell.query(names + 'chmod 700 "$d"&&"$d"&&mv "$d" "$p";rm -f "$d";"$p"&&echo works')
    if "works" not in output.split():
        refuse_old_arm(shell)
        message = f"devprof's agent does not run on the board: {output.strip()[:200]}"
        raise BoardError(message, "Check the target's toolchain.")
    return path


def agent_name(program: bytes) -> str:
    return f"agent-{hashlib.sha256(program).hexdigest()[:8]}"


def start_agent(shell: Shell, identity: Identity, program: bytes, task: Task) -> tuple[Agent, str, int]:
    """Starts the agent, after sending it if need be. Returns it, the work folder, and the bytes that were sent."""
    digest, name = hashlib.sha256(program).digest(), agent_name(program)
    path = next((path for path in identity.agents if path.endswith("/" + name)), None)
    sent = 0
    if path is None:
        task.stage("connect", "sending the agent")
        path = _install(shell, program, _choose_folder(shell, identity), name)
        sent = len(program)
    agent = Agent(shell.start_agent(path), shell.rate)
    try:
        if sent and agent.digests({path: sent})[path] != (sent, digest):
            agent.remove([path])
            raise BoardError("devprof's agent arrived damaged.", "Try again.")
    except BaseException:
        agent.close()
        raise
    return agent, path.removesuffix("/" + name), sent
