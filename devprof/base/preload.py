"""Imports modules while devprof has to wait anyway."""

import contextlib
import importlib
import sys
import threading
from collections.abc import Iterator, Sequence


def _import_all(names: Sequence[str]) -> None:
    with contextlib.suppress(Exception):  # whatever is wrong shows again where the module is needed
        for name in names:
            importlib.import_module(name)


@contextlib.contextmanager
def importing(names: Sequence[str]) -> Iterator[None]:
    """Imports on another thread during the block. It waits at the end, so that no module is seen half made."""
    missing = [name for name in names if name not in sys.modules]
    if not missing:
        yield
        return
    thread = threading.Thread(target=_import_all, args=(missing,), daemon=True)
    thread.start()
    yield
    thread.join()
