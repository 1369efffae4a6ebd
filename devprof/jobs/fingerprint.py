"""Says what must stay the same between the sessions of a job, and refuses to go on if it has not."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from devprof.base.files import file_sha256
from devprof.base.folders import cache_key
from devprof.base.text import listing
from devprof.base.units import MIB
from devprof.engines.interface import Case
from devprof.errors import ResumeRefused
from devprof.jobs.context import JobContext
from devprof.model import Result
from devprof.options.request import EXAMPLE
from devprof.store import run_folder
from devprof.store.checkpoint import Checkpoint, Fingerprint

T = TypeVar("T")

_HINT = "Put it back as it was, or start a new run without --resume."
# A run's start is stored in whole seconds.
_CLOCK_STEP = 1


def _source_hash(context: JobContext) -> str | None:
    """Of the user's own files and build settings. devprof's hooks, which are linked in, play no part."""
    sources = context.network.preparer.sources()
    if not sources:
        return None
    files = sorted((name, file_sha256(path)) for name, path in sources.items())
    build = context.staged.build
    return cache_key(files, context.metadata.compiled_for, build.flags, build.runtime)


def _case_hash(case: Case) -> str:
    return cache_key([file_sha256(path) if path else None for path in (case.input, case.expected)])


def _data_files(context: JobContext) -> dict[str, str]:
    """The path in the work folder of each file that the program is given, by its name for the program."""
    return {path.removeprefix("run/"): path for path in context.staged.files if path.startswith("run/")}


def _fingerprint(context: JobContext) -> Fingerprint:
    request = context.request
    data = {name: context.staged.files[path].sha256.hex()[:16] for name, path in _data_files(context).items()}
    settings: list[object] = [
        context.metadata.threads,
        request.arguments,
        sorted(request.variables.items()),
        request.deep,
    ]
    if request.duration:
        settings.append(request.duration)
    if context.network.configure:
        library = request.engine_library and file_sha256(Path(request.engine_library))
        settings += [sorted(request.shapes.items()), sorted(request.settings.items()), library]
    return Fingerprint(
        program=context.staged.build.sha256,
        source=_source_hash(context),
        inputs=data | {case.name: _case_hash(case) for case in context.cases},
        settings=cache_key(*settings),
    )


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(MIB):
            yield piece


def format_1_data_hash(path: Path) -> str:
    """What format 1 stored for a data file: `cache_key` of its contents, here without holding them all."""
    has_single = any(b"'" in piece for piece in _pieces(path))
    has_double = any(b'"' in piece for piece in _pieces(path))
    # repr chooses its quotes by the whole text. A quote put first makes it choose the same for a piece.
    quote, first = (b'"', b"'") if has_single and not has_double else (b"'", b'"')
    sha256 = hashlib.sha256(b"(b" + quote)
    for piece in _pieces(path):
        sha256.update(repr(first + piece)[3:-1].encode())
    sha256.update(quote + b",)")
    return sha256.hexdigest()[:16]


def _changed_inputs(context: JobContext, old: Fingerprint, new: Fingerprint) -> list[str]:
    now = dict(new.inputs)
    if old.from_format_1:
        cases = {case.name for case in context.cases}
        for name, path in _data_files(context).items():
            if name not in cases:
                now[name] = format_1_data_hash(context.staged.files[path].path)
    return sorted(name for name in old.inputs | now if old.inputs.get(name) != now.get(name))


def _is_like(earlier: Result, context: JobContext) -> bool:
    """Whether a result from an earlier session is of a network with these layers, built in this way."""
    now = context.metadata.as_result()
    if earlier.build is None or now.build is None:
        return False
    if (earlier.build.flags, earlier.build.runtime) != (now.build.flags, now.build.runtime):
        return False
    then = {layer.name: layer.shape for layer in earlier.layers}
    return all(layer.name in then and then[layer.name] == layer.shape for layer in now.layers)


def _check_format_1_source(context: JobContext, folder: Path, first_result: Path) -> None:
    """Format 1 stored only the hash of the binary, hooks included, so all that can tell is the files' times."""
    preparer, began = context.network.preparer, run_folder.start_time(folder.parent) + _CLOCK_STEP
    # The bundled example has the times of devprof's own installation.
    sources = {} if Path(context.request.path) == EXAMPLE else preparer.sources()
    if newer := sorted(name for name, path in sources.items() if path.stat().st_mtime > began):
        raise ResumeRefused(
            f"The program has changed since this run began: {listing(newer)}.",
            "Put the files back as they were, with their times, or start a new run without --resume.",
        )
    earlier = run_folder.saved_result(first_result)
    if earlier and not _is_like(earlier, context):
        raise ResumeRefused("The program has changed since this run began.", _HINT)
    context.session.task.note("An earlier devprof began this run. No file of the project is newer, so it goes on.")


def _check_program(context: JobContext, old: Fingerprint, new: Fingerprint, folder: Path, first_result: Path) -> None:
    if old.program == new.program or (new.source is not None and old.source == new.source):
        return
    if not (old.from_format_1 and new.source is not None):
        raise ResumeRefused("The program has changed since this run began.", _HINT)
    _check_format_1_source(context, folder, first_result)


def open_checkpoint(context: JobContext, folder: Path, entry: type[T], first_result: Path) -> Checkpoint[T]:
    """`first_result` is the folder in which the job saves its first result."""
    new = _fingerprint(context)

    def check_unchanged(old: Fingerprint) -> None:
        _check_program(context, old, new, folder, first_result)
        if changed := _changed_inputs(context, old, new):
            raise ResumeRefused(f"The inputs have changed since this run began: {listing(changed)}.", _HINT)
        if old.settings != new.settings:
            raise ResumeRefused("The threads, arguments or environment have changed since this run began.", _HINT)

    return Checkpoint(folder, entry, new, check_unchanged)
