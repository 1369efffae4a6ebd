"""Times `history` on a year of a lab's nightly runs."""

import datetime
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from benchmarks.common import DEVPROF, Row, Setting, command, medians
from devprof import api
from devprof.model import Result, Run
from devprof.store import run_folder

NIGHTS, JOBS, STEP_BYTES = 365, 20, 65536
_READ_ALL = "import glob, json, sys\nfor name in glob.glob(sys.argv[1] + '/*/result.json'): json.load(open(name))"


def _grown(result: Result, name: str, gain: int) -> Result:
    job, (first, *others) = result.job, result.buffers
    sizes = {key: getattr(job, key) + gain for key in ("total_bytes", "rss_bytes", "anonymous_bytes", "heap_bytes")}
    buffers = (replace(first, measured_bytes=first.measured_bytes + gain, address=None), *others)
    return replace(result, program=name, folder=name, job=replace(job, **sizes), buffers=buffers)


def write_nights(run: Run, nights: Path, count: int) -> None:
    """Saves the result of one real run as each job of each night, with a step each week."""
    for night in range(count):
        results = [_grown(run.results[0], f"net{job}", (night + job) // 7 * STEP_BYTES) for job in range(JOBS)]
        started = datetime.datetime(2026, 1, 1) + datetime.timedelta(days=night)
        saved = replace(run, command="farm", started=f"{started.isoformat()}Z", results=tuple(results))
        run_folder.RUN.save(nights / f"{night}/result.json", saved)


def year(setting: Setting) -> Iterator[Row]:
    """Times the history page of a year."""
    write_nights(api.flash_and_measure(api.make_request(setting.project)), nights := setting.folder / "nights", NIGHTS)
    assert all(len(result.history.steps) == NIGHTS // 7 for result in api.history(nights).results)
    history = command(DEVPROF, "history", nights, "-o", setting.folder / "history.html")
    reading, ours = medians(3, [command(sys.executable, "-c", _READ_ALL, nights), history])
    detail = f"{ours:.2f} and {reading:.2f} s"
    yield Row(f"history of {NIGHTS} nights of {JOBS} jobs, to reading them with json", ours / reading, detail)
    yield Row("the same, to five seconds", ours / 5, f"{ours:.2f} s", at_most=1)
