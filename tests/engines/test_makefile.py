"""What is read from the commands that make would run."""

from support import projects

from devprof.build.recipe import Variant
from devprof.engines.blueoil.reader.makefile import dry_run
from devprof.target.arch import ARCHES

MAKEFILE = """\
lm_arm:
\techo src/not_compiled.cpp
\t$(CXX) -std=c++14 -O2 -fopenmp -Wall -I include -DA -D B=2 -DC=x=y -DGONE -UGONE -c ./src/network.cpp -o n.o
\t$(CXX) '-DTWICE(x)=2 * x' -c main.cc -o m.o
\t$(CXX) n.o m.o -o net.elf
"""


def test_sources_macros_and_the_program(tmp_path):
    projects.write(tmp_path, {"Makefile": MAKEFILE})
    build = dry_run(tmp_path, {"Makefile": tmp_path / "Makefile"}, Variant(ARCHES["armv7-neon"], ("-DB=3",)))
    recipe, (network, main) = build.recipe, build.compilations
    assert (recipe.arguments, recipe.program) == (("lm_arm",), "net.elf")
    assert recipe.sources == ("src/network.cpp", "main.cc")
    assert network.include_folders == ("include",)
    bodies = {name: macro.body for name, macro in network.macros.items()}
    assert (bodies["A"], bodies["B"], bodies["C"], bodies["__cplusplus"]) == ("1", "3", "x=y", "201402L")
    assert {"_OPENMP", "__arm__"} <= bodies.keys()
    assert bodies.keys().isdisjoint({"GONE", "__LP64__", "__cpp_lib_byte"})
    assert main.macros["TWICE"] == (("x",), "2 * x")
