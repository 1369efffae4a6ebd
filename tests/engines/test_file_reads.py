"""Of the files that a project reads, only the input and the expected output have a known size."""

import pytest
from support import projects

from devprof import api

MIB = 1 << 20
SHAPES = "const int input_shape[2] = {1, 1 << 20}, output_shape[2] = {1, 4};"
READER = "inline void load(const char *path, std::vector<float> &v) { std::ifstream f(path); v.resize(f.tellg()); }"
READERS = f"\n#include <fstream>\n{READER.replace('load', 'own')}\nnamespace npy {{ {READER} }}\n"


def estimated(folder, main, header=""):
    projects.project(folder, members=SHAPES, header=READERS + header, announce=f"std::vector<float> x, y;\n{main}")
    projects.edit(folder / "mains/main.cpp", "char **", "char **argv")
    return api.estimate(folder, ["x86"], budget="1GiB").results[0].estimate


@pytest.mark.parametrize(
    "main",
    [
        'READ(argv[1], x);\nREAD("table.bin", y);',
        "READ(argv[1], x);\nREAD(argv[3], y);",
        "READ(argv[1], x);\nREAD(argv[1], y);",
        "while (rand()) READ(argv[1], x);",
        "READ(argv[1], x);\nwhile (rand()) new float[x.size()];",
        "READ(argv[1], x);\ny.resize(1 << 24);\nstd::vector<float> z(y.size());",
    ],
)
@pytest.mark.parametrize("reader", ["own", "npy::load"])
def test_any_other_file_is_unresolved(tmp_path, reader, main):
    assert estimated(tmp_path, main.replace("READ", reader)).rss_bytes is None


@pytest.mark.parametrize(
    ("main", "mebibytes"),
    [
        ("READ(argv[1], x);\nREAD(argv[2], y);", 0),
        ("const char *path = argv[1];\nREAD(path, x);", 0),
        ("READ(argv[1], x);\nstd::vector<float> copy(x.size());\ncopy[0] = 1;", 4),
        ("READ(argv[1], x);\nstd::vector<float> copy(1 << 20);\ncopy[0] = 1;", 4),
    ],
)
@pytest.mark.parametrize("reader", ["own", "npy::load"])
def test_the_input_counts_once_and_each_copy_of_it_too(tmp_path, reader, main, mebibytes):
    added = estimated(tmp_path / "a", main.replace("READ", reader)).rss_bytes - estimated(tmp_path / "b", "").rss_bytes
    assert round(added / MIB) == mebibytes


def test_what_else_a_reader_allocates_counts(tmp_path):
    helper = 'inline void calibrate() { std::ifstream f("c"); std::vector<char> table(64 << 20); table[0] = 1; }'
    assert estimated(tmp_path, "calibrate();", helper).rss_bytes > 64 * MIB
