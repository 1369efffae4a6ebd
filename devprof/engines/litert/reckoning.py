"""A first, rough reckoning."""

from collections.abc import Mapping

from devprof.engines import terms
from devprof.engines.interface import Machine
from devprof.engines.litert.graph import LiteFile
from devprof.engines.models.description import Reckoning, Shape


def reckon(file: LiteFile, machine: Machine, shapes: Mapping[str, Shape], settings: Mapping[str, str]) -> Reckoning:
    size = file.file_bytes
    parts = {terms.ENGINE_CODE: 5600 << 10, terms.LIBRARIES: 3400 << 10, terms.WEIGHTS_MAPPED: size}
    return Reckoning({**parts, terms.WEIGHTS_COPIED: size}, 8 << 20, size, ())
