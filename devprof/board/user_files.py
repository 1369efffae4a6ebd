"""Gives the files, folders and symbolic links that a user sends along their places in the work folder."""

import os
import posixpath
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath


def _in_real_folder(path: Path) -> Path:
    """Returns a path with all its links resolved, except one that it ends in."""
    if path.name == "..":
        return Path(os.path.realpath(path))
    return Path(os.path.realpath(path.parent), path.name)


class UserFiles:
    """The user's files and links, by their path in the work folder.

    A link to something that is sent stays a link. One that leads elsewhere is replaced by what it leads to, which is
    sent once. It keeps its text if that is nothing, a device, a folder above it, or a folder that the board has too.
    """

    def __init__(self, given: Iterable[Path], board_lacks: Callable[[str], bool]) -> None:
        # A link that leads to a file is in both.
        self.files: dict[str, Path] = {}
        self.links: dict[str, str] = {}
        self._board_lacks = board_lacks
        # What is to be at each place. Of two things with one name, that is the later.
        self._sources: dict[str, Path] = {}
        self._places: dict[Path, str] = {}
        self._pending_links: list[tuple[str, Path]] = []
        # The name in run/ of each file that lies beside a script, by its real path.
        self._beside: dict[str, str] = {}
        self._given = list(map(_in_real_folder, given))
        for path in self._given:
            self._add(posixpath.normpath(f"run/{path.name}"), path)
        for place, path in self._pending_links:
            if self._sources[place] == path:
                self._add_link(place, path)

    def _add(self, place: str, path: Path) -> None:
        self._sources[place] = path
        self.files.pop(place, None)
        if path.is_symlink():
            self._pending_links.append((place, path))
        elif path.is_file():
            self.files[place] = path
        elif path.is_dir():
            for inner in sorted(path.glob("*")):
                self._add(f"{place}/{inner.name}", inner)
        self._places.setdefault(path, place)

    def _place_of(self, path: Path) -> str | None:
        """Returns the place of something that is sent, or that would be if it existed."""
        if place := self._places.get(path):
            return place if self._sources[place] == path or os.path.isdir(path) else None
        if folder := self._places.get(path.parent):
            return f"{folder}/{path.name}"
        return None

    def _is_folder_to_send(self, link: Path, real: Path) -> bool:
        if link in self._given:
            return os.path.isdir(link)
        if not os.path.isdir(link) or any(inner.is_relative_to(real) for inner in (link, *self._given)):
            return False
        text = os.readlink(link)
        return not text.startswith("/") or self._board_lacks(text)

    def _add_link(self, place: str, link: Path) -> None:
        text, real = os.readlink(link), Path(os.path.realpath(link))
        if target := self._place_of(_in_real_folder(link.parent / text)) or self._place_of(real):
            self.links[place] = posixpath.relpath(f"/{target}", posixpath.dirname(f"/{place}"))
            if os.path.isfile(link):
                self.files[place] = link
        elif os.path.isfile(link) or self._is_folder_to_send(link, real):
            self._add(place, real)
        else:
            self.links[place] = text

    def add_folder(self, sent: Mapping[str, Path], linked: Mapping[str, Path]) -> None:
        """Adds what lies beside a script, by name in run/, where nothing has that name yet."""
        for name, path in {**sent, **linked}.items():
            place = f"run/{name}"
            if place in self._sources or self._host_file_at(place):
                continue
            self._sources[place] = path
            if name in linked:
                self.links[place] = str(path)
            else:
                self.files[place] = path
                self._beside[os.path.realpath(path)] = name

    def add_argument(self, name: str, path: Path) -> str:
        """Adds a file that an argument names, and returns its name in run/.

        Two files of one name go into numbered folders, so that each keeps its name.
        """
        name = self._beside.get(os.path.realpath(path), name)
        option, number = name, 1
        while (taken := self._host_file_at(f"run/{option}")) and os.path.realpath(taken) != os.path.realpath(path):
            number += 1
            option = f"{number}/{name}"
        if taken is None:
            self.files[f"run/{option}"] = path
        return option

    def _host_file_at(self, place: str) -> Path | None:
        """Returns the host's path for a place that is taken, or that lies below a link or a file."""
        path = PurePosixPath(place)
        for above in map(str, (path, *path.parents)):
            if above in self.links or above in self.files:
                return (self.files.get(above) or self._sources[above]) / path.relative_to(above)
        return None
