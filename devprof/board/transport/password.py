"""Where a password comes from."""

import os

from devprof.base.debug_log import conceal
from devprof.base.progress import Task
from devprof.errors import AccessError
from devprof.target import Target

BOARD_VARIABLE = "DEVPROF_PASSWORD"
JUMP_VARIABLE = "DEVPROF_JUMP_PASSWORD"
# A pattern for what PAM, shadow and the SSH servers say of a forced change, on any transport.
MUST_CHANGE_WORDS = "password (has )?expired|password change required|(required to|must) change your password"


class PasswordSource:
    """One host's password. It asks the user at most once, and only when a password is really needed.

    `variable` is the one that an error tells the user to set.
    """

    def __init__(self, task: Task, variable: str, known: str | None) -> None:
        self._task = task
        self.variable = variable
        self.known = known
        self._asked = False
        conceal(known or "")

    @classmethod
    def for_board(cls, target: Target, task: Task, known: str | None = None) -> "PasswordSource":
        variable = target.password_env or BOARD_VARIABLE
        if known is None:
            known = os.environ.get(variable, os.environ.get(BOARD_VARIABLE))
        return cls(task, variable, known)

    @classmethod
    def for_jump_host(cls, task: Task) -> "PasswordSource":
        """Returns the source for a jump host, which is another's machine and must never see the board's password."""
        return cls(task, JUMP_VARIABLE, os.environ.get(JUMP_VARIABLE))

    def get(self, whose: str) -> str | None:
        if self.known is None and not self._asked:
            self._asked = True
            self.known = self._task.progress.ask_password(f"Password for {whose}")
            conceal(self.known or "")
        return self.known

    def refusal(self, whose: str, alternative: str = "") -> AccessError:
        if self.known is None:
            return AccessError(
                f"The login of {whose} was refused without a password.", f"Set {self.variable}{alternative}."
            )
        return AccessError(
            f"The login of {whose} was refused: wrong user or password.", f"Check the user and {self.variable}."
        )
