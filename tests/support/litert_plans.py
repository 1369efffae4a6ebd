"""Short ways from a .tflite file to each stage of its estimate."""

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from devprof.engines.interface import Machine
from devprof.engines.model_file.litert.parse import parse_file
from devprof.engines.model_file.litert.plan import plan_graph
from devprof.engines.model_file.litert.processors import setup_of
from devprof.engines.model_file.litert.reader import read_model
from devprof.engines.model_file.litert.shapes import size_as_declared
from devprof.engines.model_file.litert.simulate import MemorySimulation
from devprof.target.arch import AARCH64, ARM, X86_64, best_arch

X86 = best_arch(X86_64, ("avx", "avx2"))
ARM64 = best_arch(AARCH64, ("asimd",))
ARM32 = best_arch(ARM, ("neon",))
BUILTIN = {"kernel_mode": "builtin"}
CACHED = {"weight_cache_file_path": "weights.cache"}


def setup(settings=None, threads=1, arch=X86):
    return setup_of(Machine(arch, threads), settings or {})


def sized(path):
    return size_as_declared(parse_file(path), 0)


def planned(path, settings=None, **machine):
    return plan_graph(sized(path), setup(settings, **machine), is_main=True)


def simulated(path, settings=None, **machine):
    return MemorySimulation(parse_file(path), [sized(path)], setup(settings, **machine)).run()


def interpreter(path):
    """Returns the real LiteRT with its builtin kernels, once it has planned the model."""
    engine = Interpreter(str(path), experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES)
    engine.allocate_tensors()
    return engine


def estimated(path, settings=None, threads=1, arch=X86, shapes=None):
    model = read_model(path)
    shapes = shapes or {spec.name: spec.default_shape for spec in model.inputs}
    return model.estimate(Machine(arch, threads), shapes, settings or {})
