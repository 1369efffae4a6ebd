"""Reads an operator of a .tflite file, with those of its options that bear on shapes or memory."""

import functools
import struct
from typing import Any

from ai_edge_litert import schema_py_generated as schema  # type: ignore[import-untyped]
from flatbuffers import flexbuffers  # type: ignore[import-untyped]

from devprof.engines.model_file.litert.graph import LiteOperator

DETECTION = "TFLite_Detection_PostProcess"
TRANSPOSE_CONV_WITH_BIAS = "Convolution2DTransposeBias"

_NUMBERS = (
    *("Padding", "StrideW", "StrideH", "DilationWFactor", "DilationHFactor", "FilterWidth", "FilterHeight"),
    *("Axis", "BatchDims", "KeepDims", "KeepNumDims", "BlockSize", "AdjX", "AdjY"),
    *("BeginMask", "EndMask", "EllipsisMask", "NewAxisMask", "ShrinkAxisMask", "Offset"),
)
_LISTS = ("NewShape", "SqueezeDims")
# The condition of a loop comes before its body.
_CALLS = (
    *("CondSubgraphIndex", "BodySubgraphIndex", "ThenSubgraphIndex", "ElseSubgraphIndex"),
    *("InitSubgraphIndex", "DecompositionSubgraphIndex"),
)
_DETECTION_OPTIONS = ("max_detections", "max_classes_per_detection")
_MOST_IN_A_LIST = 1 << 16


def names_by_number(enumeration: type) -> dict[int, str]:
    """Returns the names in one of the schema's enumerations, by their numbers."""
    return {number: name for name, number in vars(enumeration).items() if not name.startswith("_")}


_KINDS = names_by_number(schema.BuiltinOperator)
_OPTION_TABLES = names_by_number(schema.BuiltinOptions)
_LATER_OPTION_TABLES = names_by_number(schema.BuiltinOptions2)


def integers(table: Any, field: str) -> tuple[int, ...]:
    """Returns a short vector of a table. Raises ValueError for one that is too long to be real."""
    length = getattr(table, f"{field}Length")()
    if length > _MOST_IN_A_LIST:
        raise ValueError(f"a list has {length} entries")
    if not length:
        return ()
    return tuple(getattr(table, f"{field}AsNumpy")().tolist())


def union_table(name: str | None, table: Any) -> Any:
    """Returns the member of a union, as the schema's class of that name, or None if there is none."""
    if table is None or name is None or name == "NONE":
        return None
    member = getattr(schema, name)()
    member.Init(table.Bytes, table.Pos)
    return member


def kind_of(code: Any) -> tuple[str, bool]:
    """Returns the name of an operator code, and whether it is a custom one."""
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    if number == schema.BuiltinOperator.CUSTOM:
        return (code.CustomCode() or b"").decode(errors="replace"), True
    if number not in _KINDS:
        return f"operator code {number}", True
    return _KINDS[number], False


def _options_table(operator: Any) -> Any:
    if operator.BuiltinOptionsType():
        return union_table(_OPTION_TABLES.get(operator.BuiltinOptionsType()), operator.BuiltinOptions())
    return union_table(_LATER_OPTION_TABLES.get(operator.BuiltinOptions2Type()), operator.BuiltinOptions2())


@functools.cache
def _scalar_fields(table: type, wanted: tuple[str, ...]) -> list[str]:
    return [name for name in wanted if hasattr(table, name) and not hasattr(table, f"{name}Length")]


def _custom_options(kind: str, operator: Any) -> dict[str, int]:
    if kind not in (DETECTION, TRANSPOSE_CONV_WITH_BIAS):
        return {}
    data = bytes(integers(operator, "CustomOptions"))
    if kind == TRANSPOSE_CONV_WITH_BIAS:
        padding, stride_width, stride_height = struct.unpack_from("<3i", data)
        # It has the C interface's number for the padding, which is one more than the schema's.
        return {"Padding": padding - 1, "StrideW": stride_width, "StrideH": stride_height}
    options = flexbuffers.GetRoot(data).AsMap
    return {name: options[name].AsInt for name in _DETECTION_OPTIONS}


def read_operator(operator: Any, index: int, kinds: list[tuple[str, bool]]) -> LiteOperator:
    """Reads an operator's table. `kinds` has what `kind_of` gives for each of the file's operator codes."""
    kind, is_custom = kinds[operator.OpcodeIndex()]
    table = _options_table(operator)
    fields: type = type(table)
    options = {name: int(getattr(table, name)()) for name in _scalar_fields(fields, _NUMBERS)}
    return LiteOperator(
        index=index,
        kind=kind,
        inputs=integers(operator, "Inputs"),
        outputs=integers(operator, "Outputs"),
        options=options | _custom_options(kind, operator),
        lists={name: integers(table, name) for name in _LISTS if hasattr(table, f"{name}Length")},
        calls=tuple(getattr(table, name)() for name in _scalar_fields(fields, _CALLS)),
        is_custom=is_custom,
    )
