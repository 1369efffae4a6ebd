"""A staged program on a locked board, and the steps of running it there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from devprof.board.agent.transfer import HostFile
from devprof.board.copies import host_copies
from devprof.board.deploy import deploy, total_transfer
from devprof.board.execute import BoardProcess, Launch, output_path
from devprof.board.session import Session
from devprof.board.stage import Staged
from devprof.build.toolchain import Toolchain
from devprof.capture.evidence import Evidence
from devprof.capture.folder import ExecutionFolder
from devprof.capture.kept_output import keywords_to_keep
from devprof.capture.metadata import JobMetadata
from devprof.capture.names import PROCESS_TABLE
from devprof.capture.naming import look_up_names
from devprof.engines.interface import Case, Network
from devprof.errors import DevprofError, LinkLost
from devprof.jobs.masking import OutputMask
from devprof.model import Result
from devprof.options.request import Request

_ROLES = ("input", "expected")


@dataclass(frozen=True)
class JobContext:
    """All that a procedure works with. `scratch` is a folder on the host that lasts as long as the job.

    With `keeps_failures`, what the job's folder holds is an earlier attempt at the same job, whose failure stands.
    """

    request: Request
    network: Network
    cases: Sequence[Case]
    session: Session
    toolchain: Toolchain
    staged: Staged
    metadata: JobMetadata
    scratch: Path
    keeps_failures: bool = True

    @property
    def boot_id(self) -> str | None:
        return self.metadata.board.boot_id if self.metadata.board else None


class RunMode(NamedTuple):
    """One way of running the program.

    If it is `watched`, RSS is read from outside; that of a program without hooks always is, unless `hooks_disabled`.
    The time limit is multiplied by `timeout_factor`. A `launcher` is a command that ends by executing its further
    arguments, which are the program's. All the job's processes are followed and waited for, except with
    `hooks_disabled` and neither `watched` nor `followed`. A run that `outlasts_interrupt` keeps what it has measured
    when Ctrl-C comes.
    """

    hooks_disabled: bool = False
    watched: bool = False
    variables: Mapping[str, str] = {}
    timeout_factor: float = 1
    launcher: tuple[str, ...] = ()
    followed: bool = False
    outlasts_interrupt: bool = False


class SentCase(NamedTuple):
    """A case whose files are on the board, and the metadata of a run on it."""

    case: Case
    metadata: JobMetadata


def failure(metadata: JobMetadata, error: DevprofError, session: Session | None, stage: str) -> Result:
    """Returns the result of a job that `error` stopped, with all that was known by then."""
    if isinstance(error, LinkLost) and session and metadata.board:
        error = session.explain(error, metadata.board.boot_id)
    return metadata.as_result().failing(error, stage)


def _needs_verdict(context: JobContext, case: Case) -> bool:
    """Says whether the program must print its verdict on the output.

    A folder of inputs has to hold expected outputs, so giving one does not ask that of a program of the user's own.
    """
    is_engines = context.network.preparer.compiles or context.network.patterns.unmistakable is not None
    return case.expected is not None and (is_engines or context.request.expected is not None)


def send(context: JobContext, cases: Sequence[Case]) -> list[SentCase]:
    """Deploys the program with the files of all `cases`."""
    files, metadata = dict(context.staged.files), []
    for number, case in enumerate(cases):
        scratch = context.scratch / f"case-{number}"
        scratch.mkdir(exist_ok=True)
        feed = context.network.feeder.feed(case, context.metadata.prediction, scratch)
        names = [f"{role}{number or ''}{feed.suffix}" for role in _ROLES[: len(feed.files)]]
        files |= {f"run/{name}": HostFile.of(path) for name, path in zip(names, feed.files, strict=True)}
        arguments = (*context.staged.arguments, *feed.arguments, *names)
        known = replace(context.metadata, arguments=arguments, checked=feed.checked)
        metadata.append(
            replace(known, has_expected=case.expected is not None, needs_verdict=_needs_verdict(context, case))
        )
    context.session.task.current = "deploy"
    transfer = total_transfer(context.metadata.transfer, deploy(context.session, files, context.staged.links))
    metadata = [replace(known, transfer=transfer, uploads=tuple(files)) for known in metadata]
    return [SentCase(case, known) for case, known in zip(cases, metadata, strict=True)]


def _variables(context: JobContext, sent: SentCase, mode: RunMode) -> dict[str, str]:
    """Returns the program's environment: the staged variables, then the user's, then devprof's own."""
    variables = dict(context.staged.variables)
    if context.network.preparer.compiles or context.request.threads:
        variables["OMP_NUM_THREADS"] = str(context.metadata.threads)
    if context.request.project:
        variables["DEVPROF_FIRSTS"] = "1"
    given = dict(context.request.variables)
    for name in given.keys() & variables.keys() & {"LD_LIBRARY_PATH", "PYTHONPATH"}:
        given[name] += f":{variables[name]}"
    return {
        **variables,
        **given,
        **mode.variables,
        "DEVPROF_CAPTURE": output_path(context.session, "capture"),
        "DEVPROF_PEAK": output_path(context.session, "peak"),
        "DEVPROF_HOOKS": "off" if mode.hooks_disabled or not context.request.hooks else "on",
        "DEVPROF_UNCHECKED": "0" if sent.case.expected else "1",
    }


def launch_of(context: JobContext, sent: SentCase, mode: RunMode) -> Launch:
    """Returns the command, environment and time limit with which the board runs a case in this mode."""
    staged, emulated = context.staged, context.metadata.under_qemu_user
    command, variables = [*staged.command, *sent.metadata.arguments], _variables(context, sent, mode)
    if staged.preload and not mode.hooks_disabled:
        preload = f"{staged.preload} {variables.pop('LD_PRELOAD', '')}".strip()
        if emulated:
            command[1:1] = ["-E", f"LD_PRELOAD={preload}"]  # for the program, and not for the emulator
        else:
            variables["LD_PRELOAD"] = preload
    watched = mode.watched or (staged.unhooked is not None and not mode.hooks_disabled)
    followed = mode.followed or mode.watched or not mode.hooks_disabled
    if followed:
        variables["DEVPROF_ROSTER"] = output_path(context.session, PROCESS_TABLE)
    return Launch(
        [*mode.launcher, *command],
        variables,
        seconds=context.request.duration or context.request.timeout * mode.timeout_factor * (len(sent.case.parts) or 1),
        watched=watched and not emulated,
        followed=followed,
        graceful=context.request.duration is not None,
        emulated=emulated,
        mask=OutputMask(context.request, sent.metadata.patterns),
        keywords=keywords_to_keep(sent.metadata.patterns, of_runner=sent.metadata.ledger_spec is not None),
    )


def save_evidence(context: JobContext, evidence: Evidence, folder: ExecutionFolder) -> None:
    """Looks up the names of the code that the evidence points at, and completes the execution's folder."""
    prediction = context.metadata.prediction
    copies = host_copies(
        context.session, context.toolchain, context.staged, prediction.weight_symbols if prediction else ()
    )
    folder.finish(evidence, look_up_names(evidence, copies))


def execute(context: JobContext, sent: SentCase, mode: RunMode, path: Path, activity: str) -> Evidence:
    """Runs the program once, and saves all that its result is worked out from in `path`."""
    context.session.task.stage("run", activity)
    folder = ExecutionFolder(path)
    folder.begin(sent.metadata)
    process = BoardProcess(context.session, launch_of(context, sent, mode), folder.keep)
    evidence = process.run(context.boot_id, outlasts_interrupt=mode.outlasts_interrupt)
    save_evidence(context, evidence, folder)
    return evidence
