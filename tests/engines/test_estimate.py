import pytest
from support import projects
from support.cli import codes, devprof, finding, measure, one, sizes

from devprof import api
from devprof.engines.blueoil.example import EXAMPLE, reference

WAYS = {
    "members": """
        float *a, *b, *c, *d, *e; std::vector<short> f, g; std::unique_ptr<int[]> h;
        float *rows[3]; float (*grid)[5]; Wide *wide;
        std::vector<char> early = std::vector<char>(11); static constexpr int K = 6; int n = 0;""",
    "header": "#define N 10 + 2\nstruct alignas(64) Wide { char c; };\n",
    "kernels": """
        static std::vector<double> hidden(100);
        namespace { float *plain = new float[33]; }
        float *use() { return plain + hidden.size(); }""",
    "init": """
        n = K * 2;
        const std::size_t words = n + 1;
        a = new float[N * 2];
        b = static_cast<float *>(std::malloc(words * sizeof(float)));
        c = (float *)calloc(7, sizeof(float));
        if (posix_memalign((void **)&d, 64, 256)) return false;
        #if defined(USE_AVX) || defined(USE_NEON)
        e = new float[1000];
        #else
        e = new float[2000];
        #endif
        f.resize(50);
        g = std::vector<short>(words, 1);
        h.reset(new int[std::max({3, K, 4})]);
        for (int i = 0; i < 3; i++) rows[i] = new float[i + 1];
        grid = new float[2][5];
        wide = new Wide[3];
        auto passing = std::make_unique<char[]>(5000);""",
}
RIGHT = {
    "hidden": 800,
    "plain": 132,
    "early": 11,
    "a": 56,
    "b": 52,
    "c": 28,
    "d": 256,
    "e": 4000,
    "f": 100,
    "g": 26,
    "h": 24,
    "rows[i]": 12,
    "grid": 40,
    "wide": 192,
}


@pytest.mark.compiler
def test_estimate_announcement_and_measurement_agree_on_each_way_to_allocate(tmp_path, here):
    result = measure(projects.project(tmp_path / "p", **WAYS), "-t", here)
    assert sizes(result, "estimated") == sizes(result, "announced") == sizes(result, "measured") == RIGHT
    assert result["estimate"]["persistent_bytes"] == result["announced"]["bytes"] == sum(RIGHT.values()) + 4 + 8
    (passing,) = (buffer for buffer in result["buffers"] if not buffer["persistent"])
    assert (passing["name"], passing["estimated_bytes"], passing["measured_bytes"]) == ("passing", 5000, 5000)


@pytest.mark.parametrize(
    ("init", "reason"),
    [
        ('a = new float[atoi(getenv("N"))];', "atoi() is known only at run time"),
        ('if (getenv("N")) a = new float[4];', "depends on the condition"),
        ("a = new float[65536 * 65536];", "overflows"),
        ("a = new float[4 / (2 - 2)];", "divides by zero"),
        ("a = (float *)new Mystery[4];", "Mystery"),
        ("[&] { a = new float[4]; }();", "cannot evaluate"),
        ('int n = 4; scanf("%d", &n); a = new float[n];', "address"),
        ("int n = 4; while (rand()) n++; a = new float[n];", "loop"),
        ("switch (rand()) { case 1: a = new float[4]; }", "does not follow"),
        ("\n#ifdef __SOME_VENDOR_EXTENSION__\na = new float[4];\n#endif", "only the compiler"),
        ("a = new float[forever(1)];", "too deeply nested"),
    ],
)
def test_what_cannot_be_evaluated_is_unresolved_with_its_line(tmp_path, init, reason):
    root = projects.project(
        tmp_path,
        members="float *a, *b;",
        top="int forever(int n) { return forever(n + 1); }",
        init=f"b = new float[2];\n{init}",
    )
    estimate = api.estimate(root, ["x86"]).results[0].estimate
    (unresolved,) = estimate.unresolved
    assert reason in unresolved.reason
    assert unresolved.site.startswith("src/network.cpp:")
    assert unresolved.source in (root / "src/network.cpp").read_text()
    assert (estimate.persistent_bytes, estimate.rss_bytes, estimate.resolved_bytes) == (None, None, 8)


@pytest.mark.compiler
def test_an_unresolved_buffer_is_still_announced_and_measured(tmp_path, here):
    result = measure(
        projects.project(tmp_path / "p", members="float *a;", init='a = new float[atoi(getenv("N"))];'),
        "-t",
        here,
        "--env",
        "N=25",
    )
    assert (sizes(result, "estimated"), sizes(result, "announced"), sizes(result, "measured")) == (
        {"a": None},
        {"a": 100},
        {"a": 100},
    )
    assert "estimate-unresolved" in codes(result)


