"""A board's shell through `adb shell`, with a present-day adbd or an old one.

An adbd without `shell_v2` gives each command a terminal, and passes on neither its exit status nor the end of its
input. So nothing here reads a status, and on a terminal only the agent gets input, once it has made that raw.
"""

import re

from devprof.base.deadline import pause
from devprof.base.progress import Task
from devprof.base.text import one_line
from devprof.board.transport.adb.client import Adb
from devprof.board.transport.adb.devices import DeviceWait
from devprof.board.transport.local import ProcessChannel
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.serial.printf_upload import printf_chunks
from devprof.board.transport.shell import Channel, CommandShell, quote_for_script, write_failure
from devprof.errors import BoardError, InputError
from devprof.target import Target

# An old adbd takes one packet of 4,096 bytes for a command and the name of its service.
_LONGEST_OLD_COMMAND = 4000
# With an old adbd, adb outlives its input, so a killed devprof would leave its job running and the board locked. This
# ends adb then, with the process group that is the channel's alone.
_UNTIL_INPUT_ENDS = ("/bin/sh", "-c", '{ cat; kill 0; } | { "$@"; kill 0; }', "sh")
_RETRY_SECONDS = 0.5
# The quotes keep a line that is only echoed from passing for an answer.
_PROBE = (
    'case $(getprop ro.build.version.sdk 2>&-) in [0-9]*) echo is-"android";;esac;'
    '[ -e /system/bin/app_process ]&&echo is-"android";[ -t 1 ]&&echo is-"terminal";echo is-"shell"'
)


class AdbShell(CommandShell):
    """The shell of the device that adb knows by `name`."""

    kind = "adb"
    can_reconnect = True
    stalls_when_memory_is_low = True

    def __init__(self, adb: Adb, name: str) -> None:
        self._adb, self._name = adb, name

    def _command(self, script: str) -> list[str]:
        # Without -T, which adb refuses for an old adbd. A command gets no terminal from a new one in any case.
        return [self._adb.program, "-s", self._name, "shell", script]

    def spawn(self, script: str) -> Channel:
        return ProcessChannel(self._command(script), self._adb.environment)

    def start_agent(self, path: str) -> Channel:
        # adbd names Android's temporary folder on Linux too, where a program that uses it would fail.
        return self._serve(f'[ -d "$TMPDIR" ]||unset TMPDIR;exec {quote_for_script(path)} serve')

    def end_input(self, channel: Channel) -> None:
        assert isinstance(channel, ProcessChannel)
        channel.end_input()

    def close(self) -> None:
        """Does nothing, since the connection is the server's."""


class OldAdbShell(AdbShell):
    """The shell of a device whose adbd lacks `shell_v2`."""

    def __init__(self, adb: Adb, name: str, task: Task) -> None:
        super().__init__(adb, name)
        self._task = task

    def _command(self, script: str) -> list[str]:
        if len(script.encode()) > _LONGEST_OLD_COMMAND:
            raise InputError(
                f"The board's adbd is an old one, which takes no command of over {_LONGEST_OLD_COMMAND} bytes.",
                "Set work_root to a shorter path, of letters and digits.",
            )
        return [*_UNTIL_INPUT_ENDS, *super()._command(script)]

    def end_input(self, channel: Channel) -> None:
        """Does nothing, since the board would not hear of it."""

    def query(self, script: str) -> str:
        return super().query(script).replace("\r\n", "\n")

    def put(self, path: str, data: bytes) -> None:
        file = quote_for_script(path)
        chunks = printf_chunks(data, max(100, _LONGEST_OLD_COMMAND - len(file) - 100))
        for number, chunk in enumerate(chunks):
            self._task.advance(len(data) * number // len(chunks), len(data), "bytes")
            if complaint := self.query(f"printf '{chunk}' {'>>' if number else '>'}{file}").strip():
                raise write_failure(path, complaint)


def _probe(wait: DeviceWait) -> tuple[str, list[str]]:
    """Returns the device's name for adb, and what its shell says that it is."""
    while True:
        name = wait.ready_name()
        said = wait.run("-s", name, "shell", _PROBE)
        if said is None:
            message = f"The adb device {name} has not answered a command within {wait.deadline.seconds:g} s."
            raise BoardError(message, "Check that `adb shell` gives a shell, or raise connect_timeout.")
        if "shell" in (facts := re.findall(r"\bis-(\w+)", said)):
            return name, facts
        # The server may learn only now that the board has gone, or has rebooted.
        if wait.deadline.passed:
            message = f"The adb device {name} gives no shell. It said: {one_line(said[-300:].strip()) or 'nothing'}"
            raise BoardError(message, "Check that `adb shell` gives a POSIX shell, without a login.")
        pause(_RETRY_SECONDS)


def connect(target: Target, task: Task, passwords: PasswordSource) -> AdbShell:
    """Returns the shell of the target's device. adb has no passwords."""
    adb = Adb(target)
    name, facts = _probe(DeviceWait(adb, target.address.host, target.connect_timeout))
    if "android" in facts:
        raise InputError(
            f"The adb device {name} runs Android, and devprof measures only on Linux with glibc, musl or uClibc.",
            "Use the board's Linux image. On Android, use `dumpsys meminfo` or Perfetto's heapprofd.",
        )
    return OldAdbShell(adb, name, task) if "terminal" in facts else AdbShell(adb, name)
