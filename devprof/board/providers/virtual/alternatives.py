"""Makes the links that packages leave to update-alternatives, without running their scripts on the host."""

import re
from collections.abc import Iterable

_INSTALL = re.compile(r"update-alternatives\b.*?--install +(/\S+) +\S+ +(/\S+) +(-?\d+)(.*)")
_FOLLOWER = re.compile(r"--slave +(/\S+) +\S+ +(/\S+)")


def alternative_links(scripts: Iterable[str]) -> dict[str, str]:
    """Returns the target of each link that these scripts spell out. Of several, the highest priority wins."""
    offers = []
    for script in scripts:
        for link, target, priority, rest in _INSTALL.findall(re.sub(r"""\\\n|["'\t]""", " ", script)):
            offers.append((int(priority), [(link, target), *_FOLLOWER.findall(rest)]))
    return {link: target for _, links in sorted(offers) for link, target in links if "$" not in link + target}
