import ctypes
import shutil
import subprocess
from pathlib import Path

import pytest

from devprof.build import firmware


@pytest.fixture(scope="session")
def agent_library(tmp_path_factory):
    root, output = firmware.source_folder(), tmp_path_factory.mktemp("agent") / "agent.so"
    sources = [*root.glob("agent/*.c"), *root.glob("common/*.c"), Path(__file__).with_name("agent_harness.c")]
    wanted = [path for path in sources if path.stem not in ("main", "freestanding", "resident", "sys")]
    flags = ["-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{root}"]
    subprocess.run(["gcc", *flags, *wanted, "-o", output], check=True)
    return output


@pytest.fixture
def agent(agent_library, tmp_path):
    """A copy of the library with fresh static variables, for which `tmp_path` is /proc, and has /sys."""
    library = ctypes.CDLL(shutil.copy(agent_library, tmp_path))
    library.start_monitor(bytes(tmp_path))
    return library
