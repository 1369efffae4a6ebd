"""The commands that a result suggests, written so that they can be pasted into a shell in any folder."""

import os
import posixpath
import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from devprof.base.text import slug, without_password
from devprof.base.units import unit_bytes
from devprof.model import Code, Finding, LoadedModel, Result
from devprof.options.measurement import FOR_SHRINKING_NETWORKS, Measurement, Subject
from devprof.options.option import Option, options_in
from devprof.options.request import EXAMPLE, Request
from devprof.target import Target
from devprof.target.catalog import spec_of

_DEFAULTS = Request(kind="elf", path="", name="")
# A suggested command is a new run. It is held to no limit, and gets no name.
_NOT_PASSED_ON = (Measurement.budget, Measurement.budget_on, Measurement.label, Measurement.find_minimum)
_UNIT_NAMES = {unit_bytes(name): name for name in ("B", "KiB", "MiB", "GiB", "TiB")}


def _values(option: Option[Any, Any], request: Request) -> list[str]:
    """Returns an option's value as a command line has it, or its values if the flag is repeated."""
    value = getattr(request, option.field)
    if option is Measurement.variables:
        return list(value)  # a name alone passes on the shell's own value, which may be a secret
    if option is Measurement.shapes:
        return [f"{name}={'x'.join(map(str, shape))}" for name, shape in value.items()]
    if option is Measurement.settings:
        return [f"{key}={request.argument_files.get(text, text)}" for key, text in value.items()]
    if option is Measurement.announce_unit:
        return [_UNIT_NAMES[value]]
    return list(value) if option.value_type.repeated else [str(value)]


def _flags(request: Request, command: str) -> Iterator[str]:
    """Yields the words for each option that the request sets, and that the command has."""
    for option in options_in(Measurement):
        value = getattr(request, option.field)
        if command not in option.commands or option in _NOT_PASSED_ON or value == getattr(_DEFAULTS, option.field):
            continue
        if isinstance(value, bool):
            yield option.flag if value else option.flag.replace("--", "--no-")
        else:
            yield from (word for text in _values(option, request) for word in (option.flag, text))


def _subject(request: Request) -> list[str]:
    if request.kind == "on-board":
        return [Subject.on_board.flag, request.path]
    return [Subject.example.flag if request.path == str(EXAMPLE) else request.path]


def _command(name: str, *words: str) -> str:
    return shlex.join(["devprof", name, *words])


def _again(name: str, request: Request, target: str, *more: str) -> str:
    """Returns the command `name` for the request's program, with its options and arguments."""
    arguments = [request.argument_files.get(word, word) for word in request.arguments]
    ending = ["--", *arguments] if arguments else []
    return _command(name, *_subject(request), "-t", target, *_flags(request, name), *more, *ending)


def _out(name: str) -> Sequence[str]:
    return "--out", f"{slug(name)}-shrunk"


def _shrink_network(request: Request, target: str) -> str:
    """Returns the command that shrinks a project or a model, or the project whose library a program links."""
    options = (Measurement.threads,) if request.project else FOR_SHRINKING_NETWORKS
    kept = {option.field: getattr(request, option.field) for option in options}
    network = replace(_DEFAULTS, path=request.project or request.path, argument_files=request.argument_files, **kept)
    return _again("shrink", network, target, *_out(request.name))


def _with_model_command(model: LoadedModel, request: Request, target: str) -> LoadedModel:
    """Adds the command that tunes an application's model, if its file is one that this machine sent."""
    name = posixpath.basename(model.path)
    folders = [*filter(None, [request.python_folder]), *request.files]
    tails = [model.path.split("/", depth)[-1] for depth in range(1, model.path.count("/") + 1)] or [name]
    inside = [os.path.join(folder, tail) for tail in tails for folder in folders]
    for path in (*request.argument_files.values(), *request.files, *inside):
        if os.path.basename(path) == name and os.path.isfile(path):
            return replace(model, shrink_command=_command("shrink", path, "-t", target, *_out(name.rsplit(".")[0])))
    return model


def _finding_command(finding: Finding, result: Result, request: Request, target: str) -> str | None:
    match finding.code:
        case Code.DEEP_SUGGESTED:
            return _again("flash-and-measure", request, target, Measurement.deep.flag)
        case Code.PREDICTION_OFF if result.estimate and result.estimate.baseline == "default":
            return _command("targets", "check", target)
        case Code.MEMINFO_SUGGESTED:
            return _command("meminfo", "-t", target)
        case Code.NOT_GIVEN_BACK if request.kind != "process" and result.board and result.board.libc != "musl":
            return _again("shrink", request, target, *_out(request.name))
    return None


def with_commands_of(saved: Result, result: Result) -> Result:
    """Returns a result that was worked out again, with the commands of the saved one. Its files may be gone by now."""
    of_findings = {finding.code: finding.command for finding in saved.findings}
    of_models = {model.path: model.shrink_command for model in saved.models}
    return replace(
        result,
        shrink_command=saved.shrink_command,
        models=tuple(replace(model, shrink_command=of_models.get(model.path)) for model in result.models),
        findings=tuple(replace(finding, command=of_findings.get(finding.code)) for finding in result.findings),
    )


def with_commands(result: Result, request: Request, target: Target) -> Result:
    """Returns the result with the commands that its report suggests.

    A board profile has no address. A project is then shrunk on the built-in target of its architecture, which gives
    the same copy. A model is not, since its best settings depend on the board.
    """
    spec = without_password(spec_of(target)) if target.url else target.arch if request.kind == "project" else None
    if spec is None:
        return result
    if result.error and result.error.code == Code.DISK_FULL:
        hint = f"{result.error.hint} To empty devprof's folder there: {_command('clean', '-t', spec)}"
        result = replace(result, error=replace(result.error, hint=hint))
    can_shrink = result.engine or any(saving.step for saving in result.savings)
    return replace(
        result,
        shrink_command=_shrink_network(request, spec) if can_shrink else None,
        models=tuple(_with_model_command(model, request, spec) for model in result.models),
        findings=tuple(replace(one, command=_finding_command(one, result, request, spec)) for one in result.findings),
    )
