"""The four builds that devprof knows, and the three instruction sets under them."""

import functools
import platform
import re
import struct
from pathlib import Path
from typing import Literal, NamedTuple

ArchName = Literal["x86", "x86-avx", "armv7-neon", "aarch64-neon"]


class Isa(NamedTuple):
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
    name: ArchName
    isa: Isa
    features: tuple[str, ...]

    def lacking(self, cpu_features: tuple[str, ...]) -> list[str]:
        """The features that this build needs and the CPU does not list. AArch64 kernels call NEON `asimd`."""
        present = {"neon" if feature == "asimd" else feature for feature in cpu_features}
        return [feature for feature in self.features if feature not in present] if present else []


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


def abi_of(header: bytes) -> Abi | None:
    """Reads the first 40 bytes of a file; None if it is no ELF file."""
    if len(header) < 40 or header[:4] != b"\x7fELF":
        return None
    (machine,) = struct.unpack_from("<H", header, 18)
    for isa in (X86_64, ARM, AARCH64):
        if (machine, header[4] * 4, header[5]) == (isa.elf_machine, isa.pointer_bytes, 1):
            if isa is ARM:
                return Abi(isa, "armel" if struct.unpack_from("<I", header, 36)[0] & 0x200 else "armhf")
            return Abi(isa, isa.machine)
    return Abi(None, f"ELF machine {machine}, {header[4] * 32}-bit")


def cpu_features(cpuinfo: str) -> tuple[str, ...]:
    match = re.search(r"^(?:flags|Features)\s*:(.*)$", cpuinfo, re.MULTILINE)
    return tuple(match[1].split()) if match else ()


def best_arch(isa: Isa, features: tuple[str, ...]) -> Arch:
    builds = [arch for arch in ARCHES.values() if arch.isa == isa]
    return next((arch for arch in builds if features and not arch.lacking(features)), builds[-1])


@functools.cache
def host_arch() -> Arch:
    machine = platform.machine()
    isa = AARCH64 if machine in ("aarch64", "arm64") else ARM if machine.startswith("arm") else X86_64
    cpuinfo = Path("/proc/cpuinfo")
    return best_arch(isa, cpu_features(cpuinfo.read_text()) if cpuinfo.exists() else ())
