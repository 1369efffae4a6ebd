"""The example network in numpy. Run as a module, it rewrites its weights and its sample.

The weights are seeded, not trained. They and the sample are multiples of powers of two, so every sum
before a quantizer is exact in float32, and no kernel's order of addition can flip a level.
"""

import math
import random
import textwrap
from typing import Any

import numpy as np

from devprof.engines.blueoil.example import EXAMPLE

Array = np.ndarray[Any, np.dtype[Any]]


def _integers(seed: str, low: int, high: int, *shape: int) -> Array:
    """Returns seeded integers from `low` to `high`, by Python's `random()`, which is promised never to change."""
    generator = random.Random(seed)
    numbers = [low + int(generator.random() * (high - low + 1)) for _ in range(math.prod(shape))]
    return np.array(numbers).reshape(shape)


def weights() -> dict[str, Array]:
    return {
        "conv1_kernel": _integers("conv1", -8, 8, 32, 27) / 16,
        "norm1_scale": _integers("scale", 4, 12, 32) / 4,
        "norm1_bias": _integers("bias", 2, 10, 32) / 4,
        "conv2_kernel": _integers("conv2", 0, 1, 64, 9 * 32),
        "conv2_thresholds": _integers("thresholds", -8, 8, 64, 1) + np.array([-16, 0, 16]),
        "conv3_kernel": _integers("conv3", 0, 1, 32, 9 * 256),
        "dense_kernel": _integers("dense", -8, 8, 32, 10) / 32,
    }


def image(seed: int) -> Array:
    return (_integers(f"image {seed}", 0, 255, 1, 32, 32, 3) / 256).astype(np.float32)


def _convolve(values: Array, kernel: Array) -> Array:
    height, width, _ = values.shape
    padded = np.pad(values, ((1, 1), (1, 1), (0, 0)))
    patches = np.concatenate([padded[y : y + height, x : x + width] for y in range(3) for x in range(3)], axis=2)
    sums: Array = patches @ kernel.T
    return sums


def _binary_convolve(levels: Array, bits: Array) -> Array:
    """Convolves with a kernel whose bits stand for -1 and 1."""
    return _convolve(levels, 2.0 * bits - 1)


def _softmax(scores: Array) -> Array:
    odds = np.exp(scores - scores.max())
    probabilities: Array = odds / odds.sum()
    return probabilities


def infer(batch: Array) -> Array:
    """The probabilities of the ten classes, for a batch of one image."""
    w = weights()
    normalised = _convolve(batch[0].astype(np.float64), w["conv1_kernel"]) * w["norm1_scale"] + w["norm1_bias"]
    quantized = np.floor(np.clip(normalised + 0.5, 0, 3))
    sums = _binary_convolve(quantized, w["conv2_kernel"])
    levels = (sums[..., None] >= w["conv2_thresholds"]).sum(axis=3)
    deep = levels.reshape(16, 2, 16, 2, 64).transpose(0, 2, 1, 3, 4).reshape(16, 16, 256)
    rectified = np.maximum(_binary_convolve(deep, w["conv3_kernel"]) / 64, 0)
    scores = rectified.mean(axis=(0, 1)) @ w["dense_kernel"]
    return _softmax(scores).astype(np.float32)[None]


def weights_source() -> str:
    """The text of the example's src/inputs/weights.cpp."""
    arrays = weights()
    arrays["conv1_kernel"] = np.pad(arrays["conv1_kernel"], ((0, 0), (0, 5)))
    lines = ["// Written by example/reference.py.", '#include "inputs/weights.h"']
    for name, array in arrays.items():
        if name in ("conv2_kernel", "conv3_kernel"):
            kind, words = "std::uint32_t", np.packbits(array, bitorder="little").view("<u4")
            numbers = [f"{word:#010x}" for word in words.tolist()]
        else:
            kind = "float" if array.dtype.kind == "f" else "std::int16_t"
            numbers = [f"{value:g}" for value in array.ravel().tolist()]
        lines += [
            "",
            f"{kind} {name}[] = {{",
            textwrap.fill(", ".join(numbers), 116, initial_indent="    ", subsequent_indent="    "),
            "};",
        ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    (EXAMPLE / "src/inputs/weights.cpp").write_text(weights_source())
    np.save(EXAMPLE / "sample/input.npy", image(0))
    np.save(EXAMPLE / "sample/expected.npy", infer(image(0)))
