"""Old, small and odd systems, each on a virtual board. docs/systems.md lists them."""

import io
import os
import shutil
import subprocess
import tarfile

import pytest
from support import systems
from support.boards import virtual_board
from support.cli import codes, measure, one
from support.generated import boards as generated
from support.programs import KIB, PRELUDE

from devprof.formats import elf

pytestmark = [pytest.mark.matrix, pytest.mark.board]

THREADS = 64
RUNTIME = ("libstdc++6", "libgcc-s1", "libgomp1")
COMPILERS = {
    "amd64": "gcc",
    "arm64": "aarch64-linux-gnu-gcc",
    "armhf": systems.ARM_GCC,
    "armel": "arm-linux-gnueabi-gcc",
}
# Before Linux 6.2 a thread adds to its process's RSS only after 64 page faults, or as it ends.
IDLE_THREADS = (
    PRELUDE
    + """
static void *work(void *unused) { char room[200 << 10]; memset(room, 1, sizeof room); pause(); return unused; }
int main(void) {
  pthread_t thread;
  if (PROCESSES > 1) fork();
  for (int i = 0; i < 100; i++) pthread_create(&thread, NULL, work, NULL);
  sleep(2);
}"""
)


def booted(tmp_path_factory, kind, **settings):
    """Returns a context in which a board of this kind is up, with other keys in its [virtual] section."""
    keys = "".join(f'{key} = "{value}"\n' for key, value in settings.items())
    return virtual_board(tmp_path_factory.mktemp("system"), kind, settings=f"[virtual]\n{keys}")


def unpack_on(board, folder, files):
    """Puts files and folders of this machine into a folder of the board's. `files` are by their names there."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, path in files.items():
            archive.add(path, name, filter=lambda member: None if member.name.endswith((".a", "gconv")) else member)
    with board.shell() as shell:
        shell.put("/var/tmp/files.tar", packed.getvalue())
        said = shell.query(f"mkdir -p {folder} && tar -C {folder} -xf /var/tmp/files.tar && rm /var/tmp/files.tar")
    assert not said.strip()


def login_to(board, folder, keys=""):
    """Returns a target that knows nothing of the board but its address."""
    target = folder / "login.toml"
    url = f"ssh://root@127.0.0.1:{board.running.port}"
    target.write_text(f'url = "{url}"\nconnect_timeout = 60\n{keys}[ssh]\nhost_key = "ignore"\nuse_config = false\n')
    return target


def build_for_debian(folder, architecture, release):
    root = systems.debian_sysroot(architecture, release)
    return systems.build(folder / "program", *systems.against_sysroot(COMPILERS[architecture], root))


def check_program(board, program, *, target=None, launcher="", has_ledger=True):
    """Holds devprof's figures for the program of known memory against a run without devprof. Returns the result."""
    unpack_on(board, "/var/tmp/alone", {".": program.parent})
    # All of smaps would be too long a reply.
    figures = "grep -E '^(Rss|RssFile|RssShmem|AnonPages|VmPTE|KernelStack|SUnreclaim):' said"
    run = f"{launcher} ./{program.name} {THREADS} >said"
    alone = board.sh(f"cd /var/tmp/alone && sync && {run}; {figures}; rm -r /var/tmp/alone")
    result = systems.measure_heap(program, "-t", target or board.target, "--", THREADS, env=board.env)
    systems.check_memory(result, alone)
    if has_ledger:
        rows, page = systems.ledger_rows(result), result["board"]["page_bytes"]
        # Each thread also touches the page of its descriptor, and its array may straddle another.
        assert 0 <= rows["stacks"] - systems.STACK_BYTES <= THREADS * 3 * page + 128 * KIB, rows
        assert abs(rows["unexplained"]) < 256 * KIB, rows
    return result


def check_example(board, target=None):
    result = measure("--example", "-t", target or board.target, env=board.env)
    assert (result["status"], result["run"]["output_check"]) == ("ok", "passed"), result["findings"]
    assert result["buffers"] and all(
        buffer["measured_bytes"] == buffer["estimated_bytes"] for buffer in result["buffers"]
    )
    return result


def change_system(board, architecture, release):
    """Gives the board the shell and the libraries of another architecture, beside its own."""
    root = systems.debian_sysroot(architecture, release, "busybox", *RUNTIME)
    libraries = [*root.glob("lib/arm-*"), *root.glob("usr/lib/arm-*"), *root.glob("lib/ld-*")]
    files = {str(path.relative_to(root)): path for path in libraries}
    unpack_on(board, "/", files | {"opt/busybox": next(root.glob("**/bin/busybox"))})
    assert not board.sh("ln -sf /opt/busybox /bin/sh").strip()


