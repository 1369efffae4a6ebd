"""Each option once, with its type, default, help and check, for the command line, plans and the API alike.

`measurement` and `commands` hold the declarations. `--help` loads them, so they import nothing slow.
"""
