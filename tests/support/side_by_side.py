"""Runs cases that mostly wait in threads of their own, and reports each as a test."""

import contextlib
import functools
import time
from concurrent.futures import ThreadPoolExecutor


class Cases(dict):
    """Functions that take a folder, by name. `case` and `table` are decorators that add them."""

    def case(self, function):
        self[function.__name__.replace("_", " ")] = function

    def table(self, rows):
        def add(function):
            for name, options in rows.items():
                self[f"{function.__name__.replace('_', ' ')}: {name}"] = functools.partial(function, **options)

        return add


@contextlib.contextmanager
def side_by_side(cases, request, folders):
    """Starts the `cases` that this run has selected, each with a folder of its own. Yields a future for each name."""
    items = [
        item for item in request.session.items if item.module is request.module and "outcomes" in item.fixturenames
    ]
    names = [item.callspec.params["case"] for item in items]
    with ThreadPoolExecutor(len(names)) as pool:
        futures = {}
        for name in names:
            futures[name] = pool.submit(cases[name], folders.mktemp("console"))
            time.sleep(0.15)  # starting is what takes a processor
        yield futures
