"""Where a virtual board's packages come from, on hosts of every kind, and how its image is told from another."""

import contextlib
import hashlib
import os
import platform
import re
import shutil
import socket
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.cli import devprof

from devprof.base.progress import Task
from devprof.board.providers.virtual import mirrors, packages
from devprof.board.providers.virtual.identity import identity_in, kernel_argument
from devprof.board.providers.virtual.image import ensure_image
from devprof.board.providers.virtual.packages import Archive
from devprof.errors import BuildError
from devprof.target import load_target

pytestmark = pytest.mark.board

NAMES = (
    "busybox dropbear-bin libc6 libcrypt1 libtomcrypt1 libtommath1 libgmp10 zlib1g libstdc++6 libgcc-s1 libgomp1 "
    "linux-image-armmp linux-image-6.1-armmp"
)


class ToyArchive:
    """An unsigned archive in a folder, laid out as Debian's, with a small package of each name that a board needs."""

    def __init__(self, folder):
        self.folder, self._entries = folder, {}
        for name in NAMES.split():
            self.publish(name, "1:1.0-1")

    def publish(self, name, version):
        tree = self.folder / "trees" / name
        (tree / "DEBIAN").mkdir(parents=True, exist_ok=True)
        (tree / "DEBIAN").chmod(0o755)
        control = f"Package: {name}\nVersion: {version}\nArchitecture: armhf\nMaintainer: m\nDescription: d\n"
        if name == "linux-image-armmp":
            control += "Depends: linux-image-6.1-armmp\n"
        (tree / "DEBIAN/control").write_text(control)
        (tree / ("vmlinuz" if name.startswith("linux") else name)).write_text(version)
        package = self.folder / f"{name}.deb"
        subprocess.run(["dpkg-deb", "-Znone", "--build", tree, package], check=True, capture_output=True)
        digest = hashlib.sha256(package.read_bytes()).hexdigest()
        self._entries[name] = f"{control}Filename: {package.name}\nSize: {package.stat().st_size}\nSHA256: {digest}\n"
        for release in ("bookworm", "trixie"):
            index = self.folder / f"dists/{release}/main/binary-armhf/Packages"
            index.parent.mkdir(parents=True, exist_ok=True)
            index.write_text("\n".join(self._entries.values()))


