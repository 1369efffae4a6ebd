"""Writes a whole copy of a project with some files changed, and the patch that makes the same changes."""

import difflib
import os
import re
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

from devprof.base.files import write_atomically
from devprof.engines.blueoil.project.files import project_files
from devprof.engines.blueoil.project.products import built_files
from devprof.errors import InputError

_NO_LINE_END = b"\n\\ No newline at end of file\n"


class _Copier:
    """Copies a project with its modes, times, links and empty folders, but for the files that its build makes.

    Those are left out since an older Makefile would link a stale object, whatever has changed in its headers.
    """

    def __init__(self, original: Path, copy: Path) -> None:
        self._original, self._copy = original.resolve(), copy
        files = project_files(self._original)
        self._built = {self._place(files[name]) for name in built_files(files)}

    @staticmethod
    def _place(path: Path) -> Path:
        """Returns the one name of a file that links to its folder give several."""
        return path.parent.resolve() / path.name

    def _link_text(self, link: Path, to: Path, above: tuple[Path, ...]) -> str | None:
        """Returns what a link points to in the copy, or None if the copy has the contents in its place.

        A link out of the project is replaced, so that no edit or build in the copy reaches what the original uses.
        """
        target = Path(os.path.realpath(link))
        if target.is_relative_to(self._original):
            inside = os.path.relpath(self._copy / target.relative_to(self._original), to.parent)
            written = os.readlink(link)
            stays_inside = Path(os.path.normpath(to.parent / written)).is_relative_to(self._copy)
            return written if stays_inside and self._place(link).is_relative_to(self._original) else inside
        if not target.exists():
            return os.readlink(link)
        if any(folder.is_relative_to(target) for folder in (*above, self._copy.resolve())):
            return str(target)  # copying it would have no end
        return None

    def copy_folder(self, folder: Path, to: Path, above: tuple[Path, ...] = ()) -> None:
        to.mkdir(parents=True)
        above = (*above, folder.resolve())
        for path in sorted(folder.iterdir()):
            if above[-1] / path.name in self._built:
                continue
            if path.is_symlink() and (text := self._link_text(path, to / path.name, above)):
                (to / path.name).symlink_to(text)
            elif path.is_dir():
                self.copy_folder(path, to / path.name, above)
            elif path.is_file():
                shutil.copy2(path, to / path.name)
        to.chmod(stat.S_IMODE(folder.stat().st_mode) | stat.S_IRWXU)  # a build writes into it


def write_copy(original: Path, copy: Path, changed: Mapping[str, bytes]) -> None:
    """Writes a copy of a project with the `changed` files, in place of any earlier copy there."""
    shutil.rmtree(copy, ignore_errors=True)
    copy = copy.resolve()
    _Copier(original, copy).copy_folder(original, copy)
    for name, content in changed.items():
        path = (copy / name).resolve()
        if not path.is_relative_to(copy):
            raise InputError(f"{name} would have to change, and it lies outside the project.", "Move it inside.")
        write_atomically(path, content)
        if (original / name).is_file():
            shutil.copymode(original / name, path)


def _lines(content: bytes) -> list[bytes]:
    """Splits a file into lines as `patch` counts them: a carriage return alone ends none."""
    return re.findall(rb"[^\n]*\n|[^\n]+", content)


def patch_for(original: Path, changed: Mapping[str, bytes]) -> bytes:
    """Returns the changes as a patch, for `patch -p1` or `git apply` in the project's folder."""
    parts = []
    for name, content in sorted(changed.items()):
        old_name, old = b"/dev/null", b""
        if (original / name).is_file():
            old_name, old = f"a/{name}".encode(), (original / name).read_bytes()
        new_name = f"b/{name}".encode()
        for line in difflib.diff_bytes(difflib.unified_diff, _lines(old), _lines(content), old_name, new_name):
            parts.append(line if line.endswith(b"\n") else line + _NO_LINE_END)
    return b"".join(parts)
