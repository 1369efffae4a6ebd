"""Ordinary hand edits to a project. `@N` is a number of floats, `@B` their bytes, and `@K` a small count.

`touch(pointer, bytes)` writes to each page, in a way that the compiler cannot leave out.
"""

from typing import NamedTuple


class Edit(NamedTuple):
    """The text that an edit adds to the header, the class, network.cpp, its two methods, main() and the Makefile."""

    header: str = ""
    members: str = ""
    top: str = ""
    init: str = ""
    run: str = ""
    main: str = ""
    flags: str = ""
    rules: str = ""
    # Further files, by name.
    files: tuple[tuple[str, str], ...] = ()


POINTER = "float *extra = nullptr;"
VECTOR = "std::vector<float> extra;"
TWO_VECTORS = "std::vector<float> extra, other;"
SIZED = "extra = new float[EXTRA]();"
SLOT = "struct Slot { std::vector<float> data = std::vector<float>(@N); };"
OWNER = "struct Owner { float *p; explicit Owner(int n) : p(new float[n]()) {} ~Owner() { delete[] p; } };"


def _by_macro(condition: str, **more: str) -> Edit:
    header = f"\n#if {condition}\n#define EXTRA @N\n#else\n#define EXTRA 16\n#endif\n"
    return Edit(header=header, members=POINTER, init=SIZED, **more)


