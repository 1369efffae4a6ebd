"""Every type of input that an engine runs reaches the model, given or seeded."""

import numpy as np
import pytest
from support.onnx_models import from_text
from support.runners import run_bare
from support.tflite_models import Net

pytestmark = [pytest.mark.compiler, pytest.mark.engine]

HALVES = np.array([0.5, -2, 1], np.float32)
TO_FLOAT = "({}[3] x) => (float[3] y) {{ y = Cast<to=1>(x) }}"
WORDS = np.array(["tea", "", "café"])
CASES = {
    "string": (
        "(string[3] x) => (int64[3] y)"
        '{ y = ai.onnx.ml.LabelEncoder<keys_strings=["café", "tea"], values_int64s=[7, 8]>(x) }',
        {"x": WORDS},
        np.array([8, -1, 7]),
    ),
    "string out": (
        "(string[3] x) => (string[3] y) { y = StringConcat(x, x) }",
        {"x": WORDS},
        np.char.add(WORDS, WORDS),
    ),
    "bfloat16": (TO_FLOAT.format("bfloat16"), {"x": (HALVES.view(np.uint32) >> 16).astype(np.uint16)}, HALVES),
    "float8": (TO_FLOAT.format("float8e4m3fn"), {"x": np.array([0x30, 0xC0, 0x38], np.uint8)}, HALVES),
    "int4": (
        "(int4[3] x) => (float[3] y) <float scale = {0.5}> { y = DequantizeLinear(x, scale) }",
        {"x": np.array([1, -4, 2], np.int8)},
        HALVES,
    ),
    "optional": ("(optional(float[3]) x) => (float[3] y) { y = OptionalGetElement(x) }", {"x": HALVES}, HALVES),
    "sequence": (
        "(seq(float[3]) x) => (float[n] y) { y = ConcatFromSequence<axis=0>(x) }",
        {"x": np.stack([HALVES, -HALVES])},
        np.concatenate([HALVES, -HALVES]),
    ),
    "map": (
        "(map(string, float) x) => (float[1,2] y)"
        '{ y = ai.onnx.ml.DictVectorizer<string_vocabulary=["café", "tea"]>(x) }',
        {"x.keys": WORDS, "x.values": HALVES},
        np.array([1, 0.5], np.float32),
    ),
}


@pytest.mark.parametrize("kind", CASES)
def test_onnx_runtime_gets_the_given_values_or_seeded_ones(tmp_path, kind):
    graph, inputs, expected = CASES[kind]
    model = from_text(tmp_path / "net.onnx", graph, opset=21)
    assert run_bare(model, inputs, {"y": expected}).comparison == "agree"
    assert run_bare(model, inputs, {"y": expected[::-1]}).comparison == "differ"
    shapes = {"x.length": (2,)} if kind in ("sequence", "map") else {}
    assert run_bare(model, shapes=shapes, unloads=True).statistics["seeded_inputs"] == len(inputs)


def test_litert_gets_strings(tmp_path):
    net = Net()
    sides = [net.input(name, [3], "string") for name in ("a", "b")]
    model = net.save(tmp_path / "net.tflite", net.operator("EQUAL", sides, [net.tensor("y", [3], "bool")]))
    inputs = {"a": WORDS, "b": np.array(["tea", "x", "café"])}
    assert run_bare(model, inputs, {"y": np.array([True, False, True])}).comparison == "agree"


def test_litert_gets_complex_numbers_and_both_parts_are_compared(tmp_path):
    net = Net()
    source, target = net.input("x", [2], "complex64"), net.tensor("y", [2], "complex64")
    model = net.save(tmp_path / "net.tflite", net.operator("MUL", [source, source], [target]))
    given = np.array([1 + 2j, 3 - 1j], np.complex64)
    runs = [run_bare(model, {"x": given}, {"y": expected}) for expected in (given**2, np.conj(given**2))]
    assert [run.comparison for run in runs] == ["agree", "differ"]
