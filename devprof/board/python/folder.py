"""Chooses the files of a Python application's folder that go to a board."""

import fnmatch
import os
import re
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from devprof.base.files import read_limited
from devprof.base.text import decode, listing
from devprof.base.units import KIB, MIB, size
from devprof.errors import InputError
from devprof.model import Code, Finding

IGNORE_FILE = ".devprofignore"
MOST_BYTES, MOST_FILES = 256 * MIB, 5000

# No application reads these. A requirements file may hold the password of an index.
_CLUTTER = re.compile(r"\..*|__pycache__|node_modules|devprof(-\d+|\.lock)|.*\.log|nohup\.out|.*requirements.*\.txt")
# What marks a virtual environment, one of conda's, a cache, and a run folder.
_MARKS = (("pyvenv.cfg",), ("conda-meta",), ("CACHEDIR.TAG",), ("run.json", "result.json"))
_SECRET_NAME = re.compile(
    r"(?i)\.env.*|.*\.(env|key|p12|pfx|ppk|jks|kdbx)|.*(secret|credential|password).*|token(\.\w+)?|pip\.conf|\.netrc"
)
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY")


class Selection(NamedTuple):
    """The files to send, by their paths in the folder, and findings on those that stay behind."""

    files: dict[str, Path]
    findings: tuple[Finding, ...] = ()


def _ignore_patterns(folder: Path) -> list[str]:
    path = folder / IGNORE_FILE
    if not path.is_file():
        return []
    lines = map(str.strip, decode(read_limited(path, MIB, "list of patterns"), path).splitlines())
    return [line.removeprefix("./").rstrip("/") for line in lines if line and not line.startswith("#")]


def _is_secret(path: Path) -> bool:
    """Says whether a file seems to hold a secret. A module never counts, since the application needs it."""
    real = path.resolve()
    if real.suffix == ".py":
        return False
    if _SECRET_NAME.fullmatch(path.name) or _SECRET_NAME.fullmatch(real.name):
        return True
    with path.open("rb") as file:
        return _PRIVATE_KEY.search(file.read(8 * KIB)) is not None


def _is_clutter(path: Path) -> bool:
    if _CLUTTER.fullmatch(path.name):
        return True
    return any(all(os.path.exists(path / name) for name in names) for names in _MARKS)


class _Walk:
    """Goes through a folder, and follows its links. The names of the secrets that it passes over are in `secrets`."""

    def __init__(self, root: Path, passed_over: Iterable[Path]) -> None:
        self._root, self._patterns = root, _ignore_patterns(root)
        self._passed_over = {path.resolve() for path in passed_over}
        self.secrets: list[str] = []

    def _is_ignored(self, name: str, path: Path) -> bool:
        forms = (name, f"/{name}", path.name)
        return any(fnmatch.fnmatchcase(form, pattern) for pattern in self._patterns for form in forms)

    def files(self, folder: Path, *, deep: bool = True) -> Iterator[tuple[str, Path]]:
        """Yields each file to send, with its path from the root. An empty folder gets an empty file, to exist."""
        entries = sorted(folder.iterdir())
        if not entries and folder != self._root:
            yield f"{folder.relative_to(self._root)}/.keep", Path(os.devnull)
        for path in entries:
            name = str(path.relative_to(self._root))
            if self._is_ignored(name, path) or not os.access(path, os.R_OK) or path.resolve() in self._passed_over:
                continue
            if path.is_file() and _is_secret(path):
                self.secrets.append(name)
            elif _is_clutter(path):
                continue
            elif path.is_file():
                yield name, path
            elif deep and path.is_dir() and not _leads_upwards(path):
                yield from self.files(path)


def _leads_upwards(path: Path) -> bool:
    """Says whether a folder is a link to one that it lies in."""
    return path.is_symlink() and any(parent.resolve().is_relative_to(path.resolve()) for parent in path.parents)


def _within_limits(files: Iterable[tuple[str, Path]], folder: Path) -> dict[str, Path]:
    chosen: dict[str, Path] = {}
    total = 0
    for name, path in files:
        chosen[name] = path
        total += path.stat().st_size
        if total > MOST_BYTES or len(chosen) > MOST_FILES:
            raise InputError(
                f"The application's folder {folder} is too large to send: "
                f"it passes {size(MOST_BYTES)} or {MOST_FILES:,} files at {name}.",
                f"List what the application does not need in {folder / IGNORE_FILE}, one pattern a line. "
                "What you name with --file or as an argument does not count.",
            )
    return chosen


def _is_general_purpose(folder: Path) -> bool:
    """Says whether a folder holds much besides one application, as the user's home and /tmp do."""
    return Path.home().resolve().is_relative_to(folder) or bool(folder.stat().st_mode & stat.S_ISVTX)


def _modules_alone(folder: Path, reason: str) -> Selection:
    modules = {name: path for name, path in _Walk(folder, ()).files(folder, deep=False) if name.endswith(".py")}
    message = f"Only the .py files directly in {folder} were sent, since {reason}. Name any others with --file."
    return Selection(modules, (Finding.of(Code.FILES_LEFT_OUT, message),))


def files_to_send(folder: Path, passed_over: Iterable[Path], *, may_be_large: bool) -> Selection:
    """Returns the modules and data files of a folder, but for those that are `passed_over`.

    A folder beyond the limits is an InputError, unless it `may_be_large`; then only its modules go.
    """
    if _is_general_purpose(folder):
        return _modules_alone(folder, "that folder is not the application's alone")
    walk = _Walk(folder, passed_over)
    try:
        files = _within_limits(walk.files(folder), folder)
    except InputError:
        if may_be_large:
            return _modules_alone(folder, "that folder is too large")
        raise
    if not walk.secrets:
        return Selection(files)
    message = (
        f"These files may hold secrets, and were not sent: {listing(walk.secrets)}. "
        "Name those that the application needs with --file."
    )
    return Selection(files, (Finding.of(Code.FILES_LEFT_OUT, message),))


def modules_in(folder: Path) -> dict[str, Path]:
    """Returns the .py files among a folder's first files, which identify an application that runs in place."""
    modules: dict[str, Path] = {}
    seen, is_deep = 0, not _is_general_purpose(folder)
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(name for name in folders if is_deep and not _is_clutter(Path(parent, name)))
        paths = (Path(parent, name) for name in names if name.endswith(".py") and not _CLUTTER.fullmatch(name))
        modules |= {str(path.relative_to(folder)): path for path in paths if os.access(path, os.R_OK)}
        if (seen := seen + len(names)) > MOST_FILES:
            break
    return modules
