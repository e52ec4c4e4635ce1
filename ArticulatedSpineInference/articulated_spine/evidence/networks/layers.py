"""The layers of the small networks, in NumPy.

A network is written once, as a function of a `Layers`. Training passes a PyTorch one.
"""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ...geometry.arrays import Array
from ...parallel import thread_map
from . import winograd

Tensor = Any
SLAB_FLOATS = 400_000  # of unfolded input at a time, so that it stays in the cache


class Layers(Protocol):
    """Channels come last, and the batch first."""

    def dense(self, name: str, x: Tensor, width: int) -> Tensor: ...

    def conv(self, name: str, x: Tensor, width: int, size: int = 3, stride: int = 1) -> Tensor:
        """A 3D convolution, padded so that the output is the input's size over the stride."""

    def conv_at(self, name: str, x: Tensor, width: int, cells: Tensor) -> Tensor:
        """(n, width): a 3 x 3 x 3 convolution, at the cells of a mask alone."""

    def relu(self, x: Tensor) -> Tensor: ...

    def unpacked(self, x: Tensor) -> Tensor:
        """Each cell's channels, dealt out to the eight cells of a grid twice as fine."""

    def doubled(self, x: Tensor) -> Tensor:
        """Each cell of a grid repeated twice along each axis."""

    def table(self, name: str, rows: int, width: int, spread: float) -> Tensor:
        """Learned values."""

    def mix(self, operator: Any, x: Tensor) -> Tensor:
        """A fixed sparse operator applied along the sites of x (batch, sites, channels)."""


class NumpyLayers:
    def __init__(self, weights: Mapping[str, Array], prefix: str) -> None:
        self._weights = {
            name.removeprefix(prefix): value.astype(np.float32)
            for name, value in weights.items()
            if name.startswith(prefix)
        }
        self._transformed: dict[str, Array] = {}

    def dense(self, name: str, x: Array, width: int) -> Array:
        y = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"]
        y += self._weights[f"{name}.bias"]
        return y.reshape(*x.shape[:-1], width)

    def conv(self, name: str, x: Array, width: int, size: int = 3, stride: int = 1) -> Array:
        kernel, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        if (size, stride) == (3, 1):
            if name not in self._transformed:
                self._transformed[name] = winograd.transformed(kernel)
            return winograd.convolved(x[0], self._transformed[name], bias)[None]
        margin = (size - stride) // 2
        padded = np.pad(x[0], [(margin, margin)] * 3 + [(0, 0)]) if margin else x[0]
        # Cells are fetched in runs of a stride, by numbers that are the same for every slab.
        runs = np.ascontiguousarray(padded).reshape(*padded.shape[:2], -1, stride * x.shape[-1])
        y = np.empty((*(side // stride for side in x.shape[1:4]), width), np.float32)
        step = min(max(SLAB_FLOATS // (y[0].size // width * len(kernel)), 1), len(y))
        numbers = np.arange(runs[: stride * step + 2 * margin, ..., 0].size)
        numbers = numbers.reshape(-1, *runs.shape[1:3])
        numbers = sliding_window_view(numbers, (size, size, size // stride))[::stride, ::stride]
        numbers, biases = numbers.copy(), np.tile(bias, (y.shape[2], 1))

        def slab(k: int) -> None:
            own, rows = y[k : k + step], runs[stride * k :].reshape(-1, runs.shape[-1])
            unfolded = rows.take(numbers[: len(own)], axis=0).reshape(-1, len(kernel))
            np.matmul(unfolded, kernel, out=own.reshape(-1, width))
            own += biases

        thread_map(slab, range(0, len(y), step))
        return y[None]

    def conv_at(self, name: str, x: Array, width: int, cells: Array) -> Array:
        kernel, padded = self._weights[f"{name}.weight"], np.pad(x[0], [(1, 1)] * 3 + [(0, 0)])
        rows, shape = padded.reshape(-1, x.shape[-1]), padded.shape[:3]
        around = np.ravel_multi_index(tuple(np.indices((3, 3, 3)).reshape(3, -1)), shape)
        corners = np.ravel_multi_index(np.nonzero(cells[0]), shape)[:, None]
        y, step = np.empty((len(corners), width), np.float32), SLAB_FLOATS // len(kernel) // 2
        for n in range(0, len(y), step):
            unfolded = rows.take(corners[n : n + step] + around, axis=0)
            np.matmul(unfolded.reshape(-1, len(kernel)), kernel, out=y[n : n + step])
        y += self._weights[f"{name}.bias"]
        return y

    def unpacked(self, x: Array) -> Array:
        n, k, j, i, width = x.shape
        cells = x.reshape(n, k, j, i, 2, 2, width // 4).transpose(0, 1, 4, 2, 5, 3, 6)
        return cells.reshape(n, 2 * k, 2 * j, 2 * i, width // 8)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0, out=x)

    def doubled(self, x: Array) -> Array:
        return x.repeat(2, 3).repeat(2, 2).repeat(2, 1)

    def table(self, name: str, rows: int, width: int, spread: float) -> Array:
        return self._weights[name]

    def mix(self, operator: Any, x: Array) -> Array:
        return np.stack([operator @ each for each in x])
