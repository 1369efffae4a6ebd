"""The scheduler, on made-up jobs and sessions."""

import contextlib
import signal
import threading
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from devprof import api
from devprof.base import deadline
from devprof.errors import AccessError, BoardError, BuildError, DevprofError, RunInterrupted
from devprof.model import Result
from devprof.options.request import Job
from devprof.runs import schedule
from devprof.store import run_folder

A, B = (api.Target(name=name, url=f"ssh://{name}.invalid") for name in "ab")
WAIT_SECONDS = 20


class Lab:
    """Stands in for the boards. `logins` and `work` hold what the next attempts on a target, or of a job, come to."""

    def __init__(self, path):
        self.path, self.events, self.logins, self.work = path, [], {}, {}

    @staticmethod
    def _next(outcomes, key):
        outcome = outcomes[key].pop(0) if outcomes.get(key) else None
        if isinstance(outcome, BaseException):
            raise outcome
        if outcome:
            outcome()

    @contextlib.contextmanager
    def open_session(self, target, task, *, power_cycle, preload):
        self.events.append(f"{'cycle' if power_cycle else 'open'} {target.name}")
        self._next(self.logins, target.name)
        try:
            yield SimpleNamespace(target=target)
        finally:
            self.events.append(f"close {target.name}")

    def run_job(self, request, target, connect, task, folder):
        result, stage = Result(target=target.name, program=request.name), "connect"
        try:
            connect()
            stage = "run"
            self.events.append(request.name)
            self._next(self.work, request.name)
        except DevprofError as error:
            return result.failing(error, stage)
        return result

    def run(self, *jobs, command="farm", retries=0, runs=None, **options):
        """Runs jobs, each given as its name and target. A second call resumes the first."""
        request = replace(api.make_request(on_board="true"), runs=runs)
        planned = tuple(Job(target=target, request=replace(request, name=name), folder=name) for name, target in jobs)
        manifest = run_folder.Manifest(command=command, started="", jobs=planned, retries=retries, label="v1")
        self.events.clear()
        return schedule.Scheduler(run_folder.RunFolder(self.path, manifest), api.Progress(), **options).run()


@pytest.fixture
def lab(tmp_path, monkeypatch):
    lab = Lab(tmp_path)
    monkeypatch.setattr(schedule, "open_session", lab.open_session)
    monkeypatch.setattr(schedule, "run_job", lab.run_job)
    return lab


def exit_codes(run):
    return [result.exit_code for result in run.results]


def test_the_jobs_of_one_board_share_a_session_and_each_is_saved_as_it_ends(lab):
    seen = []
    lab.work["two"] = [lambda: seen.append(run_folder.load_run(lab.path))]
    run = lab.run(("one", A), ("two", A))
    assert lab.events == ["open a", "one", "two", "close a"]
    assert [(len(each.results), each.complete) for each in (*seen, run)] == [(1, False), (2, True)]
    assert [(result.folder, result.label) for result in run.results] == [("one", "v1"), ("two", "v1")]
    assert (run_folder.load_run(lab.path), run_folder.saved_result(lab.path / "two")) == (run, run.results[1])


def test_boards_work_at_once_and_results_keep_the_order_of_the_jobs(lab):
    second_is_saved = threading.Event()
    lab.work = {"one": [lambda: second_is_saved.wait(WAIT_SECONDS)], "three": [second_is_saved.set]}
    run = lab.run(("one", A), ("two", B), ("three", B))
    assert lab.events.index("three") < lab.events.index("close a")
    assert [result.program for result in run.results] == ["one", "two", "three"]


def test_two_names_for_one_board_take_turns(lab):
    lab.run(("one", A), ("two", replace(A, name="alias")))
    assert lab.events == ["open a", "one", "close a", "open alias", "two", "close alias"]


def test_leak_tests_never_overlap(lab):
    threads = []
    lab.work = {name: [lambda: threads.append(threading.current_thread())] for name in ("one", "two")}
    lab.run(("one", A), ("two", B), command="leak", runs=2)
    assert threads[0] is threads[1]


def test_a_failure_of_the_board_is_retried_after_a_power_cycle(lab):
    lab.work["one"] = [BoardError("Lost.")]
    assert exit_codes(lab.run(("one", A), retries=3)) == [0]
    assert lab.events == ["open a", "one", "close a", "cycle a", "one", "close a"]


def test_a_job_that_uses_up_its_retries_does_not_stop_the_next(lab):
    lab.work["one"] = [BoardError("Lost.")] * 9
    run = lab.run(("one", A), ("two", A), retries=2)
    assert (exit_codes(run), lab.events.count("one"), run.complete) == ([4, 0], 3, False)


def test_a_failed_build_is_not_retried(lab):
    lab.work["one"] = [BuildError("No compiler.")]
    assert (exit_codes(lab.run(("one", A), retries=2)), lab.events.count("one")) == ([3], 1)


@pytest.mark.parametrize(
    ("error", "logins"), [(BoardError("No answer."), ["open a", "cycle a"]), (AccessError("Refused."), ["open a"])]
)
def test_a_board_that_cannot_be_entered_fails_its_other_jobs_at_once(lab, error, logins):
    lab.logins["a"] = [error] * 9
    run = lab.run(("one", A), ("two", A), ("three", B), retries=1)
    assert exit_codes(run) == [error.exit_code, error.exit_code, 0] and run.results[1].error.message == error.message
    assert [event for event in lab.events if event.endswith(" a")] == logins


def test_a_resumed_run_repeats_only_what_ended_in_an_error(lab):
    lab.work["two"] = [BoardError("Lost.")]
    lab.run(("one", A), ("two", A))
    assert lab.run(("one", A), ("two", A)).complete and lab.events == ["open a", "two", "close a"]


@pytest.mark.parametrize(("command", "again"), [("leak", True), ("farm", False)])
def test_a_finished_job_that_iterates_is_opened_again_outside_a_farm(lab, command, again):
    for _ in range(2):
        lab.run(("one", A), command=command, runs=2)
    assert ("one" in lab.events) == again


def test_the_review_of_a_result_is_what_is_saved(lab):
    run = lab.run(("one", A), review=lambda result, folder: replace(result, status="failed", program=folder.name * 2))
    assert (run.exit_code, run_folder.saved_result(lab.path / "one").program) == (1, "oneone")


def test_a_fault_in_devprof_is_raised_once_the_other_boards_have_finished(lab):
    lab.work["one"] = [ZeroDivisionError()]
    with pytest.raises(ZeroDivisionError):
        lab.run(("one", A), ("two", B))
    assert [result.program for result in run_folder.load_run(lab.path).results] == ["two"]
    assert {"close a", "close b"} <= set(lab.events)


def test_a_job_that_was_interrupted_ends_its_queue(lab):
    lab.work["one"] = [RunInterrupted("Interrupted.")]
    run = lab.run(("one", A), ("two", A))
    assert (exit_codes(run), run.complete) == ([130], False)


def test_ctrl_c_closes_the_boards_and_keeps_what_was_finished(lab):
    def press_and_work_on():
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        deadline.pause(WAIT_SECONDS)

    lab.work["two"] = [press_and_work_on]
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores the signal
    try:
        with pytest.raises(api.Interrupted) as raised:
            lab.run(("one", A), ("two", A), ("three", A))
    finally:
        signal.signal(signal.SIGINT, inherited)
    run = raised.value.run
    assert (exit_codes(run), run.exit_code, run.complete) == ([0], 130, False)
    assert lab.events == ["open a", "one", "two", "close a"]
