"""The classes of the records, against the lines that the board code writes and against the manual."""

import re
from pathlib import Path
from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evidence import sealed

from devprof.board.agent.client import Op
from devprof.build import firmware
from devprof.capture.parsing import RECORD_TYPES, parse_record
from devprof.capture.records import MalformedRecord, Record, UnknownRecord

MANUAL = (Path(__file__).parents[2] / "docs/board-protocol.md").read_text()
VALUES = {int: st.integers(0, 2**64 - 1), bool: st.booleans(), str: st.text(max_size=12)}
VALUES |= {int | None: VALUES[int], str | None: VALUES[str]}


def fields_of(type_name):
    return [field for field in msgspec.structs.fields(RECORD_TYPES[type_name]) if field.name != "line"]


@st.composite
def records(draw):
    """A type, the values of its fields, and the words that the hooks would write for them."""
    type_name, values, words = draw(st.sampled_from(sorted(RECORD_TYPES))), {}, {}
    for field in fields_of(type_name):
        value = values[field.name] = draw(VALUES[field.type])
        written = quote(value) if isinstance(value, str) else draw(st.sampled_from([str, hex]))(int(value))
        words[field.name] = f"{field.encode_name}={written}"
    return type_name, values, words


@given(records(), st.sampled_from(["", "[12:00:01] ", "no line end"]))
def test_a_record_is_read_as_it_was_written(record, before):
    type_name, values, words = record
    line = sealed(" ".join([type_name, *words.values(), "later=1"])).strip()
    assert parse_record(before + line + "\r") == RECORD_TYPES[type_name](line=line, **values)


@given(records())
def test_a_required_key_that_is_missing_is_never_a_zero(record):
    type_name, _, words = record
    for field in fields_of(type_name):
        read = parse_record(sealed(" ".join([type_name, *(words[name] for name in words if name != field.name)])))
        assert isinstance(read, MalformedRecord) == field.required


def test_a_later_type_is_passed_over_and_a_wrong_checksum_is_no_record():
    assert isinstance(parse_record(sealed("thermal degrees=40")), UnknownRecord)
    assert parse_record(sealed("announce bytes=40").replace("40", "41", 1)) is None


def test_no_two_classes_claim_one_type():
    assert set(RECORD_TYPES.values()) == set(Record.__subclasses__()) - {UnknownRecord, MalformedRecord}


def written_by_the_board_code():
    """The keys of each type of record, from the C source."""
    keys, sources = {}, [path.read_text() for path in firmware.source_folder().rglob("*.c")]
    # These functions write some of the keys of several records, or in another file.
    shared = dict(re.findall(r"void (write_usage|write_range|dp_holdings_write)\(.*?{(.*?)\n}", "".join(sources), re.S))
    for source in sources:
        source = re.sub(rf"  ({'|'.join(shared)})\(.*", lambda call: shared[call[1]], source)
        source = re.sub(r"\bwrite_kib\(", "dp_number(", source)
        source = source.replace("dp_profile_name_stack(", 'dp_number(out, "stack", ')
        if moments := re.findall(r'(?:timeline_mark|write_moment)\(([^,]*"[^,]*),', source):
            keys |= {name: {"ms"} for name in re.findall(r'"([a-z]+)"', " ".join(moments))}
        keys |= {name: {"at"} for name in re.findall(r'\bwrite_address\([^,]*, "([a-z-]+)"', source)}
        for begin, body in re.findall(r"dp_begin\(([^;{]*)\);(.*?)(?=dp_end|dp_begin|\n})", source, re.DOTALL):
            calls = re.findall(r"dp_(?:number|address|text)\([^,]*,([^,]*),", body)
            for type_name in re.findall(r'"([a-z-]+)"', begin):
                keys.setdefault(type_name, set()).update(re.findall(r'"([a-z]+)"', " ".join(calls)))
    return keys


def test_the_classes_have_the_keys_that_the_board_code_writes():
    written = written_by_the_board_code()
    written["alloc"].remove("caller")  # one function writes both of these
    written["refused"].remove("at")
    written["alloc"].remove("stack")
    written["device"].remove("build")  # the same function writes "file"
    written["job"].add("shmem")  # only in the runs of earlier releases
    written["range"].add("stack")  # after the part that all ranges share
    assert written == {name: {field.encode_name for field in fields_of(name)} for name in RECORD_TYPES}


@pytest.mark.parametrize("type_name", RECORD_TYPES)
def test_the_manual_lists_each_record_with_its_keys(type_name):
    (keys,) = re.findall(rf"^\| `{type_name}` \|([^|]*)\|", MANUAL, re.MULTILINE)
    listed = {field.encode_name if field.required else f"[{field.encode_name}]" for field in fields_of(type_name)}
    assert set(keys.split()) - {"[caller]"} == listed  # that key is read by capture/older_formats.py


def test_the_manual_lists_each_operation_of_the_agent():
    listed = re.findall(r"^\| (\d+) \| `(\w+)`", MANUAL, re.MULTILINE)
    source = (firmware.source_folder() / "agent/main.c").read_text()
    in_the_agent = re.findall(r"op_(\w+)", source.partition("operations[] = {")[2].partition("}")[0])
    assert listed == [(str(number), name) for number, name in enumerate(in_the_agent)]
    assert all(in_the_agent[operation] == operation.name.lower() for operation in Op)
