"""Finds the cause of a failed login in what the system's ssh has said. Its exit status is always the same."""

import os
import re

from devprof.base.text import one_line
from devprof.board.transport.password import JUMP_VARIABLE
from devprof.board.transport.ssh import host_keys, system_options
from devprof.board.transport.ssh.auth_prompts import PromptResponder
from devprof.board.transport.ssh.remote import PENALTY_HINT, NoCommonAlgorithm
from devprof.board.transport.ssh.route import Hop
from devprof.errors import AccessError, BoardError, DevprofError, InputError

# ssh's verdict is its last line. Those before it may be a server's banner.
_DENIED = re.compile(r"Permission denied \([\w,@.-]*\)\.$")
_BAD_HOST_KEY = re.compile(r"Host key verification failed\.$")
_HUNG_UP = re.compile(r"(Connection (closed|reset) by|Disconnected from) \S+ port \d+$")
_REVOKED = re.compile(r"REVOKED HOST KEY|revoked by file")
_NO_ALGORITHM = re.compile(r"Unable to negotiate with .*?: (no matching .*)$")
_BAD_SETTING = re.compile(r"percent_expand|percent_dollar_expand|invalid environment variable")
# What ssh says when its ProxyCommand ends before the server has spoken.
_PROXY_ENDED = re.compile(r"^(\w+_exchange_identification|Connection closed by UNKNOWN)", re.MULTILINE)


class TooManyKeys(AccessError):
    """The server hung up before the right key, or the password, had its turn."""


class HungUp(BoardError):
    """The server hung up with no reason, as Dropbear does after too many keys."""


class FailedLogin:
    """Explains one failed login. `locked_key` names a key whose passphrase nobody gave, if there was one."""

    def __init__(self, hop: Hop, responder: PromptResponder, said: str, locked_key: str) -> None:
        self._hop, self._responder, self._ssh_output, self._locked_key = hop, responder, said, locked_key

    @property
    def is_denial(self) -> bool:
        """Whether the server took none of the credentials."""
        return bool(_DENIED.search(self._ssh_output))

    def proxy_error(self) -> AccessError | None:
        """Returns the error if an ssh that the user's ProxyCommand runs could not log in."""
        ended = _PROXY_ENDED.search(self._ssh_output)
        proxy_said = self._ssh_output[: ended.start()] if ended else ""
        if not _DENIED.search(proxy_said) and not _BAD_HOST_KEY.search(proxy_said):
            return None
        reason = self._last_lines(proxy_said)
        hint = f"Log in there once with ssh, to accept its key. If it wants a password, set {JUMP_VARIABLE}."
        return AccessError(f"The ProxyCommand for {self._hop} cannot log in: {reason}", hint)

    def handshake_error(self) -> DevprofError | None:
        hop, said = self._hop, self._ssh_output
        if lacking := _NO_ALGORITHM.search(said):
            return NoCommonAlgorithm(hop.endpoint.host, one_line(lacking[1], 300))
        if _BAD_SETTING.search(said):
            return InputError(f"ssh cannot use its configuration: {self._last_lines(said)}", "Correct ~/.ssh/config.")
        if not _BAD_HOST_KEY.search(said):
            return None
        if _REVOKED.search(said):
            return host_keys.revoked_key_error(hop.endpoint)
        if hop.endpoint.checking == "strict":
            return host_keys.unpinned_key_error(hop.endpoint)
        if "HAS CHANGED" in said:
            return host_keys.changed_key_error(hop)
        if not system_options.may_learn_key(hop):
            return host_keys.unknown_key_error(hop)
        message = f"ssh refuses the host key of {hop}: {self._last_lines(said)}"
        return AccessError(message, "Run ssh by hand to see why.")

    def login_error(self) -> DevprofError:
        hop, responder, said = self._hop, self._responder, self._ssh_output
        if expired := responder.expired_account(said):
            return expired
        if "Too many authentication failures" in said and not responder.password_sent:
            message = f"The login of {hop} was refused after too many keys."
            return TooManyKeys(message, "Name the right one with IdentityFile and IdentitiesOnly, or identity_file.")
        if not self.is_denial:
            return self.disconnect_error(self._last_lines(said))
        if responder.password_sent:
            return responder.refusal()
        return self._unusable_key_error() or responder.refusal()

    def _unusable_key_error(self) -> DevprofError | None:
        chosen = self._hop.target.ssh.identity_file
        if chosen and not os.path.isfile(chosen):
            return InputError(f"The SSH key {chosen} does not exist.", "Correct identity_file.")
        refused = f"The login of {self._hop} was refused"
        if self._locked_key:
            return AccessError(f"{refused}: the {self._locked_key} is locked.", "Put it in the agent with ssh-add.")
        if unloaded := re.search(r'^Load key ".*', self._ssh_output, re.MULTILINE):
            return AccessError(
                f"{refused}. ssh said: {one_line(unloaded[0], 300)}.", "Mend that key, or offer another."
            )
        return None

    def disconnect_error(self, reason: str) -> DevprofError:
        if self._responder.password_sent:
            return self._responder.disconnect_error(reason)
        message, hint = f"ssh cannot reach {self._hop}: {reason}", "Check that the board is up, and its address."
        if _HUNG_UP.search(reason):
            return HungUp(message, f"{hint} {PENALTY_HINT}")
        return BoardError(message, hint)

    def _last_lines(self, said: str) -> str:
        lines = [line for line in said.splitlines() if line.strip() and "Permanently added" not in line]
        return self._responder.quote(" ".join(lines[-3:]) or "no message")
