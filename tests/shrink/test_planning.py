"""What is read from the source and planned, with no compiler."""

import pytest
from support.projects import edit
from support.stripenet import STRIPENET, contents, outline_of, recognising, stripenet

from devprof.engines.blueoil.cpp.source import SourceFile
from devprof.engines.blueoil.shrink.planning import requirements
from devprof.engines.blueoil.shrink.planning.kernels import fingerprint
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink
from devprof.engines.blueoil.shrink.planning.plan import make_plan
from devprof.engines.blueoil.shrink.planning.savings import bytes_by_step, predicted_overruns
from devprof.engines.blueoil.shrink.proof.probes import copy_probe
from devprof.engines.blueoil.shrink.rewriting.copy import patch_for
from devprof.engines.blueoil.shrink.rewriting.rewrite import rewrite

pytestmark = pytest.mark.slow

CONSTANTS = {
    requirements.MOST_CHANNELS: 1024,
    requirements.COLUMN_BLOCK: 256,
    requirements.LARGEST_KERNEL: 2359296,
    requirements.LARGEST_SUMS: 294912,
}


@pytest.fixture(autouse=True)
def known():
    with recognising():
        yield


def needs(kernel, simd, *shape, thresholds=False, statics=()):
    config = requirements.KernelConfig(simd, 2, CONSTANTS, frozenset(statics))
    call = requirements.KernelCall(0, False, requirements.ConvShape(*shape, thresholds))
    return [(requirement.bytes, requirement.per_thread) for requirement in kernel(call, config)]


@pytest.mark.parametrize(
    ("simd", "shape", "expected"),
    [
        ("avx", (1024, 3, 32, 3, 3, 1), (3456 + 294912 + 4096 + 64 + 256, 256)),
        ("avx", (100, 256, 125, 1, 1, 0), (102400 + 64 + 16384, 16384)),
        ("neon", (25, 6, 10, 1, 1, 0), (4 * 6 * 28 + 32 * 6, 192)),
        ("neon", (1024, 3, 32, 1, 1, 0), (12 * 32, 0)),
        ("plain", (1024, 3, 32, 3, 3, 1), (3456 + 294912, 0)),
        ("avx", (1024, 3, 32, 7, 7, 3), (0, 0)),
    ],
)
def test_what_a_float_convolution_needs(simd, shape, expected):
    assert needs(requirements.float_convolution, simd, *shape) == [expected]


def test_what_a_binary_convolution_needs():
    shape = (1024, 32, 64, 3, 3, 1)
    assert needs(requirements.binary_convolution, "neon", *shape, thresholds=True) == [(8192, 0), (16384, 0), (0, 0)]
    assert needs(requirements.binary_convolution, "avx", *shape) == [(8192, 0), (131072, 0), (0, 0)]
    assert needs(requirements.binary_convolution, "plain", *shape)[1:] == [(131072, 0), (294912, 0)]


def test_the_bytes_of_each_step():
    (plan,) = make_plan([outline_of(STRIPENET)]).targets
    band, packed = 8 * 64 * 32 * 4, 64 * 64 * 8
    assert plan.arena_bytes == packed + band + band // 4
    saved = bytes_by_step(plan)
    assert (saved["staging"], saved["bands"]) == (
        4 * packed - plan.arena_bytes,
        8 * band + 2 * band + packed - 4 * packed,
    )
    assert predicted_overruns(plan.outline) == []


@pytest.mark.parametrize(
    ("file", "old", "new", "buffer", "reason"),
    [
        ("include/network.h", "int memory();", "float *peek() { return conv4_raw; }", "conv4_raw", "also used"),
        (
            "src/network.cpp",
            "  conv4_raw =",
            "#ifdef DUMP\nf(conv5_raw);\n#endif\nconv4_raw =",
            "conv5_raw",
            "also used",
        ),
        ("include/network.h", "  float *conv5_raw", "public:\n  float *conv5_raw", "conv5_raw", "not private"),
        ("include/network.h", "float *conv4_raw = 0;", "float *conv4_raw;", "conv4_raw", "no first value"),
        ("src/network.cpp", "conv5(conv5_raw,", "conv5(conv4_raw + 0,", "conv4_raw", "not simply a view"),
        ("src/network.cpp", "  conv4_raw = new", "  if (true) conv4_raw = new", "conv4_raw", "plain statement"),
        ("src/product.cpp", "float sum = 0;", "float sum = 1;", "conv_tmp_buffer", "src/product.cpp"),
        ("include/basics.h", "#define MAX_IN_C 64", "#define MAX_IN_C (32 + 32)", "conv_tmp_buffer", "does not know"),
    ],
)
def test_a_buffer_stays_unless_every_use_is_understood(tmp_path, file, old, new, buffer, reason):
    project = stripenet(tmp_path)
    edit(project / file, old, new)
    outline = outline_of(project)
    assert reason in outline.unmovable[buffer] and "conv2_raw" in outline.movable


