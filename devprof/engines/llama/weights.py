"""Works out where llama.cpp keeps a model's weights: in the file's mapping, or in a copy."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gguf.constants import GGML_QUANT_SIZES, GGMLQuantizationType

from devprof.engines.llama.header import DOWNLOAD_AGAIN, Part, Tensor
from devprof.engines.llama.hyperparameters import Unsized
from devprof.errors import InputError

# The types that the kernels for each feature of a CPU want in a layout of their own, if so many rows divide them.
_REPACKED = {
    "avx2": {"Q4_0": 8, "Q4_K": 8, "IQ4_NL": 8, "MXFP4": 8},
    "avx512f": {"Q2_K": 8},
    "amx_int8": dict.fromkeys(("Q4_0", "Q4_1", "Q8_0", "Q4_K", "Q5_K", "Q6_K", "IQ4_XS"), 32),
    "asimddp": {"Q4_0": 4, "Q4_K": 8, "Q5_K": 8, "Q6_K": 8, "IQ4_NL": 4, "MXFP4": 4, "Q8_0": 4, "Q1_0": 4},
}
_EMBEDDING, _OUTPUT = "token_embd.weight", "output.weight"
_LAYER = re.compile(r"blk\.(\d{1,9})\.")


class Weights(NamedTuple):
    """The bytes of a model's weights.

    The files are wholly resident while they load. Afterwards each stays mapped from its first tensor that was not
    repacked to its last, which is `mapped`. Without a mapping, only those tensors are read, which is `plain`.
    """

    files: int
    repacked: int
    mapped: int
    plain: int
    largest_repacked: int
    largest_matrix_elements: int


def row_bytes(type_name: str, elements: int) -> int:
    """Returns the bytes of so many elements of one of ggml's types, such as q8_0."""
    block_elements, block_bytes = GGML_QUANT_SIZES[GGMLQuantizationType[type_name.upper()]]
    return elements * block_bytes // block_elements


def _type_name(tensor: Tensor) -> str:
    try:
        return GGMLQuantizationType(tensor.type).name
    except ValueError:
        raise Unsized(f"the type of {tensor.name} is newer than the installed `gguf` package") from None


def _bytes_of(tensor: Tensor) -> int:
    return row_bytes(_type_name(tensor), tensor.elements)


def stored_bytes(parts: Sequence[Part]) -> int:
    """Returns the bytes of all tensors. Raises InputError if a file ends before its tensors do."""
    for part in parts:
        needed = max((tensor.offset + _bytes_of(tensor) for tensor in part.tensors), default=0)
        if needed > part.data_bytes:
            raise InputError(f"{part.path} is cut short: it lacks {needed - part.data_bytes:,} bytes.", DOWNLOAD_AGAIN)
    return sum(_bytes_of(tensor) for part in parts for tensor in part.tensors)


def _is_used(tensor: Tensor, layer_count: int) -> bool:
    layer = _LAYER.match(tensor.name)
    return layer is None or int(layer[1]) < layer_count


def _is_matrix(tensor: Tensor) -> bool:
    """Says whether a tensor is multiplied with. A table of embeddings only has rows looked up in it."""
    return len(tensor.shape) > 1 and not tensor.name.endswith("embd.weight")


def _suits_repacking(tensor: Tensor, features: Collection[str]) -> bool:
    rows = (_REPACKED[feature].get(_type_name(tensor)) for feature in _REPACKED if feature in features)
    return len(tensor.shape) > 1 and any(count and tensor.shape[1] % count == 0 for count in rows)


def _span(tensors: Sequence[Tensor]) -> int:
    end = max((tensor.offset + _bytes_of(tensor) for tensor in tensors), default=0)
    return end - min((tensor.offset for tensor in tensors), default=0)


def place_weights(parts: Sequence[Part], layer_count: int, features: Collection[str]) -> Weights:
    """Returns the weights' bytes where the kernels for these `features` of a CPU repack them."""
    used = {tensor.name: tensor for part in parts for tensor in part.tensors if _is_used(tensor, layer_count)}
    moved = {name for name, tensor in used.items() if _is_matrix(tensor) and _suits_repacking(tensor, features)}
    repacked, plain = [_bytes_of(used[name]) for name in moved], used.keys() - moved
    # A model without an output matrix multiplies with its embeddings, so they are kept in both layouts.
    if _OUTPUT not in used and _EMBEDDING in used and _suits_repacking(used[_EMBEDDING], features):
        repacked.append(_bytes_of(used[_EMBEDDING]))
    in_layers = (tensor for tensor in used.values() if len(tensor.shape) == 2 and _LAYER.match(tensor.name))
    return Weights(
        files=sum(part.header_bytes + part.data_bytes for part in parts),
        repacked=sum(repacked),
        mapped=sum(_span([tensor for tensor in part.tensors if tensor.name in plain]) for part in parts),
        plain=sum(_bytes_of(used[name]) for name in plain),
        largest_repacked=max(repacked, default=0),
        largest_matrix_elements=max((tensor.elements for tensor in in_layers), default=0),
    )
