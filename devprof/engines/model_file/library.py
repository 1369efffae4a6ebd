"""An engine's library for a target: the user's own build, or the one in the official wheel."""

import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

from devprof.base.files import file_sha256, writing
from devprof.base.folders import cache_dir
from devprof.base.locks import locked
from devprof.base.progress import Task
from devprof.base.tools import check_disk_space, run_tool
from devprof.engines.model_file.engine import ModelEngine, Wheel
from devprof.errors import BuildError, InputError
from devprof.target.arch import Isa, abi_of_file

# Only the library is taken from a wheel, so any one Python's will do. The hashes are of this one's.
_PYTHON = "3.11"
_DOWNLOAD_SECONDS = 1800


def _download(engine: ModelEngine, wheel: Wheel, folder: Path) -> Path:
    """Downloads a wheel into a folder, checks its SHA-256, and returns its path.

    pip knows the user's mirror, proxy and certificates. It runs nothing from a wheel.
    """
    wanted = f"{engine.package}=={engine.version}"
    command = [sys.executable, "-m", "pip", "download", "--no-input", "--disable-pip-version-check", "--no-deps"]
    command += ["--only-binary", ":all:", "--platform", wheel.platform, "--python-version", _PYTHON]
    done = run_tool([*command, "--dest", folder, wanted], seconds=_DOWNLOAD_SECONDS)
    check_disk_space(done, folder)
    downloaded = next(folder.glob("*.whl"), None)
    offline = f"Give your own {engine.library} with --engine-library."
    if done.returncode or downloaded is None:
        output = done.stdout.strip().rpartition("\n")[2]
        raise BuildError(f"Cannot download {wanted}: {output}", f"Check that pip can reach its index. Or: {offline}")
    if file_sha256(downloaded) != wheel.sha256:
        raise BuildError(
            f"{downloaded.name} does not have the SHA-256 that devprof expects, so it is not used.",
            f"Check pip's index. Or: {offline}",
        )
    return downloaded


def _upstream_library(engine: ModelEngine, isa: Isa, task: Task) -> Path:
    wheel = engine.wheels.get(isa.machine)
    if wheel is None:
        raise InputError(
            f"{engine.title} has no official library for {isa.triplet}.",
            f"Build {engine.library} for the board, and give it with --engine-library.",
        )
    path = cache_dir() / "engines" / wheel.sha256[:16] / engine.library
    with locked(path.with_name("lock")):
        if path.exists():
            return path
        task.note(f"Downloading {engine.package} {engine.version} for {isa.machine} with pip, for {engine.library}.")
        task.stage("build", f"downloading {engine.title}")
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            draft = Path(scratch, engine.library)
            archive = zipfile.ZipFile(_download(engine, wheel, Path(scratch)))
            with archive, archive.open(wheel.member) as member, writing(draft) as copy:
                shutil.copyfileobj(member, copy)
            draft.replace(path)
    return path


def _checked(engine: ModelEngine, path: Path, isa: Isa) -> Path:
    """Returns the user's library if it is built for the target. The runner checks its interface."""
    hint = f"Give {engine.library}, built for {isa.triplet}."
    if not path.is_file():
        raise InputError(f"The engine's library {path} is not a file.", hint)
    abi = abi_of_file(path)
    if abi is None:
        raise InputError(f"{path} is not a shared library.", hint)
    if abi.isa != isa:
        raise InputError(f"{path} is built for {abi.name}, but the target runs {isa.machine}.", hint)
    return path


def library_for(engine: ModelEngine, own: Path | None, isa: Isa, task: Task) -> Path:
    """Returns the path of the engine's library: the user's `own`, or the official one, which is cached."""
    if own:
        return _checked(engine, own, isa)
    return _upstream_library(engine, isa, task)
