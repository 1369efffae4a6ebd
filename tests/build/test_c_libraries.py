"""The hooks load on any C library, and devprof says so when they do not. jobs/test_systems.py has the slow cases."""

import subprocess

import pytest
from support import systems
from support.cli import codes, finding, measure
from support.evidence import CLEAN_EXIT, analyse, codes_of
from support.executions import exited

from devprof.board import runtime
from devprof.build import firmware
from devprof.build.toolchain import find_toolchain
from devprof.errors import InputError
from devprof.formats import elf
from devprof.model import Code
from devprof.target import ToolchainSettings
from devprof.target.arch import ARM


@pytest.mark.compiler
@pytest.mark.parametrize("compiler", ["gcc", "musl-gcc"])
def test_board_code_from_musl_gcc_measures_a_process_that_has_no_dlsym(tmp_path, here, compiler):
    # To hooks with these names, every process is as one without libdl on a glibc before 2.34.
    with open(here, "a") as file:
        file.write('[toolchain]\ncc = "musl-gcc -Ddlsym=absent_dlsym -Ddlopen=absent_dlopen"\n')
    systems.measure_heap(systems.build(tmp_path / "program", compiler), "-t", here, "--", 4, "true")


@pytest.mark.compiler
def test_a_program_on_musl_is_measured_with_the_usual_toolchain(tmp_path, here):
    systems.measure_heap(systems.build(tmp_path / "program", "musl-gcc"), "-t", here, "--", 4, "true")


@pytest.mark.compiler
def test_the_hooks_need_no_library_and_have_the_hash_table_of_every_loader():
    library = firmware.preload_library(find_toolchain(ToolchainSettings(), ARM))
    assert elf.needed_by_library(library) == {}
    assert "(HASH)" in subprocess.check_output(["readelf", "--dynamic", library], text=True)


@pytest.mark.compiler
class TestSoftFloat:
    @pytest.fixture
    def program(self, tmp_path):
        return systems.build(tmp_path / "program", "arm-linux-gnueabi-gcc")

    def test_it_is_measured_with_the_hard_float_toolchain(self, program):
        systems.measure_heap(program, "-t", "armv7-neon-user", "--", 4)

    def test_hard_float_libraries_are_never_carried_for_it(self, program, tmp_path, monkeypatch):
        monkeypatch.setattr(runtime, "_SOFT_FLOAT_FOLDER", tmp_path)
        needs, toolchain = elf.needs_of(program), find_toolchain(ToolchainSettings(), ARM)
        with pytest.raises(InputError, match=r"soft-float ARM \(armel\).* has libgomp\.so\.1"):
            runtime.carry(program, needs, {"libgomp.so.1": "the board has none"}, None, toolchain)
        with pytest.raises(InputError, match=r"soft-float ARM \(armel\).* has ld-linux\.so\.3"):
            runtime.emulator_root(needs, toolchain)


class TestHooksThatDoNotLoad:
    def script(self, folder, text):
        (folder / "script").write_text(text)
        (folder / "script").chmod(0o755)
        return folder / "script"

    @pytest.mark.compiler
    def test_the_loaders_reason_is_given(self, tmp_path, here):
        script = self.script(tmp_path, '#!/bin/sh\nrm "$LD_PRELOAD"\n/bin/true\nexit 0\n')
        warning = finding(measure(script, "-t", here), "hooks-not-loaded")
        assert "cannot open shared object file" in warning["message"] and warning["severity"] == "warning"

    @pytest.mark.compiler
    def test_they_are_missed_where_no_loader_says_a_word(self, tmp_path, here, compile_c):
        interpreter = compile_c("int main(void) { return 0; }", "-static")
        result = measure(self.script(tmp_path, f"#!{interpreter}\n"), "-t", here)
        assert "gave no reason" in finding(result, "hooks-not-loaded")["message"]
        assert "hooks-not-loaded" not in codes(measure(interpreter, "-t", here))

    @pytest.mark.parametrize(
        "output",
        [
            "app: symbol lookup error: /w/lib/devprof-hooks.so: undefined symbol: environ\n",
            "Error relocating /w/lib/devprof-hooks.so: environ: symbol not found\n",
            "app: can't handle reloc type 0x13 in lib '/w/lib/devprof-hooks.so'\n",
        ],
    )
    def test_a_loader_that_stops_at_them_is_no_crash_of_the_program(self, output):
        result = analyse(ending=exited(127), output=output)
        assert output.strip() in result.error.message and "--no-hooks" in result.error.hint

    def test_a_program_that_cannot_start_by_itself_is_not_put_down_to_them(self):
        result = analyse(ending=exited(127), output="app: symbol lookup error: app: undefined symbol: frob\n")
        assert Code.HOOKS_NOT_LOADED not in codes_of(result) and result.error is None
        assert Code.HOOKS_NOT_LOADED in codes_of(analyse(ending=CLEAN_EXIT))
