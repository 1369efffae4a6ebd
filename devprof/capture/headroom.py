"""What a board's kernel has to give, just before a program starts."""

from devprof.model import Value


class Headroom(Value, frozen=True, kw_only=True):
    """`meminfo` is /proc/meminfo, in bytes."""

    meminfo: dict[str, int]
