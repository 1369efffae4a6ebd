"""Makes a virtual board's kernel and the archives of its files, once."""

import hashlib
import lzma
import os
import posixpath
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from devprof.base.files import write_atomically
from devprof.base.folders import cache_dir, cache_key
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.text import decode_output
from devprof.board.providers.virtual.mirrors import DEFAULT_RELEASE, board_release
from devprof.board.providers.virtual.packages import Archive
from devprof.target.schema import VirtualSettings

_PACKAGES = (
    "busybox dropbear-bin libc6 libcrypt1 libtomcrypt1 libtommath1 libgmp10 zlib1g libstdc++6 libgcc-s1 libgomp1"
)
# ext4 needs crc32c, but does not list it among its dependencies.
_MODULES = ("virtio_mmio", "virtio_pci", "virtio_net", "virtio-rng", "virtio_blk", "crc32c_generic", "ext4")
_LEFT_OUT = re.compile(r"usr/share|.*/gconv|etc")
# BusyBox and its libraries.
_NEEDED_TO_BOOT = re.compile(r"busybox|ld-|lib(c|m|resolv)[.-]")
_SIGNATURE_MARK = b"~Module signature appended~\n"
_FOLDER, _PLAIN = stat.S_IFDIR | 0o755, stat.S_IFREG | 0o644

# The board formats its own disk and moves onto it, so the host needs neither root nor a tool for file systems.
# Any failure ends the script, and with it the kernel, which the host sees at once.
_MOVE_TO_DISK = """#!{busybox} sh
set -e
{busybox} mkdir -p /dev /sys /disk
{busybox} mount -t devtmpfs dev /dev
exec </dev/console >/dev/console 2>&1
{busybox} mount -t sysfs sys /sys
for module in /modules/*; do {busybox} insmod "$module" || :; done
for disk in /sys/block/vd*; do
  read -r role <$disk/serial || :
  export "${{role}}_disk=/dev/${{disk##*/}}"
done
{busybox} mke2fs -b 4096 -i 524288 -m 0 $root_disk >/dev/null
{busybox} mount -t ext4 -o noatime $root_disk /disk
cd /disk
{busybox} cpio -i <$system_disk 2>/dev/null
{busybox} cp /etc/secret etc
exec {busybox} switch_root /disk {busybox} sh /etc/start
"""

_START = """{busybox} mkdir -p /bin /sbin /usr/bin /usr/sbin /proc /sys /dev /tmp /run /root /etc/dropbear
{busybox} --install -s /bin
export PATH=/bin:/sbin:/usr/bin:/usr/sbin
mount -t devtmpfs dev /dev
mkdir -p /dev/pts /dev/shm /var/log /var/run /var/tmp
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t devpts pts /dev/pts
mount -t tmpfs tmp /tmp
mount -t tmpfs shm /dev/shm
mount -t cgroup2 cgroup /sys/fs/cgroup
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
[ -z "$swap_disk" ] || {{ mkswap $swap_disk >/dev/null; swapon $swap_disk; }}
chmod 700 /root
chmod 1777 /var/tmp
echo /var/tmp >/etc/devprof-root
hostname board
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
echo "root:$(mkpasswd -m md5 </etc/secret):19000:0:99999:7:::" >/etc/shadow
rm /etc/secret
chmod 600 /etc/shadow
# The SSH server and the C library run from RAM. When a job fills the memory, the kernel would otherwise drop and read
# their pages for minutes before it kills the job, and the board would fall silent.
mount -t tmpfs run /run
cp $(which dropbear) $(LD_TRACE_LOADED_OBJECTS=1 dropbear | awk '/=>/ {{ print $3 }}') /run
mount --bind /run/libc.so.6 /lib/*/libc.so.6
LD_LIBRARY_PATH=/run /run/dropbear -R -W 262144
echo "::respawn:/bin/getty -L 115200 {console} vt100" >/etc/inittab
sync
exec init
"""


class _Member(NamedTuple):
    """A file in an archive. `data` is its contents, or a link's target."""

    name: str
    mode: int
    data: bytes = b""


class Image(NamedTuple):
    """What QEMU boots: a kernel, the archive that it starts from, and the one that it unpacks on its disk.

    The file `identity` holds a line that differs whenever they do.
    """

    kernel: Path
    boot: Path
    system: Path
    identity: Path


def _padded(data: bytes) -> bytes:
    return data + bytes(-len(data) % 4)


def _cpio(members: Iterable[_Member]) -> bytes:
    """An archive in the newc format, owned by root."""
    parts = []
    for inode, member in enumerate([*members, _Member("TRAILER!!!", 0)], start=1):
        path = os.fsencode(member.name) + b"\0"
        # Inode, mode, user, group, links, time, size, four device numbers, the name's length and a checksum.
        fields = (inode, member.mode, 0, 0, 1, 0, len(member.data), 0, 0, 0, 0, len(path), 0)
        header = b"070701" + b"".join(b"%08X" % field for field in fields)
        parts += [_padded(header + path), _padded(member.data)]
    return b"".join(parts)


def password_archive(password: str) -> bytes:
    """A second archive, to follow the image's, which keeps root's password off QEMU's command line."""
    return _cpio([_Member("etc/secret", stat.S_IFREG | 0o600, password.encode())])


