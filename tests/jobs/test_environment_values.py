"""A planted value of --env is searched for in every file and stream of real runs, whose program prints it."""

import json

import pytest
from support import releases
from support.boards import Sshd, console
from support.cli import devprof, refusal, start, wait_until
from support.relay import Relay

from devprof.base.folders import cache_key

pytestmark = pytest.mark.compiler

VALUE = "Vq7-planted-9Zk"
PRINTS = 'echo "got $PLANTED with $OMP_NUM_THREADS threads"; env'
ENV = ("--env", f"PLANTED={VALUE}", "--env", "OMP_NUM_THREADS=2")
MASKED = f"got {'*' * len(VALUE)} with 2 threads"


@pytest.fixture(autouse=True)
def own_state(tmp_path_factory, tmp_path, monkeypatch):
    """All that a test writes is in its folder, but for the private files."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    monkeypatch.chdir(tmp_path)


def holders(folder, *commands):
    """The files below the folder that hold the value, and the commands that printed it."""
    files = [file for file in folder.rglob("*") if file.is_file() and VALUE.encode() in file.read_bytes()]
    return [*files, *(done.args for done in commands if VALUE in done.stdout + done.stderr)]


def shell(script):
    return "--on-board", "/bin/sh", "--", "-c", script


def test_a_crash_with_the_debug_log(tmp_path, here):
    crashes = shell(f'{PRINTS}; echo "$PLANTED"; kill -SEGV $$')
    done = devprof("flash-and-measure", "--debug", "-t", here, *ENV, "--out", "run", *crashes, code=5)
    again = devprof("analyse", "run", "--json", code=5)
    assert MASKED in json.loads(again.stdout)["results"][0]["run"]["output"]
    assert holders(tmp_path, done, again) == []


def test_a_run_that_is_killed_meanwhile_with_the_value_from_the_environment(tmp_path, here):
    options = ("-t", here, "--env", "PLANTED", "--env", "OMP_NUM_THREADS=2", "--out", "run")
    with start("flash-and-measure", *options, *shell(f"{PRINTS}; sleep 60"), env={"PLANTED": VALUE}) as process:
        try:
            wait_until(lambda: any("threads" in file.read_text() for file in tmp_path.glob("run/*/output.txt")))
        finally:
            process.kill()
    assert MASKED in (tmp_path / "run/here/output.txt").read_text()
    assert holders(tmp_path / "run") == []


@pytest.mark.parametrize("word", [VALUE, f"={VALUE}", f"TOKEN {VALUE}", f"{VALUE}==", "ghp_Vq7planted"])
def test_a_mistyped_option_is_not_repeated(word):
    assert "Vq7" not in str(refusal("flash-and-measure", "--on-board", "true", "--env", word))


@pytest.mark.board
def test_over_ssh_no_process_has_it_among_its_arguments(tmp_path):
    sshd = Sshd(tmp_path)
    # Only devprof's own command line, which the user typed, may have it.
    lists = 'for p in /proc/[0-9]*; do case $(tr "\\0" " " <$p/cmdline) in *--env*) ;; *$PLANTED*) exit 7; esac; done'
    with sshd.running():
        target = sshd.target(ssh='client = "system"')
        done = devprof("flash-and-measure", "--debug", "-t", target, *ENV, "--out", "run", *shell(f"{PRINTS}; {lists}"))
    assert holders(tmp_path, done) == []


@pytest.mark.board
def test_a_console_neither_echoes_it_nor_keeps_it_in_its_history(tmp_path):
    history = tmp_path / "history"
    with (
        console(["bash", "--norc", "-i"], tmp_path, HISTFILE=str(history), PROMPT_COMMAND="history -a") as board,
        Relay(board) as relay,
    ):
        target = f"{relay.url}&work_root={tmp_path}"
        done = devprof("flash-and-measure", "--debug", "-t", target, *ENV, "--out", "run", *shell('[ "$PLANTED" ]'))
    assert VALUE.encode() not in relay.received
    assert holders(tmp_path, done) == []


def test_a_farm_with_its_reports(tmp_path_factory, tmp_path, here):
    plan = tmp_path_factory.mktemp("plan") / "plan.toml"
    job = f'on_board = "/bin/sh"\nargs = ["-c", \'{PRINTS}\']\nenv = {{ PLANTED = "{VALUE}", OMP_NUM_THREADS = "2" }}\n'
    plan.write_text(f'targets = ["{here}"]\n[[job]]\n{job}')
    done = devprof("farm", plan, "--out", "run")
    assert any(MASKED in report.read_text() for report in tmp_path.glob("run/reports/*.xml"))
    assert holders(tmp_path, done) == []


@pytest.mark.slow
def test_a_leak_test_of_an_earlier_release_goes_on_without_it(tmp_path_factory, tmp_path, here):
    code = releases.extract(releases.RELEASES[-1], tmp_path_factory.mktemp("release"))
    command = ("leak", "-t", here, "--runs", 3, *ENV, "--out", "run", *shell(PRINTS))
    devprof(*command, env={"PYTHONPATH": str(code)}, code=None)
    assert {"run.json", "result.json", "output.txt"} <= {file.name for file in holders(tmp_path)}
    report = devprof("report", "run", "--format", "junit", code=None)
    assert MASKED in report.stdout
    analysed = devprof("analyse", "run", "--json", code=None).stdout
    assert MASKED in analysed and VALUE not in analysed

    resumed = devprof("leak", "--resume", "run", "--runs", 4, "--json", code=None)
    assert json.loads(resumed.stdout)["results"][0]["leak"]["runs"] == 4
    assert holders(tmp_path, report, resumed) == []
    (checkpoint,) = tmp_path.glob("run/*/checkpoint.jsonl")
    threads = json.loads((checkpoint.parent / "first/facts.json").read_text())["threads"]
    from_names = cache_key(threads, ("-c", PRINTS), ["OMP_NUM_THREADS", "PLANTED"], False)
    assert json.loads(checkpoint.read_text().splitlines()[0])["settings"] == from_names
