"""Copies of the example with faults planted in them, each on a line that ends in a comment with its name."""

from support import projects

LAYERS = "src/func/float_layers.cpp"

# Each goes at the start of a function. `hidden` keeps the compiler from seeing an offset or a length.
PLANTS = {
    "write": ("func_AveragePool", "output.data()[hidden(32)] = 1;"),
    "read": ("func_Relu", "sink = input.data()[hidden(32 * 32 * 32 + 5)];"),
    "before": ("func_BatchNormalization", "sink = output.data()[hidden(-2)];"),
    "worker": (
        "func_Conv2D",
        '_Pragma("omp parallel") if (omp_get_thread_num() == 1) scratch[hidden(2 * 32 * 32)] = 1;',
    ),
    "padding": ("func_Softmax", "output.data()[hidden(10)] = 1;"),
    "memcpy": ("func_AveragePool", "std::memcpy(output.data(), input.data(), hidden(20000));"),
    "header": ("func_Relu", "std::fill(output.data(), output.data() + hidden(32 * 32 * 32 + 4), 1.5f);"),
    "runaway": ("func_AveragePool", "for (long i = 0; hidden(1); i += 256) output.data()[i] = 1;"),
    "null": ("func_Relu", "*(volatile int *)hidden(8) = 1;"),
}
_TOP = """#include <cstring>
static volatile float sink;
static long hidden(long value) { volatile long copy = value; return copy; }
"""


def planted(folder, *names):
    """Returns a copy of the example with the faults of these names."""
    root = projects.example_copy(folder)
    lines = (_TOP + (root / LAYERS).read_text()).splitlines()
    for name in names:
        function, code = PLANTS[name]
        (start,) = [index for index, line in enumerate(lines) if line.startswith(f"void {function}(")]
        lines.insert(start + 1, f"  {code}  // {name}")
    (root / LAYERS).write_text("\n".join(lines) + "\n")
    return root


def place_of(root, name):
    """Returns the function and the line of a planted fault, as a finding gives them."""
    lines = (root / LAYERS).read_text().splitlines()
    (number,) = [index + 1 for index, line in enumerate(lines) if line.endswith(f"// {name}")]
    return f"by {PLANTS[name][0]} at {LAYERS}:{number}."


def overruns(result):
    """Returns the messages of a result's overruns, by buffer."""
    found = [item for item in result["findings"] if item["code"] == "overrun"]
    assert all(item["severity"] == "error" for item in found)
    messages = {name: item["message"] for item in found for name in item["buffers"]}
    assert len(messages) == len(found)
    return messages


def check_every_kind(folder, measure_deep):
    """Checks that one fault of each kind is found in one program, on a CPU that tells reads from writes."""
    root = planted(folder, "write", "read", "before", "worker", "padding")
    found = overruns(measure_deep(root))
    expected = {
        "pool3_raw": ("write", "A write right after the end of pool3_raw, which has 128 B, in the layer pool3"),
        "conv1_raw": ("read", "A read 20 B after the end of conv1_raw, which has 131,072 B, in the layer relu3"),
        "norm1_raw": ("before", "A read 8 B before the start of norm1_raw, which has 131,072 B, in the layer norm1"),
        "conv_tmp_buffer": (
            "worker",
            "A write right after the end of conv_tmp_buffer, which has 8,192 B, in the layer conv1",
        ),
    }
    for buffer, (plant, words) in expected.items():
        assert found[buffer].startswith(f"{words}, {place_of(root, plant)}"), found[buffer]
    assert found.keys() == {*expected, "softmax_raw"}
    assert found["softmax_raw"].startswith("A write right after the end of softmax_raw, which has 40 B, in the layer")
    return found
