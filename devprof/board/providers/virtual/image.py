"""Makes a virtual board's kernel and the archives of its files, once."""

import hashlib
import os
import posixpath
import re
import shlex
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
from devprof.base.units import KIB
from devprof.board.providers.virtual.configure import alternative_links, compile_python
from devprof.board.providers.virtual.cpio import FOLDER, LINK, PLAIN, PROGRAM, Member, cpio
from devprof.board.providers.virtual.mirrors import board_release
from devprof.board.providers.virtual.modules import BOOT_MODULES, KernelModules, Module
from devprof.board.providers.virtual.packages import Archive
from devprof.errors import InputError
from devprof.target.schema import VirtualSettings

_PACKAGES = (
    "busybox dropbear-bin libc6 libcrypt1 libtomcrypt1 libtommath1 libgmp10 zlib1g libstdc++6 libgcc-s1 libgomp1"
)
_LEFT_OUT = re.compile(r"usr/share|.*/gconv|etc")
# A board with more packages keeps their data and settings.
_DOCUMENTATION = re.compile(r"usr/share/(doc|man|info|locale|lintian)/")
# BusyBox and its libraries.
_NEEDED_TO_BOOT = re.compile(r"busybox|ld-|lib(c|m|resolv)[.-]")
# What the console shows when the board waits for its own files and the time, and when its SSH server listens.
WAITING, READY = "devprof: waiting", "devprof: ready"
WORK_ROOT, OWN_FOLDER = "var/tmp", "run/own"

# The board formats its own disk and moves onto it, so the host needs neither root nor a tool for file systems.
# Any failure ends the script, and with it the kernel, which the host sees at once.
_MOVE_TO_DISK = """#!{busybox} sh
set -e
{busybox} mkdir -p /dev /sys /disk
{busybox} mount -t devtmpfs dev /dev
exec </dev/console >/dev/console 2>&1
{busybox} mount -t sysfs sys /sys
load() {{
  name=$1
  shift
  if said=$({busybox} insmod /modules/$name.ko "$@" 2>&1); then
    said=$({busybox} dmesg | {busybox} grep -o "$name: unknown parameter '.*'") || return 0
  fi
  echo "module $name failed:" "$said"
  exit 1
}}
{load_modules}
for disk in /sys/block/vd*; do
  read -r role <$disk/serial || :
  export "${{role}}_disk=/dev/${{disk##*/}}"
done
{busybox} mke2fs -b 4096 -i {bytes_per_inode} -m 0 $root_disk >/dev/null
{busybox} mount -t ext4 -o noatime $root_disk /disk
cd /disk
{busybox} cpio -i <$system_disk 2>/dev/null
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
chmod 700 /root
chmod 1777 /var/tmp
echo /{work_root} >/etc/devprof-root
hostname board
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
# The SSH server and the C library run from RAM. When a job fills the memory, the kernel would otherwise drop and read
# their pages for minutes before it kills the job, and the board would fall silent.
mount -t tmpfs run /run
cp $(which dropbear) $(LD_TRACE_LOADED_OBJECTS=1 dropbear | awk '/=>/ {{ print $3 }}') /run
mount --bind /run/libc.so.6 /lib/*/libc.so.6
echo "::respawn:/bin/getty -L 115200 {console} vt100" >/etc/inittab
mkdir -m 700 /{own}
touch /etc/shadow
chmod 600 /etc/shadow
grep CmaTotal /proc/meminfo
sync
# Many boards may go on from here, so nothing above may make a secret, read boot_id, or start a process that stays.
# After a reboot the board's own disk is filled already.
set -e
if ! {busybox} cpio -i <$own_disk 2>/dev/null || [ ! -e /{own}/password ]; then
  echo {waiting}
  read -r now
  {busybox} cpio -i <$own_disk 2>/dev/null
fi
[ ! -e /{own}/seed ] || /{own}/reseed </{own}/seed
{{
  [ -z "$now" ] || date -s @$now >/dev/null
  hash=$({busybox} mkpasswd -m md5 </{own}/password)
  echo "root:$hash:19000:0:99999:7:::" >/etc/shadow
}} &
LD_LIBRARY_PATH=/run /run/dropbear -R -W 262144
[ -z "$swap_disk" ] || {{ mkswap $swap_disk >/dev/null; swapon $swap_disk; }}
wait $!
echo {ready}
rm -r /{own}
exec {busybox} init
"""


class Image(NamedTuple):
    """What QEMU boots: a kernel, the archive that it starts from, and the one that it unpacks on its disk.

    The file `arguments` adds to the kernel's command line. `identity` holds a line that differs whenever the rest do.
    """

    kernel: Path
    boot: Path
    system: Path
    arguments: Path
    identity: Path


def _contents(path: Path) -> bytes:
    if path.is_symlink():
        return os.fsencode(path.readlink())
    if path.is_file():
        return path.read_bytes()
    return b""


def _tree(root: Path, left_out: re.Pattern[str]) -> Iterator[Member]:
    for path in sorted(root.rglob("*")):
        name = str(path.relative_to(root))
        if not left_out.match(name):
            yield Member(name, path.lstat().st_mode, _contents(path))
    if not (root / "lib").exists():
        yield Member("lib", LINK, b"usr/lib")
    yield Member("etc", FOLDER)


