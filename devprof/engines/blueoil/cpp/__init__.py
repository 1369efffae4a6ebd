"""Reads C++ without a compiler, and works out what it would allocate.

`preprocess` and `syntax` turn files into the declarations of a `program`. `interpreter` executes those, and `scan`
finds the code that may take memory, whether it was executed or not.
"""
