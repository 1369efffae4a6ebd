"""Stages a Python application: in place on this machine, and with the files of its folder on a board."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from devprof.board.python.folder import Selection, files_to_send, modules_in
from devprof.board.python.interpreter import find_interpreter
from devprof.board.python.packages import with_packages
from devprof.board.session import Session
from devprof.board.stage import Staged, Stager, UserData
from devprof.build.requirements import local_files
from devprof.engines.interface import InstalledProgram, PythonApplication, PythonCommand
from devprof.model import Board


def _selection(application: PythonApplication, data: UserData) -> Selection:
    """Returns the files of the application's folder that a board gets, whether or not the user named them."""
    folder, script = application.folder, application.script
    if folder is None:
        return Selection({})
    arguments = [Path(path) for word, path in data.argument_files.items() if word in data.arguments]
    named = [path for path in (script, *arguments, *map(Path, data.files)) if path]
    lists = local_files(application.requirements) if application.requirements else []
    chosen = files_to_send(folder, [*named, *lists], may_be_large=application.command.has_shebang)
    # What the user named keeps its place in the folder, where the application may look for it too.
    for path in named:
        if (place := path.parent.resolve() / path.name).is_relative_to(folder) and place != folder:
            inner = [place] if place.is_file() else sorted(filter(Path.is_file, place.rglob("*")))
            chosen.files.update({str(file.relative_to(folder)): file for file in inner})
    return chosen


def _starts_itself(command: PythonCommand, script: Path, *, in_place: bool) -> bool:
    """Says whether the kernel starts the script, which then gives the process its name."""
    if not command.has_shebang or not command.interpreter.startswith("/"):
        return False
    with script.open("rb") as file:
        return b"\r" not in file.readline() and (not in_place or os.access(script, os.X_OK))


def _command(application: PythonApplication, interpreter: str, root: str, *, in_place: bool) -> tuple[str, ...]:
    """Returns the words before the application's own arguments. `root` is its folder on the target."""
    command, script = application.command, application.script
    # -B, since such an interpreter does not read the variable that keeps bytecode out of the user's folder.
    start = (interpreter, *(["-B"] if command.ignores_environment else []), *command.options)
    if script is None:
        return start if command.script is None else (*start, command.script)
    path = f"{root}/{script.name}"
    return (path,) if _starts_itself(command, script, in_place=in_place) else (*start, path)


def stage_python(
    application: PythonApplication,
    session: Session,
    board: Board,
    data: UserData,
    stager_for: Callable[[UserData], Stager],
) -> Staged:
    """Decides which files an application needs on the target, and the command that starts it there."""
    folder, in_place = application.folder, session.target.capabilities.runs_on_host
    interpreter = find_interpreter(session, application.command.interpreter, data.variables.get("PATH"))
    data = data._replace(arguments=application.command.arguments)
    if in_place:
        chosen = Selection({})
        data = data._replace(linked={path.name: path for path in folder.iterdir()} if folder else {})
    else:
        chosen = _selection(application, data)
        data = data._replace(beside=chosen.files)
    staged = stager_for(data).stage(InstalledProgram(interpreter))
    root = str(folder) if in_place and application.script else f"{session.folder}/run"
    staged = replace(
        staged,
        command=_command(application, interpreter, root, in_place=in_place),
        variables={**staged.variables, "PYTHONDONTWRITEBYTECODE": "1"},
        source_root=folder,
        identifying_files=modules_in(folder) if in_place and folder else {},
        findings=(*staged.findings, *chosen.findings),
    )
    if application.requirements:
        return with_packages(staged, application.requirements, interpreter, session, board)
    return staged
