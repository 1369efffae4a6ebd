"""Makes seeded hand edits that read, keep or pass on a buffer, and holds each shrunk copy against its original.

The oracle is the compiler: both are built as the executable and as the libraries, and all that they print is compared.
The copy is taken without its proof, which could only leave more buffers where they are.
"""

import math
import os
import random
import re
import shutil
import subprocess
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks.common import Row, Setting
from benchmarks.escape_kinds import KINDS, Edit
from devprof.build import mirror
from devprof.build.recipe import LibraryKind, Recipe, Variant
from devprof.engines.blueoil.project import BlueoilProject
from devprof.engines.blueoil.shrink.planning.outline import CannotShrink, LayerOutput, Outline
from devprof.engines.blueoil.shrink.planning.outline_reader import read_outline
from devprof.engines.blueoil.shrink.planning.plan import make_plan
from devprof.engines.blueoil.shrink.rewriting.copy import write_copy
from devprof.engines.blueoil.shrink.rewriting.rewrite import rewrite
from devprof.errors import InputError
from devprof.target.arch import ARCHES

Verdict = Literal["same", "refused", "stopped", "does not build", "differs"]

_MOST_EDITS = 60
_ARCH = ARCHES["x86-avx"]
_LIBRARY_SOURCE = "src/network_c_interface.cpp"
_LIBRARY_RULES = """
ifneq ($(filter static dynamic,$(TYPE)),)
OBJ += src/network_c_interface.o
libdlk_$(ARCH).a libdlk_$(ARCH).so: src/network_c_interface.o
endif
"""
_QUICKLY = "-O0 -g0 -w -pipe -fPIC"
# These are precompiled. Every release forgets to include <iterator>.
_STANDARD_HEADERS = ("algorithm", "chrono", "cmath", "fstream", "iostream", "iterator", "map", "memory", "vector")
# It lists what each object depends on, which older Makefiles do not.
_COMPILER = f"""#!/bin/sh
for word do [ "$previous" = -o ] && output=$word; previous=$word; done
case " $* " in *" -c "*) ;; *) exec g++ "$@" ;; esac
exec g++ "$@" {_QUICKLY} -include "$0.h" $PRODUCT_FLAGS -MMD -MF "$output{mirror.DEPENDENCIES}"
"""
_IN_THE_HEADER = """
#include <cstdio>
#include <cstring>
#include <memory>
#define EXPORTED __attribute__((visibility("default")))
EXPORTED extern const void *kept;
EXPORTED extern int frame;
inline void show(const void *start, std::size_t bytes) {
  unsigned hash = 0;
  for (std::size_t i = 0; i < bytes; i++) hash = hash * 31 + static_cast<const unsigned char *>(start)[i];
  std::printf("seen %08x\\n", hash);
}
"""
_APPLICATION = """
#include "network.h"
struct Inspector {{ template <class N> static const void *peek(const N &nn) {{ return nn.{buffer}; }} }};
static float input[{inputs}], output[{outputs}];
int main() {{
  Network &nn = *new Network;
  if (!nn.init()) return 1;
  for (unsigned state = 1; frame < 10; frame++) {{
    for (float &value : input) value = (state = state * 1664525 + 1013904223) / 4294967296.0f;
    nn.run(input, output);
    show(output, sizeof output);
    {edit}
  }}
}}
"""


class Place(NamedTuple):
    """A layer's output, and the function that computes it."""

    output: LayerOutput
    function: str


class Outcome(NamedTuple):
    """What became of one edit. `moved` is the share of the unedited project's buffers that the copy still moves."""

    kind: str
    layer: str
    verdict: Verdict
    moved: float = 0


def _outline(root: Path) -> Outline:
    return read_outline(BlueoilProject(root).read(Variant(_ARCH), 2, 2))


def _filled(edit: Edit, output: LayerOutput) -> Edit:
    words = {
        "STEM": output.buffer.removesuffix("_raw"),
        "V": output.name,
        "B": output.buffer,
        "N": str(output.bytes),
        "T": f"TensorView<{output.element}, MemoryLayout::{output.layout}>",
        "S": ", ".join(map(str, output.shape)),
        "C": str(math.prod(output.shape)),
    }
    texts = {name: text for name, text in edit._asdict().items() if isinstance(text, str)}
    mark = re.compile(rf"@({'|'.join(words)})\b")
    return edit._replace(**{name: mark.sub(lambda match: words[match[1]], text) for name, text in texts.items()})


def _insert(path: Path, pattern: str, text: str) -> None:
    """Puts text, if there is any, where the pattern's match ends."""
    source = path.read_text()
    match = re.search(pattern, source, re.DOTALL)
    assert match, (path, pattern)
    if text:
        path.write_text(f"{source[: match.end()]}\n{text}\n{source[match.end() :]}")


