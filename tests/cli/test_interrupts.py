"""Ctrl-C at chosen moments of start-up and shutdown. Python loads `sitecustomize`, which sends it."""

import fcntl
import json
import os
import select
import subprocess
import sys
from pathlib import Path

import pytest
from support.cli import COMMAND, wait_until

pytestmark = pytest.mark.slow

SCRIPT = [str(Path(sys.executable).with_name("devprof"))]
ESTIMATE = ["estimate", "--example", "-t", "de10-nano", "--json"]
# A script's background jobs ignore SIGINT, and tests that run as one would pass that on.
IN_THE_FOREGROUND = ["env", "--default-signal=INT"]
PRELUDE = """
import atexit, os, sys

def press():
    open({mark!r}, "w").close()
    os.kill(os.getpid(), 2)
    for _ in range(1000):
        pass

def on(event, text, action=press):
    pending = [action]
    def hook(name, arguments):
        if pending and name == event and text in str(arguments[0]):
            pending.pop()()
    sys.addaudithook(hook)

class Finalised:
    def __del__(self):
        press()
"""


def interrupted(tmp_path, launcher, moment):
    (tmp_path / "sitecustomize.py").write_text(PRELUDE.format(mark=str(tmp_path / "pressed")) + moment)
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    command = [*IN_THE_FOREGROUND, *launcher, *ESTIMATE]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True, text=True, timeout=400)
    assert (tmp_path / "pressed").exists()
    assert done.stderr.strip() in ("", "Error: Interrupted.")
    return done


@pytest.mark.parametrize("launcher", [SCRIPT, COMMAND], ids=["script", "module"])
@pytest.mark.parametrize("module", ["signal", "click", "msgspec._core"])
def test_while_modules_load(tmp_path, launcher, module):
    assert interrupted(tmp_path, launcher, f"on('import', {module!r})").returncode == 130


def test_one_that_waits_for_its_retry_is_not_lost_when_the_output_begins(tmp_path):
    late = "from devprof.cli import interrupts; interrupts._RETRY_SECONDS = 300; on('import', 'msgspec._core')"
    assert interrupted(tmp_path, COMMAND, late).returncode == 130


def test_in_a_finaliser_where_python_would_drop_it(tmp_path):
    done = interrupted(tmp_path, COMMAND, "on('open', 'de10-nano.toml', Finalised)")
    assert (done.returncode, json.loads(done.stdout)["error"]["message"]) == (130, "Interrupted.")


def test_again_while_the_first_is_answered(tmp_path):
    done = interrupted(
        tmp_path, COMMAND, "on('open', 'de10-nano.toml')\non('import', 'devprof.report.content.summary')"
    )
    assert (done.returncode, json.loads(done.stdout)["error"]["message"]) == (130, "Interrupted.")


@pytest.mark.parametrize("moment", ["atexit.register(press)", "on('import', 'click', lambda: atexit.register(press))"])
def test_at_exit_it_changes_nothing(tmp_path, moment):
    done = interrupted(tmp_path, SCRIPT, moment)
    assert (done.returncode, json.loads(done.stdout)["error"]) == (0, None)


def test_a_reader_that_has_stopped_cannot_keep_it_alive():
    reader, writer = os.pipe()
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with subprocess.Popen([*COMMAND, *ESTIMATE], stdout=writer) as process, open(reader), open(writer, "w"):
        assert select.select([reader], [], [], 60)[0]
        process.terminate()
        wait_until(lambda: process.poll() is not None)
    assert process.returncode == 130
