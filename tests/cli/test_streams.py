"""A stdout or stderr that nobody reads, or that is full, costs no measurement."""

import fcntl
import os
import pty
import select
import subprocess

import pytest
from support.cli import COMMAND, wait_until

from devprof import api


def measurement(here, tmp_path, *options):
    return [*COMMAND, "flash-and-measure", "/bin/true", "-t", here, "--out", str(tmp_path / "run"), *options]


def redirected(command, redirection, **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    shell = ["sh", "-c", f'exec "$@" {redirection}', "sh"]
    return subprocess.run([*shell, *command], text=True, timeout=400, **streams)


def saved_status(tmp_path):
    (result,) = api.load_run(tmp_path / "run").results
    assert result.error is None and result.rss.peak_bytes
    return result.status


@pytest.fixture
def unread_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


@pytest.mark.compiler
@pytest.mark.parametrize(("options", "code", "status"), [(["--debug"], 0, "ok"), (["--budget", "1KiB"], 1, "failed")])
def test_a_pipe_that_is_no_longer_read_leaves_the_verdict(here, tmp_path, unread_pipe, options, code, status):
    done = redirected(measurement(here, tmp_path, *options), "2>&1", stdout=unread_pipe)
    assert (done.returncode, saved_status(tmp_path)) == (code, status)


@pytest.mark.compiler
@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", "2>/dev/full"])
def test_streams_that_are_closed_or_full(here, tmp_path, redirection):
    done = redirected(measurement(here, tmp_path, "--json"), redirection)
    assert (done.returncode, saved_status(tmp_path)) == (0, "ok")


@pytest.mark.compiler
def test_an_answer_that_its_file_did_not_get_is_a_failure_and_is_still_saved(here, tmp_path):
    done = redirected(measurement(here, tmp_path, "--json"), ">/dev/full")
    assert (done.returncode, saved_status(tmp_path)) == (2, "ok")
    assert "No space left on device (standard output, /dev/full)" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "code"), [(["--help"], 0), (["--no-such"], 2), (["report", "/nowhere"], 2)])
def test_help_and_errors_keep_their_codes(unread_pipe, arguments, code):
    assert redirected([*COMMAND, *arguments], "2>&1", stdout=unread_pipe).returncode == code


@pytest.mark.slow
def test_a_pipe_that_does_not_block_gets_everything():
    command = [*COMMAND, "estimate", "--example", "-t", "de10-nano", "--json"]
    reader, writer = os.pipe2(os.O_NONBLOCK)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
    with subprocess.Popen(command, stdout=writer) as process, open(reader, "rb") as pipe:
        os.close(writer)
        select.select([pipe], [], [], 60)
        os.set_blocking(reader, True)
        printed = pipe.read()
    assert process.returncode == 0 and len(printed) > 4096 and printed.endswith(b"\n}\n")


def hang_up_while_it_runs(here, tmp_path, *, signalled):
    """Hangs up the terminal, and returns the exit code. Only a process whose controlling terminal it is gets SIGHUP."""
    script = tmp_path / "waits"
    script.write_text(f"#!/bin/sh\n: >{tmp_path}/began\nuntil [ -e {tmp_path}/end ]; do sleep 0.05; done\n")
    near, far = pty.openpty()
    command = [*COMMAND, "flash-and-measure", script, "-t", here, "--out", tmp_path / "run", "--timeout", "60"]
    if signalled:
        command = ["env", "--default-signal=HUP", "setsid", "--ctty", *command]
    streams = {"stdin": far, "stdout": far, "stderr": far}
    with subprocess.Popen(command, env=os.environ | {"TERM": "xterm"}, **streams) as process:
        while not (tmp_path / "began").exists() and process.poll() is None:
            if select.select([near], [], [], 0.05)[0]:
                os.read(near, 65536)
        os.close(far)
        os.close(near)
        if not signalled:
            (tmp_path / "end").touch()
        wait_until(lambda: process.poll() is not None)
    return process.returncode


@pytest.mark.compiler
def test_a_job_that_outlives_its_terminal_is_measured(here, tmp_path):
    assert (hang_up_while_it_runs(here, tmp_path, signalled=False), saved_status(tmp_path)) == (0, "ok")


@pytest.mark.compiler
def test_the_hang_up_signal_is_an_interrupt_and_no_fault(here, tmp_path):
    assert hang_up_while_it_runs(here, tmp_path, signalled=True) == 130
    assert [result.exit_code for result in api.load_run(tmp_path / "run").results] == [130]
