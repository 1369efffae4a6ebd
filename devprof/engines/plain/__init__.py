"""Any Linux program: an ELF file or a script on the host, or a program that is installed on the board."""

import os
import re
from pathlib import Path

from devprof.base.files import file_sha256
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.engines import patterns_for_program
from devprof.engines.interface import Engine, InstalledProgram, Machine, Network, Preparer, Program
from devprof.errors import InputError
from devprof.formats import elf
from devprof.model import Build


class _Prebuilt(Preparer):
    prebuilt: elf.Needs

    def __init__(self, path: Path) -> None:
        self._path = path
        self.prebuilt = elf.needs_of(path)

    def prepare(self, machine: Machine, task: Task) -> Program:
        build = Build(
            sha256=file_sha256(self._path),
            elf=str(self._path),
            runtime="board" if self.prebuilt.loader else "static",
        )
        return Program(self._path, build, runs_in_place=os.access(self._path, os.X_OK))


class _Script(Preparer):
    def __init__(self, path: Path) -> None:
        self._path = path

    def prepare(self, machine: Machine, task: Task) -> Program:
        return Program(self._path, Build(sha256=file_sha256(self._path)), runs_in_place=os.access(self._path, os.X_OK))


class _Installed(Preparer):
    def __init__(self, path: str) -> None:
        self._path = path

    def prepare(self, machine: Machine, task: Task) -> InstalledProgram:
        return InstalledProgram(self._path)


def open_installed(path: str) -> Network:
    return Network(os.path.basename(path), _Installed(path), patterns=patterns_for_program(os.path.basename(path)))


def open_script(path: Path) -> Network:
    return Network(path.name, _Script(path), patterns=patterns_for_program(path.name))


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.readline(1024)


def _open(path: Path) -> Network | None:
    if elf.is_elf(path):
        return Network(path.name, _Prebuilt(path), patterns=patterns_for_program(path.name))
    if path.is_file() and re.fullmatch(rb"#![^\r]*", _first_line(path)):
        return open_script(path)
    return None


def open_program(path: Path) -> Network:
    """Opens an ELF program or a script, or raises InputError with what is wrong with it."""
    if network := _open(path):
        return network
    raise _objection(path) or InputError(f"{path} is a folder.", "Give the program in it.")


def _objection(path: Path) -> InputError | None:
    if path.is_dir():
        return None
    line = _first_line(path).replace(b"\0", b"") if path.is_file() else b""
    if b"#!" in line[:5]:
        interpreter = decode_output(line.partition(b"#!")[2].partition(b"\r")[0].strip())
        return InputError(
            f"Linux cannot start the script {path} with {interpreter}: it has Windows line ends, or a byte order mark.",
            "Save it as UTF-8 without a mark and with LF line ends, as dos2unix does.",
        )
    return InputError(
        f"{path} is neither a project folder nor an ELF program, nor a script.",
        "A script must begin with a line such as #!/bin/sh, unless it is Python and its name ends in .py",
    )


ENGINE = Engine(open=_open, objection=_objection)
