"""Fetches another architecture's Debian packages, without root and without touching the system's apt."""

import os
import re
import shutil
import subprocess
import urllib.parse
from collections.abc import Iterator, Sequence
from pathlib import Path

from devprof.base.folders import cache_key
from devprof.base.locks import locked
from devprof.base.text import without_password
from devprof.base.tools import find_tool, make_environment, run_tool
from devprof.board.providers.virtual.mirrors import ALTERNATIVES_HINT, board_release, debian_mirrors
from devprof.errors import BuildError, InputError

DEBIAN_KEYS = Path("/usr/share/keyrings/debian-archive-keyring.gpg")
# The system's hooks would clean the system's cache, or tell its services. Its release is not the board's.
_IGNORED_SETTINGS = (
    "APT::Update::Pre-Invoke",
    "APT::Update::Post-Invoke",
    "APT::Update::Post-Invoke-Success",
    "APT::Default-Release",
)
# In the words of gpgv, and of sqv, which apt uses from Debian 13 on.
_UNUSABLE_KEY = re.compile(r"(?:NO_PUBKEY|EXPKEYSIG|Missing key) ([0-9A-F]{16,})")


def _complaints(output: str) -> list[str]:
    """Returns the warnings and errors in apt's output."""
    return [without_password(line.strip()) for line in output.splitlines() if line.startswith(("W: ", "E: "))]


def _failure(what: str, complaints: list[str]) -> BuildError:
    said = " ".join(dict.fromkeys(complaints))
    message = f"Cannot fetch the virtual board's packages: {what}."
    if said:
        message += f" apt said: {said}"
    if keys := list(dict.fromkeys(_UNUSABLE_KEY.findall(said))):
        return BuildError(
            message,
            f"This machine needs a valid copy of the key {' or '.join(keys)}. Debian's keys are in the package "
            f"debian-archive-keyring: install or upgrade it. {ALTERNATIVES_HINT}",
        )
    return BuildError(message, f"Check the network and apt's proxy. {ALTERNATIVES_HINT}")


def _dpkg_deb(action: str, package: Path, destination: Path) -> None:
    done = run_tool([find_tool("dpkg-deb", "dpkg"), action, package, destination])
    if done.returncode:
        raise BuildError(
            f"Cannot unpack {package.name}: {done.stdout.strip()[-200:]}",
            "Check the free disk space, or run `devprof clean`.",
        )


def _version(package: Path) -> str:
    return urllib.parse.unquote(package.name.split("_")[1])


