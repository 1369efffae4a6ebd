"""A QEMU process, its console and its control socket."""

import contextlib
import json
import os
import re
import socket
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from devprof.base.deadline import Deadline, pause
from devprof.base.debug_log import log_command
from devprof.base.text import decode_output
from devprof.base.tools import make_environment
from devprof.board.providers.virtual.folder import BoardFolder
from devprof.errors import BoardError

_WAIT_SECONDS = 180
_POLL_SECONDS = 0.01
# This shell prints QEMU's process number, and ends QEMU when its input closes, so that even a killed devprof leaves no
# board behind. A line on its input detaches QEMU instead.
_SUPERVISOR = 'trap : PIPE; "$@" </dev/null >&2 & echo $!; read -r line || { kill -9 $!; wait; }'


class BootError(BoardError):
    """An error that says that a board did not get as far as it should."""

    def __init__(self, said: str) -> None:
        super().__init__(
            f"The virtual board did not boot: {said.strip()}", "Give it more memory, or run `devprof clean`."
        )


def option_value(path: Path) -> str:
    """Returns a path as one value in a list of QEMU's options."""
    return str(path).replace(",", ",,")


def console_log(folder: str | Path) -> str:
    """Returns the last 64 KiB that the console of the board in this folder has shown."""
    with contextlib.suppress(OSError), open(os.path.join(folder, "console.log"), "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - (1 << 16)))
        return decode_output(log.read())
    return ""


def is_running(pid: int, folder: str | Path) -> bool:
    """Says whether a board's QEMU still runs. The command line tells it from a later process with the same number."""
    with contextlib.suppress(OSError):
        return os.fsencode(folder) in Path(f"/proc/{pid}/cmdline").read_bytes()
    return False


class Emulator:
    """A QEMU process, which ends with `close`, or with this process however that ends, unless it is detached."""

    def __init__(self, command: list[str], folder: BoardFolder) -> None:
        self._folder, self.folder = folder, folder.path
        path = option_value(folder.path)
        command = [
            *command,
            *("-chardev", f"socket,id=console,path={path}/serial,server=on,wait=off,logfile={path}/console.log"),
            *("-serial", "chardev:console", "-monitor", f"unix:{path}/monitor,server=on,wait=off"),
        ]
        self._control, far_end = socket.socketpair()
        command += ["-chardev", f"socket,id=control,fd={far_end.fileno()}", "-mon", "control,mode=control"]
        log_command(command)
        with far_end, (folder.path / "qemu.log").open("wb") as log:
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _SUPERVISOR, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                cwd="/",
                # QEMU keeps the changes to a saved disk there.
                env=make_environment(os.environ) | {"TMPDIR": str(folder.path)},
                start_new_session=True,
                pass_fds=[folder.lock, far_end.fileno()],
            )
        self._control.settimeout(_POLL_SECONDS)
        self._received = b""
        self._messages: list[dict[str, Any]] = []
        assert self._shell.stdout
        said = self._shell.stdout.readline()
        if not said:
            self.close()
            raise BoardError("Cannot start QEMU.", "Check this machine's limits on processes and memory.")
        self.pid = int(said)

    def _has_ended(self) -> bool:
        """Says whether QEMU has ended. It looks twice: a process has no command line while it turns into another."""
        if is_running(self.pid, self.folder):
            return False
        pause(1)
        return not is_running(self.pid, self.folder)

    def _check(self, deadline: Deadline) -> None:
        """Raises BootError if there is no use in waiting, with QEMU's message, a panic or the console's end."""
        ended, console = self._has_ended(), console_log(self.folder)
        panic = re.search(r"Kernel panic.*", console)
        if ended or panic or deadline.passed:
            said = decode_output((self.folder / "qemu.log").read_bytes()).splitlines()
            complaint = "\n".join(line for line in said if "warning" not in line)
            raise BootError(complaint or (panic[0] if panic else console[-200:]))

    def wait_for(self, text: str) -> None:
        """Waits until the console has shown `text`."""
        deadline = Deadline(_WAIT_SECONDS)
        while text not in console_log(self.folder):
            self._check(deadline)
            pause(_POLL_SECONDS)

    def answer(self, line: str, until: str) -> None:
        """Types a line on the console, and waits until that has shown the text `until`."""
        with socket.socket(socket.AF_UNIX) as console:
            with contextlib.suppress(OSError):  # the wait tells why
                console.connect(str(self.folder / "serial"))
                console.sendall(f"{line}\n".encode())
            self.wait_for(until)

    def _take(self, is_wanted: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
        """Returns the first of QEMU's messages that is wanted and has not been taken."""
        deadline = Deadline(_WAIT_SECONDS)
        while (message := next(filter(is_wanted, self._messages), None)) is None:
            self._check(deadline)
            with contextlib.suppress(OSError):
                *lines, self._received = (self._received + self._control.recv(1 << 16)).split(b"\n")
                self._messages += map(json.loads, lines)
        self._messages.remove(message)
        return message

    def request(self, command: str, arguments: dict[str, object] | None = None) -> Any:
        """Runs a command of QEMU's machine protocol, and returns its result. The first must be qmp_capabilities."""
        with contextlib.suppress(OSError):  # the wait tells why
            self._control.sendall(json.dumps({"execute": command, "arguments": arguments or {}}).encode())
        reply = self._take(lambda message: "return" in message or "error" in message)
        if "error" in reply:
            raise BootError(reply["error"]["desc"])
        return reply["return"]

    def event(self, name: str) -> Any:
        """Waits for QEMU's next event of this name, and returns its data."""
        return self._take(lambda message: message.get("event") == name)["data"]

    def forwarded_port(self) -> int:
        """Returns the port of this machine that leads to the board's SSH server."""
        said = self.request("human-monitor-command", {"command-line": "info usernet"})
        if match := re.search(r"127\.0\.0\.1 +(\d+) +10\.0\.2\.15", said):
            return int(match[1])
        raise BoardError("QEMU did not say which port leads to the virtual board.", "Try again.")

    def detach(self) -> None:
        self._shell.communicate(b"\n")
        self._folder.kept = True

    def close(self) -> None:
        self._control.close()
        if self._shell.returncode is None:
            self._shell.communicate()
