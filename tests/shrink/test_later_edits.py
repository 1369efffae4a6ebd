"""A copy that is edited, or patched onto another tree, is still right or does not build."""

import os
import random
import shutil
import subprocess

import pytest
from support.projects import edit
from support.stripenet import contents, outline_of, output_hash, recognising, stripenet

from devprof import api
from devprof.build.recipe import Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.planning.plan import make_plan
from devprof.engines.blueoil.shrink.rewriting.checksums import check_files, require_the_check
from devprof.engines.blueoil.shrink.rewriting.copy import patch_for
from devprof.engines.blueoil.shrink.rewriting.pointers import with_steady_pointers
from devprof.engines.blueoil.shrink.rewriting.rewrite import rewrite
from devprof.errors import BuildError
from devprof.target.arch import ARCHES

NETWORK, CLASS = "src/network.cpp", "include/network.h"
BUILD = ("build", "ARCH=x86_avx")
SIZES = "#ifndef LEVELS\n#define LEVELS 3\n#endif\n"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Stripenet with a friend, a method that only a library has, a header of sizes, and files of no concern."""
    project = stripenet(tmp_path_factory.mktemp("edits"))
    edit(project / CLASS, "  int memory();", "  int memory();\n  int version() const;\n  friend int peek(Network &);")
    edit(
        project / NETWORK, '#include "binary_conv.h"', '#include "binary_conv.h"\n#include "sizes.h"\n#include "log.h"'
    )
    edit(project / NETWORK, "thresholds[3]", "thresholds[LEVELS]")
    files = {
        "src/library.cpp": '#include "network.h"\nint Network::version() const { return 1; }\n',
        "tools/peek.cpp": '#include "network.h"\nint peek(Network &network) { return 0; }\n',
        "include/sizes.h": SIZES,
        "include/log.h": "inline int log_level() { return 1; }\n",
        "src/inputs/bias.cpp": "float bias[] = {1, 2};\nint bias_shape[] = {\n  1, 1, 2,\n};\n",
    }
    for name, text in files.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)
    edit(project / "mains/main.cpp", "int main(", "struct Log {};\nvoid operator<<(Log, int) {}\nint main(")
    edit(project / "Makefile", "SRC := ", "SRC := src/inputs/bias.cpp ")
    return project


@pytest.fixture(scope="module")
def patch(original):
    with recognising():
        return patch_for(original, rewrite(with_steady_pointers(make_plan([outline_of(original)]))))


@pytest.fixture
def tree(original, tmp_path):
    return shutil.copytree(original, tmp_path / "tree.prj")


def apply(patch, tree):
    subprocess.run(["patch", "-p1", "--no-backup-if-mismatch"], input=patch, cwd=tree, check=True)


def make(tree, *arguments):
    return subprocess.run(["make", *arguments], cwd=tree, capture_output=True, text=True)


def test_the_copy_has_run_once_and_the_class_as_it_was(original, patch, tree):
    apply(patch, tree)
    network = (tree / NETWORK).read_text()
    assert network.count("Network::run(") == network.count("conv.input_width = 64;") == 1
    assert (tree / CLASS).read_bytes() == (original / CLASS).read_bytes()


@pytest.mark.parametrize("when", ["before the patch", "after the patch"])
@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        (NETWORK, "conv.padding = 1;", "conv.padding = 0;"),
        (NETWORK, "pool2(quantize1_raw, {1, 8, 8, 2, 32})", "pool2(quantize1_raw, {1, 16, 16, 2, 32})"),
        (NETWORK, "  func_Relu(conv3, relu3);", "  func_Relu(conv3, relu3); func_Relu(relu3, relu3);"),
        (NETWORK, "  func_Relu(conv3, relu3);", "  func_Relu(conv3, relu3); weights[0] = conv1.data()[0];"),
        (CLASS, "  bool init();", "  bool init(); float *features() { return conv4_raw; }"),
        ("src/library.cpp", "return 1;", "return conv4_raw[0];"),
        ("tools/peek.cpp", "return 0;", "return network.conv4_raw[0];"),
        ("src/product.cpp", "rows_at_a_time = 16", "rows_at_a_time = 32"),
        ("src/subsample.cpp", "word < input.size()", "word <= input.size()"),
        ("include/basics.h", "COL_BLOCK 32", "COL_BLOCK 64"),
        ("include/sizes.h", "LEVELS 3", "LEVELS 4"),
        ("include/sizes.h", "3\n#endif", "3 #endif"),
    ],
)
def test_an_edit_that_could_spoil_the_plan_stops_the_build(patch, tree, file, old, new, when):
    if when == "after the patch":
        apply(patch, tree)
    edit(tree / file, old, new)
    if when == "before the patch":
        apply(patch, tree)
    done = make(tree, *BUILD)
    assert done.returncode and f"{file} changed since" in done.stderr and "shrink again" in done.stderr
    assert not list(tree.rglob("*.o"))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tree: edit(tree / "Makefile", "src/conv.cpp", "src/my_conv.cpp"),
        lambda tree: edit(tree / "include/network_arena.h", "bytes = ", "bytes = -64 + "),
        lambda tree: (tree / "src/conv.cpp").unlink(),
        lambda tree: (tree / "network_arena.sums").unlink(),
        lambda tree: (tree / "network_arena.awk").unlink(),
    ],
)
def test_a_kernel_that_is_replaced_or_a_check_that_cannot_run_stops_it_too(patch, tree, spoil):
    apply(patch, tree)
    spoil(tree)
    done = make(tree, "-n", *BUILD)
    assert done.returncode and "Stop." in done.stderr and "g++" not in done.stdout


@pytest.mark.parametrize(
    ("file", "added"),
    [
        ("src/sizes.h", "#define LEVELS 4\n"),
        ("vendor/fast/basics.h", '#include_next "basics.h"\n'),
        ("src/fast.cpp", '#include "basics.h"\nvoid\nfunc_Relu(const Floats &input,\n const Floats &output)\n{}\n'),
        ("src/inputs/fast.cpp", "template <> void func_Relu<float>(const Floats &, const Floats &) noexcept {}\n"),
        ("include/log.h", "#define func_Relu my_relu\n"),
        ("mains/main.cpp", "#define private public\n"),
        ("Makefile", "CXXFLAGS += -Dfunc_Relu=my_relu\n"),
        ("Makefile", "LDFLAGS += -Wl,--wrap=_Z9func_ReluRK6FloatsS1_\n"),
    ],
)
def test_code_that_could_take_the_place_of_the_networks_stops_the_build(patch, tree, file, added):
    apply(patch, tree)
    (tree / file).parent.mkdir(parents=True, exist_ok=True)
    with (tree / file).open("a") as source:
        source.write(added)
    done = make(tree, "-n", *BUILD)
    assert done.returncode and f"*** {file} changed since" in done.stderr


def test_weights_of_another_shape_stop_the_build(patch, tree):
    apply(patch, tree)
    edit(tree / "src/inputs/bias.cpp", "1, 1, 2,", "1, 2, 1,")
    assert "a shape in src/inputs changed since" in make(tree, "-n", *BUILD).stderr


@pytest.mark.compiler
def test_devprof_builds_an_unedited_copy_for_an_architecture_that_was_not_shrunk(patch, tree, tmp_path):
    apply(patch, tree)
    (result,) = api.build(tree, ["x86"], out=tmp_path / "binaries").results
    assert (result.status, result.error) == ("ok", None)
    edit(tree / NETWORK, "conv.padding = 1;", "conv.padding = 0;")
    (result,) = api.build(tree, ["x86"], out=tmp_path / "edited").results
    assert "src/network.cpp changed since" in result.error.message


def test_an_estimate_of_an_edited_copy_gives_the_same_reason(patch, tree):
    apply(patch, tree)
    edit(tree / NETWORK, "conv.padding = 1;", "conv.padding = 0;")
    with pytest.raises(BuildError, match=r"src/network\.cpp changed since .* shrink again"):
        outline_of(tree)
    assert api.estimate(tree, ["x86-avx"]).exit_code != 0


def test_the_messages_advice_leads_to_a_copy_that_has_the_edit(patch, tree):
    apply(patch, tree)
    edit(tree / NETWORK, "{-4, 0, 4}", "{-5, 0, 5}")
    assert "patch -R -p1" in make(tree, *BUILD).stderr
    subprocess.run(["patch", "-R", "-p1"], input=patch, cwd=tree, check=True)
    with recognising():
        again = patch_for(tree, rewrite(with_steady_pointers(make_plan([outline_of(tree)]))))
    apply(again, tree)
    assert make(tree, "-n", *BUILD).returncode == 0 and "{-5, 0, 5}" in (tree / NETWORK).read_text()
    assert len(again.splitlines()) == len(patch.splitlines())


def test_a_makefile_that_would_not_switch_the_arena_on_in_every_file_is_refused(patch, tree):
    apply(patch, tree)
    require_the_check(BlueoilProject(tree), Variant(ARCHES["x86-avx"]))
    edit(tree / "Makefile", "%.o: %.cpp", "src/conv.o: src/conv.cpp\n\t$(CXX) -c $< -o $@ -Iinclude\n%.o: %.cpp")
    with pytest.raises(CannotShrink, match=r"compiles src/conv\.cpp without"):
        require_the_check(BlueoilProject(tree), Variant(ARCHES["x86-avx"]))


def test_harmless_edits_keep_the_plan(patch, tree):
    apply(patch, tree)
    edit(tree / NETWORK, "  conv.padding = 1;", '  // it\'s "same" \\\n  padding\n\tconv.padding=1; /* é\n **/')
    edit(tree / "mains/main.cpp", "hash * 31", "hash * 33")
    edit(tree / "include/log.h", "return 1", "return 2")
    edit(tree / "src/inputs/bias.cpp", "{1, 2}", "{3, 4}")
    (tree / "src/camera.cpp").write_text("void show(Floats &x) {\n  if (x.size()) { func_Relu(x, x); }\n}\n")
    shutil.copytree(tree / "include", tree / "installed")
    edit(tree / "Makefile", "SRC := ", "SRC := src/camera.cpp ")
    for name, text in contents(tree).items():
        (tree / name).write_bytes(text.replace(b"\n", b"\r\n"))
    done = make(tree, "-n", *BUILD)
    assert (done.returncode, done.stderr) == (0, "") and done.stdout.count("-DNETWORK_ARENA_CHECKED") > 6


@pytest.mark.parametrize("awk", ["awk", "busybox awk"])
def test_the_checker_agrees_with_devprof_on_any_text(tmp_path, awk):
    if not shutil.which(awk.split()[0]):
        pytest.skip("It is not installed.")
    chance = random.Random(0)
    pieces = ["a", "1", " ", "\n", "\r\n", "\\\n", "\\", '"', "'", "/", "*", "//", "/*", "*/", "#", "é", "&"]
    files = {f"a b/{number}.h": "".join(chance.choices(pieces, k=40)).encode() for number in range(200)}
    (tmp_path / "a b").mkdir()
    (tmp_path / "Makefile").write_text("all: a\\ b/7.h # a b/8.h")
    for name, text in (files | check_files(tmp_path, files, files)).items():
        (tmp_path / name).write_bytes(text)
    command = [*awk.split(), "-f", "network_arena.awk", "network_arena.sums"]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True).stdout == b"unchanged\n"


@pytest.mark.parametrize(
    ("flags", "has_arena"),
    [("-DNETWORK_ARENA_CHECKED", True), ("", False), ("-DNETWORK_ARENA_CHECKED -DLEVELS=4", False)],
)
@pytest.mark.compiler
def test_a_build_without_the_check_or_with_other_macros_keeps_the_generated_buffers(patch, tree, flags, has_arena):
    apply(patch, tree)
    command = f"g++ -E -Iinclude -DUSE_AVX {flags} {NETWORK}"
    done = subprocess.run(command.split(), cwd=tree, capture_output=True, text=True, check=True)
    assert ("network_arena::bytes" in done.stdout, "conv5_raw = new" in done.stdout) == (has_arena, not has_arena)
    assert ("No arena" in done.stderr) != has_arena


@pytest.mark.compiler
def test_a_tree_that_was_built_before_the_patch_builds_rightly(patch, tree):
    """Stripenet's Makefile tracks no headers, and so compiles only the sources that the patch changes."""
    assert make(tree, "-j2", *BUILD).returncode == 0
    expected = output_hash(tree / "lm_x86_avx.elf", 2)
    for path in tree.rglob("*"):
        os.utime(path, (1e9, 1e9))
    apply(patch, tree)
    done = make(tree, "-j2", *BUILD)
    assert done.returncode == 0 and "-c src/network.cpp" in done.stdout and "-c mains/main.cpp" not in done.stdout
    assert output_hash(tree / "lm_x86_avx.elf", 2) == expected


@pytest.mark.compiler
@pytest.mark.matrix
def test_another_build_system_takes_an_edit_as_the_original_does(original, patch, tree, tmp_path):
    def edited_hash(project):
        edit(project / NETWORK, "  std::copy(sum", "  sum.data()[0] = norm1.data()[9000];\n  std::copy(sum")
        sources = [*project.glob("src/*.cpp"), project / "mains/main.cpp"]
        subprocess.run(["g++", "-Iinclude", "-DUSE_AVX", "-fopenmp", *sources], cwd=project, check=True)
        return output_hash(project / "a.out", 3)

    apply(patch, tree)
    assert edited_hash(tree) == edited_hash(shutil.copytree(original, tmp_path / "original"))
