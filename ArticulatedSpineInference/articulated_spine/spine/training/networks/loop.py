"""The loop that trains a network, on a GPU if there is one."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from ....geometry.arrays import Array
from ....io.atomic import atomic_file
from ....parallel import usable_cores
from ....progress import Progress, silent
from .torch_layers import TorchLayers

CHECKPOINT_STEPS = 500
# Counting the GPUs starts none, so the process can still fork.
DEVICE = "cuda" if sys.platform == "linux" and torch.cuda.device_count() else "cpu"
# bfloat16 is several times quicker where the processor has it, and far slower where not.
HALF = DEVICE == "cuda" or torch.cpu._is_avx512_bf16_supported()
OPTIMISERS: dict[bool, Callable[[list[Any]], torch.optim.Optimizer]] = {
    True: partial(torch.optim.Muon, momentum=0.9, ns_steps=4, adjust_lr_fn="match_rms_adamw"),
    False: partial(torch.optim.AdamW, betas=(0.9, 0.98), weight_decay=0.03, fused=True),
}
Batch = dict[str, Any]


class Batches(Protocol):
    def draw(self, rng: np.random.Generator, times: int) -> Batch:
        """The NumPy half of a step, with `times` the least number of samples. Workers run it."""

    def loss(self, layers: TorchLayers, batch: Batch) -> Any:
        """The PyTorch half. The batch's tensors are on the layers' device."""


def stacked(samples: Sequence[Mapping[str, Any]]) -> Batch:
    """Arrays become one tensor a key, and anything else a list."""
    columns = {key: [each[key] for each in samples] for key in samples[0]}
    return {
        key: torch.from_numpy(np.stack(own)) if isinstance(own[0], np.ndarray) else own
        for key, own in columns.items()
    }


def may_fork() -> bool:
    """Whether networks can train side by side. A GPU that is in use does not survive a fork."""
    return DEVICE == "cuda" and not torch.cuda.is_initialized()


def halved(layers: TorchLayers) -> Any:
    """The context for a network's own sums. Places and HU need full precision."""
    return torch.autocast(layers.device, torch.bfloat16, HALF)


def train(
    state: Mapping[str, Array] | None,
    batches: Batches,
    steps: int,
    times: int,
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
            state = saved = dict(file)
        first = int(saved.pop("step"))
    drawn = _drawn(_Steps(batches, steps, times), first)
    layers, optimisers = TorchLayers(state, DEVICE), dict[bool, torch.optim.Optimizer]()
    known, recent = set[str](), None
    for step, batch in enumerate(drawn, first):
        # The last steps use the running statistics, as a fit will.
        layers.adapt_norms &= step < 0.9 * steps
        sent = {k: v.to(DEVICE, non_blocking=True) for k, v in batch.items() if torch.is_tensor(v)}
        # Do not flush denormals for speed: SciPy's k-d tree then recurses without end.
        value = batches.loss(layers, batch | sent)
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
        share = min((step - first + 1) / min(steps / 4, 100), 1, 1.25 * (1 - step / steps) + 0.005)
        for optimiser in optimisers.values():
            for group in optimiser.param_groups:
                group["lr"] = rate * share
            optimiser.step()
            optimiser.zero_grad()
        recent = value.detach() if recent is None else recent.lerp(value.detach(), 0.01)
        if (step + 1) % CHECKPOINT_STEPS == 0 or step + 1 == steps:
            arrays: dict[str, Any] = layers.state() | {"step": np.array(step + 1)}
            with atomic_file(checkpoint) as draft:
                np.savez(draft, **arrays)
            progress(f"Training {checkpoint.stem} (loss {recent:.3f})", (step + 1) / steps)
    return layers.state()


@dataclass
class _Steps(Dataset[Batch]):
    batches: Batches
    steps: int
    times: int

    def __getitem__(self, step: int) -> Batch:
        return self.batches.draw(np.random.default_rng([self.steps, step]), self.times)


def _drawn(steps: _Steps, first: int) -> Iterator[Batch]:
    """A GPU is fed by forked workers, which yield the cores to the processes that drive it."""
    numbers = range(first, steps.steps)
    if DEVICE == "cpu":
        return (steps[n] for n in numbers)
    torch.backends.cudnn.benchmark = True
    torch.set_num_threads(1)
    torch.multiprocessing.set_sharing_strategy("file_system")  # needs no answer from a busy worker
    loader = DataLoader(
        steps,
        None,
        sampler=numbers,
        num_workers=max(usable_cores() // 2, 1),
        collate_fn=lambda batch: batch,
        pin_memory=True,
        worker_init_fn=lambda _: os.setpriority(os.PRIO_PROCESS, 0, 10),
        multiprocessing_context="fork",
    )
    return iter(loader)
