"""Reads C++ without a compiler, and works out what it would allocate.

`preprocess` and `syntax` turn files into declarations. `interpreter` executes them on values that may be
unknown; it is built up in layers: `state`, `types`, `storage`, `expressions`, `library`, `calls`,
`objects`, `variables`, `interpreter`.

The reader recurses as deeply as the source nests. A helper that stays on the stack while a nested
expression or statement is read lowers the nesting that fits under Python's recursion limit.
"""
