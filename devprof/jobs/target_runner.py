"""Runs and measures on one target whatever an engine wants to try while it shrinks a network."""

import contextlib
import errno
import functools
import os
import signal
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof.base.progress import Task
from devprof.board import probe
from devprof.board.agent.transfer import download_to
from devprof.board.deploy import deploy
from devprof.board.execute import BoardProcess, Launch
from devprof.board.session import Session, open_session
from devprof.board.stage import Staged, Stager, UserData
from devprof.build.toolchain import find_toolchain
from devprof.capture.evidence import Evidence
from devprof.engines.interface import Case, Machine, Network, Preparer
from devprof.engines.shrinking import ProgramRun, Tuned
from devprof.errors import BoardError, BuildError, DevprofError, InputError, RunInterrupted
from devprof.jobs.job import check_cpu, prepare_and_stage, run_job
from devprof.jobs.machine import examined_machine, expected_machine
from devprof.jobs.measure import Measurement
from devprof.model import Board, Failure, Result
from devprof.options.request import Request
from devprof.target import Target

BEFORE = "before"


def how_it_ended(evidence: Evidence) -> str:
    """Returns how a program ended, in words that follow its name."""
    ending = evidence.ending
    assert ending
    if ending.exec_errno:
        return f"could not be started ({os.strerror(ending.exec_errno)})"
    if ending.timed_out:
        return "ran out of time"
    if evidence.oom_kills and ending.signal == signal.SIGKILL:
        return "ran out of memory"
    if ending.signal:
        return f"was ended by signal {ending.signal}"
    if evidence.disk_full or ending.write_errno == errno.ENOSPC:
        return "found the disk full"
    return f"exited with {ending.exit_status}"


def _as_error(failure: Failure) -> BaseException:
    if failure.exit_code == RunInterrupted.exit_code:
        return KeyboardInterrupt()
    kinds: dict[int, type[DevprofError]] = {kind.exit_code: kind for kind in (BuildError, BoardError)}
    return kinds.get(failure.exit_code, InputError)(failure.message, failure.hint)


class BoardRunner:
    """The `TargetRunner` of a target.

    The evidence of the last measurement goes into `folder`, and that from before into a folder inside it.
    """

    def __init__(self, request: Request, target: Target, task: Task, folder: Path) -> None:
        self._request, self._target, self._folder = request, target, folder
        self.name, self.task = target.name, task
        self._session: Session | None = None
        self._staged: dict[Preparer, Staged] = {}
        _ = target.address  # a profile has none
        expected = expected_machine(target, request.threads)
        if expected and (request.threads or expected.cores):
            self.machine: Machine = expected
        else:
            with open_session(target, task) as session:
                board = probe.examine(session, probe.Libraries(session))
                self.machine = examined_machine(target, session.isa, board, request.threads)

    @contextlib.contextmanager
    def visit(self) -> Iterator[None]:
        with open_session(self._target, self.task) as session:
            self.task.stage("check", "examining the board")
            libraries = probe.Libraries(session)
            self._board: Board = probe.examine(session, libraries)
            check_cpu(self.machine, self._board)
            toolchain = find_toolchain(self._target.toolchain, self.machine.arch.isa)
            self._stager_for = functools.partial(Stager, session, libraries, self._board, toolchain)
            self._session, self._staged = session, {}
            try:
                yield
            finally:
                self._session = None

    @property
    def emulation(self) -> str | None:
        return self._board.emulation

    def _connected(self) -> Session:
        assert self._session, "only during a visit"
        return self._session

    def stage(self, preparer: Preparer, libraries: Sequence[Path] = ()) -> None:
        session = self._connected()
        if preparer not in self._staged:
            stager = self._stager_for(UserData(files=[str(path) for path in libraries]))
            self._staged[preparer] = prepare_and_stage(Network("", preparer), self.machine, stager, session)

    def run(
        self, preparer: Preparer, files: Mapping[str, Path], variables: Mapping[str, str], arguments: Sequence[str] = ()
    ) -> ProgramRun:
        session = self._connected()
        self.stage(preparer)
        staged = self._staged[preparer].with_files({f"run/{name}": path for name, path in files.items()})
        session.lock()
        deploy(session, staged.files)
        self.task.current = "run"
        command = (*staged.command, *staged.arguments, *arguments)
        launch = Launch(command, {**staged.variables, **variables, "DEVPROF_HOOKS": "off"}, self._request.timeout)
        evidence = BoardProcess(session, launch).run(self._board.boot_id)
        if evidence.lost:
            raise evidence.lost.as_error()
        return ProgramRun(evidence.output, how_it_ended(evidence))

    def has_left(self, name: str) -> bool:
        session = self._connected()
        return name in session.agent.entries(f"{session.folder}/run")

    def fetch(self, name: str, destination: Path) -> None:
        session = self._connected()
        size = session.agent.entries(f"{session.folder}/run").get(name, 0)
        download_to(session.agent, f"{session.folder}/run/{name}", size, destination)

    def measure(self, network: Path, case: Case, *, before: bool, tuned: Tuned | None = None) -> Result:
        request = replace(
            self._request,
            path=str(network),
            threads=self.machine.threads,
            input=str(case.input) if case.input else None,
            expected=str(case.expected) if case.expected else None,
            rerun=False,
        )
        if tuned:
            files = {name: str(path) for name, path in tuned.files.items()}
            request = replace(
                request,
                settings=dict(tuned.settings),
                argument_files=request.argument_files | files,
                files=tuple(files.values()),
            )
        folder = self._folder / BEFORE if before else self._folder
        result = run_job(request, self._target, self._connected, self.task, folder, Measurement(suggest_deep=False))
        if result.error:
            raise _as_error(result.error)
        return result
