"""One job, from a request to a result. `run_job` is the order in which things are done."""

import contextlib
import dataclasses
import functools
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from devprof import engines
from devprof.analysis.fit.supply import supply_of_profile
from devprof.base.progress import Task
from devprof.board import probe
from devprof.board.python.stage import stage_python
from devprof.board.session import Session
from devprof.board.stage import Staged, Stager, UserData
from devprof.build.toolchain import find_toolchain
from devprof.capture.metadata import JobMetadata
from devprof.engines.interface import Case, InstalledProgram, Machine, Network, NoEstimate, Program
from devprof.engines.plain import open_installed, open_script
from devprof.engines.plain.stated import StatedEstimator
from devprof.engines.prediction import Prediction
from devprof.errors import DevprofError, InputError, ResumeRefused, from_os_error
from devprof.formats import elf
from devprof.jobs.cases import cases_of
from devprof.jobs.configuration import configured
from devprof.jobs.contents import forget_contents, list_contents
from devprof.jobs.context import JobContext, failure
from devprof.jobs.kinds import procedure_for
from devprof.jobs.machine import examined_machine, expected_machine
from devprof.jobs.masking import mask_saved_output
from devprof.jobs.procedure import Procedure
from devprof.jobs.program_help import with_help_read
from devprof.jobs.python import python_application
from devprof.jobs.threads import with_installed_use_of_threads, with_use_of_threads
from devprof.model import Board, Code, Finding, Result
from devprof.options.request import Request
from devprof.target import Target
from devprof.target.arch import ARCHES, Isa


def _with_linked_network(application: Network, linked: Network) -> Network:
    if linked.library is None:
        raise InputError(f"{linked.name} is not a network that a program can link.", "Leave out --project.")
    if application.preparer.prebuilt and application.preparer.prebuilt.has_hooks:
        raise InputError(f"{application.name} is a debug binary with the hooks in it.", "Measure its project instead.")
    return dataclasses.replace(application, estimator=linked.library)


def open_request(request: Request, target_name: str = "") -> Network:
    """The network, with what the user has said of its estimate and its output in place of its engine's own."""
    if request.kind == "on-board":
        network = open_installed(request.path)
    elif request.python_folder is not None and request.path.endswith(".py"):
        network = open_script(Path(request.path))
    else:
        network = engines.open_network(Path(request.path))
    network = configured(network, request)
    if request.estimate_file:
        network = dataclasses.replace(network, estimator=StatedEstimator(Path(request.estimate_file), target_name))
    if request.project:
        network = _with_linked_network(network, engines.open_project(Path(request.project)))
    if request.announce_pattern:
        patterns = network.patterns.announcing(
            request.announce_pattern, request.announce_unit, summed=request.announce_sum
        )
        network = dataclasses.replace(network, patterns=patterns)
    return network


def _check_isa(network: Network, target: Target, isa: Isa | None) -> None:
    """Refuses a prebuilt program that cannot run there. `isa` is None if it is not known yet."""
    needs = network.preparer.prebuilt
    if needs is None or (needs.abi.isa and isa in (None, needs.abi.isa)):
        return
    runs = f"{target.name} runs {isa.machine}" if isa else "devprof does not support that"
    name = "The engine's program" if network.configure else network.name
    raise InputError(f"{name} is built for {needs.abi.name}, but {runs}.", "Choose a matching target with -t.")


def check_cpu(machine: Machine, board: Board) -> None:
    """Refuses a board that cannot run what is compiled for the machine."""
    if lacking := machine.arch.lacking(board.cpu_features):
        hint = "Build the program yourself for this CPU, and measure the ELF file."
        if machine.arch.name == "x86-avx":
            hint = 'Set arch = "x86" in the target file.'
        raise InputError(
            f"The board's CPU lacks {' and '.join(lacking)}, which a {machine.arch.name} build needs.", hint
        )


