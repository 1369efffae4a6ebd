"""Measures a program on each of many inputs."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.sweep import TOGETHER, summarise_input, worst_case
from devprof.base.text import slug
from devprof.engines.interface import Case
from devprof.errors import DevprofError, InputError
from devprof.jobs.context import JobContext, failure
from devprof.jobs.fingerprint import open_checkpoint
from devprof.jobs.measure import Measurement, measure_case, relative_to_job
from devprof.jobs.procedure import Procedure
from devprof.model import InputResult, Result
from devprof.store import run_folder
from devprof.store.checkpoint import read_entries

# The folder of the run that has all the inputs in one process.
_TOGETHER_FOLDER = "together"


def _input_folder(folder: Path, index: int, name: str) -> Path:
    return folder / "inputs" / f"{index + 1}-{slug(name)}"


def _saved_result(folder: Path) -> Result:
    if result := run_folder.saved_result(folder):
        return result
    raise InputError(f"{folder} has lost its result.", "Start a new run without --resume.")


def _measured(context: JobContext, case: Case, folder: Path, activity: str) -> Result:
    try:
        return measure_case(context, case, folder, activity)
    except DevprofError as error:
        return failure(context.metadata, error, context.session, context.session.task.current)


class Sweep(Procedure):
    """Runs every input that the checkpoint does not have yet, and reports the worst case.

    A program that can take them all in one process then does, since it may keep memory from one to the next.
    """

    iterates = True

    def __init__(self, *, deep: bool) -> None:
        self._deep = deep

    def perform(self, context: JobContext, folder: Path) -> Result:
        cases = context.cases
        checkpoint = open_checkpoint(context, folder, InputResult, _input_folder(folder, 0, cases[0].name))
        for index in range(len(checkpoint.entries), len(cases)):
            case, place = cases[index], _input_folder(folder, index, cases[index].name)
            context.session.task.advance(index, len(cases), "runs")
            result = _measured(context, case, place, f"running {case.name} ({index + 1} of {len(cases)})")
            if result.error:  # not this input's doing, so it is run again on resuming
                return replace(relative_to_job(folder, place, result), inputs=tuple(checkpoint.entries))
            run_folder.save_result(place, result)
            checkpoint.append(summarise_input(case.name, result))
            context = dataclasses.replace(context, metadata=replace(context.metadata, transfer=result.transfer))
        together = None
        if case_of_all := context.network.feeder.together(cases):
            together = _measured(context, case_of_all, folder / _TOGETHER_FOLDER, f"running {TOGETHER}")
            together = relative_to_job(folder, folder / _TOGETHER_FOLDER, together)
            if together.error:
                return replace(together, inputs=tuple(checkpoint.entries))
        return self._worst_of_saved(folder, checkpoint.entries, together)

    def _worst_of_saved(self, folder: Path, entries: Sequence[InputResult], together: Result | None) -> Result:
        def load(index: int) -> Result:
            place = _input_folder(folder, index, entries[index].name)
            return relative_to_job(folder, place, _saved_result(place))

        return worst_case(entries, load, deep=self._deep, together=together)

    def conclude(self, folder: Path) -> Result | None:
        names = [entry.name for entry in read_entries(folder, InputResult)]
        if not names:
            return None

        def load(index: int) -> Result:
            """Works an input's result out again, or takes the saved one if its folder has no evidence."""
            place = _input_folder(folder, index, names[index])
            return relative_to_job(folder, place, Measurement().conclude(place) or _saved_result(place))

        entries = [summarise_input(name, load(index)) for index, name in enumerate(names)]
        together = Measurement().conclude(folder / _TOGETHER_FOLDER)
        together = together and relative_to_job(folder, folder / _TOGETHER_FOLDER, together)
        return worst_case(entries, load, deep=self._deep, together=together)
