"""Logs in with the system's ssh, which then stays as a master for devprof's commands."""

import contextlib
import os
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

from devprof.base.deadline import Deadline
from devprof.base.debug_log import conceal, log_text
from devprof.base.progress import Task
from devprof.base.text import decode_output, one_line
from devprof.board.transport.local import ProcessChannel
from devprof.board.transport.password import PasswordSource
from devprof.board.transport.ssh import acceptance, host_keys, system_options
from devprof.board.transport.ssh.askpass import Askpass, Question
from devprof.board.transport.ssh.auth_prompts import PromptResponder
from devprof.board.transport.ssh.config import config_arguments, destination_arguments
from devprof.board.transport.ssh.route import Hop
from devprof.board.transport.ssh.system_failure import FailedLogin
from devprof.errors import AccessError

# Runs a command. Once stdin closes, as it does even if devprof is killed, this ends the command with all that it
# started, which is its own process group, and removes the folder $0.
_TIED_TO_STDIN = 'exec 3<&0; (read -r _ <&3; trap "" TERM; kill 0; rm -rf "$0") & exec "$@" </dev/null 3<&-'
_LOGIN_SECONDS = 60
_POLL_SECONDS = 0.005
# ssh's own questions about a key. Those of a server begin with the user's name.
_UNLOCKING = re.compile(r"Enter (passphrase|PIN) for ")
# What ssh says when it goes on with a host key that was in none of its files, and that it could not write down.
_KEY_NOT_NOTED = "Failed to add the host to the list of known hosts ({scratch})"


