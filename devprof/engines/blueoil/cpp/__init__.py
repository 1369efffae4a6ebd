"""Reads C++ without a compiler, and works out what it would allocate.

`preprocess` and `syntax` turn files into declarations. `machine` executes them on values that may be
unknown; it is built up in layers: `state`, `types`, `expressions`, `calls`, `library`, `machine`.
"""
