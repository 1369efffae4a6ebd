"""Every failure that devprof expects, with the exit code and result status that it stands for."""

from typing import ClassVar, Literal

Status = Literal["ok", "failed", "build-failed", "unreachable", "crashed", "out-of-memory", "timeout"]


class DevprofError(Exception):
    """A failure that devprof expects.

    `message` gives the cause and `hint` the next step. `code` is that of the finding which reports it.
    """

    exit_code = 2
    status: ClassVar[Status] = "failed"
    code = "bad-input"

    def __init__(self, message: str, hint: str = "") -> None:
        super().__init__(f"{message} {hint}".strip())
        self.message = message
        self.hint = hint


class InputError(DevprofError):
    """Bad usage or a bad input file. A retry will not help."""


class RunFailed(DevprofError):
    """A run did not pass. Only `raise_for_status` raises it, with the verdict's line as its message."""

    exit_code = 1

    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(message)
        self.exit_code = exit_code


class RunInterrupted(DevprofError):
    """Ctrl-C came while the program ran. It is never raised, but is the error of a result that was cut short so."""

    exit_code = 130
    code = "interrupted"


class AccessError(DevprofError):
    """A refused login or a changed host key. A retry will not help."""

    status = "unreachable"
    code = "access-refused"


class ResumeRefused(InputError):
    """The program or its inputs have changed since the run began."""

    code = "resume-refused"


class BuildError(DevprofError):
    """The build failed, or a tool is missing."""

    exit_code = 3
    status = "build-failed"
    code = "build-failed"


class BoardError(DevprofError):
    """The board could not be reached or used. Worth a retry."""

    exit_code = 4
    status = "unreachable"
    code = "board-unusable"


class DiskFull(BoardError):
    code = "disk-full"


class LinkLost(BoardError):
    """The board stopped answering. `code` is `link-lost`, `kernel-panic` or `board-rebooted`."""

    def __init__(self, message: str, hint: str = "", code: str = "link-lost") -> None:
        super().__init__(message, hint or "Check the board's power and cable, then try again.")
        self.code = code


def from_os_error(error: OSError) -> DevprofError:
    """Words a failure of the host's own file system."""
    # Of a copy or a move, the second file is the one that is written. Only the first can be missing.
    path = error.filename if isinstance(error, FileNotFoundError) else error.filename2 or error.filename
    place = f" ({path})" if path else ""
    return InputError(
        f"This machine reported: {error.strerror or error}{place}.",
        "Check the path, its permissions and the free disk space; `devprof clean` empties devprof's caches.",
    )
