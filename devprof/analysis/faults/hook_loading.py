"""Notices that the board's loader did not take the hooks, and says why."""

import re

from devprof.analysis.growth.service import was_stopped
from devprof.capture.evidence import Evidence
from devprof.capture.folder import SavedExecution
from devprof.capture.hooks import Capture
from devprof.capture.records import MalformedRecord
from devprof.errors import BoardError
from devprof.model import Code, Finding

_HOOKS = "devprof-hooks.so"
# In the words of glibc, musl and uClibc. After the first kind the program goes on, and after the second it does not.
_IGNORED = re.compile(r"cannot be preloaded|can't be preloaded")
_FATAL = re.compile(
    r"symbol lookup error|relocation error|error while loading|Error (loading|relocating) |can't (resolve|handle reloc)"
)
_LONGEST_COMPLAINT = 300


def _complaint(output: str, words: re.Pattern[str]) -> str | None:
    """Returns the first line in which a loader says these words of the hooks."""
    lines = (line.strip() for line in output.splitlines() if _HOOKS in line and words.search(line))
    return next((line[:_LONGEST_COMPLAINT].rstrip(".") for line in lines), None)


def refusal_of_hooks(evidence: Evidence) -> BoardError | None:
    """Returns the error for a program that failed after a loader had stopped at the hooks, or None."""
    complaint = _complaint(evidence.output, _FATAL)
    if complaint is None or evidence.ending is None or not evidence.ending.exit_status:
        return None
    return BoardError(
        f"The program's C library cannot load devprof's hooks: {complaint}.",
        "Name the board's own toolchain in the target file, or measure from outside with --no-hooks.",
    )


def _ran_without_hooks(saved: SavedExecution, capture: Capture) -> bool:
    """Says whether the first process ran well, and yet the hooks never started in it."""
    evidence, ending = saved.evidence, saved.evidence.ending
    if capture.images or capture.all(MalformedRecord) or evidence.lost or evidence.interrupted or evidence.disk_full:
        return False
    return ending is not None and (ending.exit_status == 0 or was_stopped(saved.metadata, ending))


def loading_findings(saved: SavedExecution, capture: Capture) -> list[Finding]:
    """Returns a warning if the hooks were to be in a process and were not."""
    if saved.metadata.unhooked:
        return []
    if complaint := _complaint(saved.evidence.output, _IGNORED) or _complaint(saved.evidence.output, _FATAL):
        message = f"A process did not load the hooks, so its heap is unknown. Its loader said: {complaint}."
    elif _ran_without_hooks(saved, capture):
        message = (
            "The hooks did not load, and the loader gave no reason. It ignores LD_PRELOAD for a program that is setuid "
            "or has capabilities, and if it was built without that. A script's interpreter may be static."
        )
    else:
        return []
    return [Finding.of(Code.HOOKS_NOT_LOADED, message)]
