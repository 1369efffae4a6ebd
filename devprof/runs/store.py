"""Run folders and their checkpoints. See docs/formats.md."""

import contextlib
import os
import re
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from devprof.base.files import read_limited, write_atomically
from devprof.base.folders import state_dir
from devprof.base.locks import locked
from devprof.base.text import listing, slug
from devprof.base.units import MIB
from devprof.errors import InputError, ResumeRefused
from devprof.model import SCHEMA, Result, Run, Value
from devprof.runs.request import Job

FORMAT = 1
_MOST_BYTES = 512 * MIB

T = TypeVar("T")


class Manifest(Value, frozen=True, kw_only=True):
    """`run.json`: what was asked for."""

    format: int = FORMAT
    command: str
    started: str
    jobs: tuple[Job, ...]
    retries: int = 0
    baseline: str | None = None
    max_growth: str | None = None


class _Versioned(Value, frozen=True, kw_only=True):
    format: int = FORMAT
    schema: int = SCHEMA


def _mend(value: object) -> object:
    if isinstance(value, str):
        return value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {_mend(key): _mend(item) for key, item in value.items()}
    return [_mend(item) for item in value] if isinstance(value, list | tuple) else value


def to_json(value: object) -> bytes:
    """Safe to print: a terminal or a LAVA shell finds nothing in it to act on."""
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError:  # a file name that is not UTF-8
        data = msgspec.json.encode(_mend(msgspec.to_builtins(value)))
    data = msgspec.json.format(data, indent=1).replace(b"<LAVA", b"\\u003cLAVA")
    return re.sub(rb"\x7f|\xc2[\x80-\x9f]", lambda match: b"\\u%04x" % match[0][-1], data) + b"\n"


def _decode(data: bytes, kind: type[T], path: Path) -> T:
    try:
        version = msgspec.json.decode(data, type=_Versioned)
        if (version.format, version.schema) != (FORMAT, SCHEMA):
            raise InputError(f"{path} was written in a newer format.", "Upgrade devprof.")
        return msgspec.json.decode(data, type=kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InputError(
            f"{path} is damaged, or is not devprof's: {error}.", "Give a folder that devprof wrote."
        ) from error


def _load(path: Path, kind: type[T], what: str) -> T:
    return _decode(read_limited(path, _MOST_BYTES, what), kind, path)


def load_run(path: Path) -> Run:
    """Opens a run folder, or a file that holds what `--json` printed."""
    file = path / "result.json" if path.is_dir() else path
    if not file.is_file():
        raise InputError(
            f"{path} is not a run folder: it has no result.json.",
            "Give the folder that devprof named at the end of the run.",
        )
    run = _load(file, Run, "result file")
    if not run.command:
        raise InputError(f"{file} is not the result of a devprof command.", "Give the run's own folder.")
    return run


def save_result(folder: Path, result: Result) -> None:
    write_atomically(folder / "job.json", to_json(result), durable=True)


def saved_result(folder: Path) -> Result | None:
    return _load(folder / "job.json", Result, "result file") if (folder / "job.json").is_file() else None


class RunFolder:
    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path, self.manifest = path, manifest

    def save(self, run: Run) -> None:
        write_atomically(self.path / "result.json", to_json(run), durable=True)

    def save_manifest(self) -> None:
        write_atomically(self.path / "run.json", to_json(self.manifest), durable=True)

    @classmethod
    @contextlib.contextmanager
    def create(cls, out: Path | None, manifest: Manifest) -> Iterator["RunFolder"]:
        """An earlier run in `out` moves to `out/earlier/`, so that `out` is always the latest."""
        if out is None:
            (runs := state_dir() / "runs").mkdir(parents=True, exist_ok=True)
            name = slug(manifest.jobs[0].request.name) if manifest.command != "farm" else "farm"
            out = Path(tempfile.mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-", dir=runs))
        folder = cls(Path(os.path.abspath(out)), manifest)
        with locked(folder.path / ".lock", 0):
            folder._set_aside()
            folder.save_manifest()
            yield folder

    def _set_aside(self) -> None:
        ours = {"run.json", "result.json", "reports"}
        if (self.path / "run.json").exists():
            earlier = _load(self.path / "run.json", Manifest, "run file")
            (self.path / "earlier").mkdir(exist_ok=True)
            aside = Path(tempfile.mkdtemp(prefix=slug(earlier.started) + "-", dir=self.path / "earlier"))
            for name in sorted(ours | {slug(job.folder) for job in earlier.jobs}):
                with contextlib.suppress(FileNotFoundError):
                    (self.path / name).rename(aside / name)
        if taken := sorted(
            name for name in ours | {job.folder for job in self.manifest.jobs} if (self.path / name).exists()
        ):
            raise InputError(
                f"{self.path} already holds {listing(taken)}, which a run would overwrite.", "Choose another --out."
            )

    @classmethod
    @contextlib.contextmanager
    def reopen(cls, path: Path, command: str) -> Iterator["RunFolder"]:
        if not (path / "run.json").is_file():
            raise InputError(f"{path} is not a run that can be resumed: it has no run.json.", "Give the run's folder.")
        manifest = _load(path / "run.json", Manifest, "run file")
        if manifest.command != command:
            raise InputError(f"{path} is a run of `devprof {manifest.command}`.", "Resume it with that command.")
        if any(job.folder != slug(job.folder) for job in manifest.jobs):
            raise InputError(f"{path / 'run.json'} names a folder outside the run.", "Start a new run.")
        with locked(path / ".lock", 2):
            yield cls(Path(os.path.abspath(path)), manifest)


class Fingerprint(Value, frozen=True, kw_only=True):
    """The first line of a checkpoint: what must not change between its sessions."""

    format: int = FORMAT
    program: str
    inputs: dict[str, str]
    settings: str


class Checkpoint(Generic[T]):
    """One line for each finished iteration, on disk before the next one starts. Their number is the cursor."""

    def __init__(self, folder: Path, kind: type[T], fingerprint: Fingerprint) -> None:
        self._path = folder / "checkpoint.jsonl"
        self.entries: list[T] = []
        if not self._path.exists():
            write_atomically(self._path, msgspec.json.encode(fingerprint) + b"\n", durable=True)
            return
        data = read_limited(self._path, _MOST_BYTES, "checkpoint")
        # What follows the last line end is a write that a kill cut short.
        whole = data[: data.rfind(b"\n") + 1]
        first, *lines = whole.splitlines() or [b""]
        _check_unchanged(_decode(first, Fingerprint, self._path), fingerprint)
        self.entries = [_decode(line, kind, self._path) for line in lines]
        os.truncate(self._path, len(whole))

    def append(self, entry: T) -> None:
        with self._path.open("ab") as file:
            file.write(msgspec.json.encode(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())
        self.entries.append(entry)


def _check_unchanged(old: Fingerprint, new: Fingerprint) -> None:
    hint = "Put it back as it was, or start a new run without --resume."
    if old.program != new.program:
        raise ResumeRefused("The program has changed since this run began.", hint)
    if changed := sorted(name for name in old.inputs | new.inputs if old.inputs.get(name) != new.inputs.get(name)):
        raise ResumeRefused(f"The inputs have changed since this run began: {listing(changed)}.", hint)
    if old.settings != new.settings:
        raise ResumeRefused("The threads, arguments or environment have changed since this run began.", hint)
