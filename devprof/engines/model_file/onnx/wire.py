"""Takes the large weights out of a model's bytes before they are parsed, so that they are never read at all."""

from collections.abc import Iterator
from mmap import mmap
from typing import NamedTuple

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, TensorProto

# No shape depends on a tensor that is larger than this.
MOST_KEPT_BYTES = 4096
# A tensor whose contents were taken out has an entry of `external_data` under this key, with their length in the file.
LEFT_OUT = "bytes left out"

_VARINT, _EIGHT_BYTES, _WITH_LENGTH, _FOUR_BYTES = 0, 1, 2, 5
_MOST_DEPTH = 100
_CONTENTS = {
    TensorProto.RAW_DATA_FIELD_NUMBER,
    TensorProto.FLOAT_DATA_FIELD_NUMBER,
    TensorProto.INT32_DATA_FIELD_NUMBER,
    TensorProto.INT64_DATA_FIELD_NUMBER,
    TensorProto.DOUBLE_DATA_FIELD_NUMBER,
    TensorProto.UINT64_DATA_FIELD_NUMBER,
}
# For each kind of message, the fields that lead to tensors.
_FIELDS_TO_TENSORS: dict[type, dict[int, type]] = {
    ModelProto: {ModelProto.GRAPH_FIELD_NUMBER: GraphProto, ModelProto.FUNCTIONS_FIELD_NUMBER: FunctionProto},
    FunctionProto: {FunctionProto.NODE_FIELD_NUMBER: NodeProto},
    GraphProto: {GraphProto.NODE_FIELD_NUMBER: NodeProto, GraphProto.INITIALIZER_FIELD_NUMBER: TensorProto},
    NodeProto: {NodeProto.ATTRIBUTE_FIELD_NUMBER: AttributeProto},
    AttributeProto: {AttributeProto.T_FIELD_NUMBER: TensorProto, AttributeProto.G_FIELD_NUMBER: GraphProto},
    TensorProto: {},
}


class _WireField(NamedTuple):
    """A field of a protobuf message. It lies from `start` to `end`, and its contents begin at `body`."""

    number: int
    start: int
    body: int
    end: int


def _varint_at(data: bytes | mmap, place: int, end: int) -> tuple[int, int]:
    """Returns the varint at `place`, and the place after it."""
    value = 0
    for index, byte in enumerate(data[place : min(end, place + 10)]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, place + index + 1
    raise ValueError(f"a number at byte {place:,} has no end")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def _fields(data: bytes | mmap, place: int, end: int) -> Iterator[_WireField]:
    while place < end:
        tag, body = _varint_at(data, place, end)
        number, form = tag >> 3, tag & 7
        if not number or form not in (_VARINT, _EIGHT_BYTES, _WITH_LENGTH, _FOUR_BYTES):
            raise ValueError(f"byte {place:,} starts no field")
        if form == _VARINT:
            after = _varint_at(data, body, end)[1]
        elif form == _WITH_LENGTH:
            length, body = _varint_at(data, body, end)
            after = body + length
        else:
            after = body + (8 if form == _EIGHT_BYTES else 4)
        if after > end:
            raise ValueError(f"the field at byte {place:,} lacks its last {after - end:,} bytes")
        yield _WireField(number, place, body, after)
        place = after


def _note_of_absence(field: _WireField) -> bytes:
    """Returns the fields that record the length of a tensor's removed contents. The parser merges them in."""
    note = TensorProto()
    note.external_data.add(key=LEFT_OUT, value=str(field.end - field.body))
    if field.number == TensorProto.RAW_DATA_FIELD_NUMBER:
        note.raw_data = b""
    return bytes(note.SerializeToString())


def _stripped(data: bytes | mmap, start: int, end: int, kind: type, depth: int) -> bytes:
    if depth > _MOST_DEPTH:
        raise ValueError("its graphs are nested too deeply")
    stripped = bytearray()
    for field in _fields(data, start, end):
        is_large = field.end - field.body > MOST_KEPT_BYTES
        if is_large and kind is TensorProto and field.number in _CONTENTS:
            stripped += _note_of_absence(field)
        elif is_large and field.number in _FIELDS_TO_TENSORS[kind]:
            inner = _stripped(data, field.body, field.end, _FIELDS_TO_TENSORS[kind][field.number], depth + 1)
            stripped += _varint(field.number << 3 | _WITH_LENGTH) + _varint(len(inner)) + inner
        else:
            stripped += data[field.start : field.end]
    return bytes(stripped)


def without_weights(data: bytes | mmap) -> bytes:
    """Returns a model's bytes, less the contents of its large tensors. Raises ValueError if they are no message."""
    return _stripped(data, 0, len(data), ModelProto, 0)
