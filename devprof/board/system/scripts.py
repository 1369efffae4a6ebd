"""Makes one-line shell scripts of the awk programs beside this file."""

import functools
import re
from importlib import resources

# A terminal takes lines of 4,095 bytes, and a serial console adds some words of its own to a script.
LONGEST_SCRIPT = 4000
END = "end-of-reply"

_FUNCTION = re.compile(r"^function (\w+)\(.*?^}", re.MULTILINE | re.DOTALL)
# The first group is a string or a regular expression, which stays as it is. The rest are spaces that awk does not need.
_NEEDLESS_SPACE = re.compile(
    r"""("(?:\\.|[^"\\])*"|(?<![\w)\]] )/(?:\\.|[^/\\])+/)"""
    r"""|(?<=[{};,=<>?:&|*~)"]) | (?=[{}=<>?:&|*~!"])|;(?= })"""
    r"""|(?<=\bif) |(?<=\bfor) |(?<=\bwhile) |(?<= [-+]) | (?=[-+][ =])"""
)
_DEBUGFS = 'd=;while read -r a b c e;do [ "$c" = debugfs ]&&d=$b;done</proc/mounts;'
_PROCESSES = "/proc/[0-9]*"
_COUNTERS = (
    '"$d"/nvmap/iovmm/clients "$d"/mali*/gpu_memory "$d"/dri/*/bo_stats "$d"/gc/meminfo "$d"/cma/*/used '
    "/sys/class/udmabuf/*/size /sys/class/u-dma-buf/*/size /sys/class/hailo*/*/*cma_in_use /sys/block/zram*/mm_stat"
)


def _source(name: str) -> str:
    text = resources.files(__package__).joinpath(f"{name}.awk").read_text()
    return re.sub(r"(?m)^\s*#.*", "", text)


def _program(name: str) -> str:
    """Returns an awk program on one line, with the common functions that it calls."""
    own = _source(name)
    called = [found[0] for found in _FUNCTION.finditer(_source("common")) if f"{found[1]}(" in own]
    whole = "\n".join([*called, 'BEGIN { OFMT = CONVFMT = "%.0f"; }', own, f'BEGIN {{ print "{END}"; }}'])
    return _NEEDLESS_SPACE.sub(lambda found: found[1] or "", " ".join(whole.split()))


def _awk(name: str, arguments: str = "") -> str:
    escaped = re.sub(r'[$"`\\]', r"\\\g<0>", _program(name))
    return f'LC_ALL=C awk "{escaped}" {arguments}'.strip()


def facts_script() -> str:
    """Returns the script that prints what the board is."""
    return _awk("facts")


@functools.cache
def sample_scripts() -> tuple[str, ...]:
    """Returns the scripts of one sample. The kernel's totals come last, so that they hold all that has grown."""
    return (
        _awk("files"),
        _DEBUGFS + _awk("descriptors", f'"$d" {_PROCESSES}'),
        _DEBUGFS + _awk("counters", _COUNTERS),
        "read a b</proc/uptime;echo uptime $a;echo shell $$;" + _awk("processes", f"{_PROCESSES} /proc/self"),
    )
