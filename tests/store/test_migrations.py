"""Results of format 1, as small JSON texts, gain what format 2 has."""

import json

import pytest

from devprof import api
from devprof.errors import InputError
from devprof.model import RowId

MIB = 1 << 20


@pytest.fixture
def load(tmp_path):
    def load_result(versions=None, **keys):
        run = {"schema": 1, "command": "flash-and-measure", "results": [keys]} | (versions or {})
        (tmp_path / "run.json").write_text(json.dumps(run))
        (result,) = api.load_run(tmp_path / "run.json").results
        return result

    return load_result


def rss(*rows):
    ledger = [
        {"name": name, "group": group, "bytes": size, "anonymous_bytes": size, "private_bytes": size}
        for name, group, size in rows
    ]
    total = sum(row["bytes"] for row in ledger)
    return {"peak_bytes": total, "anonymous_bytes": total, "source": "smaps", "ledger": ledger}


@pytest.mark.parametrize(
    ("name", "group", "id"),
    [
        ("devprof hooks", "other", RowId.HOOKS),
        ("other heap", "heap", RowId.OTHER_HEAP),
        ("libc.so.6", "libraries", RowId.LIBRARY),
        ("loader and thread-local data", "libraries", RowId.LOADER),
        ("static table", "program", RowId.STATIC_OBJECT),
        ("static arrays", "program", RowId.STATIC_OBJECT),
        ("mapped file a.bin", "other", RowId.MAPPED_FILE),
        ("engine code", "libraries", RowId.ENGINE_CODE),
        ("never heard of", "other", RowId.OTHER),
    ],
)
def test_a_row_gets_its_id_and_keeps_its_name(load, name, group, id):
    (row,) = load(rss=rss((name, group, MIB))).rss.ledger
    assert (row.id, row.name, row.group) == (id, name, group)


def test_the_first_release_gets_a_job_of_its_one_process_with_its_swap(load):
    result = load(
        rss=rss(("other heap", "heap", 10 * MIB), ("devprof hooks", "other", 2 * MIB)),
        heap={"peak_bytes": 12 * MIB},
        findings=[{"code": "swapped", "message": "", "bytes": 3 * MIB}],
    )
    job = result.job
    assert (job.rss_bytes, job.swap_bytes, job.anonymous_bytes) == (10 * MIB, 3 * MIB, 13 * MIB)
    assert (job.heap_bytes, job.first_process_only) == (12 * MIB, True)
    assert [(owner.name, owner.bytes) for owner in result.owners] == [("other heap", 10 * MIB)]


@pytest.mark.parametrize(("unexplained", "left"), [(3 * MIB, 0), (7 * MIB, 3 * MIB), (-MIB, -MIB)])
def test_the_first_hooks_former_table_was_devprofs_own(load, unexplained, left):
    rows = ("other heap", "heap", 10 * MIB), ("devprof hooks", "other", 8 * MIB), ("unexplained",) * 2 + (unexplained,)
    result = load(rss=rss(*rows))
    assert (result.job.rss_bytes, result.job.anonymous_bytes) == (10 * MIB + left,) * 2
    assert sum(row.bytes for row in result.rss.ledger) == result.rss.peak_bytes
    assert all(row.anonymous_bytes + row.file_bytes == row.private_bytes == row.bytes for row in result.rss.ledger)


def test_the_second_release_keeps_its_job_its_ledger_and_its_owners(load):
    owners = [{"name": "make_ring", "kind": "site", "bytes": MIB}]
    rows = rss(("devprof hooks", "other", 8 * MIB), ("unexplained", "unexplained", MIB))
    result = load(rss=rows, job={"rss_bytes": 50 * MIB}, owners=owners)
    assert (result.job.rss_bytes, result.job.first_process_only) == (50 * MIB, False)
    assert ([row.bytes for row in result.rss.ledger], result.owners[0].name) == ([8 * MIB, MIB], "make_ring")


def test_an_estimate_gets_owners_and_no_job(load):
    parts = [{"name": "buffers", "bytes": 5 * MIB}, {"name": "libraries", "bytes": 3 * MIB}]
    estimate = {"persistent_bytes": 4 * MIB, "rss_bytes": 8 * MIB, "rss_parts": parts}
    result = load(estimate=estimate, buffers=[{"name": "arena", "estimated_bytes": 4 * MIB}])
    assert [(owner.name, owner.bytes // MIB) for owner in result.owners] == [
        ("arena", 4),
        ("libraries", 3),
        ("other buffers", 1),
    ]
    assert result.job is None


@pytest.mark.parametrize(("limit", "kind"), [("the budget", "budget"), ("the board's available memory", "board")])
def test_a_fit_says_which_limit_binds(load, limit, kind):
    fit = dict.fromkeys(("needed_bytes", "available_bytes", "margin_bytes"), 1)
    assert load(fit=fit | {"verdict": "fits", "basis": "measured", "limit": limit}).fit.limit_kind == kind


def test_a_failure_gets_the_code_of_its_finding(load):
    error = {"stage": "run", "message": "It is full.", "hint": "Clean it.", "exit_code": 4}
    findings = [{"code": "overrun", "message": "Other."}, {"code": "disk-full", "message": "It is full. Clean it."}]
    assert load(error=error, findings=findings).error.code == "disk-full"


def test_totals_and_points_of_a_history_get_their_keys(load):
    def change(scope):
        return {"scope": scope, "name": "peak heap", "old_bytes": 1, "new_bytes": 2, "grew": True}

    point = {"run": "a", "rss_bytes": 7}
    history = {
        "points": [point],
        "since": point,
        "steps": [{"at": point, "before": point, "changes": [change("total")]}],
    }
    result = load(changes=[change("total"), change("buffer")], history=history)
    (point,), (step,) = result.history.points, result.history.steps
    assert [change.metric for change in (*result.changes, *step.changes)] == ["peak-heap", None, "peak-heap"]
    assert (point.figure("peak-rss"), point.figure("peak-heap")) == (7, None)
    assert point == step.at == step.before == result.history.since


def test_a_result_of_today_is_left_as_it_is(load):
    assert load({"format": 2}, rss=rss(("devprof hooks", "other", MIB))).job is None


@pytest.mark.parametrize("versions", [{"format": 3}, {"schema": 2}])
def test_a_newer_result_is_refused(load, versions):
    with pytest.raises(InputError, match="newer format"):
        load(versions)