def _contents(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(path.readlink())
    if path.is_file():
        return path.read_bytes()
    return b""


def _tree(root: Path) -> Iterator[_Member]:
    for path in sorted(root.rglob("*")):
        name = str(path.relative_to(root))
        if not _LEFT_OUT.match(name):
            yield _Member(name, path.lstat().st_mode, _contents(path))


def _dependencies(module: bytes) -> list[str]:
    needed = re.search(rb"\0depends=([^\0]*)", module)
    if not needed:
        return []
    return decode_output(needed[1]).split(",")


def _unsigned(module: bytes) -> bytes:
    """Returns a module without its signature's mark.

    The kernel looks for a signature only behind this mark. Under emulation, checking them slows the boot.
    """
    return module.removesuffix(_SIGNATURE_MARK)


def _modules(kernel_tree: Path) -> list[bytes]:
    """The wanted modules that are not built in, each after those that it depends on."""
    files = {path.name.split(".")[0].replace("-", "_"): path for path in kernel_tree.rglob("*.ko*")}
    ordered: dict[str, bytes] = {}

    def add(name: str) -> None:
        name = name.replace("-", "_")
        if name not in files or name in ordered:
            return
        data = files[name].read_bytes()
        if files[name].suffix == ".xz":
            data = lzma.decompress(data)
        for other in _dependencies(data):
            add(other)
        ordered[name] = data

    for name in _MODULES:
        add(name)
    return list(ordered.values())


def _with_lib(root: Path) -> Iterator[_Member]:
    yield from _tree(root)
    if not (root / "lib").exists():
        yield _Member("lib", stat.S_IFLNK | 0o777, b"usr/lib")
    yield _Member("etc", _FOLDER)


def _busybox(root: Path) -> str:
    return "/bin/busybox" if (root / "bin/busybox").exists() else "/usr/bin/busybox"


def _boot_files(root: Path, kernel_tree: Path) -> Iterator[_Member]:
    """Yields only the files that it takes to reach the disk, since a small board holds them in RAM twice over."""
    for member in _with_lib(root):
        if not stat.S_ISREG(member.mode) or _NEEDED_TO_BOOT.match(posixpath.basename(member.name)):
            yield member
    yield _Member("modules", _FOLDER)
    for index, data in enumerate(_modules(kernel_tree)):
        yield _Member(f"modules/{index:02}.ko", _PLAIN, _unsigned(data))
    yield _Member("init", stat.S_IFREG | 0o755, _MOVE_TO_DISK.format(busybox=_busybox(root)).encode())


def _system_files(root: Path, console: str) -> Iterator[_Member]:
    yield from _with_lib(root)
    yield _Member("etc/passwd", _PLAIN, b"root:x:0:0:root:/root:/bin/sh\n")
    yield _Member("etc/group", _PLAIN, b"root:x:0:\n")
    yield _Member("etc/start", _PLAIN, _START.format(busybox=_busybox(root), console=console).encode())


def _digest(contents: Iterable[bytes]) -> str:
    """Returns a short hash that tells images apart by all that is in them, devprof's own scripts too."""
    digest = hashlib.sha256()
    for data in contents:
        digest.update(data)
    return f"files {digest.hexdigest()[:8]}"


def _make(image: Image, settings: VirtualSettings, scratch: Path) -> None:
    root, kernel_tree = scratch / "root", scratch / "kernel"
    archive = Archive(settings.debian_arch, scratch / "apt")
    kernel = archive.kernel_behind(settings.kernel_package)
    versions = archive.unpack(_PACKAGES.split(), root) | archive.unpack([kernel], kernel_tree)
    files = {
        image.kernel: next(kernel_tree.rglob("vmlinuz*")).read_bytes(),
        image.boot: _cpio(_boot_files(root, kernel_tree)),
        image.system: _cpio(_system_files(root, settings.console)),
    }
    parts = [f"linux {versions[kernel]}", *(f"{name} {versions[name]}" for name in ("libc6", "libstdc++6"))]
    write_atomically(image.identity, ", ".join([*parts, _digest(files.values())]).encode())
    for path, data in files.items():
        write_atomically(path, data)


def _folder(settings: VirtualSettings) -> Path:
    key = cache_key(settings.kernel_package, settings.console, _PACKAGES, _MODULES, _MOVE_TO_DISK, _START)
    name = f"{settings.debian_arch}-{key}"
    if (release := board_release()) != DEFAULT_RELEASE:
        name += f"-{release}"
    return cache_dir() / "boards" / name


def ensure_image(settings: VirtualSettings, task: Task) -> Image:
    """The image from the cache, where it is made first if need be. Once made, it never follows Debian or the host."""
    folder = _folder(settings)
    image = Image(folder / "kernel", folder / "boot.cpio", folder / "system.cpio", folder / "identity")
    scratch = folder / "scratch"
    with locked(folder / "lock"):
        if not all(path.exists() for path in image):
            task.stage("connect", f"making the virtual board from Debian's {settings.debian_arch} packages (once)")
            shutil.rmtree(scratch, ignore_errors=True)  # that of a devprof that was killed
            for path in image:
                path.unlink(missing_ok=True)
            try:
                scratch.mkdir(mode=0o700)  # a mirror's address may hold a password
                _make(image, settings, scratch)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)
    return image
