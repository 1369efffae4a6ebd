"""Decides whether a job is a Python application on its target, and gives a virtual board the Python for it."""

from pathlib import Path

from msgspec.structs import replace

from devprof.board.providers import provider_for
from devprof.build.requirements import local_files
from devprof.engines.interface import PythonApplication
from devprof.engines.python import is_interpreter, python_command
from devprof.errors import InputError
from devprof.options.measurement import Measurement
from devprof.options.request import Request
from devprof.target import Target


def _is_interpreter_on_host(request: Request) -> bool:
    return request.kind == "elf" and is_interpreter(request.path)


def python_application(request: Request, target: Target) -> PythonApplication | None:
    """Returns the request's Python application, or None.

    An interpreter that was built for a board is sent there, and is then a program like any other.
    """
    command = None if request.python_folder is None else python_command(request.path, request.arguments)
    if command is None:
        return None
    if _is_interpreter_on_host(request) and not target.capabilities.is_this_machine:
        if request.requirements or (Path(request.path).parent.parent / "pyvenv.cfg").exists():
            raise InputError(
                f"{request.path} and its packages are this machine's, and do not run on {target.name}.",
                f"Give python3 for the board's own, and the packages with {Measurement.requirements}.",
            )
        return None
    if target.capabilities.emulation == "user":
        raise InputError(f"{target.name} has no Python.", "Use a virtual board, such as aarch64-neon.")
    requirements = Path(request.requirements) if request.requirements else None
    if requirements:
        local_files(requirements)  # a fault in it is found before the board is touched
    script = request.argument_files.get(command.script or "") if is_interpreter(request.path) else request.path
    folder = Path(request.python_folder) if request.python_folder else None
    return PythonApplication(command, folder, Path(script).resolve() if script else None, requirements)


def with_python(target: Target, request: Request) -> Target:
    """Returns the target with Debian's Python, if it is a virtual board that will be started for such a job."""
    settings = target.virtual
    if request.python_folder is None or _is_interpreter_on_host(request) or settings is None:
        return target
    if "python3" in settings.packages or provider_for(target).has_board(target):
        return target
    return replace(target, virtual=replace(settings, packages=(*settings.packages, "python3")))
