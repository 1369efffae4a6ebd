"""Works through the jobs of a run: boards in parallel, and each board's jobs in turn."""

import contextlib
import contextvars
import functools
import threading
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from devprof import __version__
from devprof.base import deadline
from devprof.base.progress import Progress, Task
from devprof.board.session import Session, open_session
from devprof.board.transport.shell import Shell
from devprof.errors import AccessError, BoardError, DevprofError, RunInterrupted
from devprof.jobs.job import initial_metadata, run_job
from devprof.jobs.kinds import procedure_for
from devprof.jobs.masking import mask_saved_output
from devprof.jobs.python import with_python
from devprof.model import Failure, Result, Run
from devprof.options.request import Job
from devprof.runs.commit import checkout_of
from devprof.runs.interrupted import Interrupted
from devprof.runs.suggestions import with_commands
from devprof.store import run_folder
from devprof.store.masking import masked_result
from devprof.target import Target, load_target

T = TypeVar("T")

_CLEAN_UP_SECONDS = 30
# A job needs none of these until it has logged in, and they take as long to import as the agent takes to start.
_NEEDED_ON_THE_BOARD = (
    "elftools.elf.elffile",
    "devprof.jobs.measure",
    "devprof.report.content.outline",
    "devprof.report.formats.text",
)

# A review is given each result with its job's folder, and may add findings before it is saved.
Review = Callable[[Result, Path], Result]


class _Connection:
    """One thread's session, kept from one job to the next."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._session: Session | None = None
        # The error of each target that is not to be tried again.
        self.given_up: dict[str, DevprofError] = {}

    def session(self, target: Target, task: Task, *, power_cycle: bool) -> Session:
        if self._session is None or self._session.target != target:
            opening = open_session(target, task, power_cycle=power_cycle, preload=_NEEDED_ON_THE_BOARD)
            self._session = self._open(target, opening)
        self._session.task = task
        return self._session

    def shell(self, target: Target, task: Task) -> Shell:
        """Returns a shell with no agent. Any session ends first, since a console has room for only one of them."""
        from devprof.board.system.reader import open_board_shell

        return self._open(target, open_board_shell(target, task))

    def _open(self, target: Target, opening: contextlib.AbstractContextManager[T]) -> T:
        self.close()
        try:
            return self._stack.enter_context(opening)
        except AccessError as error:
            self.given_up[target.name] = error  # more wrong passwords could lock the account
            raise

    def close(self) -> None:
        self._session = None
        self._stack.close()


def _queue_of(job: Job, target: Target) -> Hashable:
    """Returns the key of a job's queue. Jobs with the same key run one after another."""
    if job.request.runs:  # a leak test reads a whole machine's memory, so two would disturb each other
        return None
    if target.capabilities.runs_on_host:
        return target.work_root, target.address.options
    return target.board_url, target.arch, target.work_root


def _attempt(job: Job, target: Target, connection: _Connection, task: Task, folder: Path, *, is_retry: bool) -> Result:
    if job.request.kind == "board":  # a power cycle would change what it is to show
        from devprof.jobs.meminfo import run_meminfo

        return run_meminfo(job.request, target, functools.partial(connection.shell, target, task), task, folder)
    connect = functools.partial(connection.session, with_python(target, job.request), task, power_cycle=is_retry)
    return run_job(job.request, target, connect, task, folder)


def is_finished(command: str, job: Job, saved: Result | None) -> bool:
    """Says whether a resumed run leaves a job as it is.

    Outside a farm, a job with a checkpoint is opened again in any case, to check that nothing has changed.
    """
    if saved is None or saved.error:
        return False
    return command == "farm" or not procedure_for(job.request).iterates


