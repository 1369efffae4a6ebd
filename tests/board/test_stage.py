"""How programs are staged on made-up boards. No program is real: what its ELF file would say is given."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from devprof.board import probe, stage
from devprof.board.stage import Stager, UserData
from devprof.build import firmware
from devprof.engines.interface import InstalledProgram, Program
from devprof.errors import BoardError, InputError
from devprof.formats import elf
from devprof.model import Build, Code
from devprof.target import Target
from devprof.target.arch import AARCH64, Abi

LOADER = "ld-linux-aarch64.so.1"
NEEDS = elf.Needs(Abi(AARCH64, "aarch64"), f"/lib/{LOADER}", {"libc.so.6": ()}, (), False, False, 65536)
WITH_OPENMP = NEEDS.with_libraries({"libgomp.so.1": ()})
HOOKS = "lib/devprof-hooks.so"


@pytest.fixture
def write(tmp_path):
    def write_file(name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"#!/bin/sh\n{name}")
        return tmp_path / name

    return write_file


@pytest.fixture
def staged_on(write, monkeypatch):
    """Stages `app`, which has the given needs or is a script. The toolchain has every library but libabsent.so."""

    def stage_app(
        needs=NEEDS,
        *,
        url="ssh://board",
        runtime="auto",
        folder="/work",
        lacks=(),
        has_files=(),
        page_bytes=4096,
        data=None,
        installed=False,
        **program,
    ):
        def hooks(toolchain, *, other_allocators):
            return write("hooks" + "-allocators" * other_allocators)

        monkeypatch.setattr(elf, "is_elf", lambda path: needs is not None and path.name == "app")
        monkeypatch.setattr(elf, "needs_of", lambda path: needs)
        monkeypatch.setattr(elf, "needed_by_library", lambda path: {})
        monkeypatch.setattr(firmware, "stripped", lambda *_: write("stripped/app"))
        monkeypatch.setattr(firmware, "preload_library", hooks)
        monkeypatch.setattr(probe, "installed_program", lambda session, name, others: (f"/usr/bin/{name}", needs))
        monkeypatch.setattr(stage, "find_tool", lambda name, package: name)

        agent = SimpleNamespace(
            select=has_files.__contains__,
            digests=lambda sizes: dict.fromkeys(sizes, (9, b"\xab")),
            lacks=lacks.__contains__,
            read=lambda path, limit: b"#!/bin/sh\n",
        )
        target = Target(url=url, runtime=runtime)
        session = SimpleNamespace(target=target, folder=folder, agent=agent, shell=SimpleNamespace(rate=None))
        libraries = SimpleNamespace(
            unmet_needs=lambda needs: {name: f"the board has no {name}" for name in needs.libraries if name in lacks},
            exists=lambda path: path not in lacks,
        )
        toolchain = SimpleNamespace(
            isa=AARCH64, library=lambda name: None if name == "libabsent.so" else write(f"sysroot/lib/{name}")
        )
        stager = Stager(session, libraries, SimpleNamespace(page_bytes=page_bytes), toolchain, data or UserData())
        if installed:
            return stager.stage(InstalledProgram("app"))
        return stager.stage(Program(write("app"), Build(sha256="", runtime="board"), **program))

    return stage_app


def test_a_program_its_files_and_the_hooks_each_have_their_place(staged_on, write):
    model, engine = write("net.tflite"), write("libengine.so")
    staged = staged_on(
        files={"model": model}, libraries={"libengine.so": engine}, arguments=("own",), data=UserData(["users"])
    )
    assert {place: file.path.name for place, file in staged.files.items()} == {
        "bin/app": "app",
        "run/model": "net.tflite",
        "lib/libengine.so": "libengine.so",
        HOOKS: "hooks",
    }
    assert (staged.command, staged.arguments) == (("/work/bin/app",), ("own", "users"))
    assert (staged.preload, staged.unhooked, staged.findings, staged.variables) == (f"/work/{HOOKS}", None, (), {})


def test_symbols_stay_on_the_host(staged_on, tmp_path):
    staged = staged_on(NEEDS._replace(has_symbols=True))
    assert (staged.files["bin/app"].path, staged.host_copies) == (tmp_path / "stripped/app", {"app": tmp_path / "app"})
    assert staged_on(NEEDS._replace(has_symbols=True), url="local://").files["bin/app"].path == tmp_path / "app"


def test_a_program_runs_in_place_only_on_this_machine(staged_on, tmp_path):
    here = staged_on(url="local://", runs_in_place=True, lacks=["libc.so.6"])
    assert (here.command, list(here.files)) == ((str(tmp_path / "app"),), [HOOKS])
    assert staged_on(runs_in_place=True).command == ("/work/bin/app",)


def test_a_program_for_smaller_pages_is_refused(staged_on):
    assert staged_on(NEEDS._replace(alignment=16384), page_bytes=16384).command
    with pytest.raises(InputError, match=r"linked for 4\.00 KiB pages; the board's are 16\.0 KiB"):
        staged_on(NEEDS._replace(alignment=4096), page_bytes=16384)


class TestLibrariesThatTheBoardLacks:
    def test_only_those_are_carried(self, staged_on):
        staged = staged_on(WITH_OPENMP, lacks=["libgomp.so.1"])
        assert set(staged.files) == {"bin/app", "lib/libgomp.so.1", HOOKS} and "libgomp.so.1" in staged.host_copies
        assert (staged.command, staged.variables) == (("/work/bin/app",), {"LD_LIBRARY_PATH": "/work/lib"})
        assert (staged.build.runtime, [found.code for found in staged.findings]) == ("carried", [Code.RUNTIME_CARRIED])
        assert "since the board has no libgomp.so.1" in staged.findings[0].message

    @pytest.mark.parametrize("why", [{"lacks": ["libc.so.6"]}, {"runtime": "carried"}])
    def test_glibc_comes_with_its_loader_and_all_the_rest(self, staged_on, why):
        staged = staged_on(WITH_OPENMP, **why)
        assert set(staged.files) == {"bin/app", f"lib/{LOADER}", "lib/libc.so.6", "lib/libgomp.so.1", HOOKS}
        assert staged.command == (f"/work/lib/{LOADER}", "--library-path", "/work/lib:/work/run", "/work/bin/app")

    def test_a_target_can_forbid_that(self, staged_on):
        with pytest.raises(BoardError, match=r"cannot start: the board has no libgomp\.so\.1\."):
            staged_on(WITH_OPENMP, lacks=["libgomp.so.1"], runtime="board")

    def test_one_that_the_toolchain_lacks_too_is_named(self, staged_on):
        with pytest.raises(BoardError, match=r"toolchain has no libabsent\.so"):
            staged_on(NEEDS.with_libraries({"libabsent.so": ()}), lacks=["libabsent.so"])


@pytest.mark.parametrize(
    "how",
    [{"installed": True}, {"url": "local://"}, {"url": "qemu-user://"}, {"runtime": "board"}, {"runtime": "carried"}],
    ids=str,
)
def test_a_loader_that_neither_the_board_nor_the_toolchain_has_is_named(staged_on, how):
    with pytest.raises(InputError, match=r"needs the loader /lib/libabsent\.so"):
        staged_on(NEEDS._replace(loader="/lib/libabsent.so"), lacks=["/lib/libabsent.so", "libc.so.6"], **how)


class TestTheHooks:
    def test_none_are_preloaded_if_they_are_linked_in(self, staged_on):
        staged = staged_on(NEEDS._replace(has_hooks=True, loader=None))
        assert (staged.preload, staged.unhooked, list(staged.files)) == (None, None, ["bin/app"])

    @pytest.mark.parametrize(
        ("change", "words", "variables"),
        [
            ({"loader": None}, "linked statically", {}),
            ({"own_heap": "go"}, "written in Go", {}),
            ({"own_heap": "allocator"}, "allocator of its own", {}),
            ({"own_heap": "sanitizer"}, "sanitizer", {"LSAN_OPTIONS": "detect_leaks=0"}),
        ],
    )
    def test_a_program_that_cannot_take_them_says_why(self, staged_on, change, words, variables):
        staged = staged_on(NEEDS._replace(**change))
        assert words in staged.unhooked and (staged.preload, staged.variables) == (None, variables)

    @pytest.mark.parametrize(
        ("needs", "board", "library"),
        [
            (NEEDS, {}, "hooks"),
            (NEEDS.with_libraries({"libjemalloc.so.2": ()}), {}, "hooks-allocators"),
            (None, {"data": UserData(variables={"LD_PRELOAD": "/usr/lib/libtcmalloc.so"})}, "hooks-allocators"),
        ],
    )
    def test_they_suit_the_allocator(self, staged_on, needs, board, library):
        assert staged_on(needs, **board).files[HOOKS].path.name == library

    def test_a_work_folder_that_the_loader_cannot_quote_is_not_named(self, staged_on):
        staged = staged_on(WITH_OPENMP, lacks=["libgomp.so.1"], folder="/a:b")
        assert (staged.preload, staged.variables) == (f"../{HOOKS}", {"LD_LIBRARY_PATH": "../lib"})


class TestUnderQemuUser:
    def test_the_emulator_gets_the_toolchains_root(self, staged_on, tmp_path):
        staged = staged_on(NEEDS._replace(alignment=4096), url="qemu-user://", page_bytes=16384)
        assert staged.command == ("qemu-aarch64", "-L", str(tmp_path / "sysroot"), "/work/bin/app")

    @pytest.mark.parametrize(("what", "words"), [({"needs": None}, "no shell"), ({"installed": True}, "no board")])
    def test_a_script_or_an_installed_program_is_refused(self, staged_on, what, words):
        with pytest.raises(InputError, match=words):
            staged_on(url="qemu-user://", **what)


@pytest.mark.parametrize(("needs", "runtime"), [(None, "board"), (NEEDS._replace(loader=None), "static")])
def test_an_installed_program_is_run_where_it_is(staged_on, needs, runtime):
    staged = staged_on(needs, installed=True)
    assert (staged.command, staged.file_name, "bin/app" in staged.files) == (("/usr/bin/app",), "app", False)
    assert (staged.build.sha256, staged.build.runtime) == ("ab", runtime)


class TestTheUsersFiles:
    def test_a_folder_keeps_its_layout(self, staged_on, write, tmp_path):
        inner, single = write("data/deep/a"), write("elsewhere/b")
        files = staged_on(data=UserData(files=[str(tmp_path / "data"), str(single)])).files
        assert (files["run/data/deep/a"].path, files["run/b"].path) == (inner, single)

    def test_arguments_of_one_name_stay_apart_and_the_nearest_keeps_it(self, staged_on, write):
        words = ["/far/x.npy", "../x.npy", "./x.npy", "sub/x.npy"]
        on_host = {word: str(write(f"host/{number}")) for number, word in enumerate(words)}
        staged = staged_on(data=UserData(["-i", *words], on_host))
        assert staged.arguments == ("-i", "2/x.npy", "3/x.npy", "x.npy", "sub/x.npy")
        assert [staged.files[f"run/{name}"].path for name in staged.arguments[1:]] == [*map(Path, on_host.values())]

    def test_a_path_that_the_board_has_stays_its_own(self, staged_on, write):
        staged = staged_on(data=UserData(["/etc/hosts"], {"/etc/hosts": str(write("hosts"))}), has_files=["/etc/hosts"])
        assert (staged.arguments, set(staged.files)) == (("/etc/hosts",), {"bin/app", HOOKS})
