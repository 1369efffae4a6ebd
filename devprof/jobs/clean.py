"""Empties a board's work folder, or the host's caches."""

import contextlib
import shutil

from devprof.base.folders import cache_dir
from devprof.base.progress import Progress, Task
from devprof.base.units import size
from devprof.board.deploy import empty_work_folder
from devprof.board.providers import provider_for
from devprof.board.providers.virtual.folder import remove_abandoned_folders
from devprof.board.session import open_session
from devprof.errors import DevprofError
from devprof.model import Code, Finding, Result
from devprof.target import Target


def clean_target(target: Target, progress: Progress) -> Result:
    """Removes devprof's work folder from a board. No board is started for that."""
    task, result, freed = Task(target.name, progress), Result(target=target.name), 0
    try:
        if provider_for(target).has_board(target):
            with open_session(target, task) as session:
                session.lock()
                freed = empty_work_folder(session)
    except DevprofError as error:
        return result.failing(error, task.current)
    return result.adding(Finding.of(Code.CLEANED, f"Freed {size(freed)} on {target.name}.", bytes=freed))


def clean_host() -> Result:
    """Empties this machine's caches. Run folders, targets and host keys are not caches, and stay."""
    remove_abandoned_folders()
    freed = 0
    for path in cache_dir().rglob("*"):
        with contextlib.suppress(OSError):
            if path.is_file():
                freed += path.lstat().st_size
    shutil.rmtree(cache_dir(), ignore_errors=True)
    return Result().adding(Finding.of(Code.CLEANED, f"Freed {size(freed)} in {cache_dir()}.", bytes=freed))
