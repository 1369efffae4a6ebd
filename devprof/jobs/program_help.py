"""Asks a staged program which flags it has, before it is run with them."""

import dataclasses
import re

from msgspec.structs import replace

from devprof.analysis.faults.diagnosis import obstacle
from devprof.analysis.reconcile.transcript import Transcript
from devprof.board.deploy import deploy, total_transfer
from devprof.board.execute import BoardProcess, Launch
from devprof.engines.interface import Machine
from devprof.engines.output_patterns import OutputPatterns
from devprof.jobs.context import JobContext

_SECONDS = 120
_VERSION = re.compile(r"^version: ([ -~]{1,60})", re.MULTILINE)


def _answer(context: JobContext, flag: str) -> str:
    staged = context.staged
    variables = {**staged.variables, **context.request.variables, "DEVPROF_HOOKS": "off"}
    launch = Launch((*staged.command, flag), variables, _SECONDS, emulated=context.metadata.under_qemu_user)
    evidence = BoardProcess(context.session, launch).run(context.boot_id)
    if error := obstacle(evidence, Transcript(), OutputPatterns()):
        raise error
    return evidence.output


def with_help_read(context: JobContext, machine: Machine) -> JobContext:
    """Returns the context with the arguments that suit the program's build, and with its version."""
    session, staged, metadata = context.session, context.staged, context.metadata
    session.task.current = "deploy"
    transfer = total_transfer(metadata.transfer, deploy(session, staged.files, staged.links))
    session.task.stage("run", "reading the program's --help")
    arguments = context.network.preparer.arguments_from_help(_answer(context, "--help"), machine)
    spec = metadata.ledger_spec
    if spec and (version := _VERSION.search(_answer(context, "--version"))):
        spec = replace(spec, version=version[1])
    return dataclasses.replace(
        context,
        staged=dataclasses.replace(staged, arguments=(*staged.arguments, *arguments)),
        metadata=replace(metadata, transfer=transfer, ledger_spec=spec),
    )
