"""Holds the totals of real programs against the kernel of a quiet board, and their verdicts against a busy machine."""

import contextlib
import io
import os
import random
import re
import shlex
import signal
import subprocess
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec import to_builtins
from msgspec.structs import replace
from support import onnx_models
from support.generated.boards import X86_64, QuietBoard, quiet_board
from support.generated.trials import allowed_error, budgets_around, figures_of, summary_of
from support.runners import command_alone

from benchmarks.common import Row, Setting, command
from devprof import api
from devprof.model import Result

_PYTHON = "/usr/bin/python3"
_SCRIPT = "import json; rows = [{'n': n, 'text': str(n)} for n in range(20000)]; json.loads(json.dumps(rows))"
_QUERY = (
    "create table t(a, b); with recursive n(i) as (select 1 union all select i + 1 from n where i < 8000) "
    "insert into t select i, i || zeroblob(500) from n; create index by_b on t(b); select count(*) from t;"
)
_ON_EVERY_BOARD = re.compile(r"/(ld-linux|lib(c|m|z|gcc_s|gomp|stdc\+\+)\.so)")
_BUSY_RUNS = 5
# What a project or a model needs to run without devprof is copied here.
_FOLDER = "/var/tmp/alone"


class _Program(NamedTuple):
    """A program to measure. One that is installed has the same path on the board, as have its `files`."""

    name: str
    request: api.Request
    files: Sequence[str] = ()


def _installed(path: str, *arguments: str, files: Sequence[str] = ()) -> _Program:
    linked = re.findall(r"=> (/\S+)", command("ldd", path)())
    libraries = [library for library in linked if not _ON_EVERY_BOARD.search(library)]
    return _Program(Path(path).name, api.make_request(on_board=path, arguments=arguments), [path, *libraries, *files])


def _python_files() -> list[str]:
    """Returns the modules that the script loads, compiled too, and the one by which Python finds them."""
    paths = "getattr(module, key, '') for module in sys.modules.values() for key in ('__file__', '__cached__')"
    listing = f"import os, sys; print(*({paths}))"
    return [word for word in command(_PYTHON, "-IS", "-c", f"{_SCRIPT}; {listing}")().split() if os.path.isfile(word)]


def _programs(setting: Setting) -> list[_Program]:
    data = setting.folder / "data"
    data.write_bytes(random.Random(0).randbytes(50_000).hex().encode() * 20)
    model = onnx_models.encoder(setting.folder / "encoder.onnx", rows=20_000, width=64)
    return [
        _Program(setting.project.name, api.make_request(setting.project)),
        _installed("/usr/bin/xz", "-6", "--keep", "--force", str(data), files=[str(data)]),
        _installed("/usr/bin/sqlite3", ":memory:", _QUERY),
        _installed(_PYTHON, "-IS", "-c", _SCRIPT, files=_python_files()),
        _Program("ONNX Runtime", api.make_request(model, shapes={"batch": 1, "length": 32})),
    ]


def _copy(board: QuietBoard, files: dict[str, str | Path]) -> None:
    """Copies files of this machine to the board, each to the path that is its key."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", dereference=True, format=tarfile.GNU_FORMAT) as archive:
        for there, here in files.items():
            archive.add(here, there)
    board.shell.put("/var/tmp/files.tar", packed.getvalue())
    said = board.shell.query("tar -xf /var/tmp/files.tar -C / && rm /var/tmp/files.tar && sync")
    assert not said, said


def _command_alone(program: _Program, result: Result, setting: Setting, board: QuietBoard) -> list[str]:
    """Returns the command that runs a program without devprof in `_FOLDER`, to which it copies what that takes."""
    assert result.build and result.run
    if program.files:
        return [program.request.path, *program.request.arguments]
    if result.engine:
        words = command_alone(to_builtins(result), Path(program.request.path))
        files, arguments = [Path(word) for word in words[:3]], words[3:]
    else:
        files, arguments = [Path(result.build.stripped_elf or ""), *setting.inputs()], []
    _copy(board, {f"{_FOLDER}/{path.name}": path for path in files})
    return [*(f"./{path.name}" for path in files), *arguments]


def _measured(request: api.Request, target: Path, budget: int | None = None) -> Result:
    (result,) = api.flash_and_measure(replace(request, budget=budget), target).results
    assert result.ran_to_end, summary_of(result)
    return result


def _total(result: Result) -> int:
    assert result.job and result.job.total_bytes
    return result.job.total_bytes


def _fits(result: Result) -> bool:
    return result.fit is not None and result.fit.verdict == "fits"


def _on_quiet_board(program: _Program, setting: Setting, board: QuietBoard) -> Iterator[Row]:
    if program.files:
        _copy(board, {path: path for path in program.files})
    alone = _command_alone(program, _measured(program.request, board.target()), setting, board)
    board.shell.put(f"{_FOLDER}/start", f"DEVPROF_HOOKS=off ORT_DISABLE_TELEMETRY=1 exec {shlex.join(alone)}".encode())
    cost = board.cost_of_program("sh start", _FOLDER)
    result = _measured(program.request, board.target(), budgets_around(cost.bytes)[1])
    error = abs(_total(result) - cost.bytes) / allowed_error(cost.bytes)
    yield Row(f"{program.name}: the total's error, to 3% or 1 MiB", error, figures_of(cost, result), at_most=1)
    yield Row("  it fits a budget just over the truth", _fits(result), summary_of(result), at_least=1)


@contextlib.contextmanager
def _building(folder: Path) -> Iterator[None]:
    """Keeps a compiler at work during the block."""
    (folder / "busy.cpp").write_text('#include <regex>\nint main() { std::regex slow_to_compile("a"); }\n')
    with subprocess.Popen(["sh", "-c", "while g++ -O1 busy.cpp; do :; done"], cwd=folder, process_group=0) as build:
        try:
            yield
            assert build.poll() is None
        finally:
            os.killpg(build.pid, signal.SIGTERM)


def _beside_a_build(program: _Program, folder: Path) -> Row:
    target = folder / "here.toml"
    target.write_text(f'extends = "x86"\nwork_root = "{folder}/root"\n')
    budget = budgets_around(_total(_measured(program.request, target)))[1]
    with _building(folder):
        results = [_measured(program.request, target, budget) for _ in range(_BUSY_RUNS)]
    others = [summary_of(result) for result in results if not _fits(result)]
    fitting = _BUSY_RUNS - len(others)
    detail = "; ".join([f"{fitting} of {_BUSY_RUNS}", *others[:1]])
    return Row(f"{program.name}: runs that fit here, beside a build", fitting / _BUSY_RUNS, detail, at_least=1)


def real_programs(setting: Setting) -> Iterator[Row]:
    """Yields each program's error on a virtual board, and its verdicts under a budget with 10% or 2 MiB to spare."""
    programs = _programs(setting)
    with quiet_board(X86_64, setting.folder) as board:
        board.shell.query(f"mkdir {_FOLDER}")
        for program in programs:
            yield from _on_quiet_board(program, setting, board)
    for program in programs:
        yield _beside_a_build(program, setting.folder)
