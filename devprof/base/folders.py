"""devprof's own folders on the host, and names for what it caches there."""

import hashlib
import shlex
import sys
from pathlib import Path

import platformdirs

_PACKAGE = Path(__file__).resolve().parent.parent


def shipped(name: str) -> Path:
    """Returns the folder `targets` or `firmware_hooks`, inside an installed package or beside it in a checkout."""
    installed = _PACKAGE / "data" / name
    return installed if installed.is_dir() else _PACKAGE.parent / name


def install_command(extra: str) -> str:
    """Returns the command that adds one of devprof's extras to the environment that it runs in, from any folder."""
    pip = [sys.executable, "-m", "pip", "install"]
    if (_PACKAGE.parent / "pyproject.toml").is_file():
        return shlex.join([*pip, "-e", f"{_PACKAGE.parent}[{extra}]"])
    return shlex.join([*pip, f"/path/to/the/clone[{extra}]"])


def cache_dir() -> Path:
    return platformdirs.user_cache_path("devprof")


def state_dir() -> Path:
    return platformdirs.user_state_path("devprof")


def config_dir() -> Path:
    return platformdirs.user_config_path("devprof")


def cache_key(*parts: object) -> str:
    """A short name for a cache entry that depends on `parts`."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
