"""Executes a program's declarations on values that may be unknown, and notes what it allocates.

An `Interpreter` holds an `ExecutionState`, a `TypeResolver`, a `Heap` and a `Store`. The rules of the language are
plain functions that take it. Of `expressions`, `library`, `calls`, `objects`, `variables` and `statements`, each
imports only earlier ones, and reaches the later ones through the interpreter's methods.

The interpreter recurses as deeply as the source nests. A helper that stays on the stack while a nested expression or
statement is read lowers the nesting that fits under Python's recursion limit.
"""
