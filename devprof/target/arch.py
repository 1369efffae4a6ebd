"""The four builds that devprof knows, and the three instruction sets under them."""

import functools
import platform
import re
import struct
from pathlib import Path
from typing import Literal, NamedTuple

ArchName = Literal["x86", "x86-avx", "armv7-neon", "aarch64-neon"]

_LITTLE_ENDIAN = 1
_ARM_SOFT_FLOAT, _ARM_HARD_FLOAT = 0x200, 0x400
# Where a 32-bit header has its flags.
_FLAGS_OFFSET = 36
# By their numbers in an ELF header.
_MACHINE_NAMES = {
    3: "x86",
    8: "MIPS",
    20: "PowerPC",
    21: "PowerPC",
    40: "ARM",
    62: "x86-64",
    183: "AArch64",
    243: "RISC-V",
    258: "LoongArch",
}


class Isa(NamedTuple):
    """An instruction set, with its names in ELF, in GCC and in QEMU."""

    machine: str
    elf_machine: int
    pointer_bytes: int
    triplet: str
    qemu: str

    @property
    def cross_package(self) -> str:
        return "g++-" + self.triplet.replace("_", "-")


X86_64 = Isa("x86_64", 62, 8, "x86_64-linux-gnu", "x86_64")
ARM = Isa("arm", 40, 4, "arm-linux-gnueabihf", "arm")
AARCH64 = Isa("aarch64", 183, 8, "aarch64-linux-gnu", "aarch64")


class Arch(NamedTuple):
    """A build: an instruction set, and the CPU features that it needs."""

    name: ArchName
    isa: Isa
    features: tuple[str, ...]

    def lacking(self, cpu_features: tuple[str, ...]) -> list[str]:
        """The features that this build needs and the CPU does not list. AArch64 kernels call NEON `asimd`."""
        present = {"neon" if feature == "asimd" else feature for feature in cpu_features}
        if not present:  # nothing is known of this CPU
            return []
        return [feature for feature in self.features if feature not in present]


# For each instruction set, the better build comes first.
ARCHES: dict[str, Arch] = {
    arch.name: arch
    for arch in (
        Arch("x86-avx", X86_64, ("avx2", "fma")),
        Arch("x86", X86_64, ()),
        Arch("armv7-neon", ARM, ("neon",)),
        Arch("aarch64-neon", AARCH64, ("neon",)),
    )
}


class Abi(NamedTuple):
    """What an ELF header says. `isa` is None for one that devprof does not support."""

    isa: Isa | None
    name: str


SOFT_FLOAT = Abi(ARM, "armel")


def abi_of_file(path: Path) -> Abi | None:
    with path.open("rb") as file:
        return abi_of(file.read(40))


def abi_of(header: bytes) -> Abi | None:
    """Reads the first 40 bytes of a file; None if it is no ELF file."""
    if len(header) < 40 or header[:4] != b"\x7fELF":
        return None
    (flags,) = struct.unpack_from("<I", header, _FLAGS_OFFSET)
    pointer_bytes, byte_order = header[4] * 4, header[5]
    machine = int.from_bytes(header[18:20], "little" if byte_order == _LITTLE_ENDIAN else "big")
    for isa in (X86_64, ARM, AARCH64):
        if (machine, pointer_bytes, byte_order) == (isa.elf_machine, isa.pointer_bytes, _LITTLE_ENDIAN):
            return Abi(isa, _abi_name(isa, flags))
    return Abi(None, _unsupported_name(machine, pointer_bytes, byte_order))


def without_float_abi(library: bytes) -> bytes:
    """Returns an ELF file that claims neither of ARM's float ABIs. glibc refuses a library that claims the other."""
    abi = abi_of(library)
    if abi is None or abi.isa != ARM:
        return library
    changed = bytearray(library)
    (flags,) = struct.unpack_from("<I", library, _FLAGS_OFFSET)
    struct.pack_into("<I", changed, _FLAGS_OFFSET, flags & ~(_ARM_SOFT_FLOAT | _ARM_HARD_FLOAT))
    return bytes(changed)


def _unsupported_name(machine: int, pointer_bytes: int, byte_order: int) -> str:
    words = [f"{pointer_bytes * 8}-bit", _MACHINE_NAMES.get(machine, f"ELF machine {machine}")]
    if byte_order != _LITTLE_ENDIAN:
        words.insert(1, "big-endian")
    return " ".join(words)


def _abi_name(isa: Isa, flags: int) -> str:
    if isa is not ARM:
        return isa.machine
    if flags & _ARM_SOFT_FLOAT:
        return SOFT_FLOAT.name
    return "armhf"


def cpu_features(cpuinfo: str) -> tuple[str, ...]:
    """The first CPU's features in the text of /proc/cpuinfo."""
    match = re.search(r"^(?:flags|Features)\s*:(.*)$", cpuinfo, re.MULTILINE)
    if not match:
        return ()
    return tuple(match[1].split())


def best_arch(isa: Isa, features: tuple[str, ...]) -> Arch:
    """The best build that a CPU can run; the plainest if its features are unknown."""
    builds = [arch for arch in ARCHES.values() if arch.isa == isa]
    for arch in builds:
        if features and not arch.lacking(features):
            return arch
    return builds[-1]


def _host_isa() -> Isa:
    machine = platform.machine()
    if machine in ("aarch64", "arm64"):
        return AARCH64
    if machine.startswith("arm"):
        return ARM
    return X86_64


@functools.cache
def host_cpu_features() -> tuple[str, ...]:
    cpuinfo = Path("/proc/cpuinfo")
    return cpu_features(cpuinfo.read_text()) if cpuinfo.exists() else ()


def host_arch() -> Arch:
    """The best build for this machine."""
    return best_arch(_host_isa(), host_cpu_features())
