"""Short ways from a .onnx file to each stage of its estimate."""

from devprof.engines.interface import Machine
from devprof.engines.model_file.onnx.optimiser import optimised
from devprof.engines.model_file.onnx.parse import parse_model
from devprof.engines.model_file.onnx.plan import likeliest_plan
from devprof.engines.model_file.onnx.processors import setup_of
from devprof.engines.model_file.onnx.reader import read_model
from devprof.engines.model_file.onnx.shapes import size_graph
from devprof.engines.model_file.onnx.simulate import MemorySimulation
from support.litert_plans import X86


def shapes_of(path, given):
    """Returns each input's shape. A dimension that is open, and not given, is 1."""
    specs = read_model(path).inputs
    shapes = {spec.name: tuple(n if isinstance(n, int) else 1 for n in spec.shape or ()) for spec in specs}
    return shapes | (given or {})


def sized(path, shapes=None):
    return size_graph(parse_model(path), path, shapes_of(path, shapes))


def optimised_graph(path, level="all", arch=X86, shapes=None):
    processor = setup_of(Machine(arch, 1), {}).build.processors[0]
    return optimised(sized(path, shapes), level, processor)


def simulation(path, settings=None, arch=X86, shapes=None):
    graph, setup = sized(path, shapes), setup_of(Machine(arch, 1), settings or {})
    return MemorySimulation(graph, likeliest_plan(graph, setup), setup)


def estimated(path, settings=None, arch=X86, shapes=None):
    return read_model(path).estimate(Machine(arch, 1), shapes_of(path, shapes), settings or {})
