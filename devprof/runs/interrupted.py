"""The exception that carries a run out of Ctrl-C."""

from devprof.model import Run


class Interrupted(KeyboardInterrupt):
    """Ctrl-C, raised once the boards have been left in order. `run` holds what had been finished."""

    def __init__(self, run: Run) -> None:
        self.run = run
