"""Applies seeded hand edits to a project, and holds each estimate against the program that the compiler makes.

The oracle is `witness.c` and the kernel. An estimate is right, openly unresolved, or silently wrong.
"""

import os
import random
import re
import shutil
import statistics
import subprocess
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, NamedTuple

from benchmarks.common import Row, Setting
from benchmarks.edit_kinds import KINDS, Edit
from devprof import api
from devprof.model import Estimate
from devprof.options.request import EXAMPLE

Verdict = Literal["right", "unresolved", "wrong"]

# What the C++ library and blocks too small to list may add to the heap.
_HEAP_SLACK = 32 * 1024
_HEADERS = {
    "array": "array<",
    "deque": "deque",
    "iostream": "cout",
    "map": "map<",
    "sstream": "stringstream",
    "string": "string",
    "thread": "thread(",
    "valarray": "valarray",
    "vector": "vector",
    "algorithm": "fill|sort",
    "iterator": "inserter",
    "cstring": "mem|str",
    "sys/mman.h": "mmap|MAP_",
}
_TOUCH = """
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <memory>
inline void touch(void *start, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 1024) static_cast<volatile char *>(start)[at] = 1;
}
"""


class Truth(NamedTuple):
    """The bytes that the compiled program took."""

    peak_heap: int
    peak_rss: int
    heap_after_init: int


class Outcome(NamedTuple):
    kind: str
    verdict: Verdict
    detail: str


def seeded_edits(seed: int, count: int) -> list[tuple[str, Edit]]:
    """Returns so many edits of 1 to 4 MiB, each with its kind. No kind comes twice before each has come once."""
    generator = random.Random(seed)
    kinds: list[str] = []
    while len(kinds) < count:
        kinds += generator.sample(sorted(KINDS), len(KINDS))
    return [
        (kind, sized(KINDS[kind], generator.randrange(256, 1024) * 1024, generator.randint(2, 4)))
        for kind in kinds[:count]
    ]


def sized(edit: Edit, floats: int, few: int) -> Edit:
    def fill(text: str) -> str:
        return text.replace("@N", str(floats)).replace("@B", str(4 * floats)).replace("@K", str(few))

    return Edit(*map(fill, edit[:-1]), files=tuple((name, fill(text)) for name, text in edit.files))


def _insert(path: Path, pattern: str, text: str) -> None:
    """Puts text where the pattern's match ends."""
    source = path.read_text()
    match = re.search(pattern, source, re.DOTALL)
    assert match, (path, pattern)
    path.write_text(f"{source[: match.end()]}\n{text}\n{source[match.end() :]}")


def apply(edit: Edit, root: Path) -> None:
    everything = " ".join(edit[:-1])
    includes = "".join(
        f"#include <{name}>\n" for name, use in _HEADERS.items() if re.search(use.replace("(", r"\("), everything)
    )
    header, source = root / "include/network.h", root / "src/network.cpp"
    _insert(header, r"(?=class (\w+ )?Network\b)", includes + _TOUCH + edit.header)
    _insert(header, r"private:", edit.members)
    _insert(source, r"(?=Network::Network\(\))", edit.top)
    _insert(source, r"Network::init\(\).*?(?=\n  return true;)", edit.init)
    _insert(source, r"Network::run\(.*?\{", edit.run)
    _insert(
        root / "mains/main.cpp", r"(?=Measurement::Start\((\"TotalRunTime\")?\);)", f'std::puts("set up"); {edit.main}'
    )
    makefile = (
        (root / "Makefile")
        .read_text()
        .replace("$(OBJ) -o", "$(OBJ) $(LATE) -o")
        .replace("$(LIB_X86_OBJ) -o", "$(LIB_X86_OBJ) $(LATE) -o")
    )
    (root / "Makefile").write_text(f"{makefile.replace('-c $^', '-c $<')}\nCXXFLAGS += {edit.flags}\n{edit.rules}")
    for name, text in edit.files:
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)


