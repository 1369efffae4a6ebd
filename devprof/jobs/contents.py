"""The list of the evidence in a job's folder, by which a file that is lost or changed later is noticed."""

import zlib
from pathlib import Path

from devprof.base.documents import MOST_BYTES, StoredFile
from devprof.base.files import read_limited
from devprof.capture.folder import DUMPS, ExecutionFolder
from devprof.errors import InputError
from devprof.model import Value

_FILE_NAME = "contents.json"
# These are worked out from the evidence, or are written after the list.
_NO_EVIDENCE = frozenset({_FILE_NAME, "job.json"})


class Contents(Value, frozen=True, kw_only=True):
    """The CRC-32 of each file, by its path in the job's folder."""

    checksums: dict[str, int]


CONTENTS = StoredFile("list of contents", Contents)


def lost_evidence(path: Path, what: str) -> InputError:
    """Returns the error for a file or a folder of a run that is not as it was. `what` completes the sentence."""
    return InputError(
        f"{path} {what}, so the run cannot be analysed again.",
        "Restore the run's folder, or measure again. The command `report` shows the saved result.",
    )


def _checksum(path: Path) -> int:
    return zlib.crc32(read_limited(path, MOST_BYTES, "file of evidence"))


def _is_evidence(relative: Path) -> bool:
    if relative.name in _NO_EVIDENCE or any(part == DUMPS or part.startswith(".") for part in relative.parts):
        return False
    return relative.suffix in (".txt", ".json", ".jsonl")


def list_contents(folder: Path) -> None:
    """Writes the list of a job that has ended."""
    files = sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    checksums = {file.as_posix(): _checksum(folder / file) for file in files if _is_evidence(file)}
    CONTENTS.save(folder / _FILE_NAME, Contents(checksums=checksums))


def forget_contents(folder: Path) -> None:
    """Removes the list of a job that is about to go on."""
    (folder / _FILE_NAME).unlink(missing_ok=True)


def _check_last_lines(folder: Path) -> None:
    """Raises an InputError if a timeline was cut short. The monitor ends each with a whole line."""
    for path in folder.rglob("timeline.txt"):
        if ExecutionFolder(path.parent).is_whole and not read_limited(path, MOST_BYTES, "timeline").endswith(b"\n"):
            raise lost_evidence(path, "has been cut short")


def check_contents(folder: Path) -> bool:
    """Raises an InputError if a listed file is not as it was. Returns False if there is no list, as in older runs."""
    if not (folder / _FILE_NAME).exists():
        _check_last_lines(folder)
        return False
    for name, checksum in CONTENTS.load(folder / _FILE_NAME).checksums.items():
        if Path(name).is_absolute() or not _is_evidence(Path(name)):
            raise lost_evidence(folder / _FILE_NAME, "is damaged")
        if not (folder / name).is_file():
            raise lost_evidence(folder / name, "is missing")
        if _checksum(folder / name) != checksum:
            raise lost_evidence(folder / name, "has changed since the run")
    return True