def _edit_run(path: Path, edit: Edit, place: Place) -> None:
    """Edits run(). The layer's call is the first of its function that names its view, or else the first that does."""
    source = path.read_text()
    run = re.search(r"^bool Network::run\(.*?^\}", source, re.DOTALL | re.MULTILINE)
    assert run, path
    body, view = run[0], rf"\([^;]*(?<![:\w]){place.output.name}\b[^;]*;"
    found = (re.search(rf"\b{function}{view}", body) for function in (place.function, r"func_\w+"))
    last = body.rindex("return ")
    start, end = next((call.span() for call in found if call), (last, last))
    call = edit.call.replace("@CALL", body[start:end] or ";")
    body = f"{body[:start]}{call}\n{body[end:last]}{edit.end}\n{body[last:]}"
    path.write_text(f"{source[: run.start()]}{edit.top}\n{body}{source[run.end() :]}")


def _edit_kernel(root: Path, function: str, text: str) -> None:
    start = r"(?:template\s*<[^;{}]*>\s*)?(?:inline\s+)?void\s+"
    head = re.compile(rf"({start}{function}\s*\([^;{{]*\boutput\b[^;{{]*\{{)")
    for path in (*root.glob("src/**/*.cpp"), *root.glob("include/**/*.h")):
        if head.search(source := path.read_text()):
            path.write_text(head.sub(lambda match: f"extern const void *kept;\n{match[1]} {text}", source))


def apply(edit: Edit, place: Place, root: Path) -> None:
    """Makes an edit in a project or its copy. It finds each place by names alone, whatever form the copy has."""
    header, source = root / "include/network.h", root / "src/network.cpp"
    _insert(header, r"(?=\bprivate:)", edit.public)
    _insert(header, r"\bprivate:", edit.private)
    _insert(source, r"Network::init\(\).*?(?=\n  return true;)", edit.init)
    _edit_run(source, edit, place)
    _insert(root / _LIBRARY_SOURCE, r"\Z", edit.library)
    if edit.kernel:
        _edit_kernel(root, place.function, edit.kernel)


def _prepare(project: Path, root: Path) -> None:
    """Copies a project, and gives it what all edits use."""
    write_copy(project, root, {})
    _insert(root / "include/network.h", r"(?=\nclass (\w+ )?Network\b)", _IN_THE_HEADER)
    _insert(root / "src/network.cpp", r"\Z", "const void *kept;\nint frame;")
    if not (root / _LIBRARY_SOURCE).exists():
        (root / _LIBRARY_SOURCE).write_text('#include "network.h"\n')
        _insert(root / "Makefile", r"\Z", _LIBRARY_RULES)


def _recipes(root: Path) -> Iterator[tuple[LibraryKind | None, Recipe]]:
    for kind in (None, "static", "shared"):
        try:
            yield kind, BlueoilProject(root).recipe(Variant(_ARCH, library=kind))
        except InputError:  # the Makefile has no such product
            continue


