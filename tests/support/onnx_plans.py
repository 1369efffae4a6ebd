"""Short ways from a .onnx file to each stage of its estimate."""

from devprof.engines.interface import Machine
from devprof.engines.model_file.onnx.optimiser import optimised
from devprof.engines.model_file.onnx.parse import parse_model
from devprof.engines.model_file.onnx.processors import setup_of
from devprof.engines.model_file.onnx.reader import read_model
from devprof.engines.model_file.onnx.shapes import size_graph
from support.litert_plans import X86


def shapes_of(path, given):
    """A dimension that is open, and not given, is 1."""
    ports = read_model(path).inputs
    shapes = {port.name: tuple(n if isinstance(n, int) else 1 for n in port.shape or ()) for port in ports}
    return shapes | (given or {})


def sized(path, shapes=None):
    return size_graph(parse_model(path), path, shapes_of(path, shapes))


def drafted(path, level="all", arch=X86, shapes=None):
    processor = setup_of(Machine(arch, 1), {}).build.processors[0]
    return optimised(sized(path, shapes), level, processor)


def reckoned(path, settings=None, arch=X86, shapes=None):
    return read_model(path).reckon(Machine(arch, 1), shapes_of(path, shapes), settings or {})
