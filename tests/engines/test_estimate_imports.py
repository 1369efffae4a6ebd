import subprocess
import sys

ONLY_FOR_A_RUN = ("devprof.board", "devprof.capture.records", "devprof.capture.snapshot", "numpy", "paramiko", "rich")


def test_an_estimate_loads_nothing_that_only_a_run_needs(tmp_path):
    script = (
        "import os, sys; os.environ['XDG_CACHE_HOME'] = sys.argv[1]; from devprof import api; "
        "assert api.estimate(api.EXAMPLE, ['armv7-neon']).exit_code == 0; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, tmp_path], text=True, timeout=120).split()
    assert "devprof.engines.blueoil.cpp.interpreter.interpreter" in loaded
    assert [name for name in loaded if name.startswith(ONLY_FOR_A_RUN)] == []
