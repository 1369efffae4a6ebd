"""Checks what --set says. The engines ignore what they do not know, so nothing unknown is passed on."""

import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from devprof.base import strict
from devprof.base.units import MIB, parse_size, size
from devprof.errors import InputError

THRESHOLD = "malloc_mmap_threshold"
# glibc takes no more on a 64-bit board.
_LARGEST_THRESHOLD = 32 * MIB
_TRUTH = {"true": True, "on": True, "yes": True, "1": True, "false": False, "off": False, "no": False, "0": False}


class SettingSpec(NamedTuple):
    """The values that one setting takes.

    A `switch` has its words for off and on as `choices`. Each of the `aliases` stands for a choice. A `count`
    lies within `limits`.
    """

    kind: Literal["choice", "switch", "size", "count", "file"]
    default: str | None = None
    choices: tuple[str, ...] = ()
    aliases: Mapping[str, str] = {}
    limits: tuple[int, int] = (1, 1)


class SettingSpecs(NamedTuple):
    """An engine's settings by their keys. A key that matches `pass_through` goes to the engine as it is."""

    specs: Mapping[str, SettingSpec]
    pass_through: str | None = None
    # Whether devprof's runner runs the engine, and so can set glibc's threshold too.
    has_runner: bool = True

    def _all(self) -> dict[str, SettingSpec]:
        return {**self.specs, THRESHOLD: SettingSpec("size")} if self.has_runner else dict(self.specs)

    def has(self, key: str) -> bool:
        return key in self._all() or bool(self.pass_through and re.fullmatch(self.pass_through, key))

    def checked(self, given: Mapping[str, str], title: str) -> dict[str, str]:
        """Returns the settings in the runner's own spelling. Raises InputError for an unknown key or value."""
        specs, found = self._all(), {}
        for key, value in given.items():
            if key in specs:
                found[key] = _checked_value(key, value, specs[key])
            elif self.has(key):
                found[key] = value
            elif "threads" in key:
                raise InputError(f"{key} is not set with --set.", "Give --threads.")
            else:
                hint = f"{strict.suggest(key, specs)} Its settings are {', '.join(specs)}."
                raise InputError(f"{title} has no setting {key!r}.", hint.strip())
        return found

    def changed(self, settings: Mapping[str, str]) -> dict[str, str]:
        """Returns the settings that are not at their default."""
        specs = self._all()
        return {key: value for key, value in settings.items() if key not in specs or value != specs[key].default}

    def files(self, settings: Mapping[str, str]) -> list[str]:
        """Returns the keys whose values name a file."""
        return [key for key, spec in self.specs.items() if spec.kind == "file" and key in settings]

    def unchecked(self, settings: Mapping[str, str]) -> list[str]:
        return [key for key in settings if key not in self._all()]


def _checked_size(key: str, value: str) -> str:
    amount = int(value) if value.isdecimal() and len(value) < 20 else parse_size(value)
    if not 0 < amount <= _LARGEST_THRESHOLD:
        raise InputError(f"{key} cannot be {value}.", f"Give up to {size(_LARGEST_THRESHOLD)}, such as 64KiB.")
    return str(amount)


def _checked_count(key: str, value: str, least: int, most: int) -> str:
    if not re.fullmatch("[0-9]{1,18}", value) or not least <= int(value) <= most:
        raise InputError(f"{key} cannot be {value!r}.", f"Give a whole number from {least} to {most}, such as 4096.")
    return str(int(value))


def _checked_value(key: str, value: str, spec: SettingSpec) -> str:
    word = value.strip().lower()
    if spec.kind == "size":
        return _checked_size(key, value.strip())
    if spec.kind == "count":
        return _checked_count(key, word, *spec.limits)
    if spec.kind == "file" and word:
        return value
    if spec.kind == "switch" and word in _TRUTH:
        return spec.choices[_TRUTH[word]]
    if spec.aliases.get(word, word) in spec.choices:
        return spec.aliases.get(word, word)
    raise InputError(f"{key} cannot be {value!r}.", f"Give {' or '.join(spec.choices) or 'the name of a file'}.")