class Master:
    """One ssh process that holds a connection, with the socket `control`.

    `temporary` is a private folder, which goes when the master is closed.
    """

    def __init__(self, ssh: str, hop: Hop, task: Task, temporary: Path) -> None:
        self._ssh, self._hop, self._task, self._temporary = ssh, hop, task, temporary
        self._folder = Path(tempfile.mkdtemp(prefix="", dir=temporary))
        self.control = self._folder / "control"
        self._channel: ProcessChannel | None = None
        # ssh reads the keys that devprof knows from this file, and adds to it one that it has not seen.
        self._scratch = self._folder / "known_hosts"
        self._given_keys = host_keys.known_keys(hop.endpoint) if hop.checks_key and not hop.accept_key else []
        self._responder = PromptResponder(str(hop), hop.path, hop.passwords, task, self._objection_to_password)
        # For each ssh that a ProxyCommand has started, by its process id.
        self._proxy_responders: dict[int, PromptResponder] = {}
        self._locked_key = ""

    def log_in(self, more_options: Sequence[str]) -> None:
        hop, scratch = self._hop, self._scratch
        scratch.write_text("".join(f"{hop.endpoint.key_name} {key.type} {key.base64}\n" for key in self._given_keys))
        with contextlib.closing(Askpass(self._folder)) as askpass, contextlib.ExitStack() as responders:
            responders.enter_context(self._responder)
            channel = self._start([*more_options, *system_options.login_options(hop, scratch)], askpass)
            try:
                logged_in = self._answer_prompts(channel, askpass, responders)
            finally:
                self._verify_learnt_key()
            if not logged_in:
                self._fail()

    def _verify_learnt_key(self) -> host_keys.HostKey | None:
        """Returns the host key that ssh has taken as new, if any. Raises AccessError if devprof would refuse it."""
        keys = host_keys.read_keys(self._scratch, self._hop.endpoint.key_name)
        learnt = next((key for key in keys if key not in self._given_keys), None)
        if learnt and self._hop.checks_key:
            host_keys.verify(self._hop, learnt, self._task)
        return learnt

    def _objection_to_password(self) -> AccessError | None:
        """Returns why the host may have no password. ssh asks for one only once it has checked the host's key."""
        hop = self._hop
        if learnt := self._verify_learnt_key():
            return acceptance.objection_to_password(hop, learnt, self._task)
        if acceptance.needs_no_acceptance(hop):
            return None
        if _KEY_NOT_NOTED.format(scratch=self._scratch) in self._ssh_output():
            message = f"ssh could not note the new host key of {hop} in {self._folder}. No password was sent."
            return AccessError(message, "Make room there, or point TMPDIR elsewhere.")
        accepted = host_keys.accepted_keys(hop.endpoint)
        if only_seen := [key for key in self._given_keys if key not in accepted]:
            return acceptance.objection_to_password(hop, only_seen[0], self._task)
        return None  # the user's own files, a certificate authority or another source of theirs vouches for it

    def _start(self, options: Sequence[str], askpass: Askpass) -> ProcessChannel:
        config = config_arguments() if self._hop.target.ssh.use_config else ["-F", os.devnull]
        command = [self._ssh, *config, "-N", "-S", str(self.control), *(f"-o{option}" for option in options)]
        command += destination_arguments(self._hop.endpoint.address)
        variables = system_options.environment(self._hop) | askpass.environment
        tied = ["/bin/sh", "-c", _TIED_TO_STDIN, str(self._temporary)]
        with (self._folder / "log").open("wb") as log:
            self._channel = ProcessChannel([*tied, *command], variables, log.fileno())
        return self._channel

    def _answer_prompts(self, channel: ProcessChannel, askpass: Askpass, responders: contextlib.ExitStack) -> bool:
        """Answers ssh until it has logged in, which is when it makes its socket. False if it ends instead."""
        attempts = int(self._hop.endpoint.setting("connectionattempts") or 1)
        deadline = Deadline(attempts * (self._hop.seconds + 1) + _LOGIN_SECONDS)
        while not self.control.exists():
            if channel.process.poll() is not None:
                return False
            if deadline.passed:
                raise self._failure().disconnect_error(f"there was no answer within {deadline.seconds:g} s.")
            if question := askpass.next_question(_POLL_SECONDS):
                if question.wants_answer:
                    askpass.answer(self._answer(question, channel.process.pid, responders))
                else:
                    self._task.note(one_line(question.text))
                deadline = Deadline(deadline.seconds)
        return True

    def _answer(self, question: Question, own_pid: int, responders: contextlib.ExitStack) -> str:
        """Returns the answer to one of ssh's prompts.

        A prompt's text is a server's to choose, so only devprof's own child gets the host's password.
        """
        if _UNLOCKING.match(question.text):
            return self._unlock(question.text.rstrip(": "))
        if "(yes/no" in question.text and not question.text.startswith("("):
            return "no"
        if question.asker == own_pid:
            if self._responder.password_sent and (expired := self._responder.expired_account(self._ssh_output())):
                raise expired
            return self._responder.answer(question.text)
        if question.asker not in self._proxy_responders:
            whose = f'the jump host that asks "{one_line(question.text.strip(), 100)}"'
            passwords = PasswordSource.for_jump_host(self._task)
            # That ssh checks its host's key by the user's configuration alone, and is told "no" if it asks.
            responder = PromptResponder(whose, self._hop.path, passwords, self._task, objection=lambda: None)
            self._proxy_responders[question.asker] = responders.enter_context(responder)
        return self._proxy_responders[question.asker].answer(question.text)

    def _unlock(self, prompt: str) -> str:
        """Asks the user for a key's passphrase. With an empty answer, ssh goes on to its next key."""
        secret = self._task.progress.ask_password(prompt) or ""
        conceal(secret)
        if not secret:
            self._locked_key = _UNLOCKING.sub("", prompt)
        return secret

    def _ssh_output(self) -> str:
        return decode_output((self._folder / "log").read_bytes()).replace("\r", "")

    def _failure(self) -> FailedLogin:
        said = self._ssh_output()
        log_text("ssh said", said)
        return FailedLogin(self._hop, self._responder, said, self._locked_key)

    def _fail(self) -> None:
        """Raises the error for an ssh that has ended, unless it was only to fetch the host key, and has."""
        failure = self._failure()
        if error := failure.proxy_error():
            if self._proxy_responders:
                list(self._proxy_responders.values())[-1].failure(error)
            raise error
        if not (self._hop.accept_key and failure.is_denial):
            raise failure.handshake_error() or failure.login_error()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
