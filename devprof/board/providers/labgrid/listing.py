"""Reads the places and resources that `labgrid-client` lists."""

import ast
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from devprof.base.strict import suggest
from devprof.base.text import listing
from devprof.errors import BoardError, InputError

_RESOURCE = re.compile(r"^(?:Acquired|Matching) resource '(.*)' \(.*\):\n((?:  .*\n?)+)", re.MULTILINE)


class Place(NamedTuple):
    """A place as the coordinator has it now. `holder` is `HOST/USER`, and `reservation` a token."""

    name: str
    aliases: tuple[str, ...] = ()
    tags: frozenset[str] = frozenset()
    holder: str | None = None
    reservation: str | None = None

    def has_tags(self, tags: Sequence[str]) -> bool:
        """Whether the place has each tag, given as `KEY=VALUE`. The coordinator counts the name as one."""
        return set(tags) <= {*self.tags, f"name={self.name}"}

    def is_held_by(self, user: str) -> bool:
        return self.holder is not None and self.holder.partition("/")[2] == user


class Resource(NamedTuple):
    """Something that an exporter offers. `kind` is labgrid's class, and `place` the one that has acquired it."""

    name: str
    kind: str
    params: Mapping[str, Any]
    available: bool = True
    place: str | None = None


def _place(name: str, body: str) -> Place:
    # A comment of several lines could hold anything, but the fields that say who has the place come after it.
    fields = dict(re.findall(r"^  (\w+): (.*)", body, re.MULTILINE))
    holder = fields.get("acquired")
    return Place(
        name,
        aliases=tuple(filter(None, fields.get("aliases", "").split(", "))),
        tags=frozenset(filter(None, fields.get("tags", "").split(", "))),
        holder=None if holder == "None" else holder,
        reservation=fields.get("reservation"),
    )


def parse_places(output: str) -> list[Place]:
    """Reads the output of `labgrid-client -v places`."""
    _, *parts = re.split(r"^Place '(.*)':$", output, flags=re.MULTILINE)
    return [_place(name, body) for name, body in zip(parts[::2], parts[1::2], strict=True)]


def parse_resources(output: str) -> list[Resource]:
    """Reads the output of `labgrid-client show`, which has each resource as a Python literal.

    Unlike `env`, it tells of proxies.
    """
    resources = []
    for name, literal in _RESOURCE.findall(output):
        try:
            entry = ast.literal_eval(literal.strip())
            resources.append(Resource(name, entry["cls"], dict(entry["params"]), entry["avail"], entry["acquired"]))
        except (SyntaxError, ValueError, TypeError, KeyError):
            # The text is not quoted, since it may hold a password.
            message = f"Cannot read what labgrid-client shows of the resource {name}."
            raise BoardError(message, "Use labgrid 25 or 26.") from None
    return resources


def _names(place: Place, user: str) -> list[str]:
    """Returns the names by which `user` may call a place. An alias `USER:NAME` is that user's alone."""
    names = [place.name]
    for alias in place.aliases:
        if ":" not in alias:
            names.append(alias)
        elif alias.startswith(f"{user}:"):
            names.append(alias.removeprefix(f"{user}:"))
    return names


def find_place(places: Sequence[Place], pattern: str, user: str) -> Place:
    """The place that `labgrid-client -p PATTERN` would give `user`. A whole alias also wins over a part of a name."""
    matching = (
        [place for place in places if f"{user}:{pattern}" in place.aliases]
        or [place for place in places if pattern == place.name]
        or [place for place in places if pattern in _names(place, user)]
        or [place for place in places if any(pattern in name for name in _names(place, user))]
    )
    if len(matching) == 1:
        return matching[0]
    if matching:
        message = f"{pattern} matches several labgrid places: {listing([place.name for place in matching])}."
        raise InputError(message, "Give the whole name of one.")
    hint = "`labgrid-client places` lists the places."
    if known := [name for place in places for name in _names(place, user)]:
        hint = suggest(pattern, known)
    raise InputError(f"No labgrid place is called {pattern}.", hint)


def places_with_tags(places: Sequence[Place], tags: Sequence[str]) -> list[Place]:
    """Returns the places that have all the tags. Raises InputError if there is none."""
    if found := [place for place in places if place.has_tags(tags)]:
        return found
    raise InputError(f"No labgrid place has the tags {' '.join(tags)}.", "`labgrid-client -v places` lists them.")