class TestLinux510WithGlibc231:
    @pytest.fixture(scope="class")
    @classmethod
    def board(cls, tmp_path_factory):
        with booted(tmp_path_factory, "aarch64-neon", release="bullseye", kernel_package="linux-image-arm64") as board:
            yield board

    def test_a_program_of_its_own(self, board, tmp_path):
        result = check_program(board, build_for_debian(tmp_path, "arm64", "bullseye"))
        assert result["board"]["kernel"].startswith("5.10.") and result["board"]["libc"] == "glibc 2.31"
        assert result["build"]["runtime"] == "board"

    def test_a_program_that_carries_a_newer_glibc_can_start_the_boards_own(self, board, tmp_path):
        program = systems.build(tmp_path / "program", COMPILERS["arm64"])
        result = systems.measure_heap(program, "-t", board.target, "--", 4, "ls /")
        assert result["build"]["runtime"] == "carried" and "hooks-not-loaded" not in codes(result)
        assert all(process["peak_heap_bytes"] for process in result["processes"]) and len(result["processes"]) > 1

    def test_the_example(self, board):
        check_example(board)


class TestA32BitSystemOnA64BitKernel:
    @pytest.fixture(scope="class")
    @classmethod
    def board(cls, tmp_path_factory):
        with booted(tmp_path_factory, "aarch64-neon", release="bullseye", kernel_package="linux-image-arm64") as board:
            change_system(board, "armhf", "bullseye")
            yield board

    def test_a_program(self, board, tmp_path, tmp_path_factory):
        target = login_to(board, tmp_path_factory.mktemp("login"))
        result = check_program(board, build_for_debian(tmp_path, "armhf", "bullseye"), target=target)
        assert result["board"]["abi"] == "armhf" and result["board"]["kernel"].endswith("arm64")

    def test_the_example(self, board, tmp_path):
        check_example(board, login_to(board, tmp_path))


class TestPagesOf16KiB:
    @pytest.fixture(scope="class")
    @classmethod
    def board(cls, tmp_path_factory):
        settings = {"release": "trixie", "kernel_package": "linux-image-arm64-16k", "cpu": "cortex-a76"}
        with booted(tmp_path_factory, "aarch64-neon", **settings) as board:
            yield board

    def test_a_program(self, board, tmp_path):
        result = check_program(board, systems.build(tmp_path / "program", COMPILERS["arm64"]))
        assert (result["board"]["page_bytes"], result["board"]["libc"]) == (16 * KIB, "glibc 2.41")

    def test_the_example(self, board):
        check_example(board)


class TestAKernelThatLacksFilesInProc:
    @pytest.fixture(scope="class", params=[generated.WITHOUT_SMAPS, generated.OLD_PROC], ids=lambda kind: kind.name)
    @classmethod
    def board(cls, request, tmp_path_factory):
        with generated._booted(request.param, tmp_path_factory.mktemp("hidden")) as board:
            assert board.sh("ls /proc/self/ | grep -c smaps_rollup").strip() == "0"
            yield board

    def test_a_program(self, board, tmp_path):
        has_smaps = "smaps" in board.sh("ls /proc/self/").split()
        check_program(board, systems.build(tmp_path / "program", COMPILERS["arm64"]), has_ledger=has_smaps)

    def test_the_example(self, board):
        check_example(board)

    @pytest.mark.parametrize(("processes", "flags"), [(1, []), (1, ["-static"]), (2, [])])
    def test_pages_that_threads_have_not_yet_added_to_the_kernels_count(self, board, compile_c, processes, flags):
        program = compile_c(IDLE_THREADS, f"-DPROCESSES={processes}", *flags, compiler=COMPILERS["arm64"])
        job = measure(program, "-t", board.target, env=board.env)["job"]
        held = processes * 100 * 200 * KIB
        assert 1 < job["anonymous_bytes"] / held < 1.15
        assert 1 < job["total_bytes"] / held < 1.4

    def test_those_pages_count_in_a_service_whose_threads_never_end(self, board, compile_c):
        program = compile_c(IDLE_THREADS.replace("sleep(2)", "pause()"), "-DPROCESSES=1", compiler=COMPILERS["arm64"])
        job = measure(program, "-t", board.target, "--duration", 3, env=board.env)["job"]
        assert 1 < job["total_bytes"] / (100 * 200 * KIB) < 1.4, job


