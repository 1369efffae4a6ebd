import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "devprof"
# What all may use.
SHARED = {"__version__", "base", "errors", "model", "target"}
# What else each part may use. A name stands for all below it, and the longest name that fits a module is its part.
ALLOWED = {
    "formats": set(),
    "capture": {"formats"},
    "build": {"formats", "engines.interface"},
    "engines": {"formats"},
    "board": {"formats", "build", "capture"},
    "analysis": {"formats", "capture", "engines.interface"},
    "compare": {"formats"},
    "report": set(),
    "runs.request": set(),
    "runs.store": {"runs.request"},
    "jobs": {"formats", "build", "engines", "board", "capture", "analysis", "runs.request", "runs.store"},
    "runs": {"jobs", "board", "compare", "report"},
    "api": {"runs", "jobs", "engines", "build", "board", "analysis", "compare", "report"},
    "cli": {"api", "report", "runs.request", "runs.store"},
    "__main__": {"cli"},
}


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield ".".join(path.relative_to(PACKAGE).with_suffix("").parts), ast.parse(path.read_text())


def within(name, part):
    return name == part or name.startswith(part + ".")


def imports(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_imports_follow_the_layers():
    wrong = []
    for module, tree in modules():
        part = max((part for part in ALLOWED if within(module, part)), key=len, default=module)
        usable = SHARED | ALLOWED.get(part, set()) | {part}
        for name in imports(tree):
            if within(name, "devprof") and not any(within(name, f"devprof.{other}") for other in usable):
                wrong.append(f"{module} imports {name}")
    assert wrong == []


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
