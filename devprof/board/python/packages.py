"""Gives a staged Python application the packages of its requirements file."""

import functools
from dataclasses import replace
from pathlib import Path

from devprof.base.text import one_line
from devprof.base.units import size
from devprof.board.agent.transfer import HostFile, download_to
from devprof.board.deploy import deploy
from devprof.board.execute import run_helper
from devprof.board.python.interpreter import examine_interpreter
from devprof.board.session import Session
from devprof.board.stage import Staged, search_path
from devprof.build import wheels
from devprof.errors import BoardError
from devprof.model import Board, Code, Finding


def _files_in(folder: Path, pattern: str = "*") -> dict[str, Path]:
    """Returns the files of a folder of packages, by their path in the work folder."""
    files = (path for path in sorted(folder.rglob(pattern)) if path.is_file())
    return {str(path.relative_to(folder.parent)): path for path in files}


def _compile_on_target(session: Session, interpreter: str, folder: Path) -> None:
    """Has the target's Python compile the modules of a folder on the host, and fetches their bytecode."""
    if session.target.capabilities.runs_on_host:
        wheels.compile_here(interpreter, folder)
        return
    session.lock()
    deploy(session, {name: HostFile.of(path) for name, path in _files_in(folder, "*.py").items()})
    session.task.stage("build", "compiling the requirements on the board (once)")
    remote = f"{session.folder}/{wheels.SITE_PACKAGES}"
    done = run_helper(session, [interpreter, *wheels.COMPILE, remote], wheels.SECONDS)
    if not done.succeeded:
        raise BoardError(
            f"The board cannot compile the requirements: {one_line(done.output[-200:]).strip()}",
            "Put a Python of the board's version in this machine's PATH, which then compiles them.",
        )
    for name, length in session.agent.walk(remote).items():
        if name.endswith(".pyc"):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            download_to(session.agent, f"{remote}/{name}", length, folder / name)


def _in_ram(files: dict[str, Path], board: Board) -> tuple[Finding, ...]:
    if not board.work_in_ram:
        return ()
    amount = sum(path.stat().st_size for path in files.values())
    message = (
        f"The requirements take {size(amount)} of the board's memory, since {board.work_folder} is in RAM. "
        "Installed on a disk, they would leave the job more. Set work_root to a folder there."
    )
    return (Finding.of(Code.PACKAGES_IN_RAM, message, bytes=amount),)


def with_packages(staged: Staged, requirements: Path, interpreter: str, session: Session, board: Board) -> Staged:
    """Adds the packages, ahead of any that the interpreter has. On this machine they stay in the cache."""
    python = examine_interpreter(session, board, interpreter)
    compile_there = functools.partial(_compile_on_target, session, interpreter)
    folder = wheels.site_packages(requirements, python, session.task, compile_there)
    # A wheel's RECORD has the hash of each of its files.
    records = {f"{wheels.SITE_PACKAGES}/{path.parent.name}": path for path in folder.glob("*.dist-info/RECORD")}
    staged = replace(staged, identifying_files={**staged.identifying_files, **records})
    if session.target.capabilities.runs_on_host:
        return replace(staged, variables={**staged.variables, "PYTHONPATH": str(folder)})
    files = _files_in(folder)
    return replace(
        staged.with_files(files),
        variables={**staged.variables, "PYTHONPATH": search_path(session, wheels.SITE_PACKAGES)},
        findings=(*staged.findings, *_in_ram(files, board)),
    )
