"""Fetches another architecture's Debian packages, without root and without touching the system's apt."""

import getpass
import os
import re
from pathlib import Path

from devprof.base.tools import find_tool, make_environment, run_tool
from devprof.errors import BuildError

_HINT = "On a system other than Debian, set DEVPROF_APT_SOURCES to a sources.list for Debian; or use a -user target."


class Archive:
    """Debian's archive for one architecture, through an apt whose whole state is in `folder`."""

    def __init__(self, architecture: str, folder: Path) -> None:
        self._folder = folder
        for name in ("lists/partial", "cache/archives/partial", "none"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "status").touch()
        options = {
            "APT::Architecture": architecture,
            "APT::Architectures::": architecture,
            "APT::Sandbox::User": getpass.getuser(),
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Debug::NoLocking": "true",
            "Dir::State": folder,
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder / "cache",
            "Dir::Cache::pkgcache": "pkgcache.bin",
        }
        if sources := os.environ.get("DEVPROF_APT_SOURCES"):
            options |= {"Dir::Etc::SourceList": os.path.abspath(sources), "Dir::Etc::SourceParts": folder / "none"}
        # The system's hooks would clean the system's cache, or tell its services.
        (folder / "apt.conf").write_text("#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n")
        self._options = ["-c", str(folder / "apt.conf"), *(f"-o{key}={value}" for key, value in options.items())]
        # One failing source of many is no reason to stop; a missing package will tell.
        self._apt("apt-get", "update", check=False)

    def _apt(self, tool: str, *arguments: str, check: bool = True) -> str:
        try:
            program = find_tool(tool, "apt")
        except BuildError as error:
            raise BuildError(f"Virtual boards are made from Debian's packages, and {error.message}", _HINT) from None
        done = run_tool([program, *self._options, *arguments], cwd=self._folder, env=make_environment(os.environ))
        if check and done.returncode:
            raise BuildError(f"Cannot fetch the virtual board's packages: {done.stdout.strip()[-300:]}", _HINT)
        return done.stdout

    def kernel_behind(self, metapackage: str) -> str:
        match = re.search(r"Depends: (linux-image-\S+)", self._apt("apt-cache", "depends", metapackage))
        if not match:
            raise BuildError(f"apt does not know the kernel package {metapackage}.", _HINT)
        return match[1]

    def unpack(self, packages: list[str], destination: Path) -> None:
        self._apt("apt-get", "download", *packages)
        for package in self._folder.glob("*.deb"):
            done = run_tool([find_tool("dpkg-deb", "dpkg"), "-x", package, destination])
            if done.returncode:
                raise BuildError(
                    f"Cannot unpack {package.name}: {done.stdout.strip()[-200:]}", "Check the free disk space."
                )
            package.unlink()
