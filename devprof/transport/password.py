"""Where a password comes from."""

import os

from devprof.errors import AccessError
from devprof.progress import Task
from devprof.target import Target


class PasswordSource:
    """Asks the user at most once, and only when a password is really needed."""

    def __init__(self, target: Target, task: Task, known: str | None) -> None:
        self._task = task
        self.variable = target.password_env or "DEVPROF_PASSWORD"
        self.known = known if known is not None else os.environ.get(self.variable, os.environ.get("DEVPROF_PASSWORD"))
        self._asked = False

    def get(self, whose: str) -> str | None:
        if self.known is None and not self._asked:
            self._asked = True
            self.known = self._task.progress.ask_password(f"Password for {whose}")
        return self.known

    def refusal(self, whose: str, alternative: str = "") -> AccessError:
        if self.known is None:
            return AccessError(
                f"The login of {whose} was refused without a password.", f"Set {self.variable}{alternative}."
            )
        return AccessError(
            f"The login of {whose} was refused: wrong user or password.", f"Check the user and {self.variable}."
        )
