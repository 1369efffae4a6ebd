"""Runs `labgrid-client`. labgrid installs its own fork of pyserial over the usual one, so it is not imported.

Its messages differ between releases and quote the names of places. They are shown, but nothing is decided by them.
"""

import getpass
import os
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from devprof.base.text import one_line
from devprof.base.tools import run_tool
from devprof.board.providers.labgrid.listing import Place, Resource, parse_places, parse_resources
from devprof.errors import BoardError, BuildError

_NOT_INHERITED = ("LG_PLACE", "LG_TOKEN", "LG_ENV", "LG_STATE", "LG_INITIAL_STATE", "LG_COORDINATOR", "LG_HOSTNAME")


class ClientOutput(NamedTuple):
    succeeded: bool
    text: str

    @property
    def error_line(self) -> str:
        """The last line of the output, which is the error even after a traceback."""
        lines = self.text.strip().splitlines() or ["no message"]
        return one_line(lines[-1].removeprefix("labgrid-client: "), 600)


def lab_user() -> str:
    """The name under which this user works in the lab by hand."""
    try:
        return os.environ.get("LG_USERNAME") or getpass.getuser()
    except (KeyError, OSError):
        return "user"


def lab_variables(user: str) -> dict[str, str]:
    """Returns the environment variables that lead back to the present coordinator as `user`."""
    inherited = {key: os.environ[key] for key in ("LG_COORDINATOR", "LG_HOSTNAME") if key in os.environ}
    return {"LG_USERNAME": user, "LG_PROXY": os.environ.get("LG_PROXY", "")} | inherited


class LabgridClient:
    """Speaks to one coordinator as one user, whom its `variables` name."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = dict(variables)
        self.user = variables["LG_USERNAME"]
        # With no buffer, a `wait` that outlives devprof ends at its next line.
        inherited = {key: value for key, value in os.environ.items() if key not in _NOT_INHERITED}
        self._environment = inherited | self.variables | {"PYTHONUNBUFFERED": "1"}

    def run(self, *arguments: str, seconds: float = 60) -> ClientOutput:
        """Runs one command of the client. Raises BoardError if it has not ended in time."""
        program = os.environ.get("DEVPROF_LABGRID_CLIENT") or shutil.which("labgrid-client")
        if not program:
            raise BuildError(
                "labgrid-client is not installed.", "Give it an environment of its own: pipx install labgrid"
            )
        try:
            done = run_tool([program, *arguments], env=self._environment, seconds=seconds)
        except BuildError as error:
            raise self._failure(error.message) from error
        return ClientOutput(done.returncode == 0, done.stdout)

    def require(self, *arguments: str) -> str:
        """The output of a command that has to succeed."""
        output = self.run(*arguments)
        if not output.succeeded:
            raise self._failure(f"labgrid says: {output.error_line}")
        return output.text

    def places(self) -> list[Place]:
        return parse_places(self.require("-v", "places"))

    def resources(self, place: str) -> list[Resource]:
        """Returns the resources that the place has acquired, or else those that it would."""
        return parse_resources(self.require(f"--place={place}", "show"))

    def _failure(self, message: str) -> BoardError:
        if proxy := self._environment.get("LG_PROXY"):
            hint = f"Check LG_COORDINATOR, and that `ssh {proxy}` logs in with a key and asks nothing."
            return BoardError(f"Through the proxy {proxy} (LG_PROXY), {message}", hint)
        return BoardError(message, "Check LG_COORDINATOR and the coordinator.")
