"""Small .tflite models with seeded weights, built with the schema's object API."""

from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

SAME, VALID = schema.Padding.SAME, schema.Padding.VALID
RELU = schema.ActivationFunctionType.RELU
TOKENS, VOCABULARY = 16, 1000
ACTIVATION_SCALE = 1 / 32


def filled(table, **fields):
    for name, value in fields.items():
        assert hasattr(table, name), name
        setattr(table, name, value)
    return table


class Net:
    """A graph under construction. Tensors are named by index, and -1 in a shape is a dynamic dimension."""

    def __init__(self, parent=None):
        """Starts a model, or a further subgraph of the `parent`'s model."""
        self.random = np.random.default_rng(0)
        self.model = parent.model if parent else self._new_model()
        self.graph = filled(schema.SubGraphT(), tensors=[], operators=[], inputs=[], outputs=[])
        self.index = len(self.model.subgraphs)
        self.model.subgraphs.append(self.graph)

    @staticmethod
    def _new_model():
        return filled(schema.ModelT(), version=3, buffers=[schema.BufferT()], operatorCodes=[], subgraphs=[])

    def tensor(self, name, shape, element="float32", scale=None, stored_shape=None):
        tensor = filled(schema.TensorT(), name=name, type=getattr(schema.TensorType, element.upper()))
        tensor.shape = list(stored_shape or [1 if extent == -1 else extent for extent in shape])
        tensor.hasRank = True
        if -1 in shape:
            tensor.shapeSignature = list(shape)
        if scale:
            tensor.quantization = filled(schema.QuantizationParametersT(), scale=[scale], zeroPoint=[0])
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def input(self, *arguments, **keywords):
        self.graph.inputs.append(self.tensor(*arguments, **keywords))
        return self.graph.inputs[-1]

    def constant(self, values, scale=None):
        """Adds a constant. A list is taken as int32."""
        array = values if isinstance(values, np.ndarray) else np.array(values, np.int32)
        index = self.tensor(f"constant_{len(self.graph.tensors)}", array.shape, array.dtype.name, scale)
        self.graph.tensors[index].buffer = len(self.model.buffers)
        self.model.buffers.append(filled(schema.BufferT(), data=np.frombuffer(array.tobytes(), np.uint8)))
        return index

    def weights(self, *shape, element="float32"):
        return self.constant(self.random.normal(0, 0.1, shape).astype(element))

    def operator(self, kind, inputs, outputs, options=None, custom_options=None):
        """Adds an operator, and returns its first output. A `kind` that the schema lacks is a custom one."""
        number = getattr(schema.BuiltinOperator, kind, schema.BuiltinOperator.CUSTOM)
        code = filled(schema.OperatorCodeT(), builtinCode=number, deprecatedBuiltinCode=min(number, 127))
        if number == schema.BuiltinOperator.CUSTOM:
            code.customCode = kind
        operator = filled(schema.OperatorT(), opcodeIndex=len(self.model.operatorCodes), inputs=inputs, outputs=outputs)
        if options:
            operator.builtinOptionsType = getattr(schema.BuiltinOptions, type(options).__name__.removesuffix("T"))
            operator.builtinOptions = options
        if custom_options:
            operator.customOptions = list(custom_options)
        self.model.operatorCodes.append(code)
        self.graph.operators.append(operator)
        return outputs[0]

    def sign(self, inputs, outputs, key="serving_default"):
        """Gives the model a signature, from tensors by their names in it."""

        def aliases(tensors):
            return [filled(schema.TensorMapT(), name=name, tensorIndex=index) for name, index in tensors.items()]

        signature = filled(schema.SignatureDefT(), signatureKey=key, subgraphIndex=self.index)
        filled(signature, inputs=aliases(inputs), outputs=aliases(outputs))
        self.model.signatureDefs = [*(self.model.signatureDefs or ()), signature]

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), file_identifier=b"TFL3")
        Path(path).write_bytes(builder.Output())
        return Path(path)


def _filter_and_bias(net, shape, outputs, quantized):
    fan_in = np.prod(shape) / outputs
    values = net.random.normal(0, np.sqrt(2 / fan_in), shape)
    if not quantized:
        return [net.constant(values.astype(np.float32)), net.weights(outputs)]
    scale = np.abs(values).max() / 127
    bias = net.random.integers(-100, 100, outputs, np.int32)
    return [net.constant(np.round(values / scale).astype(np.int8), scale), net.constant(bias, scale * ACTIVATION_SCALE)]


