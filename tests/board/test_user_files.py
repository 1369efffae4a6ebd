"""Which of the user's symbolic links stay links, and what is sent for the others."""

import pytest

from devprof.board.user_files import UserFiles


@pytest.fixture
def placed(tmp_path):
    """Makes files and `LINK>TEXT` links, with ~ for their folder. Returns the data to send, and the links, in run/."""

    def place(layout, given="lib", board_has=()):
        for entry in layout.split():
            name, _, text = entry.partition(">")
            (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(text.replace("~", str(tmp_path))) if text else path.write_text(name)
        found = UserFiles([tmp_path / name for name in given.split()], lambda path: path not in board_has)
        sent = {place[4:]: path.read_text() for place, path in found.files.items() if place not in found.links}
        return sent, {place[4:]: text for place, text in found.links.items()}

    return place


def test_a_chain_of_links_is_kept(placed):
    assert placed("lib/a.1.0 lib/a.1>a.1.0 lib/a>a.1") == (
        {"lib/a.1.0": "lib/a.1.0"},
        {"lib/a": "a.1", "lib/a.1": "a.1.0"},
    )


@pytest.mark.parametrize("text", ["~/lib/a", "../../lib/a", "../../away"])
def test_a_link_that_comes_back_into_the_folder_is_made_relative(placed, text):
    assert placed(f"lib/a away>lib/a lib/in/b>{text}") == ({"lib/a": "lib/a"}, {"lib/in/b": "../a"})


def test_a_link_may_lead_to_another_folder_that_is_sent(placed):
    assert placed("far/data/x lib/x>~/far/data/x", "lib far/data") == ({"data/x": "far/data/x"}, {"lib/x": "../data/x"})


def test_links_that_are_given_one_by_one_share_their_data(placed):
    assert placed("a.1 a>a.1", "a a.1") == ({"a.1": "a.1"}, {"a": "a.1"})


def test_a_given_link_to_a_folder_is_sent_under_its_own_name(placed, tmp_path):
    assert placed("v2/x now>~/v2", "now", board_has=[f"{tmp_path}/v2"]) == ({"now/x": "v2/x"}, {})


def test_a_file_elsewhere_is_sent_once(placed):
    assert placed("far lib/a>../far lib/b>~/far lib/c>a") == ({"lib/a": "far"}, {"lib/b": "a", "lib/c": "a"})


def test_a_folder_elsewhere_is_sent_once_even_if_it_leads_back(placed):
    sent, links = placed("far/x far/back>../lib lib/a>../far lib/b>~/far")
    assert (sent, links) == ({"lib/a/x": "far/x"}, {"lib/b": "a", "lib/a/back": ".."})


@pytest.mark.parametrize("text", ["none", "/no/such", "../none", "/dev/null", "/proc", "..", "/", ".", "link"])
def test_a_link_to_nothing_that_could_be_sent_keeps_its_text(placed, text):
    assert placed(f"secret lib/link>{text}", board_has=["/proc"]) == ({}, {"lib/link": text})


def test_a_link_keeps_its_contents_when_a_later_folder_takes_its_targets_name(placed):
    sent, links = placed("one/lib/a one/lib/b>a two/lib/a", "one/lib two/lib")
    assert (sent, links) == ({"lib/a": "two/lib/a", "lib/b": "one/lib/a"}, {})


def test_an_argument_is_never_put_below_a_link(placed, tmp_path):
    placed("lib/v2/x lib/now>v2 other")
    found = UserFiles([tmp_path / "lib"], lambda path: True)
    assert found.add_argument("lib/now/x", tmp_path / "lib/now/x") == "lib/now/x"
    assert found.add_argument("lib/now/x", tmp_path / "other") == "2/lib/now/x"
    assert set(found.files) == {"run/lib/v2/x", "run/2/lib/now/x"}
