"""The text of /proc/meminfo."""

import re

FIELD = re.compile(r"\b([A-Z][A-Za-z0-9_()]*):\s+(\d{1,15}) kB")


def parse_meminfo(text: str) -> dict[str, int]:
    """Returns each field, in bytes."""
    return {name: int(value) * 1024 for name, value in FIELD.findall(text)}


def available(memory: dict[str, int]) -> int | None:
    """The bytes that a new program could have, or None. Estimated for kernels before 3.14, which do not say."""
    if "MemAvailable" in memory:
        return memory["MemAvailable"]
    if "MemFree" not in memory:
        return None
    return memory["MemFree"] + memory.get("Buffers", 0) + memory.get("Cached", 0) - memory.get("Shmem", 0)
