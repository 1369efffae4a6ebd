"""Escape analysis of C++: whether a pointer to a buffer may outlive the call that it is given to.

`sources` reads a project's files, and `members` finds the code that can reach a private member. `pointers` follows a
view through statements, and `functions` through calls.
"""
