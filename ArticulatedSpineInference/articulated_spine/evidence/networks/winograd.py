"""A 3 x 3 x 3 convolution in a quarter of the multiplications, by Winograd's F(4 x 4, 3 x 3).

Four outputs of three taps are a product of polynomials, which six values fix. So along k and j,
tiles and kernel are taken to their values at six points, multiplied there, and taken back. Along
i it stays an ordinary convolution, which keeps the matrix products large.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...geometry.arrays import Array
from ...parallel import thread_map

TILE, SPAN = 4, 6  # outputs, and the inputs that they need
SLAB_FLOATS = 500_000  # of unfolded input at a time, so that it stays in the cache


def _values(terms: int) -> Array:
    """(SPAN, terms): a polynomial's values at five points and at infinity."""
    return np.vstack([np.vander([0, 1, -1, 2, -0.5], terms, increasing=True), np.eye(terms)[-1]])


_FROM_INPUT = np.linalg.inv(_values(SPAN)).T.astype(np.float32)
_FROM_KERNEL = np.kron(_values(3), _values(3)).astype(np.float32)
_TO_OUTPUT = np.kron(_values(TILE), _values(TILE)).T.astype(np.float32)


def transformed(kernel: Array) -> Array:
    """(36, 3 inputs, outputs), from a kernel (27 inputs, outputs)."""
    return (_FROM_KERNEL @ kernel.reshape(9, -1)).reshape(SPAN**2, -1, kernel.shape[1])


def convolved(x: Array, kernel: Array, bias: Array) -> Array:
    """Of x (k, j, i, inputs), padded with zeros, with a `transformed` kernel."""
    (depth, height, length, inputs), outputs = x.shape, len(bias)
    padded = np.pad(x, [(1, 1 + -depth % TILE), (1, 1 + -height % TILE), (1, 1), (0, 0)])
    layers, rows = -(-depth // TILE), -(-height // TILE)
    y = np.empty((layers, TILE, rows, TILE, length, outputs), np.float32)
    step = max(SLAB_FLOATS // (rows * length * kernel[..., 0].size), 1)

    def slab(first: int) -> None:
        planes = padded[TILE * first : TILE * (first + step) + 2]
        values = _tiles(planes.reshape(len(planes), -1))  # (layer, 6, ...)
        values = _tiles(values.reshape(len(values), SPAN, padded.shape[1], -1))  # (.., row, 6, ..)
        unfolded = sliding_window_view(values, 3 * inputs, -1)[..., ::inputs, :]
        products = unfolded.transpose(1, 3, 0, 2, 4, 5).reshape(SPAN**2, -1, 3 * inputs) @ kernel
        tiles = _TO_OUTPUT @ products.reshape(SPAN**2, -1)
        tiles = tiles.reshape(TILE, TILE, -1, rows, length, outputs).transpose(2, 0, 3, 1, 4, 5)
        np.add(tiles, np.tile(bias, (length, 1)), out=y[first : first + step])

    thread_map(slab, range(0, layers, step))
    return y.reshape(TILE * layers, TILE * rows, length, outputs)[:depth, :height]


def _tiles(lines: Array) -> Array:
    """(..., tiles, SPAN, n), from lines (..., TILE tiles + 2, n)."""
    return _FROM_INPUT @ sliding_window_view(lines, SPAN, -2)[..., ::TILE, :, :].swapaxes(-1, -2)
