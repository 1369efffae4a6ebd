"""Small ONNX models with seeded weights. Each function writes one, and returns its path."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

IR_VERSION = 8
OPSET = 17
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class GraphBuilder:
    """A graph in the making. Each method returns the name of the tensor that it adds."""

    def __init__(self, prefix=""):
        self.prefix = prefix
        self.inputs, self.nodes, self.initializers = [], [], []
        self.random = np.random.default_rng(0)

    def input(self, name, shape, element=FLOAT):
        self.inputs.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def constant(self, value, dtype=np.int64):
        name = f"{self.prefix}constant{len(self.initializers)}"
        self.initializers.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weights(self, *shape, fan_in=1):
        return self.constant(self.random.standard_normal(shape) / np.sqrt(fan_in), np.float32)

    def add(self, op, *inputs, name=None, **attributes):
        name = name or f"{self.prefix}{op.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def graph(self, outputs):
        """Returns the graph. `outputs` are names, or descriptions with a type and a shape."""
        described = [helper.make_empty_tensor_value_info(out) if isinstance(out, str) else out for out in outputs]
        return helper.make_graph(self.nodes, f"{self.prefix}graph", self.inputs, described, self.initializers)

    def save(self, path, *outputs, external=False, functions=()):
        """Writes the model. External data goes to the model's name with `.data` added."""
        path = Path(path)
        domains = sorted({node.domain for node in self.nodes} - {""})
        opsets = [helper.make_opsetid("", OPSET), *(helper.make_opsetid(domain, 1) for domain in domains)]
        model = helper.make_model(self.graph(outputs), ir_version=IR_VERSION, opset_imports=opsets, functions=functions)
        data = path.with_name(f"{path.name}.data")
        data.unlink(missing_ok=True)  # it would be appended to
        onnx.save(model, path, save_as_external_data=external, location=data.name, size_threshold=256)
        return path


def conv_net(path, size=32, channels=16, dynamic=False, external=False):
    """Writes a model from "image", 1 x 3 x size x size, to ten "scores"."""
    net = GraphBuilder()
    image = net.input("image", ["batch", 3, "height", "width"] if dynamic else [1, 3, size, size])

    def convolved(source, inputs, outputs, name, stride=1):
        filters, bias = net.weights(outputs, inputs, 3, 3, fan_in=9 * inputs), net.weights(outputs, fan_in=100)
        result = net.add("Conv", source, filters, bias, name=name, pads=[1] * 4, strides=[stride] * 2)
        return net.add("Relu", result, name=f"{name}_relu")

    first = convolved(image, 3, channels, "first")
    second = convolved(first, channels, channels, "second")
    third = convolved(net.add("Add", first, second, name="sum"), channels, 2 * channels, "third", stride=2)
    features = net.add("Flatten", net.add("GlobalMaxPool", third, name="pooled"), name="features")
    net.add("Gemm", features, net.weights(2 * channels, 10, fan_in=channels), net.weights(10), name="scores")
    scores = helper.make_tensor_value_info("scores", FLOAT, ["batch" if dynamic else 1, 10])
    return net.save(path, scores, external=external)


def encoder(path, rows=1000, width=64, external=False):
    """Writes a model from "tokens" and "mask", batch x length, to "encoded". Its four heads must divide `width`."""
    net = GraphBuilder()
    tokens = net.input("tokens", ["batch", "length"], INT64)
    mask = net.input("mask", ["batch", "length"], INT64)
    embedded = net.add("Gather", net.weights(rows, width), tokens, name="embedded")
    leading = net.add("Slice", net.add("Shape", embedded), net.constant([0]), net.constant([2]))
    by_heads = net.add("Concat", leading, net.constant([4, width // 4]), axis=0)

    def dense(source, inputs=width, outputs=width, name=None):
        return net.add("MatMul", source, net.weights(inputs, outputs, fan_in=inputs), name=name)

    def heads(order):
        return net.add("Transpose", net.add("Reshape", dense(embedded), by_heads), perm=order)

    scores = net.add("MatMul", heads([0, 2, 1, 3]), heads([0, 2, 3, 1]), name="scores")
    allowed = net.add("Unsqueeze", net.add("Cast", mask, to=FLOAT), net.constant([1, 2]))
    attention = net.add("Softmax", net.add("Mul", scores, allowed), name="attention")
    mixed = net.add("Transpose", net.add("MatMul", attention, heads([0, 2, 1, 3])), perm=[0, 2, 1, 3])
    joined = net.add("Reshape", mixed, net.add("Concat", leading, net.constant([-1]), axis=0), name="joined")
    hidden = net.add("Relu", dense(joined, outputs=4 * width, name="hidden"))
    net.add("Add", dense(hidden, inputs=4 * width), embedded, name="encoded")
    return net.save(
        path, helper.make_tensor_value_info("encoded", FLOAT, ["batch", "length", width]), external=external
    )


def from_text(path, graph, opset=OPSET, **weights):
    """Writes a model from a graph in ONNX's own syntax, and arrays by name."""
    imports = f'"" : {opset}, "com.microsoft" : 1, "ai.onnx.ml" : 2'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> net {graph}")
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items())
    onnx.save(model, path)
    return Path(path)


def for_accelerator(path):
    net = GraphBuilder()
    attributes = {"embed_mode": 1, "ep_cache_context": b"compiled", "source": "QNNExecutionProvider"}
    net.add("EPContext", net.input("image", [1, 3, 8, 8]), name="scores", domain="com.microsoft", **attributes)
    return net.save(path, helper.make_tensor_value_info("scores", FLOAT, [1, 10]))


def rejected(path):
    """Writes a model that parses, though no engine has its operator, Mystery."""
    net = GraphBuilder()
    net.add("Mystery", net.input("image", [1, 3, 8, 8]), name="scores", domain="org.example")
    return net.save(path, helper.make_tensor_value_info("scores", FLOAT, [1, 10]))
