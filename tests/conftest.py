import os
import subprocess
from pathlib import Path

import platformdirs
import pytest
from hypothesis import HealthCheck, settings
from support.boards import virtual_board
from support.drivers import board_with_drivers
from support.generated.boards import ARMV7_DRIVERS

settings.register_profile(
    "quick", max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile(
    "long", settings.get_profile("quick"), max_examples=int(os.environ.get("FUZZ_EXAMPLES", "20000")), derandomize=False
)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def own_folders(tmp_path_factory):
    """Workers share one cache, as two users' processes would, and nothing else."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if os.environ.get("PYTEST_XDIST_WORKER") else base
    with pytest.MonkeyPatch.context() as patch:
        # The engines' libraries are downloaded as the user's pip would.
        if (pip_settings := platformdirs.user_config_path("pip") / "pip.conf").exists():
            patch.setenv("PIP_CONFIG_FILE", os.environ.get("PIP_CONFIG_FILE", str(pip_settings)))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        patch.setenv("XDG_CACHE_HOME", os.environ.get("TEST_CACHE", str(shared / "cache")))
        for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp(name.lower())))
        for name in ("DEVPROF_PASSWORD", "DEVPROF_DEBUG", "SSH_AUTH_SOCK"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture
def here(tmp_path):
    """This machine, with a work folder and a lock of its own."""
    path = tmp_path / "here.toml"
    path.write_text(f'extends = "x86-avx"\nwork_root = "{tmp_path}/root"\n')
    return str(path)


@pytest.fixture(scope="session")
def arm_board(tmp_path_factory, own_folders):
    with virtual_board(tmp_path_factory.mktemp("arm"), "armv7-neon") as board:
        yield board


@pytest.fixture(scope="session")
def driver_board(tmp_path_factory, own_folders):
    """An ARMv7 board with V4L2 and DRM drivers and 128 MiB of CMA. See `DriverBoard`."""
    with board_with_drivers(ARMV7_DRIVERS, tmp_path_factory.mktemp("drivers")) as board:
        yield board


@pytest.fixture
def compile_c(tmp_path):
    def compile_source(source, *flags, compiler="gcc", name="program"):
        path = tmp_path / f"{name}.{'cpp' if compiler.endswith('++') else 'c'}"
        path.write_text(source)
        include = Path(__file__).parent.parent / "firmware_hooks/include"
        subprocess.run(
            [compiler, "-g", "-O1", "-fno-builtin", f"-I{include}", path, "-o", tmp_path / name, "-pthread", *flags],
            check=True,
        )
        return tmp_path / name

    return compile_source
