"""The names from outside a project that are known to take no memory. Any other such name may take any amount."""

import functools
import re

_KEYWORDS = """
    __asm__ __attribute__ __restrict __restrict__ __volatile__ alignas aligned alignof always_inline and asm auto bool
    break case catch char class const const_cast constexpr continue decltype default defined do double dynamic_cast else
    enum explicit extern false final float for friend goto if inline int long mutable namespace noexcept noinline not
    nullptr operator or override packed private protected public register reinterpret_cast return short signed sizeof
    static static_assert static_cast std struct switch template this thread_local throw true try typedef typeid typename
    union unsigned unused using virtual visibility void volatile while
"""
_TYPES = """
    array atomic atomic_bool atomic_flag atomic_int bad_alloc byte chrono complex conditional const_iterator declval
    default_random_engine divides duration duration_cast enable_if exception false_type FILE greater
    high_resolution_clock hours ifstream index_sequence initializer_list integer_sequence integral_constant
    invalid_argument ios ios_base iterator length_error less lock_guard logic_error make_index_sequence microseconds
    milli milliseconds minus minutes mt19937 mt19937_64 multiplies mutex nanoseconds negate normal_distribution nothrow
    numeric_limits ofstream once_flag optional ostream ostream_iterator out_of_range pair plus ratio runtime_error
    seconds size_type steady_clock streamsize string_view system_clock this_thread time_point timespec timeval true_type
    tuple tuple_element tuple_size type uniform_int_distribution uniform_real_distribution unique_lock unique_ptr value
    value_type weak_ptr
"""
_MATHEMATICS = """
    abs acos asin atan atan2 cbrt ceil copysign cos cosh erf exp exp2 expm1 fabs floor fma fmax fmin fmod frexp hypot
    ldexp llround log log10 log1p log2 lrint lround modf nearbyint pow rint round sin sinh sqrt tan tanh trunc
"""
_FUNCTIONS = """
    abort access accumulate advance align all_of any_of assert atof atoi atol begin cerr cin clamp clock clock_gettime
    clog close copy copy_backward copy_if copy_n count count_if cout cref dec distance end endl epsilon equal exchange
    exit fclose fflush fill fill_n find find_if fixed flush fopen for_each forward fprintf fputs fread fseek fstat ftell
    fwrite generate get getenv getpid gettimeofday hardware_concurrency hex infinity inner_product iota isfinite isinf
    isnan labs lower_bound lowest make_pair make_tuple max max_element memcmp memcpy memmove memset min min_element
    minmax minmax_element mkdir move next none_of now nth_element offsetof omp_get_max_threads omp_get_num_procs
    omp_get_num_threads omp_get_thread_num omp_get_wtime open partial_sort partial_sum perror prev printf putchar puts
    quiet_NaN rand read ref reverse rotate S_ISDIR S_ISREG scanf setfill setprecision setw signbit size sleep sleep_for
    snprintf sort sprintf srand sscanf stat stod stof stoi stol stoul strchr strcmp strcpy strerror strlen strncmp
    strncpy strstr strtod strtof strtol strtoul swap swap_ranges sysconf tie time to_string transform unlink upper_bound
    usleep write
"""
_METHODS = """
    at back c_str capacity cbegin cend clear data empty eof fail fetch_add front gcount good ignore imag is_open length
    load lock peek pop_back rbegin real rend seekg store tellg time_since_epoch unlock what
"""

_HARMLESS = frozenset(
    [
        *f"{_KEYWORDS} {_TYPES} {_FUNCTIONS} {_METHODS} {_MATHEMATICS}".split(),
        *(name + "f" for name in _MATHEMATICS.split()),
    ]
)
_HARMLESS_FAMILIES = re.compile(
    r"""
    \w+_t$ | (is|remove|add|make_signed|make_unsigned|decay|common_type|underlying_type)(_\w+)?$  # types and traits
    | __m(64|128|256|512) | _mm\d*_(?!malloc|free) | _MM_ | _(popcnt|pext|pdep|[lt]zcnt)          # x86 intrinsics
    | v[a-z0-9_]+_[supf](8|16|32|64)(_x\d)?$ | __fp16$ | _Float16$                                # NEON intrinsics
    | __builtin_(?!alloca|malloc|calloc|realloc) | U?INT\d+_C$
    """,
    re.VERBOSE,
)

# These take or free a block of any size. They count wherever they stand, whatever a project declares.
ALLOCATORS = frozenset(
    [
        "new",
        "malloc",
        "calloc",
        "realloc",
        "valloc",
        "pvalloc",
        "memalign",
        "aligned_alloc",
        "posix_memalign",
        "_mm_malloc",
        "alloca",
        "mmap",
        "mmap64",
        "sbrk",
        "make_unique",
        "make_shared",
    ]
)
# As methods, these change what a container or a smart pointer holds.
GROWING_METHODS = frozenset(
    [
        "append",
        "assign",
        "emplace",
        "emplace_back",
        "emplace_front",
        "insert",
        "push",
        "push_back",
        "push_front",
        "reserve",
        "reset",
        "resize",
        "shrink_to_fit",
        "swap",
    ]
)
# Their objects take memory when they are copied, or keep it alive.
HOLDING_TYPES = frozenset({"vector", "string", "shared_ptr"})
# These take their arguments by reference, and assign to them.
SETS_ITS_ARGUMENTS = frozenset({"swap", "exchange", "tie", "ref"})


@functools.lru_cache(maxsize=4096)
def is_harmless(name: str) -> bool:
    return name in _HARMLESS or _HARMLESS_FAMILIES.match(name) is not None