def _busybox(root: Path) -> str:
    return "/bin/busybox" if (root / "bin/busybox").exists() else "/usr/bin/busybox"


def _load_command(module: Module, busybox: str) -> str:
    if module.required:
        return shlex.join(["load", module.name, *module.parameters])
    return f"{busybox} insmod /modules/{module.name}.ko || :"


def _boot_files(root: Path, modules: list[Module], settings: VirtualSettings) -> Iterator[Member]:
    """Yields only the files that it takes to reach the disk, since a small board holds them in RAM twice over."""
    for member in _tree(root, _LEFT_OUT):
        if not stat.S_ISREG(member.mode) or _NEEDED_TO_BOOT.match(posixpath.basename(member.name)):
            yield member
    yield Member("modules", FOLDER)
    for module in modules:
        yield Member(f"modules/{module.name}.ko", PLAIN, module.data)
    busybox = _busybox(root)
    commands = "\n".join(_load_command(module, busybox) for module in modules)
    bytes_per_inode = (128 if settings.packages else 512) * KIB  # each inode takes time to format
    script = _MOVE_TO_DISK.format(busybox=busybox, load_modules=commands, bytes_per_inode=bytes_per_inode)
    yield Member("init", PROGRAM, script.encode())


def _links(root: Path, scripts: Path) -> Iterator[Member]:
    """Yields the links that the packages' own scripts would make, and the one that many scripts start with."""
    links = alternative_links(decode_output(path.read_bytes()) for path in scripts.glob("*/postinst"))
    for link, target in sorted(({"/usr/bin/env": _busybox(root)} | links).items()):
        place = root / link[1:]
        if place.parent.is_dir() and not os.path.lexists(place) and not _DOCUMENTATION.match(link[1:]):
            yield Member(link[1:], LINK, os.fsencode(target))


def _system_files(root: Path, scripts: Path, settings: VirtualSettings) -> Iterator[Member]:
    yield from _tree(root, _DOCUMENTATION if settings.packages else _LEFT_OUT)
    if settings.packages:
        yield from _links(root, scripts)
    yield Member("etc/passwd", PLAIN, b"root:x:0:0:root:/root:/bin/sh\n")
    yield Member("etc/group", PLAIN, b"root:x:0:\n")
    names = {"waiting": WAITING, "ready": READY, "work_root": WORK_ROOT, "own": OWN_FOLDER}
    yield Member("etc/start", PLAIN, _START.format(busybox=_busybox(root), console=settings.console, **names).encode())


def _digest(contents: Iterable[bytes]) -> str:
    """Returns a short hash that tells images apart by all that is in them, devprof's own scripts too."""
    digest = hashlib.sha256()
    for data in contents:
        digest.update(data)
    return f"files {digest.hexdigest()[:8]}"


def _make(image: Image, settings: VirtualSettings, scratch: Path) -> None:
    root, kernel_tree, scripts = scratch / "root", scratch / "kernel", scratch / "scripts"
    archive = Archive(settings.debian_arch, scratch / "apt", settings.release)
    more = archive.with_dependencies(settings.packages) if settings.packages else []
    kernel = archive.kernel_behind(settings.kernel_package)
    kernel_version = archive.unpack_kernel(kernel, kernel_tree, cache_dir() / "boards/kernels")
    if (kernel_image := next(kernel_tree.rglob("vmlinuz*"), None)) is None:
        raise InputError(
            f"The package {kernel} holds no kernel image.", "Choose another `kernel_package`, or a stable `release`."
        )
    modules = KernelModules(kernel_tree, settings)
    versions = archive.unpack(_PACKAGES.split(), root)
    files = {
        image.kernel: kernel_image.read_bytes(),
        image.boot: cpio(_boot_files(root, modules.to_load(), settings)),
        image.arguments: " ".join(modules.kernel_arguments()).encode(),
    }
    if more:
        archive.unpack(more, root, scripts)
        compile_python(root)
    files[image.system] = cpio(_system_files(root, scripts, settings))
    parts = [f"linux {kernel_version}", *(f"{name} {versions[name]}" for name in ("libc6", "libstdc++6"))]
    write_atomically(image.identity, ", ".join([*parts, _digest(files.values())]).encode())
    for path, data in files.items():
        write_atomically(path, data)


def _folder(settings: VirtualSettings) -> Path:
    wanted = (settings.kernel_package, settings.console, settings.modules, sorted(settings.packages))
    key = cache_key(wanted, _PACKAGES, BOOT_MODULES, _MOVE_TO_DISK, _START)
    return cache_dir() / "boards" / f"{settings.debian_arch}-{board_release(settings.release)}-{key}"


def ensure_image(settings: VirtualSettings, task: Task) -> Image:
    """The image from the cache, where it is made first if need be. Once made, it never follows Debian or the host."""
    folder = _folder(settings)
    image = Image(*(folder / name for name in ("kernel", "boot.cpio", "system.cpio", "arguments", "identity")))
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
