"""What devprof makes of labgrid's listings."""

from pprint import pformat
from textwrap import indent

import pytest
from hypothesis import given
from hypothesis import strategies as st

from devprof.board.providers.labgrid.listing import Place, Resource, find_place, parse_places, parse_resources
from devprof.board.providers.labgrid.route import Route, find_route
from devprof.board.providers.labgrid.selector import check_address, select_places
from devprof.errors import BoardError, InputError
from devprof.target import parse_address

PLACES = [
    Place("pi", tags=frozenset({"board=pi4"})),
    Place("pi-2", aliases=("desk", "ann:mine"), tags=frozenset({"board=pi4", "ram=2g"})),
    Place("desktop-connect", aliases=("bob:pi",)),
]


@pytest.mark.parametrize(
    ("pattern", "user", "name"),
    [
        ("pi", "ann", "pi"),
        ("pi-", "ann", "pi-2"),
        ("desk", "ann", "pi-2"),
        ("connect", "ann", "desktop-connect"),
        ("mine", "ann", "pi-2"),
        ("min", "ann", "pi-2"),
        ("pi", "bob", "desktop-connect"),
    ],
)
def test_a_name_an_alias_or_a_part_of_one(pattern, user, name):
    assert find_place(PLACES, pattern, user).name == name


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("labgrid://des", "several labgrid places: pi-2, desktop-connect"),
        ("labgrid://mine", "No labgrid place is called mine"),
        ("labgrid://dusk", "Did you mean 'desk'"),
        ("labgrid://?board=pi4&ram=2", "No labgrid place has the tags"),
        ("labgrid://?user=root", "neither a place nor a tag"),
        ("labgrid://pi?transport=uart", "no transport 'uart'"),
    ],
)
def test_an_address_that_leads_to_no_place(url, words, monkeypatch):
    monkeypatch.setenv("LG_USERNAME", "eve")
    with pytest.raises(InputError, match=words):
        check_address(parse_address(url))
        select_places(parse_address(url), PLACES)


def test_the_name_counts_as_a_tag():
    assert select_places(parse_address("labgrid://?name=pi&user=me"), PLACES) == PLACES[:1]


_words = st.sampled_from(["connect", "None", "reserved", "acquired: x", "Place 'a':", "is not idle", "'", "-p"])


@given(st.lists(st.tuples(_words, _words, st.booleans())))
def test_no_name_or_comment_is_taken_for_the_state_of_a_place(rows):
    output, expected = "a warning\n", []
    for name, comment, held in rows:
        holder = f"host/{name}" if held else None
        output += f"Place '{name}':\n  comment: {comment}\n  matches:\n    */{name}/*\n  acquired: {holder}\n"
        expected.append(Place(name, holder=holder))
    assert parse_places(output) == expected


@pytest.mark.slow
@given(st.text(max_size=200))
def test_any_password_is_read_back(password):
    entry = {"cls": "NetworkService", "params": {"password": password}, "avail": True, "acquired": None}
    shown = f"Matching resource 'a' (x/y/NetworkService/a):\n{indent(pformat(entry), '  ')}\n"
    assert parse_resources(f"Place 'p':\n{shown * 2}") == [Resource("a", "NetworkService", {"password": password})] * 2


def test_a_resource_that_cannot_be_read_is_not_quoted():
    with pytest.raises(BoardError) as caught:
        parse_resources("Acquired resource 'a' (x):\n  {'password': 'hush',\n")
    assert "hush" not in str(caught.value)


def resource(kind, isolated=False, name="", available=True, **params):
    return Resource(name, kind, {"extra": {"proxy": "rack", "proxy_required": isolated}} | params, available)


def service(address="10.0.0.2", **more):
    return resource("NetworkService", address=address, username="me", **more)


def console(host="hub", port=7, **more):
    return resource("NetworkSerialPort", host=host, port=port, **more)


SSH, SERIAL = "ssh://me@10.0.0.2:22", "serial+rfc2217://hub:7?baud=115200&user=root"


@pytest.mark.parametrize(
    ("resources", "lab_proxy", "route"),
    [
        ([console(), service()], None, Route(SSH)),
        ([service("other"), service(name="default")], None, Route(SSH)),
        ([service()], "gate", Route(SSH, proxies=("rack", "gate"))),
        ([service(isolated=True)], "gate", Route(SSH, proxies=("rack",), key_name="rack/10.0.0.2:22")),
        (
            [service("fe80::2%usb0", isolated=True)],
            None,
            Route("ssh://me@[fe80::2]:22", None, ("rack",), "usb0", "rack/usb0/[fe80::2]:22"),
        ),
        ([console("gone", available=False), console()], None, Route(SERIAL, is_console=True)),
        ([console("hub:7", 9)], "gate", Route(SERIAL, is_console=True, proxies=("gate",))),
        ([console(isolated=True)], "gate", Route(SERIAL, is_console=True, proxies=("rack",))),
        (
            [console("::1", protocol="raw", speed=9600)],
            None,
            Route("serial+socket://[::1]:7?baud=9600&user=root", is_console=True),
        ),
    ],
)
def test_the_route_to_a_board(resources, lab_proxy, route):
    assert find_route("pi", resources, parse_address("labgrid://pi"), lab_proxy) == route


def test_the_address_can_choose_the_kind_of_resource():
    over_serial, over_ssh = (parse_address(f"labgrid://pi?transport={name}") for name in ("serial", "ssh"))
    assert find_route("pi", [service(), console()], over_serial, None).is_console
    with pytest.raises(BoardError, match=r"has no NetworkService\."):
        find_route("pi", [console()], over_ssh, None)


@pytest.mark.parametrize(
    ("resources", "words"),
    [([], "no NetworkService or"), ([console(port=None)], "not available"), ([console("hub:x")], "no usable address")],
)
def test_a_place_with_no_route(resources, words):
    with pytest.raises(BoardError, match=words):
        find_route("pi", resources, parse_address("labgrid://pi"), None)
