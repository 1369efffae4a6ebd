"""Writes small projects as Blueoil's older releases did: a make goal for each binary, and no header tracking."""

import shutil
import textwrap

import numpy as np

from devprof.engines.blueoil.example import reference
from devprof.options.request import EXAMPLE

MAKEFILE = """\
OBJ := mains/main.o src/network.o src/kernels.o
lm_x86: FLAGS += -Iinclude -std=c++17 -O1
lm_x86_avx: FLAGS += -Iinclude -std=c++17 -O1 -DUSE_AVX -fopenmp
lm_arm: FLAGS += -Iinclude -std=c++17 -O1 -DUSE_NEON -fopenmp -s
lm_aarch64: FLAGS += -Iinclude -std=c++17 -O1 -DUSE_NEON -fopenmp
lm_x86 lm_x86_avx lm_arm lm_aarch64: $(OBJ)
\t$(CXX) $(FLAGS) $(OBJ) -o $@.elf -pthread
%.o: %.cpp
\t$(CXX) $(FLAGS) -c $^ -o $@
"""

MAIN = """\
#include <cstdio>
#include "network.h"
static float input[4], output[{values}];
int main(int, char **) {{
  Network nn;
  {announce}
  if (!nn.init()) return 1;
  nn.run(input, output);
  std::puts("Comparison: fixture succeeded!!!");
  return 0;
}}
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def project(folder, *, init="", members="", top="", run="", kernels="", header="", announce="", values=4):
    """Writes a project whose `Network` has these pieces of source, and returns its folder."""
    return write(
        folder,
        {
            "Makefile": MAKEFILE,
            "mains/main.cpp": MAIN.format(announce=announce, values=values),
            "include/tensor_view.h": (EXAMPLE / "include/tensor_view.h").read_text(),
            "include/network.h": (
                "#pragma once\n#include <algorithm>\n#include <cstdlib>\n#include <memory>\n#include <vector>\n"
                '#include "tensor_view.h"\n'
                f'#define PUBLIC __attribute__((visibility("default")))\n{header}\n'
                "class PUBLIC Network "
                f"{{\n public:\n  bool init();\n  bool run(float *in, float *out);\n{members}\n}};\n"
            ),
            "src/kernels.cpp": f'#include "network.h"\n{textwrap.dedent(kernels)}\n',
            "src/network.cpp": (
                f'#include "network.h"\n{textwrap.dedent(top)}\nbool Network::init() '
                f"{{\n{textwrap.dedent(init)}\n  return true;\n}}\n"
                f"bool Network::run(float *in, float *out) {{\n{textwrap.dedent(run)}\n  return in && out;\n}}\n"
            ),
        },
    )


def chain(folder, shapes, *, owners=None, **more):
    """Writes a project with a layer for each shape, and returns its folder.

    Only the first `owners` layers have a buffer; the rest take turns to reuse the first two.
    """
    owners = owners or len(shapes)
    members = "".join(f"  float *layer{i}_raw = 0;\n" for i in range(owners))
    members += (
        f"  const int input_shape[2] = {{1, 4}};\n  const int output_shape[4] = "
        f"{{{', '.join(map(str, shapes[-1]))}}};\n"
    )
    init = "".join(f"layer{i}_raw = new float[{'*'.join(map(str, shapes[i]))}]();\n" for i in range(owners))
    view, run = "TensorView<float, MemoryLayout::NHWC>", ""
    for i, shape in enumerate(shapes):
        run += f"{view}::tensor_info_t<std::size_t> layer{i}_shape = {{{', '.join(map(str, shape))}}};\n"
        run += f"{view} layer{i}(layer{i if i < owners else i % 2}_raw, layer{i}_shape);\n"
        run += f'name = "layer{i}";\nfunc_Step(layer{max(0, i - 1)}, layer{i});\n'
    signature = f"void func_Step(const {view} &a, const {view} &b)"
    kernels = (
        f"{signature} "
        f"{{ for (std::size_t i = 0; i < b.extent(1) * b.extent(2) * b.extent(3); i++)\n"
        f"b.data()[i] = a.data()[0] + 1; }}\n"
    )
    parts = {
        "members": members + "  const char *name;\n",
        "init": init,
        "run": run,
        "kernels": kernels,
        "header": signature + ";\n",
    }
    return project(folder, **{key: parts.get(key, "") + more.get(key, "") for key in parts | more})


def example_copy(folder):
    return shutil.copytree(EXAMPLE, folder)


def write_pairs(folder, count):
    """Writes so many inputs of the example, each with its expected output, and returns their folder."""
    folder.mkdir()
    for number in range(count):
        np.save(folder / f"img{number}.input.npy", reference.image(number))
        np.save(folder / f"img{number}.expected.npy", reference.infer(reference.image(number)))
    return folder


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))
