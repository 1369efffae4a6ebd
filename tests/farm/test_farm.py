import json
import signal

import pytest
from support import projects
from support.boards import Sshd, free_port, virtual_board
from support.cli import devprof, finding, measure, refusal, run_json, start, wait_for_line, wait_until
from support.farm import labgrid
from support.relay import board_relay


@pytest.fixture(scope="module")
def lab(tmp_path_factory, arm_board):
    folder = tmp_path_factory.mktemp("lab")
    with virtual_board(folder, "aarch64-neon") as board:
        service = (
            "NetworkService: "
            f"{{address: 127.0.0.1, port: {board.running.port}, username: root, password: '{board.running.password}'}}"
        )
        port = free_port()
        places = {
            "pi": ("board=pi4", service),
            "uart": (
                "board=de10",
                f"NetworkSerialPort: {{host: 127.0.0.1, port: {port}, protocol: raw, speed: 3000000}}",
            ),
        }
        with labgrid(folder, places) as farm:
            farm.serial_port = port
            yield farm


def plan(folder, text):
    (folder / "plan.toml").write_text(text)
    return folder / "plan.toml"


@pytest.mark.board
@pytest.mark.compiler
def test_a_mixed_farm_with_a_dead_board(tmp_path, here, arm_board, lab):
    projects.chain(tmp_path / "second", [(1, 8, 8, 8)] * 2)
    (tmp_path / "dead.toml").write_text(
        f'url = "ssh://127.0.0.1:{free_port()}"\npower_cycle = ["sh", "-c", "echo >>{tmp_path}/cycled"]\n'
        "[serial]\nboot_timeout = 1"
    )
    targets = [here, f"serial://{arm_board.running.serial_socket}?baud=3000000", "labgrid://?board=pi4", "dead.toml"]
    path = plan(tmp_path, f'targets = {json.dumps(targets)}\n[[job]]\nexample = true\n[[job]]\nproject = "second"\n')
    run = run_json("farm", path, "--out", tmp_path / "run", env=arm_board.env | lab.env, code=4)
    assert [result["status"] for result in run["results"]] == ["ok", "ok", "ok", "unreachable"] * 2
    assert [result["board"]["abi"] for result in run["results"][:3]] == ["x86_64", "armhf", "aarch64"]
    assert (tmp_path / "cycled").read_text() == "\n"
    names = {path.name for path in (tmp_path / "run/reports").iterdir()}
    assert {"index.html", "report.txt", "report.md", "report.csv", "junit.xml", "lava.txt", "heap.folded"} < names
    assert sum(name.endswith(".html") for name in names) == 1 + 8
    assert lab.holder("pi") is None and "Reservation" not in lab.client("reservations")


@pytest.mark.board
@pytest.mark.compiler
def test_a_place_with_only_a_serial_port(arm_board, lab):
    with board_relay(arm_board.running.serial_socket, port=lab.serial_port):
        assert (
            measure("--on-board", "/bin/true", "-t", "labgrid://uart", env=arm_board.env | lab.env)["board"][
                "transport"
            ]
            == "serial"
        )
    assert (
        "No labgrid place"
        in measure("--example", "-t", "labgrid://?board=none", env=lab.env, code=2)["error"]["message"]
    )


@pytest.mark.board
@pytest.mark.compiler
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_place_is_released_at_once_or_by_the_next_run(lab, how):
    process = start("flash-and-measure", "--on-board", "/bin/sleep", "-t", "labgrid://pi", "--", "99", env=lab.env)
    wait_for_line(process, "running")
    process.send_signal(how)
    process.communicate(timeout=60)
    assert (lab.holder("pi") is not None) == (how == signal.SIGKILL)
    assert measure("--on-board", "/bin/true", "-t", "labgrid://pi", env=lab.env)["status"] == "ok"
    assert lab.holder("pi") is None


