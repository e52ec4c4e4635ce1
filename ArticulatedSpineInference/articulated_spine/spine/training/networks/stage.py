"""One stage of one network's training, on a mix of examples."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....geometry.arrays import Array
from ....progress import Progress
from ...levels import SACRUM
from ..atlas import Atlas
from ..examples import Example
from .detector_batches import detector_loss
from .profile_batches import ProfileBatches
from .torch_layers import TorchLayers, train
from .voxel_batches import VoxelBatches

UNCHECKED_SHARE = 0.3  # of a checked example's, where both kinds are in one group


def train_network(
    atlas: Atlas,
    groups: Sequence[Sequence[Example]],
    network: str,
    state: Mapping[str, Array] | None,
    mix: Sequence[float],
    steps: int,
    rate: float,
    checkpoint: Path,
    progress: Progress,
) -> dict[str, Array]:
    """`mix` holds each group's share of the batches."""
    examples: list[Example] = []
    shares = []
    for group, share in zip(groups, mix, strict=True):
        group = [each for each in group if each.wide or network != "detector"]
        if group and share:
            if network == "detector":
                # The column's two ends are rare, and they settle the names.
                ends = [bool({"C2", SACRUM} & set(each.spine.poses)) for each in group]
                sizes = np.array([len(each.spine.poses) + 4.0 for each in group]) * np.add(ends, 1)
                total = sizes.sum()
            else:
                sizes = np.array([1 if each.checked else UNCHECKED_SHARE for each in group])
                sizes = sizes * [each.share for each in group]
                total = max(sizes @ [len(each.spine.shapes) for each in group], 1)
            examples += group
            shares.append(share * sizes / total)
    chances = np.concatenate(shares) / np.concatenate(shares).sum()
    loss: Callable[[TorchLayers, np.random.Generator], Any]
    if network == "detector":
        loss = partial(detector_loss, examples, chances)
    else:
        loss = (ProfileBatches if network == "reach" else VoxelBatches)(atlas, examples, chances)
    return train(TorchLayers(state), loss, steps, rate, checkpoint, progress)
