"""The optimiser's pass for x86 that lays images out in blocks of channels (NCHWc), and reorders the filters to suit."""

from dataclasses import replace

from onnx import TensorProto

from devprof.base.units import round_up
from devprof.engines.model_file.onnx.editable_graph import EditableGraph
from devprof.engines.model_file.onnx.graph import ABSENT, NCHWC, OnnxNode, OnnxTensor

# Channels are padded to a whole block if they are a multiple of this.
_CHANNEL_STEP = 4
# A transposition of these kinds is done along with the change of layout.
_CHANNELS_FIRST, _CHANNELS_LAST = [0, 3, 1, 2], [0, 2, 3, 1]
_FUSED_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh", "HardSigmoid")
_ON_ANY_LAYOUT = (*_FUSED_ACTIVATIONS, "Gelu", "QuickGelu")


def _is_image(tensor: OnnxTensor) -> bool:
    return tensor.sized and tensor.element == TensorProto.FLOAT and len(tensor.shape) == 4


class _NchwcTransformer:
    """Changes a graph node by node, and keeps the NCHWc form of each image that has one."""

    def __init__(self, graph: EditableGraph, block: int) -> None:
        self.graph = graph
        self.block = block
        # The NCHWc form of each image that an NCHWc operator writes.
        self.written: dict[OnnxTensor, OnnxTensor] = {}
        self.reordered: dict[OnnxTensor, OnnxTensor] = {}

    def _padded(self, image: OnnxTensor) -> OnnxTensor:
        """Returns the NCHWc form of an image.

        It is a new tensor, so the names that the file gave to its height and width are lost.
        """
        batch, channels, *sizes = image.shape
        channels = round_up(channels, self.block)
        symbolic_shape = None
        if image.symbolic_shape and len(image.symbolic_shape) == len(image.shape):
            known = [size if isinstance(size, int) else None for size in image.symbolic_shape[2:]]
            symbolic_shape = (image.symbolic_shape[0], channels, *known)
        return replace(image, shape=(batch, channels, *sizes), symbolic_shape=symbolic_shape)

    def _untransposed(self, image: OnnxTensor) -> OnnxTensor:
        writer = self.graph.writer(image, "Transpose")
        if writer and writer.attributes.get("perm") == _CHANNELS_FIRST and self.graph.is_read_once(image):
            return writer.input(0)
        return image

    def _as_nchwc(self, image: OnnxTensor) -> OnnxTensor:
        if image in self.written:
            return self.written[image]
        if image not in self.reordered:
            self.reordered[image] = self._padded(image)
            self.graph.put_op("ReorderInput", [self._untransposed(image)], self.reordered[image])
        return self.reordered[image]

    def _register(self, image: OnnxTensor, nchwc: OnnxTensor) -> None:
        """Records an image's NCHWc form. The plain form is made only if something still reads it."""
        self.written[image] = nchwc
        self.graph.put_op("ReorderOutput", [nchwc], image)

    def _put(self, node: OnnxNode, op: str, inputs: list[OnnxTensor]) -> OnnxNode:
        nchwc = self.graph.put(OnnxNode(op, inputs, [self._padded(node.output)], dict(node.attributes), NCHWC))
        self._register(node.output, nchwc.output)
        return nchwc

    def _keep(self, node: OnnxNode, inputs: list[OnnxTensor]) -> None:
        """Gives NCHWc inputs and outputs to an operator that takes either layout."""
        image = node.output
        node.inputs, node.outputs = inputs, [self._padded(image)]
        self.graph.writers[node.output] = node
        self._register(image, node.output)

    def _padded_depth(self, node: OnnxNode) -> int | None:
        """Returns the second dimension of the reordered filters, or None if there is no kernel for them."""
        outputs, depth = node.inputs[1].shape[:2]
        groups = node.attributes.get("group", 1)
        if groups == 1:
            if depth < self.block:
                return depth
            return None if depth % _CHANNEL_STEP else round_up(depth, self.block)
        if depth == 1 and outputs == groups:
            return None if outputs % _CHANNEL_STEP else 1
        return None if depth % self.block or outputs % (groups * self.block) else depth

    def _convolution(self, node: OnnxNode) -> None:
        image, filters = node.input(0), node.input(1)
        if not _is_image(filters) or not all(map(self.graph.is_fixed, node.inputs[1:])):
            return
        depth = self._padded_depth(node)
        if depth is None:
            return
        if filters not in self.reordered:
            shape = (round_up(filters.shape[0], self.block), depth, *filters.shape[2:])
            self.reordered[filters] = replace(filters, shape=shape, mapped=False)
            self.graph.make_weights([filters], [self.reordered[filters]], transient_copies=2)
        if image.shape[1] >= self.block or node.attributes.get("group", 1) != 1:
            image = self._as_nchwc(image)
        nchwc = self._put(node, "Conv", [image, self.reordered[filters], node.input(2)])
        if node.op == "FusedConv":
            nchwc.attributes["activation"] = b"fused"

    def _open_convolution(self, image: OnnxTensor) -> OnnxNode | None:
        """Returns the convolution that writes the image, if it can still take on the work of its one reader."""
        node = self.graph.writer(self.written[image], "Conv")
        if node and "activation" not in node.attributes and self.graph.is_read_once(image):
            return node
        return None

    def _activation(self, node: OnnxNode) -> None:
        convolution = self._open_convolution(node.inputs[0])
        if convolution and node.op in _FUSED_ACTIVATIONS:
            convolution.attributes["activation"] = b"fused"
            self._register(node.output, convolution.output)
        else:
            self._keep(node, [self.written[node.inputs[0]]])

    def _elementwise(self, node: OnnxNode) -> None:
        nchwc = [self.written[image] for image in node.inputs]
        is_alike = len({image.shape for image in node.inputs}) == 1
        if is_alike and node.op != "Mul" and len(set(nchwc)) == len(nchwc) == 2:
            for image, other in zip(node.inputs, reversed(nchwc), strict=True):
                convolution = self._open_convolution(image)
                if convolution and convolution.input(3) is ABSENT:
                    convolution.inputs.append(other)
                    self._register(node.output, convolution.output)
                    return
        if is_alike or node.op != "Mul":
            self._keep(node, nchwc)

    def _has_whole_blocks(self, image: OnnxTensor) -> bool:
        return _is_image(image) and image.shape[1] % self.block == 0

    def _after_nchwc(self, node: OnnxNode) -> None:
        """Transforms the operators that are changed only if their images are in blocks already."""
        image = node.inputs[0]
        are_all_nchwc = all(tensor in self.written for tensor in node.inputs)
        if node.op in _ON_ANY_LAYOUT:
            self._activation(node)
        elif node.op in ("Add", "Sum", "Mul") and are_all_nchwc:
            self._elementwise(node)
        elif node.op == "Concat" and are_all_nchwc and node.attributes.get("axis") == 1:
            if all(map(self._has_whole_blocks, node.inputs)):
                self._keep(node, [self.written[tensor] for tensor in node.inputs])
        elif node.op == "Transpose" and node.attributes.get("perm") == _CHANNELS_LAST:
            self.graph.put_op("ReorderOutput", [self.written[image]], node.output)
        elif node.op == "BatchNormalization":
            self._put(node, "Conv", [self.written[image], ABSENT, ABSENT])
        elif node.op in ("Resize", "Upsample") and all(tensor.constant for tensor in node.inputs[1:]):
            self._put(node, "Upsample", [self.written[image]])
        elif node.op in ("GlobalAveragePool", "GlobalMaxPool") and self._has_whole_blocks(image):
            self._put(node, node.op, [self.written[image]])

    def change(self, node: OnnxNode) -> None:
        if node.domain == NCHWC or len(node.outputs) > 1 or not (_is_image(node.output) and _is_image(node.input(0))):
            return
        if node.op in ("Conv", "FusedConv") and len(node.inputs) <= 3:
            self._convolution(node)
        elif node.op in ("MaxPool", "AveragePool") and self._has_whole_blocks(node.inputs[0]):
            self._put(node, node.op, [self._as_nchwc(node.inputs[0])])
        elif node.inputs[0] in self.written:
            self._after_nchwc(node)


def transform_to_nchwc(graph: EditableGraph, block: int) -> None:
    """Lays a graph's images out in blocks of channels. `block` is the number of floats in a vector."""
    layout = _NchwcTransformer(graph, block)
    for node in graph.nodes:
        layout.change(node)
    graph.resolve()
