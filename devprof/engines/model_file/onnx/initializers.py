"""The tensors whose contents a file gives, and the attributes of its operators."""

from pathlib import Path
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from devprof.engines.model_file.onnx.external import contents_of, is_external
from devprof.engines.model_file.onnx.graph import OnnxTensor, bytes_of, is_numeric
from devprof.engines.model_file.onnx.parse import bytes_left_out
from devprof.engines.model_file.onnx.wire import MOST_KEPT_BYTES
from devprof.engines.simulation.folding import Numbers

_PLAIN_ATTRIBUTES = {
    *(AttributeProto.INT, AttributeProto.FLOAT, AttributeProto.STRING),
    *(AttributeProto.INTS, AttributeProto.FLOATS),
}
# A Constant operator may give its value as plain numbers.
_ELEMENT_OF_ATTRIBUTE = {
    AttributeProto.INT: TensorProto.INT64,
    AttributeProto.INTS: TensorProto.INT64,
    AttributeProto.FLOAT: TensorProto.FLOAT,
    AttributeProto.FLOATS: TensorProto.FLOAT,
}
_MOST_EXTERNAL_BYTES_READ = 1024
# Contents that are a list of numbers, and not raw bytes, take at least a word for each.
_LEAST_LISTED_BYTES = 4


def _value_of(proto: TensorProto, folder: Path) -> Numbers | None:
    size = bytes_of(proto.data_type, proto.dims)
    if not is_numeric(proto.data_type) or size > MOST_KEPT_BYTES or bytes_left_out(proto):
        return None
    if is_external(proto):
        if size > _MOST_EXTERNAL_BYTES_READ:
            return None
        proto = TensorProto(data_type=proto.data_type, dims=proto.dims, raw_data=contents_of(proto, folder))
    try:
        return numpy_helper.to_array(proto)
    except (TypeError, ValueError):
        return None


def initializer_tensor(name: str, proto: TensorProto, folder: Path) -> OnnxTensor:
    """Returns the tensor of an initializer, with its value if that is small."""
    shape = tuple(proto.dims)
    tensor = OnnxTensor(name, proto.data_type, shape, symbolic_shape=shape, constant=True, mapped=is_external(proto))
    tensor.value = _value_of(proto, folder)
    if not proto.HasField("raw_data"):
        tensor.parsed_bytes = max(tensor.bytes, _LEAST_LISTED_BYTES * tensor.count)
    return tensor


def dense_tensor(name: str, proto: SparseTensorProto) -> OnnxTensor:
    """Returns the tensor of a sparse initializer, whose zeros the engine fills in as it loads."""
    shape = tuple(max(size, 0) for size in proto.dims)
    return OnnxTensor(name, proto.values.data_type, shape, symbolic_shape=shape, constant=True)


def tensor_of_constant(node: NodeProto, folder: Path) -> OnnxTensor:
    """Returns the tensor of a Constant operator that has one attribute and one output."""
    name, attribute = node.output[0], node.attribute[0]
    if attribute.HasField("t"):
        return initializer_tensor(name, attribute.t, folder)
    if attribute.HasField("sparse_tensor"):
        return dense_tensor(name, attribute.sparse_tensor)
    if attribute.type not in _ELEMENT_OF_ATTRIBUTE or attribute.ref_attr_name:
        return OnnxTensor(name, TensorProto.STRING, constant=True)
    element = _ELEMENT_OF_ATTRIBUTE[attribute.type]
    value = np.array(helper.get_attribute_value(attribute), helper.tensor_dtype_to_np_dtype(element))
    return OnnxTensor(name, element, value.shape, symbolic_shape=value.shape, value=value, constant=True)


def attributes_of(node: NodeProto, folder: Path) -> dict[str, Any]:
    """Returns a node's attributes that are numbers, text (as bytes) or small tensors."""
    found = {}
    for attribute in node.attribute:
        if attribute.type in _PLAIN_ATTRIBUTES and not attribute.ref_attr_name:
            found[attribute.name] = helper.get_attribute_value(attribute)
        elif attribute.HasField("t"):
            found[attribute.name] = _value_of(attribute.t, folder)
    return found
