"""The shared libraries among the files that a user sends along, and where the loader must look for them."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from devprof.capture.names import is_shared_library
from devprof.formats import elf
from devprof.target.arch import Isa, abi_of_file

# The search path is a variable, and the room for those is limited.
_MOST_FOLDERS = 64


def _is_library_for(isa: Isa, name: str, path: Path) -> bool:
    if not is_shared_library(name) or not elf.is_elf(path):
        return False
    abi = abi_of_file(path)
    return abi is not None and abi.isa == isa


def _can_be_searched(folder: str, files: Mapping[str, Path]) -> bool:
    """Whether the loader may look in a folder.

    A C library works only with its own loader, so a folder that holds one would break the program.
    """
    return folder == "run" or (f"{folder}/libc.so.6" not in files and not re.search("[:;$]", folder))


class UserLibraries:
    """The shared libraries among the user's files.

    `files` are by their path in the work folder. Of two libraries of one name, that nearer the top is found.
    """

    def __init__(self, files: Mapping[str, Path], isa: Isa) -> None:
        places = [place for place, path in files.items() if _is_library_for(isa, posixpath.basename(place), path)]
        places.sort(key=lambda place: place.count("/"))
        folders = dict.fromkeys(map(posixpath.dirname, places))
        # Where the loader is to look, in the work folder.
        self.folders = [folder for folder in folders if _can_be_searched(folder, files)][:_MOST_FOLDERS]
        # The host's copy of each that it will find there, by name.
        self.found: dict[str, Path] = {}
        for place in places:
            if posixpath.dirname(place) in self.folders:
                self.found.setdefault(posixpath.basename(place), files[place])
        self._host_folders = tuple(dict.fromkeys(str(files[place].parent) for place in places))

    def added_to(self, needs: elf.Needs) -> elf.Needs:
        """Adds to a program's needs those of the user's libraries that it links, and their folders on the host."""
        waiting = [name for name in needs.libraries if name in self.found]
        for name in waiting:
            needed = elf.needed_by_library(self.found[name])
            needs = needs.with_libraries(needed)
            waiting += [other for other in needed if other in self.found and other not in waiting]
        return needs._replace(host_folders=(*needs.host_folders, *self._host_folders))
