"""The names of the headers of C, C++ and POSIX, and of the macros that they may define. They are never read."""

import functools
from pathlib import Path

_C = """
    assert ctype errno fenv float inttypes limits locale math setjmp signal stdarg stddef stdint stdio stdlib string
    time wchar wctype
"""
_CXX = """
    algorithm any array atomic bit bitset charconv chrono complex condition_variable deque exception filesystem
    forward_list fstream functional future initializer_list iomanip ios iosfwd iostream istream iterator limits list
    locale map memory mutex new numeric optional ostream queue random ratio regex set shared_mutex span sstream stack
    stdexcept streambuf string string_view system_error thread tuple type_traits typeinfo unordered_map unordered_set
    utility valarray variant vector
"""
_POSIX = """
    alloca dirent dlfcn fcntl getopt malloc memory omp pthread sched stdbool strings sys/ioctl sys/mman sys/resource
    sys/stat sys/time sys/types sys/wait unistd
"""
_SIMD = "arm_neon emmintrin immintrin nmmintrin smmintrin tmmintrin x86intrin xmmintrin"

PORTABLE_HEADERS = frozenset(
    [*_CXX.split(), *(f"c{name}" for name in _C.split()), *(f"{name}.h" for name in f"{_C} {_POSIX}".split())]
)
HEADERS = PORTABLE_HEADERS | {f"{name}.h" for name in _SIMD.split()}


@functools.cache
def macros() -> frozenset[str]:
    """The names, other than reserved ones, that those headers define. `scripts/write-system-macros` lists them."""
    return frozenset(Path(__file__).with_name("system_macros.txt").read_text().split())