class Bench:
    """Builds and runs edited originals and copies of one project. An object is compiled only if its source changed."""

    def __init__(self, project: Path, folder: Path, inputs: list[Path]) -> None:
        self._folder, self._inputs, self._base = folder, inputs, folder / "base.prj"
        _prepare(project, self._base)
        self._outline = _outline(self._base)
        self._recipes = dict(_recipes(self._base))
        self._compiler = folder / "compiler"
        self._compiler.write_text(_COMPILER)
        self._compiler.chmod(0o755)
        (folder / "compiler.h").write_text("".join(f"#include <{name}>\n" for name in _STANDARD_HEADERS))
        self._run("g++", *self._recipes[None].flags, *_QUICKLY.split(), "compiler.h", cwd=folder).check_returncode()
        plan = make_plan([self._outline])
        self._moved, self._shrunk = plan.changes.moved, rewrite(plan)

    def seeded_edit(self, seed: int) -> tuple[str, Place]:
        """Returns a kind of edit and a layer for it. No kind comes twice before each has come once."""
        turn, number = divmod(seed, len(KINDS))
        kind = random.Random(turn).sample(sorted(KINDS), len(KINDS))[number]
        places = [
            Place(self._outline.outputs[operation.name], operation.function)
            for operation in self._outline.operations
            if operation.function.startswith("func_")
        ]
        suitable = [place for place in places if place.output.element == "float" or not KINDS[kind].floats_only]
        return kind, random.Random(seed).choice(suitable)

    def _run(self, *command: str | Path, cwd: Path, **variables: str) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"} | variables
        return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=1800)

    def _printed(self, *command: str | Path, cwd: Path) -> list[str]:
        done = self._run(*command, cwd=cwd, LD_LIBRARY_PATH=".")
        return [*re.findall(r"(?m)^(?:seen|hash|Comparison).*", done.stdout), f"status {done.returncode}"]

    def _make(self, side: str, files: Mapping[str, Path | bytes], kind: LibraryKind | None) -> Path:
        """Builds one product, and returns its folder. Raises CalledProcessError. The libraries share their objects."""
        name, recipe = "libraries" if kind else "executable", self._recipes[kind]
        tree, original = self._folder / side / name / "project", self._folder / "original" / name / "project"
        if not tree.exists() and original.exists():
            mirror.duplicate(original, tree)
        mirror.synchronise(tree, files, [])
        (tree / recipe.program).unlink(missing_ok=True)
        flags = "-DLIBRARY_BUILD" if kind else ""
        self._run("make", f"CXX={self._compiler}", *recipe.arguments, cwd=tree, PRODUCT_FLAGS=flags).check_returncode()
        return tree

    def _behaviour(self, side: str, root: Path, application: str) -> list[list[str]]:
        """Returns what each product prints, and how it ends. Raises CalledProcessError if one does not build."""
        files, printed = BlueoilProject(root).files(), []
        compiled = False
        for kind, recipe in self._recipes.items():
            tree = self._make(side, files, kind)
            if kind is None:
                printed.append(self._printed(tree / recipe.program, *self._inputs, cwd=tree))
                continue
            if not compiled:
                (tree / "application.cc").write_text(application)
                flags = ["-Iinclude", *recipe.flags, "-c", "application.cc", "-o", "application.o"]
                self._run(self._compiler, *flags, cwd=tree).check_returncode()
                compiled = True
            self._run("g++", "application.o", recipe.program, "-fopenmp", "-o", "app", cwd=tree).check_returncode()
            printed.append(self._printed("./app", cwd=tree))
        return printed

    def _application(self, edit: Edit, place: Place) -> str:
        shapes = [self._outline.trace.shape_of(side) for side in ("input", "output")]
        inputs, outputs = (math.prod(shape or ()) for shape in shapes)
        return _APPLICATION.format(buffer=place.output.buffer, inputs=inputs, outputs=outputs, edit=edit.application)

    def unedited_copy_is_right(self) -> bool:
        copy, application = self._folder / "copy.prj", self._application(Edit(), self.seeded_edit(0)[1])
        write_copy(self._base, copy, self._shrunk)
        return self._behaviour("original", self._base, application) == self._behaviour("copy", copy, application)

    def judge(self, kind: str, place: Place, *, before: bool) -> Outcome:
        """Makes an edit `before` shrinking or after it, and compares the copy with the original that has the edit."""
        edit, layer, moved = _filled(KINDS[kind], place.output), place.output.name, self._moved
        original, copy = self._folder / "edited.prj", self._folder / "copy.prj"
        shutil.rmtree(original, ignore_errors=True)
        apply(edit, place, shutil.copytree(self._base, original))
        if before:
            try:
                plan = make_plan([_outline(original)])
                write_copy(original, copy, rewrite(plan))
            except CannotShrink:
                return Outcome(kind, layer, "refused")
            moved &= plan.changes.moved
        else:
            write_copy(self._base, copy, self._shrunk)
            apply(edit, place, copy)
        application = self._application(edit, place)
        try:
            expected = self._behaviour("original", original, application)
        except subprocess.CalledProcessError as error:
            raise AssertionError(f"{kind} at {layer} is not a valid edit: {error.stderr[-2000:]}") from None
        assert all(lines[-1] == "status 0" for lines in expected), (kind, layer, expected)
        try:
            same = self._behaviour("copy", copy, application) == expected
        except subprocess.CalledProcessError as error:
            return Outcome(kind, layer, "stopped" if "shrink again" in error.stderr else "does not build")
        return Outcome(kind, layer, "same" if same else "differs", len(moved) / len(self._moved))


def _rows(setting: Setting, *, before: bool) -> Iterator[Row]:
    bench = Bench(setting.project, setting.folder, setting.inputs())
    assert bench.unedited_copy_is_right(), "a copy that never builds would pass for one that stops at every edit"
    outcomes = [bench.judge(*bench.seeded_edit(seed), before=before) for seed in setting.seeds[:_MOST_EDITS]]
    counts = Counter(outcome.verdict for outcome in outcomes)
    # The copy's own check may stop the build after an edit. A copy of an edited original has to build.
    faults = [each for each in outcomes if each.verdict not in ("same", "refused" if before else "stopped")]
    detail = ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())
    detail += "".join(f"\n  {each.kind} at {each.layer}: {each.verdict}" for each in faults)
    title = f"{len(outcomes)} edits {'before' if before else 'after'} shrinking"
    yield Row(f"{title}: the share of wrong copies", len(faults) / len(outcomes), detail, at_most=0)
    if before:
        moved = sum(each.moved for each in outcomes) / len(outcomes)
        yield Row(f"{title}: the share of buffers still moved", moved, "")


def before_shrinking(setting: Setting) -> Iterator[Row]:
    return _rows(setting, before=True)


def after_shrinking(setting: Setting) -> Iterator[Row]:
    return _rows(setting, before=False)
