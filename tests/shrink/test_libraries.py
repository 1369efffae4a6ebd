"""Libraries that are really built, linked to an application and run."""

import pytest
from support import projects
from support.projects import edit
from support.stripenet import target_here

from devprof import api
from devprof.base.progress import Task
from devprof.engines.blueoil.feed import TensorFeeder
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.proof.checks import CheckFailed
from devprof.engines.blueoil.shrink.proof.library_check import check_libraries
from devprof.engines.blueoil.shrink.proof.trial import TargetTrial
from devprof.jobs.target_runner import BoardRunner

pytestmark = pytest.mark.compiler

KINDS = ["static", "shared"]
# As in generated projects, the shared library shows little but its C functions.
RULES = """
LIBRARY := src/network.o src/kernels.o src/interface.o
ar_x86_avx lib_x86_avx: FLAGS += -Iinclude -std=c++17 -DUSE_AVX -fopenmp -fPIC -fvisibility=hidden
ar_x86_avx: $(LIBRARY)
\t$(AR) rcs libnet.a $^
lib_x86_avx: $(LIBRARY)
\t$(CXX) $(FLAGS) $^ -shared -Wl,-soname,libnet.so.1 -o $@.so
"""
INTERFACE = """
#include "network.h"
extern "C" {
PUBLIC Network *network_create() { return new Network; }
PUBLIC bool network_init(Network *network) { return network->init(); }
PUBLIC void network_run(Network *network, float *in, float *out) { network->run(in, out); out[0] = in[0]; }
}
"""


def network(folder):
    project = projects.chain(folder, [(1, 2, 2, 4)] * 2)
    return projects.write(project, {"Makefile": projects.MAKEFILE + RULES, "src/interface.cpp": INTERFACE})


def test_a_copy_whose_c_interface_is_wrong_or_does_not_link_fails(tmp_path):
    original, copy = network(tmp_path / "net.prj"), network(tmp_path / "copy.prj")
    target = api.load_target(target_here(tmp_path))
    runner = BoardRunner(api.make_request(original, threads=2), target, Task("test"), tmp_path)
    trial = TargetTrial(BlueoilProject(original), TensorFeeder(original), runner, tmp_path / "scratch", None)

    def proof(kinds):
        applications = trial.copy_libraries.build(BlueoilProject(copy), {}, kinds)
        with trial.visit((), applications):
            runs = trial.run_libraries(applications)
        return check_libraries(runs, (), trial.run_original_libraries)

    assert "static and shared libraries give" in proof(KINDS).check.detail
    edit(copy / "src/interface.cpp", "in[0]", "-in[0]")
    with pytest.raises(CheckFailed, match="shared library gives another output"):
        proof(["shared"])
    edit(copy / "src/interface.cpp", "out[0] = -in[0];", "void lost(); lost();")
    with pytest.raises(CheckFailed, match="static library does not build"):
        proof(["static"])
    trial.clean_up()
