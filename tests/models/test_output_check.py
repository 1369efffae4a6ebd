"""The runner's comparison of outputs, on models that give back what they are given."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from support.onnx_models import from_text
from support.runners import run_bare
from support.tflite_models import Net, filled

pytestmark = [pytest.mark.compiler, pytest.mark.engine]

ONNX_TYPES = {"float32": "float", "float64": "double"}


@pytest.fixture
def compare(tmp_path):
    def compared(seen, expected):
        kind = f"{ONNX_TYPES.get(seen.dtype.name, seen.dtype.name)}[{','.join(map(str, seen.shape))}]"
        model = from_text(tmp_path / "same.onnx", f"({kind} x) => ({kind} y) {{ y = Identity(x) }}")
        return run_bare(model, {"x": seen}, {"y": expected}).comparison

    return compared


def detections(count, scale, dtype=np.float32):
    """Returns rows of four coordinates up to `scale`, and a score of about 0.01."""
    random = np.random.default_rng(0)
    return np.hstack([scale * random.random((count, 4)), 0.01 + random.random((count, 1)) / 1000]).astype(dtype)


@pytest.mark.parametrize("layout", [np.asarray, np.transpose, np.ravel], ids=["rows", "channels", "flat"])
@pytest.mark.parametrize(
    ("scale", "dtype", "wrong"), [(640, "float32", 0.02), (1e6, "float32", 0.02), (640, "float16", 0.2)]
)
def test_a_score_is_not_judged_on_the_scale_of_the_boxes(compare, layout, scale, dtype, wrong):
    seen = detections(30, scale, dtype)
    rounded, changed = np.nextafter(seen, np.inf), seen.copy()
    changed[17, 4] = wrong
    assert [compare(layout(seen), layout(expected)) for expected in (rounded, changed)] == ["agree", "differ"]


def test_sums_that_cancel_agree_in_any_order_of_their_terms(compare):
    random = np.random.default_rng(1)
    left, right = random.normal(0, 30, (200, 512)), random.normal(0, 1, (512, 200))
    seen, exact = left.astype(np.float32) @ right.astype(np.float32), left @ right
    assert not np.allclose(seen, exact, rtol=1e-3, atol=1e-5)
    assert compare(seen, exact) == "agree"


def test_only_a_few_values_may_be_a_little_further_off(compare):
    right = np.ones((100, 100), np.float32)
    few, many = right.copy(), right.copy()
    few[0, :20] = many[:2] = 1.005
    assert (compare(right, few), compare(right, many)) == ("agree", "differ")


def test_a_tensor_of_tiny_values_is_judged_on_their_scale(compare):
    tiny = np.full((4, 50), 1e-8, np.float32)
    assert (compare(tiny, tiny * 1.0001), compare(tiny, tiny * 2)) == ("agree", "differ")


@pytest.mark.parametrize("wrong", [np.nan, np.inf, 1.01])
def test_one_wrong_value_is_enough(compare, wrong):
    right = np.ones((4, 50), np.float32)
    changed = right.copy()
    changed[2, 7] = wrong
    assert (compare(right, changed), compare(changed, right), compare(changed, changed)) == (
        "differ",
        "differ",
        "agree",
    )


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int64"])
def test_integers_that_are_not_quantized_are_labels(compare, dtype):
    seen = np.random.default_rng(2).integers(0, 3, (40, 40)).astype(dtype)
    edge = seen.copy()
    edge[0, :10] += 1
    assert (compare(seen, seen + 1), compare(seen, edge)) == ("differ", "agree")


def test_a_small_object_cannot_hide_in_the_background(compare):
    empty = np.zeros((100, 100), np.uint8)
    found = empty.copy()
    found[10:20, 10:20] = 3
    assert (compare(empty, found), compare(found, empty)) == ("differ", "differ")


def quantizer(folder, suffix):
    if suffix == ".onnx":
        graph = "(float[64] x) => (int8[8,8] y) { q = QuantizeLinear(x, scale, zero)\n y = Reshape(q, shape) }"
        return from_text(folder / "net.onnx", graph, scale=np.float32(1), zero=np.int8(0), shape=[8, 8])
    net = Net()
    return net.save(
        folder / "net.tflite", net.operator("QUANTIZE", [net.input("x", [64])], [net.tensor("y", [64], "int8", 1.0)])
    )


@pytest.mark.parametrize(("suffix", "shape"), [(".tflite", (64,)), (".onnx", (8, 8))])
def test_quantized_integers_may_be_off_by_a_few_steps(tmp_path, suffix, shape):
    model, values = quantizer(tmp_path, suffix), np.arange(64, dtype=np.float32)
    runs = [run_bare(model, {"x": values}, {"y": (values + off).astype(np.int8).reshape(shape)}) for off in (4, 5)]
    assert [run.comparison for run in runs] == ["agree", "differ"]


@pytest.mark.parametrize("is_signed", [False, True], ids=["no signature", "signature"])
def test_a_label_may_be_another_only_where_their_quantized_scores_nearly_tie(tmp_path, is_signed):
    net = Net()
    scores, labels = net.input("x", [100, 3], "int8", 0.1), net.tensor("y", [100], "int64")
    net.operator("ARG_MAX", [scores, net.constant([1])], [labels], filled(schema.ArgMaxOptionsT(), outputType=4))
    if is_signed:
        net.sign({"x": scores}, {"y": labels})
    model = net.save(tmp_path / "net.tflite", labels)
    given = np.array([[50, 45, 0]] * 50 + [[50, 30, 0]] * 50, np.int8)

    def with_label(label, places):
        expected = np.zeros(100, np.int64)
        expected[places] = label
        return run_bare(model, {"x": given}, {"y": expected}).comparison

    assert with_label(1, slice(0, 20)) == "agree"
    assert with_label(2, slice(0, 20)) == with_label(1, slice(50, 70)) == with_label(1, slice(0, 50)) == "differ"
