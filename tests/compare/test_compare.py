import numpy as np
import pytest
from support import projects
from support.cli import codes, devprof, measure, one

from devprof import api

ORDER = ["stem", "block10", "block2", "head"]


def dump(path, values):
    """As a debug build writes it: records, under a header that states no real length."""
    header = (
        "{'descr': [('data', '<f4'), ('scale', '<f4')], 'fortran_order': False, 'shape': (-2147483648,), }".ljust(117)
        + "\n"
    )
    records = np.stack([np.float32(values) / 2, np.full(len(values), 2, "f4")], axis=1)
    path.write_bytes(b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header.encode() + records.tobytes())


@pytest.fixture
def sides(tmp_path):
    for side, error in (("a", 0), ("b", 2e-6)):
        (tmp_path / side).mkdir()
        for name in ORDER:
            dump(tmp_path / side / f"{name}0.npy", np.linspace(0, 1, 50) + error)
    (tmp_path / "a/order.txt").write_text("\n".join(ORDER))
    return tmp_path / "a", tmp_path / "b"


def test_the_first_difference_goes_by_execution_order(sides):
    assert one("compare", *sides)["comparison"]["verdict"] == "same"
    for name in ("block2", "block10"):
        dump(sides[1] / f"{name}0.npy", np.linspace(0, 1, 50) + 0.5 * (np.arange(50) == 7))
    result = one("compare", *sides, code=1)
    comparison = result["comparison"]
    assert (comparison["first_difference"], comparison["layers"][1]["index"]) == ("block10", [7])
    assert comparison["layers"][1]["max_error"] == pytest.approx(0.5)
    assert codes(result) == {"dumps-differ"}
    (sides[0] / "order.txt").unlink()
    assert codes(one("compare", *sides, code=1)) == {"dumps-differ", "order-unknown"}


def test_nans_missing_layers_and_shapes(sides):
    dump(sides[1] / "stem0.npy", np.full(50, np.nan))
    (sides[1] / "block100.npy").unlink()
    dump(sides[1] / "block20.npy", np.zeros(49))
    np.save(sides[1] / "head0.npy", np.linspace(0, 1, 50).reshape(5, 10))
    assert [layer.verdict for layer in api.compare(*sides).results[0].comparison.layers] == [
        "nan",
        "missing",
        "shape-mismatch",
        "same",
    ]


def test_nothing_is_unpickled(sides):
    np.save(sides[1] / "head0.npy", np.array([print], object), allow_pickle=True)
    assert "not plain numbers" in devprof("compare", *sides, code=2).stderr


@pytest.mark.compiler
def test_two_runs_of_a_debug_project(tmp_path, here):
    top = """#include <cstdio>
    static void save(const char *name, float value) {
      char path[99], header[] = "\\x93NUMPY\\x01\\x00\\x36\\x00{'descr':'<f4','fortran_order':False,'shape':(1,)}    ";
      std::snprintf(path, sizeof path, "%s.npy", name);
      FILE *file = std::fopen(path, "w");
      std::fwrite(header, 1, 64, file), std::fwrite(&value, 4, 1, file), std::fclose(file);
    }"""
    root = projects.project(
        tmp_path / "p", top=top, run='save("debug/z", atof(getenv("V")));\nsave("debug/a", atof(getenv("V")));'
    )
    for value in "12":
        measure(root, "-t", here, "--env", f"V={value}", "--out", tmp_path / value)
    assert one("compare", tmp_path / "1", tmp_path / "2", code=1)["comparison"]["first_difference"] == "z"


def series(folder, items, name="{}.png"):
    return projects.write(folder, {name.format(index): f"image {item}" for index, item in enumerate(items)})


@pytest.mark.parametrize(
    ("first", "second", "reference", "verdict", "offset"),
    [
        (range(12), range(5), None, "replayed", -12),
        (range(12), range(9, 20), None, "replayed", -3),
        (range(12), range(12, 20), None, "continued", 0),
        (range(12), range(12, 20), range(30), "continued", 0),
        (range(12), range(15, 20), range(30), "skipped", 3),
        (range(12), [12, 13, 16, 17], range(30), "skipped", 2),
        (range(12), range(5), range(30), "replayed", -12),
        (range(12), range(5), range(12), "continued", 0),
        ([0, 1, 2, 3, 4, 0, 1], [2, 3, 4], None, "continued", 0),
    ],
)
def test_sequences(tmp_path, first, second, reference, verdict, offset):
    order = reference and series(tmp_path / "r", reference)
    run = api.compare(series(tmp_path / "a", first), series(tmp_path / "b", second), sequence=True, reference=order)
    assert (run.results[0].comparison.verdict, run.results[0].comparison.offset, run.exit_code) == (
        verdict,
        offset,
        verdict != "continued",
    )
    assert [finding.code for finding in run.results[0].findings] == [f"sequence-{verdict}"]


def test_two_streams_that_drift_apart(tmp_path):
    for name, resumed in (("data_{}.bin", range(6, 9)), ("label_{}.bin", range(3))):
        series(tmp_path / "a", range(6), name)
        series(tmp_path / "b", resumed, name)
    assert "streams-drifted" in codes(one("compare", tmp_path / "a", tmp_path / "b", "--sequence", code=1))
