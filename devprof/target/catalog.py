"""Finds targets by name, file or URL, and follows what they extend."""

import os
import re
from pathlib import Path
from typing import Any

import msgspec
import tomli_w

from devprof.base import strict
from devprof.base.files import write_atomically
from devprof.base.folders import config_dir, shipped
from devprof.base.units import KIB, MIB, parse_size
from devprof.errors import InputError
from devprof.target.address import parse_address
from devprof.target.arch import host_arch
from devprof.target.schema import Target, VirtualSettings

_PATH_KEYS = (("toolchain", "sysroot"), ("toolchain", "sdk_env"), ("ssh", "identity_file"))
_COMMAND_KEYS = (("toolchain", "prefix"), ("toolchain", "cc"), ("toolchain", "cxx"))
# Each of these chooses the compilers, so a toolchain has at most one.
_COMPILER_KEYS = ("prefix", "cxx", "sdk_env")
# A real board does not inherit the virtual one's size or labels.
_VIRTUAL_KEYS = ("virtual", "cores", "cpu_features", "memory", "available_memory", "cma", "swap", "tags", "description")
_REQUIRED_VIRTUAL_KEYS = ("debian_arch", "kernel_package", "machine", "cpu", "console")
_MODULE = re.compile(r'[A-Za-z0-9][A-Za-z0-9_-]*( ([ !#-~]|"[ !#-~]*")*)?')
_PACKAGE = re.compile(r"[a-z0-9][a-z0-9+.-]+")
_MOST_ANCESTORS = 32
# What `printable` would rewrite on its way to a terminal, in a form that TOML does not read back.
_UNSAFE_TO_SHOW = re.compile("[\x80-\x9f]|<(?=LAVA_)")


class _TargetFile(Target, frozen=True, kw_only=True):
    """One file's own keys, before what it extends is merged in."""

    extends: str | None = None


def _files(*folders: Path) -> dict[str, Path]:
    return {path.stem: path for folder in folders for path in sorted(folder.glob("*.toml"))}


def _built_in() -> dict[str, Path]:
    return _files(shipped("targets"))


def _named() -> dict[str, Path]:
    return _built_in() | _files(config_dir() / "targets")


def _locate(spec: str, folder: Path, child: Path | None = None) -> Path:
    """The file that a name or a path stands for. `child` is the file that extends it."""
    if spec.lower().endswith(".toml") or "/" in spec:
        return folder / os.path.expanduser(spec)
    named = _named()
    if child and named.get(spec) == child:  # a user's file may extend the built-in target that it hides
        named |= _built_in()
    if spec not in named:
        origin = f"{child} extends {spec!r}, but there is" if child else "There is"
        raise InputError(f"{origin} no target named {spec!r}.", strict.suggest(spec, named))
    return named[spec]


def _anchor_paths(table: dict[str, Any], folder: Path) -> None:
    """Makes the paths in a file relative to that file."""
    for section, key in _PATH_KEYS + _COMMAND_KEYS:
        value = table.get(section, {}).get(key) or ""
        is_path = (section, key) in _PATH_KEYS or value.startswith(("./", "../", "~"))
        if value and is_path:
            table[section][key] = os.path.join(folder, os.path.expanduser(value))


def _check_memory(key: str, value: str | int | None) -> None:
    if value is not None and parse_size(value) < MIB:
        raise InputError(f"{key} is {value!r}, which is under 1 MiB.", 'Give a unit, as in "512MiB".')


def _check_virtual(settings: VirtualSettings) -> None:
    for entry in settings.modules:
        if not _MODULE.fullmatch(entry):
            raise InputError(
                f"modules has {entry!r}, which is not a module's name and parameters.",
                'Use one line of ASCII for each, with its double quotes in pairs. An example: "vivid n_devs=2"',
            )
    for name in settings.packages:
        if not _PACKAGE.fullmatch(name):
            raise InputError(f"packages has {name!r}, which is not a package's name.", 'An example: "python3-numpy"')


def _check_values(file: Target) -> None:
    if file.virtual:
        _check_virtual(file.virtual)
    if file.url is not None:
        parse_address(file.url)
    _check_memory("memory", file.memory)
    _check_memory("available_memory", file.available_memory)
    if file.cma_bytes:
        _check_memory("cma", file.cma)
    if file.page_bytes not in (4 * KIB, 16 * KIB, 64 * KIB):
        raise InputError(f"page_size is {file.page_size!r}, which no kernel has.", 'Give "4KiB", "16KiB" or "64KiB".')
    if file.swap_bytes:
        _check_memory("swap", file.swap)
    if file.work_root is not None and not file.work_root.startswith("/"):
        raise InputError("work_root must be an absolute path on the board.", 'An example: "/var/tmp"')
    chosen = [key for key in _COMPILER_KEYS if getattr(file.toolchain, key) is not None]
    if len(chosen) > 1:
        raise InputError(f"the toolchain has both {' and '.join(chosen)}.", "Keep one of them.")


def _read_own(path: Path) -> dict[str, Any]:
    """Returns one file's table, checked, with absolute paths."""
    table = strict.read_toml(path, "target file")
    if "password" in table:
        raise InputError(f"{path}: a target file must not hold a password.", "Name a variable with password_env.")
    file = strict.convert(table, _TargetFile, str(path))
    try:
        _check_values(file)
    except InputError as error:
        raise InputError(f"{path}: {error.message}", error.hint) from error
    _anchor_paths(table, path.resolve().parent)
    return table


