"""A cached reading is void once any of the code that made it has changed."""

import ast
import importlib
import inspect
from pathlib import Path

from devprof.engines import blueoil
from devprof.engines.blueoil.project import reader_sources

ENGINE = Path(blueoil.__file__).parent
# The folders whose results are cached.
READERS = ("cpp", "reader", "instrumentation", "shrink/planning", "../simulation/arena")


def files_imported_by(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("devprof"):
            module = importlib.import_module(node.module)
            for alias in node.names:
                found = inspect.getmodule(getattr(module, alias.name, module))
                yield Path((found if found and found.__name__.startswith("devprof") else module).__file__)


def test_every_file_that_the_readers_use_is_watched():
    readers = {path.resolve() for folder in READERS for path in (ENGINE / folder).rglob("*.py")}
    imported = {file for path in readers for file in files_imported_by(path)}
    data = {*ENGINE.rglob("*.txt"), *blueoil.EXAMPLE.glob("src/func/*.cpp")}
    assert imported - readers and data
    assert (readers | imported | data) - set(reader_sources()) == set()