class Bench:
    """Builds and runs edited copies of one project for plain x86. Only the two edited sources are compiled again."""

    def __init__(self, project: Path, folder: Path, inputs: list[Path]) -> None:
        self._folder, self._inputs = folder, inputs
        # A project with no sample is compared with zeros, so it can only show that it came to the comparison.
        self._last_words = b"succeeded" if (project / "sample/expected.npy").is_file() else b"Comparison:"
        self._base = Path(shutil.copytree(project, folder / "base.prj"))
        main = self._base / "mains/main.cpp"
        main.write_text(
            "#include <iterator>\n"
            + main.read_text()
            .replace("Network network;", "Network nn;")
            .replace("network.init", "nn.init")
            .replace("network.run", "nn.run")
        )
        is_new = re.search(r"^build:", (project / "Makefile").read_text(), re.MULTILINE)
        self._goal = ["build", "ARCH=x86", "TYPE=executable"] if is_new else ["lm_x86"]
        self._witness = folder / "witness.so"
        source = Path(__file__).with_name("witness.c")
        subprocess.run(["gcc", "-O1", "-fno-builtin", "-shared", "-fPIC", source, "-o", self._witness], check=True)
        self._make(self._base)
        root, self._plain_estimate = self._estimate(Edit())
        self._plain_truth = self._truth(root)

    def _make(self, root: Path) -> None:
        done = subprocess.run(["make", "CXX=g++ -g0 -pipe", *self._goal], cwd=root, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr[-2000:]

    def _run(self, root: Path) -> Truth:
        report = self._folder / "report"
        environment = os.environ | {"LD_PRELOAD": str(self._witness), "WITNESS_REPORT": str(report)}
        done = subprocess.run([root / "lm_x86.elf", *self._inputs], cwd=root, env=environment, capture_output=True)
        assert self._last_words in done.stdout, done
        return Truth(*map(int, report.read_text().split()))

    def _estimate(self, edit: Edit) -> tuple[Path, Estimate]:
        root = self._folder / "edited.prj"
        shutil.rmtree(root, ignore_errors=True)
        shutil.copytree(self._base, root)
        apply(edit, root)
        estimate = api.estimate(root, ["x86"]).results[0].estimate
        assert estimate
        return root, estimate

    def _truth(self, root: Path) -> Truth:
        self._make(root)
        truths = [self._run(root) for _ in range(3)]
        return Truth(*(statistics.median_low(column) for column in zip(*truths, strict=True)))

    def judge(self, kind: str, edit: Edit, *, run_unresolved: bool = True) -> Outcome:
        """Returns whether the estimate of an edit is right, unresolved or wrong.

        Buffers are compared by what the edit adds to them, since the libraries hold some of the heap too.
        """
        root, estimate = self._estimate(edit)
        if estimate.unresolved:
            assert estimate.rss_bytes is None
            if run_unresolved:
                self._truth(root)  # shows that the edit is a valid one
            first = estimate.unresolved[0]
            return Outcome(kind, "unresolved", f"{first.site}: {first.reason}")
        truth = self._truth(root)
        assert estimate.rss_bytes and estimate.tolerance_bytes
        added = estimate.resolved_bytes - self._plain_estimate.resolved_bytes
        really_added = truth.heap_after_init - self._plain_truth.heap_after_init
        right = (
            abs(added - really_added) <= _HEAP_SLACK
            and abs(estimate.rss_bytes - truth.peak_rss) <= estimate.tolerance_bytes
        )
        detail = (
            f"buffers {added:+,} B, truly {really_added:+,}; "
            f"RSS {estimate.rss_bytes:,} ± {estimate.tolerance_bytes:,} B, truly {truth.peak_rss:,}"
        )
        return Outcome(kind, "right" if right else "wrong", detail)


def example_bench(folder: Path) -> Bench:
    return Bench(EXAMPLE, folder, [EXAMPLE / "sample/input.npy", EXAMPLE / "sample/expected.npy"])


def hand_edits(setting: Setting) -> Iterator[Row]:
    bench = Bench(setting.project, setting.folder, setting.inputs())
    outcomes = [bench.judge(kind, edit) for kind, edit in seeded_edits(seed=1, count=100)]
    counts = Counter(outcome.verdict for outcome in outcomes)
    detail = f"{counts['right']} right, {counts['unresolved']} openly unresolved, {counts['wrong']} silently wrong"
    detail += "".join(f"\n  {outcome.kind}: {outcome.detail}" for outcome in outcomes if outcome.verdict == "wrong")
    yield Row("100 hand edits: the share that is not silently wrong", 1 - counts["wrong"] / 100, detail, at_least=1)
