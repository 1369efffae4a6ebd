"""What each model of an application holds, against what it adds to an unprofiled run."""

import subprocess
import sys

import pytest
from support import onnx_models, tflite_models
from support.programs import PRELUDE, rss_alone

from devprof import api
from devprof.base.progress import Task
from devprof.engines.model_file.library import library_for
from devprof.engines.model_file.onnx.engine import ONNX_RUNTIME
from devprof.target.arch import host_arch

pytestmark = pytest.mark.engine

# In both, one function loads all models and one line runs them in turn.
IN_PYTHON = """import sys
from ai_edge_litert.interpreter import Interpreter
def load(path):
    interpreter = Interpreter(model_path=path, num_threads=2)
    interpreter.allocate_tensors()
    return interpreter
models = [load(path) for path in sys.argv[1:]]
for model in models * 2: model.invoke()
print(open("/proc/self/smaps_rollup").read())
"""
# The wheel has no headers, so each function is called by its place in the table.
IN_CPP = (
    PRELUDE
    + r"""
#include <malloc.h>
#include <vector>
extern "C" void **(**OrtGetApiBase())(int);
static void **api = (*OrtGetApiBase())(16);
template <class... A> static void call(int place, A... a) { if (((void *(*)(A...))api[place])(a...)) abort(); }
struct Model { void *session, *input; char *input_name, *output_name; };
static Model load(void *environment, const char *path) {
  Model model;
  void *options, *allocator, *type, *tensor;
  int element;
  size_t rank;
  int64_t shape[8];
  call(10, &options), call(24, options, 2), call(7, environment, path, options, &model.session), call(78, &allocator);
  call(36, model.session, 0L, allocator, &model.input_name), call(37, model.session, 0L, allocator, &model.output_name);
  call(33, model.session, 0L, &type), call(55, type, &tensor), call(60, tensor, &element), call(61, tensor, &rank);
  call(62, tensor, shape, rank);
  size_t bytes = element == 1 ? 4 : 8;
  for (size_t i = 0; i < rank; i++) bytes *= shape[i] = shape[i] > 0 ? shape[i] : 1;
  void *memory;
  call(69, 1, 0, &memory), call(49, memory, calloc(bytes, 1), bytes, shape, rank, element, &model.input);
  return model;
}
int main(int argc, char **argv) {
  mallopt(M_MMAP_THRESHOLD, 1 << 17); // or glibc would keep what loading frees, which has a row of its own
  void *environment;
  call(3, 3, "app", &environment);
  std::vector<Model> models;
  for (int i = 1; i < argc; i++) models.push_back(load(environment, argv[i]));
  for (int round = 0; round < 2; round++)
    for (Model &model : models) {
      void *output = nullptr;
      call(9, model.session, nullptr, &model.input_name, &model.input, 1L, &model.output_name, 1L, &output);
      ((void (*)(void *))api[96])(output);
    }
  say_rss();
}"""
)


def check(command, paths, engine, here, out):
    """Each model adds what the run with both has beyond the run with only the other."""
    both = rss_alone(*command, *paths)
    added = {str(path): both - rss_alone(*command, other) for path, other in zip(paths, paths[::-1], strict=True)}
    request = api.make_request(command[0], arguments=list(map(str, [*command[1:], *paths])))
    run = api.flash_and_measure(request, here, out=out)
    (result,) = run.results
    assert {model.path: model.bytes for model in result.models} == pytest.approx(added, rel=0.15)
    assert {model.engine for model in result.models} == {engine} and all(model.source for model in result.models)
    assert [owner.kind for owner in result.owners].count("model") == 2
    assert result.models[0].shrink_command.startswith(f"devprof shrink {result.models[0].path} -t {here} ")
    assert f"devprof shrink {result.models[0].path} " in api.report(run, "text")


def test_two_litert_models_in_python_whose_files_have_one_name(here, tmp_path):
    paths = [tmp_path / folder / "model.tflite" for folder in ("conv", "dense")]
    for path in paths:
        path.parent.mkdir()
    tflite_models.conv_net(paths[0], size=320, channels=64)
    net = tflite_models.Net()
    net.save(tmp_path / "blob", tflite_models.dense(net, net.input("x", [1, 2048]), net.weights(2048, 2048)))
    paths[1].symlink_to(tmp_path / "blob")
    (tmp_path / "app.py").write_text(IN_PYTHON)
    check([sys.executable, tmp_path / "app.py"], paths, "litert", here, tmp_path / "run")


def test_two_onnx_models_in_cpp(compile_c, here, tmp_path):
    library = library_for(ONNX_RUNTIME, None, host_arch().isa, Task("test"))
    soname = subprocess.check_output(["objdump", "-p", library], text=True).split("SONAME")[1].split()[0]
    (tmp_path / soname).symlink_to(library)
    program = compile_c(IN_CPP, library, f"-Wl,-rpath,{tmp_path}", compiler="g++")
    paths = [tmp_path / "conv.onnx", tmp_path / "wide.onnx"]
    onnx_models.conv_net(paths[0], size=288, channels=64)
    onnx_models.conv_net(paths[1], size=8, channels=384, external=True)
    check([program], paths, "onnx", here, tmp_path / "run")