@pytest.mark.slow
def test_the_example_by_threads_and_architecture():
    by_threads = {n: one("estimate", "--example", "-t", "armv7-neon", "--threads", n, env={"PATH": ""}) for n in (1, 4)}
    assert [sizes(result, "estimated")["conv_tmp_buffer"] for result in by_threads.values()] == [4096, 16384]
    plain = one("estimate", "--example", "-t", "x86", "--threads", 4)
    assert sizes(plain, "estimated")["conv_tmp_buffer"] == 4096
    values = 3 * 32 * 32 * 32 + 2 * 32 * 32 * 64 + 2 * 16 * 16 * 32 + 32 + 20
    assert plain["estimate"]["activations"] == {
        "float32_bytes": 4 * values,
        "quantized_bytes": 368848,
        "reused_bytes": 303272,
        "live_peak_bytes": 262144,
    }
    buffers = {buffer["name"]: buffer for buffer in plain["buffers"]}
    assert buffers["conv1_raw"]["layers"] == ["conv1", "conv3", "dense"]
    assert (buffers["padded_input"]["phase"], buffers["conv2_thresholds_converted"]["phase"]) == ("static", "construct")
    assert {layer["name"]: layer["estimated_temporary_bytes"] for layer in plain["layers"]}["dense"] == 1280


@pytest.mark.slow
def test_the_verdict_before_any_run(tmp_path):
    root = projects.chain(tmp_path, [(1, 1024, 1024, 100)])
    boards = ("de10-nano", "raspberry-pi-4", "raspberry-pi-5")
    small, only_with_cma, _ = results = [one("estimate", root, "-t", name) for name in boards]
    assert [result["fit"]["verdict"] for result in results] == ["does-not-fit", "unknown", "fits"]
    assert "leave the CMA to programs" in finding(only_with_cma, "does-not-fit")["message"]
    assert small["fit"]["margin_bytes"] == (320 << 20) - small["fit"]["needed_bytes"]
    assert finding(small, "does-not-fit")["bytes"] > 80 << 20


def test_a_layer_with_several_outputs(tmp_path):
    view = "TensorView<float, MemoryLayout::NC>"
    run = f"""
        {view} whole(a_raw, {{1, 8}}), left(b_raw, {{1, 4}}), right(c_raw, {{1, 4}}), joined(a_raw, {{1, 8}});
        func_Fill(whole);
        {view} halves[] = {{left, right}};
        func_Split(whole, halves);
        func_Concat(std::make_tuple(left, right), joined);"""
    root = projects.project(
        tmp_path,
        members="float *a_raw, *b_raw, *c_raw;",
        init="a_raw = new float[8]; b_raw = new float[4]; c_raw = new float[4];",
        run=run,
    )
    layers = api.estimate(root, ["x86"]).results[0].layers
    assert [(x.name, x.first_step, x.last_step, x.reuses) for x in layers] == [
        ("whole", 0, 1, False),
        ("left", 1, 2, False),
        ("right", 1, 2, False),
        ("joined", 2, 2, True),
    ]


def test_a_changed_source_is_read_again(tmp_path):
    root = projects.project(tmp_path, members="float *a;", init="a = new float[N];", header="#define N 4\n")
    assert api.estimate(root).results[0].estimate.persistent_bytes == 16
    projects.edit(root / "include/network.h", "N 4", "N 5")
    assert api.estimate(root).results[0].estimate.persistent_bytes == 20


def test_a_macro_bomb_is_refused(tmp_path):
    header = "#define M0 1\n" + "".join(f"#define M{i + 1} M{i} + M{i}\n" for i in range(40))
    assert (
        "reasonable end"
        in devprof("estimate", projects.project(tmp_path, header=header, init="int n = M40;"), code=2).stderr
    )


def test_the_examples_files_are_what_its_reference_writes():
    import numpy as np

    assert (EXAMPLE / "src/inputs/weights.cpp").read_text() == reference.weights_source()
    assert np.allclose(
        np.load(EXAMPLE / "sample/expected.npy"),
        reference.infer(np.load(EXAMPLE / "sample/input.npy")),
        atol=1e-7,
    )


@pytest.mark.parametrize("parameter", ["const float scale[]", "const float *scale"])
def test_overloads_for_an_array_and_for_one_of_its_numbers(tmp_path, parameter):
    top = f"""
        float scales[] = {{0.5f, 0.25f}};
        void scaled(int count, const float scale) {{ auto copy = std::make_unique<float[]>(count); }}
        void scaled(int count, {parameter}) {{ scaled(2 * count, scale[0]); }}"""
    result = api.estimate(projects.project(tmp_path, top=top, run="scaled(5, scales);"), ["x86"]).results[0]
    assert result.estimate.unresolved == ()
    assert [(buffer.name, buffer.estimated_bytes) for buffer in result.buffers] == [("copy", 40)]


def test_a_damaged_initialiser_list_is_no_crash(tmp_path):
    root = projects.chain(tmp_path / "p", [(1, 2, 2, 4)])
    projects.edit(root / "include/tensor_view.h", "data_(data), ", "data_(data),}")
    (result,) = api.estimate(root, ["x86"]).results
    assert {buffer.name: buffer.estimated_bytes for buffer in result.buffers}["layer0_raw"] == 64
