"""Runs devprof as a user does."""

import json
import os
import subprocess
import sys
import time

import pytest

COMMAND = [sys.executable, "-m", "devprof"]


def devprof(*arguments, code=0, env=None, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        timeout=400,
        **options,
    )
    assert "Traceback" not in done.stderr and "devprof itself failed" not in done.stderr, done.stderr
    assert code is None or done.returncode == code, (
        f"exit {done.returncode}\n{done.stdout[-1200:]}\n{done.stderr[-1500:]}"
    )
    return done


def refusal(*arguments):
    """Runs a command line in this process, which is quick, and returns the InputError that stops it."""
    from devprof.cli.dispatch import cli
    from devprof.errors import InputError
    from devprof.options.option import called_from

    with pytest.raises(InputError) as raised, called_from("command line"):
        cli.main(list(map(str, arguments)), "devprof", standalone_mode=False)
    return raised.value


def run_json(command, *arguments, **options):
    return json.loads(devprof(*command.split(), "--json", *arguments, **options).stdout)


def one(command, *arguments, **options):
    (result,) = run_json(command, *arguments, **options)["results"]
    return result


def measure(*arguments, **options):
    return one("flash-and-measure", *arguments, **options)


def start(*arguments, env=None):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=os.environ | (env or {}),
    )


def wait_for_line(process, text):
    seen = ""
    for line in process.stderr:
        seen += line
        if text in line:
            return
    raise AssertionError(f"devprof ended without saying {text!r}:\n{seen}")


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.005)
    return value


def finding(result, code):
    found = [item for item in result["findings"] if item["code"] == code]
    assert found, f"no {code} among {result['findings']}"
    return found[0]


def codes(result):
    return {item["code"] for item in result["findings"]}


def sizes(result, key):
    return {buffer["name"]: buffer[f"{key}_bytes"] for buffer in result["buffers"] if buffer["persistent"]}


def ledger(result):
    rows = {row["name"]: row["bytes"] for row in result["rss"]["ledger"]}
    assert sum(rows.values()) == result["rss"]["peak_bytes"]
    return rows
