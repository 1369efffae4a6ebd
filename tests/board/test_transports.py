"""One suite for every transport."""

import contextlib
import hashlib
import random

import pytest
from support.boards import SHELLS, Sshd, console, send
from support.relay import Relay

from devprof.base.progress import Task
from devprof.board.agent.transfer import download
from devprof.board.deploy import empty_work_folder
from devprof.board.execute import BoardProcess, Launch
from devprof.board.session import open_session
from devprof.target import load_target

pytestmark = [pytest.mark.board, pytest.mark.compiler]


def connect(spec):
    target = load_target(spec)
    return open_session(target, Task("test"))


@pytest.fixture(scope="module", params=["local", "openssh", "system-ssh", "dropbear", *SHELLS])
def session(request, tmp_path_factory):
    folder, kind = tmp_path_factory.mktemp("board"), request.param
    with contextlib.ExitStack() as stack:
        if kind == "local":
            spec = f"local://?work_root={folder}"
        elif kind == "dropbear":
            spec = request.getfixturevalue("arm_board").target
        elif kind in SHELLS:
            relay = Relay(
                stack.enter_context(console(SHELLS[kind], folder)),
                baud=3000000,
                latency=0.002,
                fault_every=4000,
                seed=len(kind),
                device=kind == "bash",
            )
            spec = f"{stack.enter_context(relay).url}&work_root={folder}"
        else:
            stack.enter_context((sshd := Sshd(folder)).running())
            spec = sshd.target(ssh='client = "system"' * (kind == "system-ssh"))
        session = stack.enter_context(connect(spec))
        yield session
        empty_work_folder(session)


def run(session, script, *arguments, seconds=20):
    return BoardProcess(
        session, Launch(["/bin/sh", "-c", script, "sh", *arguments], {"GREETING": "a 'b'\n"}, seconds)
    ).run(None)


@pytest.mark.parametrize("length", [0, 1, 1024, 70001])
def test_a_file_arrives_whole_and_is_not_sent_twice(session, length):
    data = (bytes(range(256)) + random.Random(length).randbytes(length))[:length]
    assert send(session, {"run/a b": data}).files_sent == 1
    assert run(session, 'sha256sum <"a b"').output.split()[0] == hashlib.sha256(data).hexdigest()
    assert download(session.agent, f"{session.folder}/run/a b", 1 << 20) == data
    assert send(session, {"run/a b": data}).bytes_sent == 0


def test_batched_reads_give_long_files_and_full_folders_whole(session):
    files = {f"run/deep/er/{number:0>90}": b"x" for number in range(22 if session.agent.link.rate else 45)}
    files["run/long"] = b"0123456789" * 500
    send(session, files)
    run_folder = f"{session.folder}/run"
    found = list(session.agent.walk(run_folder))
    assert set(found) == {path.removeprefix("run/") for path in files} | {"deep", "deep/er"}
    assert found.index(f"deep/er/{0:0>90}") < found.index("deep/er") < found.index("deep")
    paths = [f"{run_folder}/long", f"{run_folder}/none", f"{run_folder}/deep/er/{0:0>90}"]
    assert session.agent.texts(paths) == ["0123456789" * 500, "", "x"]


def test_arguments_status_and_both_streams(session):
    awkward = "$(x) `y` ! \t\\ \u00e9" + "z" * 10000
    evidence = run(session, 'printf %s "$1$GREETING"; echo error >&2; exit 3', awkward)
    assert (evidence.output, evidence.ending.exit_status) == (f"{awkward}a 'b'\nerror\n", 3)


def test_an_opt_out_of_telemetry_is_passed_on(session, monkeypatch):
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "yes")
    assert run(session, "echo $ORT_DISABLE_TELEMETRY $HF_HUB_DISABLE_TELEMETRY").output == "1 yes\n"


def test_a_signal_and_a_timeout(session):
    assert run(session, "kill -SEGV $$").ending.signal == 11
    evidence = run(session, "echo started; sleep 60", seconds=1)
    assert (evidence.ending.timed_out, evidence.output) == (True, "started\n")


def test_the_program_runs_once_however_the_line_behaves(session):
    send(session, {})
    runs = 15 if session.shell.rate else 3  # only a console loses requests
    for _ in range(runs):
        run(session, "echo x >>count", "padding" * 300)
    assert run(session, "cat count").output == "x\n" * runs


def test_processes_left_behind_are_counted_and_ended(session):
    session.agent.kill_all()
    run(session, "sleep 60 &")
    assert session.agent.strays()[0] == 1
    session.agent.kill_all()
    assert session.agent.strays() == (0, 0)
