"""The host's side of things: devprof's folders, safe writes, locks and tools."""

import contextlib
import fcntl
import hashlib
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import platformdirs

from devprof.deadline import Deadline, pause
from devprof.errors import BoardError, BuildError, InputError
from devprof.progress import Task
from devprof.units import size

_PACKAGE = Path(__file__).resolve().parent


def shipped(name: str) -> Path:
    """`targets` or `firmware_hooks`: inside an installed package, or beside it in a checkout."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def cache_dir() -> Path:
    return platformdirs.user_cache_path("devprof")


def state_dir() -> Path:
    return platformdirs.user_state_path("devprof")


def config_dir() -> Path:
    return platformdirs.user_config_path("devprof")


def digest(*parts: object) -> str:
    """A short name for a cache entry that depends on `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_limited(path: Path, limit: int, what: str) -> bytes:
    """Reads a user's file, refusing one that is implausibly large for `what` it should be."""
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read the {what} {path}: {error.strerror}.", "Check the path.") from error
    if len(data) > limit:
        raise InputError(f"{path} is larger than {size(limit)}, the limit for a {what}.", "Check the path.")
    return data


def write_atomically(path: Path, data: bytes, mode: int = 0o666, *, durable: bool = False) -> None:
    """A reader sees the old contents or the new. `durable` also outlasts a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_ident()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path, seconds: float = 3600) -> Iterator[None]:
    """Holds a lock shared by all devprof processes and threads on this machine."""
    import filelock

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path)
    deadline = Deadline(seconds)
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except filelock.Timeout:
            if deadline.passed:
                raise InputError(f"Another devprof is using {path.parent}.", "Wait for it to end.") from None
            pause(0.05)
    try:
        yield
    finally:
        lock.release()


def holder_name() -> str:
    """Who this process is, for others who wait on its locks."""
    user = os.environ.get("USER") or os.environ.get("LOGNAME") or f"uid {os.getuid()}"
    return f"{user}@{os.uname().nodename} (pid {os.getpid()}, since {time.strftime('%H:%M:%S')})"


def wait_for_turn(attempt: Callable[[], str | None], what: str, seconds: float, task: Task) -> None:
    """Repeats `attempt`, which returns None once it has the lock, and else who holds it."""
    deadline, told = Deadline(seconds), None
    while (holder := attempt()) is not None:
        holder = holder or "another job"
        if deadline.passed:
            raise BoardError(
                f"After {seconds:g} s, {what} is still held by {holder}.", "Try later, or raise lock_timeout."
            )
        if told != holder:
            task.note(f"Waiting for {what}, which is held by {holder}.")
            told = holder
        pause(0.25)


@contextlib.contextmanager
def claimed(name: str, what: str, seconds: float, task: Task) -> Iterator[None]:
    """Holds a lock that all users of this machine share. It is freed when its holder ends, in any way."""
    path = os.path.join("/tmp" if os.access("/tmp", os.W_OK) else tempfile.gettempdir(), f"devprof-{name}.lock")
    with contextlib.suppress(FileExistsError):
        created = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL)
        os.fchmod(created, 0o666)
        os.close(created)
    with open(os.open(path, os.O_RDWR | os.O_NOFOLLOW), "r+b", buffering=0) as file:

        def attempt() -> str | None:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return os.pread(file.fileno(), 200, 0).decode(errors="replace")
            return None

        wait_for_turn(attempt, what, seconds, task)
        file.truncate(0)
        file.write(holder_name().encode())
        yield


def find_tool(name: str, package: str, path: str | None = None) -> str:
    found = shutil.which(name, path=path)
    if not found:
        raise BuildError(f"{name} is not installed.", f"On Debian or Ubuntu: apt-get install {package}")
    return os.path.abspath(found)


def make_environment(base: Mapping[str, str]) -> dict[str, str]:
    """Without the variables that a Makefile would pick up from whatever called devprof."""
    dropped = re.compile(r"MAKE\w*|MFLAGS|(C|CXX|CPP|LD)?FLAGS|ARCH|TYPE|USE_FPGA|CC|CXX|\w*PASSWORD\w*")
    return {name: value for name, value in base.items() if not dropped.fullmatch(name)} | {"LC_ALL": "C"}


def find_make() -> str:
    return find_tool("make", "make", os.environ.get("PATH", "") + os.pathsep + os.defpath)


def run_tool(
    command: Sequence[str | Path],
    *,
    seconds: float = 600,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_output: Callable[[str], None] | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs a host tool, with stderr merged into stdout. On an interrupt, its whole process group ends."""
    lines: list[str] = []
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="surrogateescape",
            process_group=0,
        )
    except OSError as error:
        raise BuildError(f"Cannot run {command[0]}: {error.strerror}.", "Check that it is installed.") from error

    def collect() -> None:
        assert process.stdout
        with process.stdout:
            for line in process.stdout:
                lines.append(line)
                if on_output:
                    on_output(line)
        process.wait()

    reader = threading.Thread(target=collect, daemon=True)
    reader.start()
    deadline = Deadline(seconds)
    try:
        while reader.is_alive():
            if deadline.passed:
                raise BuildError(f"{command[0]} did not finish within {seconds:g} s.", "Run it by hand to see why.")
            reader.join(deadline.slice)
            if process.poll() is not None:
                reader.join(2)  # a daemon that it started may hold the pipe open for good
                break
    finally:
        if process.poll() is None:
            # SIGTERM first: make then removes the half-written target.
            for number in (signal.SIGTERM, signal.SIGKILL):
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, number)
                reader.join(2)
    return subprocess.CompletedProcess(command, process.wait(), "".join(lines))
