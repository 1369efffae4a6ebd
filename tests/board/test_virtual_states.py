"""Virtual boards that resume from a saved state: they are as one that has booted, and share no secret."""

import os

import pytest
from support.boards import virtual_board
from support.programs import KIB

from devprof.board.providers.virtual import states

SECRETS = {
    "host key": "cat /etc/dropbear/* | md5sum",
    "boot id": "cat /proc/sys/kernel/random/boot_id",
    "random bytes": "head -c 16 /dev/urandom | md5sum",
    "shadow": "cat /etc/shadow",
}


def describe(folder):
    """Starts a board, and returns whether it was resumed, its secrets, and its /proc/meminfo in bytes."""
    folder.mkdir()
    with virtual_board(folder, "aarch64-neon", "200MiB") as board, board.shell() as shell:
        secrets = {name: shell.query(command) for name, command in SECRETS.items()}
        rows = (line.split() for line in shell.query("cat /proc/meminfo").splitlines())
        resumed = "CmaTotal" not in board.running.console_log()
        return resumed, secrets | {"password": board.running.password}, {row[0][:-1]: int(row[1]) * KIB for row in rows}


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """The folder of saved states, which is empty. The images stay shared."""
    monkeypatch.setattr(states, "_states", lambda: tmp_path / "states")
    return tmp_path / "states"


@pytest.mark.board
def test_resumed_boards_have_the_memory_of_a_fresh_boot_and_secrets_of_their_own(saved, tmp_path):
    (resumed, secrets, memory) = zip(*(describe(tmp_path / name) for name in ("a", "b", "c")), strict=True)
    assert resumed == (False, True, True)
    assert {name: len({each[name] for each in secrets}) for name in secrets[0]} == dict.fromkeys(secrets[0], 3)
    state = b"".join(path.read_bytes() for path in saved.glob("*/*"))
    assert not any(each["password"].encode() in state for each in secrets)
    for figures in memory[1:]:
        assert figures["MemTotal"] == memory[0]["MemTotal"]
        for name in ("MemAvailable", "Slab", "Shmem", "Cached"):
            assert figures[name] == pytest.approx(memory[0][name], abs=1024 * KIB), name


@pytest.mark.board
@pytest.mark.matrix
def test_a_state_that_is_damaged_though_it_looks_whole_is_replaced(saved, tmp_path):
    describe(tmp_path / "first")
    (memory,) = saved.glob("*/memory")
    status = memory.stat()
    with memory.open("r+b") as file:
        file.write(bytes(4096))
    os.utime(memory, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert [describe(tmp_path / name)[0] for name in ("second", "third")] == [False, True]


def make_state(saved, key, length, used):
    draft = saved / "draft"
    draft.mkdir(parents=True)
    state = states._state_in(draft)
    for path in state:
        path.write_bytes(bytes(length // 2))
    folder = draft.rename(saved / states._name(key, state))
    os.utime(folder, (used, used))
    return folder


def test_a_state_that_was_cut_short_is_not_found(saved):
    folder = make_state(saved, "key", 100, 1)
    assert states.find_state("key") and not states.find_state("other")
    os.truncate(folder / "disk", 10)
    assert states.find_state("key") is None


def test_the_states_that_were_used_longest_ago_make_room(saved, monkeypatch):
    monkeypatch.setattr(states, "MOST_BYTES", 250)
    for used, key in enumerate("abc"):
        make_state(saved, key, 100, used)
    states.find_state("a")
    states._prune()
    assert [key for key in "abc" if states.find_state(key)] == ["a", "c"]