@pytest.fixture
def toy(tmp_path, monkeypatch):
    """Boards are made from it, into an empty cache."""
    archive = ToyArchive(tmp_path / "archive")
    (tmp_path / "toy.list").write_text(f"deb [trusted=yes] copy:{archive.folder} bookworm main\n")
    monkeypatch.setenv("DEVPROF_APT_SOURCES", str(tmp_path / "toy.list"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return archive


@pytest.fixture
def host(tmp_path, monkeypatch):
    """Turns this machine into another, whose apt trusts no key. Only its way to the network stays."""

    def become(system, release, sources, settings=""):
        (tmp_path / "nothing").mkdir()
        (tmp_path / "host.list").write_text(sources)
        (tmp_path / "host.conf").write_text(
            f'Dir::Etc::SourceList "{tmp_path}/host.list"; Dir::Etc::SourceParts "{tmp_path}/nothing";\n'
            f'Dir::Etc::Trusted "{tmp_path}/nothing/keys"; Dir::Etc::TrustedParts "{tmp_path}/nothing";\n{settings}\n'
        )
        monkeypatch.setenv("APT_CONFIG", str(tmp_path / "host.conf"))
        monkeypatch.delenv("DEVPROF_APT_SOURCES", raising=False)
        monkeypatch.setattr(platform, "freedesktop_os_release", lambda: {"ID": system, "VERSION_CODENAME": release})

    return become


@pytest.fixture
def without_mmdebstrap(tmp_path, monkeypatch):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in os.listdir("/usr/bin"):
        if name != "mmdebstrap":
            (tools / name).symlink_to(f"/usr/bin/{name}")
    monkeypatch.setenv("PATH", str(tools))


def make_image():
    return ensure_image(load_target("armv7-neon").virtual, Task("test"))


def refusal(folder):
    with pytest.raises(BuildError) as caught:
        Archive("armhf", folder / "apt")
    return caught.value


class TestOtherHosts:
    def test_one_with_other_sources_keys_pins_and_hooks_gets_debians_packages(self, host, toy, tmp_path, monkeypatch):
        (tmp_path / "pins").write_text("Package: *\nPin: release o=Debian\nPin-Priority: -1\n")
        settings = f"""APT::Default-Release "noble"; Dir::Etc::Preferences "{tmp_path}/pins";
        APT::Update::Pre-Invoke {{ "touch {tmp_path}/hooked"; }};"""
        host("ubuntu", "noble", f"deb [trusted=yes] copy:{toy.folder} bookworm main\n", settings)
        monkeypatch.delenv("DEVPROF_DEBIAN_RELEASE", raising=False)
        versions = Archive("armhf", tmp_path / "apt").unpack(["libc6"], tmp_path / "root")
        assert versions["libc6"].startswith("2.36-")
        assert list((tmp_path / "root").rglob("ld-linux-armhf.so.3"))
        assert not (tmp_path / "hooked").exists()

    def test_debian_asks_its_own_mirror_first(self, host):
        sources = "deb file:/near trixie main\ndeb file:/fixes trixie-security main\ndeb file:/vendor trixie tools\n"
        host("debian", "trixie", sources)
        near, usual = mirrors.debian_mirrors()
        assert near == "file:/near" and re.fullmatch(r"https?://\S+/debian", usual)

    def test_a_missing_key_is_named_with_its_package(self, tmp_path, monkeypatch):
        monkeypatch.delenv("DEVPROF_APT_SOURCES", raising=False)
        monkeypatch.setattr(packages, "DEBIAN_KEYS", tmp_path / "absent.gpg")
        error = refusal(tmp_path)
        assert "apt said" in error.message and "is not signed" in error.message
        assert re.search(r"key [0-9A-F]{16}.* debian-archive-keyring", error.hint)

    def test_so_is_one_that_an_old_keyring_lacks(self, tmp_path, monkeypatch):
        monkeypatch.delenv("DEVPROF_APT_SOURCES", raising=False)
        monkeypatch.setattr(packages, "DEBIAN_KEYS", packages.DEBIAN_KEYS.with_name("debian-archive-removed-keys.gpg"))
        assert re.search(r"key [0-9A-F]{16}.* debian-archive-keyring", refusal(tmp_path).hint)

    def test_an_unsigned_mirror_is_refused_even_if_the_host_takes_it(self, host, toy, tmp_path, without_mmdebstrap):
        settings = 'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";'
        host("debian", "bookworm", f"deb [trusted=yes] copy:{toy.folder} bookworm main\n", settings)
        assert "does not have a Release file" in refusal(tmp_path).message

    def test_without_mmdebstrap_it_is_asked_for(self, host, tmp_path, without_mmdebstrap):
        host("ubuntu", "noble", "deb file:/ubuntu noble main\n")
        assert "apt-get install mmdebstrap" in refusal(tmp_path).hint


class TestTheUsersSources:
    def test_debians_keys_count_on_a_host_that_does_not_trust_them(self, host, tmp_path, monkeypatch):
        entry = f"Types: deb\nURIs: {next(mirrors.debian_mirrors())}\nSuites: bookworm\nComponents: main\n"
        (tmp_path / "my.sources").write_text(entry)
        host("ubuntu", "noble", "")
        monkeypatch.setenv("DEVPROF_APT_SOURCES", str(tmp_path / "my.sources"))
        assert Archive("armhf", tmp_path / "apt").kernel_behind("linux-image-armmp").startswith("linux-image-6.1.")

    def test_apts_own_error_is_shown_but_no_password(self, toy, tmp_path):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            address = f"127.0.0.1:{closed.getsockname()[1]}"
            (tmp_path / "toy.list").write_text(f"deb http://me:hunter2@{address}/debian bookworm main\n")
            (tmp_path / "apt.conf").write_text(
                'Acquire::http::Proxy::127.0.0.1 "DIRECT"; Acquire::Retries::Delay "false";\n'
            )
            done = devprof("board", "up", "armv7-neon", env={"APT_CONFIG": str(tmp_path / "apt.conf")}, code=3)
        assert address in done.stderr and "connect to" in done.stderr and "hunter2" not in done.stderr

    def test_a_damaged_package(self, toy):
        (toy.folder / "libc6.deb").write_text("other bytes")
        with pytest.raises(BuildError, match=r"apt said: .*libc6\.deb"):
            make_image()

    def test_one_broken_source_among_good_ones_does_no_harm(self, toy, tmp_path):
        with (tmp_path / "toy.list").open("a") as sources:
            sources.write(f"deb file:{tmp_path}/gone bookworm main\n")
        assert make_image().kernel.read_text() == "1:1.0-1"

    @pytest.mark.parametrize(
        ("name", "value"),
        [
            ("DEVPROF_APT_SOURCES", "/no/such.list"),
            ("DEVPROF_DEBIAN_RELEASE", "stable"),
            ("DEVPROF_DEBIAN_RELEASE", "../13"),
        ],
    )
    def test_a_bad_setting_is_named(self, toy, name, value):
        said = devprof("board", "up", "armv7-neon", env={name: value}, code=2).stderr
        assert name in said and value in said


class TestTheIdentity:
    def test_an_image_stays_until_it_is_cleaned_and_then_says_what_changed(self, toy):
        first = make_image().identity.read_text()
        assert re.fullmatch(r"linux 1:1\.0-1, libc6 1:1\.0-1, libstdc\+\+6 1:1\.0-1, files \w{8}", first)
        toy.publish("libc6", "1:2.0-1")
        assert make_image().identity.read_text() == first
        devprof("clean")
        assert "libc6 1:2.0-1" in make_image().identity.read_text()

    def test_it_follows_every_package_and_nothing_else(self, toy, tmp_path):
        first = make_image().identity.read_text()
        shutil.rmtree(tmp_path / "cache")
        with contextlib.ExitStack() as stack:
            stack.callback(os.umask, os.umask(0o077))
            assert make_image().identity.read_text() == first
        shutil.rmtree(tmp_path / "cache")
        toy.publish("libgomp1", "1:2.0-1")
        assert make_image().identity.read_text() != first

    def test_each_release_has_its_own_image(self, toy, monkeypatch):
        monkeypatch.delenv("DEVPROF_DEBIAN_RELEASE", raising=False)
        usual = make_image()
        monkeypatch.setenv("DEVPROF_DEBIAN_RELEASE", "trixie")
        assert make_image().system != usual.system

    @given(st.text(min_size=1))
    def test_it_passes_through_a_kernels_command_line(self, identity):
        assert identity_in(f"quiet {kernel_argument(identity)} ro\n") == identity

    def test_other_kernels_have_none(self):
        assert identity_in("console=ttyS0 not.devprof.image=x\n") is None
