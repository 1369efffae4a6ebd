import ast
from pathlib import Path

PACKAGE = Path(__file__).parent.parent / "devprof"
# Besides the top-level modules and target/, which all may use.
ALLOWED = {
    "cli": {"api", "report", "store"},
    "api": {"pipeline", "build", "boards", "measure", "leak", "compare", "report", "store"},
    "pipeline": {
        "blueoil",
        "boards",
        "build",
        "compare",
        "estimate",
        "leak",
        "measure",
        "reconcile",
        "report",
        "store",
    },
    "blueoil": {"cpp"},
    "measure": {"transport", "boards"},
    "__main__": {"cli"},
}
RESTRICTED = {path.name for path in PACKAGE.iterdir() if (path / "__init__.py").exists()} - {"target"} | {
    "api",
    "store",
}


def modules():
    for path in PACKAGE.rglob("*.py"):
        yield path.relative_to(PACKAGE).parts[0].removesuffix(".py"), path, ast.parse(path.read_text())


def test_imports_follow_the_layers():
    wrong = []
    for layer, path, tree in modules():
        for node in ast.walk(tree):
            names = [f"{node.module}.{a.name}" for a in node.names] if isinstance(node, ast.ImportFrom) else []
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            used = {name.split(".")[1] for name in names if name.startswith("devprof.")}
            wrong += [f"{path} imports {name}" for name in used & RESTRICTED - ALLOWED.get(layer, set()) - {layer}]
    assert "transport" in RESTRICTED
    assert wrong == []


def test_only_the_command_line_prints_or_exits():
    calls = [
        (layer, ast.unparse(node.func))
        for layer, _, tree in modules()
        for node in ast.walk(tree)
        if isinstance(node, ast.Call)
    ]
    assert {layer for layer, name in calls if name in ("print", "sys.exit", "click.echo", "sys.stdout.write")} == {
        "cli"
    }
