"""Reads the call stacks that a run folder keeps beside its results."""

from pathlib import Path

from devprof.errors import InputError
from devprof.model import STACKS, Frame, Result, Run, Stack
from devprof.report.content.summary import title
from devprof.report.document.prose import plain

# The name of the stack without frames, which stands for all that were not kept.
OTHER_STACKS = "[other stacks]"

_WHOLE_FOLDER = "Give the whole run folder, as devprof wrote it."


class NoStacks(InputError):
    """A run has no call stacks, or they cannot be read."""


def _stacks_path(run: Run, result: Result, name: str) -> Path:
    """Returns the path of a result's stacks. Since a result may come from anywhere, it must lie in the run folder."""
    if not run.run_dir:
        raise NoStacks("The call stacks are in the run folder, and this run does not say where that is.", _WHOLE_FOLDER)
    try:
        root = Path(run.run_dir).resolve()
        path = (root / (result.folder or "") / name).resolve()
        is_file = path.is_file()
    except (OSError, ValueError, RuntimeError) as error:
        raise NoStacks(f"The file of stacks {plain(name)} cannot be opened: {error}.", _WHOLE_FOLDER) from error
    if not path.is_relative_to(root):
        raise NoStacks(f"The file of stacks {plain(path)} lies outside the run folder.", _WHOLE_FOLDER)
    if not is_file:
        raise NoStacks(f"The file of stacks {plain(path)} is missing.", _WHOLE_FOLDER)
    return path


def load_stacks(run: Run, result: Result) -> tuple[Stack, ...]:
    """Returns a result's stacks, or none if it names no file. Raises NoStacks if the file cannot be read."""
    if not result.stacks_file:
        return ()
    path = _stacks_path(run, result, result.stacks_file)
    try:
        return STACKS.load(path).stacks
    except InputError as error:
        raise NoStacks(error.message, error.hint) from error


def call_path(stack: Stack) -> list[Frame]:
    """Returns a stack's frames from the outermost on, after one for its process if the job has several."""
    frames = list(stack.frames) or [Frame(function=OTHER_STACKS)]
    return [Frame(function=stack.process), *frames] if stack.process else frames


def _why_there_are_none(run: Run) -> NoStacks:
    if any(result.run and result.run.attached for result in run.results):
        message = "This run has no call stacks, since devprof only attached to the process."
        return NoStacks(message, "Have flash-and-measure start the program, with --duration.")
    if measured := next((result for result in run.results if result.heap), None):
        message = f"This run has no call stacks: the heap of {title(measured)} was measured without them."
        return NoStacks(message, "Measure it again with this version's `devprof flash-and-measure`.")
    message = "This run has no call stacks, since no heap was measured in it."
    return NoStacks(message, "The text format shows what it has, and flash-and-measure records stacks.")


def heap_stacks(run: Run) -> list[tuple[Result, list[Stack]]]:
    """Returns each result that has stacks, with those that held heap at its peak. Raises NoStacks if none has."""
    found = []
    for result in run.results:
        if result.stacks_file:
            held = [stack for stack in load_stacks(run, result) if stack.kind == "heap" and stack.bytes > 0]
            found.append((result, held))
    if not found:
        raise _why_there_are_none(run)
    return found