class Archive:
    """Debian's archive for one architecture, through an apt whose whole state is in `folder`.

    Of the host's settings it keeps those that lead to the network, such as a proxy.
    """

    def __init__(self, architecture: str, folder: Path, release: str | None = None) -> None:
        if not shutil.which("apt-get"):
            raise BuildError(
                "Virtual boards are made from Debian's packages, and apt-get is not installed.",
                "Install apt, dpkg, mmdebstrap and debian-archive-keyring, or use a -user target.",
            )
        self._architecture, self._folder = architecture, folder
        self._release = board_release(release)
        for name in ("lists/partial", "cache/archives/partial", "none"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        (folder / "status").touch()
        (folder / "apt.conf").write_text("".join(f"#clear {name};\n" for name in _IGNORED_SETTINGS))
        self._options: dict[str, str | Path] = {
            "APT::Architecture": architecture,
            "APT::Architectures::": architecture,
            "APT::Sandbox::User": "root",  # which means: stay the present user, who alone can write to the folder
            "Acquire::Languages": "none",
            "Acquire::Retries": "3",
            "Debug::NoLocking": "true",
            "Dir::State": folder,
            "Dir::State::Lists": folder / "lists",
            "Dir::State::status": folder / "status",
            "Dir::Cache": folder / "cache",
            "Dir::Cache::pkgcache": "pkgcache.bin",
            "Dir::Etc::Preferences": folder / "none/preferences",
            "Dir::Etc::PreferencesParts": folder / "none",
            "Dir::Etc::SourceParts": folder / "none",
        }
        self._complaints: list[str] = []
        self._read_index()
        if release:
            self._check_release()

    def _users_sources(self, given: str) -> Iterator[Path]:
        """Yields the user's own list of sources.

        They may be signed by Debian's keys, or by any that the host trusts.
        """
        if not os.path.isfile(given):
            raise InputError(f"DEVPROF_APT_SOURCES is {given}, which is not a file.", "Correct it, or unset it.")
        keys = self._folder / "keys"
        keys.mkdir()
        setting = self._run("apt-config", "dump", "--format=%v", "--no-empty", "Dir::Etc::TrustedParts").stdout
        for path in (*Path("/etc/apt", setting).glob("*"), DEBIAN_KEYS):
            if path.is_file() and not (keys / path.name).exists():
                (keys / path.name).symlink_to(path)
        self._options["Dir::Etc::TrustedParts"] = keys
        yield Path(given).absolute()

    def _debians_sources(self) -> Iterator[Path]:
        """Yields a list of sources for each mirror.

        Only Debian's keys count, whatever else the host's apt lets pass.
        """
        self._options["Acquire::AllowInsecureRepositories"] = "false"
        self._options["APT::Get::AllowUnauthenticated"] = "false"
        path = self._folder / "sources.list"
        # Given a keyring that does not exist, sqv would not say which key it needs.
        keys = DEBIAN_KEYS if DEBIAN_KEYS.exists() else os.devnull
        for mirror in debian_mirrors():
            options = f"arch={self._architecture} target=Packages signed-by={keys}"
            # Not its updates and security fixes, which come every few days. Each would be another board.
            path.write_text(f"deb [{options}] {mirror} {self._release} main\n")
            yield path

    def _read_index(self) -> None:
        given = os.environ.get("DEVPROF_APT_SOURCES")
        for sources in self._users_sources(given) if given else self._debians_sources():
            self._options["Dir::Etc::SourceList"] = sources
            # Its exit status says little: one failing source of many is no reason to stop, and no network gives 0.
            self._complaints += _complaints(self._run("apt-get", "update").stdout)
            if "Package: busybox" in self._run("apt-cache", "show", "busybox").stdout:
                return
        where = f"the sources in {given}" if given else f"Debian {self._release}"
        raise _failure(f"got no list of {self._architecture} packages from {where}", self._complaints)

    def _check_release(self) -> None:
        """Refuses the user's own sources if they are those of another release than the target's file names."""
        listed = self._run("apt-get", "indextargets", "--format", "$(CODENAME) $(RELEASE)").stdout
        if self._release not in listed.split():
            raise InputError(
                f"The target's `release` is {self._release}, which the sources in DEVPROF_APT_SOURCES do not have.",
                "Name sources of that release, or remove the key.",
            )

    def _run(self, tool: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        options = ["-c", str(self._folder / "apt.conf"), *(f"-o{key}={value}" for key, value in self._options.items())]
        command = [find_tool(tool, "apt"), *options, *arguments]
        return run_tool(command, cwd=self._folder, env=make_environment(os.environ))

    def kernel_behind(self, metapackage: str) -> str:
        """Returns the name of the kernel package that a metapackage depends on."""
        match = re.search(r"Depends: (linux-image-\S+)", self._run("apt-cache", "depends", metapackage).stdout)
        if not match:
            raise BuildError(
                " ".join([f"apt knows no kernel {metapackage} for {self._architecture}.", *self._complaints]),
                "Correct kernel_package in the target file: it names a metapackage, such as linux-image-armmp.",
            )
        return match[1]

    def with_dependencies(self, packages: Sequence[str]) -> list[str]:
        """Returns the names of these packages and of all that they need."""
        where = f"Debian {self._release} for {self._architecture}"
        for name in packages:
            # apt would take an unknown name for a pattern, or one that ends in a dash for a package to leave out.
            if f"Package: {name}" not in self._run("apt-cache", "show", name).stdout.splitlines():
                raise InputError(
                    f"{where} has no package {name}.",
                    "Correct `packages` in the target file, or set another `release`.",
                )
        done = self._run("apt-get", "install", "--simulate", "--no-install-recommends", *packages)
        if done.returncode:
            unmet = " ".join(done.stdout.partition("dependencies:")[2].split()) or " ".join(_complaints(done.stdout))
            raise InputError(
                f"{where} cannot have these packages together: {unmet}", "Correct `packages` in the target file."
            )
        return re.findall(r"^Inst ([^\s:]+)", done.stdout, re.MULTILINE)

    def _download(self, packages: Sequence[str]) -> list[Path]:
        done = self._run("apt-get", "download", *packages)
        if done.returncode:
            raise _failure("a download failed", [*self._complaints, *_complaints(done.stdout)])
        return sorted(self._folder.glob("*.deb"))

    def unpack(self, packages: Sequence[str], destination: Path, scripts: Path | None = None) -> dict[str, str]:
        """Downloads packages and unpacks them in `destination`. Returns the version of each.

        `scripts` gets a folder with the control files of each.
        """
        versions = {}
        for package in self._download(packages):
            name = package.name.split("_")[0]
            _dpkg_deb("-x", package, destination)
            if scripts:
                scripts.mkdir(exist_ok=True)
                _dpkg_deb("-e", package, scripts / name)
            versions[name] = _version(package)
            package.unlink()
        return versions

    def unpack_kernel(self, name: str, destination: Path, store: Path) -> str:
        """Unpacks a kernel and returns its version. Its package is large, so it is kept in `store` for other images."""
        listed = self._run("apt-get", "download", "--print-uris", name).stdout
        kept = store / cache_key(re.findall(r"^'.*' (.*)$", listed, re.MULTILINE))  # its file's name, size and hash
        with locked(kept / "lock"):
            if not any(kept.glob("*.deb")):
                (package,) = self._download([name])
                package.rename(kept / package.name)
        package = next(kept.glob("*.deb"))
        _dpkg_deb("-x", package, destination)
        return _version(package)
