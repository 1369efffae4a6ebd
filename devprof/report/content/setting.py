"""The table of what is needed to reproduce a run."""

from devprof.base.units import duration, size
from devprof.model import Board, Build, Result, Transfer
from devprof.report.document.tables import Cell, Table, words

_NOTABLE_CPU_FEATURES = ("avx", "fma", "neon", "asimd", "vfp", "sve")

# One that is empty, zero or None is not shown.
JobMetadata = dict[str, object]


def _build_facts(build: Build) -> JobMetadata:
    return {
        "program": build.stripped_elf,
        "with symbols": build.elf,
        "SHA-256": build.sha256,
        "compiler": build.compiler,
        "flags": " ".join(build.flags),
        "C and C++ runtime": build.runtime,
    }


def _board_facts(board: Board) -> JobMetadata:
    features = [name for name in board.cpu_features if name.startswith(_NOTABLE_CPU_FEATURES)]
    metadata: JobMetadata = {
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
        metadata[name] = version or "missing"
    metadata["memory"] = f"{size(board.available_bytes)} available of {size(board.memory_bytes)}"
    if board.cma_bytes:
        metadata["CMA"] = f"{size(board.cma_free_bytes)} free of {size(board.cma_bytes)}"
    work_folder = f"{board.work_folder}, {size(board.work_free_bytes)} free"
    if board.work_in_ram:
        work_folder += ", in RAM"
    metadata["work folder"] = work_folder
    metadata["transport"] = board.transport
    return metadata


def _sent(transfer: Transfer) -> str:
    if not transfer.bytes_sent:
        return "nothing; the board had it all"
    return f"{size(transfer.bytes_sent)} in {duration(transfer.seconds)}"


def _facts(result: Result) -> JobMetadata:
    metadata: JobMetadata = {}
    if result.program:
        metadata["threads"] = result.threads
    if engine := result.engine:
        metadata["engine"] = f"{engine.name} {engine.version}"
        metadata["its settings"] = " ".join(f"{key}={value}" for key, value in engine.settings.items())
        metadata["an inference"] = engine.seconds and duration(engine.seconds)
    if result.run:
        metadata["arguments"] = " ".join(result.run.arguments)
    if result.build:
        metadata |= _build_facts(result.build)
    if result.board:
        metadata |= _board_facts(result.board)
    if result.transfer:
        metadata["sent"] = _sent(result.transfer)
    return metadata


def setting(result: Result) -> Table:
    """The program, its build and the board. It is a detail unless the result has nothing else to show."""
    detail = bool(result.run or result.error or result.estimate or result.changes)
    rows: list[tuple[Cell, ...]] = [(words(name), words(value)) for name, value in _facts(result).items() if value]
    return Table("Setting", ("what", "value"), rows, detail=detail)