def conv_net(path, size=32, channels=16, quantized=False, dynamic_batch=False, dynamic_size=False):
    """Writes a model from "image", 1 x size x size x 3, to "mask", 1 x size x size x 4. Both are int8 if quantized.

    It halves the image, and resizes it to `size` whatever it was given. `size` is even.
    """
    net = Net()
    element, scale = ("int8", ACTIVATION_SCALE) if quantized else ("float32", None)
    batch = -1 if dynamic_batch else 1

    def picture(name, side, depth, is_open=dynamic_size):
        extent = -1 if is_open else side
        return net.tensor(name, [batch, extent, extent, depth], element, scale, stored_shape=[1, side, side, depth])

    def convolve(source, depth_in, target, depth, stride=1, activation=RELU):
        options = filled(schema.Conv2DOptionsT(), strideW=stride, strideH=stride, fusedActivationFunction=activation)
        weights = _filter_and_bias(net, (depth, 3, 3, depth_in), depth, quantized)
        return net.operator("CONV_2D", [source, *weights], [target], options)

    half = size // 2
    image = picture("image", size, 3)
    net.graph.inputs.append(image)
    first = convolve(image, 3, picture("first", size, channels), channels)
    halved = convolve(first, channels, picture("halved", half, channels), channels, stride=2)
    depthwise = net.operator(
        "DEPTHWISE_CONV_2D",
        [halved, *_filter_and_bias(net, (1, 3, 3, channels), channels, quantized)],
        [picture("depthwise", half, channels)],
        filled(schema.DepthwiseConv2DOptionsT(), strideW=1, strideH=1, depthMultiplier=1),
    )
    resized = net.operator(
        "RESIZE_BILINEAR",
        [depthwise, net.constant([size, size])],
        [picture("resized", size, channels, is_open=False)],
        schema.ResizeBilinearOptionsT(),
    )
    return net.save(path, convolve(resized, channels, picture("mask", size, 4, is_open=False), 4, activation=0))


def two_inputs(path, width=8):
    """Writes a model with two inputs and two outputs, which its signature lists in another order than its graph.

    They are "tokens" (int32, 1x16, below 1000), "offsets" (1x16xwidth), "sum" (the same) and "scores" (1x16x4).
    """
    net = Net()
    tokens = net.input("serving_default_tokens:0", [1, TOKENS], "int32")
    offsets = net.input("serving_default_offsets:0", [1, TOKENS, width])
    flat = net.operator("RESHAPE", [tokens, net.constant([TOKENS])], [net.tensor("flat", [TOKENS], "int32")])
    table = net.weights(VOCABULARY, width)
    rows = net.operator("GATHER", [table, flat], [net.tensor("rows", [TOKENS, width])], schema.GatherOptionsT())
    total = net.operator("ADD", [rows, offsets], [net.tensor("call:0", [1, TOKENS, width])], schema.AddOptionsT())
    scores = net.operator(
        "FULLY_CONNECTED",
        [total, net.weights(4, width), net.weights(4)],
        [net.tensor("call:1", [1, TOKENS, 4])],
        filled(schema.FullyConnectedOptionsT(), keepNumDims=True),
    )
    net.sign({"offsets": offsets, "tokens": tokens}, {"scores": scores, "sum": total})
    return net.save(path, total, scores)


def one_operator(path, kind):
    """Writes a model from "x" to "y", both 1x8."""
    net = Net()
    return net.save(path, net.operator(kind, [net.input("x", [1, 8])], [net.tensor("y", [1, 8])]))


def for_accelerator(path, operator="edgetpu-custom-op"):
    return one_operator(path, operator)


def open_output(path):
    """Writes a model whose output's size is known only once it has run."""
    net = Net()
    return net.save(path, net.operator("WHERE", [net.input("x", [8], "bool")], [net.tensor("places", [1, 1], "int64")]))


