import ast
import functools
import graphlib
import re
from collections import defaultdict
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "devprof"
# What all may use.
SHARED = {"__version__", "base", "errors", "model", "target"}
# What else each part may use. A name stands for all below it, and the longest name that fits a module is its part.
ALLOWED = {
    "formats": set(),
    "build": {"formats"},
    "engines": {"formats", "build"},
    "capture": {"formats", "engines.output_patterns", "engines.prediction", "engines.ledger_spec"},
    "board": {"formats", "build", "capture", "engines.interface"},
    "analysis": {
        "formats.free",
        "formats.kernel_log",
        "formats.meminfo",
        "formats.oom_report",
        "formats.process_status",
        "capture",
        "engines.output_patterns",
        "engines.prediction",
        "engines.ledger_spec",
        "engines.llama_log",
        "engines.runner_output",
    },
    "compare": {"formats"},
    "report": set(),
    "options": {"engines", "compare.runs.growth", "report.FORMATS", "report.REPORT_FORMATS"},
    "store": {"options", "analysis.ledger.ranking"},
    "jobs": {"formats", "build", "engines", "capture", "board", "analysis", "options", "store"},
    "runs": {
        "jobs",
        "engines",
        "board.session",
        "board.system.reader",
        "board.transport.shell.Shell",
        "compare",
        "report",
        "options",
        "store",
    },
    "api": {"runs", "jobs", "engines", "board", "analysis", "compare", "report", "options", "store"},
    "cli": {"api", "report", "options", "runs.interrupted"},
    "__main__": {"cli"},
}
BLUEOIL = "engines.blueoil"
# Its name, its phrases, the files of its projects and the constants of its formulas.
BLUEOIL_WORDS = re.compile(
    r"[Bb]lueoil|will try to|Comparison: |succeeded!|Failed count|debug (input|output|data)\b|network\.(cpp|h)\b"
    r"|\.prj|\blm_|[a-z)=]_raw\b|conv_tmp|TensorView|USE_FPGA|tinynet|source_bytes|harness_bytes|uses_openmp"
)


@functools.cache
def modules():
    paths = PACKAGE.rglob("*.py")
    return [(".".join(path.relative_to(PACKAGE).with_suffix("").parts), ast.parse(path.read_text())) for path in paths]


def within(name, part):
    return name == part or name.startswith(part + ".")


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.slow
def test_imports_follow_the_layers():
    wrong = []
    for module, tree in modules():
        part = max((part for part in ALLOWED if within(module, part)), key=len, default=module)
        usable = SHARED | ALLOWED.get(part, set()) | {part}
        for name in imports(tree):
            if within(name, "devprof") and not any(within(name, f"devprof.{other}") for other in usable):
                wrong.append(f"{module} imports {name}")
    assert wrong == []


def folder_of(name):
    """The folder of the module that an imported name lies in. A module at the top is a folder of its own."""
    parts = name.split(".")
    depth = max(depth for depth in range(len(parts) + 1) if PACKAGE.joinpath(*parts[:depth]).is_dir())
    return ".".join(parts[: max(1, depth)])


def test_no_folders_import_each_other_in_a_circle():
    used = defaultdict(set)
    for module, tree in modules():
        own = folder_of(module)
        names = [name.removeprefix("devprof.") for name in imports(tree) if name.startswith("devprof.")]
        used[own] |= {folder_of(name) for name in names} - {own}
    order = list(graphlib.TopologicalSorter(used).static_order())  # raises an error that names the circle
    assert order.index("store") < order.index("jobs") < order.index("runs")


def code_of(tree, *, with_docstrings):
    """Without comments, which may cite where a case was met."""
    for node in ast.walk(tree):
        if not with_docstrings and isinstance(node, ast.FunctionDef) and ast.get_docstring(node):
            node.body[0] = ast.Pass()
    return ast.unparse(tree)


def test_only_its_own_folder_knows_blueoil():
    known = {}
    for module, tree in modules():
        # A command's help shows examples, as a user would type them.
        code = code_of(tree, with_docstrings=not within(module, "cli"))
        if words := [match[0] for match in BLUEOIL_WORDS.finditer(code)]:
            known[module] = words
    assert {f"{BLUEOIL}.output", f"{BLUEOIL}.predict", f"{BLUEOIL}.reader.makefile"} <= known.keys()
    outside = {module: words for module, words in known.items() if not within(module, BLUEOIL)}
    assert outside == {"engines.__init__": ["blueoil"]}  # its line in the list of engines


def test_only_the_command_line_prints_or_exits():
    calls = [
        (module.partition(".")[0], ast.unparse(node.func))
        for module, tree in modules()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
    ]
    assert {layer for layer, name in calls if name in ("print", "sys.exit", "click.echo", "sys.stdout.write")} == {
        "cli"
    }
