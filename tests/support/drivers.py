"""Virtual boards with real drivers, and tests/data/driver_buffers.c, which holds their memory."""

import contextlib
import subprocess
from collections.abc import Iterator
from pathlib import Path

from support.boards import Board
from support.generated.boards import COMPILER_FLAGS, BoardType, QuietBoard, board_with_logins

_TESTS = Path(__file__).parent.parent
_SOURCES = (_TESTS / "data/driver_buffers.c", _TESTS / "support/generated/buffers.c")


def build_driver_buffers(folder: Path, compiler: str, *flags: str) -> Path:
    """Returns the program, which it builds in `folder` with debug information."""
    program = folder / "driver_buffers"
    subprocess.run([compiler, *COMPILER_FLAGS, "-g", *_SOURCES, "-o", program, *flags], check=True)
    return program


class DriverBoard(Board):
    """A board with drivers. `program` is driver_buffers on this machine; the board has it in /usr/bin too.

    `target` is the virtual board itself, as root. `logins.target(as_root=False)` is a target for an ordinary user
    who may open the devices.
    """

    def __init__(self, board: Board, logins: QuietBoard, program: Path) -> None:
        super().__init__(board.target, board.running)
        self.logins, self.program = logins, program


@contextlib.contextmanager
def board_with_drivers(board: BoardType, folder: Path) -> Iterator[DriverBoard]:
    """Yields a new board of this type. No two boards that are up may have a `folder` of the same name."""
    program = build_driver_buffers(folder, board.compiler)
    with board_with_logins(board, folder, [program]) as (booted, logins):
        yield DriverBoard(booted, logins, program)
