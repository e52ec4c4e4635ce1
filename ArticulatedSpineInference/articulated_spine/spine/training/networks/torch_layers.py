"""The networks' layers in PyTorch, and their export."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ....geometry.arrays import Array

NORM_EPSILON = 1e-5


class TorchLayers:
    """Weights come into being on first use. Convolutions are batch-normalised."""

    def __init__(self, state: Mapping[str, Array] | None = None, device: str = "cpu") -> None:
        self.device = device
        self.values = {
            name: torch.tensor(value).to(device) for name, value in (state or {}).items()
        }
        self._operators: dict[int, tuple[Any, Any]] = {}
        self.adapt_norms = True

    def _value(self, name: str, shape: tuple[int, ...], spread: float = 0, mean: float = 0) -> Any:
        if name not in self.values:
            self.values[name] = (mean + spread * torch.randn(shape)).to(self.device)
        return self.values[name].requires_grad_(not name.endswith((".mean", ".variance")))

    def dense(self, name: str, x: Any, width: int) -> Any:
        spread = (0.2 if name.endswith(".out") else 1.1) / math.sqrt(x.shape[-1])
        weight = self._value(f"{name}.weight", (x.shape[-1], width), spread)
        return functional.linear(x, weight.T, self._value(f"{name}.bias", (width,)))

    def conv(self, name: str, x: Any, width: int, size: int = 3, stride: int = 1) -> Any:
        inputs = size**3 * x.shape[-1]
        kernel = self._value(f"{name}.kernel", (width, inputs), 1 / math.sqrt(inputs))
        kernel = kernel.view(width, size, size, size, -1).permute(0, 4, 1, 2, 3)
        y = functional.conv3d(x.permute(0, 4, 1, 2, 3), kernel, None, stride, (size - stride) // 2)
        parts = (("mean", 0), ("variance", 1), ("gain", 1), ("bias", 0))
        norm = [self._value(f"{name}.{part}", (width,), mean=start) for part, start in parts]
        y = functional.batch_norm(y, *norm, self.adapt_norms, 0.02, NORM_EPSILON)
        return y.permute(0, 2, 3, 4, 1)

    def conv_at(self, name: str, x: Any, width: int, cells: Any) -> Any:
        return (
            self.conv(name, x, width).flatten(0, 3).index_select(0, cells.ravel().nonzero()[:, 0])
        )

    def unpacked(self, x: Any) -> Any:
        n, k, j, i, width = x.shape
        cells = x.reshape(n, k, j, i, 2, 2, width // 4).permute(0, 1, 4, 2, 5, 3, 6)
        return cells.reshape(n, 2 * k, 2 * j, 2 * i, width // 8)

    def relu(self, x: Any) -> Any:
        return functional.relu(x)

    def doubled(self, x: Any) -> Any:
        n, k, j, i, width = x.shape
        wide = x[:, :, None, :, None, :, None].expand(n, k, 2, j, 2, i, 2, width)
        return wide.reshape(n, 2 * k, 2 * j, 2 * i, width)

    def table(self, name: str, rows: int, width: int, spread: float) -> Any:
        return self._value(name, (rows, width), spread)

    def mix(self, operator: Any, x: Any) -> Any:
        if id(operator) not in self._operators:  # holding the operator keeps its id unique
            self._operators[id(operator)] = operator, torch.tensor(operator.toarray()).to(x)
        matrix = self._operators[id(operator)][1]
        mixed = matrix @ x.transpose(0, 1).reshape(x.shape[1], -1)
        return mixed.reshape(len(matrix), len(x), -1).transpose(0, 1).contiguous()

    def state(self) -> dict[str, Array]:
        return {name: value.detach().cpu().numpy().copy() for name, value in self.values.items()}


def exported(network: str, state: Mapping[str, Array]) -> dict[str, Array]:
    """Half-precision weights for `NumpyLayers`, with each normalisation folded into its kernel."""
    weights = dict(state)
    for layer in [name.removesuffix(".kernel") for name in state if name.endswith(".kernel")]:
        kernel, mean, variance, gain = (
            weights.pop(f"{layer}.{part}") for part in ("kernel", "mean", "variance", "gain")
        )
        gain = gain / np.sqrt(variance + NORM_EPSILON)
        weights[f"{layer}.weight"] = kernel.T * gain
        weights[f"{layer}.bias"] = weights[f"{layer}.bias"] - mean * gain
    return {f"{network}.{name}": value.astype(np.float16) for name, value in weights.items()}
