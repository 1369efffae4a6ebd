"""What both clients share once they have logged in."""

import abc
import re
from collections.abc import Sequence

from devprof.base.text import decode_output
from devprof.board.transport.shell import Channel, CommandShell
from devprof.board.transport.ssh.auth_prompts import change_required_error, demands_change
from devprof.errors import DevprofError, InputError, LinkLost

PENALTY_HINT = "After failed logins, OpenSSH may also turn this host away for up to 10 minutes."
# How much of a command's stderr is kept.
STDERR_KEPT = 4096


class NoCommonAlgorithm(InputError):
    """A client and a server share no algorithm of some kind."""

    def __init__(self, server: str, detail: str) -> None:
        super().__init__(
            f"The SSH server on {server} offers only old algorithms such as ssh-rsa, or others that are not "
            f"allowed here ({detail}).",
            "Put legacy_algorithms = true under [ssh] in the target file, or allow them in ~/.ssh/config; "
            "or give the board an ECDSA host key, or use its serial console.",
        )


def quote_for_any_shell(line: str) -> str:
    """Quotes one word for sh, zsh, csh and fish alike.

    Within single quotes, csh still heeds `!`, and fish a backslash.
    """
    return "'" + re.sub(r"['!\\]", r"'\\\g<0>'", line) + "'"


def proxy_command(words: Sequence[str]) -> str:
    """A value for ProxyCommand that runs these words, with none of them expanded."""
    return " ".join(map(quote_for_any_shell, words)).replace("%", "%%")


def remote_command(script: str) -> str:
    """Returns the command that makes any login shell run a POSIX script."""
    return f"exec /bin/sh -c {quote_for_any_shell(script)}"


class RemoteShell(CommandShell):
    """An SSH connection, with a channel for each command.

    A channel holds stdout alone: a login script's stderr travels apart, and could land in the middle of a reply.
    """

    kind = "ssh"
    can_reconnect = True
    stalls_when_memory_is_low = True
    starts_commands_slowly = True

    def __init__(self, whose: str) -> None:
        self._whose = whose

    @abc.abstractmethod
    def _stderr(self, channel: Channel) -> bytes:
        """The end of what a command that has ended wrote to stderr."""

    def _ended_early(self, channel: Channel, lost: LinkLost, received: bytes) -> DevprofError:
        """Returns the error for a command that ended early, with its stderr.

        OpenSSH admits a user whose password has expired, and then refuses each command.
        """
        said = received + self._stderr(channel)
        if demands_change(decode_output(said)):
            return change_required_error(self._whose)
        return super()._ended_early(channel, lost, said)
