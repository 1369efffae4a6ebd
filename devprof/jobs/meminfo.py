"""Samples the whole board's memory, once or for a while."""

import itertools
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.system.result import analyse_board
from devprof.base.deadline import pause
from devprof.base.progress import Task
from devprof.board.system.reader import describe_board, take_sample
from devprof.board.transport.shell import Shell
from devprof.capture.folder import METADATA
from devprof.capture.metadata import JobMetadata
from devprof.capture.system_sample import is_whole, parse_sample, remove_samples, save_sample
from devprof.errors import BoardError, DevprofError, InputError, LinkLost, RunInterrupted, from_os_error
from devprof.jobs.contents import forget_contents, list_contents
from devprof.model import Code, Result
from devprof.options.request import Request
from devprof.target import Target

_FEWEST_SAMPLES, _USUAL_SAMPLES, _MOST_SAMPLES = 10, 40, 1000
# A board that is slow to sample is watched for up to this many times the duration, to get the fewest samples.
_MOST_OVERTIME = 3
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 60


def _interval(duration: float) -> float:
    """Returns the seconds from one sample to the next."""
    usual = min(max(duration / _USUAL_SAMPLES, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
    return max(usual, duration / _MOST_SAMPLES)


def _watch(shell: Shell, target: Target, duration: float, folder: Path) -> None:
    """Saves samples, of which the last begins `duration` seconds after the first, or later on a slow board."""
    start, uptime = time.monotonic(), 0.0
    for number in itertools.count():
        began = time.monotonic()
        text = take_sample(shell, target)
        sample = parse_sample(text)
        if not is_whole(sample):
            raise BoardError("The board's /proc/meminfo could not be read.", "Mount /proc, or log in as root.")
        if sample.seconds < uptime:
            raise LinkLost("The board rebooted.", "Check its power supply and its watchdog.", Code.BOARD_REBOOTED)
        uptime = sample.seconds
        save_sample(folder, number, text)
        if began - start >= duration * (1 if number + 1 >= _FEWEST_SAMPLES else _MOST_OVERTIME):
            return
        pause(min(began + _interval(duration), start + duration) - time.monotonic())


def _outcome(metadata: JobMetadata, folder: Path, error: DevprofError | None, stage: str) -> Result:
    """Returns the result of the samples so far, with the error that ended them."""
    result = analyse_board(folder, is_whole=error is None) if metadata.board else None
    result = result or Result(target=metadata.target, program=metadata.program, board=metadata.board)
    return result.failing(error, stage) if error else result


def run_meminfo(request: Request, target: Target, connect: Callable[[], Shell], task: Task, folder: Path) -> Result:
    """Samples the board, and returns its result. What goes wrong is in the result, beside what was seen until then."""
    metadata = JobMetadata(target=target.name, program=request.name, budget=request.budget, duration=request.duration)
    try:
        if target.capabilities.emulation == "user":
            raise InputError("qemu-user has no board whose memory could be read.", "Choose another target.")
        _ = target.address  # a profile has none
        shell = connect()
        task.stage("check", "examining the board")
        described = replace(metadata, board=describe_board(shell, target))
        forget_contents(folder)
        remove_samples(folder)
        METADATA.save(folder / "facts.json", described)
        metadata = described
        task.stage(
            "run", f"watching the board for {request.duration:g} s" if request.duration else "reading its memory"
        )
        _watch(shell, target, request.duration or 0, folder)
        list_contents(folder)
    except KeyboardInterrupt:
        if metadata.board is None:
            raise
        return _outcome(metadata, folder, RunInterrupted("Interrupted.", "The figures are those up to then."), "run")
    except DevprofError as error:
        return _outcome(metadata, folder, error, task.current)
    except OSError as error:
        return _outcome(metadata, folder, from_os_error(error), task.current)
    return _outcome(metadata, folder, None, task.current)
