"""Logs in with paramiko, or finds that the system's ssh has to."""

import contextlib
import functools
from collections.abc import Callable

import paramiko

from devprof.base.debug_log import log_text
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.board.transport.ssh.acceptance import objection_to_password
from devprof.board.transport.ssh.auth_prompts import PromptResponder, change_required_error
from devprof.board.transport.ssh.host_keys import HostKey
from devprof.board.transport.ssh.route import Hop
from devprof.board.transport.ssh.user_keys import UserKeys
from devprof.errors import BoardError, DevprofError

BROKEN = (OSError, EOFError, paramiko.SSHException)
# OpenSSH hangs up after six failures, and the password needs its turn.
_MOST_KEYS = 4
_PASSWORD_METHODS = {"password", "keyboard-interactive"}


class NeedsSsh(BoardError):
    """An error that says that paramiko has not got in where ssh may. No password has been refused."""


class Authentication:
    """Tries a blank password, keys and then the password, on a connection whose host key has been checked."""

    def __init__(self, transport: paramiko.Transport, hop: Hop, host_key: HostKey, task: Task) -> None:
        self._transport, self._hop = transport, hop
        self._user = hop.endpoint.user
        objection = functools.partial(objection_to_password, hop, host_key, task)
        self._responder = PromptResponder(str(hop), hop.path, hop.passwords, task, objection)
        self._methods = ["publickey", "password"]
        self._left_to_ssh = False
        self._instructions = ""

    def run(self) -> None:
        log_text("ssh login at", self._transport.remote_version)
        self._transport.auth_timeout = max(30, self._hop.seconds)
        with self._responder:
            try:
                self._try_each_method()
            except BROKEN as error:
                raise self._hung_up(error) from error
            if not self._transport.is_authenticated():
                raise self._expiry() or self._responder.refusal()

    def _try_each_method(self) -> None:
        # Dropbear admits an account with a blank password in this way, and no other.
        self._attempt(self._transport.auth_none)
        if self._offers("publickey"):
            self._try_keys()
        if self._offers("gssapi-with-mic") and self._hop.endpoint.says_yes("gssapiauthentication"):
            self._left_to_ssh = True
        self._hand_over_if_needed()
        if self._offers("keyboard-interactive"):
            self._responder.prepare()  # here, since the questions come on paramiko's thread
            self._attempt(functools.partial(self._transport.auth_interactive, handler=self._answers))
        if self._offers("password") and not self._responder.password_sent:
            password = self._responder.send_password()
            self._attempt(functools.partial(self._transport.auth_password, password=password, fallback=False))
        self._hand_over_if_needed()

    def _offers(self, method: str) -> bool:
        return method in self._methods and not self._transport.is_authenticated()

    def _attempt(self, method: Callable[[str], list[str]]) -> None:
        try:
            further = method(self._user)
        except paramiko.BadAuthenticationType as refusal:
            self._methods = list(refusal.allowed_types)
        except paramiko.AuthenticationException as error:
            if not self._transport.is_active():
                raise EOFError("the connection closed") from error
            if "timeout" in str(error):
                raise TimeoutError("there was no answer") from error
        else:
            if further:  # the server wants several methods, one after another
                self._methods, self._left_to_ssh = further, True

    def _try_keys(self) -> None:
        has_password = self._hop.passwords.known is not None and not _PASSWORD_METHODS.isdisjoint(self._methods)
        with contextlib.ExitStack() as stack:
            keys = UserKeys(self._hop, stack)
            for count, key in enumerate(keys):
                if has_password and count >= _MOST_KEYS:
                    self._left_to_ssh = True
                    break
                self._attempt(functools.partial(self._transport.auth_publickey, key=key))
                if not self._offers("publickey"):
                    break
        if keys.left_to_ssh or (keys.locked and not has_password):
            self._left_to_ssh = True

    def _hand_over_if_needed(self) -> None:
        if self._left_to_ssh and self._hop.endpoint.ssh and not self._transport.is_authenticated():
            raise NeedsSsh(f"paramiko cannot log in to {self._hop}.", 'Set client = "system" under [ssh].')

    def _answers(self, title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
        self._instructions = instructions
        return [self._responder.answer(prompt) for prompt, _ in prompts]

    def _expiry(self) -> DevprofError | None:
        """Returns the error for an expired account, if the server has told of one.

        PAM's reasons arrive as instructions or as a banner, which `get_banner` forgets when the server hangs up.
        """
        banner = getattr(self._transport.auth_handler, "banner", None) or b""
        return self._responder.expired_account(self._instructions + decode_output(banner))

    def _hung_up(self, error: Exception) -> DevprofError:
        if expired := self._expiry():
            return expired
        if not self._responder.password_sent:
            return NeedsSsh(f"{self._hop.endpoint.host} hung up during the login: {error}.", "Try again.")
        if "Illegal info request" in str(error):  # how paramiko takes the protocol's own request for a new password
            return change_required_error(str(self._hop))
        return self._responder.disconnect_error(f"{error}.")
