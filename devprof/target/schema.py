"""The keys of a target file."""

from typing import Annotated, Literal

import msgspec

from devprof.base.units import parse_size
from devprof.errors import InputError
from devprof.target.address import Address, canonical_url, parse_address
from devprof.target.arch import ArchName
from devprof.target.schemes import NO_SCHEME, SCHEMES, Scheme

Seconds = Annotated[float, msgspec.Meta(ge=0, le=1e6)]


class _Section(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A table of a target file."""


class ToolchainSettings(_Section, frozen=True, kw_only=True):
    """Where the compilers are, if they are not Debian's."""

    prefix: str | None = None
    cc: str | None = None
    cxx: str | None = None
    sysroot: str | None = None
    sdk_env: str | None = None
    flags: tuple[str, ...] = ()


class SshSettings(_Section, frozen=True, kw_only=True):
    """How to log in over SSH, and how to check the host."""

    identity_file: str | None = None
    host_key: Literal["check", "ignore"] = "check"
    client: Literal["paramiko", "system"] = "paramiko"
    legacy_algorithms: bool = False
    use_config: bool = True


class SerialSettings(_Section, frozen=True, kw_only=True):
    """A serial port's lines, where None leaves one as the driver sets it."""

    dtr: bool | None = None
    rts: bool | None = None
    rtscts: bool = False
    boot_timeout: Seconds = 120.0


class VirtualSettings(_Section, frozen=True, kw_only=True):
    """What a virtual board is made of, in Debian's and QEMU's names.

    Each of `modules` is a name, and then its parameters. A file may leave any key to the target that it extends.
    """

    debian_arch: str = ""
    kernel_package: str = ""
    machine: str = ""
    cpu: str = ""
    console: str = ""
    bus: Literal["device", "pci"] = "device"
    release: str | None = None
    modules: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()


class Target(_Section, frozen=True, kw_only=True):
    """A target file with all that it extends merged in."""

    name: str = ""
    description: str = ""
    url: str | None = None
    arch: ArchName | None = None
    tags: tuple[str, ...] = ()
    cores: Annotated[int, msgspec.Meta(ge=1, le=4096)] | None = None
    cpu_features: tuple[str, ...] = ()
    memory: str | int | None = None
    available_memory: str | int | None = None
    cma: str | int | None = None
    page_size: str | int | None = None
    swap: str | int | None = None
    work_root: str | None = None
    password_env: str | None = None
    runtime: Literal["auto", "board", "carried", "static"] = "auto"
    power_cycle: tuple[str, ...] = ()
    connect_timeout: Seconds = 15.0
    lock_timeout: Seconds = 900.0
    toolchain: ToolchainSettings = ToolchainSettings()
    ssh: SshSettings = SshSettings()
    serial: SerialSettings = SerialSettings()
    virtual: VirtualSettings | None = None
    # Set by the loader, not by the file.
    file: str | None = None

    @property
    def address(self) -> Address:
        if not self.url:
            raise InputError(
                f"{self.name} is a board profile, with no address.",
                f"Give it one: devprof targets add my-board ssh://root@HOST --extends {self.name}",
            )
        return parse_address(self.url)

    @property
    def board_url(self) -> str | None:
        """Its URL in the form by which two targets are known to be one board."""
        return self.url and canonical_url(self.url)

    @property
    def origin(self) -> str:
        """The file, URL or name by which a command line can refer to the target."""
        return self.file or self.url or self.name

    @property
    def scheme(self) -> str | None:
        return self.address.scheme if self.url else None

    @property
    def capabilities(self) -> Scheme:
        """What its scheme states about its board."""
        return SCHEMES[self.address.scheme] if self.url else NO_SCHEME

    @property
    def memory_bytes(self) -> int | None:
        return None if self.memory is None else parse_size(self.memory)

    @property
    def cma_bytes(self) -> int:
        """The part of `memory` that is set aside as CMA."""
        return 0 if self.cma is None else parse_size(self.cma)

    @property
    def page_bytes(self) -> int:
        """The size of the kernel's pages, as far as the file tells."""
        return parse_size(self.page_size or "4KiB")

    @property
    def swap_bytes(self) -> int:
        """The swap of a virtual board, in bytes."""
        return parse_size(self.swap or 0)

    @property
    def available_bytes(self) -> int | None:
        return None if self.available_memory is None else parse_size(self.available_memory)