def _with_prediction(metadata: JobMetadata, network: Network, machine: Machine | None, task: Task) -> JobMetadata:
    """Adds the network's estimate for the machine, or a finding that says why there is none."""
    if network.estimator is None or machine is None:
        return metadata
    task.stage("estimate", "estimating")
    try:
        return replace(metadata, prediction=network.estimator.estimate(machine), threads=machine.threads)
    except NoEstimate as error:
        message = f"There is no estimate. {error}"
        return replace(metadata, prediction=error.known, findings=(Finding.of(Code.NO_ESTIMATE, message),))


def _check_cases(network: Network, cases: Sequence[Case], prediction: Prediction | None, task: Task) -> None:
    if prediction:
        task.current = "input"
        for case in cases:
            network.feeder.check(case, prediction)


def _compiled_files(program: Program | InstalledProgram) -> int:
    if isinstance(program, InstalledProgram):
        return 0
    return program.build.compiled_files or 0


def _build_early(network: Network, target: Target, machine: Machine | None, task: Task) -> int:
    """Builds before connecting, so that a board is not held through the build. Returns the number of files compiled."""
    if machine is None or target.arch is None:
        return 0
    find_toolchain(target.toolchain, machine.arch.isa)
    if not network.preparer.compiles or target.capabilities.connects_cheaply:
        return 0
    task.current = "build"
    return _compiled_files(network.preparer.prepare(machine, task))


def prepare_and_stage(
    network: Network, machine: Machine, stager: Stager, session: Session, compiled: int = 0
) -> Staged:
    """Builds the program and stages it.

    A program that the board's libraries will not do for is linked again, statically, if the target allows.
    """
    if not network.preparer.compiles:
        return stager.stage(network.preparer.prepare(machine, session.task))
    session.task.current = "build"
    program = network.preparer.prepare(machine, session.task)
    assert isinstance(program, Program)
    compiled += _compiled_files(program)
    reasons = stager.unmet_needs(elf.needs_of(program.stripped or program.executable))
    findings = []
    if reasons and session.target.runtime == "auto" and network.preparer.links_statically:
        program = network.preparer.prepare(machine._replace(static=True), session.task)
        compiled += _compiled_files(program)
        message = f"Linked statically, since {'; '.join(reasons.values())}. That changes RSS."
        findings.append(Finding.of(Code.LINKED_STATICALLY, message))
    staged = stager.stage(program)
    build = replace(staged.build, compiled_files=compiled)
    return dataclasses.replace(staged, build=build, findings=(*findings, *staged.findings))


def _with_dump_folder(staged: Staged, prediction: Prediction | None, scratch: Path) -> Staged:
    """Adds the folder into which the program dumps its layers, since it does not make that itself."""
    if prediction is None or prediction.dumps is None:
        return staged
    (scratch / "empty").touch()
    return staged.with_files({f"run/{prediction.dumps.folder}/.keep": scratch / "empty"})


@contextlib.contextmanager
def _scratch_folder(folder: Path) -> Iterator[Path]:
    """Yields a scratch folder that ends with the block.

    It lies in the job's own folder: the temporary one may be RAM, and what a kill leaves here goes at the next resume.
    """
    scratch = folder / ".scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def with_staged(metadata: JobMetadata, staged: Staged) -> JobMetadata:
    findings = (*metadata.findings, *staged.findings)
    return replace(
        metadata, build=staged.build, file_name=staged.file_name, unhooked=staged.unhooked, findings=findings
    )


def _as_compiled(metadata: JobMetadata, network: Network, machine: Machine, staged: Staged, task: Task) -> JobMetadata:
    """Adds what devprof compiled the program for, if it did, and estimates anew one that it had to link statically."""
    if not network.preparer.compiles:
        return metadata
    metadata = replace(metadata, compiled_for=machine.arch.name)
    if staged.build.runtime == "static" and not machine.static:
        return _with_prediction(metadata, network, machine._replace(static=True), task)
    return metadata


def _may_run_again(request: Request, network: Network) -> bool:
    """Says whether a failure is followed by a second run. devprof knows the side effects only of what it builds."""
    return request.rerun and (request.rerun_requested or network.preparer.compiles)


