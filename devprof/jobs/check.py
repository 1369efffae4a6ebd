"""Examines a board, and measures the empty program from which estimates for it start."""

import shutil
import tempfile
from pathlib import Path

from msgspec.structs import replace

from devprof.analysis.execution import analyse_execution
from devprof.analysis.fit.limits import limits_of_login
from devprof.analysis.fit.supply import supply_of, with_supply
from devprof.base.progress import Progress, Task
from devprof.base.tools import find_tool
from devprof.base.units import size
from devprof.board import probe
from devprof.board.headroom import read_headroom, read_process_limits
from devprof.board.session import Session, open_session
from devprof.board.stage import Stager, UserData
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.capture.folder import ExecutionFolder
from devprof.capture.metadata import JobMetadata
from devprof.engines.interface import Case, Machine
from devprof.errors import DevprofError
from devprof.formats import elf
from devprof.jobs.context import JobContext, RunMode, execute, send
from devprof.jobs.job import open_request, with_staged
from devprof.jobs.machine import examined_machine
from devprof.model import Board, Code, Finding, Result
from devprof.options.request import make_request
from devprof.target import Target
from devprof.target.baseline import Baseline, Footprint, save_baseline

# Where the libraries land decides how many neighbouring pages the kernel maps along, so RSS varies.
_BASELINE_RUNS = 5
_BASELINE_THREADS = 2


class _Checker:
    """Checks a board with a kernel of its own."""

    def __init__(self, session: Session, libraries: probe.Libraries, board: Board, machine: Machine) -> None:
        self._session, self._board, self._machine = session, board, machine
        self._toolchain = find_toolchain(machine.toolchain, machine.arch.isa)
        self._stager = Stager(session, libraries, board, self._toolchain, UserData())
        dynamic = firmware.baseline_program(self._toolchain, openmp=True, static=False)
        self._unmet_needs = libraries.unmet_needs(elf.needs_of(dynamic))
        self._static = machine.static or (bool(self._unmet_needs) and session.target.runtime == "auto")

    def build_findings(self) -> list[Finding]:
        arch = self._machine.arch
        findings = [Finding.of(Code.BUILD, f"Projects are built for {arch.name} with {self._toolchain.version}.")]
        if lacking := arch.lacking(self._board.cpu_features):
            message = f"The CPU lacks {' and '.join(lacking)}."
            findings.append(Finding.of(Code.CPU_FEATURES, message))
        if self._unmet_needs:
            then = "Projects will be linked statically" if self._static else "Projects need the toolchain's runtime"
            message = f"{then}: {'; '.join(self._unmet_needs.values())}."
            findings.append(Finding.of(Code.RUNTIME_LACKING, message))
        return findings

    def _context(self, scratch: Path, *, openmp: bool) -> JobContext:
        program = firmware.baseline_program(self._toolchain, openmp=openmp, static=self._static)
        request = make_request(shutil.copy(program, scratch / "empty"), threads=_BASELINE_THREADS)
        network = open_request(request)
        staged = self._stager.stage(network.preparer.prepare(self._machine, self._session.task))
        metadata = with_staged(JobMetadata(board=self._board, threads=request.threads), staged)
        return JobContext(request, network, [Case("none")], self._session, self._toolchain, staged, metadata, scratch)

    def _footprint(self, scratch: Path, *, openmp: bool) -> Footprint | None:
        """Measures an empty program, and returns the footprint of the run with the median RSS.

        None if it cannot be measured.
        """
        context = self._context(scratch, openmp=openmp)
        (sent,) = send(context, context.cases)
        footprints = []
        for _ in range(1 if self._session.shell.rate else _BASELINE_RUNS):
            execute(context, sent, RunMode(), scratch / "run", "measuring an empty program")
            result = analyse_execution(ExecutionFolder(scratch / "run").load())
            job = result.job
            if result.status != "ok" or job is None or job.rss_bytes is None or job.anonymous_bytes is None:
                return None
            from_files = job.rss_bytes - job.anonymous_bytes
            footprints.append(Footprint(anonymous_bytes=job.anonymous_bytes, file_bytes=from_files))
        footprints.sort(key=lambda footprint: footprint.total_bytes)
        return footprints[len(footprints) // 2]

    def measure_baseline(self) -> Baseline:
        with tempfile.TemporaryDirectory() as scratch:
            # A static program takes a minute on a serial line; one of the two will do there.
            if self._static and self._session.shell.rate:
                plain = openmp = self._footprint(Path(scratch), openmp=True)
            else:
                plain = self._footprint(Path(scratch), openmp=False)
                openmp = self._footprint(Path(scratch), openmp=True)
        baseline = Baseline(
            arch=self._machine.arch.name,
            plain=plain,
            openmp=openmp,
            page_bytes=self._board.page_bytes,
            cores=self._board.cores,
            available_bytes=self._board.available_bytes,
            work_in_ram=self._board.work_in_ram,
            static=self._static,
            cpu_features=self._board.cpu_features,
        )
        headroom, release = read_headroom(self._session), self._board.kernel
        baseline = replace(baseline, limits=limits_of_login(headroom, read_process_limits(self._session), release))
        supply = supply_of(headroom, release, "the memory available")
        return with_supply(baseline, supply) if supply else baseline


def _baseline_finding(empty: Footprint | None) -> Finding:
    if empty is None:
        return Finding.of(Code.NO_BASELINE, "An empty program's RSS could not be measured.")
    message = (
        f"An empty C++ program with two OpenMP threads is {size(empty.total_bytes)} resident; `estimate` now "
        "starts from that."
    )
    return Finding.of(Code.BASELINE, message, bytes=empty.total_bytes)


def _check(session: Session, libraries: probe.Libraries, board: Board) -> list[Finding]:
    machine = examined_machine(session.target, session.isa, board, None)
    if board.emulation == "user":
        find_tool(f"qemu-{machine.arch.isa.qemu}", "qemu-user")
        message = "These are this machine's facts; qemu-user has no RSS of its own."
        return [Finding.of(Code.RSS_NOT_MEASURED, message)]
    checker = _Checker(session, libraries, board, machine)
    baseline = checker.measure_baseline()
    save_baseline(session.target, baseline)
    return [*checker.build_findings(), _baseline_finding(baseline.openmp)]


def check_target(target: Target, progress: Progress) -> Result:
    """Examines the target's board, and saves its baseline."""
    task, result = Task(target.name, progress), Result(target=target.name)
    try:
        with open_session(target, task) as session:
            session.lock()
            task.stage("check", "examining the board")
            libraries = probe.Libraries(session)
            board = probe.examine(session, libraries)
            board = replace(board, libraries={name: libraries.newest(name) for name in probe.RUNTIME_LIBRARIES})
            result = replace(result, board=board, threads=board.cores)
            return result.adding(*_check(session, libraries, board))
    except DevprofError as error:
        return result.failing(error, task.current)