def two_signatures(path, rows=1024):
    """Writes a model whose `decode` is the ABS of an "x" of 1x8, and whose `encode` the NEG of one of rows x 1024."""
    first = Net()
    for net, key, kind, shape in ((first, "decode", "ABS", [1, 8]), (Net(first), "encode", "NEG", [rows, 1024])):
        net.graph.outputs = [elementwise(net, kind, net.input(f"{key}_x", shape))]
        net.sign({"x": net.graph.inputs[0]}, {f"{key}d": net.graph.outputs[0]}, key)
    return first.save(path, *first.graph.outputs)


def keras_reshape(path, *last_kinds):
    """Writes what Keras makes of Reshape((-1, 2)) with an open batch, and operators after it. "x" is ?x32x32x8.

    The shapes that the file stores after the Reshape are far too small, as a converter leaves them.
    """
    net = Net()
    source = elementwise(net, "ABS", net.input("x", [-1, 32, 32, 8]))
    shape = net.operator(
        "SHAPE", [source], [net.tensor("shape", [4], "int32")], filled(schema.ShapeOptionsT(), outType=2)
    )
    limits = [net.constant([bound]) for bound in (0, 1, 1)]
    first = filled(schema.StridedSliceOptionsT(), shrinkAxisMask=1)
    batch = net.operator("STRIDED_SLICE", [shape, *limits], [net.tensor("batch", [], "int32")], first)
    extents = [batch, net.constant(-1), net.constant(2)]
    new = net.operator("PACK", extents, [net.tensor("new", [3], "int32")], filled(schema.PackOptionsT(), valuesCount=3))
    tensor = net.operator("RESHAPE", [source, new], [net.tensor("pairs", [-1, -1, 2])])
    for kind in last_kinds:
        tensor = net.operator(kind, [tensor], [net.tensor(kind.lower(), [-1, -1, 2])])
    return net.save(path, tensor)


def rejected(path):
    """Writes a model that LiteRT refuses with "quantized_dimension must be in range [0, 1). Was 3."."""
    net = Net()
    source = net.input("x", [1, 8], "int8", ACTIVATION_SCALE)
    weights, bias = _filter_and_bias(net, (4, 8), 4, quantized=True)
    filled(net.graph.tensors[bias].quantization, scale=[0.01] * 4, zeroPoint=[0] * 4, quantizedDimension=3)
    target = net.tensor("y", [1, 4], "int8", ACTIVATION_SCALE)
    net.operator("FULLY_CONNECTED", [source, weights, bias], [target], schema.FullyConnectedOptionsT())
    return net.save(path, target)


def convolve(net, source, outputs, taps=3, stride=1, padding=SAME, filters=None):
    """Adds a CONV_2D of a square picture. Its filters are float32 unless they are given."""
    batch, side, _, depth = net.graph.tensors[source].shape
    reach = 1 if padding == SAME else taps
    side = (side - reach) // stride + 1
    if filters is None:
        filters = net.weights(outputs, taps, taps, depth)
    target = net.tensor(f"conv_{len(net.graph.operators)}", [batch, side, side, outputs])
    options = filled(schema.Conv2DOptionsT(), strideW=stride, strideH=stride, padding=padding)
    return net.operator("CONV_2D", [source, filters, net.weights(outputs)], [target], options)


def elementwise(net, kind, *sources):
    """Adds an operator whose output has the shape of its first input."""
    target = net.tensor(f"{kind.lower()}_{len(net.graph.operators)}", net.graph.tensors[sources[0]].shape)
    return net.operator(kind, list(sources), [target])


def dense(net, source, weights):
    """Adds a FULLY_CONNECTED with no bias."""
    shape = [net.graph.tensors[source].shape[0], net.graph.tensors[weights].shape[0]]
    target = net.tensor(f"dense_{len(net.graph.operators)}", shape)
    return net.operator("FULLY_CONNECTED", [source, weights, -1], [target], schema.FullyConnectedOptionsT())


def half_weights(net, *shape):
    """Adds weights that are stored as float16, and read as float32."""
    return elementwise(net, "DEQUANTIZE", net.weights(*shape, element="float16"))


def byte_weights(net, *shape):
    """Adds weights of int8, as a model that is quantized to a dynamic range has them."""
    return net.constant(net.random.integers(-127, 128, shape, np.int8), scale=0.001)
