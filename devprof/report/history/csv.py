"""A history for a spreadsheet: one row for each job in each run."""

from collections.abc import Iterator

from devprof.model import Result, Run
from devprof.report.formats.csv import to_csv
from devprof.report.history import content

_POINT_KEYS = ("started", "label", "commit", "run", "status", *content.FIGURES.values())


def _rows(result: Result) -> Iterator[tuple[object, ...]]:
    history = content.history_of(result)
    steps = {step.at: step for step in history.steps}
    for point in history.points:
        about_the_step: tuple[object, ...] = (None, None, None)
        if step := steps.get(point):
            about_the_step = content.step_bytes(step), content.telling_total(step.changes).name, content.cause_of(step)
        figures = (getattr(point, key) for key in _POINT_KEYS)
        yield result.target, result.program, result.threads, *figures, *about_the_step


def render(run: Run) -> str:
    headings = ("target", "program", "threads", *_POINT_KEYS, "step_bytes", "step_of", "step_cause")
    return to_csv(headings, (row for result in run.results for row in _rows(result)))