KINDS = {
    # ---- blocks
    "new": Edit(members=POINTER, init="extra = new float[@N]();"),
    "new, never used": Edit(members=POINTER, init="extra = new float[@N];"),
    "new, half used": Edit(members=POINTER, init="extra = new float[@N];", run="touch(extra, @B / 2);"),
    "new, filled": Edit(members=POINTER, init="extra = new float[@N]; std::fill(extra, extra + @N, 1.f);"),
    "malloc, memset": Edit(members=POINTER, init="extra = (float *)malloc(@B); memset(extra, 0, @B);"),
    "calloc": Edit(members=POINTER, init="extra = (float *)calloc(@N, sizeof(float));"),
    "posix_memalign": Edit(
        members=POINTER, init="if (posix_memalign((void **)&extra, 64, @B)) return false; touch(extra, @B);"
    ),
    "make_unique": Edit(members="std::unique_ptr<float[]> extra;", init="extra = std::make_unique<float[]>(@N);"),
    "shared, copied": Edit(
        members="std::shared_ptr<std::vector<float>> extra;",
        init="auto made = std::make_shared<std::vector<float>>(@N); extra = made;",
    ),
    "rows in a loop": Edit(members="float *rows[@K];", init="for (int i = 0; i < @K; i++) rows[i] = new float[@N]();"),
    "rows by range": Edit(members="float *rows[@K];", init="for (auto &row : rows) row = new float[@N]();"),
    "do while": Edit(members="float *rows[@K];", init="int i = 0; do rows[i] = new float[@N](); while (++i < @K);"),
    "linked list": Edit(
        header="struct Link { Link *next; float v[30]; };",
        members="Link *head = nullptr;",
        init="for (int i = 0; i < @N / 32; i++) head = new Link{head, {}};",
    ),
    "mmap": Edit(
        members="void *extra;",
        init="extra = mmap(0, @B, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); touch(extra, @B);",
    ),
    "strdup": Edit(members="char *a, *b;", init="a = new char[@B](); memset(a, 'x', @B - 1); b = strdup(a);"),
    # ---- containers
    "resize": Edit(members=VECTOR, init="extra.resize(@N);"),
    "reserve": Edit(members=VECTOR, init="extra.reserve(@N);"),
    "insert": Edit(members=VECTOR, init="extra.insert(extra.end(), @N, 1.f);"),
    "push_back": Edit(members=VECTOR, init="for (int i = 0; i < @N; i++) extra.push_back(i);"),
    "one more": Edit(members=VECTOR, init="extra.resize(@N); extra.push_back(1);"),
    "copy assignment": Edit(members=TWO_VECTORS, init="extra.resize(@N); other = extra;"),
    "moved": Edit(members=VECTOR, init="std::vector<float> made(@N); extra = std::move(made);"),
    "swapped": Edit(members=VECTOR, init="std::vector<float> made(@N); extra.swap(made);"),
    "shrunk": Edit(members=VECTOR, init="extra.resize(@N); extra.clear(); extra.shrink_to_fit();"),
    "emptied": Edit(members=VECTOR, init="extra.resize(@N); extra = std::vector<float>();"),
    "by value": Edit(
        members=VECTOR,
        top="void look(std::vector<float> v) { touch(v.data(), @B); }",
        init="extra.resize(@N);",
        run="look(extra);",
    ),
    "by reference": Edit(members=VECTOR, top="void grow(std::vector<float> &v) { v.resize(@N); }", init="grow(extra);"),
    "returned": Edit(
        members=VECTOR, top="std::vector<float> make() { std::vector<float> v(@N); return v; }", init="extra = make();"
    ),
    "captured": Edit(
        members=VECTOR,
        init="extra.resize(@N);",
        run="auto f = [copy = extra]() mutable { touch(copy.data(), @B); }; f();",
    ),
    "emplace_back": Edit(members="std::vector<std::vector<float>> extra;", init="extra.emplace_back(@N);"),
    "vector of vectors": Edit(
        members="std::vector<std::vector<float>> extra;", init="extra.assign(@K, std::vector<float>(@N));"
    ),
    "back_inserter": Edit(members=VECTOR, init="std::fill_n(std::back_inserter(extra), @N, 1.f);"),
    "deque": Edit(members="std::deque<float> extra;", init="extra.resize(@N);"),
    "map": Edit(members="std::map<int, float> extra;", init="for (int i = 0; i < @N / 16; i++) extra[i] = i;"),
    "using namespace": Edit(
        top="using namespace std; map<int, int> cache;", run="for (int i = 0; i < @N / 16; i++) cache[i] = i;"
    ),
    "valarray": Edit(top="const int count = @N; std::valarray<float> table(count);"),
    "string": Edit(members="std::string extra;", init="extra = std::string(@B, 'x');"),
    "log string": Edit(members="std::string extra;", run='for (int i = 0; i < @N; i++) extra += "step";'),
    "string stream": Edit(run="std::ostringstream log; for (int i = 0; i < @N; i++) log << i;"),
    "aliased vector": Edit(
        header="using Floats = std::vector<float>;",
        members="Floats extra, other;",
        init="extra = Floats(@N); other = extra;",
    ),
    "stable_sort": Edit(members=VECTOR, init="extra.resize(@N);", run="std::stable_sort(extra.begin(), extra.end());"),
    # ---- classes
    "struct with a vector": Edit(header=SLOT, members="Slot slot;"),
    "array of structs": Edit(header=SLOT, members="Slot slots[@K];"),
    "std::array of structs": Edit(header=SLOT, members="std::array<Slot, @K> slots;"),
    "copied struct": Edit(header=SLOT, members="Slot first, second = first;"),
    "reference to a member": Edit(
        header=SLOT, members="Slot slot;", init="Slot &same = slot; touch(same.data.data(), 4);"
    ),
    "owner, kept": Edit(header=OWNER, members="Owner owner{@N};"),
    "owner, passing": Edit(header=OWNER, run="for (int i = 0; i < @K; i++) { Owner owner(@N); touch(owner.p, @B); }"),
    "virtual": Edit(
        header="struct Stage { virtual void prepare() {} };"
        "struct Big : Stage { float *p; void prepare() override { p = new float[@N](); } };",
        members="Stage *stage;",
        init="stage = new Big; stage->prepare();",
    ),
    "operator": Edit(
        header="struct Pool { float *p; void operator()(int n) { p = new float[n](); } };",
        members="Pool pool;",
        init="pool(@N);",
    ),
    "inherited setter": Edit(
        header="struct Sizes { int n = 4; void set(int v) { n = v; } }; struct Options : Sizes {};",
        members=POINTER,
        init="Options options; options.set(@N); extra = new float[options.n]();",
    ),
    "template member": Edit(
        header="template <int N> struct Ring { float v[N]; };", members="Ring<@N> ring;", init="touch(ring.v, @B);"
    ),
    # ---- arrays
    "member array": Edit(members="float extra[@N];", init="touch(extra, @B);"),
    "member std::array": Edit(members="std::array<float, @N> extra{};", init="touch(extra.data(), @B);"),
    "stack array": Edit(run="float extra[@N]; touch(extra, @B);"),
    "small stack array": Edit(run="float extra[64]; touch(extra, sizeof extra);"),
    "alloca": Edit(run="touch(alloca(@B), @B);"),
    "global array": Edit(top="float extra[@N];", run="touch(extra, @B);"),
    "global array, unused": Edit(top="float extra[@N] = {};"),
    "global struct": Edit(top="struct Frame { float v[@N]; } frame;", run="touch(frame.v, @B);"),
    "array typedef": Edit(top="typedef float Frame[@N];", run="Frame frame; touch(frame, @B);"),
    "static local array": Edit(run="static float extra[@N] = {0}; touch(extra, @B);"),
    "thread_local": Edit(top="thread_local float extra[@N];", run="touch(extra, @B);"),
    # ---- when it happens
    "temporary of init": Edit(init="std::vector<float> staging(@N); touch(staging.data(), @B);"),
    "temporary of run": Edit(run="std::vector<float> staging(@N); touch(staging.data(), @B);"),
    "static local": Edit(run="static std::vector<float> cache(@N); touch(cache.data(), @B);"),
    "lazily": Edit(members=POINTER, run="if (!extra) extra = new float[@N]();"),
    "at start-up": Edit(top="std::vector<float> table(@N);"),
    "constructor attribute": Edit(
        top="float *early; __attribute__((constructor)) void before() { early = new float[@N](); }"
    ),
    "lambda": Edit(members=POINTER, init="auto make = [](int n) { return new float[n](); }; extra = make(@N);"),
    "function pointer": Edit(
        members=POINTER,
        top="float *make() { return new float[@N](); } float *(*maker)() = make;",
        init="extra = maker();",
    ),
    "switch": Edit(members=POINTER, init="switch (@K) { case 0: break; default: extra = new float[@N](); }"),
    "thread": Edit(run="std::thread([] { std::vector<float> v(@N); touch(v.data(), @B); }).join();"),
    "recursion": Edit(
        top="void down(int n) { volatile float v[1024]; touch((void *)v, sizeof v); if (n) down(n - 1); v[0] = 1; }",
        run="down(@N / 1024);",
    ),
    "dead branch": Edit(
        members=VECTOR, init="const bool tracing = false; if (tracing) extra.insert(extra.end(), @N, 1.f);"
    ),
    "logging": Edit(init='std::printf("%d layers\\n", @K); std::cout << "ready" << std::endl;'),
    # ---- sizes
    "size by reference": Edit(members=POINTER, init="int n = 4; int &same = n; same = @N; extra = new float[n]();"),
    "size swapped": Edit(members=POINTER, init="int n = 4, m = @N; std::swap(n, m); extra = new float[n]();"),
    "size by lambda": Edit(
        members=POINTER, init="int n = 4; auto set = [&] { n = @N; }; set(); extra = new float[n]();"
    ),
    "size in a helper": Edit(
        members=POINTER, top="int twice(int n) { return 2 * n; }", init="extra = new float[twice(@N / 2)]();"
    ),
    # ---- main
    "frame in main": Edit(main="std::vector<float> frame(@N); touch(frame.data(), @B);"),
    "second network": Edit(members=POINTER, init="extra = new float[@N]();", main="Network second; second.init();"),
    "setter from main": Edit(
        members="public: float *extra; void widen() { extra = new float[@N](); }", main="nn.widen();"
    ),
    # ---- macros and the Makefile
    "SIZE_MAX": _by_macro("SIZE_MAX > 0xffffffffu"),
    "MAP_POPULATE": _by_macro("defined MAP_POPULATE"),
    "compiler version": _by_macro("__GNUC__ >= 5 && __GNUC_MINOR__ >= 0"),
    "-D": _by_macro("defined LARGE", flags="-DLARGE"),
    "no -D": _by_macro("defined LARGE"),
    "-Wp,-D": _by_macro("defined LARGE", flags="-Wp,-DLARGE"),
    "-march": _by_macro("defined __AVX__", flags="-march=sandybridge"),
    "-include": _by_macro("defined LARGE", flags="-include tuning.h")._replace(
        files=(("tuning.h", "#define LARGE\n"),)
    ),
    "-isystem": Edit(
        header="\n#include <tuning.h>\n#ifndef EXTRA\n#define EXTRA 16\n#endif\n",
        members=POINTER,
        init=SIZED,
        flags="-isystem vendor",
        files=(("vendor/tuning.h", "#define EXTRA @N\n"),),
    ),
    "-fshort-enums": Edit(
        header="enum Label { A, B };", members="Label *extra;", init="extra = new Label[@N]();", flags="-fshort-enums"
    ),
    "g++ by name": Edit(
        rules="src/network.o: side.o\nLATE := side.o\nside.o: side.cpp\n\tg++ -c side.cpp -o side.o\n",
        files=(("side.cpp", "float *side = new float[@N]();\n"),),
    ),
    "generated header": Edit(
        top='\n#include "../sizes.h"\n',
        members=POINTER,
        init=SIZED,
        rules="src/network.o: sizes.h\nsizes.h:\n\techo '#define EXTRA @N' > $@\n",
    ),
}