def _without_hooks(staged: Staged) -> Staged:
    return dataclasses.replace(staged, preload=None, unhooked=staged.unhooked or "the hooks were turned off")


def initial_metadata(request: Request, target: Target) -> JobMetadata:
    """Returns the metadata that the request and the target give before anything is opened."""
    profile = supply_of_profile(target)
    return JobMetadata(
        target=target.name,
        program=request.name,
        threads=request.threads,
        budget=request.budget,
        budget_on=request.budget_on,
        deep=request.deep,
        rerun=request.rerun,
        duration=request.duration,
        profile_bytes=profile.total_bytes if profile else None,
        profile_cma_bytes=target.cma_bytes,
    )


def run_job(
    request: Request,
    target: Target,
    connect: Callable[[], Session],
    task: Task,
    folder: Path,
    procedure: Procedure | None = None,
) -> Result:
    """Runs one job on a target, and returns its result.

    What goes wrong is in the result, beside all that was known by then. Only a refused resume is raised.
    """
    metadata, session = initial_metadata(request, target), None
    if request.kind == "process":
        from devprof.jobs.attach import run_attachment

        return run_attachment(request, metadata, target, connect, task, folder)
    try:
        # All that can be wrong is found before the board is touched.
        _ = target.address  # a profile has none
        python = python_application(request, target)
        network = open_request(request, target.name)
        metadata = with_use_of_threads(metadata, network, request)
        _check_isa(network, target, ARCHES[target.arch].isa if target.arch else None)
        cases = cases_of(request, network.feeder)
        expected = expected_machine(target, request.threads)
        metadata = replace(
            metadata, patterns=network.patterns, ledger_spec=network.ledger_spec() if network.ledger_spec else None
        )
        metadata = replace(metadata, rerun=_may_run_again(request, network))
        metadata = _with_prediction(metadata, network, expected, task)
        _check_cases(network, cases, metadata.prediction, task)
        compiled = _build_early(network, target, expected, task)

        # The board may have another architecture or core count than was expected.
        session = connect()
        task.stage("check", "examining the board")
        libraries = probe.Libraries(session)
        board = probe.examine(session, libraries)
        machine = examined_machine(target, session.isa, board, request.threads)
        metadata = replace(metadata, board=board, threads=machine.threads)
        toolchain = find_toolchain(target.toolchain, machine.arch.isa)
        _check_isa(network, target, machine.arch.isa)
        if network.preparer.compiles:
            check_cpu(machine, board)
        if machine != expected:
            metadata = _with_prediction(metadata, network, machine, task)
            _check_cases(network, cases, metadata.prediction, task)

        data = UserData(request.arguments, request.argument_files, request.files, request.variables)
        stager_for = functools.partial(Stager, session, libraries, board, toolchain)
        if python:
            staged = stage_python(python, session, board, data, stager_for)
        else:
            staged = prepare_and_stage(network, machine, stager_for(data), session, compiled)
        staged = staged if request.hooks else _without_hooks(staged)
        metadata = with_installed_use_of_threads(with_staged(metadata, staged), request, session)
        metadata = _as_compiled(metadata, network, machine, staged, task)

        session.lock()
        with _scratch_folder(folder) as scratch:
            staged = _with_dump_folder(staged, metadata.prediction, scratch)
            # A caller with a procedure of its own tries different settings in one folder.
            is_own = procedure is None
            context = JobContext(request, network, cases, session, toolchain, staged, metadata, scratch, is_own)
            if network.preparer.reads_help:
                context = with_help_read(context, machine)
            forget_contents(folder)
            result = (procedure or procedure_for(request)).perform(context, folder)
            mask_saved_output(folder, request)  # later, it would change files that are on the list
            list_contents(folder)
        if not session.agent.link.failure:
            session.agent.kill_all()
        return result
    except ResumeRefused:
        raise
    except DevprofError as error:
        return failure(metadata, error, session, task.current)
    except OSError as error:
        return failure(metadata, from_os_error(error), session, task.current)
