"""Works through the jobs of a run: boards in parallel, and each board's jobs in turn."""

import contextlib
import functools
import threading
from collections.abc import Callable

from msgspec.structs import replace

from devprof import __version__
from devprof.base import deadline
from devprof.base.progress import Interrupted, Progress, Task
from devprof.board.session import Session, open_session
from devprof.errors import BoardError, DevprofError, ResumeRefused, from_os_error
from devprof.jobs.bench import Bench, agent_for
from devprof.jobs.leak import leak_test
from devprof.jobs.measure import measure_case, sweep
from devprof.model import Failure, Result, Run
from devprof.runs import store
from devprof.runs.request import Job
from devprof.target import Target, load_target

_CLEAN_UP_SECONDS = 30


class _Board:
    """One thread's connection, kept from one job to the next."""

    def __init__(self) -> None:
        self._stack = contextlib.ExitStack()
        self._session: Session | None = None
        # For each target that could not be reached even with retries, why.
        self.dead: dict[str, DevprofError] = {}

    def session(self, target: Target, task: Task, *, power_cycle: bool) -> Session:
        if self._session is None or self._session.target != target:
            self.close()
            opening = open_session(target, task, functools.partial(agent_for, target), power_cycle=power_cycle)
            self._session = self._stack.enter_context(opening)
        return self._session

    def close(self) -> None:
        self._session = None
        self._stack.close()


class Scheduler:
    def __init__(
        self, folder: store.RunFolder, progress: Progress, review: Callable[[Result], Result] = lambda result: result
    ):
        """`review` may add findings to each result before it is saved."""
        self._folder, self._progress, self._review = folder, progress, review
        self._jobs = folder.manifest.jobs
        self._results = {
            i: saved for i, job in enumerate(self._jobs) if (saved := store.saved_result(folder.path / job.folder))
        }
        self._crash: BaseException | None = None
        self._lock = threading.Lock()

    def _is_finished(self, index: int) -> bool:
        """A job with a checkpoint is opened again in any case, which checks that nothing has changed."""
        result, job = self._results.get(index), self._jobs[index]
        iterates = (job.request.inputs or job.request.runs) and self._folder.manifest.command != "farm"
        return result is not None and result.error is None and not iterates

    def _snapshot(self) -> Run:
        manifest, results = self._folder.manifest, tuple(self._results[index] for index in sorted(self._results))
        return Run(
            command=manifest.command,
            devprof=__version__,
            started=manifest.started,
            run_dir=str(self._folder.path),
            complete=len(results) == len(self._jobs) and not any(result.error for result in results),
            results=results,
        )

    def run(self) -> Run:
        boards: dict[object, list[tuple[int, Target]]] = {}
        for index, job in enumerate(self._jobs):
            if not self._is_finished(index):
                target = load_target(job.target)
                on_host = target.scheme in ("local", "qemu-user")
                key = (
                    (target.work_root, target.address.options)
                    if on_host
                    else (target.url, target.arch, target.work_root)
                )
                # Leak tests take turns, since one would disturb another's reading of this machine's memory.
                boards.setdefault(None if job.request.runs else key, []).append((index, target))
        self._folder.save(self._snapshot())
        stop = threading.Event()
        ended = [threading.Event() for _ in boards]
        try:
            for jobs, event in zip(boards.values(), ended, strict=True):
                threading.Thread(target=self._work, args=(jobs, stop, event), daemon=True).start()
            for event in ended:
                event.wait()
        except KeyboardInterrupt:
            stop.set()
            limit = deadline.Deadline(_CLEAN_UP_SECONDS)
            for event in ended:
                event.wait(limit.remaining)
            failure = Failure(
                stage="run", message="Interrupted.", hint=f"Go on with --resume {self._folder.path}", exit_code=130
            )
            with self._lock:
                raise Interrupted(replace(self._snapshot(), complete=False, error=failure)) from None
        if self._crash:
            raise self._crash
        return self._snapshot()

    def _work(self, jobs: list[tuple[int, Target]], stop: threading.Event, ended: threading.Event) -> None:
        deadline.obey(stop)
        try:
            with contextlib.closing(_Board()) as board:
                for index, target in jobs:
                    deadline.check_interrupt()
                    job = self._jobs[index]
                    result = self._review(replace(self._attempts(job, target, board), folder=job.folder))
                    with self._lock:
                        self._results[index] = result
                        store.save_result(self._folder.path / job.folder, result)
                        self._folder.save(self._snapshot())
                    self._progress.finish(target.name, f"{job.request.name}: {result.status}")
        except KeyboardInterrupt:
            pass
        except Exception as error:  # raised again by the main thread, once the other boards have finished
            self._crash = error
        finally:
            ended.set()

    def _attempts(self, job: Job, target: Target, board: _Board) -> Result:
        task, retries = Task(target.name, self._progress), self._folder.manifest.retries
        for attempt in range(retries + 1):
            result = self._attempt(job, target, board, task, power_cycle=attempt > 0)
            if result.exit_code != BoardError.exit_code or target.name in board.dead:
                break
            board.close()
            assert result.error
            if attempt < retries:
                task.note(f"{result.error.message} Trying again.")
            elif result.error.stage == "connect":
                board.dead[target.name] = BoardError(result.error.message, result.error.hint)
        return result

    def _attempt(self, job: Job, target: Target, board: _Board, task: Task, *, power_cycle: bool) -> Result:
        bench, folder = Bench(job.request, target, task), self._folder.path / job.folder
        try:
            if target.name in board.dead:
                return bench.result.failing(board.dead[target.name], "connect")
            bench.check()
            session = board.session(target, task, power_cycle=power_cycle)
            bench.set_up(session)
            if job.request.runs:
                result = leak_test(bench, folder, job.request.runs)
            else:
                result = sweep(bench, folder) if job.request.inputs else measure_case(bench, bench.cases[0], folder)
            if not session.agent.link.failure:
                session.agent.kill_all()
            return result
        except ResumeRefused:
            raise
        except DevprofError as error:
            if error.status == "unreachable" and error.exit_code != BoardError.exit_code:
                board.dead[target.name] = error  # more wrong passwords could lock the account
            return bench.result.failing(bench.explained(error), task.current)
        except OSError as error:
            return bench.result.failing(from_os_error(error), task.current)
