"""The networks' layers in PyTorch, the loop that trains them, and their export."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from ....geometry.arrays import Array
from ....io.atomic import atomic_file
from ....progress import Progress, silent

CHECKPOINT_STEPS = 200
NORM_EPSILON = 1e-5
# bfloat16 is several times quicker where the processor has it, and far slower where not.
HALF = torch.cpu._is_avx512_bf16_supported()
OPTIMISERS: dict[bool, Callable[[list[Any]], torch.optim.Optimizer]] = {
    True: partial(torch.optim.Muon, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    False: partial(torch.optim.AdamW, betas=(0.9, 0.98), weight_decay=0.03, fused=True),
}


class TorchLayers:
    """Weights come into being on first use. Convolutions are batch-normalised."""

    def __init__(self, state: Mapping[str, Array] | None = None) -> None:
        self.values = {name: torch.tensor(value) for name, value in (state or {}).items()}
        self._operators: dict[int, tuple[Any, Any]] = {}
        self.adapt_norms = True

    def _value(self, name: str, shape: tuple[int, ...], spread: float = 0, mean: float = 0) -> Any:
        if name not in self.values:
            self.values[name] = mean + spread * torch.randn(shape)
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
            self._operators[id(operator)] = operator, torch.tensor(operator.toarray()).to(x.dtype)
        matrix = self._operators[id(operator)][1]
        mixed = matrix @ x.transpose(0, 1).reshape(x.shape[1], -1)
        return mixed.reshape(len(matrix), len(x), -1).transpose(0, 1).contiguous()

    def state(self) -> dict[str, Array]:
        return {name: value.detach().numpy().copy() for name, value in self.values.items()}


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


def train(
    layers: TorchLayers,
    loss: Callable[[TorchLayers, np.random.Generator], Any],
    steps: int,
    rate: float,
    checkpoint: Path,
    progress: Progress = silent,
) -> dict[str, Array]:
    """Muon for the convolutions and AdamW for the rest, with a warm-up and a linear decay.

    Resumes from the checkpoint, if there is one.
    """
    torch.manual_seed(0)
    first = 0
    if checkpoint.exists():
        with np.load(checkpoint, allow_pickle=False) as file:
            saved = dict(file)
        first = int(saved.pop("step"))
        layers.values = TorchLayers(saved).values
    optimisers: dict[bool, torch.optim.Optimizer] = {}
    known, recent = set[str](), None
    for step in range(first, steps):
        # The last steps use the running statistics, as a fit will.
        layers.adapt_norms &= step < 0.8 * steps
        # Do not flush denormals for speed: SciPy's k-d tree then recurses without end.
        with torch.autocast("cpu", torch.bfloat16, HALF):
            value = loss(layers, np.random.default_rng([steps, step]))
        value.backward()
        new = {n: v for n, v in layers.values.items() if n not in known and v.grad is not None}
        known.update(new)
        for kernels, start in OPTIMISERS.items():
            if own := [v for name, v in new.items() if name.endswith(".kernel") == kernels]:
                if kernels in optimisers:
                    optimisers[kernels].add_param_group({"params": own})
                else:
                    optimisers[kernels] = start(own)
        torch.nn.utils.clip_grad_norm_(layers.values.values(), 2.0, foreach=True)
        share = min((step - first + 1) / 40, 1, 1.5 * (1 - step / steps) + 0.01)
        for optimiser in optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = rate * share
            optimiser.step()
            optimiser.zero_grad()
        recent = value.item() if recent is None else 0.99 * recent + 0.01 * value.item()
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
            arrays: dict[str, Any] = layers.state() | {"step": np.array(step + 1)}
            with atomic_file(checkpoint) as draft:
                np.savez(draft, **arrays)
            progress(f"Training {checkpoint.stem} (loss {recent:.3f})", (step + 1) / steps)
    return layers.state()
