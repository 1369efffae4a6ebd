"""From the records of a profile to frames, and the frame that names a site."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.evidence import sealed

from devprof.analysis.stacks.frame_filter import is_skipped
from devprof.capture.parsing import Records
from devprof.capture.profiles import read_profiles
from devprof.formats.calls import called_address
from devprof.model import Frame

SKIPPED = (
    "xalloc xmalloc av_malloc g_malloc0 sqlite3MemRealloc lzma_alloc my_alloc_aligned alloc_or_die safe_strdup "
    "cv::fastMalloc onnxruntime::BFCArena::Extend Pool<int>::take std::vector<float>::_M_default_append "
    "Eigen::PlainObjectBase<Matrix>::resize alloc::raw_vec::finish_grow"
)
MEANINGFUL = "main make_ring alloc_frames allocate_tensors Camera::open log_frame MaxPool2d::run reallocate_ring_buffer"


@pytest.mark.parametrize("function", [*SKIPPED.split(), *MEANINGFUL.split()])
def test_which_names_say_what_the_memory_is_for(function):
    assert is_skipped(Frame(function=function, module="app")) == (function in SKIPPED.split())


def test_a_runtimes_frame_and_a_system_headers_are_skipped():
    assert is_skipped(Frame(function="fopen", module="libc.so.6"))
    assert is_skipped(Frame(function="push", source="/usr/include/boost/circular_buffer.hpp:9", module="app"))


@given(st.lists(st.lists(st.integers(1, 4), max_size=8), min_size=1, max_size=12))
def test_stacks_that_share_their_outer_frames_are_read_whole(stacks):
    """The stacks are given outermost first, and written as the board writes it."""
    lines, writers = ["profile pid=7 image=1 peak=0 mapped=0 shortened=0 overflowed=0", "file id=1 build= path=/a"], {}
    for number, stack in enumerate(stacks, 1):
        shared = max((depth for depth in range(1, len(stack) + 1) if tuple(stack[:depth]) in writers), default=0)
        calls = ",".join(f"1:{address:x}" for address in reversed(stack[shared:]))
        joins = f" joins={writers[tuple(stack[:shared])]} shared={shared}" if shared else ""
        lines.append(f"stack id={number} kind=0 calls={calls}{joins}")
        writers |= {tuple(stack[:depth]): number for depth in range(shared + 1, len(stack) + 1)}
    assert read_profiles(sealed("\n".join(lines)), Records([])) == {}  # it has been cut short
    calls = read_profiles(sealed("\n".join([*lines, "profile-end"])), Records([]))[7].calls
    assert [[call.address for call in reversed(read)] for read in calls.values()] == stacks


@pytest.mark.parametrize(
    ("machine", "code", "return_address", "target"),
    [
        ("EM_X86_64", "e8f6feffff", 0x120A, 0x1100),
        ("EM_X86_64", "4889c7ffd0", 0x120A, None),
        ("EM_AARCH64", "00c0ffff97", 0x904, 0x800),
        ("EM_AARCH64", "0000003fd6", 0x904, None),
        ("EM_ARM", "00fff7a2ee", 0x3CFD, 0x3A40),  # blx, from Thumb code
        ("EM_ARM", "0000f010f8", 0x505, 0x524),
        ("EM_ARM", "00feffffeb", 0x504, 0x500),
        ("EM_ARM", "0033ff2fe1", 0x504, None),
    ],
)
def test_where_a_call_goes(machine, code, return_address, target):
    assert called_address(machine, bytes.fromhex(code), return_address) == target
