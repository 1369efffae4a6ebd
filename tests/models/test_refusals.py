"""Files, options and libraries that will not do. Each is refused with its cause."""

import shutil
import zipfile

import pytest
from support import onnx_models, tflite_models
from support.cli import codes, devprof, measure
from support.runners import BUILDERS, upstream_library

from devprof import api
from devprof.base.progress import Task
from devprof.engines import open_network
from devprof.engines.interface import ModelOptions
from devprof.engines.model_file.library import library_for
from devprof.engines.model_file.litert.engine import LITERT
from devprof.errors import BuildError, InputError
from devprof.target.arch import AARCH64, ARM, X86_64

BOTH = pytest.mark.parametrize("suffix", [".tflite", ".onnx"])


def refusal(model, **options):
    """Returns the message and the hint, whether the whole command stops or the one target."""
    try:
        (result,) = api.estimate(model, ["x86-avx"], **options).results
    except InputError as error:
        return f"{error.message} {error.hint}"
    return f"{result.error.message} {result.error.hint}"


@BOTH
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "is a web page"),
        (b"PK\3\4" + bytes(40), "is an archive"),
        (b"Not a model at all, whatever its name says.", "damaged"),
    ],
)
def test_what_is_found_under_a_models_name(tmp_path, suffix, content, words):
    (tmp_path / f"net{suffix}").write_bytes(content)
    assert words in refusal(tmp_path / f"net{suffix}")


@pytest.mark.parametrize(
    ("name", "words"), [("a.pt", "PyTorch"), ("a.ort", "lacks the mark ORTM"), ("a.rknn", "Rockchip")]
)
def test_another_engines_model(tmp_path, name, words):
    (tmp_path / name).write_bytes(bytes(100))
    assert words in refusal(tmp_path / name)


@BOTH
def test_a_model_cut_short_and_one_for_an_accelerator(tmp_path, suffix):
    whole = BUILDERS[suffix].conv_net(tmp_path / f"net{suffix}")
    whole.write_bytes(whole.read_bytes()[:-3000])
    assert "damaged" in refusal(whole)
    assert "compiled" in refusal(BUILDERS[suffix].for_accelerator(tmp_path / f"npu{suffix}"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "image is [batch, 3, height, width]. Give --shape image=Nx3xNxN"),
        ({"shapes": {"batch": 1, "height": 8}}, "dynamic dimensions"),
        ({"shapes": {"imag": "1x3x8x8"}}, "Did you mean"),
        ({"shapes": {"image": "1x4x8x8"}}, "but its --shape is 1x4x8x8"),
        ({"shapes": {"image": "1x3x-8x8"}}, "is not a shape"),
        ({"shapes": {"height": "8x8"}}, "is one dimension"),
        ({"signatures": "main"}, "--signature is for a .tflite file"),
        ({"settings": {"enable_mem_patern": False}}, "enable_mem_pattern"),
        ({"settings": {"graph_optimization_level": "most"}}, "disable or basic or extended or all"),
        ({"settings": {"intra_op_num_threads": 2}}, "Give --threads"),
        ({"settings": {"malloc_mmap_threshold": "1GiB"}}, "Give up to 32"),
    ],
)
def test_shapes_and_settings_that_do_not_suit(tmp_path, options, words):
    assert words in refusal(onnx_models.conv_net(tmp_path / "net.onnx", dynamic=True), **options)


@pytest.mark.compiler
@pytest.mark.engine
def test_a_key_that_the_library_would_ignore(tmp_path, here):
    model = onnx_models.conv_net(tmp_path / "net.onnx")
    done = devprof("flash-and-measure", model, "-t", here, "--set", "session.no_such_key=1", code=2)
    assert "no setting 'session.no_such_key'" in done.stderr


def test_a_models_options_are_refused_for_a_project():
    assert "is for a model file" in refusal(api.EXAMPLE, settings={"kernel_mode": "builtin"})


