"""Hand edits that read, keep or pass on a layer's buffer. Each prints what it sees, with `show(pointer, bytes)`.

`@V` is the layer's view, `@B` its buffer and `@N` its bytes. `@T` is the view's type, `@S` its shape and `@C` the
number of its values. `@CALL` is the call that computes it. `kept` is a global pointer, and `frame` counts
the inferences.
"""

from typing import NamedTuple


class Edit(NamedTuple):
    """The text that an edit adds in each place."""

    # In the class.
    public: str = ""
    private: str = ""
    # In network.cpp: before run(), and at the end of init().
    top: str = ""
    init: str = ""
    # In run(): in place of the layer's call, and before the last return.
    call: str = "@CALL"
    end: str = ""
    # At the start of the layer's kernel.
    kernel: str = ""
    # In a file that only the libraries compile, and in the application that links them, after each inference.
    library: str = ""
    application: str = ""
    floats_only: bool = False


KEPT = "if (kept) show(kept, @N);"
GETTER = "show(nn.peek(), @N);"
MEMBER = Edit(public="const void *peek() const { return last; }", private="const void *last = 0;", application=GETTER)
# A further buffer, made as the generator makes them.
STATE = Edit(private="float *state_raw = 0;", init="state_raw = new float[@C]();", floats_only=True)
STATE_VIEW = "@CALL\n@T state(state_raw, {@S});\n"


def _after(code: str, **more: str) -> Edit:
    return Edit(call=f"@CALL\n{code}", **{"end": KEPT, **more})


def _with_state(body: str) -> Edit:
    function = f"static void blend(const @T &input, const @T &output) {{ for (int i = 0; i < @C; i++) {{ {body} }} }}"
    return STATE._replace(top=function, call=STATE_VIEW + "blend(@V, state);\nshow(state.data(), @N);")


KINDS = {
    # ---- reads
    "read at once": _after("show(@V.data(), @N);"),
    "read at the end": Edit(end="show(@V.data(), @N);"),
    "read at the end, now and then": Edit(end="if (frame == 7) show(@V.data(), @N);"),
    "read before it is written": Edit(call="show(@V.data(), @N);\n@CALL"),
    "read into a variable": _after("const float last = @V.data()[@C - 1];", end="show(&last, 4);")._replace(
        floats_only=True
    ),
    "copied out": Edit(
        public="unsigned char saved[@N];",
        call="@CALL\nstd::memcpy(saved, @V.data(), @N);",
        application="show(nn.saved, @N);",
    ),
    "buffer read in run()": Edit(end="show(@B, @N);"),
    "changed in place": _after("for (int i = 0; i < @C; i += 2) @V.data()[i] *= 0.5f;")._replace(floats_only=True),
    # ---- pointers and views that last
    "member": MEMBER._replace(call="@CALL\nlast = @V.data();"),
    "member, by way of a local": MEMBER._replace(call="@CALL\nauto *p = &@V.data()[0];", end="last = p;"),
    "global": _after("kept = @V.data();"),
    "local, set later": _after("const void *p; p = @V.data();", end="show(p, @N);"),
    "reference": _after("const auto &same = @V;", end="show(same.data(), @N);"),
    "static view": Edit(call="@CALL\nstatic auto first = @V;\nkept = first.data();", application=KEPT),
    "view on the heap": Edit(
        public="std::unique_ptr<@T> view;",
        call="@CALL\nview.reset(new @T(@V));",
        application="show(nn.view->data(), @N);",
    ),
    "as a number": _after("const auto at = (std::size_t)@V.data();", end="show((const void *)at, @N);"),
    "lambda": _after("auto later = [&] { show(@V.data(), @N); };", end="later();"),
    "lambda that keeps": _after("[](const @T &view) { kept = view.data(); }(@V);"),
    "macro": _after("KEEP;", top="#define KEEP kept = @V.data()"),
    "only in the libraries": _after("#ifdef LIBRARY_BUILD\nkept = @V.data();\n#endif", application=KEPT),
    # ---- functions
    "function that keeps": _after("note(@V);", top="static void note(const @T &view) { kept = view.data(); }"),
    "function that passes on": _after(
        "outer(@V);",
        top="static void inner(const void *p) { kept = p; }\n"
        "template <class View> void outer(View view) { auto p = view.data() + 0; inner(p); }",
    ),
    "function that returns": _after(
        "kept = start(@V);", top="static const void *start(const @T &view) { return view.data(); }"
    ),
    "function with an out-parameter": _after(
        "start(@V, kept);", top="static void start(const @T &view, const void *&to) { to = view.data(); }"
    ),
    "function of an element": _after(
        "note(@V.data()[0]);", top="template <class E> void note(const E &first) { kept = &first; }"
    ),
    "function that compares with the last": Edit(
        top="static void differ(const void *p) { static const void *last; if (last) show(last, @N); last = p; }",
        call="@CALL\ndiffer(@V.data());",
        end="differ(0);",
    ),
    "constructor that keeps": _after(
        "note(@V);",
        top="struct Tap { Tap(const @T &view) { kept = view.data(); } };\nstatic void note(Tap) {}",
    ),
    "callback": Edit(
        public="void (*tap)(const void *) = 0;",
        call="@CALL\nif (tap) tap(@V.data());",
        application=KEPT + " nn.tap = [](const void *p) { kept = p; };",
    ),
    "kernel that keeps": Edit(kernel="::kept = output.data();", end="if (kept) show(kept, 16);"),
    # ---- the class
    "inline getter": Edit(public="const void *peek() const { return @B; }", application=GETTER),
    "getter of the libraries": Edit(
        public="const void *peek() const;",
        library="const void *Network::peek() const { return @B; }",
        application=GETTER,
    ),
    "getter by a macro": Edit(
        public="#define RAW(layer) layer##_raw\nconst void *peek() const { return RAW(@STEM); }", application=GETTER
    ),
    "friend": Edit(
        public="friend EXPORTED const void *peek(const Network &);",
        library="const void *peek(const Network &n) { return n.@B; }",
        application="show(peek(nn), @N);",
    ),
    "friend of the application": Edit(
        public="friend struct Inspector;",
        application="show(Inspector::peek(nn), @N);",
    ),
    "this passed on": Edit(public="static void dump(const Network *self) { show(self->@B, @N); }", end="dump(this);"),
    "pointer to member": Edit(
        public="const void *peek() const { auto which = &Network::@B; return this->*which; }", application=GETTER
    ),
    "kept by init()": Edit(init="kept = @B;", end=KEPT),
    "buffer of the application": Edit(
        public="void *own = 0; void lend(void *p) { @B = static_cast<decltype(@B)>(p); }",
        application="static char *own = new char[1 << 24](); show(own, @N); nn.lend(own);",
    ),
    # ---- values from the last inference
    "layer skipped on some frames": Edit(call="if (frame < 6 || frame % 2) @CALL"),
    "running mean": _with_state("output.data()[i] = output.data()[i] / 2 + input.data()[i];"),
    "running sum, after a while": _with_state("output.data()[i] = frame > 6 ? output.data()[i] + 1 : 0;"),
    "largest so far": _with_state("if (frame < 6 || input.data()[i] > 1) output.data()[i] = input.data()[i];"),
    "last frame": STATE._replace(
        call=STATE_VIEW + "if (frame > 6) show(state.data(), @N);\nstd::copy(@V.data(), @V.data() + @C, state.data());"
    ),
}
