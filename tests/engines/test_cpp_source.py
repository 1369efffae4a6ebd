"""Splitting a source file, against rules that are spelled more plainly and found more slowly."""

import re

from hypothesis import given, settings
from hypothesis import strategies as st

from devprof.engines.blueoil.cpp.scan.suspects import words
from devprof.engines.blueoil.cpp.source import SourceFile, identifiers
from devprof.engines.blueoil.cpp.syntax import parse

FRAGMENTS = [
    "\n",
    "\r\n",
    "\\",
    "\\\n",
    "//",
    "/*",
    "*/",
    '"',
    "'",
    "1",
    "#",
    "\n#",
    "define",
    "x",
    "_b",
    "é",
    " ",
    "\t",
]
sources = st.lists(st.sampled_from(FRAGMENTS), min_size=5, max_size=30).map("".join)
REST_OF_LINE = r"(?:\\\r?\n|.)*"
LITERAL = r"""  "(?:[^"\\\n]|\\[\s\S])*"  |  (?<![0-9])'(?:[^'\\\n]|\\.){1,8}'  """


def without_comments(text):
    def blanked(match):
        return re.sub(".", " ", match[1]) if match[1] else match[0]

    return re.sub(rf"( //{REST_OF_LINE} | /\*[\s\S]*?(?:\*/|\Z) ) | {LITERAL}", blanked, text, flags=re.VERBOSE)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(text=sources)
def test_comments_are_blanked_and_directives_keep_their_places(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "split.cpp"
    path.write_bytes(text.encode("latin-1"))
    file = SourceFile(path, path.name)
    assert file.code == without_comments(text)
    directives = re.finditer(rf"^[ \t]*#[ \t]*(\w*){REST_OF_LINE}", file.code, re.MULTILINE)
    found = [(piece.directive, piece.start, piece.end) for piece in file.pieces if piece.directive is not None]
    assert found == [(match[1], *match.span()) for match in directives]


@settings(derandomize=True, deadline=None)
@given(sources | st.text())
def test_identifiers_are_the_words_of_ascii_that_start_with_no_digit(text):
    assert identifiers(text) == set(re.findall(r"\b[A-Za-z_]\w*", text, re.ASCII))


def test_a_word_is_found_at_either_end_but_not_in_a_longer_one_or_a_string():
    source = 'new_one = renew + news + new2 + "new" + (new int)[0];'
    assert [word.start_byte for word in words(parse(source), {"new"})] == [source.index("new int")]
    assert [word.start_byte for word in words(parse("i = i"), {"i"})] == [0, 4]
