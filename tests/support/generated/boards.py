"""Quiet virtual boards with the job, the witness and an ordinary login on them."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from devprof import api
from devprof.base.folders import cache_dir
from devprof.base.progress import Task
from devprof.board.providers.virtual.image import ensure_image
from devprof.board.transport.shell import Shell
from support.boards import Board, make_key

_SOURCES = Path(__file__).parent
_USER_ID = 1000


class BoardType(NamedTuple):
    """A kind of virtual board. `hidden` are files and fields of /proc that its kernel is made to lack."""

    name: str
    target: str
    compiler: str
    is_64_bit: bool = True
    hidden: tuple[bytes, ...] = ()
    has_cgroups: bool = True


X86_64 = BoardType("x86-64", str(_SOURCES / "x86-64.toml"), "gcc")
ARMV7 = BoardType("armv7", "armv7-neon", "arm-linux-gnueabihf-gcc", is_64_bit=False)
AARCH64 = BoardType("aarch64", "aarch64-neon", "aarch64-linux-gnu-gcc")
# Only this architecture's kernel is not compressed, so that its names can be changed.
WITHOUT_SMAPS = AARCH64._replace(name="without-smaps", hidden=(b"\0smaps\0", b"\0smaps_rollup\0", b"\0pagemap\0"))
OLD_PROC = AARCH64._replace(
    name="linux-4.4",
    hidden=(
        *(b"\0smaps_rollup\0", b"\0oom_kill\0", b"\0stat_refresh\0"),
        *(b"RssAnon:", b"RssFile:", b"RssShmem:", b"KReclaimable:", b"Percpu:", b"Hugetlb:  "),
    ),
    has_cgroups=False,
)

# A job may have more descriptors, pipes, sockets and messages than a login gets by default.
_SET_UP = f"""set -e
chmod 755 /usr/bin/job* /usr/bin/witness
echo user:x:{_USER_ID}:{_USER_ID}::/home/user:/bin/sh >>/etc/passwd
echo user:x:{_USER_ID}: >>/etc/group
mkdir -p /home/user/.ssh /root/.ssh /mnt/ramfs
cp /etc/key /root/.ssh/authorized_keys
cp /etc/key /home/user/.ssh/authorized_keys
chown -R user:user /home/user
mount -t ramfs ramfs /mnt/ramfs
mkdir -m 777 /tmp/generated /dev/shm/generated /mnt/ramfs/generated /var/tmp/generated
mkfifo -m 666 /run/job-started
truncate -s 96M /var/tmp/model
dd if=/dev/zero of=/dev/shm/model bs=1M count=56 2>/dev/null
chmod 644 /var/tmp/model /dev/shm/model
witness allow $(cat /var/run/dropbear.pid)
cd /proc/sys
echo 0 >fs/pipe-user-pages-soft
echo 8192 >fs/mqueue/msg_max
echo 33554432 >kernel/msgmnb
echo 8192 >kernel/threads-max
echo 200000 >fs/epoll/max_user_watches
echo 1048576 >net/core/rmem_max
echo 32768 32768 32768 | tee net/ipv4/tcp_mem >net/ipv4/udp_mem
[ ! -e vm/nr_hugepages ] || echo 26 >vm/nr_hugepages
sync
"""
_END_NEIGHBOUR = "[ ! -e /run/neighbour ] || { kill -9 $(cat /run/neighbour); rm /run/neighbour; usleep 200000; }"


class Cost(NamedTuple):
    """What the kernel says that a program costs, the part of it that is pages of files, and the time to its peak."""

    bytes: int
    file_bytes: int
    seconds: float


class WitnessError(Exception):
    """The harness could not establish a truth, which is no fault of devprof's."""


