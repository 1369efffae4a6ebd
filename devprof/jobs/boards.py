"""Checks and cleans targets."""

import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.assemble import assemble
from devprof.base.folders import cache_dir
from devprof.base.progress import Progress, Task
from devprof.base.tools import find_tool
from devprof.base.units import size
from devprof.board import probe
from devprof.board.deploy import empty_work_folder
from devprof.board.session import Session, open_session
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.errors import DevprofError
from devprof.formats import elf
from devprof.jobs.bench import Bench, agent_for
from devprof.jobs.cases import Case
from devprof.model import Finding, Result
from devprof.runs.request import make_request
from devprof.target import Target
from devprof.target.arch import ARCHES, best_arch
from devprof.target.baseline import Baseline, Footprint, save_baseline

# Where the libraries land decides how many neighbouring pages the kernel maps along, so RSS varies.
_BASELINE_RUNS = 5


def _footprint(session: Session, program: Path, scratch: Path) -> Footprint | None:
    renamed = Path(shutil.copy(program, scratch / "empty"))
    bench = Bench(make_request(renamed, threads=2), session.target, session.task)
    bench.set_up(session)
    (arguments,) = bench.send(case := Case("none"))
    found = []
    for _ in range(_BASELINE_RUNS if session.shell.rate is None else 1):
        result = assemble(
            bench.result, bench.run(bench.execution(case, arguments, None), "measuring an empty program"), bench.context
        )
        if result.status != "ok" or result.rss is None or result.rss.anonymous_bytes is None:
            return None
        found.append((result.rss.peak_bytes, result.rss.anonymous_bytes))
    total, anonymous = sorted(found)[len(found) // 2]
    return Footprint(anonymous_bytes=anonymous, file_bytes=total - anonymous)


def check_target(target: Target, progress: Progress) -> Result:
    task, result = Task(target.name, progress), Result(target=target.name)
    try:
        with (
            open_session(target, task, functools.partial(agent_for, target)) as session,
            tempfile.TemporaryDirectory() as scratch,
        ):
            session.lock()
            task.stage("check", "examining the board")
            libraries = probe.Libraries(session)
            board = probe.examine(session, libraries)
            board = replace(board, libraries={name: libraries.newest(name) for name in probe.RUNTIME_LIBRARIES})
            result = replace(result, board=board, threads=board.cores)
            arch = ARCHES[target.arch] if target.arch else best_arch(session.isa, board.cpu_features)
            if board.emulation == "user":
                find_tool(f"qemu-{arch.isa.qemu}", "qemu-user")
                return result.adding(
                    Finding(
                        code="rss-not-measured",
                        message="These are this machine's facts; qemu-user has no RSS of its own.",
                    )
                )
            toolchain = find_toolchain(target.toolchain, arch.isa)
            reasons = libraries.shortfalls(
                elf.needs_of(firmware.baseline_program(toolchain, openmp=True, static=False))
            )
            static = target.runtime == "static" or (bool(reasons) and target.runtime == "auto")
            findings = [Finding(code="build", message=f"Projects are built for {arch.name} with {toolchain.version}.")]
            if lacking := arch.lacking(board.cpu_features):
                findings.append(
                    Finding(code="cpu-features", severity="error", message=f"The CPU lacks {' and '.join(lacking)}.")
                )
            if reasons:
                then = "Projects will be linked statically" if static else "Projects need the toolchain's runtime"
                findings.append(
                    Finding(
                        code="runtime-lacking", severity="warning", message=f"{then}: {'; '.join(reasons.values())}."
                    )
                )
            # A static program takes a minute on a serial line; one of the two will do there.
            kinds = (True,) if static and session.shell.rate else (False, True)
            sizes = {
                openmp: _footprint(
                    session, firmware.baseline_program(toolchain, openmp=openmp, static=static), Path(scratch)
                )
                for openmp in kinds
            }
            plain = sizes.get(False, sizes[True])
            save_baseline(
                target,
                Baseline(
                    arch=arch.name,
                    plain=plain,
                    openmp=sizes[True],
                    page_bytes=board.page_bytes,
                    cores=board.cores,
                    available_bytes=board.available_bytes,
                ),
            )
            if empty := sizes[True]:
                total = empty.anonymous_bytes + empty.file_bytes
                message = (
                    f"An empty C++ program with two OpenMP threads is {size(total)} resident; `estimate` now "
                    "starts from that."
                )
                findings.append(Finding(code="baseline", message=message, bytes=total))
            else:
                findings.append(
                    Finding(
                        code="no-baseline", severity="warning", message="An empty program's RSS could not be measured."
                    )
                )
            return result.adding(*findings)
    except DevprofError as error:
        return result.failing(error, task.current)


def clean_target(target: Target, progress: Progress) -> Result:
    from devprof.board.providers.virtual.machine import running_board

    task, result, freed = Task(target.name, progress), Result(target=target.name), 0
    try:
        if target.scheme != "virtual" or running_board(target.name):
            with open_session(target, task, functools.partial(agent_for, target)) as session:
                session.lock()
                freed = empty_work_folder(session)
    except DevprofError as error:
        return result.failing(error, task.current)
    return result.adding(Finding(code="cleaned", message=f"Freed {size(freed)} on {target.name}.", bytes=freed))


def clean_host() -> Result:
    """Run folders, targets and host keys are not caches, and stay."""
    freed = 0
    for path in cache_dir().rglob("*"):
        with contextlib.suppress(OSError):
            freed += path.lstat().st_size * path.is_file()
    shutil.rmtree(cache_dir(), ignore_errors=True)
    return Result().adding(Finding(code="cleaned", message=f"Freed {size(freed)} in {cache_dir()}.", bytes=freed))
