"""Finds out what the board is, chooses a work folder, and starts the agent there."""

import hashlib
import re
import secrets
from typing import NamedTuple

from devprof.base.progress import Task
from devprof.board.agent.client import Agent
from devprof.board.transport.shell import Shell, word
from devprof.errors import BoardError
from devprof.target.arch import Abi, abi_of

_USUAL_ROOTS = '/tmp /var/tmp "$HOME" /dev/shm /run'


class Identity(NamedTuple):
    """`roots` are the writable candidates for the work folder's parent; `agents` the paths of those installed."""

    abi: Abi
    uid: str
    roots: list[str]
    agents: list[str]


def identify(shell: Shell, work_root: str | None) -> Identity:
    """The ABI is that of /bin/sh: `uname` describes the kernel, which may be 64-bit under a 32-bit system."""
    roots = word(work_root) if work_root else _USUAL_ROOTS
    output = shell.query(
        "dd if=/bin/sh bs=40 count=1 2>&-|(od -v -b||hexdump -v -b);"
        'while read k u x&&[ $k != Uid: ];do :;done</proc/self/status;echo "uid $u";'
        + (f"mkdir -p {roots};" if work_root else "")
        + f'for r in {roots};do [ -d "$r" -a -w "$r" ]&&echo "root $r";d=$r/devprof-$u;'
        'for a in "$d"/agent-*;do [ -O "$d" -a ! -L "$d" -a -x "$a" ]&&echo "agent $a";done;done'
    )
    dump = [value for line in re.findall(r"^[0-9a-f]{7} (.*)", output, re.MULTILINE) for value in line.split()]
    abi = abi_of(bytes(int(value, 8) for value in dump if re.fullmatch("[0-3][0-7]{2}", value)))
    uid = re.search(r"^uid (\d+)", output, re.MULTILINE)
    if abi is None or uid is None:
        raise BoardError(
            f"Cannot tell what the board is; its shell said: {output.strip()[:300]}", "It needs /proc, dd and od."
        )
    found = {kind: re.findall(rf"^{kind} (/.*)", output, re.MULTILINE) for kind in ("root", "agent")}
    if not found["root"]:
        raise BoardError(
            f"The login cannot write to {work_root or _USUAL_ROOTS}.", "Set work_root to a folder that it can write to."
        )
    return Identity(abi, uid[1], list(dict.fromkeys(found["root"])), found["agent"])


def _choose_folder(shell: Shell, identity: Identity) -> str:
    for root in identity.roots:
        folder = f"{root.rstrip('/')}/devprof-{identity.uid}"
        output = shell.query(
            f'd={word(folder)};mkdir -p "$d"&&[ -O "$d" -a ! -L "$d" ]&&chmod 700 "$d"&&t=$d/test$$&&'
            'echo "exit 0">"$t"&&chmod 700 "$t"&&"$t"&&echo usable;rm -f "$t"'
        )
        if "usable" in output.split():
            return folder
    raise BoardError(
        f"No program can be run from {', '.join(identity.roots)}: each is full, mounted noexec or someone else's.",
        "Set work_root to a folder that allows execution.",
    )


def start_agent(shell: Shell, identity: Identity, program: bytes, task: Task) -> tuple[Agent, str, int]:
    """Returns the agent, the work folder, and the size of the agent if it had to be sent."""
    digest = hashlib.sha256(program).digest()
    name = f"agent-{digest.hex()[:8]}"
    path, sent = next((path for path in identity.agents if path.endswith("/" + name)), None), 0
    if path is None:
        task.stage("connect", "sending the agent")
        path, sent = f"{_choose_folder(shell, identity)}/{name}", len(program)
        draft = f"{path.removesuffix(name)}new-{secrets.token_hex(4)}"
        shell.put(draft, program)
        output = shell.query(
            f'd={word(draft)};p={word(path)};chmod 700 "$d"&&"$d"&&mv "$d" "$p";rm -f "$d";"$p"&&echo works'
        )
        if "works" not in output.split():
            raise BoardError(
                f"devprof's agent does not run on the board: {output.strip()[:200]}", "Check the target's toolchain."
            )
    agent = Agent(shell.start_agent(path), shell.rate)
    try:
        if sent and agent.digests({path: sent})[path] != (sent, digest):
            agent.remove([path])
            raise BoardError("devprof's agent arrived damaged.", "Try again.")
    except BaseException:
        agent.close()
        raise
    return agent, path.removesuffix("/" + name), sent
