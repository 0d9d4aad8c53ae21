"""Data for a page's scripts, in blocks that a browser unpacks only when it needs them."""

import base64
import json
import zlib
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from linenest.arrays import Singles

TEXT_PER_BYTE = 4 / 3  # of base 64


def pack(tree: Any) -> str:
    """Return a block for `unpack` in data.js. Arrays in the JSON-like `tree` become float32.

    A block is the deflated JSON, a zero byte, then the first byte of every float, the second of
    every float and so on, since bytes of like rank compress well together.
    """
    arrays: list[Singles] = [np.zeros(0, np.float32)]
    n_values = 0

    def set_aside(value: Any) -> Any:
        nonlocal n_values
        if not isinstance(value, np.ndarray):
            return value.item()
        arrays.append(value.ravel())
        n_values += value.size
        return {"@": [n_values - value.size, n_values]}

    text = json.dumps(tree, default=set_aside, separators=(",", ":"), allow_nan=False).encode()
    ranks = np.concatenate(arrays, dtype="<f4").view(np.uint8).reshape(-1, 4).T.tobytes()
    # Noise has no repeats, so looking for them only costs time.
    strategy = zlib.Z_RLE if len(ranks) > 20 * len(text) else zlib.Z_DEFAULT_STRATEGY
    packer = zlib.compressobj(3, strategy=strategy)
    return base64.b64encode(packer.compress(text + b"\0" + ranks) + packer.flush()).decode()


def to_step(values: ArrayLike, step: ArrayLike) -> Singles:
    """Round to the power of two at or below `step`, which leaves low bits zero."""
    power = np.ldexp(np.float32(0.5), np.frexp(step)[1])
    return np.asarray(np.rint(values / power) * power + 0.0, np.float32)


def to_bits(values: ArrayLike, n_bits: int) -> Singles:
    """Round to some significant bits."""
    fraction, exponent = np.frexp(np.asarray(values, np.float32))
    return np.asarray(np.ldexp(np.rint(fraction * 2**n_bits), exponent - n_bits), np.float32)
