import json
import random

import pytest

from devprof import api
from devprof.base.text import MAX_LINE, decode, decode_output, log_lines
from devprof.engines.plain.stated import StatedEstimator
from devprof.errors import InputError
from devprof.formats.free import read_usages
from devprof.target import load_target

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
LABELS = ["Speicher:", "Pami\u0119\u0107:", "\u041f\u0430\u043c.:", "\u5185\u5b58\uff1a"]


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("letter", "e\u00e9\u00df\u00c2\u00b0\u00ae\u20ac\u0153")
def test_one_accented_letter_in_a_path(tmp_path, encoding, letter):
    (tmp_path / "t.toml").write_bytes(f'arch = "x86"\r\nwork_root = "/home/jos{letter}"\r\n'.encode(encoding))
    assert load_target(tmp_path / "t.toml").work_root == f"/home/jos{letter}"


@pytest.mark.parametrize("encoding", UNICODE)
def test_an_estimate_file(tmp_path, encoding):
    text = json.dumps({"buffers": [{"name": "Gr\u00f6\u00dfe", "bytes": 4096}]}, ensure_ascii=False)
    (tmp_path / "e.json").write_bytes(text.encode(encoding))
    (buffer,) = StatedEstimator(tmp_path / "e.json", "x86").estimate(None).buffers
    assert (buffer.name, buffer.estimated_bytes) == ("Gr\u00f6\u00dfe", 4096)


@pytest.mark.parametrize("encoding", UNICODE)
@pytest.mark.parametrize("text", ["", "a", "#\u4e00\n", "# \u30dc\u30fc\u30c9 \U0001f600\na = 1\n"])
def test_short_files_and_other_scripts(encoding, text):
    assert decode(text.encode(encoding), "f") == text


def test_line_ends():
    assert decode(b"a\r\nb\rc\n", "f") == "a\nb\nc\n"


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b'a = "jos\xc3\xa9"\r\n\r\n# caf\xe9\r\n', 3),
        (b"\xef\xbb\xbfa\n\xe9\n", 2),
        (b"a\rb \x81", 2),
        ("a\nb".encode("utf-16")[:-1], 2),
    ],
)
def test_an_ambiguous_file_is_refused_by_line(data, line):
    with pytest.raises(InputError, match=f"^lab.toml .* on line {line} .* save the file as UTF-8"):
        decode(data, "lab.toml")


@pytest.mark.parametrize("encoding", ["cp1252", "cp1250", "cp1251", "shift-jis"])
@pytest.mark.parametrize("line", ['work_root = "/\u00a7"', "tags = ['a', '#\u00a7']", "work_root = \u201c/a\u201d"])
def test_a_value_in_a_legacy_encoding_is_never_guessed(tmp_path, encoding, line):
    (tmp_path / "t.toml").write_bytes(f'arch = "x86"\r\n{line}\r\n'.encode(encoding))
    with pytest.raises(InputError, match=r"t\.toml has a character on line 2 .* save the file as UTF-8"):
        load_target(tmp_path / "t.toml")


def test_a_plan_whose_values_mix_encodings(tmp_path):
    (tmp_path / "plan.toml").write_bytes(b'[[job]]\nname = "caf\xe9"\nprogram = "jos\xc3\xa9"\n')
    with pytest.raises(InputError, match=r"plan\.toml .* line 2"):
        api.farm(tmp_path / "plan.toml", out=tmp_path / "out")


@pytest.mark.parametrize("comment", [b"caf\xe9", "\u30dc\u30fc\u30c9\u3001".encode("shift-jis")])
@pytest.mark.parametrize("folder", ["/jose", "/jos\u00e9"])
def test_a_comment_in_another_encoding_changes_nothing(tmp_path, comment, folder):
    (tmp_path / "t.toml").write_bytes(b"# " + comment + f'\narch = "x86"\nwork_root = "{folder}"\n'.encode())
    assert load_target(tmp_path / "t.toml").work_root == folder


def test_output_never_fails():
    assert decode_output(b"\xc3\xa9 \xe9\0\r\n") == "\u00e9 \ufffd\0\r\n"


def lines_of(tmp_path, data):
    (tmp_path / "log").write_bytes(data)
    return list(log_lines(tmp_path / "log"))


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_log_in_any_language_as_a_terminal_or_powershell_saves_it(tmp_path, label, encoding):
    text = "$ free\r\n" + f"{label} 8000000 100\r\n" * 2
    assert lines_of(tmp_path, text.encode(encoding)) == ["$ free", *[f"{label} 8000000 100"] * 2, ""]


@pytest.mark.parametrize(
    ("label", "encoding"),
    [
        *(("Mem:", encoding) for encoding in UNICODE),
        *((label, "utf-16") for label in LABELS),
        ("Mem\u00f3ria:", "cp1252"),
    ],
)
def test_a_free_log_gives_its_figure_in_any_language_and_encoding(tmp_path, label, encoding):
    table = "  a  b  c  d  e  f\r\n" + label + " 1000000 {} {} 10 200000 {}\r\n"
    text = table.format(300000, 500000, 650000) + table.format(306000, 494000, 644000)
    (tmp_path / "log").write_bytes(text.encode(encoding))
    assert api.leak_from_log(tmp_path / "log", 6).results[0].leak.bytes_per_run == 1000 * 1024


@pytest.mark.parametrize("encoding", [*UNICODE, "koi8-r"])
def test_a_swap_row_is_not_lost_with_the_letters_of_its_label(tmp_path, encoding):
    text = "a b c d e f\nMem: 1000 300 500 10 200 650\n\u041f\u043e\u0434\u043a\u0430\u0447\u043a\u0430: 90 70 20\n"
    (usage,) = read_usages(lines_of(tmp_path, text.encode(encoding)))
    assert usage.swap.used == 70


@pytest.mark.parametrize("label", LABELS)
@pytest.mark.parametrize(
    "noise",
    [b"\0", b"x\0", b"\xe9", b"\xfe\x80\0", bytes(41), bytes(50000), b"\0\x80" * 900, random.Random(0).randbytes(5000)],
    ids=len,
)
def test_noise_does_not_change_what_follows_it(tmp_path, label, noise):
    text = f"\n total used free\n{label} 8000000 100"
    assert lines_of(tmp_path, noise + text.encode())[-1] == f"{label} 8000000 100"


@pytest.mark.parametrize("cut", range(1, 5))
def test_a_letter_or_a_line_end_across_two_reads(tmp_path, cut):
    lines = lines_of(tmp_path, b"a" * ((1 << 20) - cut) + "\u5185\r\nb".encode())
    assert lines == ["a" * (MAX_LINE - 1) + "\u5185", "b"]
