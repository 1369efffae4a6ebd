"""Will this neural network fit on that board, and where does every byte go? The library is `devprof.api`."""

__version__ = "0.2.0"