class Scheduler:
    """Runs the jobs of a run folder that are not finished, and saves each result as it comes."""

    def __init__(
        self, folder: run_folder.RunFolder, progress: Progress, review: Review = lambda result, folder: result
    ) -> None:
        self._folder, self._progress, self._review = folder, progress, review
        self._jobs = folder.manifest.jobs
        self._results: dict[int, Result] = {}
        for index, job in enumerate(self._jobs):
            if saved := run_folder.saved_result(folder.path / job.folder):
                self._results[index] = saved
        self._crash: BaseException | None = None
        self._lock = threading.Lock()

    def _snapshot(self) -> Run:
        manifest, results = self._folder.manifest, tuple(self._results[index] for index in sorted(self._results))
        return Run(
            command=manifest.command,
            devprof=__version__,
            started=manifest.started,
            run_dir=str(self._folder.path),
            complete=len(results) == len(self._jobs) and not any(result.error for result in results),
            results=results,
            label=manifest.common_label,
        )

    def _queues(self) -> list[list[tuple[int, Target]]]:
        queues: dict[Hashable, list[tuple[int, Target]]] = {}
        target_of = functools.cache(load_target)
        for index, job in enumerate(self._jobs):
            if not is_finished(self._folder.manifest.command, job, self._results.get(index)):
                target = target_of(job.target)
                queues.setdefault(_queue_of(job, target), []).append((index, target))
        return list(queues.values())

    def run(self) -> Run:
        """Returns the run once every queue has ended. On Ctrl-C, it raises `Interrupted` with what was finished."""
        queues = self._queues()
        self._folder.save(self._snapshot())
        stop = threading.Event()
        ended = [threading.Event() for _ in queues]
        try:
            for jobs, event in zip(queues, ended, strict=True):
                context = contextvars.copy_context()  # it says how messages spell options
                threading.Thread(target=context.run, args=(self._run_queue, jobs, stop, event), daemon=True).start()
            for event in ended:
                event.wait()
        except KeyboardInterrupt:
            stop.set()
            limit = deadline.Deadline(_CLEAN_UP_SECONDS)
            for event in ended:
                event.wait(limit.remaining)
            with self._lock:
                run = self._snapshot()
            hint = f"Go on with --resume {self._folder.path}" if run.can_resume else ""
            failure = Failure(stage="run", message="Interrupted.", hint=hint, exit_code=130)
            raise Interrupted(replace(run, complete=False, error=failure)) from None
        if self._crash:
            raise self._crash
        return self._snapshot()

    def _run_queue(self, jobs: list[tuple[int, Target]], stop: threading.Event, ended: threading.Event) -> None:
        deadline.set_stop_event(stop)
        try:
            with contextlib.closing(_Connection()) as connection:
                for index, target in jobs:
                    deadline.check_interrupt()
                    job = self._jobs[index]
                    checkout = checkout_of(job.request)
                    result = replace(
                        self._run_with_retries(job, target, connection),
                        folder=job.folder,
                        label=self._folder.manifest.label_of(job),
                        commit=checkout.commit,
                        uncommitted=checkout.uncommitted,
                    )
                    result = with_commands(result, job.request, target)
                    result = self._review(result, self._folder.path / job.folder)
                    with self._lock:
                        self._results[index] = result
                        run_folder.save_result(self._folder.path / job.folder, result)
                        self._folder.save(self._snapshot())
                    self._progress.finish(target.name, f"{job.request.name}: {result.status}")
                    if result.exit_code == RunInterrupted.exit_code:
                        break
        except KeyboardInterrupt:
            pass
        except Exception as error:  # raised again by the main thread, once the other boards have finished
            self._crash = error
        finally:
            ended.set()

    def _run_with_retries(self, job: Job, target: Target, connection: _Connection) -> Result:
        """Runs a job, and again after each failure of the board, up to the run's number of retries."""
        if target.name in connection.given_up:
            return (
                initial_metadata(job.request, target).as_result().failing(connection.given_up[target.name], "connect")
            )
        task, retries = Task(target.name, self._progress), self._folder.manifest.retries
        for attempt in range(retries + 1):
            folder = self._folder.path / job.folder
            try:
                result = masked_result(
                    _attempt(job, target, connection, task, folder, is_retry=attempt > 0), job.request
                )
            finally:
                mask_saved_output(folder, job.request)
            if result.error is None or result.exit_code != BoardError.exit_code:
                break
            connection.close()
            if attempt < retries:
                task.note(f"{result.error.message} Trying again.")
            elif result.error.stage == "connect":
                connection.given_up[target.name] = BoardError(result.error.message, result.error.hint)
        return result