def _is_virtual(table: dict[str, Any]) -> bool:
    return Target(url=table.get("url")).capabilities.emulation == "system"


def _inherited(parent: dict[str, Any], child: dict[str, Any]) -> dict[str, Any]:
    """The parent's keys, but for those that no longer hold beside the child's."""
    dropped = ["name"]
    if _is_virtual(parent) and "url" in child and not _is_virtual(child):
        dropped += _VIRTUAL_KEYS
    if "arch" in child or "cpu" in child.get("virtual", {}):
        dropped.append("cpu_features")
    if "memory" in child:
        dropped.append("available_memory")
        if parse_size(parent.get("cma", 0)) >= parse_size(child["memory"]):
            dropped.append("cma")
    kept = {key: value for key, value in parent.items() if key not in dropped}
    if child.get("toolchain", {}).keys() & _COMPILER_KEYS:
        kept["toolchain"] = {"flags": parent.get("toolchain", {}).get("flags", [])}
    return kept


def _read(path: Path, children: tuple[Path, ...] = ()) -> dict[str, Any]:
    """Returns a file's table with all that it extends merged in. `children` are the files that led to it."""
    if path.resolve() in children or len(children) > _MOST_ANCESTORS:
        raise InputError(f"{path} extends itself, directly or through others.", "Correct its `extends` key.")
    table = _read_own(path)
    extends = table.pop("extends", None)
    if extends is None:
        return table
    parent = _read(_locate(extends, path.parent, path), (*children, path.resolve()))
    merged = _inherited(parent, table)
    for key, value in table.items():
        if isinstance(value, dict):
            merged[key] = merged.get(key, {}) | value
        else:
            merged[key] = value
    return merged


def _lacks_emulator(target: Target) -> bool:
    emulation = target.capabilities.emulation
    if emulation == "system":
        return target.arch is None or not all(getattr(target.virtual, key, None) for key in _REQUIRED_VIRTUAL_KEYS)
    return emulation == "user" and target.arch is None


def load_target(spec: str | Path | Target, folder: Path = Path()) -> Target:
    """Loads a target from its name, its TOML file (relative to `folder`) or its URL."""
    if isinstance(spec, Target):
        return spec
    if "://" in str(spec):
        parse_address(str(spec))
        return Target(name=str(spec), url=str(spec))
    path = _locate(str(spec), folder)
    target = strict.convert({"name": path.stem} | _read(path) | {"file": os.path.abspath(path)}, Target, str(path))
    if target.url is None and target.arch is None:
        raise InputError(f"{path} has neither url nor arch.", 'Add one, such as url = "ssh://root@board.local".')
    if _lacks_emulator(target):
        raise InputError(f"{path} does not say what to emulate.", 'Extend a built-in target: extends = "armv7-neon".')
    if target.memory_bytes and target.cma_bytes >= target.memory_bytes:
        raise InputError(f"{path}: cma is {target.cma!r}, which leaves none of the memory.", "Set a smaller `cma`.")
    if target.swap_bytes and target.capabilities.emulation != "system":
        raise InputError(f"{path} asks for swap, which only a virtual board can be given.", "Remove the `swap` key.")
    return target


def spec_of(target: Target) -> str:
    """Returns what `-t` takes for the target in any folder: its name if that leads to it, or else its file or URL."""
    names = [name for name, path in _named().items() if os.path.abspath(path) == target.file]
    return names[0] if names else target.origin


def default_target() -> Target:
    """Returns the target for this machine, with the best build that its CPU supports."""
    arch = host_arch()
    if arch.name.startswith("x86"):
        return load_target(arch.name)
    return Target(name="this-machine", url="local://", arch=arch.name)


def list_targets() -> dict[str, Target | InputError]:
    """Returns every named target, or what is wrong with its file."""
    found: dict[str, Target | InputError] = {}
    for name in sorted(_named()):
        try:
            found[name] = load_target(name)
        except InputError as error:
            found[name] = error
    return found


def to_toml(table: dict[str, Any]) -> str:
    """The text of a target file, without its empty sections."""
    filled = {key: value for key, value in table.items() if value != {}}
    text = tomli_w.dumps({"format": strict.FORMAT} | filled)
    return _UNSAFE_TO_SHOW.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def describe_target(target: Target) -> str:
    """The target as one TOML file that extends nothing."""
    return to_toml(msgspec.to_builtins(msgspec.structs.replace(target, file=None)))


def add_target(
    name: str, url: str, *, extends: str | None = None, tags: str | tuple[str, ...] = (), replace: bool = False
) -> Path:
    """Saves a target under a name, and returns its file."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name) or name.lower().endswith(".toml"):
        raise InputError(f"{name!r} cannot name a target.", "Use letters, digits, dots and dashes.")
    path = config_dir() / "targets" / f"{name}.toml"
    if name in _named() and not replace:
        raise InputError(f"There is already a target named {name}.", "Choose another name, or add --replace.")
    parse_address(url)
    table: dict[str, Any] = {}
    if extends:
        load_target(extends)
        table["extends"] = extends if extends in _named() else os.path.abspath(extends)
    table["url"] = url
    if tags:
        table["tags"] = [tags] if isinstance(tags, str) else tags
    write_atomically(path, to_toml(table).encode())
    return path
