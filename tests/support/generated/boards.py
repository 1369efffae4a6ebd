"""Quiet virtual boards with the job, the witness and an ordinary login on them."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from devprof import api
from devprof.base.folders import cache_dir
from devprof.base.progress import Task
from devprof.board.providers.virtual.image import ensure_image
from devprof.board.transport.shell import Shell
from support.boards import Board, make_key
from support.generated.buffers import Source

_SOURCES = Path(__file__).parent
_USER_ID = 1000
COMPILER_FLAGS = ("-O1", "-Wall", "-Wextra", "-Werror", "-D_FILE_OFFSET_BITS=64", "-pthread")


class BoardType(NamedTuple):
    """A kind of virtual board. `hidden` are files and fields of /proc that its kernel is made to lack.

    `sources` are the drivers that it has.
    """

    name: str
    target: str
    compiler: str
    is_64_bit: bool = True
    hidden: tuple[bytes, ...] = ()
    has_cgroups: bool = True
    sources: tuple[Source, ...] = ()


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
ARMV7_DRIVERS = ARMV7._replace(
    name="armv7-drivers",
    target=str(_SOURCES / "armv7-drivers.toml"),
    sources=tuple(source for source in Source if source is not Source.UDMABUF),
)
AARCH64_DRIVERS = AARCH64._replace(
    name="aarch64-drivers", target=str(_SOURCES / "aarch64-drivers.toml"), sources=tuple(Source)
)
DRIVERS_WITHOUT_SMAPS = AARCH64_DRIVERS._replace(name="drivers-without-smaps", hidden=WITHOUT_SMAPS.hidden)

# The user may open the drivers' devices, and a login may have more descriptors and locked memory than by default.
_ADD_LOGINS = f"""
echo user:x:{_USER_ID}:{_USER_ID}::/home/user:/bin/sh >>/etc/passwd
echo user:x:{_USER_ID}: >>/etc/group
mkdir -p /home/user/.ssh /root/.ssh
cp /etc/key /root/.ssh/authorized_keys
cp /etc/key /home/user/.ssh/authorized_keys
chown -R user:user /home/user
for device in /dev/video* /dev/dri/* /dev/udmabuf; do [ ! -e $device ] || chmod 666 $device; done
witness allow $(cat /var/run/dropbear.pid)
"""
# These are the files that kinds.c needs, and room for more pipes, sockets and messages than there is by default.
_PREPARE_FOR_JOBS = """
mkdir -p /mnt/ramfs
mount -t ramfs ramfs /mnt/ramfs
mkdir -m 777 /tmp/generated /dev/shm/generated /mnt/ramfs/generated /var/tmp/generated
mkfifo -m 666 /run/job-started
truncate -s 96M /var/tmp/model
dd if=/dev/zero of=/dev/shm/model bs=1M count=56 2>/dev/null
chmod 644 /var/tmp/model /dev/shm/model
cd /proc/sys
echo 0 >fs/pipe-user-pages-soft
echo 8192 >fs/mqueue/msg_max
echo 33554432 >kernel/msgmnb
echo 8192 >kernel/threads-max
echo 200000 >fs/epoll/max_user_watches
echo 1048576 >net/core/rmem_max
echo 32768 32768 32768 | tee net/ipv4/tcp_mem >net/ipv4/udp_mem
[ ! -e vm/nr_hugepages ] || echo 26 >vm/nr_hugepages
"""
# This file lists the process groups that are left running until the next job.
_LEFT = "/run/left-running"
_END_THOSE_LEFT = f"[ ! -e {_LEFT} ] || {{ kill -9 $(sed s/^/-/ {_LEFT}); rm {_LEFT}; usleep 200000; }}"


class Cost(NamedTuple):
    """What the kernel says that a program costs, the part of it that is pages of files, and the time to its peak."""

    bytes: int
    file_bytes: int
    seconds: float


class WitnessError(Exception):
    """The harness could not establish a truth, which is no fault of devprof's."""


def _user_id(as_root: bool) -> int:
    return 0 if as_root else _USER_ID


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
        return self._witness(f"{_END_THOSE_LEFT}; witness held {_user_id(as_root)} {' '.join(command)}")

    def cost_of_program(self, command: str, folder: str = "/var/tmp") -> Cost:
        """Returns the cost at its peak of a program of one process, which runs in `folder` to its end."""
        return self._witness(f"cd {folder} && witness traced 0 {command}")

    def start_neighbour(self, part: str) -> None:
        """Starts a program of root's that takes this part once a job has started, and keeps it."""
        program = f"read line </run/job-started; exec job single 0 steps stopped heap:0 {part}"
        self.shell.query(f'setsid sh -c "{program}" </dev/null >/dev/null 2>&1 & echo $! >>{_LEFT}')

    def start_service(self, command: Sequence[str], *, as_root: bool) -> int:
        """Starts a job that stays at its peak, and returns its process's number once it is there."""
        said = self.shell.query(f"witness left {_user_id(as_root)} {' '.join(command)} | tee -a {_LEFT}")
        if not said.strip().isdecimal():
            raise WitnessError(f"the service did not reach its peak: {said.strip()[-300:]}")
        return int(said)


def _build(board: BoardType, folder: Path, source: str, links: Mapping[str, Sequence[str]]) -> list[Path]:
    """Returns programs that it makes in `folder` from one source. `links` has the linker's flags for each name."""
    compiler, units = [board.compiler, *COMPILER_FLAGS], (source, "kinds", "buffers")
    for unit in units:
        if not (folder / f"{unit}.o").exists():
            subprocess.run([*compiler, "-c", _SOURCES / f"{unit}.c"], cwd=folder, check=True)
    for name, flags in links.items():
        subprocess.run([*compiler, *(f"{unit}.o" for unit in units), *flags, "-s", "-o", name], cwd=folder, check=True)
    return [folder / name for name in links]


def _build_jobs(board: BoardType, folder: Path) -> list[Path]:
    (folder / "job.sh").write_text('#!/bin/sh\n/usr/bin/job "$@"\nexit $?\n')
    (folder / "job.sh").chmod(0o755)
    return [*_build(board, folder, "job", {"job": [], "job-static": ["-static"]}), folder / "job.sh"]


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


def _set_up(shell: Shell, script: str) -> None:
    said = shell.query(f"set -e\n{script}\nsync\necho ready")
    assert said.strip() == "ready", said


@contextlib.contextmanager
def board_with_logins(board: BoardType, folder: Path, programs: Sequence[Path]) -> Iterator[tuple[Board, QuietBoard]]:
    """Yields a new board with the witness and these programs in /usr/bin, on which root and a user can log in."""
    programs, key = [*programs, *_build(board, folder, "witness", {"witness": []})], make_key(folder / "key")
    with _booted(board, folder) as booted, booted.shell() as shell:
        for program in programs:
            shell.put(f"/usr/bin/{program.name}", program.read_bytes())
        shell.put("/etc/key", key.with_suffix(".pub").read_bytes())
        _set_up(shell, f"cd /usr/bin; chmod 755 {' '.join(program.name for program in programs)}{_ADD_LOGINS}")
        for user in ("root", "user"):
            # Its host key is new at each boot, and its port leads to this process's own child.
            (folder / f"{user}.toml").write_text(
                f'url = "ssh://{user}@127.0.0.1:{booted.running.port}"\nconnect_timeout = 60\n'
                '[ssh]\nidentity_file = "key"\nhost_key = "ignore"\nuse_config = false\n'
            )
        yield booted, QuietBoard(shell, folder)


@contextlib.contextmanager
def quiet_board(board: BoardType, folder: Path) -> Iterator[QuietBoard]:
    """Yields a new board that is ready for jobs. No two boards that are up may have a `folder` of the same name."""
    with board_with_logins(board, folder, _build_jobs(board, folder)) as (_, quiet):
        _set_up(quiet.shell, _PREPARE_FOR_JOBS + ("" if board.has_cgroups else "umount /sys/fs/cgroup"))
        yield quiet
