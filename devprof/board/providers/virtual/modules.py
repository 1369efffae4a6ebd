"""Finds the modules that a board loads in an unpacked kernel package, with those that they depend on."""

import difflib
import lzma
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from devprof.base.text import decode_output
from devprof.errors import InputError
from devprof.target.schema import VirtualSettings

# ext4 needs crc32c, but does not list it among its dependencies. A kernel may lack any of these.
BOOT_MODULES = ("virtio_mmio", "virtio_pci", "virtio_net", "virtio_rng", "virtio_blk", "crc32c_generic", "ext4")
_SIGNATURE_MARK = b"~Module signature appended~\n"
# As the kernel splits them: at spaces that are not between double quotes.
_PARAMETER = re.compile(r'(?:[^ "]|"[^"]*")+')


class Module(NamedTuple):
    """A module to load. The board can boot without one that is not `required`."""

    name: str
    data: bytes
    parameters: list[str]
    required: bool


def _canonical(name: str) -> str:
    """Returns the name by which the kernel knows a module, from its own or that of its file."""
    return Path(name).name.split(".")[0].replace("-", "_")


def requested_modules(settings: VirtualSettings) -> dict[str, list[str]]:
    """Returns the parameters of each module that a target's file names."""
    requested: dict[str, list[str]] = {}
    for entry in settings.modules:
        name, *parameters = _PARAMETER.findall(entry)
        requested.setdefault(_canonical(name), []).extend(parameters)
    return requested


def _dependencies(module: bytes) -> list[str]:
    needed = re.search(rb"\0depends=([^\0]*)", module)
    return [_canonical(name) for name in decode_output(needed[1]).split(",")] if needed else []


class KernelModules:
    """The modules of the kernel package that is unpacked in `tree`, and those of them that `settings` ask for."""

    def __init__(self, tree: Path, settings: VirtualSettings) -> None:
        self._files = {_canonical(path.name): path for path in tree.rglob("*.ko*")}
        self._built_in = {
            _canonical(name) for path in tree.rglob("modules.builtin") for name in path.read_text().split()
        }
        self._requested = requested_modules(settings)
        for name in self._requested:
            if name not in self._files and name not in self._built_in:
                raise self._unknown(name, settings)

    def _unknown(self, name: str, settings: VirtualSettings) -> InputError:
        package, hint = settings.kernel_package, "Correct `modules` in the target file."
        if "-cloud" in package:
            hint += (
                " A cloud kernel has few drivers. For those of cameras, GPUs and other devices, add to [virtual]: "
                f'kernel_package = "{package.replace("-cloud", "")}"'
            )
        elif near := difflib.get_close_matches(name, [*self._files, *self._built_in], n=1):
            hint += f" Did you mean {near[0]!r}?"
        else:
            hint += " Another `release` or `kernel_package` may have it."
        return InputError(f"The kernel {package} has no module {name}.", hint)

    def _add(self, names: Iterable[str], ordered: dict[str, bytes]) -> None:
        for name in names:
            if name in self._files and name not in ordered:
                path = self._files[name]
                data = lzma.decompress(path.read_bytes()) if path.suffix == ".xz" else path.read_bytes()
                self._add(_dependencies(data), ordered)
                # The kernel looks for a signature only behind this mark. Under emulation, checking slows the boot.
                ordered[name] = data.removesuffix(_SIGNATURE_MARK)

    def to_load(self) -> list[Module]:
        """Returns the modules that are not built in, each after those that it depends on."""
        ordered: dict[str, bytes] = {}
        self._add(BOOT_MODULES, ordered)
        optional = ordered.keys() - self._requested.keys()
        self._add(self._requested, ordered)
        return [
            Module(name, data, self._requested.get(name, []), name not in optional) for name, data in ordered.items()
        ]

    def kernel_arguments(self) -> list[str]:
        """Returns the parameters of the built-in modules, as the kernel's command line takes them."""
        built_in = [name for name in self._requested if name not in self._files]
        return [f"{name}.{parameter}" for name in built_in for parameter in self._requested[name]]
