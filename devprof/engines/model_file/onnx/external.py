"""Weights that are kept in files beside the model."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import NamedTuple

from onnx import TensorProto

from devprof.base.text import one_line
from devprof.engines.model_file.onnx.graph import bytes_of
from devprof.errors import InputError

_SAVE_AGAIN = "Save the model again with its external data in its own folder."


class ExternalPlace(NamedTuple):
    """The place of a tensor's bytes in an external file, whose `location` is its path from the model's folder."""

    location: str
    offset: int
    length: int


def is_external(tensor: TensorProto) -> bool:
    return bool(tensor.data_location == TensorProto.EXTERNAL)


def place_of(tensor: TensorProto) -> ExternalPlace:
    """Returns the place of an external tensor's bytes. Raises ValueError if its entries make no sense."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    needed = bytes_of(tensor.data_type, tensor.dims)
    location = entries.get("location")
    offset, length = int(entries.get("offset") or 0), int(entries.get("length") or 0)
    if not isinstance(location, str) or not location or "\0" in location or offset < 0 or length not in (0, needed):
        raise ValueError(f"the external data of {tensor.name!r} is wrongly described")
    return ExternalPlace(PurePosixPath(location).as_posix(), offset, needed)


def _file_at(model: Path, location: str) -> Path:
    shown = one_line(location, 200)
    if PureWindowsPath(location).anchor or ".." in PureWindowsPath(location).parts:
        raise InputError(f"{model} keeps weights in {shown}, which is outside its folder.", _SAVE_AGAIN)
    file = model.parent / location
    if not file.is_file():
        raise InputError(f"{model} keeps weights in {shown}, which is missing.", f"Put that file in {model.parent}.")
    # A download cache links both the model and its data into one other folder, and the engine accepts that.
    if not any(file.resolve().is_relative_to(folder) for folder in (model.parent.resolve(), model.resolve().parent)):
        raise InputError(
            f"{model} keeps weights in {shown}, which is a link that leads outside its folder.",
            "Put the file itself in the link's place.",
        )
    return file


def external_files(model: Path, tensors: Iterable[TensorProto]) -> dict[str, Path]:
    """Returns the files that hold these tensors, by their paths from the model's folder.

    Raises InputError for one that is missing, too short, or outside that folder.
    """
    ends: dict[str, int] = {}
    for place in map(place_of, filter(is_external, tensors)):
        ends[place.location] = max(ends.get(place.location, 0), place.offset + place.length)
    files = {location: _file_at(model, location) for location in ends}
    for location, file in files.items():
        length = file.stat().st_size
        if length < ends[location]:
            raise InputError(
                f"{file} is too short: it has {length:,} bytes, and {model.name} needs {ends[location]:,}.",
                "Copy or download it again.",
            )
    return files


def contents_of(tensor: TensorProto, folder: Path) -> bytes:
    place = place_of(tensor)
    with (folder / place.location).open("rb") as file:
        file.seek(place.offset)
        return file.read(place.length)
