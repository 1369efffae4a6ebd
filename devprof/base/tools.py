"""Finds and runs the host's programs."""

import contextlib
import errno
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from devprof.base.deadline import Deadline
from devprof.base.debug_log import log_command, log_event
from devprof.errors import BuildError


def find_tool(name: str, package: str, path: str | None = None) -> str:
    """The absolute path of a program. `package` is the Debian package that an error tells the user to install."""
    found = shutil.which(name, path=path)
    if not found:
        raise BuildError(f"{name} is not installed.", f"On Debian or Ubuntu: apt-get install {package}")
    return os.path.abspath(found)


def make_environment(base: Mapping[str, str]) -> dict[str, str]:
    """An environment for make, without the variables that a Makefile would pick up from whatever called devprof."""
    dropped = re.compile(r"MAKE\w*|MFLAGS|(C|CXX|CPP|LD)?FLAGS|ARCH|TYPE|CC|CXX|\w*PASSWORD\w*")
    return {name: value for name, value in base.items() if not dropped.fullmatch(name)} | {"LC_ALL": "C"}


def find_make() -> str:
    return find_tool("make", "make", os.environ.get("PATH", "") + os.pathsep + os.defpath)


def _end_group(group: int, reader: threading.Thread) -> None:
    """Ends a process group. SIGTERM comes first, since make then removes the half-written target."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(group, number)
        reader.join(2)


def run_tool(
    command: Sequence[str | Path],
    *,
    seconds: float = 600,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    on_output: Callable[[str], None] | None = None,
    private: bool = False,
) -> subprocess.CompletedProcess[str]:
    """Runs a host tool, with stderr merged into stdout. On an interrupt, its whole process group ends.

    The debug log gets neither its output nor its environment, nor the arguments of a `private` command.
    """
    log_command(command, private=private)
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
            _end_group(process.pid, reader)
    status = process.wait()
    log_event("exit status %d", status)
    return subprocess.CompletedProcess(command, status, "".join(lines))


def check_disk_space(done: subprocess.CompletedProcess[str], folder: Path) -> None:
    """Raises the OSError that a tool met, if it failed for want of space in `folder` or in the temporary one."""
    for number in (errno.ENOSPC, errno.EDQUOT):
        if done.returncode and os.strerror(number) in done.stdout:
            fullest = min(str(folder), tempfile.gettempdir(), key=lambda path: shutil.disk_usage(path).free)
            raise OSError(number, os.strerror(number), fullest)
