"""Keeps a report from being written over what a run has stored."""

import os
from pathlib import Path

from devprof.errors import InputError
from devprof.store import run_folder

# The page that `shrink` leaves in its run's folder.
SHRINK_REPORT = "report.html"
# A run stores nothing but reports under these endings.
_ONLY_FOR_REPORTS = (".html", ".md", ".csv", ".xml", ".folded")


def _stored_names(folder: Path) -> set[str]:
    """Returns the names of the files and folders that the run in `folder` has stored; none, if it is no run's."""
    if not os.path.isfile(folder / "run.json"):
        return set()
    names = {"run.json", "result.json", ".lock"}
    try:
        manifest = run_folder.load_manifest(folder)
    except InputError:  # a damaged run, or another program's file of that name
        return names
    return names | {job.folder for job in manifest.jobs} | set(manifest.products)


def _is_saved_result(path: Path) -> bool:
    """Says whether a file holds what `--json` printed."""
    if not os.path.isfile(path):
        return False
    try:
        run_folder.load_run(path)
    except InputError:
        return False
    return True


def refuse_overwriting(output: Path) -> None:
    """Raises an `InputError` if `output` is one of a run's own files, or could pass for one in a job's folder."""
    paths = [Path(os.path.realpath(output))]
    if os.path.islink(output):  # writing replaces the link itself, which may be the run's
        paths.append(Path(os.path.realpath(output.parent), output.name))
    for path in paths:
        if path.suffix in _ONLY_FOR_REPORTS or path.is_dir():  # in a folder, a report has a name of its own
            continue
        for place in (path, *path.parents):
            if place.name in _stored_names(place.parent):
                raise InputError(
                    f"{output} is part of what the run in {place.parent} has stored.", "Write the report elsewhere."
                )
    if _is_saved_result(output):
        raise InputError(f"{output} holds the results of a run.", "Write the report elsewhere.")
