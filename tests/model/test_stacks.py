"""stacks.json: the tree, and the list of format 1."""

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from devprof.errors import InputError
from devprof.model import STACKS, Frame, Stack, Stacks

FRAMES = st.builds(Frame, function=st.sampled_from("abc"), source=st.sampled_from([None, "a.c:1"]))
LISTS = st.lists(st.builds(Stack, frames=st.lists(FRAMES, max_size=5).map(tuple), bytes=st.integers(0, 9)), max_size=8)


@given(LISTS)
def test_the_tree_has_each_frame_and_each_call_once_and_gives_every_stack_back(stacks):
    tree = STACKS.decode(msgspec.json.encode(STACKS.stamped(Stacks.of(stacks))), "stacks.json")
    assert list(tree.stacks) == stacks
    assert len(tree.frames) == len({frame for stack in stacks for frame in stack.frames})
    assert len(tree.calls) == len({stack.frames[: end + 1] for stack in stacks for end in range(len(stack.frames))})


@given(LISTS)
def test_format_1_opens_whole(stacks):
    assert list(STACKS.decode(msgspec.json.encode({"format": 1, "stacks": stacks}), "stacks.json").stacks) == stacks


@pytest.mark.parametrize(("calls", "leaf"), [([[0, 0]], 0), ([[-1, 1]], 0), ([[-2, 0]], 0), ([[-1, 0]], 1)])
def test_a_tree_with_a_loop_or_a_loose_end_is_damaged(calls, leaf):
    document = {"format": 2, "frames": [{"function": "main"}], "calls": calls, "leaves": [[leaf, {"frames": []}]]}
    with pytest.raises(InputError, match="is damaged"):
        STACKS.decode(json.dumps(document).encode(), "stacks.json")