class TestCarriedCLibraries:
    @pytest.fixture(scope="class")
    @classmethod
    def board(cls, tmp_path_factory):
        with booted(tmp_path_factory, generated.X86_64.target, cpu="Haswell") as board:
            yield board

    def check_carried(self, board, program, libraries, tmp_path_factory):
        """Measures a program with its loader and libraries beside it. They are in the folder `libraries`."""
        needs = elf.needs_of(program)
        loader = os.path.basename(needs.loader)
        for name in (loader, *needs.libraries):
            shutil.copy(libraries / name, program.parent)
        target = login_to(board, tmp_path_factory.mktemp("login"), 'runtime = "carried"\n')
        result = check_program(board, program, target=target, launcher=f"./{loader} --library-path .")
        assert "runtime-carried" in codes(result) and "libdl.so.2" not in needs.libraries

    @pytest.mark.parametrize("release", ["2.17", "2.28", "2.34", "2.39"])
    def test_glibc_from_conda_forge(self, board, tmp_path, tmp_path_factory, release):
        root = systems.glibc_sysroot(release)
        program = systems.build(tmp_path / "program", *systems.against_sysroot("gcc", root))
        self.check_carried(board, program, root / "lib64", tmp_path_factory)

    def test_the_glibc_of_debian_14(self, board, tmp_path, tmp_path_factory):
        libraries = systems.debian_sysroot("amd64", "forky") / "usr/lib/x86_64-linux-gnu"
        self.check_carried(board, systems.build(tmp_path / "program", "gcc"), libraries, tmp_path_factory)

    def test_musl(self, board, tmp_path):
        program = systems.build(tmp_path / "program", "musl-gcc")
        shutil.copy(elf.needs_of(program).loader, tmp_path / "loader")
        assert check_program(board, program, launcher="./loader")["build"]["runtime"] == "carried"


class TestSmallArmSystems:
    @pytest.fixture
    def board(self, tmp_path_factory):
        with booted(tmp_path_factory, "armv7-neon") as board:
            yield board

    def test_uclibc_ng(self, board, tmp_path, tmp_path_factory):
        root = systems.uclibc_sysroot()
        linking = "-Wl,--dynamic-linker=/lib/ld-uClibc.so.0,--hash-style=sysv"
        program = systems.build(tmp_path / "program", *systems.against_uclibc(root), linking)
        beside = shutil.copytree(root / "lib", tmp_path_factory.mktemp("beside"), dirs_exist_ok=True)
        refused = measure(shutil.copy(program, beside), "-t", board.target, code=2)
        assert "uClibc cannot be carried" in refused["error"]["message"]
        unpack_on(board, "/lib", {path.name: path for path in (root / "lib").iterdir()})
        check_program(board, program)
        # The board code compiles against its headers too, and still suits a child of glibc's.
        compiler = " ".join(systems.against_uclibc(root))
        target = login_to(board, tmp_path_factory.mktemp("login"), f'[toolchain]\ncc = "{compiler}"\n')
        systems.measure_heap(program, "-t", target, "--", 4, "true", env=board.env)

    def test_soft_float(self, board, tmp_path, tmp_path_factory):
        program = systems.build(tmp_path / "program", COMPILERS["armel"])
        assert systems.measure_heap(program, "-t", board.target, "--", 4, "true")["build"]["runtime"] == "carried"
        change_system(board, "armel", "bookworm")
        target = login_to(board, tmp_path_factory.mktemp("login"))
        result = check_program(board, program, target=target)
        assert (result["board"]["abi"], result["build"]["runtime"]) == ("armel", "board")
        check_example(board, target)


@pytest.mark.parametrize("release", ["2.12", "2.17", "2.28"])
def test_a_toolchain_with_old_headers_builds_all_the_board_code(tmp_path, here, release):
    root = systems.glibc_sysroot(release)
    compiler = [*systems.against_sysroot("gcc", root), "-Werror"]
    with open(here, "a") as file:
        file.write(f'[toolchain]\ncc = "{" ".join(compiler)}"\n')
    systems.measure_heap(systems.build(tmp_path / "program", "gcc"), "-t", here, "--", 4)
    assert one("build", "--example", "-t", here)["status"] == "ok"
    runner = systems.SOURCE.parents[2] / "firmware_hooks/runner"
    subprocess.run([*compiler, "-D_GNU_SOURCE", "-fsyntax-only", *runner.rglob("*.c")], check=True)
