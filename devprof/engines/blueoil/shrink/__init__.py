"""Rewrites a project so that it gives the same output in less memory, and proves it. See docs/shrinking.md.

`planning` decides what changes, `rewriting` writes the changed files, and `proof` runs them. `shrinker` is the order in
which that is done.
"""
