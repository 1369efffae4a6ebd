"""The reader of GGUF headers, against the makers' own."""

import random
import struct

import gguf
import pytest
from support.cli import refusal
from support.gguf_models import write_gguf

from devprof import api
from devprof.engines.llama.header import Strings, read_parts
from devprof.errors import InputError


def test_it_reads_what_the_makers_reader_does(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", architecture="lfm2", recurrent=(0,), keys={"shortconv.l_cache": 3})
    (part,), theirs = read_parts(path), gguf.GGUFReader(path)
    assert part.header_bytes == theirs.data_offset
    assert [(one.name, one.shape, one.type, one.offset + part.header_bytes) for one in part.tensors] == [
        (one.name, tuple(one.shape), one.tensor_type, one.data_offset) for one in theirs.tensors
    ]
    for key, value in part.fields.items():
        if isinstance(value, Strings):
            value = [value.at(index).decode() for index in range(len(value))]
        assert (list(value) if isinstance(value, tuple) else value) == theirs.fields[key].contents()
    tokens = part.fields["tokenizer.ggml.tokens"]
    assert "▁ab".encode() in tokens and b"ab" not in tokens


def test_any_part_of_a_split_model_stands_for_the_whole(tmp_path):
    first = write_gguf(tmp_path / "m.gguf", tensors_per_file=8)
    last = first.with_name("m-00003-of-00003.gguf")
    whole, *split = (api.estimate(path).results[0] for path in (write_gguf(tmp_path / "m.gguf"), first, last))
    for result in split:
        assert (result.program, result.estimate.weights_bytes) == ("m", whole.estimate.weights_bytes)
        assert result.buffers == whole.buffers
    last.unlink()
    assert "m-00003-of-00003.gguf is missing" in refusal("estimate", first).message
    assert "by its name" in refusal("estimate", first.rename(tmp_path / "renamed.gguf")).message


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (lambda data: b"lmgg" + data[4:], "does not begin with GGUF"),
        (lambda data: data[:4] + struct.pack("<I", 1) + data[8:], "of version 1"),
        (lambda data: data[:4] + struct.pack(">I", 3) + data[8:], "big-endian"),
        (lambda data: data[:3000], "damaged or cut short"),
        (lambda data: data[:8] + bytes(8) + data[16:], "holds no language model"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(tmp_path, spoil, words):
    path = write_gguf(tmp_path / "m.gguf")
    path.write_bytes(spoil(path.read_bytes()))
    assert words in refusal("estimate", path).message


def test_a_download_that_broke_off_gets_no_verdict(tmp_path):
    path = write_gguf(tmp_path / "m.gguf")
    path.write_bytes(path.read_bytes()[:-1000])
    (result,) = api.estimate(path).results
    assert result.fit is None and "lacks 1,000 bytes" in result.error.message


def test_a_damaged_header_never_gives_another_error(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", tokens=264)
    sound, header_bytes, chance, outcomes = path.read_bytes(), read_parts(path)[0].header_bytes, random.Random(1), set()
    for _ in range(150):
        data = bytearray(sound)
        # The hyperparameters are at its start, and the tensors at its end.
        data[chance.randrange(-1200, 700) % header_bytes] = chance.choice((0, 1, 9, 128, 255))
        path.write_bytes(data)
        try:
            outcomes.add(api.estimate(path, "rk3566").exit_code)
        except InputError:
            outcomes.add("refused")
    assert {0, "refused"} <= outcomes