@pytest.mark.compiler
def test_a_killed_farm_loses_nothing_and_resumes_the_rest(tmp_path, here):
    jobs = "".join(
        f'[[job]]\nname = "job{n}"\non_board = "sh"\nargs = ["-c", "echo {n} >>{tmp_path}/ran; sleep {2 * (n == 2)}"]\n'
        for n in range(4)
    )
    process = start("farm", plan(tmp_path, f'targets = ["{here}"]\n{jobs}'), "--out", tmp_path / "run")
    wait_until(lambda: (tmp_path / "ran").exists() and "2" in (tmp_path / "ran").read_text())
    process.kill()
    process.communicate()
    saved = json.loads((tmp_path / "run/result.json").read_text())
    assert (saved["complete"], len(saved["results"])) == (False, 2)
    run = run_json("farm", tmp_path / "plan.toml", "--resume", tmp_path / "run")
    assert [result["status"] for result in run["results"]] == ["ok"] * 4
    assert (tmp_path / "ran").read_text().split() == list("01223")


@pytest.mark.compiler
def test_tags_threads_budgets_and_a_baseline(tmp_path, here):
    env = {"XDG_CONFIG_HOME": str(tmp_path / "config")}
    devprof("targets", "add", "bench", "local://", "--extends", here, "--tag", "lab", env=env)
    root = projects.chain(tmp_path / "net", [(1, 64, 64, 8)])
    job = '[[job]]\nproject = "net"\ntags = ["lab"]\nthreads = [1, 2]\n'
    done = devprof("farm", plan(tmp_path, job), "--out", tmp_path / "old", env=env)
    assert done.stderr.count("building") == 1
    projects.edit(root / "src/network.cpp", "1*64*64*8", "1*64*64*16")
    run = run_json("farm", plan(tmp_path, f'baseline = "old"\n{job}budget = "1MiB"'), env=env, code=1)
    assert [(result["target"], result["threads"]) for result in run["results"]] == [("bench", 1), ("bench", 2)]
    assert finding(run["results"][1], "growth") and finding(run["results"][1], "over-budget")


@pytest.mark.board
@pytest.mark.compiler
def test_a_programs_own_failure_and_a_refused_login_are_not_retried(tmp_path, here):
    with (sshd := Sshd(tmp_path)).running():
        text = (
            f'retries = 3\ntargets = ["{here}", "{sshd.url}"]\n[[job]]\non_board = "sh"\nargs = ["-c", "echo '
            f'>>{tmp_path}/ran; exit 9"]\nrerun = false'
        )
        done = devprof("farm", plan(tmp_path, text), code=5)
    assert (tmp_path / "ran").read_text() == "\n" and "Trying again" not in done.stderr and "refused" in done.stderr


@pytest.mark.board
@pytest.mark.compiler
def test_many_boards_work_at_the_same_time(tmp_path):
    """Each job waits until all have started, so the run can end only if they overlap."""
    (tmp_path / "in").mkdir()
    script = f"touch {tmp_path}/in/$$; while [ $(ls {tmp_path}/in | wc -l) -lt 12 ]; do sleep 0.3; done"
    with (sshd := Sshd(tmp_path)).running():
        targets = [sshd.target(f"board{n}") for n in range(12)]
        run = run_json(
            "farm",
            plan(
                tmp_path,
                f'targets = {json.dumps(targets)}\ntimeout = 60\n[[job]]\non_board = "sh"\nargs = ["-c", "{script}"]',
            ),
        )
    assert [result["status"] for result in run["results"]] == ["ok"] * 12


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no jobs"),
        ("[[jobs]]\nexample = true", "Did you mean 'job'"),
        ('[[job]]\nexample = true\ntarget = ["x86"]', "Did you mean 'targets'"),
        ("[[job]]\nexample = true", "job 1: It has no target"),
        ('[[job]]\nproject = "gone"\ntargets = ["x86"]', "gone does not exist"),
        ('[[job]]\nexample = true\ntargets = ["de10-nano"]', "no address"),
        ('[[job]]\nexample = true\ntags = ["virtal"]', "Did you mean 'virtual'"),
        ('[[job]]\nexample = true\ntargets = ["x86"]\nbudget = "1,5MiB"', "not a size"),
    ],
)
def test_a_bad_plan_is_refused_before_anything_runs(tmp_path, text, words):
    assert words in str(refusal("farm", plan(tmp_path, text)))
