"""Says what must stay the same between the sessions of a job, and refuses to go on if it has not."""

from collections.abc import Iterable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from devprof.base.files import file_sha256
from devprof.base.folders import cache_key
from devprof.base.text import listing
from devprof.engines.interface import Case
from devprof.errors import ResumeRefused
from devprof.jobs.context import JobContext
from devprof.options.request import EXAMPLE
from devprof.store import format_1_checkpoint, run_folder
from devprof.store.checkpoint import Checkpoint, Fingerprint

T = TypeVar("T")

_HINT = "Put it back as it was, or start a new run without --resume."


def _source_hash(context: JobContext) -> str | None:
    """Hashes the user's own files and build settings. devprof's hooks, which are linked in, play no part."""
    sources = context.network.preparer.sources()
    if not sources:
        return None
    files = sorted((name, file_sha256(path)) for name, path in sources.items())
    build = context.staged.build
    return cache_key(files, context.metadata.compiled_for, build.flags, build.runtime)


def _case_hash(case: Case) -> str:
    return cache_key([file_sha256(path) if path else None for path in (case.input, case.expected)])


def _data_files(context: JobContext) -> dict[str, str]:
    """Returns the path in the work folder of each file that the program is given, by its name for the program."""
    return {path.removeprefix("run/"): path for path in context.staged.files if path.startswith("run/")}


def _settings_hash(context: JobContext, environment: Iterable[object]) -> str:
    request = context.request
    settings: list[object] = [context.metadata.threads, request.arguments, list(environment), request.deep]
    if request.duration:
        settings.append(request.duration)
    if context.network.configure:
        library = request.engine_library and file_sha256(Path(request.engine_library))
        settings += [sorted(request.shapes.items()), sorted(request.settings.items()), library]
    if request.signatures:
        settings.append(sorted(request.signatures))
    return cache_key(*settings)


def _fingerprint(context: JobContext) -> Fingerprint:
    data = {name: context.staged.files[path].sha256.hex()[:16] for name, path in _data_files(context).items()}
    data |= {name: file_sha256(path)[:16] for name, path in context.staged.identifying_files.items()}
    return Fingerprint(
        program=context.staged.build.sha256,
        source=_source_hash(context),
        inputs=data | {case.name: _case_hash(case) for case in context.cases},
        # Only the names, since a value could be guessed from its hash. The run compares the values.
        settings=_settings_hash(context, sorted(context.request.variables)),
    )


def _migrated(context: JobContext, old: Fingerprint, new: Fingerprint, folder: Path, first_result: Path) -> Fingerprint:
    """Returns a fingerprint of format 1 with today's hashes for all that has not changed."""
    cases, files = {case.name for case in context.cases}, context.staged.files
    data_files = {name: files[path].path for name, path in _data_files(context).items() if name not in cases}
    old = format_1_checkpoint.with_data_hashes(old, new, data_files)
    if old.program == new.program or new.source is None:
        return old
    # The bundled example has the times of devprof's own installation.
    sources = {} if Path(context.request.path) == EXAMPLE else context.network.preparer.sources()
    earlier = run_folder.saved_result(first_result)
    if not format_1_checkpoint.has_same_source(folder.parent, sources, earlier, context.metadata.as_result()):
        return old
    context.session.task.note("An earlier devprof began this run. No file of the project is newer, so it goes on.")
    return replace(old, source=new.source)


def check_unchanged(old: Fingerprint, new: Fingerprint) -> None:
    """Refuses to go on with a job whose program, inputs or settings differ from those that it began with."""
    if old.program != new.program and (new.source is None or old.source != new.source):
        raise ResumeRefused("The program has changed since this run began.", _HINT)
    if changed := sorted(name for name in old.inputs | new.inputs if old.inputs.get(name) != new.inputs.get(name)):
        raise ResumeRefused(f"The inputs have changed since this run began: {listing(changed)}.", _HINT)
    if old.settings != new.settings:
        raise ResumeRefused("The threads, arguments or environment have changed since this run began.", _HINT)


def open_checkpoint(context: JobContext, folder: Path, entry: type[T], first_result: Path) -> Checkpoint[T]:
    """Opens or begins the job's checkpoint. `first_result` is the folder in which the job saves its first result."""
    new = _fingerprint(context)

    def check(old: Fingerprint) -> None:
        if old.settings == _settings_hash(context, sorted(context.request.variables.items())):
            old = replace(old, settings=new.settings)  # earlier releases hashed the values too
        check_unchanged(_migrated(context, old, new, folder, first_result) if old.from_format_1 else old, new)

    return Checkpoint(folder, entry, new, check)