def test_a_view_that_only_another_build_reads_stays_alive(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "src/network.cpp", "  std::copy(sum", "#ifdef DUMP\n  show(norm1);\n#endif\n  std::copy(sum")
    plan = make_plan([outline_of(project)])
    assert plan.targets[0].outline.outputs["norm1"].last == 9 and not plan.changes.band_at(1)


def test_a_buffer_that_one_target_needs_as_it_is_stays_on_all(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "src/network.cpp", "  conv4_raw = new", "#ifdef USE_NEON\n  if (true)\n#endif\n  conv4_raw = new")
    assert "conv4_raw" in make_plan([outline_of(project)]).changes.moved
    assert "conv4_raw" not in make_plan([outline_of(project), outline_of(project, "armv7-neon")]).changes.moved


def test_a_layer_that_only_one_target_has_is_placed_and_probed_there(tmp_path):
    project = stripenet(tmp_path, static_scratch=True)
    view = "TensorView<float, MemoryLayout::NHWC> more(more_raw, {1, 8, 8, 8});"
    edit(project / "include/network.h", "  float *conv4_raw", "  float *more_raw = 0;\n  float *conv4_raw")
    edit(project / "src/network.cpp", "  conv4_raw = new", "  more_raw = new float[512]();\n  conv4_raw = new")
    edit(
        project / "src/network.cpp",
        "  std::copy(sum",
        f"#ifdef USE_AVX\n{view}\nfunc_Relu(sum, more);\n#endif\nstd::copy(sum",
    )
    outlines = [outline_of(project, arch) for arch in ("x86-avx", "x86")]
    for plan in (make_plan(outlines), make_plan(outlines[::-1])):
        probes = [copy_probe(plan, outline)["src/network.cpp"] for outline in outlines]
        assert [b'layer("more"' in probe for probe in probes] == [True, False]


def test_a_build_for_the_fpga_is_refused(tmp_path):
    project = stripenet(tmp_path)
    edit(project / "Makefile", "-fPIC", "-fPIC -DRUN_ON_FPGA")
    with pytest.raises(CannotShrink, match="FPGA"):
        outline_of(project)


def test_a_fingerprint_ignores_layout_and_nothing_else(tmp_path):
    def of(text):
        (tmp_path / "k.cpp").write_bytes(text)
        return fingerprint(SourceFile(tmp_path / "k.cpp", "k.cpp"))

    plain = of(b"int f() { return 1; }\n")
    assert of(b"\xef\xbb\xbf#include <iterator>\r\n// \xe9\r\nint f()\r\n{\r\n\treturn 1; /* one */\r\n}") == plain
    assert of(b"int f() { return 2; }\n") != plain != of(b"#define return\nint f() { return 1; }\n")


def test_files_from_windows_give_the_same_copy_with_their_own_line_ends(tmp_path):
    project = stripenet(tmp_path)
    expected = rewrite(make_plan([outline_of(project)]))
    for name, text in contents(project).items():
        if name != "Makefile":
            (project / name).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    changed = rewrite(make_plan([outline_of(project)]))
    for name in ("include/network_arena.h", "Makefile", "network_arena.awk", "network_arena.sums"):
        assert changed.pop(name) == expected.pop(name)
    assert changed == {name: text.replace(b"\n", b"\r\n") for name, text in expected.items()}


def test_a_carriage_return_alone_ends_a_line_as_it_does_for_the_compiler(tmp_path):
    project = stripenet(tmp_path)
    expected = rewrite(make_plan([outline_of(project)]))
    for name, text in contents(project).items():
        if name != "Makefile":
            (project / name).write_bytes(text.replace(b"\n", b"\r"))
    assert rewrite(make_plan([outline_of(project)])) == expected


def test_a_patch_marks_a_last_line_without_an_end(tmp_path):
    (tmp_path / "a").write_bytes(b"one\rstill one\ntwo")
    assert patch_for(tmp_path, {"a": b"one\rstill one\ntwo\n"}) == (
        b"--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n one\rstill one\n-two\n\\ No newline at end of file\n+two\n"
    )
