"""Measures a program on one input."""

from pathlib import Path

from devprof.analysis.measurement import (
    CONTROL_PASS,
    TOUCH_PASS,
    analyse_first_pass,
    analyse_measurement,
    has_measured_buffers,
    ran_through,
)
from devprof.base.files import write_atomically
from devprof.board.execute import fetch_folder
from devprof.capture.evidence import Evidence
from devprof.capture.folder import DUMP_ORDER, DUMPS, ExecutionFolder
from devprof.engines.interface import Case
from devprof.errors import BoardError
from devprof.jobs.procedure import Procedure
from devprof.jobs.ready import Pass, Ready, execute, send
from devprof.model import Result

_CONTROL = Pass(dormant=True, watched=True)
_TOUCH = Pass(variables={"DEVPROF_TOUCH": "1"})


def _fetch_dumps(ready: Ready, folder: Path) -> None:
    forecast = ready.facts.forecast
    if forecast and forecast.dumps and fetch_folder(ready.session, forecast.dumps.folder, folder / DUMPS):
        write_atomically(folder / DUMPS / DUMP_ORDER, "".join(name + "\n" for name in forecast.dumps.order).encode())


def _run_again(ready: Ready, case: Case, how: Pass, folder: Path, doing: str) -> Evidence:
    (sent,) = send(ready, [case])  # the last run may have changed its files
    return execute(ready, sent, how, folder, doing)


def _run_deep_passes(ready: Ready, case: Case, folder: Path) -> None:
    first = analyse_first_pass(ExecutionFolder(folder).load())
    if not ran_through(first) or ready.staged.unhooked:
        return
    if first.rss and _run_again(ready, case, _CONTROL, folder / CONTROL_PASS, "running with the hooks dormant").lost:
        return
    if has_measured_buffers(first):
        _run_again(ready, case, _TOUCH, folder / TOUCH_PASS, "finding memory that is never touched")


def measure_case(ready: Ready, case: Case, folder: Path, doing: str, *, suggest_deep: bool = True) -> Result:
    for name in (CONTROL_PASS, TOUCH_PASS):
        ExecutionFolder(folder / name).clear()
    (sent,) = send(ready, [case])
    evidence = execute(ready, sent, Pass(), folder, doing)
    try:
        if not evidence.lost:
            _fetch_dumps(ready, folder)
        if ready.request.deep:
            _run_deep_passes(ready, case, folder)
    except BoardError as error:
        return analyse_measurement(folder, suggest_deep=False).failing(error, ready.session.task.current)
    return analyse_measurement(folder, suggest_deep=suggest_deep)


class Measurement(Procedure):
    """One run on one input; with --deep, two more."""

    def perform(self, ready: Ready, folder: Path) -> Result:
        return measure_case(ready, ready.cases[0], folder, "running")

    def conclude(self, folder: Path) -> Result | None:
        if not ExecutionFolder(folder).is_whole:
            return None
        return analyse_measurement(folder)
