"""Boards whose CPU or system is not one that devprof builds for."""

import os
import shutil
import struct
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from devprof.base.progress import Task
from devprof.board.agent import bootstrap
from devprof.board.probe import Libraries
from devprof.board.session import open_session
from devprof.board.transport.local import LocalShell
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.errors import BoardError, InputError
from devprof.jobs.job import check_cpu
from devprof.target import Target, ToolchainSettings
from devprof.target.arch import ARCHES, ARM, X86_64, Abi, abi_of, best_arch

PI_ZERO = "processor\t: 0\nmodel name\t: ARMv6-compatible processor rev 7 (v6l)\nCPU architecture: 7\n\nHardware\t: x\n"
CORTEX_A9 = "processor\t: 0\nmodel name\t: ARMv7 Processor rev 0 (v7l)\nCPU architecture: 7\n"


class EmulatedShell(LocalShell):
    """Runs what it is sent on one of QEMU's CPUs. With no `machine`, it has no uname."""

    def __init__(self, folder, cpu, machine, cpuinfo):
        self.folder, self.cpu, self.machine = folder, cpu, machine
        (folder / "cpuinfo").write_text(cpuinfo)

    def query(self, script):
        uname = f"echo {self.machine}" if self.machine else "false"
        script = script.replace("/proc/cpuinfo", f"{self.folder}/cpuinfo")
        return super().query(f"ulimit -c 0;uname() {{ {uname}; }};{script}")

    def put(self, path, data):
        (self.folder / "program").write_bytes(data)
        (self.folder / "program").chmod(0o700)
        Path(path).write_text(f'#!/bin/sh\nexec {shutil.which("qemu-arm")} -cpu {self.cpu} {self.folder}/program "$@"')

    def start(self, program):
        identity = bootstrap.Identity(Abi(ARM, "armhf"), str(os.getuid()), [str(self.folder)], [])
        return bootstrap.start_agent(self, identity, program, Task("test"))


@pytest.mark.compiler
@pytest.mark.parametrize(
    ("cpu", "machine", "cpuinfo", "named"),
    [
        ("arm1176", "armv6l", PI_ZERO, "ARMv6"),
        ("arm1176", None, PI_ZERO, "ARMv6"),
        ("arm926", "armv5tejl", "", "ARMv5"),
    ],
)
def test_an_old_arm_is_told_that_armv7_is_needed(tmp_path, cpu, machine, cpuinfo, named):
    agent = firmware.agent(find_toolchain(ToolchainSettings(), ARM)).read_bytes()
    with pytest.raises(InputError, match=f"CPU is {named}, and devprof needs ARMv7"):
        EmulatedShell(tmp_path, cpu, machine, cpuinfo).start(agent)
    assert list(tmp_path.glob("devprof-*/*")) == []


@pytest.mark.compiler
def test_it_is_told_so_too_where_its_toolchain_cannot_build_the_agent(tmp_path, monkeypatch):
    monkeypatch.setattr("devprof.board.providers.open_shell", lambda *_: EmulatedShell(tmp_path, "", "armv5tel", ""))
    target = Target(url="local://", work_root=str(tmp_path), toolchain=ToolchainSettings(cxx="false", cc="false"))
    with pytest.raises(InputError, match="needs ARMv7"), open_session(target, Task("test")):
        pass


@pytest.mark.compiler
def test_on_armv7_a_broken_agent_is_still_laid_to_the_toolchain(tmp_path):
    with pytest.raises(BoardError, match="toolchain"):
        EmulatedShell(tmp_path, "cortex-a9", "armv7l", CORTEX_A9).start(b"\x7fELF" + bytes(100))


@pytest.mark.parametrize(
    ("machine", "bits", "order", "name"),
    [
        (3, 32, "<", "32-bit x86"),
        (62, 32, "<", "32-bit x86-64"),
        (40, 32, ">", "32-bit big-endian ARM"),
        (8, 32, ">", "32-bit big-endian MIPS"),
        (243, 64, "<", "64-bit RISC-V"),
        (94, 32, "<", "32-bit ELF machine 94"),
    ],
)
def test_an_unsupported_system_is_named(machine, bits, order, name):
    start = b"\x7fELF" + bytes([bits // 32, 1 if order == "<" else 2])
    assert abi_of(start.ljust(18, b"\0") + struct.pack(f"{order}H", machine) + bytes(20)) == Abi(None, name)


def test_a_cpu_without_vector_instructions_gets_the_plain_build_or_is_refused():
    nehalem, tegra2 = ("sse2", "sse4_2"), ("vfp", "vfpv3", "vfpv3d16")
    assert best_arch(X86_64, nehalem).name == "x86"
    for arch, features, lacking in (("x86-avx", nehalem, "avx2 and fma"), ("armv7-neon", tegra2, "neon")):
        with pytest.raises(InputError, match=lacking):
            check_cpu(SimpleNamespace(arch=ARCHES[arch]), SimpleNamespace(cpu_features=features))


@pytest.mark.compiler
def test_the_libraries_of_a_soft_float_system_are_found(tmp_path):
    library = tmp_path / "libsoft.so"
    command = ["arm-linux-gnueabihf-gcc", "-mfloat-abi=soft", "-nostdlib", "-shared", "-xc", os.devnull, "-o", library]
    subprocess.run(command, check=True)
    content = library.read_bytes()

    class Files:
        def select(self, path, wanted=0):
            return (len(content), content[:wanted]) if path == "/lib/arm-linux-gnueabi/libsoft.so" else None

        def heads(self, paths, wanted):
            return [self.select(path, wanted) for path in paths]

        def read(self, path, most):
            return None

    with pytest.MonkeyPatch.context() as patch, library.open("rb") as file:
        patch.setattr("devprof.board.probe.RemoteFile", lambda agent, size: file)
        libraries = Libraries(SimpleNamespace(isa=ARM, abi=abi_of(content), agent=Files()))
        assert libraries.versions("libsoft.so") is not None
        assert libraries.versions("libother.so") is None
