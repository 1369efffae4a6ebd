"""When a job may go on from its checkpoint."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from devprof.base.folders import cache_key
from devprof.errors import ResumeRefused
from devprof.jobs.fingerprint import check_unchanged
from devprof.store import format_1_checkpoint
from devprof.store.checkpoint import Fingerprint

BEGUN = Fingerprint(program="binary", source="source", inputs={"a": "1"}, settings="2 threads")


def test_other_hooks_in_the_same_source_are_no_change():
    check_unchanged(BEGUN, replace(BEGUN, program="other hooks"))
    prebuilt = replace(BEGUN, source=None)
    with pytest.raises(ResumeRefused, match="program"):
        check_unchanged(prebuilt, replace(prebuilt, program="another"))


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"program": "new", "source": "new"}, "program has changed"),
        ({"inputs": {"a": "2"}}, "began: a"),
        ({"inputs": {}}, "began: a"),
        ({"inputs": {"a": "1", "b": "1"}}, "began: b"),
        ({"settings": "1 thread"}, "threads"),
    ],
)
def test_any_other_change_is_refused(changes, words):
    with pytest.raises(ResumeRefused, match=words):
        check_unchanged(BEGUN, replace(BEGUN, **changes))


@given(st.lists(st.sampled_from([b"'", b'"', b"\\", b"a", b"\n", b"\xff"]), max_size=8).map(b"".join))
def test_a_data_file_is_hashed_in_pieces_as_format_1_hashed_it_whole(tmp_path, monkeypatch, data):
    monkeypatch.setattr(format_1_checkpoint, "MIB", 3)
    (tmp_path / "data").write_bytes(data)
    assert format_1_checkpoint.data_hash(tmp_path / "data") == cache_key(data)
