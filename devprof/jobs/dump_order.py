"""Finds the order in which a network's layers are executed, for comparing their dumps."""

from pathlib import Path

from devprof import engines
from devprof.base.files import read_limited
from devprof.base.text import decode
from devprof.base.units import MIB
from devprof.capture.folder import DUMP_ORDER
from devprof.engines.interface import Machine, Network
from devprof.target.arch import host_arch


def _order_of(network: Network) -> list[str]:
    if network.estimator is None:
        return []
    prediction = network.estimator.estimate(Machine(host_arch()))
    if prediction.dumps:
        return list(prediction.dumps.order)
    return [layer.name for layer in prediction.layers]


def execution_order(project: Path | None, folders: list[Path]) -> list[str]:
    """Returns the names of the layers in the order of execution, or none if that is unknown.

    They come from the project that was given, a run's own list, or the project in which a folder of dumps lies.
    """
    if project:
        return _order_of(engines.open_project(project))
    for folder in folders:
        if (folder / DUMP_ORDER).is_file():
            return decode(read_limited(folder / DUMP_ORDER, 16 * MIB, "list of layers"), folder / DUMP_ORDER).split()
    for folder in reversed(folders):
        if network := engines.find_network(folder.parent):
            return _order_of(network)
    return []