class QuietBoard:
    """A board that is up, with a shell of root's. `folder` has the programs, and a target file for each login."""

    def __init__(self, shell: Shell, folder: Path) -> None:
        self.shell, self.folder = shell, folder

    def target(self, *, as_root: bool = True) -> Path:
        return self.folder / ("root.toml" if as_root else "user.toml")

    def _witness(self, script: str) -> Cost:
        said = self.shell.query(script)
        if not (cost := re.search(r"^cost (\d+) (\d+) (\d+)$", said, re.MULTILINE)) or "broken: " in said:
            raise WitnessError(f"the unprofiled run failed: {said.strip()[-300:]}")
        return Cost(int(cost[1]), int(cost[2]), int(cost[3]) / 1000)

    def cost_of_job(self, command: Sequence[str], *, as_root: bool) -> Cost:
        """Returns the cost of a job that stays at its peak, and leaves the board tidy."""
        user = 0 if as_root else _USER_ID
        return self._witness(f"{_END_NEIGHBOUR}; witness held {user} {' '.join(command)}")

    def cost_of_program(self, command: str, folder: str = "/var/tmp") -> Cost:
        """Returns the cost at its peak of a program of one process, which runs in `folder` to its end."""
        return self._witness(f"cd {folder} && witness traced 0 {command}")

    def start_neighbour(self, part: str) -> None:
        """Starts a program of root's that takes this part once a job has started, and keeps it."""
        program = f"read line </run/job-started; exec job single 0 steps stopped heap:0 {part}"
        self.shell.query(f'setsid sh -c "{program}" </dev/null >/dev/null 2>&1 & echo $! >/run/neighbour')


def _build(board: BoardType, folder: Path) -> list[Path]:
    """Returns the programs for a board, which it makes in `folder`."""
    compiler = [board.compiler, "-O1", "-Wall", "-Wextra", "-Werror", "-D_FILE_OFFSET_BITS=64", "-pthread"]
    for name in ("kinds", "job", "witness"):
        subprocess.run([*compiler, "-c", _SOURCES / f"{name}.c"], cwd=folder, check=True)
    links = {"job": ["job.o"], "job-static": ["job.o", "-static"], "witness": ["witness.o"]}
    for name, words in links.items():
        subprocess.run([*compiler, *words, "kinds.o", "-s", "-o", name], cwd=folder, check=True)
    (folder / "job.sh").write_text('#!/bin/sh\n/usr/bin/job "$@"\nexit $?\n')
    (folder / "job.sh").chmod(0o755)
    return [folder / name for name in (*links, "job.sh")]


def _cache_with_hidden_names(board: BoardType, folder: Path) -> Path:
    """Returns a cache folder with a copy of the board's image, in whose kernel each hidden name begins with a z."""
    settings = api.load_target(board.target).virtual
    assert settings
    image = ensure_image(settings, Task(board.name))
    kernel = image.kernel.read_bytes()
    for name in board.hidden:
        assert name in kernel, name
        kernel = kernel.replace(name, re.sub(rb"\w", b"z", name, count=1))
    copy = folder / "cache" / image.kernel.relative_to(cache_dir().parent)
    shutil.copytree(image.kernel.parent, copy.parent)
    copy.write_bytes(kernel)
    return folder / "cache"


@contextlib.contextmanager
def _booted(board: BoardType, folder: Path) -> Iterator[Board]:
    target = folder / f"{folder.name}.toml"
    target.write_text(f'extends = "{board.target}"\n')
    variables = {"XDG_CACHE_HOME": str(_cache_with_hidden_names(board, folder))} if board.hidden else {}
    try:
        with mock.patch.dict(os.environ, variables):
            running = api.board_up(target)
        yield Board(target, running)
    finally:
        api.board_down(target)


@contextlib.contextmanager
def quiet_board(board: BoardType, folder: Path) -> Iterator[QuietBoard]:
    """Yields a new board of this type. No two boards that are up may have a `folder` of the same name."""
    programs, key = _build(board, folder), make_key(folder / "key")
    with _booted(board, folder) as booted, booted.shell() as shell:
        for program in programs:
            shell.put(f"/usr/bin/{program.name}", program.read_bytes())
        shell.put("/etc/key", key.with_suffix(".pub").read_bytes())
        said = shell.query(_SET_UP + ("" if board.has_cgroups else "umount /sys/fs/cgroup\n") + "echo ready")
        assert said.strip() == "ready", said
        for user in ("root", "user"):
            # Its host key is new at each boot, and its port leads to this process's own child.
            (folder / f"{user}.toml").write_text(
                f'url = "ssh://{user}@127.0.0.1:{booted.running.port}"\nconnect_timeout = 60\n'
                '[ssh]\nidentity_file = "key"\nhost_key = "ignore"\nuse_config = false\n'
            )
        yield QuietBoard(shell, folder)
