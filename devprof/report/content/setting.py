"""The table of what is needed to reproduce a run."""

from devprof.base.units import duration, size
from devprof.model import Board, Build, Result, Transfer
from devprof.report.document.tables import Cell, Table, words

_NOTABLE_CPU_FEATURES = ("avx", "fma", "neon", "asimd", "vfp", "sve")

# The value of each row, by its name. A row that is empty, zero or None is not shown.
_Rows = dict[str, object]


def _build_rows(build: Build) -> _Rows:
    return {
        "program": build.stripped_elf,
        "with symbols": build.elf,
        "SHA-256": build.sha256,
        "compiler": build.compiler,
        "flags": " ".join(build.flags),
        "C and C++ runtime": build.runtime,
    }


def _board_rows(board: Board) -> _Rows:
    features = [name for name in board.cpu_features if name.startswith(_NOTABLE_CPU_FEATURES)]
    rows: _Rows = {
        "ABI": board.abi,
        "CPU": board.cpu,
        "CPU features": " ".join(features),
        "cores": board.cores,
        "kernel": board.kernel,
        "page size": size(board.page_bytes),
        "huge pages": board.huge_pages,
        "loader": board.loader,
        "C library": board.libc,
    }
    for name, version in board.libraries.items():
        rows[name] = version or "missing"
    rows["memory"] = f"{size(board.available_bytes)} available of {size(board.memory_bytes)}"
    if board.cma_bytes:
        rows["CMA"] = size(board.cma_bytes)
    work_folder = f"{board.work_folder}, {size(board.work_free_bytes)} free"
    if board.work_in_ram:
        work_folder += ", in RAM"
    rows["work folder"] = board.work_folder and work_folder
    rows["transport"] = board.transport
    return rows


def _sent(transfer: Transfer) -> str:
    if not transfer.bytes_sent:
        return "nothing; the board had it all"
    return f"{size(transfer.bytes_sent)} in {duration(transfer.seconds)}"


def _all_rows(result: Result) -> _Rows:
    rows: _Rows = {}
    if result.program:
        rows["threads"] = result.threads
    if engine := result.engine:
        rows["engine"] = f"{engine.name} {engine.version}"
        rows["its settings"] = " ".join(f"{key}={value}" for key, value in engine.settings.items())
        rows["an inference"] = engine.seconds and duration(engine.seconds)
    if result.run:
        rows["arguments"] = " ".join(result.run.arguments)
    if result.rss:
        rows["peak RSS is from"] = result.rss.source
    if result.build:
        rows |= _build_rows(result.build)
    if result.board:
        rows |= _board_rows(result.board)
    if result.transfer:
        rows["sent"] = _sent(result.transfer)
    return rows


def setting_table(result: Result) -> Table:
    """Returns the table of the program, its build and the board. It is a detail unless there is nothing else."""
    detail = bool(result.run or result.error or result.estimate or result.changes or result.system)
    rows: list[tuple[Cell, ...]] = [(words(name), words(value)) for name, value in _all_rows(result).items() if value]
    return Table("Setting", ("what", "value"), rows, detail=detail)