@pytest.mark.parametrize(
    ("suffix", "reason"), [(".tflite", "quantized_dimension must be in range [0, 1). Was 3."), (".onnx", "Mystery")]
)
@pytest.mark.compiler
@pytest.mark.engine
def test_a_model_that_its_engine_rejects_has_the_engines_reason(tmp_path, here, suffix, reason):
    result = measure(BUILDERS[suffix].rejected(tmp_path / f"net{suffix}"), "-t", here, code=2)
    assert reason in result["error"]["message"]
    assert result["fit"] is None or result["fit"]["verdict"] != "fits"


@BOTH
def test_a_program_for_llama_cpp_is_refused(tmp_path, suffix):
    network = open_network(BUILDERS[suffix].conv_net(tmp_path / f"net{suffix}"))
    with pytest.raises(InputError, match=r"--engine-program is for llama\.cpp") as raised:
        network.configure(ModelOptions(program=tmp_path / "llama-cli"))
    assert "--engine-library" in raised.value.hint


OLD_LITERT = "int LiteRtCreateModelFromFile(const char *path, void **model) { return 0; }"
OLD_ONNX_RUNTIME = """
static void *table(unsigned version) { return 0; }
static const char *release(void) { return "1.9.0"; }
void *OrtGetApiBase(void) { static void *base[] = {table, release}; return base; }
"""


@pytest.mark.parametrize(
    ("suffix", "source", "words"),
    [
        (".tflite", OLD_LITERT, "older than LiteRT 2.1.6"),
        (".tflite", OLD_ONNX_RUNTIME, "has no LiteRtCreateModelFromFile"),
        (".onnx", OLD_ONNX_RUNTIME, "ONNX Runtime 1.9.0, which lacks version 16"),
    ],
)
@pytest.mark.compiler
def test_a_library_with_another_interface(tmp_path, here, compile_c, suffix, source, words):
    model = BUILDERS[suffix].conv_net(tmp_path / f"net{suffix}")
    library = compile_c(source, "-shared", "-fPIC", name="libengine.so")
    assert words in measure(model, "-t", here, "--engine-library", library, code=2)["error"]["message"]


@pytest.mark.compiler
@pytest.mark.engine
def test_the_users_own_library_needs_no_download(tmp_path, here):
    model = onnx_models.conv_net(tmp_path / "net.onnx")
    library = shutil.copy(upstream_library(".onnx"), tmp_path / "my build.so.1")
    offline = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(tmp_path)}
    assert "--engine-library" in devprof("flash-and-measure", model, "-t", here, env=offline, code=3).stderr
    result = measure(model, "-t", here, "--engine-library", library, env=offline)
    assert result["engine"]["version"] == "1.32.0"


@pytest.mark.engine
def test_a_library_for_another_architecture():
    with pytest.raises(InputError, match="no official library") as raised:
        library_for(LITERT, None, ARM, Task("test"))
    assert "--engine-library" in raised.value.hint
    with pytest.raises(InputError, match="but the target runs aarch64"):
        library_for(LITERT, upstream_library(".tflite"), AARCH64, Task("test"))


@pytest.mark.slow
def test_a_wheel_with_another_hash_is_not_used(tmp_path, monkeypatch):
    name = f"ai_edge_litert-{LITERT.version}"
    with zipfile.ZipFile(tmp_path / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.dist-info/METADATA", f"Name: ai-edge-litert\nVersion: {LITERT.version}\n")
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\n")
        wheel.writestr("ai_edge_litert/libLiteRt.so", "something else")
    for variable, value in (("XDG_CACHE_HOME", tmp_path / "cache"), ("PIP_NO_INDEX", 1), ("PIP_FIND_LINKS", tmp_path)):
        monkeypatch.setenv(variable, str(value))
    with pytest.raises(BuildError, match="does not have the SHA-256"):
        library_for(LITERT, None, X86_64, Task("test"))
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.compiler
@pytest.mark.engine
def test_without_the_extra_a_model_is_measured_but_not_estimated(tmp_path, here):
    model = tflite_models.conv_net(tmp_path / "net.tflite")
    (tmp_path / "ai_edge_litert.py").write_text("raise ImportError")
    without = {"PYTHONPATH": str(tmp_path)}
    assert "extra `litert`" in devprof("estimate", model, env=without, code=2).stderr
    result = measure(model, "-t", here, env=without)
    assert result["job"]["rss_bytes"] and "no-estimate" in codes(result)
